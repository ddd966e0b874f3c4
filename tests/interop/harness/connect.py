"""A Kafka Connect worker: connect-distributed.sh with the connectors in ../programs, and its REST API."""

import contextlib
import http.client
import json
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness.broker import Broker, Settings
from harness.java import ENVIRONMENT, kafka_home, properties_file
from harness.process import PATIENCE_S, background, until
from harness.programs import compile_java
from harness.replica_set import ReplicaSet

CONNECTORS = {"NumberSource": "source.SourceConnector", "PrintingSink": "sink.SinkConnector"}
STORES = ("config", "offset", "status")
SETTINGS: Settings = {
    "group.id": "connect",
    "key.converter": "org.apache.kafka.connect.storage.StringConverter",
    "value.converter": "org.apache.kafka.connect.storage.StringConverter",
    "exactly.once.source.support": "enabled",
    "consumer.isolation.level": "read_committed",
    **{f"{store}.storage.topic": f"connect-{store}" for store in STORES},
    # The defaults would spend seconds on scanning jars, and minutes on waiting for a worker that has left.
    "plugin.discovery": "service_load",
    "scheduled.rebalance.max.delay.ms": 0,
}


class Worker:
    def __init__(self, broker: Broker | ReplicaSet, folder: Path, replication_factor: int = 1) -> None:
        self.port = broker.spare_ports[0]
        _install_connectors(folder / "plugins" / "connectors")
        places = {
            "bootstrap.servers": broker.address,
            "listeners": f"http://127.0.0.1:{self.port}",
            "plugin.path": str(folder / "plugins"),
        }
        factors = {f"{store}.storage.replication.factor": replication_factor for store in STORES}
        self.properties = properties_file(folder / "worker.properties", {**SETTINGS, **places, **factors})

    @contextlib.contextmanager
    def running(self, output: Path) -> Iterator[subprocess.Popen[bytes]]:
        """Enters the block once the worker is in its group."""
        with background([kafka_home() / "bin" / "connect-distributed.sh", self.properties], output, ENVIRONMENT) as jvm:
            until(lambda: jvm.poll() is not None or self._is_healthy())
            assert jvm.poll() is None, "the worker has exited"
            yield jvm

    def create(self, connector: str, settings: Settings) -> None:
        """The connector is named after its class."""
        status, answer = self._ask("PUT", f"/connectors/{connector}/config", {"connector.class": connector, **settings})
        assert status == http.client.CREATED, answer

    def task_states(self) -> dict[str, list[str]]:
        _, found = self._ask("GET", "/connectors?expand=status")
        return {name: [task["state"] for task in item["status"]["tasks"]] for name, item in found.items()}

    def _is_healthy(self) -> bool:
        try:
            return self._ask("GET", "/health")[0] == http.client.OK
        except (ConnectionError, json.JSONDecodeError):  # a starting worker answers in HTML, or not at all
            return False

    def _ask(self, method: str, path: str, body: Settings | None = None) -> tuple[int, Any]:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE_S)) as connection:
            connection.request(method, path, json.dumps(body) if body else None, {"Content-Type": "application/json"})
            response = connection.getresponse()
            return response.status, json.load(response)


def _install_connectors(plugin: Path) -> None:
    services = plugin / "META-INF" / "services"
    services.mkdir(parents=True)
    for connector, kind in CONNECTORS.items():
        (services / f"org.apache.kafka.connect.{kind}").write_text(f"{connector}\n")
    compile_java(plugin, *(f"{connector}.java" for connector in CONNECTORS))
