"""Three kbrokers that form a replica set, and their etcd."""

import json
import os
import shutil
import signal
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.broker import PORTS_PER_BROKER, Settings, free_ports
from harness.hosts import LOOPBACK, Host
from harness.java import repeated
from harness.process import PATIENCE_S, Command, until

NODE_IDS = (1, 2, 3)
LOOPBACK_HOSTS = tuple(Host(f"127.0.0.{node_id}") for node_id in NODE_IDS)
REGISTER_KEY = "/kbroker/kbroker/register"


class Server:
    """A program that keeps its data and its log in a folder, and that can be started again."""

    def __init__(self, folder: Path, host: Host, port: int) -> None:
        folder.mkdir()
        self.data = folder / "data"
        self.log = folder / "server.log"
        self.host = host
        self.address = f"{host.ip}:{port}"
        self.command: Command = []
        self.process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        assert self.process is None
        with self.log.open("ab") as log:
            command = self.host.enter(self.command)
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def stop(self) -> None:
        """SIGTERM, and wait for a clean exit."""
        assert self.process is not None
        self.process.terminate()
        assert self.process.wait(PATIENCE_S) == 0
        self.process = None

    def kill(self) -> None:
        """SIGKILL, and wait for the exit."""
        if self.process is not None:
            self.process.kill()
            self.process.wait()
            self.process = None

    @contextmanager
    def killed(self) -> Iterator[None]:
        self.kill()
        yield
        self.start()

    @contextmanager
    def frozen(self) -> Iterator[None]:
        assert self.process is not None
        self.process.send_signal(signal.SIGSTOP)
        yield
        self.process.send_signal(signal.SIGCONT)

    def check_running(self) -> None:
        """Fails if the program has exited without being told to."""
        assert self.process is None or self.process.poll() is None, f"the server at {self.address} has exited"


@dataclass(frozen=True)
class Roles:
    leader_id: int | None
    in_sync_ids: frozenset[int]


class Etcd(Server):
    """Takes two ports."""

    def __init__(self, folder: Path, host: Host, port: int) -> None:
        super().__init__(folder, host, port)
        self.url = f"http://{self.address}"
        peer_url = f"http://127.0.0.1:{port + 1}"
        self.command = [
            "etcd",
            f"--data-dir={self.data}",
            f"--listen-client-urls={self.url}",
            f"--advertise-client-urls={self.url}",
            f"--listen-peer-urls={peer_url}",
            f"--initial-advertise-peer-urls={peer_url}",
            f"--initial-cluster=default={peer_url}",
        ]

    def roles(self) -> Roles:
        """What the register says. This waits for an etcd that is starting."""
        patience = [f"--dial-timeout={PATIENCE_S}s", f"--command-timeout={PATIENCE_S}s"]
        found = self.host.run(
            "etcdctl", f"--endpoints={self.url}", *patience, "get", "--print-value-only", REGISTER_KEY
        )
        if not found.stdout.strip():
            return Roles(None, frozenset())
        register = json.loads(found.stdout)
        leader_id = register["leader"]["node_id"] if register["leader"] else None
        return Roles(leader_id, frozenset(replica["node_id"] for replica in register["in_sync"]))


class Node(Server):
    def __init__(self, folder: Path, host: Host, port: int, node_id: int) -> None:
        super().__init__(folder, host, port)
        self.id = node_id
        self.rack = f"rack{node_id}"
        self.sasl_address = f"{host.ip}:{port + 1}"

    def configure(self, settings: Settings) -> None:
        """The node also listens on `sasl_address` if the settings enable a SASL mechanism."""
        listeners = f"PLAINTEXT://{self.address}"
        if "sasl.enabled.mechanisms" in settings:
            listeners += f",SASL_PLAINTEXT://{self.sasl_address}"
        own: Settings = {
            "listeners": listeners,
            "node.id": self.id,
            "broker.rack": self.rack,
            "log.dirs": str(self.data),
        }
        self.command = [os.environ["KBROKER"], *repeated("--override", {**own, **settings})]

    def wipe(self) -> None:
        assert self.process is None
        shutil.rmtree(self.data)

    def contents(self) -> dict[str, bytes]:
        """The batches of each partition, the coordinators' included, wherever its segments begin."""
        return {
            partition.name: b"".join(segment.read_bytes() for segment in sorted(partition.glob("*.log")))
            for partition in self.data.glob("*-[0-9]*")
        }


