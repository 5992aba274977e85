# Installation and packages. The layout under the prefix is fixed, because the command and the
# libraries find each other by relative path.

install(TARGETS anyverbs_cli RUNTIME DESTINATION bin)
install(TARGETS anyverbs LIBRARY DESTINATION lib/anyverbs)
install(DIRECTORY include/ DESTINATION include/anyverbs)
install(FILES packaging/completion.bash DESTINATION share/bash-completion/completions
  RENAME anyverbs)
install(FILES LICENSE DESTINATION share/doc/anyverbs RENAME copyright)
install(FILES README.md DESTINATION share/doc/anyverbs OPTIONAL)
install(DIRECTORY docs DESTINATION share/doc/anyverbs)

find_program(HELP2MAN help2man)
if(HELP2MAN AND NOT CMAKE_CROSSCOMPILING AND ANYVERBS_INSTRUMENT MATCHES "^(coverage)?$")
  set(manuals ${CMAKE_BINARY_DIR}/share/man/man1)
  add_custom_command(OUTPUT ${manuals}/anyverbs.1
    COMMAND ${PROJECT_SOURCE_DIR}/packaging/make-manuals $<TARGET_FILE_DIR:anyverbs_cli> ${manuals}
    DEPENDS anyverbs_cli packaging/make-manuals VERBATIM)
  add_custom_target(manuals ALL DEPENDS ${manuals}/anyverbs.1)
  install(DIRECTORY ${manuals} DESTINATION share/man)
else()
  message(STATUS "No manual pages: they need help2man, and a native build without a sanitizer")
endif()

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PACKAGE_CONTACT "The anyverbs developers")
set(CPACK_PACKAGE_FILE_NAME anyverbs-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION devel)
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
  "anyverbs gives an unmodified RDMA program a device with no card, no kernel\nmodule and no root.")
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS_PRIVATE_DIRS ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS libdw1)
set(CPACK_STRIP_FILES ON)
include(CPack)
