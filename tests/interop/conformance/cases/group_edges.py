"""Corners of consumer groups: changes of protocol, replaced members, repeated requests, and odd arguments."""

from typing import Any

import wire
from client import TOPIC, Client, Topic, batch, committing, errors, ok, ordered, settings, sweep, until
from roles import Consumer, Member, describe_consumers, pair
from wire import Struct

SETTINGS = {
    "group.initial.rebalance.delay.ms": "0",
    "group.min.session.timeout.ms": "500",
    "group.consumer.assignment.interval.ms": "0",
    "offsets.topic.num.partitions": "1",
}
OFFSETS = "__consumer_offsets"


class Subscriber(Member):
    """A classic member of one topic, whose subscriptions and assignments are those of the Java consumer."""

    def __init__(
        self, k: Client, label: str, group: str, topic: Topic, instance: str | None = None, cooperative: bool = False
    ) -> None:
        super().__init__(k, label, group, instance)
        self.topic, self.cooperative = topic, cooperative
        self.owned: list[int] = []

    def send_join(self, version: int | None = None) -> None:
        kept = [{"topic": self.topic.name, "partitions": self.owned}] if self.cooperative and self.owned else []
        fields = {"topics": [self.topic.name], "owned_partitions": kept, "generation_id": self.generation}
        metadata = self.k.alias(wire.embedded("ConsumerProtocolSubscription", 3, **fields), f"{self.label} subscribes")
        name = "cooperative-sticky" if self.cooperative else "range"
        self.join_fields["protocols"] = [{"name": name, "metadata": metadata}]
        super().send_join(version)

    def take(self, *own_choice: int) -> int:
        """SyncGroup, in which a leader gives itself these partitions. Gives the number that it then owns."""
        chosen = [{"topic": self.topic.name, "partitions": own_choice}]
        assignment = wire.embedded("ConsumerProtocolAssignment", 3, assigned_partitions=chosen)
        reader = wire.Reader(ok(self.sync({self: assignment} if own_choice else None)).assignment)
        found = wire.decode_struct(wire.schema("ConsumerProtocolAssignment").root, reader, reader.number("h"))
        self.owned = sorted(n for item in found.assigned_partitions for n in item.partitions)
        return len(self.owned)

    def rejoin(self, *own_choice: int) -> int:
        ok(self.join())
        return self.take(*own_choice)


def _kind(k: Client, group: str) -> list[str]:
    """The group's type, protocol type and state."""
    found = next(item for item in k.list_groups() if item.group_id == group)
    return [found.group_type, found.protocol_type, found.group_state]


def _members(k: Client, group: str) -> list[Struct]:
    return [item.only("member_id", "instance_id", "member_type") for item in describe_consumers(k, group).members]


def _classic_of_two(k: Client, **options: Any) -> Subscriber:
    """The only member of a classic group, which owns both partitions of its topic."""
    a = Subscriber(k, "A", k.group(), k.topic(partitions=2), **options)
    a.rejoin(0, 1)
    return a


def _mixed(k: Client, instance: str | None = None) -> tuple[Subscriber, Consumer]:
    """A stable group with a member of each protocol, and a partition for each."""
    a = _classic_of_two(k)
    b = Consumer(k, "B", a.group, a.topic, instance_id=instance).holding(0)
    a.await_rebalance()
    a.rejoin()
    return a, b.holding(1)


def _shares(a: Subscriber, b: Consumer) -> list[int]:
    return sorted(a.owned + [n for _, n in b.partitions])


def _successor(k: Client, member: Member) -> Member:
    """The static member's next incarnation."""
    again = Member(k, member.label + "2", member.group, member.instance)
    again.join_fields = member.join_fields
    return again


def _twin(k: Client, member: Member) -> Member:
    """The same member on another connection."""
    twin = Member(k, member.label, member.group, member.instance)
    twin.id, twin.generation, twin.join_fields = member.id, member.generation, member.join_fields
    return twin


# Between the protocols