class ReplicaSet:
    """The nodes have the same two ports on different hosts. By default those hosts are loopback addresses."""

    def __init__(
        self,
        folder: Path,
        node_hosts: Sequence[Host] = LOOPBACK_HOSTS,
        etcd_host: Host = LOOPBACK,
        client_host: Host = LOOPBACK,
    ) -> None:
        first_port = free_ports()
        self.folder = folder
        self.client_host = client_host
        self.nodes = [
            Node(folder / f"node{node_id}", host, first_port, node_id)
            for node_id, host in zip(NODE_IDS, node_hosts, strict=True)
        ]
        self.etcd = Etcd(folder / "etcd", etcd_host, first_port + 2)
        self.spare_ports = range(first_port + 4, first_port + PORTS_PER_BROKER)
        self.address = ",".join(node.address for node in self.nodes)

    def start(self, settings: Settings | None = None) -> None:
        """Returns once all three nodes are in sync."""
        self.etcd.start()
        for node in self.nodes:
            node.configure({"replication.etcd.endpoints": self.etcd.url, **(settings or {})})
            node.start()
        self.await_in_sync()

    def kill(self) -> None:
        for server in (*self.nodes, self.etcd):
            server.kill()

    def check_running(self) -> None:
        for server in (*self.nodes, self.etcd):
            server.check_running()

    def roles(self) -> Roles:
        self.check_running()
        return self.etcd.roles()

    def leader(self) -> Node:
        roles = until(self.roles, lambda seen: seen.leader_id is not None)
        return next(node for node in self.nodes if node.id == roles.leader_id)

    def others(self, node: Node) -> list[Node]:
        return [other for other in self.nodes if other is not node]

    def await_dropped(self, node: Node) -> None:
        """Until another node leads, and this one is no longer in sync."""
        until(self.roles, lambda seen: seen.leader_id is not None and node.id not in seen.in_sync_ids)

    def await_in_sync(self) -> None:
        """Until etcd and every node agree on the leader, and on three nodes in sync."""

        def agree(views: list[Roles | None]) -> bool:
            first = views[0]
            is_whole = first is not None and first.leader_id is not None and first.in_sync_ids == set(NODE_IDS)
            return is_whole and all(view == first for view in views)

        until(lambda: [self.roles(), *map(self._roles_told_by, self.nodes)], agree)

    def await_equal_contents(self) -> None:
        """Nobody may be writing."""

        def differing_sizes() -> dict[str, list[int]]:
            copies = [node.contents() for node in self.nodes]
            assert any(copies), "no node has a partition"
            versions = {name: [copy.get(name, b"") for copy in copies] for name in set().union(*copies)}
            return {name: [len(data) for data in found] for name, found in versions.items() if len(set(found)) > 1}

        until(differing_sizes, lambda seen: not seen)

    def switch_over(self, successor: Node) -> None:
        successor.host.run(
            successor.command[0], "cluster", "switchover", f"--to={successor.id}", *successor.command[1:]
        )
        self.await_in_sync()

    def output(self) -> str:
        """What the nodes have logged, in the order of time."""
        lines = [
            (line, node.id)
            for node in self.nodes
            if node.log.exists()
            for line in node.log.read_text(errors="replace").splitlines()
        ]
        return "\n".join(f"node {node_id}: {line}" for line, node_id in sorted(lines))

    def _roles_told_by(self, node: Node) -> Roles | None:
        """What the node tells a client in Metadata, or None if it does not answer."""
        kcat = self.client_host.enter(["kcat", "-b", node.address, "-L", "-J", "-m", "1"])
        answer = subprocess.run(kcat, capture_output=True, timeout=PATIENCE_S)
        if answer.returncode != 0:
            return None
        metadata: Any = json.loads(answer.stdout)
        in_sync_ids = {broker["id"] for broker in metadata["brokers"]}
        for topic in metadata["topics"]:
            for partition in topic["partitions"]:
                if partition["leader"] != metadata["controllerid"]:
                    return None
                in_sync_ids &= {replica["id"] for replica in partition["isrs"]}
        return Roles(metadata["controllerid"], frozenset(in_sync_ids))
