//! Shows that the simulation notices a missing rule of replication.
//!
//! Most rules matter only in a rare order of events, so each has a schedule of faults that aims at that order. The set has
//! to pass the audit after the schedule, and to fail it once the rule is left out. A busy machine can make a schedule miss
//! its aim, so it is repeated with longer timeouts until the audit fails.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::client::Client;
use super::environment::{Environment, Failure, SetOptions};
use super::network::MemoryNetwork;
use super::set::ReplicaSet;
use super::store::{MemoryStore, SwapFault};
use super::workload::Partitions;
use super::{NODE_IDS, simulate};
use crate::protocol::{ErrorCode, Offset, TopicIdPartition};
use crate::replication::ReplicationTimeouts;
use crate::replication::messages::{ForceLeaderRequest, ForceLeaderResponse, VERSION};
use crate::replication::omitted_rules::Rule;
use crate::settings::Durability;

const MAX_ATTEMPTS: u32 = 30;
/// The `max_lag` of an attempt is this time multiplied by the attempt's number.
const MAX_LAG_STEP: Duration = Duration::from_millis(100);
/// A step of a schedule waits at most this many failover timeouts for its effect.
const FAILOVERS_PER_STEP: u32 = 3;
const WRITES_PER_LEADER: usize = 10;

/// A set in which all nodes are in sync, and the steps that schedules are made of.
struct Scene<'a> {
    set: &'a mut ReplicaSet,
    store: Arc<MemoryStore>,
    network: Arc<MemoryNetwork>,
    timeouts: ReplicationTimeouts,
    partition: TopicIdPartition,
    /// The node that leads at the start.
    leader: i32,
    /// The standby that the schedule is about.
    standby: i32,
    other_standby: i32,
}

impl<'a> Scene<'a> {
    async fn new(set: &'a mut ReplicaSet, partitions: Partitions) -> Result<Self, Failure> {
        let environment = set.environment.clone();
        let mut client = Client::new(&environment);
        let write_in_healthy_set = async |set: &ReplicaSet| {
            let leader = environment.store.leader_id()?;
            (client.write_new_record(leader, partitions.kept).await && set.are_all_in_sync()).then_some(leader)
        };
        let leader = set.retry("a write is acknowledged", write_in_healthy_set).await?;

        let standbys: Vec<_> = NODE_IDS.into_iter().filter(|node_id| *node_id != leader).collect();
        Ok(Self {
            set,
            store: environment.store.clone(),
            network: environment.network.clone(),
            timeouts: environment.timeouts(),
            partition: partitions.kept,
            leader,
            standby: standbys[0],
            other_standby: standbys[1],
        })
    }

    fn client(&self) -> Client {
        Client::new(&self.set.environment)
    }

    fn step_time(&self) -> Duration {
        self.timeouts.failover * FAILOVERS_PER_STEP
    }

    async fn wait_for(&self, condition: impl Fn(&MemoryStore) -> bool) {
        self.set.wait_at_most(self.step_time(), || condition(&self.store)).await;
    }

    /// Writes to a node until it has acknowledged `count` records, or until the time is up.
    async fn write_within(&self, max_time: Duration, node_id: i32, count: usize) {
        let mut client = self.client();
        let write_all = async {
            for _ in 0..count {
                while !client.write_new_record(node_id, self.partition).await {
                    client.pause(0.2).await;
                }
            }
        };
        let _ = timeout(max_time, write_all).await;
    }

    async fn write(&self, node_id: i32) {
        self.write_within(self.step_time(), node_id, WRITES_PER_LEADER).await;
    }

    /// Stops a standby, and waits until the leader has dropped it.
    async fn take_out(&self, node_id: i32) {
        self.set.stop(node_id);
        self.wait_for(|store| !store.lists(node_id)).await;
    }

    /// Cuts the leader off from the standbys and from etcd. Clients still reach it.
    fn isolate_leader(&self) {
        self.store.cut_off(self.leader);
        self.network.isolate(self.leader);
    }
}

