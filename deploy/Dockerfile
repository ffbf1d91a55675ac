# From the repository's root:
#
#   docker build -f deploy/Dockerfile --target fila -t fila:0.1.0 .
#   docker build -f deploy/Dockerfile --target felix -t felix:0.1.0 .
#
# With auth off, a broker serves only its container's loopback. To let in whoever can reach it, give
# `docker run` -e FILA_SERVER_LISTEN_ADDR=0.0.0.0:5555 or -e FELIX_QUIC_BIND=0.0.0.0:5000.

# Needs Rust and a C++ compiler.
ARG BUILD_IMAGE=rust:1.95-bookworm
# Needs libstdc++, and a glibc no older than the build image's.
ARG RUNTIME_IMAGE=gcr.io/distroless/cc-debian12:nonroot

FROM ${BUILD_IMAGE} AS build
WORKDIR /src
COPY . .
RUN cargo build --locked --release --package felix-server --package fila-server \
    && mkdir -p /out/empty \
    && strip -o /out/felix target/release/felix \
    && strip -o /out/fila target/release/fila

# `cargo xtask image` uses the rest as it stands, with a build stage of its own.
FROM ${RUNTIME_IMAGE} AS runtime
LABEL org.opencontainers.image.licenses="MIT OR Apache-2.0"
# A number, so that Kubernetes can tell that it is not root.
USER 65532:65532

FROM runtime AS felix
COPY --from=build /out/felix /usr/local/bin/felix
# A new volume takes this directory's owner.
COPY --from=build --chown=65532:65532 /out/empty /var/lib/felix
ENV FELIX_STATE_DIR=/var/lib/felix
VOLUME /var/lib/felix
EXPOSE 5000/udp 8080
HEALTHCHECK --interval=5s --timeout=5s --start-period=1m CMD ["/usr/local/bin/felix", "health"]
ENTRYPOINT ["/usr/local/bin/felix"]
CMD ["serve"]

FROM runtime AS fila
COPY --from=build /out/fila /usr/local/bin/fila
COPY --from=build --chown=65532:65532 /out/empty /var/lib/fila
ENV FILA_DATA_DIR=/var/lib/fila
VOLUME /var/lib/fila
EXPOSE 5555 5556 5557
HEALTHCHECK --interval=5s --timeout=5s --start-period=5m CMD ["/usr/local/bin/fila", "health"]
ENTRYPOINT ["/usr/local/bin/fila"]
CMD ["serve"]
