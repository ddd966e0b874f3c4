"""Corners of the requests on topics and the log: repeats, odd arguments, and batches that no stock client builds."""

from typing import Any

import wire
from client import (
    BROKER,
    EARLIEST,
    LATEST,
    MAX_TIMESTAMP,
    T0,
    TOPIC,
    Client,
    Topic,
    batch,
    by_partition,
    errors,
    new_topic,
    ok,
    ordered,
    reading,
    rec,
    sweep,
    values,
    writing,
)
from roles import idempotent
from wire import CODECS, NO_ID, Record, Struct

SOFTWARE = {"client_software_name": "conformance", "client_software_version": "1.0"}
EARLIEST_LOCAL, LATEST_TIERED, EARLIEST_PENDING_UPLOAD = -4, -5, -6
LAST_SEQUENCE = 2**31 - 1
PLAIN_AND_COMPRESSED = ("none", "gzip")


def _filled(k: Client, *batches: str, label: str = "t") -> Topic:
    """A topic with these batches; every letter is a record."""
    t = k.topic(label)
    for letters in batches:
        k.append(t, *letters)
    return t


def _dated(timestamp: int) -> Record:
    return Record(b"x", None, timestamp)


def _topics(k: Client, *asked: dict[str, Any], version: int | None = None) -> list[list[Any]]:
    found = k.call("Metadata", version, topics=asked, allow_auto_topic_creation=False).topics
    return [[t.name, t.get("topic_id"), t.error_code, len(t.partitions)] for t in ordered(found, "name")]


def _deleted(k: Client, *topics: dict[str, Any]) -> list[Struct]:
    return ordered(k.call("DeleteTopics", topics=topics, timeout_ms=10_000).responses, "name", "error_code")


def _page(k: Client, names: list[str], start: tuple[str, int] | None = None, limit: int = 2000) -> list[Any]:
    cursor = start and {"topic_name": start[0], "partition_index": start[1]}
    topics = [{"name": name} for name in names]
    found = k.call("DescribeTopicPartitions", topics=topics, cursor=cursor, response_partition_limit=limit)
    own = [t for t in found.topics if t.name.startswith(k.scene.prefix)]
    return [[[t.name, t.error_code, [p.partition_index for p in t.partitions]] for t in own], found.next_cursor]


def _session(k: Client, t: Topic, version: int | None = None) -> int:
    session: int = ok(k.fetch_many(reading(t, {0: 0}), version=version, session_epoch=0)).session_id
    assert session != 0, "no fetch session was opened"
    return session


def _refused(k: Client, records: bytes) -> list[Any]:
    """For batches on which Kafka stumbles with UNKNOWN_SERVER_ERROR: any error will do."""
    found = k.verdict(records)
    return [found.error_code != "NONE", found.log_end]


# The cluster and its settings


@sweep("DescribeCluster")
def sweep_describe_cluster(k: Client) -> object:
    return [k.call("DescribeCluster", include_cluster_authorized_operations=asked) for asked in (False, True)]


@sweep("DescribeConfigs")
def sweep_describe_configs_with_synonyms(k: Client) -> object:
    t = k.topic(config={"retention.ms": "5000000", "cleanup.policy": "compact, delete"})
    keys = ("retention.ms", "cleanup.policy", "segment.bytes", "segment.ms")
    return [k.describe_configs(TOPIC, t.name, *keys, include_synonyms=asked) for asked in (False, True)]


@sweep("ListPartitionReassignments")
def sweep_list_partition_reassignments(k: Client) -> object:
    named = [{"name": t.name, "partition_indexes": [0, 7]} for t in (k.topic(), k.absent())]
    return [k.call("ListPartitionReassignments", topics=topics) for topics in (None, [], named)]


@sweep("DescribeProducers")
def sweep_describe_producers(k: Client) -> object:
    t = k.topic(partitions=2)
    k.append(t, "a", rec("b", at=7), "c", producer=(idempotent(k), 0, 0))
    k.append(t, rec("d", at=3), producer=(idempotent(k), 4, 10))
    k.append(t, "plain")
    asked = [(t, 0), (t, 1), (t, 2), (k.absent(), 0), (Topic("no spaces", NO_ID), 0)]
    return [k.producers(topic, partition) for topic, partition in asked]


