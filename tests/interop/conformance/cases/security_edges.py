"""Every request from a user with no rights, and with some, where the order of the checks shows."""

from collections.abc import Callable
from typing import Any

import wire
from client import (
    BROKER,
    GROUP,
    SET,
    TOPIC,
    Client,
    Topic,
    batch,
    committing,
    errors,
    new_topic,
    ok,
    ordered,
    reading,
    sweep,
    unless_closed,
    until,
    writing,
)
from roles import (
    SECURED,
    Consumer,
    Producer,
    acl,
    acl_filter,
    credential,
    describe_acls,
    describe_consumers,
    grant,
    list_transactions,
    login,
)

SETTINGS = {**SECURED, "group.initial.rebalance.delay.ms": "0"}
USER = "admin"
LOGGERS, CLIENT_METRICS = 8, 16


def _requests(k: Client, t: Topic) -> dict[str, dict[str, Any]]:
    """For each API, a request about topic t, group g or transactional id tx."""
    g, tx = k.name("g"), k.name("tx")
    producer = {"transactional_id": tx, "producer_id": 1, "producer_epoch": 0}
    by_name, by_topic = [{"name": t.name, "partitions": [0]}], [{"topic": t.name, "partitions": [0]}]
    indexed = [{"name": t.name, "partitions": [{"partition_index": 0}]}]
    indexes = [{"name": t.name, "partition_indexes": [0]}]
    resource = {"resource_type": TOPIC, "resource_name": t.name}
    edited = [{**resource, "configs": [{"name": "retention.ms", "value": "1"}]}]
    old = {f"v3_and_below_{name}": value for name, value in {**producer, "topics": by_name}.items()}
    quota = {
        "entity": [{"entity_type": "user", "entity_name": "u"}],
        "ops": [{"key": "request_percentage", "value": 1}],
    }
    return {
        "Produce": {"acks": -1, "topic_data": [writing(t, {0: batch("a")})]},
        "Fetch": {"topics": [reading(t, {0: 0})]},
        "ListOffsets": {"replica_id": -1, "topics": indexed},
        "Metadata": {"topics": [{"name": t.name}], "include_topic_authorized_operations": True},
        "OffsetCommit": {"group_id": g, "topics": [committing(t, {0: 1})]},
        "OffsetFetch": {
            "group_id": g,
            "topics": indexes,
            "groups": [{"group_id": g, "topics": [{**indexes[0], "topic_id": t.id}]}],
        },
        "FindCoordinator": {"key": g, "coordinator_keys": [g]},
        "JoinGroup": {"group_id": g, "member_id": "m", "protocol_type": "consumer", "protocols": [{"name": "range"}]},
        "Heartbeat": {"group_id": g},
        "LeaveGroup": {"group_id": g, "member_id": "m", "members": [{"member_id": "m"}]},
        "SyncGroup": {"group_id": g, "protocol_type": "consumer", "protocol_name": "range"},
        "DescribeGroups": {"groups": [g], "include_authorized_operations": True},
        "ListGroups": {},
        "CreateTopics": {"topics": [new_topic(t.name)]},
        "DeleteTopics": {"topics": [{"name": t.name}], "topic_names": [t.name], "timeout_ms": 10_000},
        "DeleteRecords": {"topics": indexed},
        "InitProducerId": {"transactional_id": tx, "transaction_timeout_ms": 1000},
        "OffsetForLeaderEpoch": {"topics": [{"topic": t.name, "partitions": [{"partition": 0}]}]},
        "AddPartitionsToTxn": {**old, "transactions": [{**producer, "topics": by_name}]},
        "AddOffsetsToTxn": {**producer, "group_id": g},
        "EndTxn": producer,
        "WriteTxnMarkers": {"markers": [{"producer_id": 1, "topics": indexes}]},
        "TxnOffsetCommit": {**producer, "group_id": g, "topics": [committing(t, {0: 1})]},
        "DescribeAcls": acl_filter("any", None),
        "CreateAcls": {"creations": [acl("all", "topic", t.name)]},
        "DeleteAcls": {"filters": [acl_filter("topic", t.name)]},
        "DescribeConfigs": {"resources": [resource]},
        "AlterConfigs": {"resources": edited},
        "AlterReplicaLogDirs": {"dirs": [{"path": "/nowhere", "topics": by_name}]},
        "DescribeLogDirs": {"topics": by_topic},
        "CreatePartitions": {"topics": [{"name": t.name, "count": 2, "assignments": None}], "timeout_ms": 10_000},
        "DeleteGroups": {"groups_names": [g]},
        "ElectLeaders": {"topic_partitions": by_topic},
        "IncrementalAlterConfigs": {"resources": edited},
        "AlterPartitionReassignments": {"topics": indexed},
        "ListPartitionReassignments": {"topics": None},
        "OffsetDelete": {"group_id": g, "topics": indexed},
        "DescribeClientQuotas": {},
        "AlterClientQuotas": {"entries": [quota]},
        "DescribeUserScramCredentials": {"users": [{"name": "u"}]},
        "AlterUserScramCredentials": {"upsertions": [credential("u", "pw")], "deletions": [{"name": "a"}]},
        "DescribeQuorum": {"topics": [{"topic_name": "__cluster_metadata", "partitions": [{"partition_index": 0}]}]},
        "UpdateFeatures": {"feature_updates": [{"feature": "group.version", "max_version_level": 1}]},
        "DescribeProducers": {"topics": indexes},
        "DescribeTransactions": {"transactional_ids": [tx]},
        "ListTransactions": {},
        "ConsumerGroupHeartbeat": {"group_id": g, "member_id": "m", "subscribed_topic_names": [t.name]},
        "ConsumerGroupDescribe": {"group_ids": [g], "include_authorized_operations": True},
        "ListConfigResources": {},
        "DescribeTopicPartitions": {"topics": [{"name": t.name}]},
    }


