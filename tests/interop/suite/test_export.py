"""Moving up: Apache Kafka serves what `kbroker export` wrote, and grows from there with the stock tools."""

import itertools
import json
import os
import re
from contextlib import ExitStack

import pytest

from harness.broker import Broker
from harness.java import ENVIRONMENT, QUICK_START, properties_file, script
from harness.kcat import EARLIEST, LATEST
from harness.process import INTEROP, run, until
from harness.programs import python_program

pytestmark = pytest.mark.kbroker_only

SMALL = {**os.environ, "KAFKA_HEAP_OPTS": " ".join(["-Xms256m", "-Xmx256m", *QUICK_START[:1]])}
SETTINGS = {"log.cleaner.backoff.ms": 10, "log.retention.hours": -1, "log.durability": "page-cache"}
COMPACTED = {"cleanup.policy": "compact", "segment.ms": 1, "min.cleanable.dirty.ratio": 0, "local.retention.ms": 9}
UNCOMMITTED = ("-X", "isolation.level=read_uncommitted")
TOPICS = ["source", "copies", "compacted", "trimmed", "emptied", "held"]
VALUES = [f"value{n}" for n in range(60)]


@pytest.fixture
def serve(tmp_path):
    """Starts Apache Kafka from the server.properties in a folder. It runs until the test ends."""
    with ExitStack() as stack:

        def start(folder):
            stack.callback(Broker(folder).kill)
            run([INTEROP / "tools" / "apache-kafka", "serve", folder], env=SMALL, patience_s=120)

        yield start


def export(broker, target):
    arguments = ["--config", broker.folder / "broker.toml", "--controller", f"127.0.0.1:{broker.controller_port}"]
    overrides = [f"--override={name}={value}" for name, value in broker.settings.items()]
    return run([os.environ["KBROKER"], "export", "--to", target, *arguments, *overrides])


def copy_with_aborts(address, count):
    run([*python_program("copy_with_aborts.py"), address, "source", "copies", str(count)])


