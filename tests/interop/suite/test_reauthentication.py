"""Java clients log in again on their open connections, and lose nothing by it."""

import re

import pytest

from harness.java import Java, properties_file
from harness.kcat import LATEST
from harness.process import PATIENCE_S

pytestmark = pytest.mark.slow

SETTINGS = {"connections.max.reauth.ms": 3000}
RECORDS_PER_SECOND = 50
RECORDS = 9 * RECORDS_PER_SECOND


def totals(report, group):
    return {name: float(value) for name, value in re.findall(rf"^{group}:(\S+)-total:.*: (\S+)$", report, re.M)}


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256"])
def test_a_producer_and_a_consumer_outlast_their_logins(mechanism, secured, kcat, topic, tmp_path):
    if mechanism != "PLAIN":
        secured.add_scram_user(mechanism, "alice")
    secured.allow_records("alice")
    kcat.produce(topic, ["first"])
    access = secured.sasl(mechanism, "alice")
    settings = properties_file(tmp_path / "alice.properties", access.for_java())
    alice, both = Java(access.address), ["--topic", topic, "--command-config", settings, "--print-metrics"]

    reading = ["--num-records", str(1 + RECORDS), "--timeout", "60000"]
    with alice.background("consumer-perf-test", *both, *reading, output=tmp_path / "consumed") as consumer:
        writing = ["--num-records", str(RECORDS), "--throughput", str(RECORDS_PER_SECOND), "--record-size", "100"]
        produced = totals(alice.run("producer-perf-test", *both, *writing).stdout, "producer-metrics")
        assert consumer.wait(PATIENCE_S) == 0
    report = (tmp_path / "consumed").read_text()

    assert kcat.offset(topic, LATEST) == 1 + RECORDS
    assert re.search(rf"records-consumed-total:.*: {1 + RECORDS}\.0+$", report, re.M)
    for counts in (produced, totals(report, "consumer-metrics")):
        assert counts["successful-reauthentication"] >= 2
        assert (counts["failed-reauthentication"], counts["connection-close"]) == (0, 0)
