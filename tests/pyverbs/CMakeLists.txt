av_add_test(pyverbs COMMAND run BARE NETNS TIMEOUT 600)
