"""A ledger and a bank on a replica set, through kills, freezes, lost disks, network partitions and outages of etcd.

The three nodes, etcd and the clients each have a network namespace. FAULT_SEED repeats the choices of a long run, and
FAULT_ROUNDS says how often that run goes through all the faults.
"""

import os
import random
import time
from contextlib import ExitStack

import pytest

from harness.fixtures import UNDER_TEST
from harness.hosts import Router, both_ways, one_way
from harness.process import until
from harness.replica_set import NODE_IDS, ReplicaSet
from harness.workload import Workload

pytestmark = pytest.mark.kbroker_only

# A writer sends at most 150 records a second, so these take longer than any timeout of the set.
RECORDS_OF_AN_OUTAGE = 600


class Scene:
    """A set under load. `leader`, `standby` and `other_standby` are the roles from before the current fault."""

    def __init__(self, router, replica_set, workload, min_in_sync):
        self.router = router
        self.set = replica_set
        self.workload = workload
        self.min_in_sync = min_in_sync

    def go_through(self, faults, choices):
        self.await_healed()
        for fault in faults:
            self.leader = self.set.leader()
            self.standby, self.other_standby = choices.sample(self.set.others(self.leader), 2)
            now = time.strftime("%H:%M:%S", time.gmtime())
            print(f"{now} {fault.__name__}: node {self.leader.id} leads, and the standby is node {self.standby.id}")
            fault(self)
            self.await_healed()
        self.workload.stop_and_check()
        self.set.await_equal_contents()
        assert "panicked" not in self.set.output()

    def await_healed(self):
        self.workload.await_writes()
        self.set.await_in_sync()
        with self.workload.paused():
            self.set.await_equal_contents()
        self.workload.await_reads()

    def await_writes_without(self, node):
        self.set.await_dropped(node)
        self.workload.await_writes()

    def await_writes_after_split(self, max_in_sync):
        """Either side of a broken link may win. The winner takes writes if it has enough nodes."""
        roles = until(self.set.roles, lambda seen: len(seen.in_sync_ids) <= max_in_sync or self.is_deposed(seen))
        if len(roles.in_sync_ids) >= self.min_in_sync:
            self.workload.await_writes()

    def is_deposed(self, roles):
        return self.leader.id not in roles.in_sync_ids

    def standby_hosts(self):
        return [self.standby.host, self.other_standby.host]

    def all_but_leader(self):
        return [*self.standby_hosts(), self.set.etcd.host, self.set.client_host]


def kill_leader(scene):
    with scene.leader.killed():
        scene.await_writes_without(scene.leader)


def kill_standby(scene):
    with scene.standby.killed():
        scene.await_writes_without(scene.standby)


def freeze_leader(scene):
    with scene.leader.frozen():
        scene.await_writes_without(scene.leader)


def freeze_standby(scene):
    with scene.standby.frozen():
        scene.await_writes_without(scene.standby)


def wipe_leader(scene):
    """The node is back at once, so the register may still name it."""
    with scene.leader.killed():
        scene.leader.wipe()


def wipe_standby(scene):
    with scene.standby.killed():
        scene.standby.wipe()


def cut_leader_from_standby(scene):
    with scene.router.dropping(both_ways(scene.leader.host, [scene.standby.host])):
        scene.await_writes_after_split(max_in_sync=2)


def drop_from_leader_to_standby(scene):
    with scene.router.dropping(one_way([scene.leader.host], [scene.standby.host])):
        scene.await_writes_after_split(max_in_sync=2)


def drop_from_standbys_to_leader(scene):
    with scene.router.dropping(one_way(scene.standby_hosts(), [scene.leader.host])):
        scene.await_writes_after_split(max_in_sync=1)


def cut_leader_from_standbys(scene):
    with scene.router.dropping(both_ways(scene.leader.host, scene.standby_hosts())):
        scene.await_writes_after_split(max_in_sync=1)


def cut_leader_from_all_but_clients(scene):
    """The old leader goes on getting writes, and must acknowledge none."""
    with scene.router.dropping(both_ways(scene.leader.host, [*scene.standby_hosts(), scene.set.etcd.host])):
        scene.await_writes_without(scene.leader)


def cut_leader_from_everything(scene):
    with scene.router.dropping(both_ways(scene.leader.host, scene.all_but_leader())):
        scene.await_writes_without(scene.leader)


def drop_all_from_leader(scene):
    with scene.router.dropping(one_way([scene.leader.host], scene.all_but_leader())):
        scene.await_writes_without(scene.leader)


