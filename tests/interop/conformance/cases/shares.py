"""Share groups: members, share sessions, acknowledgements and start offsets."""

from client import GROUP, SET, Client, Topic, errors, ok, rec, sweep, until
from roles import Consumer, Member, Producer, describe_consumers
from wire import Struct
from workers import (
    ACCEPT,
    BATCH_OPTIMIZED,
    CLOSE,
    GAP,
    OPEN,
    RECORD_LIMIT,
    REJECT,
    RELEASE,
    RENEW,
    Ack,
    Worker,
    acknowledging,
    alter_offsets,
    delete_offsets,
    deliveries,
    describe_workers,
    failure,
    lag,
    partitions_of,
    progress,
    share_group,
    share_offsets,
)

SETTINGS = {
    "group.initial.rebalance.delay.ms": "0",
    "group.share.min.record.lock.duration.ms": "1000",
    "group.share.assignment.interval.ms": "0",
    "offsets.topic.num.partitions": "1",
    "share.coordinator.state.topic.num.partitions": "1",
    "transaction.state.log.num.partitions": "1",
}
SHORT_LOCK = {"share.record.lock.duration.ms": "1000"}


def _queue(k: Client, *batches: str, config: dict[str, str] | None = None, label: str = "") -> tuple[Worker, Topic]:
    """A worker that is assigned a topic of these batches, each letter a record."""
    t = k.topic("t" + label)
    for letters in batches:
        k.append(t, *letters)
    return Worker(k, "A" + label, share_group(k, "g" + label, config), t).holding(), t


def _held(
    k: Client, letters: str = "abc", config: dict[str, str] | None = None, label: str = ""
) -> tuple[Worker, Topic]:
    """A worker that has acquired one batch."""
    a, t = _queue(k, letters, config=config, label=label)
    a.take(len(letters))
    return a, t


def _colleague(k: Client, a: Worker) -> Worker:
    return Worker(k, "B", a.group, *a.topics).holding()


def _idle(k: Client) -> tuple[str, Topic]:
    """A group without members whose start offset is 2, of five records."""
    a, t = _held(k, "abcde")
    a.quit()
    ok(alter_offsets(k, a.group, t, {0: 2}))
    return a.group, t


def _shown(found: Struct) -> Struct:
    """A response without the leader, which only counts after an error that names it."""
    for partition in partitions_of(found):
        del partition["current_leader"]
        if "records" in partition:
            partition["records"] = deliveries(partition)
    return found


# Members


def heartbeat_joins_stays_and_leaves(k: Client) -> object:
    a = Worker(k, "A", k.group(), k.topic(partitions=2))
    joined = a.join().only("error_code", "member_id", "heartbeat_interval_ms")
    return [joined, a.holding(2).partitions, a.beat(), a.leave(), a.beat(member_epoch=1)]


def heartbeat_with_a_subscription_repeats_the_assignment(k: Client) -> object:
    a = Worker(k, "A", k.group(), t := k.topic()).holding()
    return {"full": a.beat(subscribed_topic_names=[t.name]).assignment, "rejoin": a.join().assignment}


def heartbeat_with_bad_epochs(k: Client) -> object:
    a = Worker(k, "A", k.group(), t := k.topic()).holding()
    return {
        "ahead": a.beat(member_epoch=a.epoch + 5),
        "still a member": a.beat().error_code,
        "unknown member": Worker(k, "B", a.group, t).beat(member_epoch=1),
        "unknown member leaves": Worker(k, "C", a.group, t).leave(),
        "unknown group": a.beat(group_id=k.group("other")),
        "leaves an unknown group": a.beat(group_id=k.group("other"), member_epoch=-1),
    }


def heartbeat_invalid_requests(k: Client) -> object:
    a = Worker(k, "A", k.group(), k.topic())
    found = {
        "no group": a.join(group_id=""),
        "no member": a.join(member_id=""),
        "null topics": a.join(subscribed_topic_names=None),
        "no topics": a.join(subscribed_topic_names=[]),
        "empty rack": a.join(rack_id=""),
        "epoch -2": a.join(member_epoch=-2),
        "epoch -3": a.join(member_epoch=-3),
    }
    return {name: answer.error_code for name, answer in found.items()}


