"""Segments roll by size and age, and retention removes whole segments from the front."""

import pytest

from harness.kcat import EARLIEST, LATEST
from harness.process import now_ms, until

SETTINGS = {"log.retention.check.interval.ms": 100}
MIB = 1 << 20
HOUR_MS = 3_600_000
# Each is a batch of its own, and ten of them fill a segment of one MiB.
LARGE = [f"{n:02}".ljust(100_000, "x") for n in range(45)]
ONE_PER_BATCH = ["-X", "batch.num.messages=1"]


def base_offsets(broker, topic):
    return [int(segment.stem) for segment in broker.files(topic)]


def produce_aged(java, topic, age_ms):
    created = str(now_ms() - age_ms)
    java.run("verifiable-producer", "--topic", topic, "--max-messages", "1", "--message-create-time", created)


def test_segments_roll_by_size(broker, java, kcat, topic):
    java.create_topic(topic, config={"segment.bytes": MIB})
    kcat.produce(topic, LARGE, *ONE_PER_BATCH)
    assert base_offsets(broker, topic) == [0, 10, 20, 30, 40]
    assert kcat.values(topic) == LARGE


def test_segments_roll_by_age(broker, java, kcat, topic):
    java.create_topic(topic, config={"segment.ms": 200})
    kcat.produce(topic, ["first"])
    written = now_ms()
    until(lambda: now_ms() > written + 200)
    kcat.produce(topic, ["second"])
    assert base_offsets(broker, topic) == [0, 1]
    assert kcat.values(topic) == ["first", "second"]


def test_retention_by_size_keeps_at_least_that_much(broker, java, kcat, topic):
    java.create_topic(topic, config={"segment.bytes": MIB, "retention.bytes": 2 * MIB})
    kcat.produce(topic, LARGE, *ONE_PER_BATCH)
    assert until(lambda: kcat.offset(topic, EARLIEST), lambda start: start >= 20) == 20
    assert kcat.values(topic) == LARGE[20:]
    until(lambda: base_offsets(broker, topic), lambda left: left == [20, 30, 40])


def test_a_quiet_topic_expires_whole_and_its_offsets_go_on(java, kcat, topic):
    java.create_topic(topic, config={"retention.ms": 200})
    kcat.produce(topic, "abc")
    until(lambda: kcat.offset(topic, EARLIEST), lambda start: start == 3)
    assert kcat.values(topic) == []
    kcat.produce(topic, "d")
    assert kcat.offset(topic, LATEST) == 4


@pytest.mark.slow
def test_records_are_kept_for_168_hours_by_default(java, kcat, topic):
    kept, expired = f"{topic}-kept", f"{topic}-expired"
    produce_aged(java, kept, 167 * HOUR_MS)
    produce_aged(java, expired, 169 * HOUR_MS)
    until(lambda: kcat.offset(expired, EARLIEST), lambda start: start == 1)
    assert kcat.values(kept) == ["0"]
