set(shared ${PROJECT_SOURCE_DIR}/tests/roce)
av_add_program(incast SOURCES incast.c ${shared}/incast.c ${shared}/hosts.c
  LIBRARIES test_support ibverbs)
av_add_program(udp_floor SOURCES udp_floor.c)
