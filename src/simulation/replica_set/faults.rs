//! The random faults of a seed. They come in episodes: a few faults at once, a wait for their effect, and their end.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::NODE_IDS;
use super::client::Client;
use super::environment::Failure;
use super::set::ReplicaSet;
use super::store::SwapFault;
use crate::replication::messages::{SwitchoverRequest, SwitchoverResponse, VERSION};
use crate::settings::Durability;
use crate::simulation::one_in;

const MAX_FAULTS_PER_EPISODE: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fault {
    PowerCut,
    PowerCutOfAll,
    Kill,
    Stop,
    Switchover,
    LostDisk,
    SlowDisk,
    Pause,
    Isolation,
    /// The node is cut off from the other nodes and from etcd.
    TotalIsolation,
    TwoWayPartition,
    OneWayPartition,
    SlowLink,
    LossyNetwork,
    CutOffFromEtcd,
    EtcdOutage,
    UnansweredSwaps,
}

/// The faults that make a leader lose its place, each with its weight.
const LEADER_FAULTS: [(Fault, usize); 7] = [
    (Fault::PowerCut, 4),
    (Fault::Kill, 6),
    (Fault::Stop, 2),
    (Fault::Switchover, 2),
    (Fault::LostDisk, 2),
    (Fault::Pause, 2),
    (Fault::TotalIsolation, 3),
];

const OTHER_FAULTS: [(Fault, usize); 10] = [
    (Fault::PowerCutOfAll, 2),
    (Fault::SlowDisk, 2),
    (Fault::Isolation, 1),
    (Fault::TwoWayPartition, 2),
    (Fault::OneWayPartition, 3),
    (Fault::SlowLink, 2),
    (Fault::LossyNetwork, 3),
    (Fault::CutOffFromEtcd, 1),
    (Fault::EtcdOutage, 1),
    (Fault::UnansweredSwaps, 5),
];

pub async fn run(set: &mut ReplicaSet, episode_count: u64) -> Result<(), Failure> {
    for _ in 0..episode_count {
        set.environment.begin_episode();
        run_episode(set).await?;

        // Some episodes begin while the set is still recovering from the last.
        if one_in(6, &mut set.random) {
            pause_up_to(set, set.environment.timeouts().max_lag).await;
        } else {
            wait_for_recovery(set).await?;
        }
    }
    Ok(())
}

async fn run_episode(set: &mut ReplicaSet) -> Result<(), Failure> {
    let environment = set.environment.clone();
    let timeouts = environment.timeouts();
    let epoch_at_start = environment.observations.lock().acknowledging_epoch();

    // One fault is aimed at the leader, and the others at any node.
    let fault_count = set.random.usize(1..=MAX_FAULTS_PER_EPISODE);
    let index_of_leader_fault = set.random.usize(..fault_count);
    for index in 0..fault_count {
        let is_leader_fault = index == index_of_leader_fault;
        let fault = if is_leader_fault || one_in(3, &mut set.random) {
            choose_fault(set, &LEADER_FAULTS)
        } else {
            choose_fault(set, &OTHER_FAULTS)
        };
        if fault == Fault::LostDisk && environment.options.durability == Durability::PageCache {
            return lose_disk_of_healthy_set(set).await;
        }
        let node_id = choose_node(set, is_leader_fault);
        inject(set, fault, node_id).await;
        pause_up_to(set, timeouts.heartbeat * 2).await;
    }

    let has_new_leader = || environment.observations.lock().acknowledging_epoch() > epoch_at_start;
    set.wait_at_most(timeouts.failover * 2, has_new_leader).await;
    if set.random.bool() {
        environment.store.deliver_late_swaps();
    }
    pause_up_to(set, timeouts.heartbeat * 3).await;

    set.heal().await?;
    pause_up_to(set, timeouts.heartbeat).await;
    environment.store.deliver_late_swaps();
    Ok(())
}

