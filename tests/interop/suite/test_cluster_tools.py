"""The stock tools that describe a cluster: its id, features, quorum, versions and ACLs."""

import re

import pytest

from harness.java import table


def features(java):
    rows = [dict(re.findall(r"(\w+): (\S+)", line)) for line in java.run("features", "describe").lines]
    return {row["Feature"]: row["FinalizedVersionLevel"] for row in rows}


def cluster_id(kcat):
    """As Metadata gives it."""
    return re.search(r"ClusterId: ([\w-]{22}),", kcat.run("-L", "-d", "metadata").stderr)[1]


@pytest.mark.slow
def test_cluster_id(java, kcat):
    assert java.run("cluster", "cluster-id").lines == [f"Cluster ID: {cluster_id(kcat)}"]


@pytest.mark.slow
def test_list_endpoints(broker, java):
    [node] = table(java.run("cluster", "list-endpoints"))
    assert [node["ID"], node["HOST"], node["PORT"]] == ["0", "127.0.0.1", str(broker.port)]
    assert [node["RACK"], node["STATE"], node["ENDPOINT_TYPE"]] == ["null", "unfenced", "broker"]


@pytest.mark.slow
def test_features_are_those_of_kafka_4_4(java):
    levels = features(java)
    assert levels["metadata.version"].startswith("4.4-IV")
    assert [levels["group.version"], levels["share.version"], levels["transaction.version"]] == ["1", "1", "2"]


@pytest.mark.slow
def test_a_downgrade_is_refused(java):
    before = features(java)
    refused = java.run("features", "downgrade", "--feature", "metadata.version=7", status=1)
    assert refused.stdout.startswith("Could not downgrade metadata.version to 7. ")
    assert features(java) == before


def test_quorum_status(java, kcat):
    status = dict(re.findall(r"(?m)^(\w+):\s+(.*)$", java.run("metadata-quorum", "describe", "--status").stdout))
    assert status["ClusterId"] == cluster_id(kcat)
    assert [status["LeaderId"], status["MaxFollowerLag"], status["CurrentObservers"]] == ["0", "0", "[]"]
    assert re.findall(r'"id": (\d+)', status["CurrentVoters"]) == ["0"]
    assert int(status["HighWatermark"]) >= 0


@pytest.mark.slow
def test_quorum_replication(java):
    [node] = table(java.run("metadata-quorum", "describe", "--replication"))
    assert [node["NodeId"], node["Lag"], node["Status"]] == ["0", "0", "Leader"]


@pytest.mark.slow
def test_broker_api_versions(java):
    shown = java.run("broker-api-versions").stdout
    assert shown.startswith(f"{java.address} (id: 0 rack: null isFenced: false) -> (")
    usable = dict(re.findall(r"(\w+)\(\d+\): [\d to]+ \[usable: (\d+)\]", shown))
    assert usable.items() >= {"Produce": "13", "Metadata": "13", "DescribeLogDirs": "5", "DescribeQuorum": "2"}.items()


@pytest.mark.slow
@pytest.mark.parametrize(
    "action",
    [["--list"], ["--add", "--allow-principal", "User:alice"], ["--remove", "--force"]],
    ids=["list", "add", "remove"],
)
def test_acls_need_an_authorizer(java, action):
    refused = java.run("acls", *action, "--topic", "orders", status=1)
    assert "SecurityDisabledException" in refused.stdout + refused.stderr
