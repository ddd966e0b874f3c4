"""franz-go's own integration tests, which were written against Apache Kafka."""

import pytest

from harness import franz

pytestmark = pytest.mark.slow

# Its share tests release a record more often than the default allows.
SETTINGS = {"group.share.delivery.count.limit": 10}

# By a part of the test's name.
LEFT_OUT = {
    "BrokerTooOld": "it skips itself where Produce is advertised from v0, as by Kafka",
}


def case(name):
    return pytest.param(name, marks=[pytest.mark.left_out(reason) for part, reason in LEFT_OUT.items() if part in name])


def pytest_generate_tests(metafunc):
    # Listing the tests takes Go, which the quick set does without.
    names = franz.integration_tests() if metafunc.config.getoption("all") else ["unlisted"]
    assert names
    metafunc.parametrize("name", [case(name) for name in names])


def test_passes(address, name):
    verdicts = franz.verdicts(name, address)
    assert name in verdicts
    assert verdicts == dict.fromkeys(verdicts, "PASS")
