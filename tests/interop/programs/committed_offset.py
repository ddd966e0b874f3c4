"""Prints a group's commit for partition 0, or a negative number, without joining the group.

Arguments: ADDRESS TOPIC GROUP.
"""

import sys

from confluent_kafka import Consumer, TopicPartition

address, topic, group = sys.argv[1:]
consumer = Consumer({"bootstrap.servers": address, "group.id": group, "enable.auto.commit": False})
print(consumer.committed([TopicPartition(topic, 0)])[0].offset)
consumer.close()
