"""The applications in ../programs."""

import subprocess
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from harness.clients import DRIVERS, INSTALL_PATIENCE_S
from harness.java import QUICK_START, kafka_home
from harness.kcat import Kcat
from harness.process import INTEROP, PATIENCE_S, Command, background, run

PROGRAMS = INTEROP / "programs"


@dataclass(frozen=True)
class Program:
    """A running program that prints a line for each thing that it has done."""

    process: subprocess.Popen[bytes]
    output: Path

    @staticmethod
    def start(command: Command, output: Path, stack: ExitStack) -> "Program":
        """The program ends with the stack."""
        return Program(stack.enter_context(background(command, output)), output)

    def lines(self) -> list[str]:
        return self.output.read_text().split("\n")[:-1]

    def count(self) -> int:
        """The number of its lines. Fails the test if the program has failed."""
        assert self.process.poll() in (None, 0), f"{self.output.name} has failed"
        return self.output.read_bytes().count(b"\n")

    def stop(self) -> None:
        """SIGTERM, and wait for a clean exit."""
        self.process.terminate()
        assert self.process.wait(PATIENCE_S) == 0, f"{self.output.name} has failed"


def java_program(source: str) -> Command:
    logging = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
    return ["java", *QUICK_START, logging, "-cp", f"{kafka_home()}/libs/*", PROGRAMS / source]


def python_program(source: str) -> Command:
    installer = [INTEROP / "tools" / "python-env", DRIVERS / "python" / "requirements.txt"]
    return [Path(run(installer, patience_s=INSTALL_PATIENCE_S).stdout.strip()) / "python", PROGRAMS / source]


def compile_java(folder: Path, *sources: str) -> None:
    run(["javac", "-proc:none", "-d", folder, "-cp", f"{kafka_home()}/libs/*", *(PROGRAMS / name for name in sources)])


def region_counts(kcat: Kcat, *options: str) -> dict[str, list[int]]:
    """What RegionCounts.java has written: each region's running counts, in the order of their writing."""
    found = defaultdict(list)
    for line in kcat.run("-C", "-t", "counts", "-e", "-f", "%k %s\n", "-X", "fetch.wait.max.ms=10", *options).lines:
        region, count = line.split()
        found[region].append(int(count))
    return found