def _everything(k: Client, t: Topic, *apis: str) -> object:
    """Alice's answers at each version, of these APIs or of all."""
    alice, requests = login(k, "alice"), _requests(k, t)
    return {
        f"{api} v{version}": alice.call(api, version, **requests[api])
        for api in apis or requests
        for version in wire.schema(api + "Request").versions
        if version <= k.newest(api)
    }


def _codes(k: Client, t: Topic, *apis: str) -> object:
    alice, requests = login(k, "alice"), _requests(k, t)
    return {api: errors(alice.call(api, **requests[api])) for api in apis}


def _while_granted(k: Client, rights: list[wire.Struct], look: Callable[[], object]) -> object:
    """For rights that are not about the case's own names, and so must not outlast it."""
    grant(k, *rights)
    try:
        return look()
    finally:
        ok(k.call("DeleteAcls", filters=[acl_filter("cluster", "kafka-cluster")]))
        k.settle()


def every_request_is_refused(k: Client) -> object:
    k.commit(k.group(), t := k.topic(), 1)
    Producer(k).write(t, "a")
    return _everything(k, t)


def a_topic_that_does_not_exist_is_refused_alike(k: Client) -> object:
    return _everything(k, k.absent())


def rights_to_the_group_and_the_id_do_not_reach_the_topic(k: Client) -> object:
    k.commit(g := k.group(), t := k.topic(), 1)
    grant(k, acl("all", "group", g), acl("all", "transactional_id", k.name("tx")))
    apis = ("OffsetCommit", "OffsetFetch", "OffsetDelete", "TxnOffsetCommit", "AddPartitionsToTxn")
    return [_everything(k, topic, *apis, "ConsumerGroupHeartbeat") for topic in (t, k.absent())]


def the_id_is_checked_before_the_group(k: Client) -> object:
    grant(k, acl("write", "transactional_id", k.name("tx")))
    return _codes(k, k.topic(), "AddOffsetsToTxn", "TxnOffsetCommit")


