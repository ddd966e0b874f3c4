"""The applications in ../programs."""

from pathlib import Path

from harness.clients import DRIVERS, INSTALL_PATIENCE_S
from harness.java import QUICK_START, kafka_home
from harness.process import INTEROP, Command, run

PROGRAMS = INTEROP / "programs"


def java_program(source: str) -> Command:
    logging = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
    return ["java", *QUICK_START, logging, "-cp", f"{kafka_home()}/libs/*", PROGRAMS / source]


def python_program(source: str) -> Command:
    installer = [INTEROP / "tools" / "python-env", DRIVERS / "python" / "requirements.txt"]
    return [Path(run(installer, patience_s=INSTALL_PATIENCE_S).stdout.strip()) / "python", PROGRAMS / source]


def compile_java(folder: Path, *sources: str) -> None:
    run(["javac", "-proc:none", "-d", folder, "-cp", f"{kafka_home()}/libs/*", *(PROGRAMS / name for name in sources)])
