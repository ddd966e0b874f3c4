"""Writes "first" in a transaction. On SIGTERM it writes "last" in the same transaction, and commits.

Arguments: ADDRESS TOPIC. The transactional id is named after the topic.
"""

import signal
import sys
import threading

from confluent_kafka import Producer

address, topic = sys.argv[1:]
stopping = threading.Event()
signal.signal(signal.SIGTERM, lambda *_: stopping.set())
producer = Producer({"bootstrap.servers": address, "transactional.id": topic, "transaction.timeout.ms": 600_000})
producer.init_transactions()
producer.begin_transaction()
producer.produce(topic, b"first", partition=0)
producer.flush()
while not stopping.wait(0.1):
    producer.poll(0)
producer.produce(topic, b"last", partition=0)
producer.commit_transaction()
