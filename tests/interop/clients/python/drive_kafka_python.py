"""The driver for kafka-python, both 3 and 2.0.2."""

import logging
from contextlib import closing
from itertools import islice

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer
from kafka.admin import ConfigResource, ConfigResourceType, NewTopic

from command_line import dispatch, given_settings


def common(address: str) -> dict[str, str]:
    return {"bootstrap_servers": address, **given_settings()}


def create(address: str, topic: str, partitions: int) -> None:
    with closing(KafkaAdminClient(**common(address))) as admin:
        admin.create_topics([NewTopic(topic, partitions, 1)])


def configure(address: str, topic: str, key: str, value: str) -> None:
    with closing(KafkaAdminClient(**common(address))) as admin:
        admin.alter_configs([ConfigResource(ConfigResourceType.TOPIC, topic, {key: value})])


def produce(address: str, topic: str, codec: str, values: list[bytes]) -> None:
    compression = None if codec == "none" else codec
    with closing(KafkaProducer(compression_type=compression, **common(address))) as producer:
        for sent in [producer.send(topic, value) for value in values]:
            sent.get()


def consume(address: str, topic: str, group: str, count: int) -> None:
    consumer = KafkaConsumer(topic, group_id=group, auto_offset_reset="earliest", **common(address))
    with closing(consumer):
        for record in islice(consumer, count):
            print(record.value.decode())
        consumer.commit()


# Only the log tells why a connection failed.
logging.basicConfig()
dispatch(create, configure, produce, consume)
