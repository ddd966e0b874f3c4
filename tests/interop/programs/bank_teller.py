"""Moves money between accounts until SIGTERM, in one transaction for each record of another topic.

Arguments: ADDRESS ORDERS ACCOUNTS BALANCE…. Each account is a partition of ACCOUNTS, and opens with its BALANCE. A
transaction commits the order's offset, and writes "PARTITION OFFSET BALANCE" to every account, with the order's
partition and offset. Prints "PARTITION OFFSET" for each committed order. Some transactions lose money, and are aborted.
"""

import random
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition
from impatient import IMPATIENT

T = TypeVar("T")

PAUSE_S = 0.02
SHARE_OF_ABORTS = 0.2
STUCK_AFTER_S = 20
NO_ANSWER = (KafkaError._TIMED_OUT, KafkaError._TRANSPORT, KafkaError._WAIT_COORD, KafkaError.NOT_COORDINATOR)


class ProducerStuck(Exception):
    """librdkafka can wait for ever to send offsets to a coordinator that is no longer in Metadata.

    That is https://github.com/confluentinc/librdkafka/issues/5511. A new producer aborts the stuck one's transaction.
    """


def retried(call: Callable[[], T]) -> T:
    while True:
        try:
            return call()
        except KafkaException as failure:
            error = failure.args[0]
            if error.fatal() or error.txn_requires_abort() or not (error.retriable() or error.code() in NO_ANSWER):
                raise


def call_unless_stuck(call: Callable[[], None]) -> None:
    """The call gets a thread of its own, because a stuck producer ignores its timeout."""
    outcome: Future[None] = Future()

    def work() -> None:
        try:
            call()
            outcome.set_result(None)
        except KafkaException as failure:
            outcome.set_exception(failure)

    threading.Thread(target=work, daemon=True).start()
    try:
        outcome.result(STUCK_AFTER_S)
    except TimeoutError:
        raise ProducerStuck from None


class Teller:
    def __init__(self, address: str, orders: str, accounts: str, balances: list[int]) -> None:
        self.address = address
        self.accounts = accounts
        self.balances = balances
        reading = {"auto.offset.reset": "earliest", "enable.auto.commit": False, "fetch.wait.max.ms": 100}
        self.consumer = Consumer({"bootstrap.servers": address, "group.id": accounts, **reading, **IMPATIENT})
        self.consumer.subscribe([orders])
        self.start_producer()

    def start_producer(self) -> None:
        # A second bootstrap would make librdkafka drop the coordinator, and get stuck, in most rolling restarts.
        writing = {"transactional.id": self.accounts, "metadata.recovery.strategy": "none"}
        self.producer = Producer({"bootstrap.servers": self.address, **writing, **IMPATIENT})
        retried(self.producer.init_transactions)

    def serve_next_order(self) -> None:
        order = self.consumer.poll(PAUSE_S)
        if order is None:
            return
        if order.error():
            raise KafkaException(order.error())

        self.check_committed_offset(order)
        try:
            if random.random() < SHARE_OF_ABORTS:
                self.write(order, [balance - 1 for balance in self.balances])
                self.producer.flush()  # an abort would otherwise drop the records before they reach the broker
                retried(self.producer.abort_transaction)
            self.transfer(order)
            return
        except ProducerStuck:
            print("the teller replaces its producer", file=sys.stderr)
            self.start_producer()
        except KafkaException as failure:
            if not failure.args[0].txn_requires_abort():
                raise
            print(f"the teller aborts: {failure}", file=sys.stderr)
            retried(self.producer.abort_transaction)
        self.consumer.seek(TopicPartition(order.topic(), order.partition(), order.offset()))

    def check_committed_offset(self, order: Message) -> None:
        """The group's offset must be what the last committed transaction made it, whichever node answers."""
        [committed] = retried(lambda: self.consumer.committed([TopicPartition(order.topic(), order.partition())]))
        if committed.error or max(committed.offset, 0) != order.offset():
            sys.exit(f"the next order is at offset {order.offset()}, but the group has {committed}")

    def transfer(self, order: Message) -> None:
        payer, payee = random.sample(range(len(self.balances)), 2)
        amount = random.randint(1, 100)
        balances = self.balances.copy()
        balances[payer] -= amount
        balances[payee] += amount

        self.write(order, balances)
        retried(self.producer.commit_transaction)
        self.balances = balances
        print(order.partition(), order.offset(), flush=True)

    def write(self, order: Message, balances: list[int]) -> None:
        """Begins a transaction, and leaves it open."""
        self.producer.begin_transaction()
        for account, balance in enumerate(balances):
            self.producer.produce(self.accounts, f"{order.partition()} {order.offset()} {balance}", partition=account)
        offsets = [TopicPartition(order.topic(), order.partition(), order.offset() + 1)]
        group = self.consumer.consumer_group_metadata()
        send_offsets = partial(self.producer.send_offsets_to_transaction, offsets, group)
        call_unless_stuck(lambda: retried(send_offsets))


stopping = threading.Event()
signal.signal(signal.SIGTERM, lambda *_: stopping.set())
teller = Teller(sys.argv[1], sys.argv[2], sys.argv[3], [int(balance) for balance in sys.argv[4:]])
while not stopping.wait(PAUSE_S):
    teller.serve_next_order()
teller.consumer.close()