def assignment_follows_topics_and_subscriptions(k: Client) -> object:
    a = Worker(k, "A", k.group(), k.absent("late"))
    found = {"absent": ok(a.join()) and a.partitions}
    late, other = k.topic("late"), k.topic("other", 3)
    found["created"] = a.holding(1).partitions
    ok(k.grow(late.name, 2))
    found["grown"] = a.holding(2).partitions
    ok(a.beat(subscribed_topic_names=[other.name]))
    found["resubscribed"] = a.holding(3).partitions
    ok(a.beat(subscribed_topic_names=[]))
    return {**found, "unsubscribed": a.holding(0).partitions}


def more_members_than_partitions(k: Client) -> object:
    g, t = k.group(), k.topic(partitions=2)
    workers = [Worker(k, "A", g, t).holding(2), *(Worker(k, label, g, t) for label in "BCD")]
    ok([worker.join() for worker in workers[1:]])
    until(lambda: [ok(worker.beat()) and worker.partitions for worker in workers], all)
    covered = sorted({partition for worker in workers for partition in worker.partitions})
    ok([worker.leave() for worker in workers[1:]])
    return {"covered": covered, "alone again": workers[0].holding(2).partitions}


def share_member_in_a_group_of_another_kind(k: Client) -> object:
    t = k.topic()
    classic, consumer = Member(k, "M", k.group("classic")).alone(), Consumer(k, "C", k.group("new"), t).holding(1)
    k.commit(offsets_only := k.group("offsets"), t, 1)
    return {
        group: {
            "join": Worker(k, "A", group, t).join().error_code,
            "describe": describe_workers(k, group).error_code,
            "alter": alter_offsets(k, group, t, {0: 0}).error_code,
            "delete": delete_offsets(k, group, t).error_code,
        }
        for group in (classic.group, consumer.group, offsets_only)
    }


def other_kinds_of_request_on_a_share_group(k: Client) -> object:
    a = Worker(k, "A", k.group(), t := k.topic()).holding()

    def attempts() -> object:
        return {
            "JoinGroup": Member(k, "M", a.group, "instance").join().error_code,
            "ConsumerGroupHeartbeat": Consumer(k, "C", a.group, t).join().error_code,
            "ConsumerGroupDescribe": describe_consumers(k, a.group).error_code,
            "DescribeGroups": k.describe_group(a.group).only("error_code", "group_state"),
            "DescribeGroups v5": k.describe_group(a.group, 5).only("error_code", "group_state"),
            "OffsetCommit": k.commit(a.group, t, 1),
            "OffsetFetch": k.committed(a.group, t),
            "OffsetDelete": k.delete_offsets(a.group, t).error_code,
        }

    return {"with a member": attempts(), "empty": ok(a.leave()) and attempts()}


def describe_share_group(k: Client) -> object:
    a = Worker(k, "A", k.group(), k.topic("t", 2), k.topic("u"))
    ok(a.join(rack_id="rack"))
    stable = describe_workers(k, a.holding(3).group, include_authorized_operations=True)
    ok(a.leave())
    return {
        "stable": stable,
        "empty": describe_workers(k, a.group).without("assignment_epoch"),
        "unknown": describe_workers(k, k.group("other")),
        "no id": describe_workers(k, ""),
    }


@sweep("ListGroups")
def sweep_list_groups(k: Client) -> object:
    Worker(k, "A", k.group(), k.topic()).holding()
    return k.list_groups()


def list_groups_with_filters(k: Client) -> object:
    Worker(k, "A", k.group("busy"), t := k.topic()).holding()
    Worker(k, "B", k.group("idle"), t).holding().quit()
    Member(k, "M", k.group("classic")).alone()
    return [k.list_groups(types_filter=["Share"]), k.list_groups(states_filter=["empty"])]


def delete_group_forgets_its_progress(k: Client) -> object:
    a, t = _held(k)
    ok(a.acknowledge((0, 2, ACCEPT)))
    busy = k.delete_group(a.group)
    a.quit()
    found = [busy, k.delete_group(a.group), k.list_groups(), describe_workers(k, a.group), k.delete_group(a.group)]
    return [*found, share_offsets(k, a.group), Worker(k, "B", share_group(k), t).holding().take(3)]


# Sessions


@sweep("ShareFetch")
def sweep_share_fetch(k: Client) -> object:
    a, t = _queue(k, "abc")
    first = until(lambda: _shown(a.fetch(max_wait_ms=500)), lambda seen: any(p.records for p in partitions_of(seen)))
    return [first, _shown(a.fetch((0, 2, ACCEPT))), lag(k, a.group, t)]


