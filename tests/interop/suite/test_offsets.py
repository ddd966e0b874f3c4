"""Finding offsets by time, and deleting the records before an offset."""

import json

import pytest

from harness.java import properties_file
from harness.kcat import EARLIEST, LATEST


def get_offsets(java, topic, time):
    return java.run("get-offsets", "--topic", topic, "--time", str(time)).lines


def first_at_or_after(records, timestamp):
    return next(record.offset for record in records if record.timestamp >= timestamp)


def delete_records(java, folder, topic, offset):
    request = folder / "offsets.json"
    request.write_text(json.dumps({"version": 1, "partitions": [{"topic": topic, "partition": 0, "offset": offset}]}))
    *preamble, result = java.run("delete-records", "--offset-json-file", request).lines
    assert preamble == ["Executing records delete operation", "Records delete operation completed:"]
    return result.removeprefix(f"partition: {topic}-0\t")


@pytest.mark.parametrize(
    "codec", ["zstd", *(pytest.param(codec, marks=pytest.mark.slow) for codec in ("none", "gzip", "snappy", "lz4"))]
)
def test_time_lookups_are_exact_inside_a_batch(java, kcat, topic, tmp_path, codec):
    one_batch = properties_file(tmp_path / "producer.properties", {"compression.type": codec, "linger.ms": 20_000})
    paced = ["--max-messages", "30", "--throughput", "40"]
    java.run("verifiable-producer", "--topic", topic, *paced, "--command-config", one_batch)
    records = kcat.consume(topic)
    times = sorted({record.timestamp for record in records})
    assert len(times) > 1

    for time in {1, *times, *(time + 1 for time in times[:-1])}:
        assert kcat.offset(topic, time) == first_at_or_after(records, time)
    assert kcat.offset(topic, times[-1] + 1) == -1
    assert kcat.consume(topic, "-o", f"s@{times[1]}") == records[first_at_or_after(records, times[1]) :]


@pytest.mark.slow
def test_get_offsets_answers_for_each_partition(java, kcat, topic):
    java.create_topic(topic, 2)
    for line in "abc":
        kcat.produce(topic, [line])
    records = kcat.consume(topic)
    middle, newest = records[1].timestamp, records[2].timestamp

    assert get_offsets(java, topic, "earliest") == [f"{topic}:0:0", f"{topic}:1:0"]
    assert get_offsets(java, topic, "latest") == [f"{topic}:0:3", f"{topic}:1:0"]
    assert get_offsets(java, topic, "max-timestamp") == [f"{topic}:0:{first_at_or_after(records, newest)}"]
    assert get_offsets(java, topic, middle) == [f"{topic}:0:{first_at_or_after(records, middle)}"]
    assert get_offsets(java, topic, newest + 1) == []


def test_delete_records_moves_the_start_into_a_batch(java, kcat, topic, tmp_path):
    kcat.produce(topic, "abcde")
    assert delete_records(java, tmp_path, topic, 3) == "low_watermark: 3"
    assert get_offsets(java, topic, "earliest") == [f"{topic}:0:3"]
    assert kcat.values(topic) == ["d", "e"]


@pytest.mark.slow
def test_delete_records_goes_no_further_than_the_end(java, kcat, topic, tmp_path):
    kcat.produce(topic, "abc")
    assert delete_records(java, tmp_path, topic, 4) == (
        "error: org.apache.kafka.common.errors.OffsetOutOfRangeException: "
        "The requested offset is not within the range of offsets maintained by the server."
    )
    assert delete_records(java, tmp_path, topic, -1) == "low_watermark: 3"
    assert [kcat.offset(topic, EARLIEST), kcat.offset(topic, LATEST)] == [3, 3]
    kcat.produce(topic, "d")
    assert [(record.offset, record.value) for record in kcat.consume(topic)] == [(3, "d")]
