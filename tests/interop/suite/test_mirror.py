"""A mirror follows a kbroker, a cluster of Apache Kafka or a secured broker, and takes over when that is gone."""

import json
import re
import shutil
from contextlib import contextmanager

import pytest

from harness.access import Access
from harness.certificates import Authority
from harness.cluster import Cluster
from harness.java import Java, stored_batches
from harness.kcat import EARLIEST, LATEST, Kcat
from harness.mirror import Mirror, end_offset
from harness.process import PATIENCE_S, background, run, until
from harness.programs import python_program

pytestmark = pytest.mark.kbroker_only

SOURCE_SETTINGS = {"group.initial.rebalance.delay.ms": 0, "log.cleaner.backoff.ms": 50}
SEGMENT_BYTES = 1024
COMPACTED = {"cleanup.policy": "compact", "internal.segment.bytes": SEGMENT_BYTES, "min.cleanable.dirty.ratio": 0}
UNCOMMITTED = ("-X", "isolation.level=read_uncommitted")
IDEMPOTENT = ("-X", "enable.idempotence=true")
FOLLOWING, LAG = "kbroker_mirror_following", "kbroker_mirror_lag"
RECORDS_PER_TRANSACTION = 5


@pytest.fixture
def source(own_broker):
    own_broker.start(SOURCE_SETTINGS)
    return own_broker


@pytest.fixture
def cluster(tmp_path_factory):
    nodes = Cluster(tmp_path_factory.mktemp("cluster"), SOURCE_SETTINGS)
    try:
        nodes.start()
        yield nodes
    finally:
        nodes.kill()


@pytest.fixture(scope="module")
def guarded(secured):
    """With a topic, and no more rights for the mirror's users than to read and to see settings."""
    users = [word for user in ("alice", "carol", "CN=mirror") for word in ("--allow-principal", f"User:{user}")]
    rights = ["--operation", "Read", "--operation", "DescribeConfigs", "--topic", "*", "--group", "*"]
    Java(secured.address).run("acls", "--add", *users, *rights)
    Kcat(secured.address).produce("guarded", "abc")
    assert read_in_group(Kcat(secured.address), "guarded", "-c2") == ["a", "b"]
    return secured


@pytest.fixture
def mirror(tmp_path_factory):
    """Not yet started. A test names it after its source."""
    copy = Mirror(tmp_path_factory.mktemp("mirror"))
    yield copy
    copy.kill()
    print(copy.output())  # pytest shows it if the test failed


def write_compacted(kcat, topic, label):
    """Returns once compaction is over. It leaves gaps at the start, inside batches and of whole batches."""
    keys = [f"{label}{n}" if n % 20 in (7, 9) else f"shared{n % 3}" for n in range(100)]
    records = [(key, f"{label} {n}") for n, key in enumerate(keys)]
    kcat.produce(topic, map(":".join, records), "-K:", "-Hfrom=test", "-Xbatch.num.messages=4", *IDEMPOTENT)
    # It needs a segment of its own, so all before it can be compacted.
    kcat.produce(topic, [f"{label}-last:".ljust(SEGMENT_BYTES - 100, "x")], "-K:")
    until(lambda: [record.key for record in kcat.consume(topic)], lambda left: len(left) == len(set(left)))


def hold_transaction(kcat, topic):
    kcat.produce(topic, ["before"], *IDEMPOTENT)
    run([*python_program("hold_transaction.py"), kcat.address, topic])
    kcat.produce(topic, ["after"], *IDEMPOTENT)


def delete_records(java, topic, before, tmp_path):
    cut = tmp_path / "cut.json"
    cut.write_text(json.dumps({"version": 1, "partitions": [{"topic": topic, "partition": 0, "offset": before}]}))
    java.run("delete-records", "--offset-json-file", cut)


@contextmanager
def streaming(address, topic, tmp_path):
    with background([*python_program("stream_transactions.py"), address, topic], tmp_path / "stream.log") as producer:
        yield producer


def await_growth(mirror, topic, past):
    """By enough for commits and aborts."""
    until(lambda: mirror.end(topic), lambda end: end > past + 10 * RECORDS_PER_TRANSACTION)


def read_in_group(kcat, topic, *options, group="readers"):
    return kcat.run("-G", group, "-Xauto.offset.reset=earliest", "-Xfetch.wait.max.ms=10", *options, topic).lines


