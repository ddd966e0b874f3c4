"""kafka-configs.sh, for each kind of thing that it configures."""

import re

import pytest

from harness.java import properties_file
from harness.process import until

BROKER = ["--entity-type", "brokers", "--entity-name", "0"]
CLUSTER = ["--entity-type", "brokers", "--entity-default"]
LOGGERS = ["--entity-type", "broker-loggers", "--entity-name", "0"]


def alter(java, entity, *change, status=0):
    return java.run("configs", *entity, "--alter", *change, status=status)


def describe(java, entity, *options):
    """Each setting's value and synonyms."""
    shown = java.run("configs", *entity, "--describe", *options).stdout
    found = re.findall(r"(?m)^  (\S+?)=(.*) sensitive=\w+ synonyms=\{(.*)\}$", shown)
    return {name: (value, synonyms.split(", ")) for name, value, synonyms in found}


def await_own_settings(java, entity, expected):
    """Apache Kafka shows a change some time after it has answered."""
    seen = until(lambda: describe(java, entity), lambda seen: {key: seen[key][0] for key in seen} == expected, 15)
    return {name: synonyms for name, (_, synonyms) in seen.items()}


def await_lines(java, entity, expected):
    until(lambda: java.run("configs", *entity, "--describe").lines, lambda seen: seen == expected, 15)


def test_a_topics_settings_are_added_and_deleted(java, kcat, topic):
    entity = ["--topic", topic]
    kcat.produce(topic, ["small"])
    added = alter(java, entity, "--add-config", "max.message.bytes=500,cleanup.policy=[delete,compact]")
    assert added.lines == [f"Completed updating config for topic {topic}."]
    synonyms = await_own_settings(java, entity, {"max.message.bytes": "500", "cleanup.policy": "delete,compact"})
    assert synonyms["max.message.bytes"] == [
        "DYNAMIC_TOPIC_CONFIG:max.message.bytes=500",
        "DEFAULT_CONFIG:message.max.bytes=1048588",
    ]
    assert "Message size too large" in kcat.produce(topic, ["x" * 600], "-k", "key", status=1).stderr

    alter(java, entity, "--delete-config", "max.message.bytes,cleanup.policy")
    await_own_settings(java, entity, {})
    kcat.produce(topic, ["x" * 600])


@pytest.mark.slow
def test_a_topic_accepts_back_all_that_is_described(java, kcat, topic, tmp_path):
    entity = ["--topic", topic]
    kcat.produce(topic, "a")
    values = {name: value for name, (value, _) in describe(java, entity, "--all").items()}
    assert values.items() >= {"retention.ms": "604800000", "min.insync.replicas": "1", "preallocate": "false"}.items()
    alter(java, entity, "--add-config-file", properties_file(tmp_path / "topic.properties", values))
    await_own_settings(java, entity, values)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "value"), [("retention.ms", "soon"), ("no.such.setting", "1")])
def test_a_bad_setting_is_refused_by_name(java, kcat, topic, name, value):
    kcat.produce(topic, "a")
    refused = alter(java, ["--topic", topic], "--add-config", f"{name}={value}", status=1)
    assert re.search(rf"InvalidConfigurationException: .*{name}", refused.stderr)


@pytest.mark.slow
def test_the_brokers_setting_comes_before_the_clusters(java, kcat, topic):
    kcat.produce(topic, "a")
    assert alter(java, CLUSTER, "--add-config", "log.retention.bytes=7000000").lines == [
        "Completed updating default config for brokers in the cluster."
    ]
    assert alter(java, BROKER, "--add-config", "log.retention.bytes=8000000").lines == [
        "Completed updating config for broker 0."
    ]
    levels = [
        "DYNAMIC_BROKER_CONFIG:log.retention.bytes=8000000",
        "DYNAMIC_DEFAULT_BROKER_CONFIG:log.retention.bytes=7000000",
        "DEFAULT_CONFIG:log.retention.bytes=-1",
    ]
    assert await_own_settings(java, BROKER, {"log.retention.bytes": "8000000"}) == {"log.retention.bytes": levels}
    assert describe(java, CLUSTER)["log.retention.bytes"][0] == "7000000"
    assert describe(java, ["--topic", topic], "--all")["retention.bytes"] == ("8000000", levels)

    alter(java, BROKER, "--delete-config", "log.retention.bytes")
    alter(java, CLUSTER, "--delete-config", "log.retention.bytes")
    until(lambda: describe(java, BROKER, "--all")["log.retention.bytes"], lambda seen: seen == ("-1", levels[2:]), 15)


@pytest.mark.slow
def test_a_read_only_broker_setting_is_refused(java):
    refused = alter(java, BROKER, "--add-config", "node.id=1", status=1)
    assert re.search(r"InvalidRequestException: .*node\.id", refused.stderr)


@pytest.mark.slow
def test_a_groups_settings_are_added_and_deleted(java):
    entity, name = ["--entity-type", "groups", "--entity-name", "readers"], "consumer.session.timeout.ms"
    assert alter(java, entity, "--add-config", f"{name}=50000").lines == [
        "Completed updating config for group readers."
    ]
    assert await_own_settings(java, entity, {name: "50000"})[name][0] == f"DYNAMIC_GROUP_CONFIG:{name}=50000"
    alter(java, entity, "--delete-config", name)
    until(lambda: describe(java, entity, "--all")[name][0], lambda seen: seen == "45000", 15)


@pytest.mark.slow
def test_the_root_loggers_level_changes(java):
    assert describe(java, LOGGERS)["root"][0] != "WARN"
    assert alter(java, LOGGERS, "--add-config", "root=WARN").lines == ["Completed updating config for broker-logger 0."]
    assert describe(java, LOGGERS)["root"][0] == "WARN"


@pytest.mark.slow
def test_scram_credentials_are_stored_with_security_off(java):
    entity = ["--user", "alice"]
    added = alter(java, entity, "--add-config", "SCRAM-SHA-256=[iterations=8192,password=secret]")
    assert added.lines == ["Completed updating config for user alice."]
    await_lines(java, entity, ["SCRAM credential configs for user-principal 'alice' are SCRAM-SHA-256=iterations=8192"])
    alter(java, entity, "--delete-config", "SCRAM-SHA-256")
    await_lines(java, entity, [])


@pytest.mark.slow
@pytest.mark.parametrize(("option", "kind"), [("--user", "user-principal"), ("--client", "client-id")])
def test_quotas_are_stored_with_security_off(java, option, kind):
    entity = [option, "bob"]
    alter(java, entity, "--add-config", "producer_byte_rate=1000000")
    await_lines(java, entity, [f"Quota configs for {kind} 'bob' are producer_byte_rate=1000000.0"])
    alter(java, entity, "--delete-config", "producer_byte_rate")
    await_lines(java, entity, [])
