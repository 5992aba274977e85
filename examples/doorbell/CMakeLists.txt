av_add_example(doorbell SOURCES doorbell.c setup.c LIBRARIES av_devx)
target_include_directories(doorbell PRIVATE ${PROJECT_SOURCE_DIR}/include/devx)
