"""Counts from 0 into each partition of a topic until SIGTERM, as an idempotent producer with acks=all.

Arguments: ADDRESS TOPIC PARTITIONS NAME. A value is the name and the number. Prints "PARTITION OFFSET VALUE" for each
acknowledged record, and exits with an error if a record fails.
"""

import itertools
import signal
import sys
import threading

from confluent_kafka import KafkaError, KafkaException, Message, Producer
from impatient import IMPATIENT

PAUSE_S = 0.02
MAX_UNACKNOWLEDGED = 30


def report(error: KafkaError | None, message: Message) -> None:
    if error:
        raise KafkaException(error)
    print(message.partition(), message.offset(), message.value().decode(), flush=True)


address, topic, partitions, name = sys.argv[1:]
stopping = threading.Event()
signal.signal(signal.SIGTERM, lambda *_: stopping.set())
producer = Producer({"bootstrap.servers": address, "enable.idempotence": True, "acks": "all", **IMPATIENT})

for number in itertools.count():
    if stopping.wait(PAUSE_S):
        break
    for partition in range(int(partitions)):
        producer.produce(topic, f"{name} {number}", partition=partition, on_delivery=report)
    producer.poll(0)
    while len(producer) > MAX_UNACKNOWLEDGED:
        producer.poll(PAUSE_S)
producer.flush()
