"""Kafka Connect, with an exactly-once source and a sink."""

import pytest

from harness.connect import Worker
from harness.process import PATIENCE_S, until

SETTINGS = {"group.initial.rebalance.delay.ms": 0}
RECORDS_PER_RUN = 200


def printed(output):
    return [int(line) for line in output.read_text().split("\n")[:-1]]


def stop_after_some_records(worker, jvm, output):
    until(lambda: len(printed(output)), lambda count: count >= RECORDS_PER_RUN)
    until(worker.task_states, {"NumberSource": ["RUNNING"], "PrintingSink": ["RUNNING"]}.__eq__)
    jvm.terminate()
    jvm.wait(PATIENCE_S)


@pytest.mark.slow
def test_source_and_sink_go_on_where_they_were_after_a_worker_restart(broker, kcat, topic, tmp_path):
    worker, before, after = Worker(broker, tmp_path), tmp_path / "before", tmp_path / "after"
    with worker.running(before) as jvm:
        creation = {"topic.creation.default.partitions": 1, "topic.creation.default.replication.factor": 1}
        worker.create("NumberSource", {"topic": topic, "exactly.once.support": "required", **creation})
        worker.create("PrintingSink", {"topics": topic})
        stop_after_some_records(worker, jvm, before)
    with worker.running(after) as jvm:
        stop_after_some_records(worker, jvm, after)

    written, read = [int(value) for value in kcat.values(topic)], printed(before) + printed(after)
    assert written == list(range(len(written)))
    assert read == written[: len(read)]
