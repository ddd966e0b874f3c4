"""Three nodes of Apache Kafka, whichever broker is under test."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness.broker import Settings, free_ports
from harness.kcat import Kcat
from harness.process import INTEROP, run, until

NODES = (0, 1, 2)
REPLICATED: Settings = {
    "default.replication.factor": 3,
    "offsets.topic.replication.factor": 3,
    "offsets.topic.num.partitions": 3,
    "transaction.state.log.replication.factor": 3,
    "transaction.state.log.num.partitions": 3,
}


class Cluster:
    """Node 0 is also the only controller, and stays up. The other two may be stopped, even both at once."""

    def __init__(self, folder: Path, settings: Settings) -> None:
        self.folder = folder
        self.settings = {**REPLICATED, **settings}
        first = free_ports()
        self.controller_port = first + 1
        self.ports = (first, first + 2, first + 3)
        self.address = f"127.0.0.1:{first}"

    def start(self, *nodes: int) -> None:
        """Side by side, and by default all. Returns once they serve."""
        with ThreadPoolExecutor() as pool:
            list(pool.map(self._start, nodes or NODES))

    def stop(self, node: int) -> None:
        """SIGTERM, on which a node hands its partitions over before it exits."""
        run([INTEROP / "tools" / "broker", "stop", self.folder / str(node)], patience_s=120)

    def kill(self) -> None:
        """SIGKILL for all, and wait for their exits."""
        for pid_file in self.folder.glob("*/pid"):
            run([INTEROP / "tools" / "broker", "kill", pid_file.parent])

    def await_leader(self, topic: str, node: int, in_sync: set[int]) -> None:
        """Of the topic's first partition."""

        def state() -> tuple[int, set[int]]:
            [found] = (item for item in Kcat(self.address).metadata()["topics"] if item["topic"] == topic)
            [first] = (item for item in found["partitions"] if item["partition"] == 0)
            return first["leader"], {replica["id"] for replica in first["isrs"]}

        until(state, lambda seen: seen == (node, in_sync))

    def _start(self, node: int) -> None:
        port = self.ports[node]
        settings = {**self.settings, "node.id": node, "controller.quorum.voters": f"0@127.0.0.1:{self.controller_port}"}
        if node != 0:
            settings |= {"process.roles": "broker", "listeners": f"PLAINTEXT://127.0.0.1:{port}"}
        listed = (f"{key}={value}" for key, value in settings.items())
        run([INTEROP / "tools" / "apache-kafka", "start", self.folder / str(node), str(port), *listed], patience_s=180)
