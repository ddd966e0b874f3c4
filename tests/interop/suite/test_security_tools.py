"""What kafka-acls.sh and kafka-configs.sh change on a secured broker, as a client then finds it."""

import time

import pytest

from harness.clients import JAVA
from harness.process import until
from harness.secured import MECHANISMS

pytestmark = pytest.mark.slow

BYTES_PER_SECOND = 20_000
# Sixteen seconds' worth, of which either broker lets ten or eleven through at once.
LINES = [f"{n:03} {'x' * 995}" for n in range(16 * BYTES_PER_SECOND // 1000)]
LEAST_DELAY_S = 3
SMALL_REQUESTS = ["-X", "batch.num.messages=10", "-X", "max.partition.fetch.bytes=11000"]


def listed(java, topic):
    return sorted(line.strip() for line in java.run("acls", "--list", "--topic", topic).lines if "principal=" in line)


def entry(operation, permission):
    return f"(principal=User:bob, host=*, operation={operation}, permissionType={permission})"


def seconds(work):
    started = time.monotonic()
    work()
    return time.monotonic() - started


def test_acls_are_added_listed_and_removed(secured, java, kcat, topic):
    def change(action, effect, *operations):
        rights = [word for operation in operations for word in ("--operation", operation)]
        java.run("acls", action, "--force", f"--{effect}-principal", "User:bob", *rights, "--topic", topic)

    bob = secured.sasl("PLAIN", "bob").kcat()
    kcat.produce(topic, ["first"])
    assert topic not in bob.topics()

    change("--add", "allow", "Read", "Write")
    assert listed(java, topic) == [entry("READ", "ALLOW"), entry("WRITE", "ALLOW")]
    bob.produce(topic, ["second"])

    change("--add", "deny", "Write")
    assert listed(java, topic) == [entry("READ", "ALLOW"), entry("WRITE", "ALLOW"), entry("WRITE", "DENY")]
    assert "Topic authorization failed" in bob.produce(topic, ["third"], status=1).stderr
    assert bob.values(topic) == ["first", "second"]

    change("--remove", "allow", "Read", "Write")
    assert listed(java, topic) == [entry("WRITE", "DENY")]
    assert topic not in bob.topics()


@pytest.mark.parametrize("mechanism", MECHANISMS[1:])
def test_a_scram_user_logs_in_until_deleted(mechanism, secured, java, kcat, topic):
    user = ["--entity-type", "users", "--entity-name", topic]
    driver = secured.sasl(mechanism, topic, "chosen").driver(JAVA)
    java.run("configs", "--alter", *user, "--add-config", f"{mechanism}=[iterations=8192,password=chosen]")
    secured.allow_records(topic)
    driver.produce(topic, ["in"])

    java.run("configs", "--alter", *user, "--delete-config", mechanism)
    assert "SaslAuthenticationException" in driver.produce(topic, ["out"], status=1).stderr
    assert kcat.values(topic) == ["in"]


@pytest.mark.parametrize("quota", ["producer_byte_rate", "consumer_byte_rate"])
def test_a_quota_slows_its_user_and_no_other(quota, secured, java, kcat, topic):
    def transfer(client):
        if quota == "producer_byte_rate":
            client.produce(topic, LINES, *SMALL_REQUESTS)
        else:
            assert client.values(topic, *SMALL_REQUESTS) == LINES

    user, alice = ["--user", "alice"], secured.sasl("PLAIN", "alice").kcat()
    secured.allow_records("alice")
    kcat.produce(topic, LINES, *SMALL_REQUESTS)
    java.run("configs", "--alter", *user, "--add-config", f"{quota}={BYTES_PER_SECOND}")
    until(lambda: java.run("configs", "--describe", *user).stdout, lambda seen: f"{quota}={BYTES_PER_SECOND}" in seen)
    assert seconds(lambda: transfer(alice)) > LEAST_DELAY_S > seconds(lambda: transfer(kcat))

    java.run("configs", "--alter", *user, "--delete-config", quota)
    assert seconds(lambda: transfer(alice)) < LEAST_DELAY_S
