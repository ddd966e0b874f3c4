"""A migration from Apache Kafka, from the first copy to `kbroker mirror promote`."""

import os
import re

import pytest

from harness.access import Access
from harness.broker import free_ports
from harness.cluster import Cluster
from harness.java import Java
from harness.kcat import Kcat
from harness.mirror import Mirror
from harness.process import INTEROP, PATIENCE_S, background, run, until
from harness.programs import python_program

pytestmark = [pytest.mark.kbroker_only, pytest.mark.slow]

AUTHORIZED = {
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "super.users": "User:ANONYMOUS",
}
SOURCE_SETTINGS = {
    **AUTHORIZED,
    "group.initial.rebalance.delay.ms": 0,
    "offsets.topic.num.partitions": 3,
    "share.coordinator.state.topic.num.partitions": 1,
}
UNCOMMITTED = ("-X", "isolation.level=read_uncommitted")
ALICE_READS = ("--allow-principal", "User:alice", "--operation", "Read", "--topic", "orders")
ALICES_QUOTAS = ("--entity-type", "users", "--entity-name", "alice")
WORKERS_SETTINGS = ("--entity-type", "groups", "--entity-name", "workers")


@pytest.fixture
def cluster(tmp_path_factory):
    nodes = Cluster(tmp_path_factory.mktemp("cluster"), SOURCE_SETTINGS)
    try:
        nodes.start()
        yield nodes
    finally:
        nodes.kill()


@pytest.fixture
def kafka_3_9(tmp_path_factory):
    """Its address."""
    folder = tmp_path_factory.mktemp("kafka-3.9")
    port = free_ports()
    settings = [f"{key}={value}" for key, value in SOURCE_SETTINGS.items()]
    try:
        start = [INTEROP / "tools" / "apache-kafka", "start", folder, str(port), *settings]
        run(start, patience_s=600, env={**os.environ, "KAFKA_VERSION": "3.9.1"})
        yield f"127.0.0.1:{port}"
    finally:
        if (folder / "pid").exists():
            run([INTEROP / "tools" / "broker", "kill", folder])


@pytest.fixture
def mirror(tmp_path_factory):
    """Not yet started. A test names it after its source."""
    copy = Mirror(tmp_path_factory.mktemp("mirror"))
    yield copy
    copy.kill()
    print(copy.output())  # pytest shows it if the test failed


def read_in_group(address, group, *options):
    return (
        Kcat(address)
        .run("-G", group, "-Xauto.offset.reset=earliest", "-Xfetch.wait.max.ms=10", *options, "orders")
        .lines
    )


def set_up_applications(address):
    """Records, an ACL, a quota, and two groups that have read two records each."""
    java = Java(address)
    java.create_topic("orders")
    Kcat(address).produce("orders", "abcd")
    java.run("acls", "--add", *ALICE_READS)
    java.run("configs", "--alter", *ALICES_QUOTAS, "--add-config", "producer_byte_rate=12345")
    for group in ("readers", "retired"):
        assert read_in_group(address, group, "-c2") == ["a", "b"]


def assert_applications_carry_on(mirror):
    java = Java(mirror.address)
    assert "principal=User:alice, host=*, operation=READ" in java.run("acls", "--list").stdout
    assert "producer_byte_rate=12345" in java.run("configs", "--describe", *ALICES_QUOTAS).stdout
    assert "retired" not in java.run("groups", "--list").stdout
    mirror.kcat.produce("orders", "e")
    assert read_in_group(mirror.address, "readers", "-e") == ["c", "d", "e"]


def test_three_nodes_are_followed_while_their_leaders_move(cluster, mirror, tmp_path):
    java, kcat = Java(cluster.address), Kcat(cluster.address)
    java.run("topics", "--create", "--topic", "stream", "--replica-assignment", "1:2:0")
    set_up_applications(cluster.address)
    java.run("configs", "--alter", *WORKERS_SETTINGS, "--add-config", "share.auto.offset.reset=earliest")
    for group in ("workers", "retired-workers"):
        reset = ("--reset-offsets", "--group", group, "--topic", "orders", "--to-latest", "--execute")
        java.run("share-groups", *reset)
    mirror.follow(Access(cluster.address), AUTHORIZED)

    def await_growth():
        before = mirror.end("stream")
        until(lambda: mirror.end("stream"), lambda end: end > before + 50)

    stream = [*python_program("stream_transactions.py"), cluster.address, "stream"]
    with background(stream, tmp_path / "stream.log") as producer:
        await_growth()
        cluster.stop(1)
        cluster.await_leader("stream", 2, in_sync={0, 2})
        await_growth()
        cluster.start(1)
        cluster.await_leader("stream", 2, in_sync={0, 1, 2})
        java.run("leader-election", "--election-type", "preferred", "--all-topic-partitions")
        cluster.await_leader("stream", 1, in_sync={0, 1, 2})
        await_growth()
        producer.terminate()
        assert producer.wait(PATIENCE_S) == 0

    java.run("consumer-groups", "--delete", "--group", "retired")
    java.run("share-groups", "--delete", "--group", "retired-workers")
    assert "has caught up" in mirror.command("status").stdout
    for isolation in ((), UNCOMMITTED):
        assert mirror.kcat.consume("stream", *isolation) == kcat.consume("stream", *isolation)
    mirror.command("promote")
    cluster.kill()

    assert_applications_carry_on(mirror)
    former_mirror = Java(mirror.address)
    assert re.search(r"offset\.reset=earliest", former_mirror.run("configs", "--describe", *WORKERS_SETTINGS).stdout)
    share = ("--topic", "orders", "--group", "workers", "--max-messages", "1")
    assert former_mirror.run("console-share-consumer", *share).lines == ["e"]


def test_kafka_3_9_is_followed_and_replaced(kafka_3_9, mirror):
    set_up_applications(kafka_3_9)
    mirror.follow(Access(kafka_3_9), AUTHORIZED)
    assert "source older than Kafka 4.1" in mirror.command("status").stdout
    assert "retired" in Java(mirror.address).run("groups", "--list").stdout

    Java(kafka_3_9).run("consumer-groups", "--delete", "--group", "retired")
    mirror.command("promote")
    assert_applications_carry_on(mirror)
