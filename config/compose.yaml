# Other containers reach the broker at kafka:9092, and the host at localhost:29092.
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
      # There is no login, so other machines are kept out.
      - "127.0.0.1:29092:29092"
    volumes:
      - data:/var/lib/kbroker
    stop_grace_period: 1m

  # Kafka's stock tools. Apache's image is here only for them.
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
