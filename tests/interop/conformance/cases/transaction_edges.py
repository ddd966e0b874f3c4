"""Corners of transactions: the coordinator's state table, odd requests, and what else happens to an open one."""

from collections.abc import Callable, Iterator
from typing import Any

import wire
from client import MAX_TIMESTAMP, T0, Client, Topic, batch, committing, errors, ok, ordered, rec, sweep, until
from roles import Consumer, Member, Producer, committed_view, idempotent, list_transactions
from wire import Struct

SETTINGS = {
    "group.initial.rebalance.delay.ms": "0",
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": "200",
}
STATES = ("Empty", "Ongoing", "CompleteCommit", "CompleteAbort")
EPOCHS = {"current": 0, "previous": -1, "older": -2, "next": 1}


def _producer_in(k: Client, state: str, topic: Topic, v2: bool) -> Producer:
    """A producer in that state, with two epochs behind it."""
    p = Producer(k, f"tx{next(k.scene.serial)}", v2)
    ok([p.init(), p.init()])
    if state != "Empty":
        p.write(topic, "a")
    if state.startswith("Complete"):
        ok(p.end(state == "CompleteCommit"))
    return p


def _cells(k: Client, v2: bool) -> Iterator[tuple[str, Producer, int]]:
    """For each state and each kind of epoch: a title, a producer in that state, and the epoch to claim."""
    t = k.topic(f"t{next(k.scene.serial)}")
    for state in STATES:
        for kind, distance in EPOCHS.items():
            p = _producer_in(k, state, t, v2)
            yield f"{state}, {kind} epoch", p, p.epoch + distance


def _effect(p: Producer, epoch_before: int, answer: Struct) -> str:
    """The answer and the state after it, with epochs counted from the one before."""
    after = p.describe()
    told = f" {answer.producer_epoch - epoch_before:+}" if "producer_epoch" in answer else ""
    return f"{answer.error_code}{told}, then {after.transaction_state} {after.producer_epoch - epoch_before:+}"


def _end_table(k: Client, commit: bool) -> dict[str, str]:
    return {title: _effect(p, p.epoch, p.end(commit, producer_epoch=epoch)) for title, p, epoch in _cells(k, v2=True)}


def _timed_out(k: Client, topic: Topic, labels: list[str], v2: bool) -> list[Producer]:
    producers = [Producer(k, label, v2, timeout_ms=2000).write(topic, "slow") for label in labels]
    until(lambda: {p.state() for p in producers}, {"CompleteAbort"}.__eq__)
    return producers


def _resume(p: Producer, epoch: int) -> Struct:
    return p.init(producer_id=p.id, producer_epoch=epoch)


def _transactional(producer_id: int, epoch: int, sequence: int = 0) -> bytes:
    return batch("x", producer=(producer_id, epoch, sequence), attributes=wire.TRANSACTIONAL)


def second_protocol_commit_in_each_state_and_epoch(k: Client) -> object:
    return _end_table(k, commit=True)


def second_protocol_abort_in_each_state_and_epoch(k: Client) -> object:
    return _end_table(k, commit=False)


def init_with_an_expected_epoch_in_each_state(k: Client) -> object:
    """Without a wrong epoch during a transaction: Kafka aborts that transaction before it looks at the epoch."""
    return {
        protocol: {
            title: _effect(p, p.epoch, _resume(p, epoch))
            for title, p, epoch in _cells(k, v2)
            if epoch == p.epoch or p.state() != "Ongoing"
        }
        for protocol, v2 in (("first", False), ("second", True))
    }


def init_with_a_foreign_or_half_given_identity(k: Client) -> object:
    p, other = Producer(k), idempotent(k)
    ok(k.find_coordinator(unknown := k.name("unknown"), key_type=1))
    asked = [(p.name, other, 0), (p.name, p.id, -1), (p.name, -1, 0), (unknown, other, 5), (None, other, 5)]
    answers = [
        k.call("InitProducerId", transactional_id=name, transaction_timeout_ms=1000, producer_id=n, producer_epoch=e)
        for name, n, e in asked
    ]
    return [[found.error_code, found.producer_id == other] for found in answers]


