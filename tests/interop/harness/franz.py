"""The tests of franz-go's package kgo, at the version that ../clients/go/go.mod pins."""

import os
import re
from pathlib import Path

from harness.clients import DRIVERS, installed
from harness.process import run

PATIENCE_S = 300
# One program holds the unit tests and the integration tests. Only the latter call one of these.
USES_A_BROKER = re.compile(r"\b(adm|newTestClient|testClientOpts|tmp\w*Topic\w*)\(")
# This one skips a half of itself until its process has asked for the broker's versions, as its other half does.
ROUNDS = {"TestGroupSimple": 2}


def integration_tests() -> list[str]:
    bodies = _function_bodies()
    return [name for name in run([_program(), "-test.list", "^Test"]).lines if USES_A_BROKER.search(bodies[name])]


def verdicts(test: str, address: str) -> dict[str, str]:
    """Runs one test in a process of its own. Gives the last PASS or SKIP of it and each subtest; a failure raises."""
    settings = {"KGO_SEEDS": address, "KGO_TEST_RF": "1", "KGO_TEST_RECORDS": "20000", "KGO_LOG_LEVEL": "none"}
    options = ["-test.v", f"-test.run=^{test}$", f"-test.count={ROUNDS.get(test, 1)}", f"-test.timeout={PATIENCE_S}s"]
    outcome = run([_program(), *options], env={**os.environ, **settings}, patience_s=PATIENCE_S + 10)
    return {name: verdict for verdict, name in re.findall(r"(?m)^ *--- (\w+): (\S+)", outcome.stdout)}


def _program() -> Path:
    return installed(DRIVERS / "install", "franz-go-tests") / "kgo.test"


def _function_bodies() -> dict[str, str]:
    sources = "".join(file.read_text() for file in (_program().parent / "source").glob("*_test.go"))
    return dict(re.findall(r"(?ms)^func (\w+)\((.*?)^}", sources))
