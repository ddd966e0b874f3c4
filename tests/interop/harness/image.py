"""The steps of config/Dockerfile without a Docker engine: a root folder, and a network that nothing else shares.

This machine's programs and libraries stand in for the base image, and the broker under test for the build's result.
"""

import json
import os
import shlex
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness.hosts import IS_ROOT
from harness.process import INTEROP, Command, Outcome, background, run, until

ROOT = INTEROP.parent.parent
READY = "Kafka Server started"
# Not the address of localhost, so that a listener has to be a wildcard to serve both.
HOSTS = "127.0.0.1 localhost\n127.0.0.2 kafka broker\n"
BORROWED = [path for path in ("/bin", "/lib", "/lib64", "/usr/bin", "/usr/lib") if Path(path).exists()]


@dataclass(frozen=True)
class Network:
    """Network and mount namespaces. Every port is free in them, and what is mounted goes when they do."""

    pid: int

    def enter(self, command: Command) -> Command:
        user = [] if IS_ROOT else ["--user", "--preserve-credentials"]
        return ["nsenter", f"--target={self.pid}", *user, "--net", "--mount", *command]

    def run(self, *command: str | Path, stdin: str = "", env: Mapping[str, str] | None = None) -> Outcome:
        return run(self.enter(command), stdin=stdin, env=env)


@contextmanager
def private_network(folder: Path) -> Iterator[Network]:
    hosts, said = folder / "hosts", folder / "network.log"
    hosts.write_text(HOSTS + f"127.0.0.2 {os.uname().nodename}\n")
    unshare = ["unshare", *([] if IS_ROOT else ["--map-root-user"]), "--net", "--mount"]
    script = 'ip link set lo up; mount --bind "$0" /etc/hosts; echo up; exec sleep 600'
    with background([*unshare, "sh", "-ec", script, hosts], said) as holder:
        until(lambda: said.read_text() or holder.poll() is not None)
        assert holder.poll() is None, "this test needs namespaces, and unshare could not set them up"
        yield Network(holder.pid)


def stages() -> list[list[tuple[str, str]]]:
    """Each stage's instructions, as a name and the rest."""
    found: list[list[tuple[str, str]]] = []
    for line in (ROOT / "config/Dockerfile").read_text().replace("\\\n", "").splitlines():
        if line and not line.startswith("#"):
            name, rest = line.split(maxsplit=1)
            if name == "FROM":
                found.append([])
            found[-1].append((name, rest))
    return found


def copy_context(target: Path) -> None:
    """Copies what .dockerignore lets through, which it lists by name."""
    target.mkdir()
    everything, *allowed = (line for line in (ROOT / ".dockerignore").read_text().splitlines() if line[:1] != "#")
    assert everything == "*"
    run(["env", f"--chdir={ROOT}", "cp", "-r", "--parents", *(line.removeprefix("!") for line in allowed), target])


class Image:
    """The last stage, carried out in a folder."""

    def __init__(self, folder: Path, network: Network) -> None:
        self.root, self.log, self.network = folder / "root", folder / "container.log", network
        steps = stages()[-1]
        self.declared = dict(steps)
        self.uid, self.gid = self.declared["USER"].split(":")
        self.entrypoint: list[str] = json.loads(self.declared["ENTRYPOINT"])
        self.health_check: list[str] = json.loads(self.declared["HEALTHCHECK"].partition(" CMD ")[2])
        copy_context(folder / "context")
        self._lay_base()
        for name, rest in steps:
            if name == "COPY":
                *stage, source, target = shlex.split(rest)
                self.path(target).parent.mkdir(parents=True, exist_ok=True)
                built = os.environ["KBROKER"] if source.endswith("/kbroker") else source
                shutil.copy(built if stage else folder / "context" / source, self.path(target))
            elif name == "RUN":
                run(self._inside(["sh", "-c", rest], {}, is_build=True))
            else:
                assert name in {"FROM", "USER", "WORKDIR", "VOLUME", "EXPOSE", "HEALTHCHECK", "ENTRYPOINT"}, name

    def path(self, inside: str) -> Path:
        return self.root / inside.lstrip("/")

    def check_health(self, variables: Mapping[str, str], status: int = 0) -> None:
        run(self._inside(self.health_check, variables), status=status)

    @contextmanager
    def running(self, variables: Mapping[str, str]) -> Iterator[None]:
        """As from `docker run` until healthy, and at the end as with `docker stop`."""
        command = ["sh", "-c", 'exec "$@" 2>&1', "sh", *self.entrypoint]
        with background(self._inside(command, variables), self.log) as broker:
            until(lambda: READY in self.log.read_text() or broker.poll() is not None)
            assert broker.poll() is None, self.log.read_text()
            self.check_health(variables)
            yield
            broker.terminate()
            assert broker.wait(60) == 0, self.log.read_text()

    def _lay_base(self) -> None:
        for path in [*BORROWED, "/etc", "/tmp", "/var/lib"]:
            self.path(path).mkdir(parents=True)
        self.path("/tmp").chmod(0o1777)
        self.path("/etc/hosts").write_text(HOSTS)
        for path in BORROWED:
            self.network.run("mount", "--rbind", "--read-only", path, self.path(path))

    def _inside(self, command: Command, variables: Mapping[str, str], is_build: bool = False) -> Command:
        if IS_ROOT:
            user = [] if is_build else [f"--setuid={self.uid}", f"--setgid={self.gid}"]
        else:
            # Only root has other users to become. Anyone else takes on the number, and still owns every file.
            user = [f"--map-user={self.uid}", f"--map-group={self.gid}"]
        place = [f"--root={self.root}", f"--wd={'/' if is_build else self.declared['WORKDIR']}"]
        environment = ["PATH=/usr/local/bin:/usr/bin:/bin", *(f"{key}={value}" for key, value in variables.items())]
        return self.network.enter(["unshare", *user, *place, "env", "-i", *environment, *command])
