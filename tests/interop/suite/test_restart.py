"""What outlives a clean stop and a kill."""

import json
import os
import signal

import pytest

from harness.java import properties_file, repeated
from harness.kcat import Kcat
from harness.process import PATIENCE_S, background, until

ACKNOWLEDGED = "producer_send_success"
ACKS_BETWEEN_KILLS = 3000
PERSISTENT_PRODUCER = {
    "enable.idempotence": "true",
    "retries": 1_000_000,
    "linger.ms": 0,
    "retry.backoff.max.ms": 100,
    "reconnect.backoff.max.ms": 100,
}


def identity(java):
    """The cluster id, and each topic with its id, partitions and settings."""
    return java.run("cluster", "cluster-id").lines + java.run("topics", "--describe").lines


def await_more_acknowledgements(ledger):
    def count():
        return ledger.read_text().count(ACKNOWLEDGED)

    wanted = count() + ACKS_BETWEEN_KILLS
    until(count, lambda seen: seen >= wanted)


@pytest.mark.parametrize("end", ["stop", pytest.param("kill", marks=pytest.mark.slow)])
def test_cluster_id_topics_and_records_outlive_the_process(own_broker, java, kcat, topic, end):
    own_broker.start()
    java.create_topic(topic, 2, {"retention.ms": 5_000_000})
    kcat.produce(topic, "ab", partition=1)
    before = identity(java)

    getattr(own_broker, end)()
    own_broker.start()

    until(kcat.topics, lambda seen: seen == {topic: 2})
    assert identity(java) == before
    kcat.produce(topic, "c", partition=1)
    assert [(record.offset, record.value) for record in kcat.consume(topic, partition=1)] == list(enumerate("abc"))


@pytest.mark.parametrize("durability", [pytest.param("fsync", marks=pytest.mark.kbroker_only), "page-cache"])
def test_an_idempotent_producer_writes_each_record_once_across_kills(
    own_broker, java, kcat, topic, tmp_path, durability
):
    own_broker.start({"log.durability": durability})
    ledger = tmp_path / "ledger"
    config = properties_file(tmp_path / "producer.properties", PERSISTENT_PRODUCER)
    arguments = ["--topic", topic, "--throughput", "3000", "--command-config", config]
    with java.background("verifiable-producer", *arguments, output=ledger) as producer:
        for _ in range(2):
            await_more_acknowledgements(ledger)
            own_broker.kill()
            own_broker.start()
        await_more_acknowledgements(ledger)
        producer.terminate()
        producer.wait(PATIENCE_S)

    events = [json.loads(line) for line in ledger.read_text().splitlines()]
    acknowledged = [(event["offset"], event["value"]) for event in events if event["name"] == ACKNOWLEDGED]
    assert acknowledged == [(n, str(n)) for n in range(len(acknowledged))]
    assert [(record.offset, record.value) for record in kcat.consume(topic)] == acknowledged


@pytest.mark.kbroker_only
@pytest.mark.parametrize("request_to_stop", [signal.SIGTERM, signal.SIGINT], ids=lambda number: number.name)
def test_a_signal_ends_the_broker_with_status_zero(own_broker, topic, tmp_path, request_to_stop):
    # Started here rather than by the harness, since only a parent learns the exit status.
    settings = {"listeners": f"PLAINTEXT://{own_broker.address}", "log.dirs": own_broker.folder / "data"}
    kcat = Kcat(own_broker.address)
    with background([os.environ["KBROKER"], *repeated("--override", settings)], tmp_path / "output") as process:
        until(own_broker.is_listening)
        kcat.produce(topic, ["kept"])
        process.send_signal(request_to_stop)
        assert process.wait(PATIENCE_S) == 0
    own_broker.start()
    assert kcat.values(topic) == ["kept"]