/// Under `page-cache` a node that is killed leaves the in-sync set, and may thus leave it to a disk that is lost. The set
/// would then wait for an operator, so no other fault accompanies this one.
async fn lose_disk_of_healthy_set(set: &mut ReplicaSet) -> Result<(), Failure> {
    set.heal().await?;
    set.environment.store.deliver_late_swaps();
    set.wait_until_all_in_sync().await?;

    let wants_leader = set.random.bool();
    let node_id = choose_node(set, wants_leader);
    set.lose_disk(node_id);
    set.heal().await?;
    set.wait_until_all_in_sync().await
}

/// Waits until a standby could take over, and until the set has acknowledged another write.
async fn wait_for_recovery(set: &mut ReplicaSet) -> Result<(), Failure> {
    let min_in_sync = set.random.usize(2..=NODE_IDS.len());
    let in_sync_count = |set: &ReplicaSet| set.environment.store.register().unwrap().in_sync.len();
    set.wait_until("a standby is in sync", |set| in_sync_count(set) >= min_in_sync).await?;

    let write_count = |set: &ReplicaSet| set.environment.observations.lock().acknowledged_writes;
    let count_at_start = write_count(set);
    set.wait_until("writes are acknowledged", |set| write_count(set) > count_at_start).await
}

async fn pause_up_to(set: &mut ReplicaSet, max_pause: Duration) {
    sleep(max_pause.mul_f32(set.random.f32())).await;
}

fn choose_fault(set: &mut ReplicaSet, faults: &[(Fault, usize)]) -> Fault {
    let weighted: Vec<_> = faults.iter().flat_map(|(fault, weight)| std::iter::repeat_n(*fault, *weight)).collect();
    set.random.choice(weighted).unwrap()
}

fn choose_node(set: &mut ReplicaSet, wants_leader: bool) -> i32 {
    let any_node = set.random.choice(NODE_IDS).unwrap();
    set.environment.store.leader_id().filter(|_| wants_leader).unwrap_or(any_node)
}

async fn inject(set: &mut ReplicaSet, fault: Fault, node_id: i32) {
    let environment = set.environment.clone();
    let timeouts = environment.timeouts();
    let other_ids: Vec<_> = NODE_IDS.into_iter().filter(|id| *id != node_id).collect();
    let other_id = set.random.choice(other_ids).unwrap();
    let (from, to) = if set.random.bool() { (node_id, other_id) } else { (other_id, node_id) };

    match fault {
        Fault::PowerCut => set.cut_power(&[node_id]),
        Fault::PowerCutOfAll => {
            let mut node_ids = NODE_IDS;
            set.random.shuffle(&mut node_ids);
            set.cut_power(&node_ids);
        }
        Fault::Kill => set.kill(node_id),
        Fault::Stop => set.stop(node_id),
        Fault::Switchover => {
            tracing::info!("fault: a switchover is requested");
            let request = SwitchoverRequest { successor_id: if set.random.bool() { other_id } else { -1 } };
            let mut operator = Client::new(&environment);
            let _ = timeout(timeouts.max_lag, operator.call_leader::<_, SwitchoverResponse>(VERSION, &request)).await;
        }
        Fault::LostDisk => set.lose_disk(node_id),
        Fault::SlowDisk => set.slow_down_syncs(node_id, timeouts.heartbeat),
        Fault::Pause => set.pause(node_id),
        Fault::Isolation => environment.network.isolate(node_id),
        Fault::TotalIsolation => {
            environment.store.cut_off(node_id);
            environment.network.isolate(node_id);
        }
        Fault::TwoWayPartition => environment.network.cut_both_ways(from, to),
        Fault::OneWayPartition => environment.network.cut(from, to),
        Fault::SlowLink => environment.network.set_latency(from, to, timeouts.max_lag.mul_f32(set.random.f32())),
        Fault::LossyNetwork => environment.network.delay_and_drop_at_random(timeouts.failover * 2),
        Fault::CutOffFromEtcd => environment.store.cut_off(node_id),
        Fault::EtcdOutage => {
            for node_id in NODE_IDS {
                environment.store.cut_off(node_id);
            }
        }
        Fault::UnansweredSwaps => {
            for node_id in [node_id, other_id] {
                let outcomes = [SwapFault::NeverArrives, SwapFault::TakesEffect, SwapFault::ArrivesLate];
                environment.store.fail_swaps(node_id, set.random.choice(outcomes).unwrap());
            }
        }
    }
}
