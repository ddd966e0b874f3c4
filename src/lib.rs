//! A single-node, Kafka-compatible broker.
