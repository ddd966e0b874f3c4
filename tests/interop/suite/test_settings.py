"""Broker settings that change what clients see."""

import pytest

from harness.java import Java
from harness.kcat import Kcat


def test_each_listener_answers_with_its_own_advertised_address(own_broker, topic):
    outside, forwarded = own_broker.spare_ports[:2]
    own_broker.start(
        {
            "listeners": f"INSIDE://{own_broker.address},OUTSIDE://127.0.0.1:{outside},"
            f"FORWARDED://127.0.0.1:{forwarded},CONTROLLER://127.0.0.1:{own_broker.controller_port}",
            "advertised.listeners": f"INSIDE://{own_broker.address},OUTSIDE://localhost:{outside},"
            f"FORWARDED://127.0.0.1:{outside}",
            "listener.security.protocol.map": "INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,FORWARDED:PLAINTEXT,"
            "CONTROLLER:PLAINTEXT",
            "controller.listener.names": "CONTROLLER",
            "inter.broker.listener.name": "INSIDE",
        }
    )
    advertised = {
        own_broker.port: own_broker.address,
        outside: f"localhost:{outside}",
        forwarded: f"127.0.0.1:{outside}",
    }
    for port, expected in advertised.items():
        assert Kcat(f"127.0.0.1:{port}").metadata()["brokers"] == [{"id": 0, "name": expected}]

    Java(f"localhost:{outside}").produce(topic, ["from outside"])
    assert Kcat(own_broker.address).values(topic) == ["from outside"]


@pytest.mark.slow
def test_creation_on_first_use_and_deletion_can_be_disabled(own_broker, java, kcat, topic):
    own_broker.start({"auto.create.topics.enable": "false", "delete.topic.enable": "false"})
    refused = kcat.produce("absent", ["x"], "-X", "topic.metadata.propagation.max.ms=10", status=1)
    assert "Broker: Unknown topic or partition" in refused.stderr

    java.create_topic(topic)
    assert java.run("topics", "--delete", "--topic", topic, status=1).lines == [
        "Error while executing topic command : Topic deletion is disabled."
    ]
    assert kcat.topics() == {topic: 1}


@pytest.mark.slow
def test_topics_inherit_the_brokers_log_settings(own_broker, kcat, topic):
    own_broker.start({"message.max.bytes": 2000, "log.message.timestamp.type": "LogAppendTime"})
    kcat.produce(topic, ["small"])
    assert "Broker: Message size too large" in kcat.produce(topic, ["x" * 2000], status=1).stderr
    assert [(record.value, record.timestamp_type) for record in kcat.consume(topic)] == [("small", "logappend")]
