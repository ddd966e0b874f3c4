"""Writes one record in a transaction, and exits without ending it.

Arguments: ADDRESS TOPIC. The transactional id is named after the topic.
"""

import sys

from confluent_kafka import Producer

address, topic = sys.argv[1:]
producer = Producer({"bootstrap.servers": address, "transactional.id": topic, "transaction.timeout.ms": 600_000})
producer.init_transactions()
producer.begin_transaction()
producer.produce(topic, b"held", partition=0)
producer.flush()
