"""Clients and applications that keep running while a replica set's leader is killed, and through a switchover."""

import re
from collections import Counter
from contextlib import ExitStack

import pytest

from harness.access import Access, Login
from harness.clients import CONFLUENT_KAFKA, Driver, go_program
from harness.connect import Worker
from harness.java import Java
from harness.process import run, until
from harness.programs import Program, java_program, python_program, region_counts
from harness.workload import PARTITIONS, parse_records

pytestmark = pytest.mark.kbroker_only

SETTINGS = {
    "group.initial.rebalance.delay.ms": 0,
    "group.share.record.lock.duration.ms": 15_000,
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "super.users": "User:ANONYMOUS",
    "sasl.enabled.mechanisms": "SCRAM-SHA-256",
}
RECORDS_OF_PROGRESS = 100
JVM_PATIENCE_S = 120.0
UNCOMMITTED = ("-X", "isolation.level=read_uncommitted")


@pytest.fixture
def start(replica_set, tmp_path):
    """Starts a program that runs until the test ends. Its first argument is the set's address."""
    with ExitStack() as stack:
        yield lambda name, command, *arguments, address=replica_set.address: Program.start(
            [*command, address, *arguments], tmp_path / name, stack
        )


@pytest.fixture
def create(address):
    return Driver(CONFLUENT_KAFKA, address).create


def change_leader_twice(replica_set, check):
    """Calls `check` under each of the three leaders. The last is the first again, which has had to catch up."""
    check()
    first = replica_set.leader()
    with first.killed():
        replica_set.await_dropped(first)
        check()
    replica_set.await_in_sync()
    replica_set.switch_over(first)
    assert replica_set.leader() is first
    check()


def await_more_lines(program, count, *others):
    """Fails as soon as that program or one of the others does."""
    goal = program.count() + count
    until(lambda: [running.count() for running in (program, *others)], lambda counts: counts[0] >= goal, JVM_PATIENCE_S)


def records(program):
    return parse_records(program.lines())


def values(program):
    return {partition: [value for _, value in found] for partition, found in records(program).items()}


def start_writer(start, topic):
    return start("writer", python_program("write_ledger.py"), topic, str(PARTITIONS), "writer")


def start_reader(start, topic, partitions=PARTITIONS):
    return start("reader", python_program("print_records.py"), topic, str(partitions))


@pytest.mark.slow
@pytest.mark.parametrize("protocol", ["classic", "consumer"])
@pytest.mark.parametrize("client", ["java", "franz-go"])
def test_read_process_write_loop_copies_each_record_once(replica_set, start, create, client, protocol):
    command = java_program("CopyExactlyOnce.java") if client == "java" else go_program("franz-go-copy")
    create("source", PARTITIONS)
    create("copy", PARTITIONS)
    writer = start_writer(start, "source")
    copier = start("copier", command, "source", "copy", protocol)
    reader = start_reader(start, "copy")

    def await_copies(count):
        await_more_lines(reader, count - reader.count(), copier, writer)

    change_leader_twice(replica_set, lambda: await_copies(writer.count() + RECORDS_OF_PROGRESS))
    writer.stop()
    await_copies(writer.count())

    assert values(reader) == values(writer)


@pytest.mark.slow
def test_share_consumer_gets_every_record_and_none_that_it_has_accepted(replica_set, java, start, create):
    create("jobs", PARTITIONS)
    java.run("configs", "--alter", "--group", "jobs", "--add-config", "share.auto.offset.reset=earliest")
    writer = start_writer(start, "jobs")
    consumer = start("consumer", java_program("AcceptShares.java"), "jobs")

    def offsets(program):
        return {(partition, offset) for partition, found in records(program).items() for offset, _ in found}

    def await_deliveries():
        written = offsets(writer)
        until(lambda: (consumer.count(), written - offsets(consumer)), lambda seen: not seen[1])

    def await_progress():
        await_more_lines(writer, RECORDS_OF_PROGRESS)
        await_deliveries()

    change_leader_twice(replica_set, await_progress)
    writer.stop()
    await_deliveries()

    assert offsets(consumer) == offsets(writer)
    for deliveries in records(consumer).values():
        accepted = set()
        for offset, outcome in deliveries:
            assert offset not in accepted
            if outcome == "accepted":
                accepted.add(offset)
        assert accepted


@pytest.mark.slow
def test_admin_client_that_knows_only_a_standby_loses_no_change(replica_set, java, start):
    standby = replica_set.others(replica_set.leader())[0]
    admin = start("admin", java_program("Administer.java"), address=standby.address)

    change_leader_twice(replica_set, lambda: await_more_lines(admin, 10))
    admin.process.kill()

    names = set(admin.lines())
    topics = java.run("topics", "--describe").stdout
    quotas = java.run("configs", "--describe", "--entity-type", "users").stdout
    acls = java.run("acls", "--list").stdout
    assert names <= set(re.findall(r"Topic: (\S+)\t.*ReplicationFactor: 3\t.*retention.ms=7654321", topics))
    assert names <= set(re.findall(r"'(\S+)' are producer_byte_rate=1000000", quotas))
    assert names <= set(re.findall(r"principal=User:(\S+), host=\*, operation=READ", acls))