def what_a_producer_can_do_after_a_timeout(k: Client) -> object:
    g, t, seen = k.group(), k.topic(), {}
    for protocol, v2 in (("first", False), ("second", True)):
        labels = [f"{protocol}-{deed}" for deed in ("write", "commit", "abort", "resume")]
        writer, committer, aborter, resumer = _timed_out(k, t, labels, v2)
        seen[protocol] = {
            "write": [writer.produce(t, "late").error_code, writer.commit_offset(g, t, 1, add=False), writer.state()],
            "commit": _effect(committer, committer.epoch, committer.end(True)),
            "abort": _effect(aborter, aborter.epoch, aborter.end(False)),
            "resume": _effect(resumer, resumer.epoch, _resume(resumer, resumer.epoch)),
        }
    return seen


def transactional_batch_under_the_wrong_identity(k: Client) -> object:
    t, seen = k.topic(), {}
    for protocol, v2 in (("first", False), ("second", True)):
        p, other = Producer(k, protocol, v2), Producer(k, f"other-{protocol}", v2)
        asked = {
            "no transactional id": (None, p.id, p.epoch),
            "unknown transactional id": (k.name("absent"), p.id, p.epoch),
            "another's producer id": (p.name, other.id, other.epoch),
            "future epoch": (p.name, p.id, p.epoch + 1),
        }
        seen[protocol] = {
            title: k.produce(t, _transactional(n, epoch), 0, p.version("Produce"), transactional_id=name).error_code
            for title, (name, n, epoch) in asked.items()
        }
    return [seen, k.end(t)]


def sequences_at_the_start_of_a_transaction(k: Client) -> object:
    def write(p: Producer, t: Topic, sequence: int) -> str:
        if not p.v2:
            p.add(t)
        data = _transactional(p.id, p.epoch, sequence)
        found = k.produce(t, data, 0, p.version("Produce"), transactional_id=p.name)
        return f"sequence {sequence}: {found.error_code} at {found.base_offset}"

    seen = {}
    for protocol, v2 in (("first", False), ("second", True)):
        p, t = Producer(k, protocol, v2), k.topic(protocol)
        k.append(t, "before")
        stranger = write(Producer(k, f"stranger-{protocol}", v2), t, 5)
        ok(p.write(t, "a").end(False))
        seen[protocol] = {"unknown producer": stranger, "after an abort": [write(p, t, n) for n in (5, 1, 0)]}
    return seen


def add_partitions_in_batches_and_only_to_verify(k: Client) -> object:
    t = k.topic(partitions=2)
    busy, idle, fenced, adding = (Producer(k, label) for label in ("busy", "idle", "fenced", "adding"))
    busy.write(t, "a")
    Producer(k, "fenced")
    topics = [{"name": t.name, "partitions": [0, 1]}]
    asked = [p.identity(topics=topics, verify_only=p is not adding) for p in (busy, idle, fenced, adding)]
    found = k.call("AddPartitionsToTxn", transactions=asked)
    results = {
        item.transactional_id: errors(ordered(item.topic_results[0].results_by_partition, "partition_index"))
        for item in ordered(found.results_by_transaction, "transactional_id")
    }
    return [found.error_code, results, [p.describe().only("transaction_state", "topics") for p in (busy, idle, adding)]]


def add_no_partitions_or_the_same_again(k: Client) -> object:
    p, t = Producer(k), k.topic()
    nothing = {f"v3_and_below_{name}": value for name, value in p.identity(topics=[]).items()}
    empty = k.call("AddPartitionsToTxn", 3, **nothing)
    again = [sorted(set(p.add(t, 0, 0))), p.add(t), p.describe().topics]
    return [empty, again, p.end(True).error_code, k.contents(t)]