@sweep("InitProducerId")
def sweep_init_producer_id_without_a_transactional_id(k: Client) -> object:
    first = k.call("InitProducerId", transactional_id=None, transaction_timeout_ms=-1)
    return [first, k.call("InitProducerId", transactional_id=None, producer_id=first.producer_id, producer_epoch=0)]


def init_producer_id_with_half_an_identity_or_an_empty_transactional_id(k: Client) -> object:
    halves = [{"producer_id": idempotent(k)}, {"producer_epoch": 0}]
    found = [k.call("InitProducerId", transactional_id=None, **half) for half in halves]
    return errors([*found, k.call("InitProducerId", transactional_id="", transaction_timeout_ms=1000)])


def api_versions_checks_the_cluster_and_node_that_the_client_expects(k: Client) -> object:
    cluster = k.call("Metadata", topics=[]).cluster_id
    expected = [(cluster, k.node), (cluster, 77), ("other", k.node), (cluster, -1), (None, k.node)]
    found = [k.another().call("ApiVersions", 5, cluster_id=c, node_id=n, **SOFTWARE) for c, n in expected]
    return [[item.error_code, bool(item.api_keys)] for item in found]


def describe_configs_with_empty_repeated_and_unknown_keys(k: Client) -> object:
    t = k.topic()

    def names(keys: list[str] | None) -> list[str]:
        resources = [{"resource_type": TOPIC, "resource_name": t.name, "configuration_keys": keys}]
        return sorted(item.name for item in ok(k.call("DescribeConfigs", resources=resources)).results[0].configs)

    return [names([]) == names(None), names(["retention.ms", "no.such", "retention.ms"])]


def describe_configs_answers_each_resource_apart(k: Client) -> object:
    asked = [(TOPIC, k.topic().name), (TOPIC, k.name("absent")), (TOPIC, ""), (BROKER, ""), (BROKER, str(k.node))]
    keys = ["retention.ms", "num.partitions"]
    resources = [{"resource_type": kind, "resource_name": name, "configuration_keys": keys} for kind, name in asked]
    found = ordered(k.call("DescribeConfigs", resources=resources).results, "resource_type", "resource_name")
    return [[item.resource_type, item.error_code, [config.name for config in item.configs]] for item in found]


# Topics


def metadata_answers_a_repeated_topic_once(k: Client) -> object:
    t, absent = k.topic(), k.absent()
    by_name = [{"name": topic.name} for topic in (t, absent, t, absent)]
    by_id = [{"name": None, "topic_id": t.id}] * 2
    return [_topics(k, *by_name, version=4), _topics(k, *by_name), _topics(k, *by_id)]


def metadata_with_any_id_ignores_the_names(k: Client) -> object:
    a, b = k.topic("a"), k.topic("b")
    return [
        _topics(k, {"name": a.name}, {"name": None, "topic_id": b.id}),
        _topics(k, {"name": a.name, "topic_id": b.id}),
    ]


def metadata_takes_no_ids_before_v12(k: Client) -> object:
    t = k.topic()
    return _topics(k, {"name": t.name, "topic_id": t.id}, version=11)


def the_metadata_log_is_no_topic(k: Client) -> object:
    name = "__cluster_metadata"
    created = k.create(new_topic(name))[0].only("error_code", "error_message")
    return [list(created.values()), k.metadata(name).error_code, errors(k.delete(name))]


def internal_topics_are_unknown_but_marked_before_their_first_use(k: Client) -> object:
    names = ("__consumer_offsets", "__transaction_state", "__share_group_state")
    return [
        [k.metadata(name).only("error_code", "is_internal"), k.produce(Topic(name, NO_ID), batch("a"), version=12)]
        for name in names
    ]


def names_that_differ_in_case_or_look_internal_are_ordinary(k: Client) -> object:
    names = [k.name("t"), k.name("T"), "__" + k.name("t")]
    found = errors(k.create(*map(new_topic, names)))
    return [found, [k.metadata(k.ready(name).name).only("name", "topic_id", "is_internal") for name in names]]


def create_with_null_and_repeated_config_values(k: Client) -> object:
    def created(label: str, *settings: str | None) -> list[Any]:
        configs = [{"name": "retention.ms", "value": value} for value in settings]
        [found] = k.create(Struct(new_topic(k.name(label)), configs=configs))
        kept = [item.value for item in found.configs or [] if item.name == "retention.ms"]
        return [found.error_code, kept or found.error_message]

    return [created("null", None), created("twice", "1000000", "2000000")]


