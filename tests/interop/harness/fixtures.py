"""The pytest plugin that hands tests a broker and the programs that talk to it."""

import re
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness.broker import Broker
from harness.certificates import Authority
from harness.java import Java
from harness.kcat import Kcat
from harness.members import Group
from harness.replica_set import ReplicaSet
from harness.secured import Secured

LOG_LINES_SHOWN = 40
UNDER_TEST = pytest.StashKey[Broker | ReplicaSet]()


@pytest.fixture(scope="module")
def broker(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Broker]:
    """A running broker that the tests of one file share, with that file's SETTINGS."""
    shared = Broker(tmp_path_factory.mktemp("broker"))
    try:
        shared.start(getattr(request.module, "SETTINGS", None))
        yield shared
    finally:
        shared.kill()


@pytest.fixture
def own_broker(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Broker]:
    """A broker that the test starts and stops as it likes. A file uses either this or the shared one."""
    own = Broker(tmp_path_factory.mktemp("broker"))
    yield own
    own.kill()


@pytest.fixture
def replica_set(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Iterator[ReplicaSet]:
    """In place of the shared broker, three nodes of the test's own that are in sync, with the file's SETTINGS."""
    own = ReplicaSet(tmp_path_factory.mktemp("set"))
    request.node.stash[UNDER_TEST] = own
    try:
        own.start(getattr(request.module, "SETTINGS", None))
        yield own
    finally:
        own.kill()


@pytest.fixture(scope="module")
def authority(tmp_path_factory: pytest.TempPathFactory) -> Authority:
    return Authority.create(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="module")
def secured(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory, authority: Authority
) -> Iterator[Secured]:
    """In place of the shared broker, one with TLS, logins and ACLs."""
    shared = Secured(tmp_path_factory.mktemp("broker"), authority)
    try:
        shared.start(getattr(request.module, "SETTINGS", None))
        yield shared
    finally:
        shared.kill()


@pytest.fixture
def address(request: pytest.FixtureRequest) -> str:
    """Where clients find the test's own broker, if it has one, or else the shared one."""
    alternatives = ("own_broker", "secured", "replica_set")
    fixture = next((name for name in alternatives if name in request.fixturenames), "broker")
    chosen: Broker | ReplicaSet = request.getfixturevalue(fixture)
    request.node.stash[UNDER_TEST] = chosen
    return chosen.address


@pytest.fixture
def java(address: str) -> Java:
    return Java(address)


@pytest.fixture
def kcat(address: str) -> Kcat:
    return Kcat(address)


@pytest.fixture
def topic(request: pytest.FixtureRequest) -> str:
    """A topic name that is the test's own."""
    return re.sub(r"[^a-zA-Z0-9]+", "-", request.node.name.removeprefix("test_")).strip("-")


@pytest.fixture
def group(java: Java, topic: str, tmp_path: Path) -> Iterator[Group]:
    """A group of Java consumers, as yet without members, on the test's topic."""
    with ExitStack() as stack:
        yield Group(java, topic, tmp_path, stack)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """Adds the end of the broker's log to the report of a failure."""
    report = yield
    if report.failed and (chosen := item.stash.get(UNDER_TEST, None)):
        report.sections.append(
            (f"broker in {chosen.folder}", "\n".join(chosen.output().splitlines()[-LOG_LINES_SHOWN:]))
        )
    return report