def empty_transactional_id(k: Client) -> object:
    p, g, t = Producer(k), k.group(), k.topic()
    return {
        "AddPartitionsToTxn": p.add(t, transactional_id=""),
        "AddOffsetsToTxn": p.add_offsets(g, transactional_id=""),
        "EndTxn": p.end(True, transactional_id="").error_code,
        "DescribeTransactions": errors(k.call("DescribeTransactions", transactional_ids=[""])),
    }


@sweep("TxnOffsetCommit")
def sweep_txn_offset_commit_errors(k: Client) -> object:
    p, g, t = Producer(k, v2=k.version("TxnOffsetCommit") >= 5), k.group(), k.topic()
    ok(p.init())
    assert p.commit_offset(g, t, 1) == "NONE"

    def answer(topic: Struct) -> list[str]:
        found = k.call("TxnOffsetCommit", **p.identity(group_id=g, topics=[topic]))
        return errors(ordered(found.topics[0].partitions, "partition_index"))

    return {
        "unknown topic": answer(committing(k.absent(), {0: 2})),
        "known and unknown partition": answer(committing(t, {0: 3, 1: 3})),
        "long metadata": answer(committing(t, {0: 4}, committed_metadata="m" * 5000)),
        "fenced epoch": p.commit_offset(g, t, 5, add=False, producer_epoch=p.epoch - 1),
        "wrong producer id": p.commit_offset(g, t, 6, add=False, producer_id=idempotent(k)),
        "in the end": [p.end(True).error_code, k.committed(g, t, stable=True)],
    }


def txn_offset_commit_checks_membership_by_version(k: Client) -> object:
    p, t = Producer(k, v2=True), k.topic()
    classic, consumer = Member(k, "A", k.group("classic")).alone(), Consumer(k, "B", k.group("consumer"), t).holding(1)
    asked = {
        "absent group": (k.group("absent"), "x", 1),
        "classic, next generation": (classic.group, classic.id, classic.generation + 1),
        "consumer": (consumer.group, consumer.id, consumer.epoch),
        "consumer, no member": (consumer.group, "", -1),
        "consumer, unknown member": (consumer.group, "x", consumer.epoch),
        "consumer, previous epoch": (consumer.group, consumer.id, consumer.epoch - 1),
        "consumer, next epoch": (consumer.group, consumer.id, consumer.epoch + 1),
    }

    def answer(version: int, group: str, member: str, epoch: int) -> str:
        fields = p.identity(group_id=group, member_id=member, generation_id_or_member_epoch=epoch)
        return errors(k.call("TxnOffsetCommit", version, topics=[committing(t, {0: 1})], **fields))[0]

    return {title: {f"v{n}": answer(n, *who) for n in (5, 6)} for title, who in asked.items()}


def offset_written_last_wins_whenever_its_transaction_ends(k: Client) -> object:
    first, second, g, t = Producer(k, "first"), Producer(k, "second"), k.group(), k.topic()
    plain = [first.commit_offset(g, t, 1), k.commit(g, t, 2), k.committed(g, t), k.committed(g, t, stable=True)]
    plain += [first.end(True).error_code, k.committed(g, t, stable=True)]
    rivals: list[object] = [first.commit_offset(g, t, 3), second.commit_offset(g, t, 4)]
    rivals += [[p.end(True).error_code, k.committed(g, t), k.committed(g, t, stable=True)] for p in (second, first)]
    return {"plain after pending": plain, "two transactions": rivals}


def stable_offsets_of_all_topics(k: Client) -> object:
    p, g = Producer(k), k.group()
    settled, replaced, new = (k.topic(label) for label in ("settled", "replaced", "new"))
    steps = [k.commit(g, settled, 1), k.commit(g, replaced, 2), p.commit_offset(g, replaced, 3)]
    assert {*steps, p.commit_offset(g, new, 4)} == {"NONE"}

    def everything(stable: bool) -> dict[str, object]:
        found = k.offsets(g, version=9, stable=stable).topics
        return {item.name: item.partitions[0].only("committed_offset", "error_code") for item in found}

    return [everything(stable=True), everything(stable=False), p.end(True).error_code, everything(stable=True)]


