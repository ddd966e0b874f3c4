"""After a clean stop, kafka-dump-log.sh reads the segments and finds their indexes right."""

import re

import pytest

from harness.java import Java, dump_log, stored_batches
from harness.kcat import Kcat

TOPIC = "dumped"
LINES = [f"{n:04}".ljust(1000, "x") for n in range(2500)]


@pytest.fixture(scope="module")
def stopped(broker):
    """Three segments of small batches."""
    Java(broker.address).create_topic(TOPIC, config={"segment.bytes": 1 << 20})
    Kcat(broker.address).produce(TOPIC, LINES, "-X", "batch.num.messages=3")
    broker.stop()
    assert len(broker.files(TOPIC)) == 3
    return broker


def test_segments_hold_every_record_in_valid_batches(stopped):
    dump = dump_log(stopped.files(TOPIC), "--print-data-log")
    assert set(re.findall(r"isvalid: (\w+)", dump.stdout)) == {"true"}
    records = re.findall(r"(?m)^\| offset: (\d+) .* payload: (\w+)$", dump.stdout)
    assert records == [(str(offset), line) for offset, line in enumerate(LINES)]


def test_offset_index_is_sparse_and_points_at_batches(stopped):
    batches = {(batch["lastOffset"], batch["position"]) for batch in stored_batches(stopped.files(TOPIC))}
    dump = dump_log(stopped.files(TOPIC, ".index"))
    entries = set(re.findall(r"(?m)^offset: (\d+) position: (\d+)$", dump.stdout))
    assert dump.stderr == ""
    assert entries < batches
    assert len(entries) > len(batches) / 4


def test_time_index_names_the_batch_of_each_newest_time(stopped):
    batches = {(batch["CreateTime"], batch["lastOffset"]) for batch in stored_batches(stopped.files(TOPIC))}
    dump = dump_log(stopped.files(TOPIC, ".timeindex"))
    entries = re.findall(r"(?m)^timestamp: (\d+) offset: (\d+)$", dump.stdout)
    assert dump.stderr == ""
    assert len(entries) >= 3
    assert set(entries) <= batches


def test_indexes_pass_the_sanity_check(stopped):
    indexes = stopped.files(TOPIC, ".index") + stopped.files(TOPIC, ".timeindex")
    dump = dump_log(indexes, "--index-sanity-check")
    assert dump.stderr == ""
    assert [line for line in dump.lines if not line.startswith("Dumping ")] == [
        f"{index} passed sanity check." for index in indexes
    ]
