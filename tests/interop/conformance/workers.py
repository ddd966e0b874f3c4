"""The client side of share groups: a member with its share session, and the requests of an administrator."""

import base64
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

import wire
from client import GROUP, SET, Client, Topic, errors, ok, ordered, until
from wire import Struct

GAP, ACCEPT, RELEASE, REJECT, RENEW = range(5)
OPEN, CLOSE = 0, -1  # epochs of a share session
BATCH_OPTIMIZED, RECORD_LIMIT = 0, 1

Ack = tuple[int, ...]  # first offset, last offset, then one type for all or one for each
Delivery = list[Any]  # offset, value, delivery count


def share_group(k: Client, label: str = "g", config: Mapping[str, str] | None = None) -> str:
    """A group id with these settings in force. It reads from the start of the log unless they say otherwise."""
    group, config = k.group(label), {"share.auto.offset.reset": "earliest", **(config or {})}
    assert k.alter(GROUP, group, *((SET, key, value) for key, value in config.items())) == "NONE"
    k.settle()
    return group


def acknowledging(topic: Topic, acks: Mapping[int, Sequence[Ack]]) -> Struct:
    """One topic of a ShareFetch or ShareAcknowledge request, from {partition: acknowledgements}."""

    def batches(given: Sequence[Ack]) -> list[Struct]:
        return [Struct(first_offset=first, last_offset=last, acknowledge_types=types) for first, last, *types in given]

    partitions = [{"partition_index": n, "acknowledgement_batches": batches(given)} for n, given in acks.items()]
    return Struct(topic_id=topic.id, partitions=partitions)


def partitions_of(response: Struct) -> list[Struct]:
    return [partition for topic in response.responses for partition in topic.partitions]


def acquired(partition: Struct) -> dict[int, int]:
    """{offset: delivery count}, since a broker may cut the ranges as it likes."""
    ranges = partition.acquired_records
    return {at: item.delivery_count for item in ranges for at in range(item.first_offset, item.last_offset + 1)}


def deliveries(partition: Struct) -> list[Delivery]:
    """What an application is given: the acquired offsets that hold a record."""
    counts, batches = acquired(partition), wire.parse_batches(partition.records)
    records = [record for found in batches if "control" not in found for record in found.records]
    return [[record.offset, record.value, counts[record.offset]] for record in records if record.offset in counts]


def failure(response: Struct) -> str:
    """The outermost error of a response. One of the whole request is marked as such."""
    if response.error_code != "NONE":
        return f"request: {response.error_code}"
    return next((code for code in errors(response) if code != "NONE"), "NONE")


