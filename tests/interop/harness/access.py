"""How a client gets into a secured listener, in the setting names of each client."""

from dataclasses import dataclass
from pathlib import Path

from harness.broker import Settings
from harness.certificates import Identity
from harness.clients import CONFLUENT_KAFKA, JAVA, KCAT, OLD_KAFKA_PYTHON, Client, Driver
from harness.java import repeated
from harness.kcat import Kcat


def jaas(mechanism: str, **options: str) -> str:
    module = "plain.PlainLoginModule" if mechanism == "PLAIN" else "scram.ScramLoginModule"
    listed = "".join(f' {key}="{value}"' for key, value in options.items())
    return f"org.apache.kafka.common.security.{module} required{listed};"


@dataclass(frozen=True)
class Login:
    mechanism: str
    user: str
    password: str


@dataclass(frozen=True)
class Access:
    address: str
    trusted: Path | None = None  # without it there is no TLS
    identity: Identity | None = None
    login: Login | None = None

    @property
    def protocol(self) -> str:
        return ("SASL_" if self.login else "") + ("SSL" if self.trusted else "PLAINTEXT")

    def driver(self, client: Client) -> Driver:
        spellings = {
            JAVA: self.for_java,
            KCAT: self.for_librdkafka,
            CONFLUENT_KAFKA: self.for_librdkafka,
            OLD_KAFKA_PYTHON: self.for_kafka_python,
        }
        return Driver(client, self.address, spellings[client]())

    def kcat(self) -> Kcat:
        return Kcat(self.address, tuple(repeated("-X", self.for_librdkafka())))

    def for_java(self) -> Settings:
        settings = {"security.protocol": self.protocol}
        if self.trusted:
            settings |= {"ssl.truststore.type": "PEM", "ssl.truststore.location": str(self.trusted)}
        if self.identity:
            settings |= {"ssl.keystore.type": "PEM", "ssl.keystore.location": str(self.identity.in_one_file())}
        if login := self.login:
            module = jaas(login.mechanism, username=login.user, password=login.password)
            settings |= {"sasl.mechanism": login.mechanism, "sasl.jaas.config": module}
        return settings

    def for_librdkafka(self) -> Settings:
        tls = "ssl.ca.location ssl.certificate.location ssl.key.location"
        return self._named(f"security.protocol {tls} sasl.mechanism sasl.username sasl.password")

    def for_kafka_python(self) -> Settings:
        tls = "ssl_cafile ssl_certfile ssl_keyfile"
        return self._named(f"security_protocol {tls} sasl_mechanism sasl_plain_username sasl_plain_password")

    def _named(self, names: str) -> Settings:
        identity = [self.identity.certificate, self.identity.key] if self.identity else [None] * 2
        login = [self.login.mechanism, self.login.user, self.login.password] if self.login else [None] * 3
        values = [self.protocol, self.trusted, *identity, *login]
        return {name: str(value) for name, value in zip(names.split(), values, strict=True) if value}
