"""The pytest plugin that leaves tests out by their markers, and says which."""

import pytest

from harness.broker import IS_APACHE

NOTES = pytest.StashKey[list[str]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--all", action="store_true", help="run the slow tests too")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    def leave_out(marker: str) -> list[pytest.Item]:
        marked = [item for item in items if item.get_closest_marker(marker)]
        items[:] = [item for item in items if item not in marked]
        config.hook.pytest_deselected(items=marked)
        return marked

    notes = config.stash.setdefault(NOTES, [])
    if IS_APACHE:
        notes += [f"left out, as it applies only to kbroker: {item.nodeid}" for item in leave_out("kbroker_only")]
    if not config.getoption("all") and (slow := leave_out("slow")):
        notes.append(f"left out without --all: {len(slow)} slow tests")
    for item in leave_out("left_out"):
        notes += [f"left out, as {mark.args[0]}: {item.nodeid}" for mark in item.iter_markers("left_out")]


def pytest_report_collectionfinish(config: pytest.Config) -> list[str]:
    return config.stash.get(NOTES, [])
