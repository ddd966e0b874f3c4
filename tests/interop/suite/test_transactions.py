"""Transactions as librdkafka runs them, and as kafka-transactions.sh shows and ends them."""

import pytest

from harness.kcat import LATEST
from harness.process import run, until
from harness.programs import python_program

SETTINGS = {"group.initial.rebalance.delay.ms": 0}
UNCOMMITTED = ("-X", "isolation.level=read_uncommitted")


@pytest.fixture
def held(address, kcat, topic):
    """The topic, with an open transaction of the same name between two plain records."""
    kcat.produce(topic, ["before"])
    run([*python_program("hold_transaction.py"), address, topic])
    kcat.produce(topic, ["after"])
    assert kcat.values(topic, *UNCOMMITTED) == ["before", "held", "after"]
    assert kcat.values(topic) == ["before"]
    return topic


def rows(outcome):
    header, *lines = ([cell.strip() for cell in line.split("\t")] for line in outcome.lines)
    return [dict(zip(header, line, strict=True)) for line in lines]


def test_kcat_commits_a_transaction(kcat, topic):
    kcat.produce(topic, ["before"])
    kcat.produce(topic, ["a", "b"], "-X", f"transactional.id={topic}")
    kcat.produce(topic, ["after"])
    until(lambda: kcat.values(topic), ["before", "a", "b", "after"].__eq__)
    assert kcat.offset(topic, LATEST) == 5


@pytest.mark.slow
def test_read_process_write_loop_copies_each_record_once_despite_aborts(address, java, kcat, topic):
    target, values = f"{topic}-copy", [f"value{n}" for n in range(200)]
    java.create_topic(target)
    kcat.produce(topic, values)
    for _ in range(2):
        run([*python_program("copy_with_aborts.py"), address, topic, target, str(len(values) // 2)])

    copies = [value.upper() for value in values]
    assert until(lambda: kcat.values(target), lambda seen: len(seen) >= len(copies)) == copies
    assert java.consume(target, len(copies), "--isolation-level", "read_committed") == copies
    assert len(kcat.values(target, *UNCOMMITTED)) > len(copies)


@pytest.mark.slow
def test_tool_shows_an_open_transaction(java, held):
    [listed] = [row for row in rows(java.run("transactions", "list")) if row["TransactionalId"] == held]
    [described] = rows(java.run("transactions", "describe", "--transactional-id", held))
    [producer] = rows(java.run("transactions", "describe-producers", "--topic", held, "--partition", "0"))

    assert listed["TransactionState"] == described["TransactionState"] == "Ongoing"
    assert listed["ProducerId"] == described["ProducerId"] == producer["ProducerId"]
    assert (described["TransactionTimeoutMs"], described["TopicPartitions"]) == ("600000", f"{held}-0")
    assert producer["CurrentTransactionStartOffset"] == "1"


@pytest.mark.slow
def test_tool_does_not_take_an_open_transaction_for_a_hanging_one(java, held):
    found = java.run("transactions", "find-hanging", "--broker-id", "0", "--max-transaction-timeout", "0")
    assert "StartOffset" in found.stdout
    assert rows(found) == []


@pytest.mark.slow
def test_tool_aborts_a_transaction_in_one_partition(java, kcat, held):
    java.run("transactions", "abort", "--topic", held, "--partition", "0", "--start-offset", "1")
    assert kcat.values(held) == ["before", "after"]


@pytest.mark.slow
def test_tool_terminates_a_transaction(java, kcat, held):
    java.run("transactions", "forceTerminateTransaction", "--transactionalId", held)
    until(lambda: kcat.values(held), ["before", "after"].__eq__)
    [described] = rows(java.run("transactions", "describe", "--transactional-id", held))
    assert described["TransactionState"] == "Empty"