def consumer_upgrades_a_group_with_an_eager_member(k: Client) -> object:
    a = _classic_of_two(k)
    b = Consumer(k, "B", a.group, a.topic).holding(0)
    told = [a.await_rebalance(), a.commit(a.topic, 1), b.acknowledge(), _kind(k, a.group), _members(k, a.group)]
    joined = [a.join().without("generation_id"), a.take(), _shares(a, b.holding(1))]
    settled = [a.generation == b.epoch, a.heartbeat(), a.commit(a.topic, 2), _kind(k, a.group)]
    return [told, joined, settled, a.leave(), b.holding(2).partitions]


def cooperative_member_lets_go_in_its_second_join(k: Client) -> object:
    a = _classic_of_two(k, cooperative=True)
    b = Consumer(k, "B", a.group, a.topic).holding(0)
    first = [a.await_rebalance(), a.rejoin(), b.acknowledge(), a.heartbeat()]
    return [first, a.rejoin(), _shares(a, b.holding(1)), a.heartbeat(), _kind(k, a.group)]


def classic_member_joins_a_consumer_group(k: Client) -> object:
    b = Consumer(k, "B", k.group(), t := k.topic(partitions=2)).holding(2)
    a = Subscriber(k, "A", b.group, t)
    waiting = [a.rejoin(), a.heartbeat(), _members(k, b.group)]
    b.holding(1)
    return [waiting, a.await_rebalance(), a.rejoin(), _shares(a, b), _kind(k, b.group)]


def group_is_classic_again_when_its_last_consumer_leaves(k: Client) -> object:
    a, b = _mixed(k)
    ok(b.beat(member_epoch=-1))
    told = [a.await_rebalance(), _kind(k, a.group), describe_consumers(k, a.group), a.commit(a.topic, 1)]
    joined = a.join()
    led = [joined.only("protocol_name", "leader"), [member.member_id for member in joined.members]]
    return [told, led, a.take(0, 1), _kind(k, a.group)]


def static_member_takes_its_partitions_to_the_consumer_protocol(k: Client) -> object:
    a = _classic_of_two(k, instance="one")
    again = Consumer(k, "A2", a.group, a.topic, instance_id="one")
    return [again.join().error_code, again.partitions, _members(k, a.group), a.heartbeat()]


def static_member_takes_its_partitions_to_the_classic_protocol(k: Client) -> object:
    a, b = _mixed(k, "two")
    ok(b.beat(member_epoch=-2, instance_id="two"))
    again = Subscriber(k, "B2", a.group, a.topic, "two")
    again.rejoin()
    return [sorted(a.owned + again.owned), _kind(k, a.group), a.heartbeat(), again.heartbeat()]


def mixed_group_checks_classic_requests(k: Client) -> object:
    a, _ = _mixed(k)
    wrong = a.generation + 1
    strangers = [Member(k, "C", a.group, protocols=["sticky"]), Member(k, "D", a.group, protocol_type="connect")]
    return {
        "generation": [
            a.heartbeat(generation_id=wrong),
            a.sync(generation_id=wrong).error_code,
            a.commit(a.topic, 1, generation_id_or_member_epoch=wrong),
        ],
        "member": [a.heartbeat(member_id="x"), a.sync(member_id="x").error_code],
        "protocol": [a.sync(protocol_name="sticky").error_code, *(other.join().error_code for other in strangers)],
        "old commit": a.commit(a.topic, 1, version=2),
    }


def group_that_cannot_be_read_refuses_the_upgrade(k: Client) -> object:
    t = k.topic()
    connect = Member(k, "A", k.group("connect"), protocol_type="connect").alone()
    opaque = Member(k, "B", k.group("opaque"), topics=[t]).alone()  # its assignment is no ConsumerProtocolAssignment
    return [[Consumer(k, "C", a.group, t).join(), a.heartbeat(), _kind(k, a.group)] for a in (connect, opaque)]


def empty_group_changes_type_and_keeps_its_offsets(k: Client) -> object:
    k.commit(g := k.group(), t := k.topic(), 5)
    kinds = [_kind(k, g)]
    ok(Consumer(k, "A", g, t).holding(1).beat(member_epoch=-1))
    kinds.append(_kind(k, g))
    ok(Member(k, "B", g, protocol_type="connect").alone().leave())
    kinds.append(_kind(k, g))
    Consumer(k, "C", g, t).holding(1)
    return [kinds, _kind(k, g), k.committed(g, t)]


