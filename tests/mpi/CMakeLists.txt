find_package(PkgConfig)
pkg_check_modules(OPEN_MPI QUIET IMPORTED_TARGET ompi-c)
if(OPEN_MPI_FOUND AND NOT CMAKE_CROSSCOMPILING)
  av_add_program(alltoall SOURCES alltoall.c LIBRARIES memory_support PkgConfig::OPEN_MPI)
endif()

foreach(way auto mapped)
  av_add_test(mpi_alltoall_${way} COMMAND run ${CMAKE_CURRENT_BINARY_DIR}/alltoall
    RUN --memory ${way} NETNS TIMEOUT 300)
endforeach()
av_add_test(mpi_alltoall_dc COMMAND run ${CMAKE_CURRENT_BINARY_DIR}/alltoall dc_mlx5
  RUN --as mlx5 NETNS TIMEOUT 300)
