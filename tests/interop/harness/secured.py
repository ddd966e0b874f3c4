"""A broker with ACLs and a listener for each way in."""

from pathlib import Path

from harness.access import Access, Login, jaas
from harness.broker import Broker, Settings
from harness.certificates import Authority, Identity
from harness.java import Java

MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
LISTENERS = {"TLS": "SSL", "MUTUAL": "SSL", "SASL_SSL": "SASL_SSL", "SASL_PLAINTEXT": "SASL_PLAINTEXT"}
PLAIN_USERS = ("alice", "bob")


def password_of(user: str) -> str:
    return f"{user}-secret"


class Secured(Broker):
    """Whoever has no name is a super user, so the usual address serves to set things up and to look at them.

    At first nobody else has any right, and the only users are PLAIN_USERS.
    """

    def __init__(self, folder: Path, authority: Authority) -> None:
        super().__init__(folder)
        self.authority = authority
        modules = {name: jaas(name) for name in MECHANISMS}
        modules["PLAIN"] = jaas("PLAIN", **{f"user_{user}": password_of(user) for user in PLAIN_USERS})
        self.settings = {
            **self.settings,
            **self.listeners(LISTENERS),
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": str(authority.issue("/CN=broker").in_one_file()),
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": str(authority.certificate),
            "listener.name.mutual.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": ",".join(MECHANISMS),
            **_jaas_settings("sasl_ssl", modules),
            **_jaas_settings("sasl_plaintext", modules),
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
            "group.initial.rebalance.delay.ms": 0,
            "offsets.topic.num.partitions": 1,
        }

    def tls(self) -> Access:
        return Access(self._address_of("TLS"), self.authority.certificate)

    def mutual_tls(self, identity: Identity | None) -> Access:
        return Access(self._address_of("MUTUAL"), self.authority.certificate, identity)

    def sasl(self, mechanism: str, user: str, password: str | None = None, tls: bool = True) -> Access:
        login = Login(mechanism, user, password or password_of(user))
        if tls:
            return Access(self._address_of("SASL_SSL"), self.authority.certificate, login=login)
        return Access(self._address_of("SASL_PLAINTEXT"), login=login)

    def add_scram_user(self, mechanism: str, user: str) -> None:
        credential = f"{mechanism}=[password={password_of(user)}]"
        Java(self.address).run("configs", "--alter", "--user", user, "--add-config", credential)

    def allow_records(self, *users: str) -> None:
        """Lets them write and read every topic, which they may create, in every group."""
        principals = [word for user in users for word in ("--allow-principal", f"User:{user}")]
        Java(self.address).run("acls", "--add", *principals, "--producer", "--consumer", "--topic", "*", "--group", "*")

    def _address_of(self, listener: str) -> str:
        return f"127.0.0.1:{self.spare_ports[list(LISTENERS).index(listener)]}"


def _jaas_settings(listener: str, modules: Settings) -> Settings:
    return {f"listener.name.{listener}.{name.lower()}.sasl.jaas.config": module for name, module in modules.items()}