# The consumer protocol


def older_epoch_commits_only_partitions_owned_since_then(k: Client) -> object:
    t = k.topic(partitions=2)
    a = Consumer(k, "A", k.group(), t).holding(2)
    first = a.epoch
    b = Consumer(k, "B", a.group, t).holding(0)
    ((_, kept),) = a.holding(1).partitions

    def commit(epoch: int, *partitions: int) -> list[str]:
        topics = [committing(t, dict.fromkeys(partitions, 1))]
        fields = {"group_id": a.group, "member_id": a.id, "generation_id_or_member_epoch": epoch}
        return errors(k.call("OffsetCommit", topics=topics, **fields))

    shared = {"kept": commit(first, kept), "lost": commit(first, 1 - kept), "both": commit(first, 0, 1)}
    shared["lost, at the present epoch"] = commit(a.epoch, 1 - kept)
    ok(b.beat(member_epoch=-1))
    a.holding(2)
    regained = {"kept": commit(first, kept), "regained": commit(first, 1 - kept)}
    return [shared, regained, k.committed(a.group, t, member_id=a.id, member_epoch=first)]


def previous_epoch_is_taken_after_a_lost_response(k: Client) -> object:
    a = Consumer(k, "A", k.group(), t := k.topic()).holding(1)
    previous, owned = a.epoch, a.assigned
    ok(k.grow(t.name, 2))
    until(lambda: ok(a.beat()), lambda _: len(a.partitions) == 2)
    present = a.epoch
    repeated = a.beat(member_epoch=previous, topic_partitions=owned, subscribed_topic_names=[t.name])
    foreign = [{"topic_id": t.id, "partitions": [0, 1, 2]}]
    refused = [a.beat(member_epoch=previous), a.beat(member_epoch=previous, topic_partitions=foreign)]
    return [repeated.error_code, a.epoch == present > previous, refused]


def assignment_is_repeated_only_for_a_full_heartbeat(k: Client) -> object:
    a = Consumer(k, "A", k.group(), k.topic()).holding(1)
    full = {**a.join_fields, "topic_partitions": a.assigned}
    return [a.beat().assignment, a.beat(topic_partitions=a.assigned).assignment, a.beat(**full).assignment]


def range_assignor_gives_a_member_the_same_partitions_of_each_topic(k: Client) -> object:
    topics = [k.topic(label, 4) for label in "st"]
    a = Consumer(k, "A", k.group(), *topics, server_assignor="range").holding(8)
    b = Consumer(k, "B", a.group, *topics, server_assignor="range").holding(0)
    return [sorted([a.holding(4).partitions, b.holding(4).partitions]), describe_consumers(k, a.group).assignor_name]


def consumer_that_unsubscribes_stays_a_member(k: Client) -> object:
    named, matched = k.topic("named"), k.topic("matched")
    a = Consumer(k, "A", k.group(), named, subscribed_topic_regex=matched.name).holding(2)
    ok(a.beat(subscribed_topic_names=[]))
    by_pattern = a.holding(1).partitions
    ok(a.beat(subscribed_topic_regex=""))
    return [by_pattern, a.holding(0).partitions, _kind(k, a.group), _members(k, a.group)]


def consumer_that_does_not_let_go_in_time_is_dropped(k: Client) -> object:
    a = Consumer(k, "A", k.group(), t := k.topic(partitions=2), rebalance_timeout_ms=500).holding(2)
    b = Consumer(k, "B", a.group, t).holding(0)
    return [until(lambda: a.beat().error_code, "NONE".__ne__), b.holding(2).partitions]


def static_consumer_is_fenced_by_instance_id_and_removed_by_leave_group(k: Client) -> object:
    a = Consumer(k, "A", k.group(), k.topic(), instance_id="one").holding(1)
    beats = [a.beat(member_id="x", instance_id="one"), a.beat(instance_id="two"), a.beat(member_epoch=-2)]
    removed = k.call("LeaveGroup", group_id=a.group, members=[{"group_instance_id": name} for name in ("one", "two")])
    return [errors(beats), errors(removed), a.beat(), _kind(k, a.group)]


# The classic protocol


def static_member_is_replaced_while_its_join_waits(k: Client) -> object:
    a, b = Member(k, "A", k.group()).alone(), Member(k, "B", k.group(), "two")
    b.start_join()
    a.await_rebalance()
    (again := _successor(k, b)).start_join()
    return [b.receive_join(), a.join().members, again.receive_join().only("leader", "member_id")]


def static_member_replaced_before_the_assignment_starts_a_rebalance(k: Client) -> object:
    a, b = Member(k, "A", k.group()).alone(), Member(k, "B", k.group(), "two")
    ok(a.admit(b))
    b.send_sync()
    (again := _successor(k, b)).start_join()
    told = [b.k.receive().error_code, a.await_rebalance()]
    return [told, a.join().members, again.receive_join().generation_id == a.generation > b.generation]


def static_leader_returns_before_v9_and_is_not_told_that_it_leads(k: Client) -> object:
    a = Member(k, "A", k.group(), "one").alone()
    (again := _successor(k, a)).send_join(8)
    return [{"generation_id": a.generation}, again.receive_join(), again.sync().assignment]


def static_member_that_returns_with_another_protocol_starts_a_rebalance(k: Client) -> object:
    a = Member(k, "A", k.group(), "one", ["range", "sticky"]).alone()
    return [{"generation_id": a.generation}, Member(k, "A2", a.group, "one", ["sticky"]).join()]


def join_repeated_on_another_connection_is_answered_there(k: Client) -> object:
    a, b = Member(k, "A", k.group()).alone(), Member(k, "B", k.group())
    b.start_join()
    a.await_rebalance()
    (twin := _twin(k, b)).send_join()
    return [a.join().members, twin.receive_join().only("error_code", "leader"), twin.generation == a.generation]


def join_and_sync_repeated_after_their_answers_change_nothing(k: Client) -> object:
    a, b = Member(k, "A", k.group()).alone(), Member(k, "B", k.group())
    joined = a.admit(b)
    same = [a.join(), b.join()] == joined
    syncs = [a.sync({a: b"left", b: b"right"}), a.sync({a: b"other", b: b"other"}), b.sync(), b.sync()]
    return [same, [found.assignment for found in syncs], a.heartbeat()]


def waiting_sync_is_told_of_a_new_rebalance(k: Client) -> object:
    a, b = Member(k, "A", k.group()).alone(), Member(k, "B", k.group())
    ok(a.admit(b))
    wrong = [b.sync(protocol_name="sticky").error_code, b.sync(protocol_type="connect").error_code]
    b.send_sync()
    ok(a.leave())
    return [wrong, b.k.receive().error_code]


def pending_member_holds_up_a_rebalance_until_it_leaves_or_expires(k: Client) -> object:
    def with_pending(label: str, session_timeout_ms: int) -> tuple[Member, Member]:
        a = Member(k, "A", k.group(label)).alone()
        pending = Member(k, "P", a.group, session_timeout_ms=session_timeout_ms)
        pending.send_join()
        pending.receive_join()
        return a, pending

    a, leaving = with_pending("leaves", 60_000)
    unseen = [a.heartbeat(), leaving.heartbeat(), len(k.describe_group(a.group).members)]
    a.send_join()
    left = [k.await_state(a.group, "PreparingRebalance"), errors(leaving.leave()), len(a.receive_join().members)]
    b, expiring = with_pending("expires", 500)
    return [unseen, left, len(b.join().members), expiring.join()]


def leader_that_never_syncs_is_dropped(k: Client) -> object:
    ok((a := Member(k, "A", k.group(), rebalance_timeout_ms=500)).join())
    return [until(a.heartbeat, "NONE".__ne__), k.describe_group(a.group).group_state]


@sweep("LeaveGroup")
def sweep_leave_of_unknown_members_and_groups(k: Client) -> object:
    a, _ = pair(k, k.group())
    asked = {"member_id": "x", "members": [{"member_id": "x"}]}
    return [k.call("LeaveGroup", group_id=group, **asked) for group in (a.group, k.group("absent"))] + [a.heartbeat()]


# Offsets and administration


def empty_group_id_in_each_request(k: Client) -> object:
    t, nobody = k.topic(), Member(k, "A", "")
    k.group()
    return {
        "FindCoordinator": k.find_coordinator("").error_code,
        "SyncGroup": nobody.sync().error_code,
        "Heartbeat": nobody.heartbeat(),
        "LeaveGroup": errors(nobody.leave()),
        "ConsumerGroupDescribe": describe_consumers(k, "").error_code,
        "OffsetCommit": k.commit("", t, 5),
        "OffsetFetch": k.committed("", t),
        "DescribeGroups": k.describe_group("").only("error_code", "group_state"),
        "OffsetDelete": errors(k.delete_offsets("", t)),
        "DeleteGroups": k.delete_group(""),
    }


def offset_fetch_answers_each_group_as_often_as_it_is_named(k: Client) -> object:
    t, groups = k.topic(), [k.group(label) for label in ("one", "two", "absent", "one")]
    k.commit(groups[0], t, 1)
    k.commit(groups[1], t, 2)
    found = k.call("OffsetFetch", groups=[{"group_id": group, "topics": None} for group in groups])
    return ordered(found.groups, "group_id")


@sweep("OffsetFetch")
def sweep_offset_fetch_of_what_was_never_committed(k: Client) -> object:
    t = k.topic()
    k.find_coordinator(g := k.name("g"))
    k.commit(g, t, 5)
    return [k.offsets(g, t, [7]), k.offsets(g, k.absent()), k.offsets(k.name("absent"), t)]


def offset_delete_depends_on_the_type_and_state_of_the_group(k: Client) -> object:
    used, other = k.topic("used"), k.topic("other")

    def deleted(group: str) -> list[list[str]]:
        return [errors(k.delete_offsets(group, t)) for t in (used, other)]

    connect = Member(k, "A", k.group("connect"), protocol_type="connect").alone()
    named = Consumer(k, "B", k.group("named"), used).holding(1)
    matched = Consumer(k, "C", k.group("matched"), subscribed_topic_regex=used.name).holding(1)
    live = {member.group: deleted(member.group) for member in (connect, named, matched)}
    ok([connect.leave(), named.beat(member_epoch=-1)])
    empty = {member.group: deleted(member.group) for member in (connect, named)}
    return [live, empty, errors(k.delete_offsets(named.group, used, 0, 1))]


def delete_groups_answers_each_group(k: Client) -> object:
    t = k.topic()
    k.commit(k.group("empty"), t, 1)
    Member(k, "A", k.group("classic")).alone()
    Consumer(k, "B", k.group("modern"), t).holding(1)
    names = [k.name(label) for label in ("empty", "classic", "modern", "absent")]
    results = ordered(k.call("DeleteGroups", 3, groups_names=names).results, "group_id")
    return [[result.group_id, result.error_code, result.error_message] for result in results]


def find_coordinator_answers_each_key_and_refuses_unknown_types(k: Client) -> object:
    keys = [k.group("one"), k.group("two")]
    several = ordered(k.call("FindCoordinator", coordinator_keys=keys).coordinators, "key")
    unknown = [k.call("FindCoordinator", version, key="k", coordinator_keys=["k"], key_type=9) for version in (3, 4)]
    return [several, k.call("FindCoordinator", coordinator_keys=[]), errors(unknown)]


@settings({"auto.create.topics.enable": "false", "offsets.topic.num.partitions": "3"})
def offsets_topic_appears_on_first_use_and_is_closed_to_producers(k: Client) -> object:
    before = k.metadata(OFFSETS).error_code
    k.group()
    t, found = k.ready(OFFSETS, 3), k.metadata(OFFSETS)
    config = k.config(TOPIC, OFFSETS, "cleanup.policy", "compression.type", "segment.bytes")
    return [before, found.is_internal, len(found.partitions), config, k.produce(t, batch("x")).error_code]