def read_in_java_group(address, topic, count):
    """Unlike kcat, it commits no further than it has printed, even where transaction markers follow."""
    options = ["--from-beginning", "--max-messages", str(count), "--isolation-level", "read_committed"]
    return Java(address).run("console-consumer", "--topic", topic, "--group", "readers", *options).lines


def await_commit(mirror, topic, offset):
    command = [*python_program("committed_offset.py"), mirror.address, topic, "readers"]
    until(lambda: int(run(command).stdout), offset.__eq__)


def assert_same_records(mirror, kcat, topic, partition=0):
    mirror.await_copy(kcat.address, topic, partition)
    for isolation in ((), UNCOMMITTED):
        originals = kcat.consume(topic, *isolation, partition=partition)
        assert mirror.kcat.consume(topic, *isolation, partition=partition) == originals


def assert_held_transaction_is_over(mirror, topic):
    """And that new producers work, under ids of their own and a higher leader epoch."""
    assert mirror.kcat.values(topic) == ["before", "after"]
    copied_end = mirror.end(topic)
    mirror.kcat.produce(topic, ["idempotent"], *IDEMPOTENT)
    mirror.kcat.produce(topic, ["transactional"], "-X", f"transactional.id={topic}")
    until(lambda: mirror.kcat.values(topic), ["before", "after", "idempotent", "transactional"].__eq__)

    batches = stored_batches(mirror.files(topic))
    copied, new = batches[:3], [batch for batch in batches if int(batch["baseOffset"]) >= copied_end]
    assert not {batch["producerId"] for batch in copied} & {batch["producerId"] for batch in new}
    assert int(new[0]["partitionLeaderEpoch"]) > int(copied[-1]["partitionLeaderEpoch"])


def described(java, topic):
    """The id, the number of partitions and the settings that tests give a topic."""
    heading = java.run("topics", "--describe", "--topic", topic).lines[0]
    return sorted(re.findall(r"TopicId: \S+|PartitionCount: \d+|\b(?:retention\.ms|cleanup\.policy)=\w+", heading))


def test_copy_outlives_a_source_that_is_killed_mid_stream(source, mirror, java, kcat, tmp_path):
    java.create_topic("compacted", config=COMPACTED)
    write_compacted(kcat, "compacted", "first")
    hold_transaction(kcat, "held")
    mirror.follow(Access(source.address))

    with streaming(source.address, "stream", tmp_path):
        await_growth(mirror, "stream", past=0)
        source.kill()
        mirror.await_metric(FOLLOWING, 0)
        before_restart = mirror.end("stream")
        source.start()
        await_growth(mirror, "stream", past=before_restart)
        mirror.await_metric(FOLLOWING, 1)

        assert_same_records(mirror, kcat, "compacted")
        assert_same_records(mirror, kcat, "held")
        assert mirror.kcat.values("held") == ["before"]
        compacted = kcat.consume("compacted")
        read = read_in_group(kcat, "compacted", "-c5")
        await_commit(mirror, "compacted", compacted[4].offset + 1)
        visible = mirror.kcat.consume("stream", "-c30")
        source.kill()
    mirror.take_over()

    assert read + read_in_group(mirror.kcat, "compacted", "-e") == [record.value for record in compacted]
    assert_held_transaction_is_over(mirror, "held")

    source.start()  # only to be compared with
    everything, committed = mirror.kcat.consume("stream", *UNCOMMITTED), mirror.kcat.consume("stream")
    assert everything == kcat.consume("stream", *UNCOMMITTED)[: len(everything)]
    assert committed == kcat.consume("stream")[: len(committed)]
    assert committed[: len(visible)] == visible
    assert len(committed) % RECORDS_PER_TRANSACTION == 0
    assert {record.value.split()[0] for record in everything} == {"commit", "abort"}
    assert {record.value.split()[0] for record in committed} == {"commit"}


def test_mirror_serves_its_topics_to_readers_and_refuses_writers(source, mirror, kcat):
    kcat.produce("wanted", "abc")
    kcat.produce("unwanted", "abc")
    mirror.follow(Access(source.address), {"mirror.topics": "want.*"})
    assert_same_records(mirror, kcat, "wanted")
    mirror.await_metric(LAG, 0)
    mirror.await_metric('kbroker_mirror_topic_lag{topic="wanted"}', 0)

    assert "unwanted" not in mirror.kcat.topics()
    assert "Policy violation" in mirror.kcat.produce("wanted", "d", status=1).stderr
    assert read_in_group(mirror.kcat, "wanted", "-c2", group="local") == ["a", "b"]
    assert read_in_group(mirror.kcat, "wanted", "-e", group="local") == ["c"]


