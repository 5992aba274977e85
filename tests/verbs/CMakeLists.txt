file(GLOB cases CONFIGURE_DEPENDS *_test.c)
av_add_program(behaviour_test SOURCES common.c wire.c ../roce/hosts.c ${cases}
  LIBRARIES test_support ibverbs)

# These count memory and wake-ups, to which a sanitizer adds its own.
set(counting "scale__*" "leaks__*" "idle__*")
list(TRANSFORM counting PREPEND "!" OUTPUT_VARIABLE not_counting)
av_add_test(behaviour COMMAND behaviour_test ${not_counting} TIMEOUT 600 LABELS sanitize)
av_add_test(behaviour_resources COMMAND behaviour_test ${counting} TIMEOUT 300)

# The same rules hold behind mlx5's rings, and between hosts.
set(one_variant "!*/attach" "!*/copy" "!*/roce" ${not_counting})
# A ConnectX has neither SQD nor atomic writes.
av_add_test(behaviour_mlx5 COMMAND behaviour_test ${one_variant} "!sqd__*" "!atomic_write__*"
  RUN --as mlx5 TIMEOUT 600)
# RoCEv2 itself rules these out between two hosts:
# - target__stopped: a response must come from the other host, whose responder is that process.
# - psn__behind: a duplicate's ACK names a PSN that was never sent, and a requester must ignore it.
# - open_xrcd: an XRC domain belongs to one adapter, and no packet shares it.
# - ud__burst: UD has no flow control, so a burst may overflow the receiver's socket.
av_add_test(behaviour_on_wire ADMIN ENVIRONMENT TEST_ON_WIRE=1 TIMEOUT 600
  COMMAND behaviour_test --pairs ${one_variant} "!target__stopped*"
  "!psn__behind*" "!open_xrcd__*" "!ud__burst*")
