av_add_example(verbs-tour SOURCES tour.c setup.c LIBRARIES ibverbs)
av_add_test(example_verbs_tour COMMAND run-example BARE DEPENDS verbs-tour)
