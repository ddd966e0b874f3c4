"""Kafka Streams, processing exactly once."""

from collections import Counter

import pytest

from harness.process import background, until
from harness.programs import java_program, region_counts

PARTITIONS = 2
REGIONS = {f"user{n}": f"region{n % 5}" for n in range(20)}
VISITS_PER_ROUND = list(REGIONS) * 500
KILLS = 2
RECOVERY_PATIENCE_S = 120.0


def await_counted(application, kcat, visits, *options):
    def total():
        assert application.poll() is None, "the application has exited"
        return sum(map(len, region_counts(kcat, *options).values()))

    until(total, lambda seen: seen >= visits, RECOVERY_PATIENCE_S)


@pytest.mark.slow
def test_counts_are_exact_across_kills_of_the_broker(own_broker, java, kcat, tmp_path):
    own_broker.start({"group.initial.rebalance.delay.ms": 0})
    for topic in ("regions", "visits", "counts"):
        java.create_topic(topic, PARTITIONS)
    java.produce("regions", map("\t".join, REGIONS.items()), "--reader-property", "parse.key=true")
    visits = []

    def visit():
        for partition in range(PARTITIONS):
            kcat.produce("visits", VISITS_PER_ROUND, partition=partition)
            visits.extend(VISITS_PER_ROUND)

    command = [*java_program("RegionCounts.java"), own_broker.address, tmp_path / "state"]
    with background(command, tmp_path / "output") as application:
        for _ in range(KILLS):
            earlier = len(visits)
            visit()
            await_counted(application, kcat, earlier + 1, "-X", "isolation.level=read_uncommitted")
            own_broker.kill()
            own_broker.start()
        visit()
        await_counted(application, kcat, len(visits))

    totals = Counter(REGIONS[user] for user in visits)
    assert region_counts(kcat) == {region: list(range(1, total + 1)) for region, total in totals.items()}
