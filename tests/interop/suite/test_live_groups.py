"""A group of Java consumers keeps reading while its protocol changes, and while the broker dies."""

from itertools import count

import pytest

from harness.java import table
from harness.process import until

PARTITIONS = 6
SETTINGS = {
    "group.initial.rebalance.delay.ms": 0,
    "group.consumer.min.heartbeat.interval.ms": 200,
    "group.consumer.heartbeat.interval.ms": 200,
    "offsets.topic.num.partitions": 1,
}


def write_to_each_partition(kcat, topic, label):
    values = [f"{label}/{n}" for n in range(PARTITIONS)]
    for n, value in enumerate(values):
        kcat.produce(topic, [value], partition=n)
    return values


def await_commits(members, offset):
    def committed():
        return [member.committed().get(n) for member in members for n in member.partitions()]

    until(committed, lambda seen: seen == [offset] * PARTITIONS)


def owners(java, group):
    rows = table(java.run("consumer-groups", "--describe", "--group", group.name))
    return {row["PARTITION"]: row["CONSUMER-ID"] for row in rows}


@pytest.mark.slow
def test_a_group_changes_protocol_one_member_at_a_time(own_broker, java, kcat, topic, group):
    own_broker.start(SETTINGS)
    java.create_topic(topic, PARTITIONS)
    written, steps = [], count()

    def write_while_it_rebalances():
        written.extend(write_to_each_partition(kcat, topic, next(steps)))
        group.await_balance(PARTITIONS)
        written.extend(write_to_each_partition(kcat, topic, next(steps)))
        until(group.values, set(written).issubset)

    members = [group.join("classic"), group.join("classic")]
    write_while_it_rebalances()
    for protocol in ("consumer", "classic"):
        for n, old in enumerate(members):
            members[n] = group.join(protocol)
            write_while_it_rebalances()
            old.leave()
            write_while_it_rebalances()
        assert [row["TYPE"] for row in table(java.run("groups", "--list"))] == [protocol.title()]
    assert sorted(group.values()) == sorted(written)


@pytest.mark.kbroker_only
@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_members_carry_on_across_a_kill_without_a_rebalance(own_broker, java, kcat, topic, group, protocol):
    own_broker.start(SETTINGS)
    java.create_topic(topic, PARTITIONS)
    members = [group.join(protocol), group.join(protocol)]
    group.await_balance(PARTITIONS)
    written = write_to_each_partition(kcat, topic, "before")
    await_commits(members, 1)
    rebalances, roster = [member.rebalances() for member in members], owners(java, group)

    own_broker.kill()
    own_broker.start()

    written += write_to_each_partition(kcat, topic, "after")
    # A commit succeeds only if the broker still knows the member, and its generation or epoch.
    await_commits(members, 2)
    assert owners(java, group) == roster
    assert [member.rebalances() for member in members] == rebalances
    assert sorted(group.values()) == sorted(written)
