"""The client libraries under test, each behind its driver in ../clients."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from harness.broker import Settings
from harness.java import QUICK_START, kafka_home
from harness.process import INTEROP, Command, Outcome, run
from harness.segments import CODECS

DRIVERS = INTEROP / "clients"
INSTALL_PATIENCE_S = 600.0


@dataclass(frozen=True)
class Client:
    name: str
    command: Callable[[], Command]  # installs the driver, if need be
    codecs: tuple[str, ...] = CODECS
    has_admin_api: bool = True
    has_consumer_protocol: bool = False


@dataclass(frozen=True)
class Driver:
    client: Client
    address: str
    settings: Settings = field(default_factory=dict)  # in the client's own names

    def create(self, topic: str, partitions: int) -> None:
        self.run("create", topic, str(partitions))

    def configure(self, topic: str, key: str, value: str) -> None:
        self.run("configure", topic, key, value)

    def produce(self, topic: str, lines: Iterable[str], codec: str = "none", status: int = 0) -> Outcome:
        return self.run("produce", topic, codec, stdin="".join(f"{line}\n" for line in lines), status=status)

    def consume(self, topic: str, group: str, count: int, protocol: str = "classic") -> list[str]:
        """Joins the group, reads, commits and leaves."""
        return self.run("consume", topic, group, str(count), *([] if protocol == "classic" else [protocol])).lines

    def run(self, *arguments: str, stdin: str = "", status: int = 0) -> Outcome:
        env = {**os.environ, "CLIENT_SETTINGS": "\n".join(f"{key}={value}" for key, value in self.settings.items())}
        return run([*self.client.command(), self.address, *arguments], stdin=stdin, status=status, env=env)


@cache
def installed(*installer: str | Path) -> Path:
    """Runs the installer once, and gives the folder that it names."""
    return Path(run(installer, patience_s=INSTALL_PATIENCE_S).stdout.strip())


def _java() -> Command:
    classes = f"{installed(DRIVERS / 'install', 'java')}:{kafka_home()}/libs/*"
    return ["java", *QUICK_START, "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", classes, "Driver"]


def _python(script: str, requirements: str = "requirements.txt") -> Command:
    programs = installed(INTEROP / "tools" / "python-env", DRIVERS / "python" / requirements)
    return [programs / "python", DRIVERS / "python" / script]


def _node() -> Command:
    return ["node", installed(DRIVERS / "install", "node") / "driver.js"]


def go_program(program: str, build: str = "go") -> Command:
    return [installed(DRIVERS / "install", build) / program]


JAVA = Client("java", _java, has_consumer_protocol=True)
KCAT = Client("kcat", lambda: [DRIVERS / "kcat"], has_admin_api=False)
CONFLUENT_KAFKA = Client("confluent-kafka", lambda: _python("drive_confluent_kafka.py"), has_consumer_protocol=True)
OLD_KAFKA_PYTHON = Client("kafka-python-2", lambda: _python("drive_kafka_python.py", "requirements-old.txt"))
# By default it speaks as to Kafka 1.0, which had neither zstd nor IncrementalAlterConfigs.
OLD_SARAMA = Client(
    "sarama-1.38",
    lambda: go_program("sarama", "old-sarama"),
    codecs=("none", "gzip", "snappy", "lz4"),
    has_admin_api=False,
)
CLIENTS = [
    JAVA,
    KCAT,
    CONFLUENT_KAFKA,
    Client("kafka-python-3", lambda: _python("drive_kafka_python.py")),
    OLD_KAFKA_PYTHON,
    Client("aiokafka", lambda: _python("drive_aiokafka.py")),
    Client("kafkajs", _node, codecs=("none", "gzip")),
    Client("sarama", lambda: go_program("sarama")),
    OLD_SARAMA,
    Client("kafka-go", lambda: go_program("kafka-go")),
    Client("franz-go", lambda: go_program("franz-go"), has_consumer_protocol=True),
]
