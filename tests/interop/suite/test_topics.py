"""What kafka-topics.sh and kcat -L print over the life of a topic."""

import re

import pytest

from harness.process import until

SETTINGS = {"num.partitions": 2}
ERROR = "Error while executing topic command : "
COLLISION_WARNING = (
    "WARNING: Due to limitations in metric names, topics with a period ('.') or underscore ('_') could collide. "
    "To avoid issues it is best to use either, but not both."
)


def described(java, *options):
    """The lines of --describe. Ids are masked and settings sorted, since the tool prints them in hash order."""
    text = java.run("topics", "--describe", *options).stdout
    text = re.sub(r"TopicId: (?!A{22})[\w-]{22}\t", "TopicId: <id>\t", text)
    return re.sub(r"(?<=Configs: ).*", lambda found: ",".join(sorted(found[0].split(","))), text).splitlines()


def description(topic, partitions, *overrides):
    # Kafka reports min.insync.replicas as set for the whole cluster, so the tool shows it for every topic.
    configs = ",".join(sorted(["min.insync.replicas=1", *overrides]))
    return [
        f"Topic: {topic}\tTopicId: <id>\tPartitionCount: {partitions}\tReplicationFactor: 1\tConfigs: {configs}",
        *(
            f"\tTopic: {topic}\tPartition: {n}\tLeader: 0\tReplicas: 0\tIsr: 0\tElr: \tLastKnownElr: "
            for n in range(partitions)
        ),
    ]


def refusal(java, *options):
    return java.run("topics", *options, status=1).lines


def topic_id(java, topic):
    return re.search(r"TopicId: (\S+)", java.run("topics", "--describe", "--topic", topic).stdout)[1]


def test_create_list_describe_alter_delete(java, kcat, topic):
    assert java.create_topic(topic, 3).lines == [f"Created topic {topic}."]
    assert topic in java.run("topics", "--list").lines
    assert described(java, "--topic", topic) == description(topic, 3)

    assert java.run("topics", "--alter", "--topic", topic, "--partitions", "5").lines == []
    until(kcat.topics, lambda seen: seen[topic] == 5)
    kcat.produce(topic, ["in a new partition"], partition=4)
    assert kcat.values(topic, partition=4) == ["in a new partition"]

    assert java.run("topics", "--delete", "--topic", topic).lines == []
    until(kcat.topics, lambda seen: topic not in seen)
    assert topic not in java.run("topics", "--list").lines


def test_describe_all_shows_each_topic_with_its_overrides(java, topic):
    java.create_topic(f"{topic}-plain", 2)
    java.create_topic(f"{topic}-tuned", 1, {"retention.ms": 5000000, "compression.type": "lz4"})
    plain = description(f"{topic}-plain", 2)
    tuned = description(f"{topic}-tuned", 1, "retention.ms=5000000", "compression.type=lz4")

    everything = "\n".join(described(java))
    assert "\n".join(plain) in everything
    assert "\n".join(tuned) in everything
    assert described(java, "--topics-with-overrides", "--topic", f"{topic}-tuned") == tuned[:1]


@pytest.mark.slow
@pytest.mark.parametrize("trouble", ["under-replicated", "unavailable", "under-min-isr"])
def test_no_partition_is_in_trouble(java, topic, trouble):
    java.create_topic(topic)
    assert described(java, f"--{trouble}-partitions") == []


def test_kcat_lists_the_broker_and_the_partitions(address, java, kcat, topic):
    java.create_topic(topic, 2)
    # The first line names the connection that answered, which librdkafka picks.
    assert kcat.run("-L", "-t", topic).lines[1:] == [
        " 1 brokers:",
        f"  broker 0 at {address} (controller)",
        " 1 topics:",
        f'  topic "{topic}" with 2 partitions:',
        "    partition 0, leader 0, replicas: 0, isrs: 0",
        "    partition 1, leader 0, replicas: 0, isrs: 0",
    ]


def test_delete_takes_a_comma_list(java, kcat, topic):
    first, kept, last = names = [f"{topic}-{letter}" for letter in "abc"]
    for name in names:
        kcat.produce(name, ["x"])
    assert java.run("topics", "--delete", "--topic", f"{first},{last}").lines == []
    assert until(lambda: kcat.topics().keys() & names, lambda left: len(left) <= 1) == {kept}


def test_producing_creates_a_topic_with_the_default_partition_count(kcat, topic):
    kcat.produce(topic, ["hello"])
    assert kcat.topics()[topic] == 2
    assert kcat.values(topic) == ["hello"]


@pytest.mark.slow
def test_a_topic_created_again_is_empty_and_has_a_new_id(java, kcat, topic):
    kcat.produce(topic, ["old", "older"])
    old_id = topic_id(java, topic)
    java.run("topics", "--delete", "--topic", topic)
    java.create_topic(topic)
    kcat.produce(topic, ["new"])
    assert [(record.offset, record.value) for record in kcat.consume(topic)] == [(0, "new")]
    assert topic_id(java, topic) != old_id


def test_a_dot_collides_with_an_underscore(java):
    assert java.create_topic("my.first.topic").lines == [COLLISION_WARNING, "Created topic my.first.topic."]
    assert refusal(java, "--create", "--topic", "my_first_topic") == [
        COLLISION_WARNING,
        f"{ERROR}Topic 'my_first_topic' collides with existing topic: my.first.topic",
    ]


def test_names_that_differ_in_case_are_two_topics(kcat):
    for name in ("songs", "Songs"):
        kcat.produce(name, [name])
    assert [kcat.values(name) for name in ("songs", "Songs")] == [["songs"], ["Songs"]]


@pytest.mark.slow
def test_a_name_has_at_most_249_characters(java, kcat):
    longest = "n" * 249
    java.create_topic(longest)
    kcat.produce(longest, ["x"])
    assert kcat.values(longest) == ["x"]
    assert refusal(java, "--create", "--topic", f"{longest}n") == [
        f"{ERROR}Topic name is invalid: the length of '{longest}n' is longer than the max allowed length 249"
    ]


def test_more_than_one_replica_is_refused(java, topic):
    assert refusal(java, "--create", "--topic", topic, "--replication-factor", "2") == [
        f"{ERROR}Unable to replicate the partition 2 time(s): The target replication factor of 2 cannot be reached "
        "because only 1 broker(s) are registered or some brokers have all their log directories cordoned."
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--create", "--topic", "taken"], "Topic 'taken' already exists."),
        (
            ["--create", "--topic", "a b"],
            "Topic name is invalid: 'a b' contains one or more characters other than "
            "ASCII alphanumerics, '.', '_' and '-'",
        ),
        (["--create", "--topic", "new", "--config", "no.such=1"], "Unknown topic config name: no.such"),
        (
            ["--create", "--topic", "new", "--config", "retention.ms=soon"],
            "Invalid value soon for configuration retention.ms: Not a number of type LONG",
        ),
        (
            ["--alter", "--topic", "taken", "--partitions", "1"],
            "The topic taken currently has 2 partition(s); 1 would not be an increase.",
        ),
        (["--alter", "--topic", "taken", "--partitions", "2"], "Topic already has 2 partition(s)."),
        (["--describe", "--topic", "absent"], "Topic 'absent' does not exist as expected"),
        (["--delete", "--topic", "absent"], "Topic 'absent' does not exist as expected"),
    ],
    ids=["exists", "bad-name", "bad-key", "bad-value", "fewer", "as-many", "describe-absent", "delete-absent"],
)
def test_refusals_have_kafkas_words(java, kcat, options, message):
    kcat.produce("taken", ["x"])
    assert refusal(java, *options) == [ERROR + message]