@pytest.mark.slow
def test_streams_counts_each_record_once(replica_set, java, kcat, start, create, tmp_path):
    for topic in ("regions", "visits", "counts"):
        create(topic, PARTITIONS)
    regions = {f"user{n}": f"region{n % 5}" for n in range(20)}
    java.produce("regions", map("\t".join, regions.items()), "--reader-property", "parse.key=true")
    application = start("application", java_program("RegionCounts.java"), tmp_path / "state")
    reader = start_reader(start, "counts")
    visits = []

    def visit():
        for partition in range(PARTITIONS):
            kcat.produce("visits", list(regions) * 50, "-X", "enable.idempotence=true", partition=partition)
            visits.extend(list(regions) * 50)

    def await_counted():
        await_more_lines(reader, len(visits) - reader.count(), application)

    def await_counted_and_leave_work():
        visit()
        await_counted()
        visit()

    change_leader_twice(replica_set, await_counted_and_leave_work)
    await_counted()

    totals = Counter(regions[user] for user in visits)
    assert region_counts(kcat) == {region: list(range(1, total + 1)) for region, total in totals.items()}


@pytest.mark.slow
def test_connect_source_writes_each_record_once(replica_set, kcat, start, create, tmp_path):
    create("numbers", 1)
    worker = Worker(replica_set, tmp_path, replication_factor=3)
    reader = start_reader(start, "numbers", partitions=1)
    with worker.running(tmp_path / "sink"):
        # The source would otherwise write as fast as it can.
        source = {
            "topic": "numbers",
            "pause.ms": 20,
            "exactly.once.support": "required",
            "transaction.boundary": "poll",
        }
        worker.create("NumberSource", source)
        worker.create("PrintingSink", {"topics": "numbers"})

        def sunk():
            return [int(line) for line in (tmp_path / "sink").read_text().split("\n")[:-1]]

        def await_progress():
            goal = len(kcat.values("numbers", *UNCOMMITTED)) + RECORDS_OF_PROGRESS
            until(lambda: min(len(sunk()), reader.count()), lambda count: count >= goal)
            until(worker.task_states, {"NumberSource": ["RUNNING"], "PrintingSink": ["RUNNING"]}.__eq__)

        change_leader_twice(replica_set, await_progress)

    for found in ([int(value) for value in values(reader)[0]], sunk()):
        assert found == list(range(len(found)))


def test_open_transaction_and_committed_offset_survive(replica_set, address, kcat, start, create):
    create("held", 1)
    kcat.produce("held", ["before"])
    assert Driver(CONFLUENT_KAFKA, address).consume("held", "group", 1) == ["before"]
    producer = start("producer", python_program("commit_on_signal.py"), "held")
    until(lambda: kcat.values("held", *UNCOMMITTED), ["before", "first"].__eq__)

    def check():
        assert kcat.values("held") == ["before"]
        assert kcat.values("held", *UNCOMMITTED) == ["before", "first"]
        assert run([*python_program("committed_offset.py"), address, "held", "group"]).lines == ["1"]

    change_leader_twice(replica_set, check)
    producer.stop()
    until(lambda: kcat.values("held"), ["before", "first", "last"].__eq__)


@pytest.mark.slow
def test_topics_settings_acls_users_and_quotas_survive(replica_set, java, kcat, create):
    java.create_topic("open", 2, {"retention.ms": 7654321})
    create("closed", 1)
    create("deleted", 1)
    java.run("topics", "--delete", "--topic", "deleted")
    java.run("configs", "--alter", "--broker-defaults", "--add-config", "message.max.bytes=765432")
    java.run("configs", "--alter", "--user", "alice", "--add-config", "SCRAM-SHA-256=[password=secret]")
    java.run("configs", "--alter", "--user", "alice", "--add-config", "producer_byte_rate=1234567")
    java.run("acls", "--add", "--allow-principal", "User:alice", "--producer", "--topic", "open")
    written = []

    def check():
        leader = replica_set.leader()
        tools = Java(leader.address)
        assert kcat.topics() == {"open": 2, "closed": 1}
        assert "retention.ms=7654321" in tools.run("configs", "--describe", "--topic", "open").stdout
        assert "message.max.bytes=765432" in tools.run("configs", "--describe", "--broker-defaults").stdout
        assert "producer_byte_rate=1234567" in tools.run("configs", "--describe", "--user", "alice").stdout

        alice = Access(leader.sasl_address, login=Login("SCRAM-SHA-256", "alice", "secret")).kcat()
        written.append(f"to node {leader.id}")
        alice.produce("open", written[-1:])
        assert kcat.values("open") == written
        assert "authorization failed" in alice.produce("closed", ["refused"], status=1).stderr

    change_leader_twice(replica_set, check)
