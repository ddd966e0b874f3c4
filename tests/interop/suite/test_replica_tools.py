"""The stock tools for replicas, on a cluster where each partition has one: log-dirs, elections and reassignments."""

import json

import pytest

from harness.java import stored_batches

pytestmark = pytest.mark.slow


def json_file(folder, content):
    path = folder / "request.json"
    path.write_text(json.dumps(content))
    return path


def test_log_dirs_gives_the_size_of_each_partition(broker, java, kcat, topic):
    java.create_topic(topic, 2)
    kcat.produce(topic, "abc")
    [node] = json.loads(java.run("log-dirs", "--describe", "--topic-list", topic).lines[-1])["brokers"]
    [folder] = node["logDirs"]
    assert [node["broker"], folder["logDir"], folder["error"]] == [0, str(broker.folder / "data"), None]

    stored = sum(int(batch["size"]) for batch in stored_batches(broker.files(topic)))
    assert sorted(folder["partitions"], key=lambda item: item["partition"]) == [
        {"partition": f"{topic}-{n}", "size": size, "offsetLag": 0, "isFuture": False}
        for n, size in enumerate([stored, 0])
    ]


@pytest.mark.parametrize("kind", ["preferred", "unclean"])
def test_no_election_is_needed(java, kcat, topic, kind):
    kcat.produce(topic, "a")
    elected = java.run("leader-election", "--election-type", kind, "--topic", topic, "--partition", "0")
    assert elected.lines == [f"Valid replica already elected for partitions {topic}-0"]


def test_an_election_for_all_partitions_has_nothing_to_report(java, kcat, topic):
    kcat.produce(topic, "a")
    assert java.run("leader-election", "--election-type", "preferred", "--all-topic-partitions").lines == []


def test_a_reassignment_is_generated_executed_and_verified(java, kcat, topic, tmp_path):
    kcat.produce(topic, "abc")
    topics = json_file(tmp_path, {"version": 1, "topics": [{"topic": topic}]})
    generated = java.run(
        "reassign-partitions", "--generate", "--topics-to-move-json-file", topics, "--broker-list", "0"
    )
    proposal = json.loads(generated.lines[-1])
    assert [(item["topic"], item["replicas"]) for item in proposal["partitions"]] == [(topic, [0])]

    chosen = ["--reassignment-json-file", json_file(tmp_path, proposal)]
    executed = java.run("reassign-partitions", "--execute", *chosen, "--throttle", "1000000")
    assert executed.lines[-1] == f"Successfully started partition reassignment for {topic}-0"
    verified = java.run("reassign-partitions", "--verify", *chosen)
    assert f"Reassignment of partition {topic}-0 is completed." in verified.lines
    assert verified.lines[-1] == f"Clearing topic-level throttles on topic {topic}"
    assert java.run("reassign-partitions", "--list").lines == ["No partition reassignments found."]
    assert kcat.values(topic) == list("abc")


def test_a_reassignment_to_another_broker_is_refused(java, kcat, topic, tmp_path):
    kcat.produce(topic, "a")
    plan = json_file(tmp_path, {"version": 1, "partitions": [{"topic": topic, "partition": 0, "replicas": [1]}]})
    refused = java.run("reassign-partitions", "--execute", "--reassignment-json-file", plan, status=1)
    assert "Unknown broker id 1" in refused.stdout + refused.stderr
