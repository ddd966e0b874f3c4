"""kafka-console-share-consumer.sh and kafka-share-groups.sh."""

import itertools

import pytest

from harness.java import table
from harness.process import PATIENCE_S, until

SETTINGS = {
    "group.share.min.heartbeat.interval.ms": 100,
    "group.share.heartbeat.interval.ms": 100,
    "offsets.topic.num.partitions": 1,
    "share.coordinator.state.topic.num.partitions": 1,
}


@pytest.fixture
def queue(java, kcat, topic):
    """The name of a topic of five records, and of a share group that is to read it from the start."""
    return fill(java, kcat, topic)


def fill(java, kcat, name):
    kcat.produce(name, "abcde")
    java.run("configs", "--alter", "--group", name, "--add-config", "share.auto.offset.reset=earliest")
    return name


def take(java, name, count, *options):
    arguments = ["--topic", name, "--group", name, "--max-messages", str(count), *options]
    return java.run("console-share-consumer", *arguments).lines


def worker(java, name, output):
    return java.background("console-share-consumer", "--topic", name, "--group", name, output=output)


def tool(java, group, *arguments, status=0):
    return java.run("share-groups", "--group", group, *arguments, status=status)


def columns(outcome, *names):
    return [[row[name] for name in names] for row in table(outcome)]


def reset(java, name, *arguments):
    return columns(tool(java, name, "--reset-offsets", "--topic", name, *arguments), "PARTITION", "NEW-OFFSET")


def offsets(java, name):
    return columns(tool(java, name, "--describe", "--offsets"), "TOPIC", "PARTITION", "START-OFFSET", "LAG")


def test_accepted_records_are_not_delivered_again(java, queue):
    assert take(java, queue, 3) == list("abc")
    assert columns(tool(java, queue, "--describe"), "TOPIC", "PARTITION", "LAG") == [[queue, "0", "2"]]
    assert take(java, queue, 2) == list("de")


@pytest.mark.slow
def test_released_records_come_again(java, queue):
    assert take(java, queue, 2, "--release") == list("ab")
    shown = take(java, queue, 5, "--formatter-property", "print.delivery=true")
    assert shown[:2] == ["Delivery:2\ta", "Delivery:2\tb"]


@pytest.mark.slow
def test_rejected_records_do_not(java, queue):
    assert take(java, queue, 2, "--reject") == list("ab")
    assert take(java, queue, 3) == list("cde")


@pytest.mark.slow
def test_two_consumers_share_one_partition(java, kcat, queue, tmp_path):
    outputs, sent, numbers = [tmp_path / "first", tmp_path / "second"], list("abcde"), itertools.count()

    def received():
        return [output.read_text().split() for output in outputs]

    def send_more():
        lot = [str(number) for number in itertools.islice(numbers, 10)]
        kcat.produce(queue, lot)
        sent.extend(lot)
        return received()

    with worker(java, queue, outputs[0]), worker(java, queue, outputs[1]):
        until(send_more, all)
        first, second = until(received, lambda seen: sum(map(len, seen)) >= len(sent))
        assert sorted(first + second) == sorted(sent)
        members = tool(java, queue, "--describe", "--members")
        assert columns(members, "#PARTITIONS", "ASSIGNMENT") == [["1", f"{queue}:0"]] * 2


@pytest.mark.slow
def test_a_kill_of_the_broker_redelivers_nothing_accepted(own_broker, java, kcat, topic):
    own_broker.start(SETTINGS)
    assert take(java, fill(java, kcat, topic), 3) == list("abc")
    own_broker.kill()
    own_broker.start()
    assert take(java, topic, 2) == list("de")


@pytest.mark.slow
def test_list_and_state(java, queue, tmp_path):
    def state():
        return columns(tool(java, queue, "--describe", "--state"), "STATE", "#MEMBERS")

    with worker(java, queue, tmp_path / "output") as process:
        until((tmp_path / "output").read_text)
        assert state() == [["Stable", "1"]]
        assert queue in java.run("share-groups", "--list").lines
        assert [queue, "Share", "share"] in columns(java.run("groups", "--list"), "GROUP", "TYPE", "PROTOCOL")
        assert queue not in java.run("consumer-groups", "--list").lines
        process.terminate()
        process.wait(PATIENCE_S)
    assert state() == [["Empty", "0"]]
    assert [queue, "Empty"] in columns(java.run("share-groups", "--list", "--state"), "GROUP", "STATE")


def test_reset_offsets(java, kcat, topic):
    kcat.produce(topic, "abcde")
    assert reset(java, topic, "--to-earliest", "--execute") == [["0", "0"]]
    assert offsets(java, topic) == [[topic, "0", "0", "5"]]


@pytest.mark.slow
def test_a_reset_delivers_accepted_records_again(java, queue):
    assert take(java, queue, 5) == list("abcde")
    assert reset(java, queue, "--to-datetime", "2001-01-01T00:00:00.000", "--execute") == [["0", "0"]]
    assert reset(java, queue, "--to-latest", "--dry-run") == [["0", "5"]]
    assert take(java, queue, 2) == list("ab")
    assert reset(java, queue, "--to-latest", "--execute") == [["0", "5"]]
    assert offsets(java, queue) == [[queue, "0", "5", "0"]]


@pytest.mark.slow
def test_delete_offsets(java, queue):
    assert take(java, queue, 5) == list("abcde")
    deleted = tool(java, queue, "--delete-offsets", "--topic", queue)
    assert columns(deleted, "TOPIC", "STATUS") == [[queue, "Successful"]]
    assert take(java, queue, 5) == list("abcde")


@pytest.mark.slow
def test_delete(java, queue):
    take(java, queue, 1)
    assert "was successful" in tool(java, queue, "--delete").stdout
    assert queue not in java.run("share-groups", "--list").lines
