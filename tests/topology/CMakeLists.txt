av_add_program_test(devices_test SOURCES devices_test.c cm_test.c mlx5_test.c pci_test.c ../cm/common.c
  LIBRARIES test_support ibverbs rdmacm LABELS sanitize)
av_add_test(devices_mlx5 COMMAND devices_test RUN --as mlx5)
av_add_program_test(links_test SOURCES links_test.c outages.c ../cm/common.c
  LIBRARIES test_support ibverbs rdmacm LABELS sanitize)
