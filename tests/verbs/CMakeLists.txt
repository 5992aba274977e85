file(GLOB cases CONFIGURE_DEPENDS *_test.c)
av_add_program(behaviour_test SOURCES common.c ${cases} LIBRARIES test_support ibverbs)

# These count memory and wake-ups, to which a sanitizer adds its own.
set(counting "scale__*" "leaks__*" "idle__*")
list(TRANSFORM counting PREPEND "!" OUTPUT_VARIABLE not_counting)
av_add_test(behaviour COMMAND behaviour_test ${not_counting} TIMEOUT 600 LABELS sanitize)
av_add_test(behaviour_resources COMMAND behaviour_test ${counting} TIMEOUT 300)