def describe_tells_whether_a_topic_exists_and_allows_no_more(k: Client) -> object:
    t, absent = k.topic(), k.absent()
    grant(k, acl("describe", "topic", t.name), acl("describe", "topic", absent.name))
    apis = "Produce Fetch ListOffsets Metadata CreateTopics DeleteTopics DeleteRecords OffsetForLeaderEpoch"
    more = "DescribeConfigs AlterConfigs CreatePartitions DescribeProducers DescribeTopicPartitions"
    return [_codes(k, topic, *apis.split(), *more.split()) for topic in (t, absent)]


def topics_by_id(k: Client) -> object:
    hidden, seen, alice = k.topic("hidden"), k.topic("seen"), login(k, "alice")
    grant(k, acl("describe", "topic", seen.name))
    asked = [[{"name": None, "topic_id": t.id}] for t in (hidden, seen, k.absent())]
    return [
        [
            alice.call("Metadata", topics=topics, include_topic_authorized_operations=True).topics,
            alice.call("DeleteTopics", topics=topics, timeout_ms=10_000).responses,
        ]
        for topics in asked
    ]


def authorized_operations(k: Client) -> object:
    t, absent, g, alice = k.topic(), k.absent(), k.group(), login(k, "alice")
    k.commit(g, t, 1)
    rights = [
        acl(operation, "topic", name) for operation in ("read", "alter_configs") for name in (t.name, absent.name)
    ]
    grant(k, *rights, acl("all", "group", g, pattern="prefixed"), acl("delete", "group", g, permission="deny"))

    def of_cluster() -> object:
        return [
            alice.call(api, version, include_cluster_authorized_operations=True).cluster_authorized_operations
            for api, version in (("Metadata", 10), ("DescribeCluster", 1))
        ]

    return [
        [
            [
                alice.metadata(name, include_topic_authorized_operations=True).topic_authorized_operations,
                alice.call("DescribeTopicPartitions", topics=[{"name": name}]).topics[0].topic_authorized_operations,
            ]
            for name in (t.name, absent.name)
        ],
        [
            alice.describe_group(group, version, include_authorized_operations=True).authorized_operations
            for group in (g, g + "-absent")
            for version in (5, 6)
        ],
        [_while_granted(k, [acl(it, "cluster", "kafka-cluster")], of_cluster) for it in ("create", "alter")],
    ]


@sweep("CreateTopics")
def sweep_creation_without_describe_configs(k: Client) -> object:
    ok(k.call("CreateAcls", creations=[acl("create", "topic", k.name("new"))]))
    alice, twice = login(k, "alice"), new_topic(k.name("twice"))
    asked = [new_topic(k.name("new")), twice, twice, new_topic("__cluster_metadata"), new_topic("bad name")]
    until(lambda: errors(alice.create(asked[0], validate_only=True)), lambda seen: "NONE" in seen)
    return alice.create(*asked)


def creation_by_asking(k: Client) -> object:
    alice, names = login(k, "alice"), [k.name(label) for label in ("described", "created", "both")]
    described, created, both = names
    grant(k, *(acl("describe", "topic", it) for it in (described, both)))
    grant(k, *(acl("create", "topic", it) for it in (created, both)))
    refused = [alice.metadata(name, create=True) for name in (described, created, "bad name", "__consumer_offsets")]
    until(lambda: alice.metadata(both, create=True).partitions)
    return [refused, [k.metadata(name).error_code for name in names]]


def rights_on_the_cluster_that_stand_for_others(k: Client) -> object:
    k.commit(k.group(), t := k.topic(), 1)
    alice = login(k, "alice")
    looks: dict[str, Callable[[], object]] = {
        "describe": lambda: [len(alice.list_groups()), _codes(k, t, "DescribeGroups", "Metadata", "DescribeLogDirs")],
        "cluster_action": lambda: _codes(k, k.absent(), "OffsetForLeaderEpoch", "WriteTxnMarkers"),
        "alter": lambda: _codes(k, k.absent(), "WriteTxnMarkers", "DescribeAcls", "DescribeClientQuotas"),
        "idempotent_write": lambda: errors(alice.call("InitProducerId", transactional_id=None)),
        "create": lambda: errors(alice.create(new_topic(k.name("new")))),
        "delete": lambda: errors(alice.delete(t.name)),
    }
    return {it: _while_granted(k, [acl(it, "cluster", "kafka-cluster")], look) for it, look in looks.items()}


