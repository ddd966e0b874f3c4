"""The broker under test: kbroker, or Apache Kafka when BROKER=apache."""

import os
import random
import socket
from collections.abc import Mapping
from pathlib import Path

from harness.process import INTEROP, run

Settings = Mapping[str, str | int]

IS_APACHE = os.environ.get("BROKER") == "apache"
PORTS_PER_BROKER = 6
FIRST_PORTS = range(22200, 22296, PORTS_PER_BROKER)
# Kafka would otherwise wait half a minute before it first applies retention.
BASE_SETTINGS: Settings = {"log.initial.task.delay.ms": 0} if IS_APACHE else {}


class Broker:
    """Owns a folder and six ports: one for clients, one for Kafka's controller, four for further listeners."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.port = free_ports()
        self.controller_port = self.port + 1
        self.spare_ports = range(self.port + 2, self.port + PORTS_PER_BROKER)
        self.address = f"127.0.0.1:{self.port}"
        self.settings: Settings = BASE_SETTINGS

    def start(self, settings: Settings | None = None) -> None:
        """Returns once the broker serves. Data and settings of an earlier start are kept."""
        self.settings = {**self.settings, **(settings or {})}
        self._control("start", str(self.port), *(f"{key}={value}" for key, value in self.settings.items()))

    def listeners(self, protocols: Mapping[str, str]) -> Settings:
        """The settings for further listeners, given by name. They take the spare ports in order."""
        ports = dict(zip(protocols, self.spare_ports, strict=False))
        # The usual one is opened last, since a start waits for it alone.
        ports |= {"CONTROLLER": self.controller_port, "PLAINTEXT": self.port}
        protocols = {**protocols, "CONTROLLER": "PLAINTEXT", "PLAINTEXT": "PLAINTEXT"}
        return {
            "listeners": ",".join(f"{name}://127.0.0.1:{ports[name]}" for name in protocols),
            "listener.security.protocol.map": ",".join(f"{name}:{protocol}" for name, protocol in protocols.items()),
            "controller.listener.names": "CONTROLLER",
        }

    def stop(self) -> None:
        """SIGTERM, and wait for the exit."""
        self._control("stop")

    def kill(self) -> None:
        """SIGKILL, and wait for the exit."""
        if (self.folder / "pid").exists():
            self._control("kill")

    def is_listening(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def files(self, topic: str, suffix: str = ".log", partition: int = 0) -> list[Path]:
        """One file for each segment of the partition, oldest first."""
        return sorted((self.folder / "data" / f"{topic}-{partition}").glob(f"*{suffix}"))

    def output(self) -> str:
        """What the broker has logged since its last start."""
        log = self.folder / "server.log"
        return log.read_text(errors="replace") if log.exists() else ""

    def _control(self, action: str, *arguments: str) -> None:
        run([INTEROP / "tools" / "broker", action, self.folder, *arguments], patience_s=120)


def free_ports() -> int:
    # In random order, so that two runs on one machine rarely pick the same ones.
    for first in random.sample(FIRST_PORTS, len(FIRST_PORTS)):
        if all(_is_free(first + n) for n in range(PORTS_PER_BROKER)):
            return first
    raise RuntimeError(f"no free ports from {FIRST_PORTS.start} to {FIRST_PORTS.stop - 1}")


def _is_free(port: int) -> bool:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True
