"""The stock tools that write, read and count: the verifiable clients and the performance tests."""

import json
import re

import pytest

from harness.kcat import LATEST

pytestmark = pytest.mark.slow

SETTINGS = {"group.initial.rebalance.delay.ms": 0, "offsets.topic.num.partitions": 1}
RECORDS = 5000


def events(outcome, name):
    return [event for event in map(json.loads, outcome.lines) if event["name"] == name]


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_the_verifiable_consumer_reads_what_the_producer_had_acknowledged(java, topic, protocol):
    expected = [(n, str(n)) for n in range(100)]
    both = ["--topic", topic, "--max-messages", "100"]
    produced = java.run("verifiable-producer", *both)
    assert [(event["offset"], event["value"]) for event in events(produced, "producer_send_success")] == expected

    consumed = java.run("verifiable-consumer", *both, "--group-id", topic, "--group-protocol", protocol, "--verbose")
    assert [(event["offset"], event["value"]) for event in events(consumed, "record_data")] == expected
    commit = events(consumed, "offsets_committed")[-1]
    assert [commit["success"], commit["offsets"]] == [True, [{"topic": topic, "partition": 0, "offset": 100}]]


def test_the_performance_tests_count_every_record(java, kcat, topic):
    both = ["--topic", topic, "--num-records", str(RECORDS)]
    produced = java.run("producer-perf-test", *both, "--record-size", "1024", "--throughput", "-1")
    assert produced.lines[-1].startswith(f"{RECORDS} records sent, ")
    assert kcat.offset(topic, LATEST) == RECORDS

    header, row = (line.split(", ") for line in java.run("consumer-perf-test", *both).lines)
    report = dict(zip(header, row, strict=True))
    assert int(report["data.consumed.in.nMsg"]) == RECORDS
    assert float(report["data.consumed.in.MB"]) == pytest.approx(RECORDS / 1024, abs=0.001)


def test_end_to_end_latency(java, kcat, topic):
    shape = ["--num-records", "100", "--record-size", "100", "--producer-acks", "all"]
    *_, average, percentiles = java.run("e2e-latency", "--topic", topic, *shape).lines
    assert re.fullmatch(r"Avg latency: [\d.]+ ms", average)
    assert re.fullmatch(r"Percentiles: 50th = \d+, 99th = \d+, 99.9th = \d+", percentiles)
    assert kcat.offset(topic, LATEST) == 100
