"""Kafka's stock command-line tools, and through them the Java client."""

import os
import re
import subprocess
from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from harness.broker import Settings
from harness.kcat import Kcat
from harness.process import INTEROP, Command, Outcome, background, run, until

# A tool lives for a second or two, and starts sooner without the optimising compiler and a concurrent collector.
QUICK_START = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
ENVIRONMENT = {"KAFKA_OPTS": " ".join(QUICK_START), **os.environ}
# These take the address before their subcommand.
SERVER_FIRST = {"features", "metadata-quorum", "transactions"}


@cache
def kafka_home() -> Path:
    return Path(run([INTEROP / "tools" / "apache-kafka", "home"]).stdout.strip())


def script(tool: str) -> Path:
    """The path of kafka-<tool>.sh."""
    return kafka_home() / "bin" / f"kafka-{tool}.sh"


def repeated(option: str, settings: Settings | None) -> list[str]:
    """The option before each key=value, as the tools take their settings."""
    return [word for key, value in (settings or {}).items() for word in (option, f"{key}={value}")]


def properties_file(path: Path, settings: Settings) -> Path:
    path.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    return path


@dataclass(frozen=True)
class Java:
    address: str

    def run(self, tool: str, *arguments: str | Path, stdin: str = "", status: int = 0) -> Outcome:
        return run(self._command(tool, arguments), stdin=stdin, status=status, env=ENVIRONMENT)

    def background(
        self, tool: str, *arguments: str | Path, output: Path
    ) -> AbstractContextManager[subprocess.Popen[bytes]]:
        return background(self._command(tool, arguments), output, ENVIRONMENT)

    def create_topic(self, topic: str, partitions: int = 1, config: Settings | None = None) -> Outcome:
        """Returns once the topic shows, which on Apache Kafka is some time after its creation is answered."""
        shape = ["--partitions", str(partitions), *repeated("--config", config)]
        created = self.run("topics", "--create", "--topic", topic, *shape)
        until(Kcat(self.address).topics, lambda seen: seen.get(topic) == partitions)
        return created

    def produce(self, topic: str, lines: Iterable[str], *options: str, config: Settings | None = None) -> Outcome:
        stdin = "".join(f"{line}\n" for line in lines)
        settings = repeated("--command-property", config)
        return self.run("console-producer", "--topic", topic, *settings, *options, stdin=stdin)

    def consume(self, topic: str, count: int, *options: str, partition: int = 0, offset: str = "earliest") -> list[str]:
        """From one partition, outside any group."""
        source = ["--topic", topic, "--partition", str(partition), "--offset", offset]
        return self.run("console-consumer", *source, "--max-messages", str(count), *options).lines

    def _command(self, tool: str, arguments: Command) -> Command:
        server = ["--bootstrap-server", self.address]
        return [script(tool), *server, *arguments] if tool in SERVER_FIRST else [script(tool), *arguments, *server]


def table(outcome: Outcome) -> list[dict[str, str]]:
    """The rows of a table that a tool printed. A cell starts where its heading does."""
    header, *rows = filter(str.strip, outcome.lines)
    columns = list(re.finditer(r"\S+(?: \(ID\))?", header))
    ends = [column.start() for column in columns[1:]] + [None]
    return [{c[0]: row[c.start() : end].strip() for c, end in zip(columns, ends, strict=True)} for row in rows]


def dump_log(files: Iterable[Path], *options: str) -> Outcome:
    return run([script("dump-log"), "--files", ",".join(map(str, files)), *options], env=ENVIRONMENT)


def stored_batches(segments: Iterable[Path]) -> list[dict[str, str]]:
    """The fields of each batch, as kafka-dump-log.sh names them."""
    lines = dump_log(segments).lines
    return [dict(re.findall(r"(\w+): (\S+)", line)) for line in lines if line.startswith("baseOffset: ")]
