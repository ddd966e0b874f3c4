"""Running programs and waiting for conditions, always with a deadline."""

import contextlib
import shlex
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
Command = Sequence[str | Path]

INTEROP = Path(__file__).resolve().parent.parent
PATIENCE_S = 60.0


@dataclass(frozen=True)
class Outcome:
    status: int
    stdout: str
    stderr: str

    @property
    def lines(self) -> list[str]:
        return self.stdout.splitlines()


def run(
    command: Command,
    *,
    stdin: str = "",
    status: int = 0,
    env: Mapping[str, str] | None = None,
    patience_s: float = PATIENCE_S,
) -> Outcome:
    """Run a program to its end. Any other exit status than the given one fails the test."""
    done = subprocess.run(command, input=stdin, capture_output=True, encoding="utf-8", env=env, timeout=patience_s)
    if done.returncode != status:
        shown = shlex.join(map(str, command))
        raise AssertionError(f"{shown} exited with {done.returncode}:\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}")
    return Outcome(done.returncode, done.stdout, done.stderr)


@contextlib.contextmanager
def background(
    command: Command, output: Path, env: Mapping[str, str] | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    """Run a program for at most as long as the block lasts, with its standard output in a file."""
    with (
        output.open("wb") as stdout,
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=stdout, env=env) as process,
    ):
        try:
            yield process
        finally:
            process.kill()


def until(look: Callable[[], T], done: Callable[[T], object] = bool, patience_s: float = PATIENCE_S) -> T:
    """Look until done, and give what was seen then."""
    deadline, pause_s = time.monotonic() + patience_s, 0.005
    while not done(seen := look()):
        if time.monotonic() > deadline:
            raise AssertionError(f"after {patience_s:.0f} s, still {seen!r:.2000}")
        time.sleep(pause_s := min(pause_s * 1.5, 0.2))
    return seen


def now_ms() -> int:
    return time.time_ns() // 1_000_000
