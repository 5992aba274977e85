av_add_api_library(av_devx SONAME libanyverbs-devx.so.0 LINK_NAME libanyverbs-devx.so
  SOURCES devx.c VERSION_SCRIPT libanyverbs-devx.map LIBRARIES av_mlx5 av_ibverbs)
av_add_pkg_config(anyverbs-devx DESCRIPTION "The standalone DEVX interface, on anyverbs"
  LIBS -lanyverbs-devx INCLUDE devx)
