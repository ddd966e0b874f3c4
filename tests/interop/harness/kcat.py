"""kcat, and through it librdkafka. It starts in milliseconds, so tests also use it to look at a broker."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from harness.process import Outcome, run

LATEST, EARLIEST = -1, -2


@dataclass(frozen=True)
class Record:
    offset: int
    key: str | None
    value: str | None
    headers: list[tuple[str, str | None]]
    timestamp: int
    timestamp_type: str  # "create" or "logappend"

    @staticmethod
    def parse(line: str) -> "Record":
        fields = json.loads(line)
        flat = fields.get("headers", [])
        headers = list(zip(flat[::2], flat[1::2], strict=True))
        return Record(fields["offset"], fields["key"], fields["payload"], headers, fields["ts"], fields["tstype"])


@dataclass(frozen=True)
class Kcat:
    address: str
    options: tuple[str, ...] = ()

    def run(self, *arguments: str, stdin: str = "", status: int = 0) -> Outcome:
        return run(["kcat", "-b", self.address, *self.options, *arguments], stdin=stdin, status=status)

    def metadata(self) -> Any:
        return json.loads(self.run("-L", "-J").stdout)

    def topics(self) -> dict[str, int]:
        """Each topic, with the number of its partitions that have a leader."""
        found = self.metadata()["topics"]
        return {topic["topic"]: sum(item["leader"] >= 0 for item in topic["partitions"]) for topic in found}

    def produce(self, topic: str, lines: Iterable[str], *options: str, partition: int = 0, status: int = 0) -> Outcome:
        stdin = "".join(f"{line}\n" for line in lines)
        return self.run("-P", "-t", topic, "-p", str(partition), *options, stdin=stdin, status=status)

    def consume(self, topic: str, *options: str, partition: int = 0) -> list[Record]:
        """Up to the partition's end, with checksums verified."""
        settings = ["-X", "check.crcs=true", "-X", "fetch.wait.max.ms=10"]
        found = self.run("-C", "-t", topic, "-p", str(partition), "-e", "-J", *settings, *options)
        return [Record.parse(line) for line in found.lines]

    def values(self, topic: str, *options: str, partition: int = 0) -> list[str | None]:
        return [record.value for record in self.consume(topic, *options, partition=partition)]

    def offset(self, topic: str, timestamp: int, partition: int = 0) -> int:
        """The first offset at or after a time, EARLIEST or LATEST. Past the last record it is -1."""
        return int(self.run("-Q", "-t", f"{topic}:{partition}:{timestamp}").stdout.split()[-1])