/// Runs the schedule with all rules, and then without `rule`.
fn check_that_rule_is_needed(
    rule: Rule,
    durability: Durability,
    schedule: impl AsyncFn(&mut Scene<'_>) -> Result<(), Failure>,
) {
    let run = |attempt: u32, omitted_rule| {
        let max_lag = MAX_LAG_STEP * attempt;
        let options =
            SetOptions { seed: attempt.into(), durability, min_in_sync: 1, max_lag, omitted_rule, extra_settings: &[] };
        let environment = Arc::new(Environment::new(options));
        let result =
            simulate(&environment, async |set, partitions| schedule(&mut Scene::new(set, partitions).await?).await);
        (result, environment.journal.text())
    };

    if let (Err(failure), journal) = run(1, None) {
        panic!("{journal}\nthe schedule fails although no rule is left out: {failure}");
    }
    for attempt in 1..=MAX_ATTEMPTS {
        match run(attempt, Some(rule)) {
            (Err(Failure::Audit(message)), _) => {
                return println!("without {rule:?}, attempt {attempt} finds: {message}");
            }
            (result, journal) => println!("{journal}\nwithout {rule:?}, attempt {attempt} ends with {result:?}"),
        }
    }
    panic!("the audit does not notice that {rule:?} is left out");
}

/// The leader is cut off, and is sent writes until a standby has replaced it.
async fn isolate_leader(scene: &mut Scene<'_>) -> Result<(), Failure> {
    scene.store.cut_off(scene.other_standby);
    scene.isolate_leader();
    scene.write_within(scene.timeouts.failover * 2, scene.leader, 1).await;
    scene.write(scene.standby).await;
    Ok(())
}

#[test]
fn a_leader_has_to_wait_for_its_standbys() {
    check_that_rule_is_needed(Rule::WaitForStandbys, Durability::Fsync, isolate_leader);
}

#[test]
fn a_leader_has_to_swap_before_it_stops_waiting() {
    check_that_rule_is_needed(Rule::SwapBeforeShrinking, Durability::Fsync, isolate_leader);
}

#[test]
fn a_standby_has_to_truncate_by_epoch() {
    check_that_rule_is_needed(Rule::TruncateByEpoch, Durability::Fsync, isolate_leader);
}

#[test]
fn a_standby_has_to_sync_before_it_confirms() {
    check_that_rule_is_needed(Rule::SyncBeforeConfirming, Durability::Fsync, async |scene| {
        scene.store.cut_off(scene.leader);
        scene.set.slow_down_syncs(scene.standby, scene.timeouts.max_lag / 2);
        scene.write(scene.leader).await;
        scene.set.cut_power(&NODE_IDS);

        scene.set.restart(scene.standby).await?;
        scene.write(scene.standby).await;
        Ok(())
    });
}

/// The swap that adds a standby is held up. The leader loses contact, is sent writes, and dies. Then the swap arrives.
async fn add_standby_late(scene: &mut Scene<'_>) -> Result<(), Failure> {
    scene.take_out(scene.other_standby).await;
    scene.take_out(scene.standby).await;
    scene.store.fail_swaps(scene.leader, SwapFault::ArrivesLate);
    scene.set.restart(scene.standby).await?;
    scene.wait_for(MemoryStore::has_late_swaps).await;

    scene.isolate_leader();
    scene.write_within(scene.timeouts.failover * 2, scene.leader, 1).await;
    scene.set.kill(scene.leader);
    scene.store.deliver_late_swaps();
    scene.write(scene.standby).await;
    Ok(())
}

#[test]
fn a_leader_has_to_wait_for_a_standby_before_it_swaps_it_in() {
    check_that_rule_is_needed(Rule::WaitBeforeGrowing, Durability::Fsync, add_standby_late);
}

#[test]
fn a_leader_has_to_go_on_waiting_while_the_outcome_of_a_swap_is_unknown() {
    check_that_rule_is_needed(Rule::WaitForUnion, Durability::Fsync, add_standby_late);
}

#[test]
fn a_standby_has_to_have_every_commit_before_it_is_swapped_in() {
    check_that_rule_is_needed(Rule::CatchUpBeforeGrowing, Durability::Fsync, async |scene| {
        scene.take_out(scene.other_standby).await;
        scene.take_out(scene.standby).await;

        // The standby is always one response behind, and the next response is lost as soon as the register lists it.
        scene.network.set_latency(scene.leader, scene.standby, scene.timeouts.heartbeat);
        scene.set.restart(scene.standby).await?;
        tokio::select! {
            () = scene.write_within(scene.step_time(), scene.leader, usize::MAX) => {}
            () = scene.wait_for(|store| store.lists(scene.standby)) => {}
        }
        scene.isolate_leader();
        scene.write(scene.standby).await;
        Ok(())
    });
}

/// A standby misses writes, and is then the only node that runs.
async fn leave_stale_standby_alone(scene: &mut Scene<'_>) {
    scene.take_out(scene.other_standby).await;
    scene.network.isolate(scene.standby);
    scene.wait_for(|store| !store.lists(scene.standby)).await;
    scene.write(scene.leader).await;
    scene.set.kill(scene.leader);
}

#[test]
fn only_an_in_sync_node_may_lead() {
    check_that_rule_is_needed(Rule::PromoteOnlyInSync, Durability::Fsync, async |scene| {
        leave_stale_standby_alone(scene).await;
        scene.write(scene.standby).await;
        Ok(())
    });
}

#[test]
fn a_node_has_to_refuse_an_older_register() {
    check_that_rule_is_needed(Rule::RefuseOlderRegister, Durability::Fsync, async |scene| {
        let snapshot = scene.store.register().unwrap();
        // The standby must not lead before the snapshot is back, or it would be the node to force.
        scene.store.fail_swaps(scene.standby, SwapFault::NeverArrives);
        scene.store.fail_swaps(scene.other_standby, SwapFault::NeverArrives);
        leave_stale_standby_alone(scene).await;
        let newest = scene.store.register().unwrap();
        let standby = scene.standby;
        let version_of_standby = |set: &ReplicaSet| {
            set.process(standby).with_broker(|broker| broker.replica.as_ref().unwrap().describe().register_version)
        };
        let has_seen_newest = |set: &ReplicaSet| version_of_standby(set) == Some(newest.version as i64);
        scene.set.wait_until("the standby has read the register", has_seen_newest).await?;
        if snapshot.leader != newest.leader || snapshot.version == newest.version {
            return Ok(());
        }

        scene.store.restore(snapshot);
        scene.store.heal();
        scene.write(scene.standby).await;

        // The set now waits for its operator, unless the standby leads.
        scene.set.restart(scene.leader).await?;
        let mut operator = scene.client();
        let leader = scene.leader;
        let force_old_leader = async |set: &ReplicaSet| {
            if set.environment.store.epoch() > Some(newest.epoch) {
                return Some(());
            }
            let response: ForceLeaderResponse = operator.call(leader, VERSION, &ForceLeaderRequest {}).await?;
            (response.error_code == ErrorCode::NONE).then_some(())
        };
        scene.set.retry("a node leads again", force_old_leader).await
    });
}

#[test]
fn a_new_leader_has_to_stop_answering_the_old_one() {
    check_that_rule_is_needed(Rule::StopFollowing, Durability::Fsync, async |scene| {
        scene.take_out(scene.other_standby).await;
        scene.isolate_leader();
        scene.write(scene.standby).await;

        // The old leader still knows nothing of the new epoch.
        scene.network.heal();
        scene.write(scene.leader).await;
        Ok(())
    });
}

/// A standby loses records while the register lists it, and is then the first node to start.
async fn start_damaged_standby_first(
    scene: &mut Scene<'_>,
    damage: impl Fn(&mut ReplicaSet, i32),
) -> Result<(), Failure> {
    scene.take_out(scene.other_standby).await;
    scene.store.cut_off(scene.leader);
    scene.write(scene.leader).await;
    damage(scene.set, scene.standby);
    scene.set.kill(scene.leader);

    scene.set.restart(scene.standby).await?;
    scene.write(scene.standby).await;
    Ok(())
}

#[test]
fn an_emptied_disk_needs_a_new_directory_id() {
    check_that_rule_is_needed(Rule::NewIdForEmptyDirectory, Durability::Fsync, async |scene| {
        start_damaged_standby_first(scene, ReplicaSet::lose_disk).await
    });
}

#[test]
fn a_disk_that_may_have_lost_its_page_cache_needs_a_new_directory_id() {
    check_that_rule_is_needed(Rule::NewIdAfterUncleanStop, Durability::PageCache, async |scene| {
        start_damaged_standby_first(scene, ReplicaSet::cut_power_at_worst).await
    });
}

#[test]
fn a_new_leader_has_to_hide_its_tail_until_the_standbys_have_it() {
    check_that_rule_is_needed(Rule::CopyTailBeforeServing, Durability::Fsync, async |scene| {
        // Only one standby gets the leader's last record, and that standby takes over.
        scene.store.cut_off(scene.leader);
        scene.store.cut_off(scene.other_standby);
        scene.network.isolate(scene.other_standby);
        scene.write_within(scene.timeouts.max_lag / 2, scene.leader, 1).await;
        scene.set.kill(scene.leader);
        scene.wait_for(|store| store.leader_id() == Some(scene.standby)).await;

        // The new leader is read from, and dies before it can drop the other standby.
        scene.store.cut_off(scene.standby);
        let mut reader = scene.client();
        let read_all = async {
            let mut offset = Offset(0);
            loop {
                offset = reader.read(scene.standby, scene.partition, offset).await.unwrap_or(offset);
                sleep(scene.timeouts.heartbeat / 4).await;
            }
        };
        let _: Result<(), _> = timeout(scene.timeouts.failover, read_all).await;
        scene.set.kill(scene.standby);

        scene.store.reconnect(scene.other_standby);
        scene.write(scene.other_standby).await;
        Ok(())
    });
}