def test_source_that_comes_back_empty_leaves_the_copy_alone(source, mirror, kcat, topic):
    kcat.produce(topic, "abc")
    mirror.follow(Access(source.address))
    mirror.await_copy(source.address, topic)
    source.kill()
    shutil.rmtree(source.folder / "data")
    source.start()
    kcat.produce(topic, "vwxyz")

    mirror.await_log("mirror: stopped, since")
    assert mirror.metric(FOLLOWING) == 0
    assert mirror.kcat.values(topic) == ["a", "b", "c"]


@pytest.mark.slow
def test_mirror_notices_what_was_deleted_while_it_was_down(source, mirror, java, kcat, tmp_path):
    for topic in ("trimmed", "recreated"):
        kcat.produce(topic, "abc")
    mirror.follow(Access(source.address))
    for topic in ("trimmed", "recreated"):
        mirror.await_copy(source.address, topic)
    mirror.stop()
    kcat.produce("trimmed", "def")
    kcat.produce("trimmed", "ghi")
    delete_records(java, "trimmed", 7, tmp_path)
    java.run("topics", "--delete", "--topic", "recreated")
    kcat.produce("recreated", "vwxyz")

    mirror.start()
    mirror.await_log(r"deleted offsets 3 to \d of trimmed-0 before they were copied")
    mirror.await_log("recreated was deleted and made anew")
    until(lambda: mirror.kcat.offset("trimmed", EARLIEST), (7).__eq__)
    for topic in ("trimmed", "recreated"):
        assert_same_records(mirror, kcat, topic)


@pytest.mark.slow
def test_stock_tools_are_told_why_a_mirror_refuses_changes(source, mirror, kcat):
    kcat.produce("kept", "abc")
    mirror.follow(Access(source.address))
    mirror.await_copy(source.address, "kept")
    for tool, *change in [
        ("topics", "--create", "--topic", "new"),
        ("topics", "--alter", "--topic", "kept", "--partitions", "2"),
        ("topics", "--delete", "--topic", "kept"),
        ("configs", "--alter", "--topic", "kept", "--add-config", "retention.ms=1"),
    ]:
        refused = Java(mirror.address).run(tool, *change, status=1)
        assert re.search(r"PolicyViolationException: .*mirror", refused.stdout + refused.stderr)
    assert mirror.kcat.values("kept") == ["a", "b", "c"]


@pytest.mark.slow
def test_killed_mirror_resumes_inside_a_gap(source, mirror, java, kcat, topic):
    java.create_topic(topic, config=COMPACTED)
    write_compacted(kcat, topic, "first")
    mirror.follow(Access(source.address))
    assert_same_records(mirror, kcat, topic)
    earlier = mirror.kcat.consume(topic)
    mirror.kill()
    write_compacted(kcat, topic, "second")

    mirror.start()
    mirror.await_copy(source.address, topic)
    expected = earlier + [record for record in kcat.consume(topic) if record.offset > earlier[-1].offset]
    assert mirror.kcat.consume(topic) == expected
    assert Java(mirror.address).consume(topic, len(expected)) == [record.value for record in expected]


@pytest.mark.slow
def test_cluster_is_followed_through_a_leader_change_and_replaced(cluster, mirror, tmp_path):
    java, kcat = Java(cluster.address), Kcat(cluster.address)
    java.run("topics", "--create", "--topic", "stream", "--replica-assignment", "1:2:0")
    java.create_topic("compacted", config=COMPACTED)
    java.create_topic("plain", partitions=3)
    write_compacted(kcat, "compacted", "first")
    hold_transaction(kcat, "held")
    mirror.follow(Access(cluster.address))

    with streaming(cluster.address, "stream", tmp_path) as producer:
        await_growth(mirror, "stream", past=0)
        cluster.await_leader("stream", 1, in_sync={0, 1, 2})
        cluster.stop(1)
        cluster.await_leader("stream", 2, in_sync={0, 2})
        await_growth(mirror, "stream", past=end_offset(cluster.address, "stream"))
        producer.terminate()
        assert producer.wait(PATIENCE_S) == 0
    # Kafka writes the last marker after it has answered the producer.
    until(lambda: kcat.offset("stream", LATEST) == end_offset(cluster.address, "stream"))
    for topic in ("stream", "compacted", "held"):
        assert_same_records(mirror, kcat, topic)
    assert described(Java(mirror.address), "compacted") == described(java, "compacted")

    cluster.start(1)
    java.run("configs", "--alter", "--topic", "plain", "--add-config", "retention.ms=86400000")
    java.run("topics", "--alter", "--topic", "plain", "--partitions", "4")
    until(kcat.topics, lambda seen: seen["plain"] == 4)
    for partition in range(4):
        kcat.produce("plain", "abcdef", partition=partition)
    delete_records(java, "plain", 2, tmp_path)
    mirror.await_copy(cluster.address, "plain")
    until(lambda: mirror.kcat.offset("plain", EARLIEST), (2).__eq__)
    for partition in range(4):
        assert_same_records(mirror, kcat, "plain", partition)
    until(lambda: described(Java(mirror.address), "plain"), described(java, "plain").__eq__)

    committed = kcat.consume("stream")
    read = read_in_java_group(cluster.address, "stream", 12)
    await_commit(mirror, "stream", committed[11].offset + 1)
    mirror.await_metric(LAG, 0)
    cluster.kill()
    mirror.take_over()

    read += read_in_java_group(mirror.address, "stream", len(committed) - len(read))
    assert read == [record.value for record in committed]
    assert_held_transaction_is_over(mirror, "held")


@pytest.mark.slow
def test_copy_is_cut_back_after_an_unclean_election(cluster, mirror, topic):
    java, kcat = Java(cluster.address), Kcat(cluster.address)
    java.run("topics", "--create", "--topic", topic, "--replica-assignment", "1:2")
    until(kcat.topics, lambda seen: seen.get(topic))
    kcat.produce(topic, ["kept"])
    cluster.stop(2)
    cluster.await_leader(topic, 1, in_sync={1})
    kcat.produce(topic, ["lost"] * 2)
    mirror.follow(Access(cluster.address))
    assert_same_records(mirror, kcat, topic)

    # The mirror sleeps until the new leader's log is the longer one, so only epochs can show that they differ.
    mirror.stop()
    cluster.stop(1)
    cluster.start(2)
    java.run("leader-election", "--election-type", "unclean", "--topic", topic, "--partition", "0")
    cluster.await_leader(topic, 2, in_sync={2})
    kcat.produce(topic, ["new"] * 3)
    mirror.start()

    assert_same_records(mirror, kcat, topic)
    assert mirror.kcat.values(topic) == ["kept", "new", "new", "new"]
    mirror.await_log(f"truncated {topic}-0, so offsets 1 to 2 ")


def assert_follows(mirror, guarded, access):
    mirror.follow(access)
    assert_same_records(mirror, Kcat(guarded.address), "guarded")
    await_commit(mirror, "guarded", 2)


def assert_is_shut_out(mirror, access, reason):
    mirror.follow(access)
    mirror.await_log(reason)
    assert mirror.metric(FOLLOWING) == 0
    assert "guarded" not in mirror.kcat.topics()


def test_mirror_logs_in_with_plain_over_tls(guarded, mirror):
    assert_follows(mirror, guarded, guarded.sasl("PLAIN", "alice"))


@pytest.mark.slow
@pytest.mark.parametrize("mechanism", ["SCRAM-SHA-256", "SCRAM-SHA-512"])
def test_mirror_logs_in_with_scram_over_tls(guarded, mirror, mechanism):
    guarded.add_scram_user(mechanism, "carol")
    assert_follows(mirror, guarded, guarded.sasl(mechanism, "carol"))


@pytest.mark.slow
def test_mirror_shows_its_certificate(guarded, mirror, authority):
    assert_follows(mirror, guarded, guarded.mutual_tls(authority.issue("/CN=mirror")))


@pytest.mark.slow
@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256"])
def test_wrong_password_is_named_in_the_log_but_not_shown(guarded, mirror, mechanism):
    if mechanism != "PLAIN":
        guarded.add_scram_user(mechanism, "alice")
    assert_is_shut_out(mirror, guarded.sasl(mechanism, "alice", "mistyped"), r"(?i)authentication failed")
    assert "mistyped" not in mirror.output()


@pytest.mark.slow
def test_source_with_a_foreign_certificate_is_named_in_the_log(guarded, mirror, tmp_path):
    assert_is_shut_out(mirror, Access(guarded.tls().address, Authority.create(tmp_path).certificate), "certificate")


@pytest.mark.slow
def test_refusal_of_the_mirrors_own_certificate_is_named_in_the_log(guarded, mirror, tmp_path):
    assert_is_shut_out(mirror, guarded.mutual_tls(Authority.create(tmp_path).issue("/CN=mirror")), "certificate")