@sweep("ShareAcknowledge")
def sweep_share_acknowledge(k: Client) -> object:
    a, t = _held(k)
    return [_shown(a.acknowledge((0, 1, ACCEPT))), lag(k, a.group, t), _shown(a.acknowledge(epoch=CLOSE))]


@sweep("ShareFetch")
def fetch_session_epochs(k: Client) -> object:
    a, _ = _queue(k)
    steps = [("unknown", 1), ("close unknown", CLOSE), ("open", OPEN), ("next", 1), ("repeated", 1), ("ahead", 5)]
    steps += [("after errors", 2), ("reopen", OPEN), ("old session's", 3), ("new session's", 1), ("close", CLOSE)]
    return {name: failure(a.fetch(epoch=epoch, topics=[])) for name, epoch in [*steps, ("closed", 2)]}


@sweep("ShareAcknowledge")
def acknowledge_session_epochs(k: Client) -> object:
    a, _ = _queue(k)
    found = {name: a.ack(epoch=epoch) for name, epoch in [("open", OPEN), ("unknown", 1), ("close unknown", CLOSE)]}
    ok(a.fetch())
    found |= {name: a.ack(epoch=epoch) for name, epoch in [("next", 1), ("repeated", 1), ("ahead", 5)]}
    found["fetch follows"] = failure(a.fetch(epoch=2))
    return found | {"close": a.ack(epoch=CLOSE), "closed": a.ack(epoch=3)}


def invalid_session_requests(k: Client) -> object:
    a, _ = _queue(k)
    found = {"acknowledges as it opens": failure(a.fetch((0, 0, ACCEPT), epoch=OPEN))}
    for name, value in [("group_id", None), ("member_id", None), ("member_id", "")]:
        fetched = a.in_session("ShareFetch", OPEN, **{name: value})
        found[f"{name} {value!r}"] = (
            f"{failure(fetched)}, {failure(a.in_session('ShareAcknowledge', 1, **{name: value}))}"
        )
    return found


def session_remembers_and_forgets_partitions(k: Client) -> object:
    a = Worker(k, "A", share_group(k), t := k.topic(partitions=2)).holding(2)
    ok(a.fetch(topics=[acknowledging(t, {0: [], 1: []})]))
    k.append(t, "a", partition=1)
    found = {"remembered": a.take(topics=[]), "idle": a.fetch(topics=[]).responses}
    ok(a.fetch(topics=[], forgotten_topics_data=[{"topic_id": t.id, "partitions": [1]}]))
    k.append(t, "b", partition=1)
    found |= {"forgotten": a.poll(topics=[]), "acknowledged all the same": a.ack((0, 0, ACCEPT), partition=1)}
    return found | {"added again": a.take(partition=1)}


def waiting_fetch_is_woken_by_an_append(k: Client) -> object:
    a, t = _held(k, "a")
    fields = {"group_id": a.group, "member_id": a.id, "max_wait_ms": 60_000, "min_bytes": 1, "max_records": 9}
    a.k.send("ShareFetch", share_session_epoch=a.session, batch_size=9, **fields)
    k.append(t, "b")
    return _shown(a.k.receive()).responses


def closing_a_session_releases(k: Client) -> object:
    a, _ = _held(k)
    return [a.ack((0, 0, ACCEPT), epoch=CLOSE), _colleague(k, a).take(2)]


@sweep("ShareFetch")
def closing_with_a_fetch_releases(k: Client) -> object:
    a, t = _held(k)
    k.append(t, "d")
    return [_shown(a.fetch((0, 0, ACCEPT), epoch=CLOSE)).responses, _colleague(k, a).take(3)]


def losing_the_connection_releases(k: Client) -> object:
    a, _ = _held(k)
    a.k.socket.close()
    a.k = k.another()
    return [_colleague(k, a).take(3), a.ack((0, 0, ACCEPT))]


def reopening_a_session_keeps_what_is_held(k: Client) -> object:
    a, _ = _held(k)
    return [a.poll(epoch=OPEN), a.ack((0, 2, ACCEPT))]


