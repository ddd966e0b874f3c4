"""Records pass unchanged between the Java client and librdkafka."""

import pytest

from harness.java import repeated
from harness.process import now_ms, until

NUMBERS = [str(n) for n in range(1000)]


def contents(records):
    return [(record.headers, record.key, record.value) for record in records]


def test_keys_headers_nulls_and_empties_from_java_to_kcat(java, kcat, topic):
    reader = repeated("--reader-property", {"parse.key": "true", "parse.headers": "true", "null.marker": "NULL"})
    java.produce(topic, ["a:1,a:2,b:NULL,c:\tkey\tvalue", "NULL\tNULL\t", "NULL\t\tNULL"], *reader)
    assert contents(kcat.consume(topic)) == [
        ([("a", "1"), ("a", "2"), ("b", None), ("c", "")], "key", "value"),
        ([], None, ""),
        ([], "", None),
    ]


def test_keys_headers_nulls_and_empties_from_kcat_to_java(java, kcat, topic):
    kcat.produce(topic, ["key=value"], "-K=", "-H", "a=1", "-H", "b", "-H", "c=")
    kcat.produce(topic, ["empty="], "-K=")
    kcat.produce(topic, ["null=", "no key"], "-K=", "-Z")
    shown = repeated("--formatter-property", {"print.key": "true", "print.headers": "true", "null.literal": "NULL"})
    assert java.consume(topic, 4, *shown) == [
        "a:1,b:NULL,c:\tkey\tvalue",
        "NO_HEADERS\tempty\t",
        "NO_HEADERS\tnull\tNULL",
        "NO_HEADERS\tNULL\tno key",
    ]


@pytest.mark.parametrize("acks", ["0", "1", "all"])
@pytest.mark.parametrize("client", ["kcat", pytest.param("java", marks=pytest.mark.slow)])
def test_records_keep_their_order_at_every_acks(java, kcat, topic, client, acks):
    # A producer that waits for no answer cannot retry, so the partition has to be serving already.
    kcat.produce(topic, NUMBERS[:1])
    if client == "java":
        java.produce(topic, NUMBERS[1:], config={"acks": acks, "batch.size": 500})
    else:
        kcat.produce(topic, NUMBERS[1:], "-X", f"acks={acks}", "-X", "batch.num.messages=50")
    records = until(lambda: kcat.consume(topic), lambda seen: len(seen) >= len(NUMBERS))
    assert [(record.offset, record.value) for record in records] == list(enumerate(NUMBERS))


def test_each_partition_counts_its_own_offsets(java, kcat, topic):
    java.create_topic(topic, 3)
    kcat.run("-P", "-t", topic, "-K=", "-X", "enable.idempotence=true", stdin="".join(f"{n}={n}\n" for n in NUMBERS))
    partitions = [kcat.consume(topic, partition=n) for n in range(3)]
    for records in partitions:
        assert records
        assert [record.offset for record in records] == list(range(len(records)))
        assert records == sorted(records, key=lambda record: int(record.value))
    assert sorted(record.value for records in partitions for record in records) == sorted(NUMBERS)


def test_reading_starts_at_any_offset(java, kcat, topic):
    kcat.produce(topic, NUMBERS)
    assert java.consume(topic, 2, offset="500") == ["500", "501"]
    assert kcat.values(topic, "-o", "-2") == ["998", "999"]
    assert kcat.values(topic, "-o", "end") == []


def test_a_waiting_consumer_gets_a_record_before_its_fetch_times_out(java, kcat, topic, tmp_path):
    kcat.produce(topic, ["first"])
    output = tmp_path / "consumed"
    source = ["--topic", topic, "--partition", "0", "--offset", "0", "--max-messages", "2"]
    patient = repeated("--command-property", {"fetch.max.wait.ms": 300_000, "request.timeout.ms": 400_000})
    with java.background("console-consumer", *source, *patient, output=output):
        until(output.read_text)
        kcat.produce(topic, ["second"])
        assert until(output.read_text, lambda text: text.count("\n") == 2) == "first\nsecond\n"


def test_about_a_megabyte_is_the_default_limit(kcat, topic):
    unlimited = ["-X", "message.max.bytes=2000000"]
    kcat.produce(topic, ["x" * 1_048_000], *unlimited)
    refused = kcat.produce(topic, ["x" * 1_049_000], *unlimited, status=1)
    assert refused.stderr == "% Delivery failed for message: Broker: Message size too large\n"
    assert [len(value) for value in kcat.values(topic)] == [1_048_000]


@pytest.mark.slow
def test_a_topic_may_raise_the_limit(java, kcat, topic):
    java.create_topic(topic, config={"max.message.bytes": 3_000_000})
    fits, too_large = "x" * 2_900_000, "y" * 3_000_000
    produced = java.produce(topic, [fits, too_large], config={"max.request.size": 4_000_000})
    assert "RecordTooLargeException: The request included a message larger than the max" in produced.stderr
    assert [len(value) for value in kcat.values(topic)] == [len(fits)]
    assert java.consume(topic, 1) == [fits]


def test_log_append_time_replaces_the_producers_time(java, kcat, topic):
    java.create_topic(topic, config={"message.timestamp.type": "LogAppendTime"})
    before = now_ms()
    java.run("verifiable-producer", "--topic", topic, "--max-messages", "1", "--message-create-time", "1000")
    [record] = kcat.consume(topic)
    assert record.timestamp_type == "logappend"
    assert before <= record.timestamp <= now_ms()


@pytest.mark.slow
def test_create_time_is_kept(java, kcat, topic):
    hour_ago = now_ms() - 3_600_000
    java.run("verifiable-producer", "--topic", topic, "--max-messages", "1", "--message-create-time", str(hour_ago))
    assert [(record.timestamp_type, record.timestamp) for record in kcat.consume(topic)] == [("create", hour_ago)]
