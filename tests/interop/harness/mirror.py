"""A kbroker that follows another broker."""

import os
import re
import urllib.request
from pathlib import Path

from harness.access import Access
from harness.broker import Broker, Settings
from harness.kcat import LATEST, Kcat
from harness.process import Outcome, run, until


class Mirror(Broker):
    """Create it while its source runs, or the two may be given the same ports."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.kcat = Kcat(self.address)
        self.url = f"http://127.0.0.1:{self.spare_ports[0]}/"
        self.settings = {
            "http.listener": self.url,
            "mirror.refresh.interval.ms": 100,
            "group.initial.rebalance.delay.ms": 0,
            # So that every gap in the copy is one of the source's.
            "log.cleaner.enable": "false",
        }

    def follow(self, source: Access, settings: Settings | None = None) -> None:
        client = {"bootstrap.servers": source.address, **source.for_java()}
        self.start({**{f"mirror.{key}": value for key, value in client.items()}, **(settings or {})})

    def take_over(self) -> None:
        self.stop()
        self.settings = {key: value for key, value in self.settings.items() if not key.startswith("mirror.")}
        self.start()

    def command(self, name: str) -> Outcome:
        """Runs `kbroker mirror` with this subcommand, which must succeed."""
        return run([os.environ["KBROKER"], "mirror", name, "--config", self.folder / "broker.toml"])

    def end(self, topic: str, partition: int = 0) -> int:
        """Waits for the partition to show. Open transactions count."""
        until(self.kcat.topics, lambda seen: seen.get(topic, 0) > partition)
        return end_offset(self.address, topic, partition)

    def await_copy(self, source: str, topic: str, partition: int = 0) -> None:
        """Until the copy ends where the source does, to which nobody may be writing."""
        until(
            lambda: (self.end(topic, partition), end_offset(source, topic, partition)), lambda ends: ends[0] == ends[1]
        )

    def metric(self, name: str) -> float | None:
        """The name includes the labels."""
        with urllib.request.urlopen(f"{self.url}metrics") as reply:
            found = re.search(rf"^{re.escape(name)} (\S+)$", reply.read().decode(), re.MULTILINE)
        return float(found[1]) if found else None

    def await_metric(self, name: str, value: float) -> None:
        until(lambda: self.metric(name), lambda seen: seen == value)

    def await_log(self, pattern: str) -> None:
        until(self.output, lambda log: re.search(pattern, log))


def end_offset(address: str, topic: str, partition: int = 0) -> int:
    return Kcat(address, ("-X", "isolation.level=read_uncommitted")).offset(topic, LATEST, partition)
