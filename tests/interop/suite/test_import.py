"""Moving in: kbroker serves what `kbroker import` made of Apache Kafka's files, on Kafka's address."""

import json
import os
import re
from contextlib import ExitStack

import pytest

from harness.broker import Broker
from harness.java import QUICK_START
from harness.kcat import EARLIEST, LATEST
from harness.process import INTEROP, run, until
from harness.programs import Program, python_program

pytestmark = [pytest.mark.kbroker_only, pytest.mark.slow]

SMALL = {**os.environ, "KAFKA_HEAP_OPTS": " ".join(["-Xms256m", "-Xmx256m", *QUICK_START[:1]])}
SHARED_SETTINGS = {
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "super.users": "User:ANONYMOUS",
    "group.initial.rebalance.delay.ms": 0,
}
KAFKA_SETTINGS = {
    "offsets.topic.num.partitions": 3,
    "transaction.state.log.num.partitions": 2,
    "share.coordinator.state.topic.num.partitions": 2,
    "log.cleaner.backoff.ms": 100,
    "log.initial.task.delay.ms": 0,
    "log.retention.check.interval.ms": 200,
    # A killed Kafka forgets the DeleteRecords since its last checkpoint.
    "log.flush.start.offset.checkpoint.interval.ms": 100,
    # Kafka then has snapshots of its metadata, and records after the last of them.
    "metadata.log.max.record.bytes.between.snapshots": 2048,
}
COMPACTED = {"cleanup.policy": "compact", "segment.ms": 1, "min.cleanable.dirty.ratio": 0}
TOPICS = ["source", "copies", "compacted", "trimmed", "emptied"]
VALUES = [f"value{n}" for n in range(60)]
KAFKA_DIRS = ["data", "second", "quorum"]


@pytest.fixture
def kafka(request, own_broker, tmp_path):
    """A running Apache Kafka on the address of `own_broker`, with two log directories and one for its metadata."""
    node = Broker(tmp_path / "kafka")
    data, second, quorum = (node.folder / name for name in KAFKA_DIRS)
    settings = SHARED_SETTINGS | KAFKA_SETTINGS | {"log.dirs": f"{data},{second}", "metadata.log.dir": quorum}
    arguments = [f"{name}={value}" for name, value in settings.items()]
    version = {"KAFKA_VERSION": request.param} if hasattr(request, "param") else {}
    try:
        start = [INTEROP / "tools" / "apache-kafka", "start", node.folder, str(own_broker.port)]
        run([*start, *arguments], env=SMALL | version, patience_s=300)
        yield node
    finally:
        node.kill()


def import_command(kafka, own_broker):
    sources = [f"--from={kafka.folder / name}" for name in KAFKA_DIRS]
    config = kafka.folder / "server.properties"
    return [os.environ["KBROKER"], "import", "--config", config, *sources, own_broker.folder / "data"]


def move_in(kafka, own_broker):
    report = run(import_command(kafka, own_broker)).stdout
    assert "imported the cluster kbrokerReferenceKafkaA" in report
    run([os.environ["KBROKER"], "verify", own_broker.folder / "data"])
    own_broker.start(SHARED_SETTINGS)


def copy_with_aborts(address, count):
    run([*python_program("copy_with_aborts.py"), address, "source", "copies", str(count)])


def fill(address, java, kcat, tmp_path):
    """Leaves a group halfway through `source`."""
    java.create_topic("compacted", config=COMPACTED)
    for value in VALUES[:6]:
        kcat.produce("compacted", [f"same:{value}", f"{value}:once"], "-K:", "-z", "zstd")
    for topic in ("source", "trimmed", "emptied"):
        kcat.produce(topic, VALUES, "-X", "enable.idempotence=true")
    cuts = [{"topic": "trimmed", "partition": 0, "offset": 7}, {"topic": "emptied", "partition": 0, "offset": -1}]
    (tmp_path / "cuts.json").write_text(json.dumps({"version": 1, "partitions": cuts}))
    java.run("delete-records", "--offset-json-file", tmp_path / "cuts.json")
    copy_with_aborts(address, len(VALUES) // 2)
    until(lambda: len(kcat.consume("compacted")), lambda count: count <= 8)


def contents(kcat, topic):
    bounds, committed = (kcat.offset(topic, EARLIEST), kcat.offset(topic, LATEST)), kcat.consume(topic)
    if topic == "compacted":
        # Either broker may compact further.
        return bounds, {record.key: record for record in committed}
    return bounds, committed, kcat.consume(topic, "-X", "isolation.level=read_uncommitted")


def topics(java):
    described = java.run("topics", "--describe").stdout
    return sorted(re.findall(r"Topic: (\S+)\s+TopicId: (\S+)\s+PartitionCount: (\d+)", described))


@pytest.mark.parametrize(
    ("kafka", "end"), [("4.4.0", "stop"), ("4.4.0", "kill"), ("3.9.1", "stop")], indirect=["kafka"]
)
def test_clients_go_on_where_kafka_ended(own_broker, kafka, java, kcat, tmp_path, end):
    fill(own_broker.address, java, kcat, tmp_path)
    with ExitStack() as stack:
        holding = [*python_program("commit_on_signal.py"), own_broker.address, "held"]
        producer = Program.start(holding, tmp_path / "producer.log", stack)
        until(kcat.topics, lambda seen: seen.get("held"))
        until(lambda: len(kcat.consume("held", "-X", "isolation.level=read_uncommitted")), bool)
        before = {name: contents(kcat, name) for name in TOPICS}
        topics_before = topics(java)

        assert "Kafka is running" in run(import_command(kafka, own_broker), status=1).stderr
        getattr(kafka, end)()
        move_in(kafka, own_broker)

        assert {name: contents(kcat, name) for name in TOPICS} == before
        assert topics(java) == topics_before
        # The producer has run all along, and commits the transaction that it began in Kafka.
        assert kcat.values("held") == []
        producer.stop()
        until(lambda: kcat.values("held"), ["first", "last"].__eq__)

    copy_with_aborts(own_broker.address, len(VALUES) // 2)
    until(lambda: kcat.values("copies"), [value.upper() for value in VALUES].__eq__)
    kcat.produce("emptied", ["new"], "-X", "enable.idempotence=true")
    assert [record.offset for record in kcat.consume("emptied")] == [len(VALUES)]


def test_share_groups_acls_credentials_quotas_and_settings_stay(own_broker, kafka, java, kcat):
    def take(count):
        arguments = ["--topic", "jobs", "--group", "workers", "--max-messages", str(count)]
        return java.run("console-share-consumer", *arguments).lines

    kcat.produce("jobs", "abcde")
    java.run("acls", "--add", "--allow-principal", "User:alice", "--operation", "Read", "--topic", "jobs")
    for entity, setting in [
        ("--user=alice", "SCRAM-SHA-256=[password=secret]"),
        ("--user=alice", "producer_byte_rate=1024"),
        ("--broker=0", "message.max.bytes=2000000"),
        ("--group=workers", "share.auto.offset.reset=earliest"),
    ]:
        java.run("configs", "--alter", entity, "--add-config", setting)
    assert take(3) == list("abc")
    kafka.stop()
    move_in(kafka, own_broker)

    assert take(2) == list("de")
    assert "principal=User:alice, host=*, operation=READ, permissionType=ALLOW" in java.run("acls", "--list").stdout
    user = java.run("configs", "--describe", "--user=alice").stdout
    assert "SCRAM-SHA-256=iterations=4096" in user
    assert "producer_byte_rate=1024" in user
    assert "max.message.bytes=2000000" in java.run("configs", "--describe", "--all", "--topic=jobs").stdout
