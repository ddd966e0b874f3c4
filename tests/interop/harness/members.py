"""Long-lived members of a group: kafka-verifiable-consumer.sh, and what it reports."""

import json
import subprocess
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.java import Java
from harness.process import PATIENCE_S, until


@dataclass(frozen=True)
class Member:
    process: subprocess.Popen[bytes]
    ledger: Path

    def events(self, *names: str) -> list[Any]:
        whole_lines = self.ledger.read_text().split("\n")[:-1]
        return [event for event in map(json.loads, whole_lines) if event["name"] in names]

    def rebalances(self) -> list[Any]:
        return self.events("partitions_assigned", "partitions_revoked")

    def partitions(self) -> set[int]:
        owned: set[int] = set()
        for event in self.rebalances():
            named = {item["partition"] for item in event["partitions"]}
            owned = owned | named if event["name"] == "partitions_assigned" else owned - named
        return owned

    def values(self) -> list[str]:
        return [event["value"] for event in self.events("record_data")]

    def committed(self) -> dict[int, int]:
        """The last offset that it committed for each partition."""
        commits = [event for event in self.events("offsets_committed") if event["success"]]
        return {item["partition"]: item["offset"] for event in commits for item in event["offsets"]}

    def leave(self) -> None:
        self.process.terminate()
        self.process.wait(PATIENCE_S)


@dataclass(frozen=True)
class Group:
    """Reads the topic of the same name. Its members end with the stack."""

    java: Java
    name: str
    folder: Path
    stack: ExitStack
    members: list[Member] = field(default_factory=list)

    def join(self, protocol: str) -> Member:
        ledger = self.folder / f"member-{len(self.members)}"
        arguments = ["--topic", self.name, "--group-id", self.name, "--group-protocol", protocol, "--verbose"]
        # A consumer that finds no broker forgets its metadata, and a classic leader then rebalances of its own accord.
        config = self.folder / f"{ledger.name}.properties"
        config.write_text("metadata.recovery.strategy=none\n")
        arguments += ["--command-config", str(config)]
        process = self.stack.enter_context(self.java.background("verifiable-consumer", *arguments, output=ledger))
        self.members.append(Member(process, ledger))
        return self.members[-1]

    def await_balance(self, partitions: int) -> None:
        """Returns once the running members own every partition once, in equal shares."""
        running = [member for member in self.members if member.process.poll() is None]

        def balanced(shares: list[set[int]]) -> bool:
            equal = all(len(share) == partitions // len(running) for share in shares)
            return equal and set().union(*shares) == set(range(partitions))

        until(lambda: [member.partitions() for member in running], balanced)

    def values(self) -> list[str]:
        """What its members, past and present, have read."""
        return [value for member in self.members for value in member.values()]