def create_with_config_values_at_their_bounds(k: Client) -> object:
    configs = [
        ("retention.ms", "-1"),
        ("retention.ms", "-2"),
        ("segment.bytes", "1048576"),
        ("segment.bytes", "1048575"),
        ("segment.bytes", "2147483648"),
        ("segment.ms", "0"),
        ("max.message.bytes", "0"),
        ("min.insync.replicas", "0"),
        ("min.cleanable.dirty.ratio", "1.5"),
        ("preallocate", "TRUE"),
        ("preallocate", "yes"),
        ("compression.type", "GZIP"),
        ("compression.type", "none"),
        ("cleanup.policy", ""),
        ("message.timestamp.type", "logappendtime"),
    ]
    found = [k.create(new_topic(k.name("t"), config=dict([pair])), validate_only=True)[0] for pair in configs]
    return {"=".join(pair): item.error_message or item.error_code for pair, item in zip(configs, found, strict=True)}


def too_many_partitions_fail_the_whole_request(k: Client) -> object:
    found = k.create(new_topic(k.name("huge"), 2**31 - 1), new_topic(k.name("small")))
    k.settle()
    return [[[item.error_code, item.error_message] for item in found], k.metadata(k.name("small")).error_code]


def create_with_gaps_or_repeats_in_the_assignments(k: Client) -> object:
    def assigned(*layout: tuple[int, list[int]]) -> str:
        assignments = [{"partition_index": n, "broker_ids": ids} for n, ids in layout]
        return errors(k.create(new_topic(k.name("t"), -1, -1, assignments=assignments), validate_only=True))[0]

    here = [k.node]
    return [assigned((1, here), (0, here)), assigned((1, here)), assigned((0, here), (0, here)), assigned((0, []))]


def delete_needs_exactly_one_of_name_and_id(k: Client) -> object:
    t = k.topic()
    by_id = {"name": None, "topic_id": t.id}
    found = [
        _deleted(k, {"name": t.name, "topic_id": t.id}),
        _deleted(k, {"name": None}),
        _deleted(k, by_id, by_id),
        _deleted(k, by_id, {"name": t.name}),
        _deleted(k, {"name": "no spaces"}),
    ]
    k.settle()
    return [found, k.metadata(t.name).error_code]


def create_partitions_with_repeats_and_validate_only(k: Client) -> object:
    twice, once, checked = k.topic("twice"), k.topic("once"), k.topic("checked")
    topics = [{"name": t.name, "count": 2, "assignments": None} for t in (twice, once, twice)]
    found = ordered(k.call("CreatePartitions", topics=topics, timeout_ms=10_000).results, "name")
    validated = [k.grow(checked.name, count, validate_only=True) for count in (3, 1, -1)]
    k.settle()
    return [found, errors(validated), [len(k.metadata(t.name).partitions) for t in (twice, once, checked)]]


def describe_topic_partitions_from_a_cursor(k: Client) -> object:
    a, b = k.topic("a", 2).name, k.topic("b", 2).name
    return [
        _page(k, [a, b, a]),
        _page(k, [a, b], limit=2),
        _page(k, [a, b], (b, 1)),
        _page(k, [a, b], (a, 9)),
        _page(k, [], (a, 1), limit=2),
        _page(k, [a, b], limit=0),
    ]


def describe_topic_partitions_refuses_a_stray_cursor(k: Client) -> object:
    a, b = k.topic("a").name, k.topic("b").name
    return [_page(k, [a], (b, 0)), _page(k, [a, b], (a, -1))]


# Reading


@sweep("ListOffsets")
def sweep_list_offsets_with_special_timestamps(k: Client) -> object:
    t = _filled(k, "ab", "c")
    ok(k.delete_records(t, 1))
    timestamps = (EARLIEST_LOCAL, LATEST_TIERED, EARLIEST_PENDING_UPLOAD, -7)
    return [list(k.list_offset(t, timestamp).values()) for timestamp in timestamps]


def read_committed_without_transactions_sees_everything(k: Client) -> object:
    t = _filled(k, "ab")
    fetched = [k.fetch(t, offset, isolation_level=1) for offset in (0, 2)]
    return [[{**found, "records": values(found)} for found in fetched], k.end(t, isolation_level=1)]


