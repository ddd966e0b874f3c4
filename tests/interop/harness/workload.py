"""A ledger and a bank on librdkafka, which run against a replica set and remember all that they were told."""

import signal
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from harness.clients import CONFLUENT_KAFKA
from harness.process import until
from harness.programs import Program, python_program
from harness.replica_set import ReplicaSet

LEDGER = "ledger"
ACCOUNTS = "accounts"
PARTITIONS = 3
OPENING_BALANCE = 1000
# This is more than a writer can have in flight, so that some of the records were also sent after the wait began.
RECORDS_OF_PROGRESS = 45
TRANSFERS_OF_PROGRESS = 2

# The offsets and values of each partition, in the order in which a client saw them.
Records = dict[int, list[tuple[int, str]]]


def parse_records(lines: Iterable[str]) -> Records:
    """A line is "PARTITION OFFSET VALUE"."""
    records: Records = {partition: [] for partition in range(PARTITIONS)}
    for line in lines:
        partition, offset, value = line.split(maxsplit=2)
        records[int(partition)].append((int(offset), value))
    return records


class Workload:
    """Two writers count into the ledger. The teller takes its records as orders. The programs end with the stack.

    Each topic has a reader in every rack, so there are readers on the leader and on both standbys.
    """

    def __init__(self, replica_set: ReplicaSet, folder: Path, stack: ExitStack) -> None:
        self.replica_set = replica_set
        self.folder = folder
        self.stack = stack
        for topic in (LEDGER, ACCOUNTS):
            driver = [*CONFLUENT_KAFKA.command(), replica_set.address]
            replica_set.client_host.run(*driver, "create", topic, str(PARTITIONS))
            # Truncating and catching up then have to cross the ends of segments.
            replica_set.client_host.run(*driver, "configure", topic, "internal.segment.bytes", "50000")

        self.writers = {
            name: self._start(f"writer-{name}", "write_ledger.py", LEDGER, str(PARTITIONS), name) for name in "ab"
        }
        self.teller = self._start("teller", "bank_teller.py", LEDGER, ACCOUNTS, *[str(OPENING_BALANCE)] * PARTITIONS)
        self.readers = self._start_readers(LEDGER, "read_uncommitted")
        self.auditors = self._start_readers(ACCOUNTS, "read_committed")

    def await_writes(self, records: int = RECORDS_OF_PROGRESS) -> None:
        """Until each writer has that many more acknowledgements, and the teller has committed again."""
        goals = {writer: writer.count() + records for writer in self.writers.values()}
        self._await_counts({**goals, self.teller: self.teller.count() + TRANSFERS_OF_PROGRESS})

    def await_reads(self) -> None:
        """Until every reader has as many records as have been acknowledged by now."""
        records = sum(writer.count() for writer in self.writers.values())
        balances = self.teller.count() * PARTITIONS
        self._await_counts(dict.fromkeys(self.readers, records) | dict.fromkeys(self.auditors, balances))

    @contextmanager
    def paused(self) -> Iterator[None]:
        writing = [*self.writers.values(), self.teller]
        for program in writing:
            program.process.send_signal(signal.SIGSTOP)
        yield
        for program in writing:
            program.process.send_signal(signal.SIGCONT)

    def stop_and_check(self) -> None:
        for program in (self.teller, *self.writers.values()):
            program.stop()
        self.await_reads()
        self._check_ledger()
        self._check_bank()

    def _check_ledger(self) -> None:
        stored = self._stored(LEDGER)
        acknowledged = parse_records(line for writer in self.writers.values() for line in writer.lines())
        for partition, records in stored.items():
            assert records == sorted(acknowledged[partition]), "the ledger differs from what was acknowledged"
            numbers = defaultdict(list)
            for _, value in records:
                name, number = value.split()
                numbers[name].append(int(number))
            assert numbers.keys() == self.writers.keys()
            for name, found in numbers.items():
                assert found == list(range(len(found))), f"the records of writer {name} are not in order"
        for reader in self.readers:
            assert parse_records(reader.lines()) == stored, f"the ledger differs from what {reader.output.name} saw"

    def _check_bank(self) -> None:
        stored = self._stored(ACCOUNTS)
        for auditor in self.auditors:
            assert parse_records(auditor.lines()) == stored, f"the accounts differ from what {auditor.output.name} saw"

        # Each committed transaction has one record in every account.
        served = defaultdict(list)
        for order, *records in zip(self.teller.lines(), *stored.values(), strict=True):
            entries = [value.rsplit(maxsplit=1) for _, value in records]
            assert {entry[0] for entry in entries} == {order}, f"the accounts have {records} for the order {order}"
            assert sum(int(entry[1]) for entry in entries) == OPENING_BALANCE * PARTITIONS, records
            partition, offset = order.split()
            served[partition].append(int(offset))
        for offsets in served.values():
            assert offsets == list(range(len(offsets))), "an order was served twice, or not at all"

    def _stored(self, topic: str) -> Records:
        """What a new read_committed consumer finds."""
        reading = ["-C", "-t", topic, "-e", "-f", "%p %o %s\n", "-X", "fetch.wait.max.ms=10"]
        return parse_records(self.replica_set.client_host.run("kcat", "-b", self.replica_set.address, *reading).lines)

    def _await_counts(self, goals: dict[Program, int]) -> None:
        def missing() -> dict[str, int]:
            self.replica_set.check_running()
            lacks = {program.output.name: goal - program.count() for program, goal in goals.items()}
            return {name: lack for name, lack in lacks.items() if lack > 0}

        until(missing, lambda seen: not seen)

    def _start_readers(self, topic: str, isolation_level: str) -> list[Program]:
        reading = ["print_records.py", topic, str(PARTITIONS), f"isolation.level={isolation_level}"]
        racks = [node.rack for node in self.replica_set.nodes]
        return [self._start(f"{topic}-reader-{rack}", *reading, f"client.rack={rack}") for rack in racks]

    def _start(self, name: str, source: str, *arguments: str) -> Program:
        command = self.replica_set.client_host.enter([*python_program(source), self.replica_set.address, *arguments])
        return Program.start(command, self.folder / name, self.stack)
