"""Hosts on a network of the test's own, between which the test can drop packets.

Each host is a network namespace with one link, which leads to a router in a further namespace. Nothing is linked to
this machine's network. Without root, all of them lie in one user namespace.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness.process import Command, Outcome, background, run, until

IS_ROOT = os.geteuid() == 0


@dataclass(frozen=True)
class Host:
    ip: str
    pid: int | None = None  # of a process in its namespace

    def enter(self, command: Command) -> Command:
        """The command that runs the given one on this host. It does not fork, so signals reach the program."""
        if self.pid is None:
            return command
        user = [] if IS_ROOT else ["--user", "--preserve-credentials"]
        return ["nsenter", f"--target={self.pid}", *user, "--net", *command]

    def run(self, *command: str | Path, stdin: str = "") -> Outcome:
        return run(self.enter(command), stdin=stdin)

    def configure(self, *ip_commands: str) -> None:
        self.run("ip", "-batch", "-", stdin="".join(f"{command}\n" for command in ip_commands))


LOOPBACK = Host("127.0.0.1")
# A source and a destination.
Direction = tuple[Host, Host]


def one_way(sources: Iterable[Host], destinations: Iterable[Host]) -> list[Direction]:
    targets = list(destinations)
    return [(source, target) for source in sources for target in targets]


def both_ways(host: Host, others: Iterable[Host]) -> list[Direction]:
    return [direction for other in others for direction in ((host, other), (other, host))]


class Router:
    """Its namespaces end with the stack."""

    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self.folder = folder
        self.stack = stack
        self.host_count = 0
        unshare = ["unshare", *([] if IS_ROOT else ["--map-root-user"]), "--net"]
        self.host = Host(LOOPBACK.ip, self._hold_namespace(unshare, "router"))
        self.host.run("sh", "-c", "echo 1 >/proc/sys/net/ipv4/ip_forward")

    def add_host(self) -> Host:
        self.host_count += 1
        link = f"host{self.host_count}"
        gateway = f"10.0.{self.host_count}.1"
        host = Host(f"10.0.{self.host_count}.2", self._hold_namespace(self.host.enter(["unshare", "--net"]), link))
        self.host.configure(
            f"link add name {link} type veth peer name eth0 netns {host.pid}",
            f"address add {gateway}/24 dev {link}",
            f"link set {link} up",
        )
        host.configure(
            "link set lo up",
            f"address add {host.ip}/24 dev eth0",
            "link set eth0 up",
            f"route add default via {gateway}",
        )
        return host

    @contextmanager
    def dropping(self, directions: Iterable[Direction]) -> Iterator[None]:
        """For as long as the block lasts, these packets vanish, and their sender is not told."""
        rules = [f"from {source.ip} to {destination.ip} blackhole" for source, destination in directions]
        self.host.configure(*(f"rule add {rule}" for rule in rules))
        yield
        self.host.configure(*(f"rule delete {rule}" for rule in rules))

    def _hold_namespace(self, unshare: Command, name: str) -> int:
        """Starts a process that keeps a new namespace alive, at most for as long as this one lives."""
        output = self.folder / f"{name}.namespace"
        script = f"echo up; exec tail --pid={os.getpid()} --follow /dev/null"
        holder = self.stack.enter_context(background([*unshare, "sh", "-c", script], output))
        until(lambda: output.read_text() or holder.poll() is not None)
        assert holder.poll() is None, "this test needs network namespaces, and unshare could not set one up"
        return holder.pid
