"""The key stores and trust stores that openssl and keytool make."""

import re

import pytest

from harness.access import Access
from harness.certificates import KEY_KINDS, joined, openssl
from harness.java import QUICK_START
from harness.process import run

pytestmark = pytest.mark.slow

PASSWORD = "store-secret"


@pytest.fixture
def start(own_broker, authority):
    """Starts the broker with mutual TLS. Unless the settings say otherwise, it has the authority as PEM to trust."""
    trust = {"ssl.truststore.type": "PEM", "ssl.truststore.location": authority.certificate}
    listener = {**own_broker.listeners({"SSL": "SSL"}), "ssl.client.auth": "required"}
    return lambda settings: own_broker.start(listener | trust | settings)


@pytest.fixture
def client(own_broker, address, authority):
    """It trusts the root alone."""
    return Access(f"127.0.0.1:{own_broker.spare_ports[0]}", authority.certificate, authority.issue("/CN=app")).kcat()


def round_trip(client):
    client.produce("songs", ["hello"])
    return client.values("songs")


def store(role, kind, path):
    settings = {f"ssl.{role}.type": kind, f"ssl.{role}.location": path}
    return settings if kind == "PEM" else settings | {f"ssl.{role}.password": PASSWORD}


def keytool_stores(authority, folder, kind, algorithm):
    """By the steps in Kafka's documentation."""

    def keytool(path, *arguments):
        opened = ["-keystore", path, "-storetype", kind, "-storepass", PASSWORD, "-keypass", PASSWORD]
        run(["keytool", *(f"-J{option}" for option in QUICK_START), "-noprompt", *arguments, *opened])

    keys, trusted = folder / f"keys.{kind.lower()}", folder / f"trusted.{kind.lower()}"
    keytool(keys, "-genkeypair", "-alias", "broker", "-keyalg", algorithm, "-dname", "CN=broker")
    keytool(keys, "-certreq", "-alias", "broker", "-file", folder / "request.pem")
    authority.sign(folder / "request.pem", folder / "signed.pem")
    for path in (keys, trusted):
        keytool(path, "-importcert", "-alias", "root", "-file", authority.certificate)
    keytool(keys, "-importcert", "-alias", "broker", "-file", folder / "signed.pem")
    return {"keystore": keys, "truststore": trusted}


@pytest.mark.parametrize("kind", KEY_KINDS)
@pytest.mark.kbroker_only
def test_a_key_and_a_certificate_in_two_files(kind, authority, start, client):
    broker = authority.issue("/CN=broker", kind)
    start({"ssl.keystore.key": broker.key, "ssl.keystore.certificate.chain": broker.certificate})
    assert round_trip(client) == ["hello"]


@pytest.mark.parametrize("kind", ["rsa", "p256"])
@pytest.mark.parametrize(
    "encryption",
    [
        # Kafka on Java 17 cannot read openssl's default.
        pytest.param([], id="default", marks=pytest.mark.kbroker_only),
        pytest.param(["-v1", "PBE-SHA1-3DES"], id="3des"),
    ],
)
def test_an_encrypted_pkcs8_key(kind, encryption, authority, start, client, tmp_path):
    broker, key = authority.issue("/CN=broker", kind), tmp_path / "encrypted.pem"
    openssl("pkcs8", "-topk8", *encryption, "-in", broker.key, "-passout", f"pass:{PASSWORD}", "-out", key)
    both = joined(tmp_path / "both.pem", key, broker.certificate)
    start(store("keystore", "PEM", both) | {"ssl.key.password": PASSWORD})
    assert round_trip(client) == ["hello"]


def test_a_pem_chain_with_an_intermediate(authority, start, client, tmp_path):
    intermediate = authority.intermediate()
    broker = intermediate.issue("/CN=broker")
    chain = joined(tmp_path / "chain.pem", broker.key, broker.certificate, intermediate.certificate)
    start(store("keystore", "PEM", chain))
    assert round_trip(client) == ["hello"]


@pytest.mark.parametrize("kind", ["rsa", "p256"])
@pytest.mark.parametrize("options", [[], ["-legacy"]], ids=["default", "legacy"])
def test_pkcs12_from_openssl_with_an_intermediate(kind, options, authority, start, client, tmp_path):
    intermediate, keys = authority.intermediate(), tmp_path / "keys.p12"
    broker = intermediate.issue("/CN=broker", kind)
    parts = ["-inkey", broker.key, "-in", broker.certificate, "-certfile", intermediate.certificate]
    openssl("pkcs12", "-export", *options, *parts, "-passout", f"pass:{PASSWORD}", "-out", keys)
    start(store("keystore", "PKCS12", keys))
    assert round_trip(client) == ["hello"]


@pytest.mark.parametrize("algorithm", ["RSA", "EC"])
def test_pkcs12_from_keytool(algorithm, authority, start, client, tmp_path):
    made = keytool_stores(authority, tmp_path, "PKCS12", algorithm)
    start(store("keystore", "PKCS12", made["keystore"]) | store("truststore", "PKCS12", made["truststore"]))
    assert round_trip(client) == ["hello"]


@pytest.mark.kbroker_only
def test_the_error_for_jks_gives_the_command_that_converts_it(own_broker, authority, start, client, tmp_path):
    made = keytool_stores(authority, tmp_path, "JKS", "RSA")
    settings = store("keystore", "JKS", made["keystore"]) | store("truststore", "JKS", made["truststore"])
    for role, path in made.items():
        with pytest.raises(AssertionError, match=f"{path.name} is a JKS store"):
            start(settings)
        command = re.search(r"convert it with: (keytool .*)", own_broker.output())[1]
        # It asks for the new password twice, and then for the old one.
        run(["sh", "-c", command], stdin=f"{PASSWORD}\n" * 3)
        settings |= store(role, "PKCS12", path.with_suffix(".p12"))
    start(settings)
    assert round_trip(client) == ["hello"]
