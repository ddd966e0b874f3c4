"""Writes transactions of five records to partition 0 until SIGTERM, and aborts every third. It outlasts a broker.

Arguments: ADDRESS TOPIC. The transactional id is named after the topic. A value is "commit" or "abort", as intended
for its transaction, with that transaction's number and its own.
"""

import itertools
import signal
import sys
import threading

from confluent_kafka import KafkaException, Producer

RECORDS_PER_TRANSACTION = 5

address, topic = sys.argv[1:]
stopping = threading.Event()
signal.signal(signal.SIGTERM, lambda *_: stopping.set())
quick = {"reconnect.backoff.max.ms": 100, "retry.backoff.ms": 10, "retry.backoff.max.ms": 100, "linger.ms": 1}
producer = Producer({"bootstrap.servers": address, "transactional.id": topic, "compression.type": "lz4", **quick})
producer.init_transactions()
producer.list_topics(topic)  # or the first record waits a second for its topic

for number, intent in enumerate(itertools.cycle(["commit", "commit", "abort"])):
    if stopping.is_set():
        break
    try:
        producer.begin_transaction()
        for n in range(RECORDS_PER_TRANSACTION):
            producer.produce(topic, f"{intent} {number} {n}", f"key{n}", partition=0, headers={"number": str(number)})
        producer.flush()  # an abort would otherwise drop the records before they reach the broker
        if intent == "commit":
            producer.commit_transaction()
        else:
            producer.abort_transaction()
    except KafkaException as failure:
        if not failure.args[0].txn_requires_abort():
            raise
        producer.abort_transaction()
