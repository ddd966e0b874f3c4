# This file runs a replica set of three brokers, and an etcd of three members. Other containers connect to kafka1:9092,
# kafka2:9092 and kafka3:9092, and clients on the host to localhost:29091, localhost:29092 and localhost:29093.
#
#   docker compose -f config/compose-replica-set.yaml up --wait
#
# Nothing here has TLS or a login, so the ports are published only on loopback. docs/replication.md shows both.

name: kbroker-replica-set

x-kafka: &kafka
  build:
    context: ..
    dockerfile: config/Dockerfile
  depends_on: [etcd1, etcd2, etcd3]
  stop_grace_period: 1m
  # Unlike the image's own check, this one passes only once the node leads or is in sync, so `up --wait` waits for that.
  healthcheck:
    test: [CMD, kbroker, health, --config, /etc/kbroker/broker.toml]
    interval: 2s
    timeout: 10s
    start_period: 5m

x-kafka-environment: &kafka-environment
  KAFKA_REPLICATION_ETCD_ENDPOINTS: http://etcd1:2379,http://etcd2:2379,http://etcd3:2379
  KAFKA_LISTENERS: INSIDE://:9092,OUTSIDE://:29092
  KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT
  KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
  KAFKA_MIN_INSYNC_REPLICAS: "2"

# This is Debian's etcd, which is the one that kbroker's tests use. The variable lets it run on Arm too.
x-etcd: &etcd
  build:
    context: .
    dockerfile_inline: |
      FROM debian:bookworm-slim
      RUN apt-get update && apt-get install -y --no-install-recommends etcd-server etcd-client
      ENV ETCD_UNSUPPORTED_ARCH=arm64
  command: [etcd]

x-etcd-environment: &etcd-environment
  ETCD_DATA_DIR: /data/etcd
  ETCD_INITIAL_CLUSTER: etcd1=http://etcd1:2380,etcd2=http://etcd2:2380,etcd3=http://etcd3:2380
  ETCD_LISTEN_CLIENT_URLS: http://0.0.0.0:2379
  ETCD_LISTEN_PEER_URLS: http://0.0.0.0:2380

services:
  kafka1:
    <<: *kafka
    environment:
      <<: *kafka-environment
      KAFKA_NODE_ID: "1"
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka1:9092,OUTSIDE://localhost:29091
    ports: ["127.0.0.1:29091:29092"]
    volumes: ["kafka1:/var/lib/kbroker"]

  kafka2:
    <<: *kafka
    environment:
      <<: *kafka-environment
      KAFKA_NODE_ID: "2"
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka2:9092,OUTSIDE://localhost:29092
    ports: ["127.0.0.1:29092:29092"]
    volumes: ["kafka2:/var/lib/kbroker"]

  kafka3:
    <<: *kafka
    environment:
      <<: *kafka-environment
      KAFKA_NODE_ID: "3"
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka3:9092,OUTSIDE://localhost:29093
    ports: ["127.0.0.1:29093:29092"]
    volumes: ["kafka3:/var/lib/kbroker"]

  etcd1:
    <<: *etcd
    environment:
      <<: *etcd-environment
      ETCD_NAME: etcd1
      ETCD_ADVERTISE_CLIENT_URLS: http://etcd1:2379
      ETCD_INITIAL_ADVERTISE_PEER_URLS: http://etcd1:2380
    volumes: ["etcd1:/data"]

  etcd2:
    <<: *etcd
    environment:
      <<: *etcd-environment
      ETCD_NAME: etcd2
      ETCD_ADVERTISE_CLIENT_URLS: http://etcd2:2379
      ETCD_INITIAL_ADVERTISE_PEER_URLS: http://etcd2:2380
    volumes: ["etcd2:/data"]

  etcd3:
    <<: *etcd
    environment:
      <<: *etcd-environment
      ETCD_NAME: etcd3
      ETCD_ADVERTISE_CLIENT_URLS: http://etcd3:2379
      ETCD_INITIAL_ADVERTISE_PEER_URLS: http://etcd3:2380
    volumes: ["etcd3:/data"]

volumes:
  kafka1:
  kafka2:
  kafka3:
  etcd1:
  etcd2:
  etcd3:
