"""Prints "PARTITION OFFSET VALUE" for each record of a topic, from its start and without end.

Arguments: ADDRESS TOPIC PARTITIONS [KEY=VALUE…]. Exits with an error if the log no longer has the reader's position.
"""

import sys

from confluent_kafka import Consumer, TopicPartition
from impatient import IMPATIENT

address, topic, partitions, *settings = sys.argv[1:]
consumer = Consumer(
    {
        "bootstrap.servers": address,
        "group.id": "unused",
        "enable.auto.commit": False,
        "auto.offset.reset": "error",
        "check.crcs": True,
        "fetch.wait.max.ms": 100,
        **IMPATIENT,
        **dict(setting.split("=") for setting in settings),
    }
)
consumer.assign([TopicPartition(topic, partition, 0) for partition in range(int(partitions))])
while True:
    message = consumer.poll()
    if message.error():
        sys.exit(f"reading {topic} with {settings} has failed: {message.error()}")
    print(message.partition(), message.offset(), message.value().decode(), flush=True)