def an_idempotent_producer_needs_some_topic(k: Client) -> object:
    bob = login(k, "bob")
    steps = [
        acl("read", "topic", k.name("a"), "bob"),
        acl("write", "topic", k.name("ab"), "bob"),
        acl("write", "topic", k.name("a"), "bob", "deny", "prefixed"),
        acl("all", "topic", k.name("b"), "bob", pattern="prefixed"),
        acl("write", "topic", k.name("b"), "bob", "deny"),
    ]
    found = []
    for step in steps:
        grant(k, step)
        found.append(bob.call("InitProducerId", transactional_id=None).error_code)
    return found


def produce_checks_rights_first(k: Client) -> object:
    t, allowed, alice = k.topic(), k.topic("allowed"), login(k, "alice")
    grant(k, acl("write", "topic", allowed.name))
    transactional = batch("a", producer=(1, 0, 0), attributes=wire.TRANSACTIONAL)
    mixed = [writing(allowed, {0: batch("a")}), writing(t, {0: transactional})]
    found = [
        alice.produce(t, batch("a"), acks=7).error_code,
        alice.produce(t, b"garbage", partition=9).error_code,
        alice.produce(allowed, batch("a"), transactional_id=k.name("tx")).error_code,
        errors(alice.call("Produce", acks=1, transactional_id=k.name("tx"), topic_data=mixed)),
        alice.fetch(allowed, replica_id=7, version=12).error_code,
    ]
    alice.send("Produce", acks=0, topic_data=[writing(t, {0: batch("a")})])
    return [found, unless_closed(alice.read_frame), k.end(allowed)]


def allowed_topics_of_a_request_are_served(k: Client) -> object:
    t, allowed, g, alice = k.topic(), k.topic("allowed"), k.group(), login(k, "alice")
    grant(k, acl("all", "topic", allowed.name), acl("all", "group", g), acl("all", "transactional_id", k.name("tx")))
    k.commit(g, t, 1)
    committed = alice.call("OffsetCommit", 9, group_id=g, topics=[committing(it, {0: 2}) for it in (t, allowed)])
    producer = Producer(alice)
    topics = [{"name": it.name, "partitions": [0]} for it in (t, allowed)]
    fields = {f"v3_and_below_{name}": value for name, value in producer.identity(topics=topics).items()}
    added = alice.call("AddPartitionsToTxn", 3, **fields).results_by_topic_v3_and_below
    return [
        ordered(committed.topics, "name"),
        [k.committed(g, it) for it in (t, allowed)],
        alice.offsets(g, version=9),
        ordered(added, "name"),
        Producer(k, "other").add(Topic("__consumer_offsets", t.id)),
    ]


def settings_of_each_kind(k: Client) -> object:
    alice, node = login(k, "alice"), str(k.node)
    kinds = {
        "group": (GROUP, k.name("g"), "consumer.session.timeout.ms", "50000"),
        "broker": (BROKER, node, "log.retention.ms", "100000000"),
        "cluster": (BROKER, "", "log.retention.ms", "100000000"),
        "loggers": (LOGGERS, node, "root", "INFO"),
        "metrics": (CLIENT_METRICS, "m", "interval.ms", "1000"),
        "null value": (TOPIC, k.name("t"), "retention.ms", None),
    }
    return {
        label: [alice.describe_configs(kind, name).error_code, alice.alter(kind, name, (SET, key, value))]
        for label, (kind, name, key, value) in kinds.items()
    }