def unknown_topics_and_partitions(k: Client) -> object:
    a, t = _held(k)
    found = {}
    for name, topic, partition in [("topic", k.absent(), 0), ("partition", t, 7)]:
        ok(a.fetch(epoch=OPEN, topics=[]))
        acks = [acknowledging(topic, {partition: [(0, 0, ACCEPT)]})]
        found[name] = {
            "acknowledge": errors(a.acknowledge(topics=acks)),
            "fetch": errors(a.fetch(topics=[acknowledging(topic, {partition: []})])),
            "both": errors(a.fetch(topics=acks)),
        }
    return found


# Acknowledgements


def each_type_of_acknowledgement(k: Client) -> object:
    a, t = _held(k, "abcde")
    answer = a.ack((0, 0, ACCEPT), (1, 1, REJECT), (2, 2, GAP), (3, 3, RELEASE), (4, 4, ACCEPT))
    return [answer, lag(k, a.group, t), a.take(), a.ack((3, 3, ACCEPT)), lag(k, a.group, t), a.poll()]


def a_type_for_each_offset(k: Client) -> object:
    a, t = _queue(k, "abc", "def")
    a.take(6)
    answer = a.ack((0, 5, ACCEPT, RELEASE, REJECT, GAP, RELEASE, ACCEPT))
    return [answer, lag(k, a.group, t), a.take(2), a.poll()]


def invalid_acknowledgements(k: Client) -> object:
    a, _ = _held(k, "abcde")
    attempts: dict[str, list[Ack]] = {
        "backwards": [(2, 1, ACCEPT)],
        "overlapping": [(0, 2, ACCEPT), (1, 3, ACCEPT)],
        "out of order": [(3, 3, ACCEPT), (0, 0, ACCEPT)],
        "no type": [(0, 0)],
        "too few types": [(0, 2, ACCEPT, ACCEPT)],
        "too many types": [(0, 0, ACCEPT, ACCEPT)],
        "type 5": [(0, 0, 5)],
        "type -1": [(0, 0, -1)],
        "renewal without its flag": [(0, 0, RENEW)],
        "never fetched": [(7, 8, ACCEPT)],
        "partly fetched": [(3, 8, ACCEPT)],
        "one good, one never fetched": [(0, 0, ACCEPT), (7, 8, ACCEPT)],
    }
    found = {name: [a.ack(*acks), errors(a.fetch(*acks))] for name, acks in attempts.items()}
    return [found, a.ack((0, 4, RELEASE)), a.take(5)]


def acknowledging_twice(k: Client) -> object:
    a, _ = _held(k, "abcde")
    ok(a.acknowledge((0, 0, ACCEPT), (2, 2, ACCEPT), (3, 3, RELEASE)))
    return {
        "below the start": a.ack((0, 0, ACCEPT)),
        "accepted": a.ack((2, 2, ACCEPT)),
        "released": a.ack((3, 3, ACCEPT)),
        "held and accepted": a.ack((1, 2, ACCEPT)),
        "across the start": a.ack((0, 1, ACCEPT)),
    }


def acknowledging_for_another_member(k: Client) -> object:
    a, _ = _held(k)
    b = _colleague(k, a)
    return [
        b.poll(),
        b.ack((0, 2, ACCEPT)),
        b.ack((1, 1, RELEASE)),
        errors(b.fetch((0, 2, ACCEPT))),
        a.ack((0, 2, ACCEPT)),
    ]


def renewal_requests(k: Client) -> object:
    a, t = _held(k)
    k.append(t, "d")
    nothing = {"max_wait_ms": 0, "min_bytes": 0, "max_bytes": 0, "max_records": 0, "batch_size": 0}
    found = {
        "acknowledge": _shown(a.acknowledge((0, 2, RENEW, ACCEPT, RENEW), is_renew_ack=True)),
        "fetch": _shown(a.fetch((0, 0, RENEW), is_renew_ack=True, **nothing)),
        "not held": a.ack((1, 1, RENEW), is_renew_ack=True),
        "still held": a.ack((0, 0, ACCEPT), (2, 2, ACCEPT)),
    }
    return found | {"fetch that asks for records": failure(a.fetch(is_renew_ack=True))}


def renewal_turned_off(k: Client) -> object:
    a, _ = _held(k, config={"share.renew.acknowledge.enable": "false"})
    return [a.ack((0, 2, RENEW), is_renew_ack=True), a.ack((0, 2, ACCEPT))]


def delivery_count_has_a_limit(k: Client) -> object:
    found = {}
    for label, limit, config in [("default", 5, {}), ("two", 2, {"share.delivery.count.limit": "2"})]:
        a, t = _queue(k, "a", config=config, label=label)
        rounds = [[a.take(), a.ack((0, 0, RELEASE))] for _ in range(limit)]
        found[label] = [rounds, lag(k, a.group, t), a.poll()]
    return found


