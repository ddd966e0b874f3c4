# This file runs one broker. Other containers connect to kafka:9092, and clients on the host to localhost:29092.
# The first command starts the broker. The second creates a topic, writes a record and reads it back.
#
#   docker compose -f config/compose.yaml up --wait
#   docker compose -f config/compose.yaml run --rm tools

name: kbroker

services:
  kafka:
    build:
      context: ..
      dockerfile: config/Dockerfile
    environment:
      KAFKA_LISTENERS: INSIDE://:9092,OUTSIDE://:29092
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:9092,OUTSIDE://localhost:29092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT
    ports:
      # The broker does not authenticate clients, so the port is published only on loopback.
      - "127.0.0.1:29092:29092"
    volumes:
      - data:/var/lib/kbroker
    stop_grace_period: 1m

  # This service uses Apache's image only for Kafka's command-line tools.
  tools:
    image: apache/kafka:4.4.0
    profiles: [tools]
    depends_on:
      kafka:
        condition: service_healthy
    command:
      - sh
      - -ec
      - |
        cd /opt/kafka/bin
        ./kafka-topics.sh --bootstrap-server kafka:9092 --create --if-not-exists --topic songs --partitions 3
        echo hello | ./kafka-console-producer.sh --bootstrap-server kafka:9092 --topic songs
        ./kafka-console-consumer.sh --bootstrap-server kafka:9092 --topic songs --from-beginning --max-messages 1

volumes:
  data:
