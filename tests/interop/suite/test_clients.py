"""Each client library, on its default settings, manages a topic, writes, and reads in a group."""

import pytest

from harness.clients import CLIENTS, JAVA, KCAT, OLD_SARAMA, Driver
from harness.process import until
from harness.segments import stored_codecs

PARTITIONS = 3
BY_KEY = -1
SETTINGS = {"num.partitions": PARTITIONS, "group.initial.rebalance.delay.ms": 0, "offsets.topic.num.partitions": 1}


def case(client, *more):
    marks = [] if client in (JAVA, KCAT) else [pytest.mark.slow]
    if client is OLD_SARAMA:  # it commits with OffsetCommit v1, which Kafka 4 dropped
        marks.append(pytest.mark.kbroker_only)
    return pytest.param(client, *more, id="-".join([client.name, *more]), marks=marks)


def lines(label):
    """Each shrinks even alone, since some clients send plain what does not."""
    return [f"{label} {n:03} {'la' * 200}" for n in range(100)]


def auto_create(kcat, topic):
    kcat.run("-L", "-t", topic)
    until(kcat.topics, lambda seen: seen.get(topic) == PARTITIONS)


@pytest.mark.parametrize("client", [case(client) for client in CLIENTS if client.has_admin_api])
def test_creates_and_configures(client, address, java, kcat, topic):
    driver = Driver(client, address)
    driver.create(topic, 2)
    until(kcat.topics, lambda seen: seen.get(topic) == 2)
    driver.configure(topic, "retention.ms", "5000000")
    until(
        lambda: java.run("configs", "--describe", "--topic", topic).stdout, lambda seen: "retention.ms=5000000" in seen
    )


@pytest.mark.slow
@pytest.mark.parametrize(("client", "codec"), [case(client, codec) for client in CLIENTS for codec in client.codecs])
def test_writes(client, codec, broker, address, kcat, topic):
    def stored():
        return sorted(value for n in range(PARTITIONS) for value in kcat.values(topic, partition=n))

    auto_create(kcat, topic)
    Driver(client, address).produce(topic, lines(codec), codec)
    # kafka-go asks for no acknowledgement, so its records may still be on their way.
    assert until(stored, lambda seen: len(seen) >= len(lines(codec))) == lines(codec)
    assert stored_codecs(file for n in range(PARTITIONS) for file in broker.files(topic, partition=n)) == {codec}


@pytest.mark.parametrize(
    ("client", "protocol"),
    [case(client, "classic") for client in CLIENTS]
    + [case(client, "consumer") for client in CLIENTS if client.has_consumer_protocol],
)
def test_reads_commits_and_resumes(client, protocol, address, java, kcat, topic):
    def write_with_another_client(codec):
        # The keys put records of both rounds in every partition, so a reader that starts over is found out.
        keyed = [f"{n}\t{line}" for n, line in enumerate(lines(codec))]
        if client is KCAT:
            java.produce(topic, keyed, "--compression-codec", codec, "--reader-property", "parse.key=true")
        else:
            kcat.produce(topic, keyed, "-z", codec, "-K", "\t", partition=BY_KEY)

    reader = Driver(client, address)
    auto_create(kcat, topic)
    for codecs in (client.codecs[1:], client.codecs[:1]):
        for codec in codecs:
            write_with_another_client(codec)
        written = sorted(line for codec in codecs for line in lines(codec))
        assert sorted(reader.consume(topic, topic, len(written), protocol)) == written
    if protocol == "consumer":  # a client may fall back to the classic protocol without a word
        assert topic in java.run("groups", "--list", "--group-type", "consumer").stdout.split()