def lock_expires(k: Client) -> object:
    a, t = _queue(k, config=SHORT_LOCK)
    b = _colleague(k, a)
    k.append(t, *"abc")
    found = [a.take(3), a.ack((1, 1, ACCEPT)), b.fetch(topics=[]).acquisition_lock_timeout_ms]
    return [*found, b.take(2), a.ack((0, 0, ACCEPT)), b.ack((0, 0, ACCEPT), (2, 2, ACCEPT))]


def renewal_outlasts_the_lock(k: Client) -> object:
    a, t = _queue(k, config=SHORT_LOCK)
    b = _colleague(k, a)
    k.append(t, *"ab")
    a.take(2)
    expired = until(lambda: ok(a.acknowledge((0, 0, RENEW), is_renew_ack=True)) and b.poll())
    return [expired, a.ack((0, 0, ACCEPT))]


# What a fetch acquires


def max_records_in_whole_batches(k: Client) -> object:
    a, _ = _queue(k, "abc", "def", "ghi", "jkl")
    return [a.take(max_records=count, share_acquire_mode=BATCH_OPTIMIZED) for count in (1, 4, 3)]


def max_records_as_a_limit(k: Client) -> object:
    a, _ = _queue(k, "abc", "def", "ghi")
    found = [a.take(max_records=count, share_acquire_mode=RECORD_LIMIT) for count in (2, 1, 4)]
    ok(a.acknowledge((0, 2, RELEASE)))
    return [*found, a.take(max_records=1, share_acquire_mode=RECORD_LIMIT), _colleague(k, a).take(4)]


def max_bytes_lets_one_batch_through(k: Client) -> object:
    a, _ = _queue(k, "ab", "cd")
    return [a.take(max_bytes=1), a.take(max_bytes=1)]


def records_in_flight_are_bounded(k: Client) -> object:
    a, _ = _queue(k, *["x" * 50] * 4, config={"share.partition.max.record.locks": "100"})
    held = len(a.take(50, max_records=50)) + len(a.take(50, max_records=50))
    full = a.poll()
    ok(a.acknowledge((0, 99, ACCEPT)))
    return [held, full, a.take(max_records=50)[0]]


def groups_are_independent(k: Client) -> object:
    a, t = _held(k)
    ok(a.acknowledge((0, 2, ACCEPT)))
    return Worker(k, "B", share_group(k, "other"), t).holding().take(3)


def reset_to_latest_by_default(k: Client) -> object:
    k.append(t := k.topic(), "old")
    a = Worker(k, "A", k.group(), t).holding()
    _, found = until(lambda: (k.append(t, "new"), a.poll(max_wait_ms=200)), all)
    return found[0][1:]


def reset_by_duration(k: Client) -> object:
    k.append(t := k.topic(), rec("ten minutes old"))
    k.append(t, rec("fresh", at=600_000))
    return Worker(k, "A", share_group(k, config={"share.auto.offset.reset": "by_duration:PT5M"}), t).holding().take()


def group_settings_are_checked(k: Client) -> object:
    attempts = {
        "share.auto.offset.reset": ["latest", "none", "by_duration:P1D", "by_duration:-PT1H", "by_duration"],
        "share.isolation.level": ["read_committed", "other"],
        "share.record.lock.duration.ms": ["999", "60000", "60001"],
        "share.delivery.count.limit": ["1", "10", "11"],
        "share.partition.max.record.locks": ["99", "4000", "4001"],
        "share.session.timeout.ms": ["44999", "60000", "60001"],
        "share.heartbeat.interval.ms": ["4999", "15000", "15001"],
    }
    g = k.group()
    return {key: {value: k.alter(GROUP, g, (SET, key, value)) for value in values} for key, values in attempts.items()}