def deletions_take_pending_offsets_with_them(k: Client) -> object:
    def outcome(what: str, delete: Callable[[str, Topic], object]) -> object:
        p, g, t = Producer(k, what), k.group(what), k.topic(what)
        assert p.commit_offset(g, t, 1) == "NONE"
        deleted = delete(g, t)
        # Version 9 asks by name, which works for a deleted topic too.
        pending = until(lambda: k.committed(g, t, version=9, stable=True), "UNSTABLE_OFFSET_COMMIT".__ne__)
        return [deleted, pending, p.end(True).error_code, k.committed(g, t, version=9, stable=True)]

    return {
        "group": outcome("group", lambda g, _: k.delete_group(g)),
        "offset": outcome("offset", lambda g, t: errors(k.delete_offsets(g, t))),
        "topic": outcome("topic", lambda _, t: errors(k.delete(t.name))),
    }


def topic_deleted_in_mid_transaction(k: Client) -> object:
    kept, gone = k.topic("kept"), k.topic("gone")
    p = Producer(k).write(kept, "a").write(gone, "b")
    ok(k.delete(gone.name))
    k.settle()
    return [p.produce(gone, "c").error_code, p.end(True).error_code, p.state(), committed_view(k, kept)]


def delete_records_inside_a_transaction(k: Client) -> object:
    seen = {}
    for state in ("open", "aborted"):
        p, t = Producer(k, state), k.topic(state)
        p.write(t, "a").write(t, "b").write(t, "c")
        if state == "aborted":
            ok(p.end(False))
        seen[state] = [k.delete_records(t, 2), committed_view(k, t, 2), p.end(False), committed_view(k, t, 2)]
    return seen


def list_offsets_by_time_stops_at_the_last_stable_offset(k: Client) -> object:
    k.append(t := k.topic(), rec("before", at=10))
    Producer(k).write(t, rec("open", at=20))
    k.append(t, rec("after", at=30))
    times = {"before": T0 + 10, "open": T0 + 20, "after": T0 + 30, "max": MAX_TIMESTAMP}
    return {
        title: [k.list_offset(t, at, isolation_level=level).only("error_code", "offset") for level in (0, 1)]
        for title, at in times.items()
    }


def write_txn_markers_errors(k: Client) -> object:
    p, t = Producer(k), k.topic()
    ok(p.init())
    p.write(t, "a")

    def abort(topic: Topic, partition: int = 0, **overrides: Any) -> list[str]:
        topics = [{"name": topic.name, "partition_indexes": [partition]}]
        marker = {"producer_id": p.id, "producer_epoch": p.epoch, "topics": topics, **overrides}
        return errors(k.call("WriteTxnMarkers", markers=[marker]))

    return {
        "unknown topic": abort(k.absent()),
        "unknown partition": abort(t, 1),
        "previous epoch": abort(t, producer_epoch=p.epoch - 1),
        "second protocol, same epoch": abort(t, transaction_version=2),
        "still open": k.end(t, isolation_level=1),
        "accepted": abort(t, coordinator_epoch=5),
        "previous coordinator epoch": abort(t, coordinator_epoch=4),
        "log": k.contents(t),
    }


def describe_producers_after_a_marker(k: Client) -> object:
    seen = {}
    for protocol, v2 in (("first", False), ("second", True)):
        p = Producer(k, protocol, v2).write(t := k.topic(protocol), "a", "b")
        during = k.producers(t)
        ok(p.end(True))
        seen[protocol] = [during, k.producers(t)]
    return seen


def list_transactions_by_duration(k: Client) -> object:
    Producer(k, "busy").write(k.topic(), "a")
    return [until(lambda: list_transactions(k, duration_filter=1)), list_transactions(k, duration_filter=600_000)]