def fill(broker, java, kcat, tmp_path):
    """Leaves a group halfway through `source`, and a transaction open in `held`."""
    broker.start(SETTINGS)
    java.create_topic("compacted", config=COMPACTED)
    for value in VALUES[:6]:
        kcat.produce("compacted", [f"same:{value}", f"{value}:once"], "-K:", "-z", "zstd")
    until(lambda: len(kcat.consume("compacted")), lambda count: count <= 8)
    for topic in ("source", "trimmed", "emptied"):
        kcat.produce(topic, VALUES)
    # An unclean stop raises the leader epochs.
    broker.kill()
    broker.start()
    kcat.produce("trimmed", VALUES)
    cuts = [{"topic": "trimmed", "partition": 0, "offset": 7}, {"topic": "emptied", "partition": 0, "offset": -1}]
    (tmp_path / "cuts.json").write_text(json.dumps({"version": 1, "partitions": cuts}))
    java.run("delete-records", "--offset-json-file", tmp_path / "cuts.json")
    copy_with_aborts(broker.address, len(VALUES) // 2)
    run([*python_program("hold_transaction.py"), broker.address, "held"])
    kcat.produce("held", ["after"])


def contents(kcat, topic):
    bounds, committed = (kcat.offset(topic, EARLIEST), kcat.offset(topic, LATEST)), kcat.consume(topic)
    if topic == "compacted":
        # Either broker may compact further.
        return bounds, {record.key: record for record in committed}
    return bounds, committed, kcat.consume(topic, *UNCOMMITTED)


def assert_serves(kcat, before):
    for topic, expected in before.items():
        assert contents(kcat, topic) == expected, topic


def topic_ids(described):
    return dict(re.findall(r"Topic: (\S+)\s+TopicId: (\S+)", described))


def await_leaders(kcat, topics):
    until(kcat.topics, lambda seen: all(seen.get(topic) for topic in topics))


def test_kafka_serves_the_export(own_broker, java, kcat, serve, tmp_path):
    fill(own_broker, java, kcat, tmp_path)
    before = {name: contents(kcat, name) for name in TOPICS}
    ids = topic_ids(java.run("topics", "--describe").stdout)
    own_broker.stop()
    report = export(own_broker, tmp_path / "kafka").stdout
    assert "not carried over: local.retention.ms of the topic compacted" in report
    serve(tmp_path / "kafka")
    await_leaders(kcat, TOPICS)

    assert_serves(kcat, before)
    described = java.run("topics", "--describe").stdout
    assert topic_ids(described) == ids
    assert re.search(r"Topic: compacted\s.*cleanup.policy=compact", described)
    assert re.search(r"Topic: source\s.*retention.ms=-1", described)

    # The group and its transactional id go on where they were.
    copy_with_aborts(own_broker.address, len(VALUES) // 2)
    until(lambda: kcat.values("copies"), [value.upper() for value in VALUES].__eq__)
    # A new instance of the producer has Kafka abort what the old one left open.
    kcat.produce("held", ["next"], "-X", "transactional.id=held")
    until(lambda: kcat.values("held"), ["after", "next"].__eq__)
    kcat.produce("emptied", ["new"], "-X", "enable.idempotence=true")
    assert [record.offset for record in kcat.consume("emptied")] == [len(VALUES)]


@pytest.mark.slow
def test_a_share_group_goes_on_in_kafka(own_broker, java, kcat, serve, tmp_path):
    def take(count):
        arguments = ["--topic", "jobs", "--group", "workers", "--max-messages", str(count)]
        return java.run("console-share-consumer", *arguments).lines

    own_broker.start()
    kcat.produce("jobs", "abcde")
    java.run("configs", "--alter", "--group", "workers", "--add-config", "share.auto.offset.reset=earliest")
    assert take(3) == list("abc")
    own_broker.stop()
    export(own_broker, tmp_path / "kafka")
    serve(tmp_path / "kafka")
    assert take(2) == list("de")


@pytest.mark.slow
def test_kafka_keeps_acls_credentials_quotas_and_dynamic_settings(own_broker, java, kcat, serve, tmp_path):
    authorizer = {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
    }
    own_broker.start(authorizer)
    java.create_topic("wide", partitions=250)
    java.run("acls", "--add", "--allow-principal", "User:alice", "--operation", "Read", "--topic", "wide")
    for entity, setting in [
        ("--user=alice", "SCRAM-SHA-256=[password=secret]"),
        ("--user=alice", "producer_byte_rate=1024"),
        ("--broker=0", "message.max.bytes=2000000"),
        ("--group=readers", "consumer.session.timeout.ms=50000"),
    ]:
        java.run("configs", "--alter", entity, "--add-config", setting)
    own_broker.stop()
    assert "enforces no ACL" in export(own_broker, tmp_path / "kafka").stdout
    with (tmp_path / "kafka" / "server.properties").open("a") as properties:
        properties.writelines(f"{name}={value}\n" for name, value in authorizer.items())
    serve(tmp_path / "kafka")

    until(kcat.topics, lambda seen: seen.get("wide") == 250)
    assert "principal=User:alice, host=*, operation=READ, permissionType=ALLOW" in java.run("acls", "--list").stdout
    user = java.run("configs", "--describe", "--user=alice").stdout
    assert "SCRAM-SHA-256=iterations=4096" in user
    assert "producer_byte_rate=1024" in user
    assert "max.message.bytes=2000000" in java.run("configs", "--describe", "--all", "--topic=wide").stdout
    assert "consumer.session.timeout.ms=50000" in java.run("configs", "--describe", "--group=readers").stdout


def add_broker(serve, exported, node, port):
    folder = exported.with_name(f"broker-{node}")
    folder.mkdir()
    first, meta = (
        dict(re.findall(r"^([\w.]+)=(.*)", (exported / name).read_text(), re.MULTILINE))
        for name in ("server.properties", "data/meta.properties")
    )
    listener = f"PLAINTEXT://127.0.0.1:{port}"
    own = {"process.roles": "broker", "node.id": node, "log.dirs": f"{folder}/data"}
    own |= {"listeners": listener, "advertised.listeners": listener}
    properties = properties_file(folder / "server.properties", first | own)
    formatting = ["--cluster-id", meta["cluster.id"], "--config", properties, "--no-initial-controllers"]
    run([script("storage"), "format", *formatting], env=ENVIRONMENT)
    serve(folder)


def partitions(kcat):
    return [(topic["topic"], item) for topic in kcat.metadata()["topics"] for item in topic["partitions"]]


@pytest.mark.slow
@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_group_reads_on_while_kafka_grows(own_broker, java, kcat, serve, group, topic, tmp_path, protocol):
    sent, numbers = list[str](), itertools.count()

    def send_and_await_commit():
        values = [str(number) for number in itertools.islice(numbers, 100)]
        kcat.produce(topic, values, "-X", "enable.idempotence=true")
        sent.extend(values)
        until(group.members[-1].committed, {0: len(sent)}.__eq__)

    fill(own_broker, java, kcat, tmp_path)
    java.create_topic(topic)
    member = group.join(protocol)
    send_and_await_commit()
    before = {name: contents(kcat, name) for name in TOPICS}
    own_broker.stop()
    export(own_broker, tmp_path / "kafka")
    serve(tmp_path / "kafka")
    send_and_await_commit()

    for node, port in zip((1, 2), own_broker.spare_ports, strict=False):
        add_broker(serve, tmp_path / "kafka", node, port)
    moves = [{"topic": name, "partition": item["partition"], "replicas": [1, 2, 0]} for name, item in partitions(kcat)]
    (tmp_path / "moves.json").write_text(json.dumps({"version": 1, "partitions": moves}))
    java.run("reassign-partitions", "--execute", "--reassignment-json-file", tmp_path / "moves.json")
    send_and_await_commit()
    until(lambda: {len(item["isrs"]) for _, item in partitions(kcat)}, {3}.__eq__)
    java.run("leader-election", "--election-type", "preferred", "--all-topic-partitions")
    until(lambda: {item["leader"] for _, item in partitions(kcat)}, {1}.__eq__)
    send_and_await_commit()
    member.leave()
    group.join(protocol)
    send_and_await_commit()

    assert group.values() == sent
    # All of this now comes from a replica that Kafka made.
    assert_serves(kcat, before)
    copy_with_aborts(own_broker.address, len(VALUES) // 2)
    until(lambda: kcat.values("copies"), [value.upper() for value in VALUES].__eq__)
