"""Administration at its edges, on a broker without security."""

from typing import Any

from client import Client, errors, ordered
from roles import acl, acl_filter, alter_credentials, credential, describe_quotas, set_quota

SETTINGS: dict[str, str] = {}


def log_dirs_of_what_does_not_exist(k: Client) -> object:
    t, absent = k.topic(), k.absent()
    asked = [{"topic": t.name, "partitions": [0, 0, 5]}, {"topic": absent.name, "partitions": [0]}]
    [folder] = k.call("DescribeLogDirs", topics=asked).results
    moves = [[{"name": t.name, "partitions": [5]}], [{"name": absent.name, "partitions": [0]}]]
    return [
        folder.topics,
        k.call("DescribeLogDirs", topics=[]).results[0].topics,
        [errors(k.call("AlterReplicaLogDirs", dirs=[{"path": folder.log_dir, "topics": move}])) for move in moves],
    ]


def elections(k: Client) -> object:
    t = k.topic()
    everywhere = k.call("ElectLeaders", topic_partitions=None).replica_election_results
    asked = [{"topic": t.name, "partitions": [0]}]
    return [
        [topic for topic in everywhere if topic.topic == t.name],
        k.call("ElectLeaders", election_type=1, topic_partitions=asked),
        k.call("ElectLeaders", topic_partitions=[{"topic": k.absent().name, "partitions": [0]}]),
    ]


def quorum_of_another_partition(k: Client) -> object:
    asked = [("__cluster_metadata", 1), ("other", 0)]
    topics = [[{"topic_name": name, "partitions": [{"partition_index": index}]}] for name, index in asked]
    return [errors(k.call("DescribeQuorum", topics=topic)) for topic in topics]


def feature_updates(k: Client) -> object:
    def update(feature: str, level: int, kind: int = 1) -> object:
        updates = [{"feature": feature, "max_version_level": level, "upgrade_type": kind}]
        return [k.call("UpdateFeatures", version, feature_updates=updates) for version in (1, 2)]

    return {
        "to its level": update("transaction.version", 2),
        "too high": update("transaction.version", 9),
        "down, as an upgrade": update("transaction.version", 1),
        "unknown": update("no.such", 1),
        "unknown, to 0": update("no.such", 0, 2),
    }


def acls_and_sasl_without_security(k: Client) -> object:
    return [
        k.call("CreateAcls", creations=[acl("read", "topic", "t")] * 2),
        k.call("DeleteAcls", filters=[acl_filter("topic", "t")]),
        k.call("SaslAuthenticate", auth_bytes=b"x"),
    ]


def quotas_are_kept(k: Client) -> object:
    exact = ("user", 0, user := k.name("u"))
    for entity in ({"user": user}, {"user": user, "client-id": "app"}, {"user": user, "client-id": None}):
        set_quota(k, entity, {"consumer_byte_rate": 1000, "request_percentage": 12.5})
    set_quota(k, {"user": user}, {"consumer_byte_rate": None})
    set_quota(k, {"user": user}, {"producer_byte_rate": 5}, validate_only=True)
    return [
        describe_quotas(k, exact),
        describe_quotas(k, exact, strict=True),
        describe_quotas(k, exact, ("client-id", 1, None)),
        describe_quotas(k, exact, ("client-id", 2, None)),
    ]


def bad_quotas(k: Client) -> object:
    user, address = {"user": k.name("u")}, {"ip": "127.0.0.9"}
    changes: dict[str, tuple[dict[str, str], dict[str, Any]]] = {
        "unknown key": (user, {"no.such": 1}),
        "unknown key, removed": (user, {"no.such": None}),
        "negative": (user, {"producer_byte_rate": -1}),
        "fraction": (user, {"producer_byte_rate": 1.5}),
        "of an address": (address, {"connection_creation_rate": 100}),
        "bytes of an address": (address, {"producer_byte_rate": 100}),
        "address and user": (address | user, {"connection_creation_rate": 100}),
        "unknown kind": ({"planet": "x"}, {"producer_byte_rate": 1}),
        "empty name": ({"user": ""}, {"producer_byte_rate": 1}),
        "no entity": ({}, {"producer_byte_rate": 1}),
    }
    filters: list[list[tuple[str, int, str | None]]] = [
        [("planet", 2, None)],
        [("user", 0, None)],
        [("user", 1, "x")],
        [("user", 2, None), ("user", 2, None)],
        [("user", 2, None), ("ip", 2, None)],
    ]
    return [
        {label: set_quota(k, *change) for label, change in changes.items()},
        [describe_quotas(k, *parts) for parts in filters],
    ]


def credentials_are_kept(k: Client) -> object:
    user, absent = k.name("u"), k.name("absent")

    def describe(*names: str) -> object:
        return ordered(k.call("DescribeUserScramCredentials", users=[{"name": it} for it in names]).results, "user")

    return [
        alter_credentials(k, credential(user, "pw", iterations=5000)),
        describe(user, absent),
        describe(user, user),
        [alter_credentials(k, credential(user, "pw", iterations=count)) for count in (4095, 16385)],
        alter_credentials(k, credential(user, "pw"), credential(user, "pw", "SCRAM-SHA-512")),
        alter_credentials(k, credential("", "pw")),
        [alter_credentials(k, deletions=[(user, mechanism)]) for mechanism in (9, 2, 1)],
        describe(user),
    ]