def coordinators_of_each_kind(k: Client) -> object:
    g, alice = k.group(), login(k, "alice")
    grant(k, acl("describe", "group", g))
    return [
        errors(alice.call("FindCoordinator", coordinator_keys=[g, k.name("other")])),
        [alice.find_coordinator("g:AAAAAAAAAAAAAAAAAAAAAQ:0", kind).error_code for kind in (1, 2)],
    ]


def transactions_hide_their_topics(k: Client) -> object:
    hidden, seen, alice = k.topic("hidden"), k.topic("seen"), login(k, "alice")
    producer = Producer(k).write(hidden, "a").write(seen, "a")
    Producer(k, "other")
    grant(k, acl("describe", "transactional_id", producer.name), acl("describe", "topic", seen.name))
    producer.k = alice
    return [producer.describe().topics, list_transactions(alice)]


def consumer_groups_hide_their_topics(k: Client) -> object:
    hidden, seen, g, alice = k.topic("t-hidden"), k.topic("t-seen"), k.group(), login(k, "alice")
    grant(k, acl("read", "group", g), acl("describe", "topic", seen.name))
    a, b = Consumer(k, "A", g, subscribed_topic_regex=k.name("t-.*")), Consumer(k, "B", g, hidden)
    a.k, b.k = alice, login(k, "admin")
    found = [a.holding(1).partitions, describe_consumers(alice, g).error_code]
    b.holding(1)
    return [found, alice.call("ConsumerGroupDescribe", group_ids=[g]).groups]


def pages_skip_hidden_topics(k: Client) -> object:
    (a, b, c), alice = [k.topic(label) for label in "abc"], login(k, "alice")
    grant(k, acl("describe", "topic", a.name), acl("describe", "topic", c.name))
    start = {"topic_name": a.name, "partition_index": 0}
    pages = [
        alice.call("DescribeTopicPartitions", topics=topics, response_partition_limit=1, cursor=start)
        for topics in ([], [{"name": it.name} for it in (a, b, c)])
    ]
    return [[[topic.only("name", "error_code") for topic in page.topics], page.next_cursor] for page in pages]


def hosts(k: Client) -> object:
    alice, found = login(k, "alice"), {}
    given = ["127.0.0.1", "127.0.0.2", "localhost", "", "0:0:0:0:0:0:0:1", "127.0.0.0/8", "127.1.2.3/8", "10.0.0.0/8"]
    for n, host in enumerate(
        [*given, "0.0.0.0/0", "::/0", "::ffff:127.0.0.0/104", "127.0.0.1/33", "127.0.0.1/", "a/8"]
    ):
        created = errors(k.call("CreateAcls", creations=[acl("describe", "topic", k.name(f"t{n}"), host=host)]))
        k.settle()
        found[host] = [created, alice.metadata(k.name(f"t{n}")).error_code]
    return found


def what_an_acl_may_hold(k: Client) -> object:
    changes: list[dict[str, Any]] = [
        {"resource_type": 1},
        {"resource_type": 6},
        {"resource_type": 7, "operation": 14},
        {"resource_pattern_type": 1},
        {"resource_pattern_type": 2},
        {"operation": 1},
        {"operation": 15},
        {"permission_type": 1},
        {"principal": "Group:staff"},
        {"principal": "User:"},
        {"principal": ""},
        {"resource_name": "*", "resource_pattern_type": 4},
    ]
    base = acl("read", "topic", k.name("t"), k.name("u"))
    # Only whether it is taken: for what belongs in a filter, Kafka has no better code than UNKNOWN_SERVER_ERROR.
    return [errors(k.call("CreateAcls", creations=[{**base, **change}])) == ["NONE"] for change in changes]


def filters_that_overlap_each_report_the_acl(k: Client) -> object:
    grant(k, acl("all", "topic", name := k.name("t")))
    narrower = [acl_filter("topic", name, operation=3), acl_filter("topic", name, host_filter="127.0.0.1")]
    found = k.call("DeleteAcls", filters=[*narrower, acl_filter("topic", name), acl_filter("any", name, "match")])
    k.settle()
    return [found, describe_acls(k, acl_filter("topic", name))]
