# From the top of the checkout:  docker build -f packaging/Dockerfile -t anyverbs .
FROM debian:12 AS build
COPY . /src
RUN /src/dev package

FROM debian:12-slim
COPY --from=build /src/build-package/*.deb /tmp/
RUN apt-get update \
    && apt-get install -y --no-install-recommends /tmp/*.deb libdw1 ibverbs-utils perftest \
    && rm -rf /tmp/*.deb /var/lib/apt/lists/*
ENTRYPOINT ["anyverbs", "run"]
CMD ["ibv_devinfo"]
