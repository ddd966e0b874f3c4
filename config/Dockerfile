# Build the image from the top of the repository:
#   docker build -f config/Dockerfile -t kbroker .

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path . --root /installed

FROM debian:bookworm-slim
COPY --from=build /installed/bin/kbroker /usr/local/bin/kbroker
# A mirror and the clients of etcd and of the object store trust these CAs, unless they are given a trust store.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY config/container.toml /etc/kbroker/broker.toml
RUN install -d -o 10001 -g 10001 /var/lib/kbroker
# The user is given as a number, so that Kubernetes can verify that the container does not run as root.
USER 10001:10001
WORKDIR /var/lib/kbroker
VOLUME ["/var/lib/kbroker"]
EXPOSE 9092
# Failed checks do not count during the start period, which gives the broker time to recover its data.
# With --live, a node of a replica set also passes while it catches up or waits for a leader, which no restart would help.
HEALTHCHECK --interval=5s --timeout=10s --start-period=5m \
    CMD ["kbroker", "health", "--live", "--config", "/etc/kbroker/broker.toml"]
ENTRYPOINT ["kbroker", "--config", "/etc/kbroker/broker.toml"]