def isolation_levels(k: Client) -> object:
    t, found = k.topic(), {}
    (p := Producer(k)).write(t, "aborted").end(commit=False)
    until(lambda: k.end(t), (2).__eq__)
    p.write(t, "committed").end(commit=True)
    until(lambda: k.end(t), (4).__eq__)
    p.write(t, "open")
    k.append(t, "plain")
    for level, count in [("read_uncommitted", 4), ("read_committed", 1)]:
        a = Worker(k, level, share_group(k, level, {"share.isolation.level": level}), t).holding()
        found[level] = a.take(count) + a.poll()
        ok(a.acknowledge(*((offset, offset, ACCEPT) for offset, _, _ in found[level])))
    p.end(commit=False)
    until(lambda: k.end(t, isolation_level=1), (7).__eq__)
    found["after the abort"] = a.take() + a.poll()
    ok(a.acknowledge((5, 5, ACCEPT)))
    a.skip_gaps()
    return [found, lag(k, a.group, t)]


def records_deleted_under_a_group(k: Client) -> object:
    a, t = _queue(k, "ab", "cd", "ef")
    a.take(max_records=2)
    ok([a.acknowledge((0, 0, ACCEPT), (1, 1, RELEASE)), k.delete_records(t, 4)])
    return [a.take(2), a.ack((4, 5, ACCEPT)), lag(k, a.group, t)]


def held_records_deleted_under_a_group(k: Client) -> object:
    a, t = _held(k, "abcd")
    ok(k.delete_records(t, 4))
    k.append(t, "e")
    return [a.take(), a.ack((0, 1, ACCEPT), (2, 3, RELEASE)), a.poll(), a.ack((4, 4, ACCEPT)), lag(k, a.group, t)]


def topic_deleted_under_a_group(k: Client) -> object:
    a, t = _held(k)
    ok([a.acknowledge((0, 0, ACCEPT)), k.delete(t.name)])
    k.settle()
    found = {"acknowledge": a.ack((1, 1, ACCEPT)), "fetch": failure(a.fetch()), "assigned": a.holding(0).partitions}
    until(lambda: not share_offsets(k, a.group).topics)
    k.append(again := k.topic(), "new")
    a.topics = (again,)
    return found | {"same name": a.holding(1).take(epoch=OPEN)}


# Start offsets


@sweep("DescribeShareGroupOffsets")
def sweep_describe_offsets(k: Client) -> object:
    g, t = _idle(k)
    return [share_offsets(k, g, t), share_offsets(k, g)]


def offsets_that_do_not_exist(k: Client) -> object:
    g, t = _idle(k)
    return {
        "group": share_offsets(k, k.group("other"), t),
        "all of an unknown group": share_offsets(k, k.group("other")),
        "topic": share_offsets(k, g, k.absent()),
        "topic never read": share_offsets(k, g, k.topic("unread")),
    }


def lag_leaves_out_what_is_done(k: Client) -> object:
    a, t = _held(k, "abcdef")
    ok(a.acknowledge((0, 0, ACCEPT), (2, 2, ACCEPT), (3, 3, REJECT), (4, 4, RELEASE)))
    before = lag(k, a.group, t)
    k.append(t, *"gh")
    return [before, lag(k, a.group, t)]


def alter_offsets_starts_afresh(k: Client) -> object:
    g, t = _idle(k)
    found = [alter_offsets(k, g, t, {0: 1}), progress(k, g, t), (b := Worker(k, "B", g, t).holding()).take(4)]
    return [*found, alter_offsets(k, g, t, {0: 0}), b.ack((1, 4, ACCEPT))]


def alter_offsets_of_what_does_not_exist(k: Client) -> object:
    g, t = _idle(k)
    return {
        "topic": alter_offsets(k, g, k.absent(), {0: 1}),
        "partition": [alter_offsets(k, g, t, {0: 3, 7: 1}), progress(k, g, t)],
        "past the end": [errors(alter_offsets(k, g, t, {0: 99})), progress(k, g, t).start_offset],
        "group": [alter_offsets(k, new := k.group("new"), t, {0: 4}), k.list_groups(), progress(k, new, t)],
        "no id": alter_offsets(k, "", t, {0: 1}),
    }


def delete_offsets_starts_afresh(k: Client) -> object:
    g, t = _idle(k)
    found = [delete_offsets(k, g, t), share_offsets(k, g), progress(k, g, t), k.list_groups()]
    return [*found, Worker(k, "B", g, t).holding().take(5), delete_offsets(k, g, t)]


def delete_offsets_of_what_does_not_exist(k: Client) -> object:
    g, t = _idle(k)
    return {
        "topic": delete_offsets(k, g, k.absent()),
        "topic never read": delete_offsets(k, g, k.topic("unread")),
        "group": delete_offsets(k, k.group("other"), t),
        "no id": delete_offsets(k, "", t),
    }