class Worker:
    """A member of a share group, on a connection of its own. It reads partition 0 of its first topic by default."""

    def __init__(self, k: Client, label: str, group: str, *topics: Topic) -> None:
        self.k, self.group, self.topics = k.another(label), group, topics
        self.id = k.alias(base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("="), label)
        self.epoch, self.session = 0, OPEN
        self.assigned: list[Struct] = []
        self.gaps: list[int] = []  # acquired offsets that held no record

    def beat(self, **overrides: Any) -> Struct:
        fields = {"group_id": self.group, "member_id": self.id, "member_epoch": self.epoch, **overrides}
        found = self.k.call("ShareGroupHeartbeat", **fields)
        if found.error_code != "NONE":
            return found.only("error_code")
        self.epoch = found.member_epoch
        if found.assignment is not None:
            self.assigned = found.assignment.topic_partitions
        return found

    def join(self, **overrides: Any) -> Struct:
        names = [topic.name for topic in self.topics]
        return self.beat(**{"member_epoch": 0, "subscribed_topic_names": names, **overrides})

    def leave(self) -> Struct:
        return self.beat(member_epoch=-1)

    @property
    def partitions(self) -> list[tuple[str, int]]:
        aliases = self.k.scene.aliases
        return sorted((aliases.get(item.topic_id, "?"), n) for item in self.assigned for n in item.partitions)

    def holding(self, count: int = 1) -> "Worker":
        """Join if need be, and heartbeat until it is assigned that many partitions."""
        if self.epoch <= 0:
            ok(self.join())
        until(lambda: ok(self.beat()) and len(self.partitions), count.__eq__)
        return self

    def in_session(self, api: str, epoch: int | None, **fields: Any) -> Struct:
        """Send at the session's next epoch, or the given one. Sent once, since a repeat would need another epoch."""
        epoch = self.session if epoch is None else epoch
        found = self.k.once(
            api, **{"group_id": self.group, "member_id": self.id, "share_session_epoch": epoch, **fields}
        )
        if found.error_code == "NONE":
            self.session = epoch + 1
        return found

    def fetch(self, *acks: Ack, partition: int = 0, epoch: int | None = None, **fields: Any) -> Struct:
        topics = [acknowledging(self.topics[0], {partition: acks})]
        usual = {"max_wait_ms": 20, "min_bytes": 1, "max_records": 500, "batch_size": 500, "topics": topics}
        return self.in_session("ShareFetch", epoch, **{**usual, **fields})

    def poll(self, **fields: Any) -> list[Delivery]:
        """What one fetch delivers."""
        found = []
        for partition in partitions_of(ok(self.fetch(**fields))):
            found += deliveries(partition)
            self.gaps += sorted(acquired(partition).keys() - {offset for offset, _, _ in found})
        return found

    def take(self, count: int = 1, **fields: Any) -> list[Delivery]:
        """Fetch until at least that many records have been delivered."""
        found: list[Delivery] = []

        def more() -> list[Delivery]:
            found.extend(self.poll(**{"max_wait_ms": 500, **fields}))
            return found

        return sorted(until(more, lambda seen: len(seen) >= count))

    def acknowledge(self, *acks: Ack, partition: int = 0, epoch: int | None = None, **fields: Any) -> Struct:
        topics = [acknowledging(self.topics[0], {partition: acks})] if acks else []
        return self.in_session("ShareAcknowledge", epoch, **{"topics": topics, **fields})

    def ack(self, *acks: Ack, **fields: Any) -> str:
        return failure(self.acknowledge(*acks, **fields))

    def skip_gaps(self) -> None:
        if self.gaps:
            ok(self.acknowledge(*((offset, offset, GAP) for offset in sorted(self.gaps))))
        self.gaps = []

    def quit(self) -> None:
        """Close the session, leave the group and hang up, upon which Kafka drops what it has cached."""
        if self.session != OPEN:
            ok(self.acknowledge(epoch=CLOSE))
        ok(self.leave())
        self.k.socket.close()
        self.k = self.k.another()
        self.k.settle()


def describe_workers(k: Client, group: str, **fields: Any) -> Struct:
    found = k.call("ShareGroupDescribe", group_ids=[group], **fields).groups[0]
    found.members.sort(key=lambda member: member.client_id)
    for member in found.members:
        member.subscribed_topic_names.sort()
        member.assignment.topic_partitions.sort(key=lambda item: item.topic_name)
        for item in member.assignment.topic_partitions:
            item.partitions.sort()
    return Struct(found if found.error_code == "NONE" else found.only("error_code"))


def in_order(topics: list[Struct]) -> list[Struct]:
    for topic in topics:
        topic.get("partitions", []).sort(key=lambda partition: partition.partition_index)
    return ordered(topics, "topic_name")


def share_offsets(k: Client, group: str, topic: Topic | None = None, partitions: Sequence[int] = (0,)) -> Struct:
    """DescribeShareGroupOffsets for one group. No topic means all."""
    topics = topic and [{"topic_name": topic.name, "partitions": partitions}]
    found = k.call("DescribeShareGroupOffsets", groups=[{"group_id": group, "topics": topics}]).groups[0]
    return Struct(found, topics=in_order(found.topics))


def progress(k: Client, group: str, topic: Topic) -> Struct:
    """The start offset and lag of partition 0."""
    return Struct(ok(share_offsets(k, group, topic)).topics[0].partitions[0].only("start_offset", "lag"))


def lag(k: Client, group: str, topic: Topic) -> Struct:
    """After an acknowledgement only this is certain: Kafka shows the start offset that it had before."""
    return progress(k, group, topic).only("lag")


def alter_offsets(k: Client, group: str, topic: Topic, offsets: Mapping[int, int]) -> Struct:
    partitions = [{"partition_index": n, "start_offset": at} for n, at in offsets.items()]
    found = k.call(
        "AlterShareGroupOffsets", group_id=group, topics=[{"topic_name": topic.name, "partitions": partitions}]
    )
    return Struct(found, responses=in_order(found.responses))


def delete_offsets(k: Client, group: str, *topics: Topic) -> Struct:
    found = k.call("DeleteShareGroupOffsets", group_id=group, topics=[{"topic_name": topic.name} for topic in topics])
    return Struct(found, responses=in_order(found.responses))