def fetch_of_a_repeated_partition_answers_the_last(k: Client) -> object:
    t = _filled(k, "a", "b", "c")
    return by_partition(k.fetch_many(reading(t, {0: 0}), reading(t, {0: 2})))


def fetch_of_nothing_or_with_negative_limits_is_answered_at_once(k: Client) -> object:
    t = _filled(k, "a", "b")
    return [
        k.fetch_many(min_bytes=1, max_wait_ms=60_000).responses,
        values(k.fetch(t, 2, min_bytes=1, max_wait_ms=-1)),
        values(k.fetch(t, 2, min_bytes=-1, max_wait_ms=60_000)),
    ]


def zstd_is_served_even_before_fetch_v10(k: Client) -> object:
    k.append(t := k.topic(config={"compression.type": "zstd"}), "a", codec="zstd")
    return [by_partition(k.fetch_many(reading(t, {0: 0}), version=version)) for version in (9, 10)]


def fetch_as_a_replica_that_does_not_exist(k: Client) -> object:
    t = _filled(k, "a")
    asked: list[tuple[int, dict[str, Any]]] = [
        (12, {"replica_id": 77}),
        (15, {"replica_state": {"replica_id": 77}}),
        (12, {"replica_id": -2}),
    ]
    return [errors(k.once("Fetch", version, topics=[reading(t, {0: 0})], **who)) for version, who in asked]


def fetch_with_the_last_fetched_epoch_finds_divergence(k: Client) -> object:
    t, epoch = _filled(k, "ab"), k.scene.leader_epoch
    asked = [(1, epoch), (5, epoch), (1, epoch + 1)]
    found = [k.fetch_many(reading(t, {0: at}, last_fetched_epoch=n)).responses[0].partitions[0] for at, n in asked]
    return [[p.error_code, p.get("diverging_epoch"), values(p)] for p in found]


def fetch_session_keeps_reporting_a_deleted_topic(k: Client) -> object:
    topics = {version: k.topic(f"v{version}") for version in (12, 13)}
    sessions = {version: _session(k, t, version) for version, t in topics.items()}
    ok(k.delete(*(t.name for t in topics.values())))
    k.settle()

    def polled(version: int, epoch: int) -> list[str]:
        found = errors(k.once("Fetch", version, session_id=sessions[version], session_epoch=epoch))
        # By id, either error makes a client look the topic up again.
        return [
            code.replace("UNKNOWN_TOPIC_ID", "UNKNOWN_TOPIC_OR_PARTITION") if version > 12 else code for code in found
        ]

    return [polled(version, epoch) for version in sessions for epoch in (1, 2)]


def fetch_session_cannot_switch_between_names_and_ids(k: Client) -> object:
    t = k.topic()
    return [
        k.fetch_many(version=then, session_id=_session(k, t, first), session_epoch=1).error_code
        for first, then in ((12, 13), (13, 12), (11, 12))
    ]


def fetch_session_reports_new_partitions_and_a_moved_log_start(k: Client) -> object:
    t, added = _filled(k, "ab"), k.topic("added")
    session = _session(k, t)
    caught_up = k.fetch_many(reading(t, {0: 2}), reading(added, {0: 0}), session_id=session, session_epoch=1)
    ok(k.delete_records(t, 1))
    return [caught_up.responses, k.fetch_many(session_id=session, session_epoch=2).responses]


def offset_for_leader_epoch_of_what_is_empty_or_unknown(k: Client) -> object:
    empty, filled = k.topic("empty"), _filled(k, "a")
    epoch = k.scene.leader_epoch
    asked = [(empty, 0, epoch), (filled, 0, -1), (filled, 1, epoch), (k.absent(), 0, epoch)]
    topics = [{"topic": t.name, "partitions": [{"partition": n, "leader_epoch": at}]} for t, n, at in asked]
    return [k.call("OffsetForLeaderEpoch", replica_id=-1, topics=[topic]).topics[0].partitions for topic in topics]


