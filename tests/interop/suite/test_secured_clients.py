"""Four clients write and read over TLS, mutual TLS, PLAIN and SCRAM, and are refused where they should be."""

import re

import pytest

from harness.certificates import Authority
from harness.clients import CONFLUENT_KAFKA, JAVA, KCAT, OLD_KAFKA_PYTHON
from harness.secured import MECHANISMS

CLIENTS = [JAVA, KCAT, CONFLUENT_KAFKA, OLD_KAFKA_PYTHON]
WAYS = ["tls", "mutual-tls", *MECHANISMS, *(f"{mechanism}-without-tls" for mechanism in MECHANISMS)]
QUICK_WITH_JAVA = {"mutual-tls", "PLAIN", "SCRAM-SHA-512", "expired"}
# Many TLS records, and more than the broker encrypts in one step.
LINES = [f"{n:03} {'la' * 1000}" for n in range(200)]

BAD_LOGIN = {
    JAVA: "SaslAuthenticationException: Authentication failed",
    KCAT: "SASL authentication error: Authentication failed",
    CONFLUENT_KAFKA: "SASL authentication error: Authentication failed",
    # After SaslHandshake v0 a broker can only hang up.
    OLD_KAFKA_PYTHON: r"in _try_authenticate_\w+\n.*_recv_bytes_blocking",
}
BAD_CERTIFICATE = {
    JAVA: "SslAuthenticationException",
    KCAT: "SSL alert number",
    CONFLUENT_KAFKA: "SSL alert number",
    OLD_KAFKA_PYTHON: r"SSL: \w+_ALERT_",
}
NO_RIGHT = r"(Topic|Group|Cluster) ?[aA]uthorization"


def cases(variants):
    def case(client, variant):
        marks = [] if client is KCAT or (client is JAVA and variant in QUICK_WITH_JAVA) else [pytest.mark.slow]
        if client is KCAT and variant.startswith("SCRAM"):  # Kafka refuses the doubled nonce of its librdkafka
            marks.append(pytest.mark.kbroker_only)
        return pytest.param(client, variant, id=f"{client.name}-{variant}", marks=marks)

    return [case(client, variant) for client in CLIENTS for variant in variants]


@pytest.fixture(scope="module", autouse=True)
def alice(secured):
    """She has every mechanism and may write and read. Bob may do nothing."""
    for mechanism in MECHANISMS[1:]:
        secured.add_scram_user(mechanism, "alice")
    secured.allow_records("alice", "CN=alice")


@pytest.fixture(scope="module")
def bad_certificates(authority, tmp_path_factory):
    foreign = Authority.create(tmp_path_factory.mktemp("foreign"))
    return {"expired": authority.issue_expired("/CN=alice"), "foreign": foreign.issue("/CN=alice"), "missing": None}


def access(secured, way, user):
    if way == "tls":
        return secured.tls()
    if way == "mutual-tls":
        return secured.mutual_tls(secured.authority.issue(f"/CN={user}"))
    return secured.sasl(way.removesuffix("-without-tls"), user, tls=way in MECHANISMS)


def refused_write(driver, kcat, topic):
    """What the client says as it fails to add to a topic."""
    kcat.produce(topic, ["private"])
    refused = driver.produce(topic, ["intruding"], status=1)
    assert kcat.values(topic) == ["private"]
    return refused.stderr


@pytest.mark.parametrize(("client", "way"), cases(WAYS))
def test_writes_and_reads(client, way, secured, kcat, topic):
    driver = access(secured, way, "alice").driver(client)
    driver.produce(topic, LINES)
    assert kcat.values(topic) == LINES
    assert driver.consume(topic, topic, len(LINES)) == LINES


@pytest.mark.parametrize(("client", "mechanism"), cases(MECHANISMS))
def test_a_wrong_password_is_refused(client, mechanism, secured, kcat, topic):
    driver = secured.sasl(mechanism, "alice", "guessed").driver(client)
    assert re.search(BAD_LOGIN[client], refused_write(driver, kcat, topic))


@pytest.mark.parametrize(("client", "flaw"), cases(["expired", "foreign", "missing"]))
def test_a_bad_certificate_is_refused(client, flaw, bad_certificates, secured, kcat, topic):
    driver = secured.mutual_tls(bad_certificates[flaw]).driver(client)
    assert re.search(BAD_CERTIFICATE[client], refused_write(driver, kcat, topic))


@pytest.mark.parametrize(("client", "way"), cases(["mutual-tls", "PLAIN-without-tls"]))
def test_without_an_acl_nothing_is_written_or_read(client, way, secured, java, kcat, topic):
    if client is OLD_KAFKA_PYTHON:  # it drops a Metadata reply whose one topic has an error, and asks again for ever
        bob = ["--allow-principal", "User:bob", "--allow-principal", "User:CN=bob"]
        java.run("acls", "--add", *bob, "--operation", "Describe", "--topic", topic)
    driver = access(secured, way, "bob").driver(client)
    assert re.search(NO_RIGHT, refused_write(driver, kcat, topic))
    refused = driver.run("consume", topic, topic, "1", status=1)
    assert re.search(NO_RIGHT, refused.stderr)
    assert refused.stdout == ""