def drop_all_to_leader(scene):
    with scene.router.dropping(one_way(scene.all_but_leader(), [scene.leader.host])):
        scene.await_writes_without(scene.leader)


def cut_leader_from_etcd(scene):
    with scene.router.dropping(both_ways(scene.leader.host, [scene.set.etcd.host])):
        scene.workload.await_writes(RECORDS_OF_AN_OUTAGE)


def kill_etcd(scene):
    with scene.set.etcd.killed():
        scene.workload.await_writes(RECORDS_OF_AN_OUTAGE)


def switch_over(scene):
    scene.set.switch_over(scene.standby)


def restart_each_node(scene):
    """The leader goes first, so that the leadership moves at least twice. A writer exits on its first error."""
    for node in (scene.leader, scene.standby, scene.other_standby):
        node.stop()
        scene.workload.await_writes()
        node.start()
        scene.set.await_in_sync()


def kill_two_leaders_in_a_row(scene):
    with scene.leader.killed():
        scene.await_writes_without(scene.leader)
        successor = scene.set.leader()
        with successor.killed():
            scene.set.await_dropped(successor)


def kill_all_nodes(scene):
    with scene.leader.killed(), scene.standby.killed(), scene.other_standby.killed():
        pass


def kill_leader_of_a_stale_standby(scene):
    """The stale standby is back before the leader's death is noticed, and must not win."""
    with scene.standby.frozen():
        scene.await_writes_without(scene.standby)
        scene.leader.kill()
    scene.set.await_dropped(scene.leader)
    scene.leader.start()


def kill_leader_while_etcd_is_frozen(scene):
    """The standbys' swaps reach etcd late."""
    with scene.set.etcd.frozen():
        scene.workload.await_writes()
        scene.leader.kill()
    scene.await_writes_without(scene.leader)
    scene.leader.start()


SHORT_RUN = [
    kill_leader,
    kill_standby,
    freeze_leader,
    freeze_standby,
    wipe_leader,
    cut_leader_from_standby,
    drop_from_leader_to_standby,
    cut_leader_from_standbys,
    cut_leader_from_all_but_clients,
    cut_leader_from_everything,
    drop_all_from_leader,
    cut_leader_from_etcd,
    kill_etcd,
    switch_over,
    restart_each_node,
]
# The durability mode decides what a node may assume after its process has ended.
ENDS_OF_PROCESSES = [kill_leader, kill_standby, wipe_standby, kill_all_nodes, restart_each_node]
LONG_RUN = [
    *SHORT_RUN,
    wipe_standby,
    drop_from_standbys_to_leader,
    drop_all_to_leader,
    kill_two_leaders_in_a_row,
    kill_all_nodes,
    kill_leader_of_a_stale_standby,
    kill_leader_while_etcd_is_frozen,
]


@pytest.fixture
def start_scene(request, tmp_path):
    def start(durability, min_in_sync):
        router = Router(tmp_path, stack)
        node_hosts = [router.add_host() for _ in NODE_IDS]
        replica_set = ReplicaSet(tmp_path, node_hosts, etcd_host=router.add_host(), client_host=router.add_host())
        stack.callback(replica_set.kill)
        request.node.stash[UNDER_TEST] = replica_set
        settings = {"log.durability": durability, "min.insync.replicas": min_in_sync}
        replica_set.start({**settings, "group.initial.rebalance.delay.ms": 0})
        return Scene(router, replica_set, Workload(replica_set, tmp_path, stack), min_in_sync)

    with ExitStack() as stack:
        yield start


def test_each_fault_loses_nothing(start_scene):
    start_scene("fsync", min_in_sync=1).go_through(SHORT_RUN, random.Random(0))


def test_ends_of_processes_lose_nothing_from_the_page_cache(start_scene):
    start_scene("page-cache", min_in_sync=2).go_through(ENDS_OF_PROCESSES, random.Random(0))


@pytest.mark.slow
@pytest.mark.parametrize("min_in_sync", [1, 2])
@pytest.mark.parametrize("durability", ["fsync", "page-cache"])
def test_faults_in_random_order_lose_nothing(start_scene, durability, min_in_sync):
    seed = int(os.environ.get("FAULT_SEED", random.randrange(1_000_000)))
    print(f"FAULT_SEED={seed}")
    choices = random.Random(seed)
    faults = LONG_RUN * int(os.environ.get("FAULT_ROUNDS", "1"))
    choices.shuffle(faults)
    start_scene(durability, min_in_sync).go_through(faults, choices)