def delete_records_of_a_compacted_or_unknown_topic_and_of_everything(k: Client) -> object:
    compacted, t = k.topic("compacted", config={"cleanup.policy": "compact"}), _filled(k, "ab")
    k.append(compacted, rec("a", "k"))
    found = [k.delete_records(topic, -1) for topic in (compacted, k.absent(), t)]
    return [found, [k.list_offset(t, timestamp).offset for timestamp in (EARLIEST, LATEST, 0)], values(k.fetch(t, 2))]


# Writing


def produce_to_a_repeated_partition_stores_the_last(k: Client) -> object:
    t = k.topic()
    found = k.call("Produce", acks=1, topic_data=[writing(t, {0: batch(letter)}) for letter in "ab"])
    return [sorted(set(errors(found))), k.contents(t)[-1][1]]


def batch_with_a_wrong_magic_byte(k: Client) -> object:
    return [k.verdict(batch("a", magic=magic)) for magic in (0, 1, 3)]


def batch_that_cannot_be_decompressed_or_is_out_of_order_is_refused(k: Client) -> object:
    batches = {codec: batch("a", codec=codec, payload=b"not compressed") for codec in CODECS[1:]}
    batches["unknown codec"] = batch("a", attributes=5)
    batches["out of order"] = batch("a", "b", "c", codec="gzip", offset_deltas=[0, 2, 1])
    return {label: _refused(k, records) for label, records in batches.items()}


def batch_with_bytes_after_its_last_record(k: Client) -> object:
    padded = wire.pack_records([rec("a")]) + b"\0"
    return [k.verdict(batch("a", codec=codec, payload=wire.compress(codec, padded))) for codec in PLAIN_AND_COMPRESSED]


def record_with_a_null_header_key_or_a_wrong_length(k: Client) -> object:
    headed = Record(b"a", None, T0, [(None, b"v")])
    body = wire.pack_records([rec("a")])[1:]
    resized = [wire.varint(len(body) - 1) + body, wire.varint(len(body) + 1) + body + b"\0"]
    return [
        [k.verdict(batch(headed, codec=codec)) for codec in PLAIN_AND_COMPRESSED],
        [k.verdict(batch("a", payload=payload)) for payload in resized],
    ]


def negative_timestamps_are_stored_and_never_found(k: Client) -> object:
    t = k.topic(config={"retention.ms": "-1"})
    found = errors([k.produce(t, batch(_dated(timestamp))) for timestamp in (-1, -5)])
    return [found, [item.records[0].timestamp for item in k.read(t)], k.list_offset(t, 0)]


def wrong_max_timestamp_is_corrected(k: Client) -> object:
    def searched(codec: str, claimed: int) -> list[Any]:
        t = k.topic(f"{codec}{claimed}")
        k.append(t, rec("a", at=10), rec("b", at=30), rec("c", at=20), codec=codec, max_timestamp=claimed)
        return [k.list_offset(t, at).only("offset", "timestamp") for at in (T0 + 15, T0 + 31, MAX_TIMESTAMP)]

    return [searched(codec, claimed) for codec in PLAIN_AND_COMPRESSED for claimed in (-1, T0 + 99)]


def log_append_time_flag_from_a_client_is_cleared(k: Client) -> object:
    def stored(codec: str) -> list[Any]:
        t = k.topic(codec)
        sent = batch(rec("a", at=1), rec("b", at=2), codec=codec, attributes=wire.LOG_APPEND_TIME)
        return [k.produce(t, sent).only("error_code", "log_append_time_ms"), k.read(t)]

    return [stored(codec) for codec in PLAIN_AND_COMPRESSED]


def idempotent_batch_with_a_negative_sequence(k: Client) -> object:
    return [k.verdict(batch("a", producer=(idempotent(k), 0, sequence))) for sequence in (-1, -2)]


def idempotent_sequence_wraps_around_to_zero(k: Client) -> object:
    def sent(label: str, *batches: tuple[int, str]) -> list[Any]:
        t, producer = _filled(k, "z", label=label), idempotent(k)
        found = [k.produce(t, batch(*letters, producer=(producer, 0, sequence))) for sequence, letters in batches]
        return [[item.error_code, item.base_offset] for item in found]

    return [
        sent("between", (LAST_SEQUENCE, "a"), (1, "x"), (0, "b")),
        sent("inside", (LAST_SEQUENCE - 1, "abc"), (LAST_SEQUENCE - 1, "abc"), (0, "x"), (1, "d")),
    ]
