"""kafka-console-consumer.sh in a group, kafka-groups.sh and kafka-consumer-groups.sh."""

import pytest

from harness.clients import KCAT, Driver
from harness.java import table
from harness.process import until

SETTINGS = {"group.initial.rebalance.delay.ms": 0, "offsets.topic.num.partitions": 1}
PROTOCOLS = ["classic", "consumer"]


@pytest.fixture
def idle(address, kcat, topic):
    """The name of a group without members, which has read three of its topic's five records."""
    kcat.produce(topic, "abc")
    assert Driver(KCAT, address).consume(topic, topic, 3) == list("abc")
    kcat.produce(topic, "de")
    return topic


def tool(java, group, *arguments):
    return java.run("consumer-groups", "--group", group, *arguments)


def columns(outcome, *names):
    return [[row[name] for name in names] for row in table(outcome)]


def lag(java, group):
    return columns(tool(java, group, "--describe"), "TOPIC", "PARTITION", "CURRENT-OFFSET", "LOG-END-OFFSET", "LAG")


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_console_consumer_resumes_where_its_group_stopped(java, kcat, topic, protocol):
    kcat.produce(topic, "abcde")
    source = ["--topic", topic, "--group", topic, "--command-property", f"group.protocol={protocol}"]
    assert java.run("console-consumer", *source, "--from-beginning", "--max-messages", "3").lines == list("abc")
    assert lag(java, topic) == [[topic, "0", "3", "5", "2"]]
    assert java.run("console-consumer", *source, "--max-messages", "2").lines == list("de")


@pytest.mark.slow
@pytest.mark.parametrize(("protocol", "assignor"), [("classic", "range"), ("consumer", "uniform")])
def test_a_live_group_is_listed_and_described(java, kcat, topic, group, protocol, assignor):
    kcat.produce(topic, "abc")
    member = group.join(protocol)
    until(member.committed, lambda seen: seen == {0: 3})

    assert [topic, protocol.title(), "consumer"] in columns(java.run("groups", "--list"), "GROUP", "TYPE", "PROTOCOL")
    stable = java.run("consumer-groups", "--list", "--state", "stable", "--type", protocol)
    assert [topic, protocol.title(), "Stable"] in columns(stable, "GROUP", "TYPE", "STATE")

    [state] = table(tool(java, topic, "--describe", "--state"))
    assert [state["ASSIGNMENT-STRATEGY"], state["STATE"], state["#MEMBERS"]] == [assignor, "Stable", "1"]
    assert state["COORDINATOR (ID)"].startswith(java.address)

    [described] = table(tool(java, topic, "--describe", "--members", "--verbose"))
    assert [described["HOST"], described["CLIENT-ID"]] == ["/127.0.0.1", f"consumer-{topic}-1"]
    assert [described["#PARTITIONS"], described["CURRENT-ASSIGNMENT"]] == ["1", f"{topic}:0"]
    assert columns(tool(java, topic, "--describe"), "LAG", "CONSUMER-ID") == [["0", described["CONSUMER-ID"]]]


@pytest.mark.slow
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_live_group_keeps_its_offsets(java, kcat, topic, group, protocol):
    def said(*arguments):
        outcome = tool(java, topic, *arguments)
        return outcome.stdout + outcome.stderr

    kcat.produce(topic, "abc")
    until(group.join(protocol).committed, lambda seen: seen == {0: 3})
    assert "GroupNotEmptyException" in said("--delete")
    assert "actively subscribed" in said("--delete-offsets", "--topic", topic)
    assert "current state is Stable" in said("--reset-offsets", "--to-earliest", "--topic", topic, "--execute")
    assert lag(java, topic) == [[topic, "0", "3", "3", "0"]]


@pytest.mark.slow
def test_reset_offsets(address, java, topic, idle):
    def reset(*arguments):
        return columns(tool(java, idle, "--reset-offsets", "--topic", topic, *arguments), "NEW-OFFSET")

    assert reset("--to-latest", "--dry-run") == [["5"]]
    assert reset("--shift-by", "-2", "--execute") == [["1"]]
    assert Driver(KCAT, address).consume(topic, idle, 4) == list("bcde")


@pytest.mark.slow
def test_delete_offsets(address, java, topic, idle):
    deleted = tool(java, idle, "--delete-offsets", "--topic", topic)
    assert deleted.lines[-1].split() == [topic, "0", "Successful"]
    assert Driver(KCAT, address).consume(topic, idle, 5) == list("abcde")


@pytest.mark.slow
def test_delete(address, java, topic, idle):
    assert idle in java.run("consumer-groups", "--list").lines
    assert f"('{idle}') was successful" in tool(java, idle, "--delete").stdout
    assert idle not in java.run("consumer-groups", "--list").lines
    assert Driver(KCAT, address).consume(topic, idle, 5) == list("abcde")
