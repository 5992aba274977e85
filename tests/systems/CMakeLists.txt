if(ANYVERBS_INSTRUMENT OR CMAKE_CROSSCOMPILING)
  return()
endif()

find_package(PkgConfig)
pkg_check_modules(MPICH QUIET IMPORTED_TARGET mpich)
if(MPICH_FOUND)
  av_add_program(on_mpich SOURCES on_mpich.c LIBRARIES PkgConfig::MPICH)
  add_dependencies(benchmarks on_mpich)
endif()

pkg_check_modules(RPMA QUIET IMPORTED_TARGET librpma)
if(RPMA_FOUND)
  av_add_program(on_rpma SOURCES on_rpma.c LIBRARIES PkgConfig::RPMA)
endif()

# The only C++ in the tree, so the project does not enable the language.
find_library(GLOO gloo)
find_program(CXX_COMPILER c++)
if(GLOO AND CXX_COMPILER)
  add_custom_command(OUTPUT on_gloo DEPENDS on_gloo.cpp
    COMMAND ${CXX_COMPILER} -O3 -pthread ${CMAKE_CURRENT_SOURCE_DIR}/on_gloo.cpp ${GLOO} -o on_gloo)
  add_custom_target(gloo_program ALL DEPENDS on_gloo)
  add_dependencies(benchmarks gloo_program)
endif()

foreach(system iser qemu mpich gloo rpma)
  av_add_test(system_${system} COMMAND run ${system} BARE NETNS TIMEOUT 300)
endforeach()
# None has a bug that --check could find, though some get warnings.
foreach(system iser qemu mpich gloo rpma)
  av_add_test(system_${system}_checked COMMAND run ${system} "--options=--check --quiet"
    BARE NETNS LONG TIMEOUT 300)
endforeach()
av_add_test(system_qemu_pinned COMMAND run qemu --variant pin-all BARE NETNS LONG TIMEOUT 300)

set(as_root BARE ADMIN SERIAL LONG TIMEOUT 600)
av_add_test(system_ceph COMMAND run ceph --variant setuser ${as_root})
av_add_test(system_ceph_rdma_cm COMMAND run ceph --variant setuser --variant rdma-cm ${as_root})
set_tests_properties(system_ceph system_ceph_rdma_cm PROPERTIES SKIP_RETURN_CODE 77)

# tgt has a race in its login, which docs/compatibility.md describes.
foreach(seed RANGE 1 5)
  set(long BARE NETNS SERIAL LONG TIMEOUT 600)
  av_add_test(system_ceph_chaos_${seed} COMMAND run ceph --options=--chaos=${seed} ${long})
  av_add_test(system_qemu_chaos_${seed} COMMAND run qemu --options=--chaos=${seed} ${long})
  av_add_test(system_iser_chaos_${seed}
    COMMAND run iser --options=--chaos=${seed},-late-completion,-resend ${long})
endforeach()
