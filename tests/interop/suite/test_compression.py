"""Every codec from each client is stored compressed, and read by the other client."""

import pytest

from harness.java import stored_batches

CODECS = ["gzip", "snappy", "lz4", "zstd"]
# Several of each codec's blocks, and each line shrinks even alone: librdkafka sends plain what does not.
LINES = [f"{n} {'la' * 200}" for n in range(500)]


def assert_stored_as(codec, broker, topic):
    batches = stored_batches(broker.files(topic))
    assert {(batch["compresscodec"], batch["isvalid"]) for batch in batches} == {(codec, "true")}
    shrunk = sum(int(batch["size"]) for batch in batches) < len("".join(LINES)) / 2
    assert shrunk == (codec != "none")


@pytest.mark.parametrize("codec", CODECS)
def test_from_java_to_kcat(broker, java, kcat, topic, codec):
    java.produce(topic, LINES, "--compression-codec", codec, config={"batch.size": 500_000})
    assert kcat.values(topic) == LINES
    assert_stored_as(codec, broker, topic)


@pytest.mark.parametrize("codec", CODECS)
def test_from_kcat_to_java(broker, java, kcat, topic, codec):
    kcat.produce(topic, LINES, "-z", codec)
    assert java.consume(topic, len(LINES)) == LINES
    assert_stored_as(codec, broker, topic)


@pytest.mark.slow
@pytest.mark.parametrize("target", [*CODECS, "uncompressed"])
def test_compression_type_converts_every_codec(broker, java, kcat, topic, target):
    java.create_topic(topic, config={"compression.type": target})
    for n, codec in enumerate(["none", *CODECS]):
        kcat.produce(topic, LINES[100 * n : 100 * (n + 1)], "-z", codec)
    assert kcat.values(topic) == LINES
    assert java.consume(topic, len(LINES)) == LINES
    assert_stored_as("none" if target == "uncompressed" else target, broker, topic)
