"""A read-process-write loop on librdkafka: copies values in upper case, and aborts every third transaction.

Arguments: ADDRESS SOURCE TARGET COUNT. The consumer group and the transactional id are named after the source.
"""

import itertools
import sys

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaException, Producer

RECORDS_PER_TRANSACTION = 10


def rewind(consumer: Consumer) -> None:
    for partition in consumer.committed(consumer.assignment()):
        if partition.offset < 0:
            partition.offset = OFFSET_BEGINNING
        consumer.seek(partition)


def copy(address: str, source: str, target: str, count: int) -> None:
    reading = {"group.id": source, "auto.offset.reset": "earliest", "enable.auto.commit": False}
    consumer = Consumer({"bootstrap.servers": address, "fetch.wait.max.ms": 10, **reading})
    producer = Producer({"bootstrap.servers": address, "transactional.id": source})
    producer.init_transactions()
    consumer.subscribe([source])
    commits = itertools.cycle([True, True, False])
    while count > 0:
        messages = consumer.consume(min(count, RECORDS_PER_TRANSACTION))
        producer.begin_transaction()
        for message in messages:
            if message.error():
                raise KafkaException(message.error())
            producer.produce(target, message.value().upper())
        positions = consumer.position(consumer.assignment())
        producer.send_offsets_to_transaction(positions, consumer.consumer_group_metadata())
        if next(commits):
            producer.commit_transaction()
            count -= len(messages)
        else:
            producer.flush()  # an abort would otherwise drop the records before they reach the broker
            producer.abort_transaction()
            rewind(consumer)
    consumer.close()


copy(sys.argv[1], sys.argv[2], sys.argv[3], int(sys.argv[4]))
