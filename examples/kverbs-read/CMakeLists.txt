av_add_example(kverbs-read SOURCES reader.c LIBRARIES av_kverbs)
av_add_example(kverbs-target SOURCES target.c LIBRARIES ibverbs)
av_add_test(example_kverbs_read COMMAND run-example DEPENDS kverbs-read kverbs-target)
