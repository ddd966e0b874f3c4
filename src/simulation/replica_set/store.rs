//! An etcd in memory, with its outages and with swaps whose outcome the node never learns.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use parking_lot::Mutex;
use tokio::sync::watch;

use super::process::Process;
use crate::protocol::{LeaderEpoch, Uuid};
use crate::replication::{BoxFuture, NodeRegistration, Register, RegisterStore, Replica, StoreError, StoredSet, Swap};

pub const NO_ANSWER: &str = "etcd does not answer";

/// What becomes of a swap that its node gets no answer to.
#[derive(Clone, Copy, Debug)]
pub enum SwapFault {
    NeverArrives,
    TakesEffect,
    /// The swap arrives at `deliver_late_swaps`, even if its node has died by then.
    ArrivesLate,
}

struct SentSwap {
    node_id: i32,
    register_revision: i64,
    register: Register,
}

#[derive(Default)]
struct StoreFaults {
    /// The nodes that cannot reach the store.
    cut_off: HashSet<i32>,
    swap_faults: HashMap<i32, SwapFault>,
    late_swaps: Vec<SentSwap>,
    /// The ids of the directories from which a fault may have taken acknowledged records.
    damaged_directories: HashSet<Uuid>,
}

impl StoreFaults {
    fn has_intact_copy<'a>(&self, replicas: impl IntoIterator<Item = &'a Replica>) -> bool {
        replicas.into_iter().any(|replica| !self.damaged_directories.contains(&replica.directory_id))
    }

    /// Returns whether a node takes itself out of the in-sync set, and leaves only damaged copies in it. The node cannot
    /// know that. The result would be that of damaging all in-sync nodes, so such a swap never arrives.
    fn abandons_set_to_damaged_copies(&self, swap: &SentSwap) -> bool {
        !lists_node(&swap.register, swap.node_id) && !self.has_intact_copy(&swap.register.in_sync)
    }
}

#[derive(Default)]
pub struct MemoryStore {
    /// This lock is held during every change of `stored`.
    faults: Mutex<StoreFaults>,
    stored: watch::Sender<StoredSet>,
    /// The revision at which a registration last changed.
    registration_revision: AtomicI64,
}

impl MemoryStore {
    pub fn register(&self) -> Option<Register> {
        self.stored.borrow().register.clone()
    }

    pub fn leader_id(&self) -> Option<i32> {
        Some(self.register()?.leader?.node_id)
    }

    pub fn lists(&self, node_id: i32) -> bool {
        self.register().is_some_and(|register| lists_node(&register, node_id))
    }

    pub fn epoch(&self) -> Option<LeaderEpoch> {
        self.register().map(|register| register.epoch)
    }

    pub async fn wait_for_other_epoch(&self, epoch: Option<LeaderEpoch>) {
        let has_other_epoch = |stored: &StoredSet| stored.register.as_ref().map(|register| register.epoch) != epoch;
        self.stored.subscribe().wait_for(has_other_epoch).await.unwrap();
    }

    pub fn cut_off(&self, node_id: i32) {
        tracing::info!("fault: node {node_id} cannot reach etcd");
        self.faults.lock().cut_off.insert(node_id);
    }

    pub fn reconnect(&self, node_id: i32) {
        tracing::info!("node {node_id} reaches etcd again");
        self.faults.lock().cut_off.remove(&node_id);
    }

    pub fn fail_swaps(&self, node_id: i32, fault: SwapFault) {
        tracing::info!("fault: the swaps of node {node_id} get no answer: {fault:?}");
        self.faults.lock().swap_faults.insert(node_id, fault);
    }

    pub fn has_late_swaps(&self) -> bool {
        !self.faults.lock().late_swaps.is_empty()
    }

    pub fn deliver_late_swaps(&self) {
        let mut faults = self.faults.lock();
        for swap in std::mem::take(&mut faults.late_swaps) {
            if !faults.abandons_set_to_damaged_copies(&swap) {
                self.compare_and_swap(swap);
            }
        }
    }

    /// Ends the outages, and answers swaps again. The late swaps stay on their way.
    pub fn heal(&self) {
        let mut faults = self.faults.lock();
        faults.cut_off.clear();
        faults.swap_faults.clear();
    }

    /// Puts an earlier register back, as restoring a snapshot of etcd does.
    pub fn restore(&self, register: Register) {
        tracing::info!("fault: etcd is restored from a snapshot");
        let _faults = self.faults.lock();
        self.write_register(register);
    }

    /// Asks whether a fault may take acknowledged records from a node that has crashed. It may if another node is in
    /// sync and intact, and the node's directories then count as damaged.
    pub fn allow_damage(&self, node_id: i32, directory_id: Option<Uuid>) -> bool {
        let mut faults = self.faults.lock();
        let Some(register) = self.register() else { return false };
        let (own, others): (Vec<Replica>, Vec<Replica>) =
            register.in_sync.iter().partition(|replica| replica.node_id == node_id);
        if !faults.has_intact_copy(&others) {
            return false;
        }

        faults.damaged_directories.extend(own.iter().map(|replica| replica.directory_id).chain(directory_id));
        // One of these could still make the node the only one in sync.
        faults.late_swaps.retain(|swap| swap.node_id != node_id);
        true
    }

    fn compare_and_swap(&self, swap: SentSwap) -> bool {
        let is_current = self.stored.borrow().register_revision == swap.register_revision;
        if is_current {
            self.write_register(swap.register);
        }
        is_current
    }

    fn write_register(&self, register: Register) {
        let leader_id = register.leader.map(|leader| leader.node_id);
        let in_sync: Vec<_> = register.in_sync.iter().map(|replica| replica.node_id).collect();
        tracing::info!("etcd: epoch {}, leader {leader_id:?}, in sync {in_sync:?}", register.epoch);
        self.stored.send_modify(|stored| {
            stored.store_revision += 1;
            stored.register_revision = stored.store_revision;
            stored.register = Some(register);
        });
    }

    fn replace_node(&self, node_id: i32, registration: Option<NodeRegistration>) {
        self.stored.send_modify(|stored| {
            stored.store_revision += 1;
            self.registration_revision.store(stored.store_revision, Ordering::Relaxed);
            stored.nodes.retain(|node| node.replica.node_id != node_id);
            stored.nodes.extend(registration);
        });
    }
}

/// One process's connection to the store.
pub struct StoreClient {
    pub store: Arc<MemoryStore>,
    pub process: Arc<Process>,
}

impl StoreClient {
    /// Runs `operation` in the store, if the request gets there. `None` from it means that the answer is lost.
    async fn request<T>(&self, operation: impl FnOnce(&mut StoreFaults) -> Option<T>) -> Result<T, StoreError> {
        self.process.record_output();
        tokio::task::yield_now().await;

        let answer = {
            let mut faults = self.store.faults.lock();
            let arrives = !self.process.is_killed() && !faults.cut_off.contains(&self.process.node_id);
            if arrives { operation(&mut faults) } else { None }
        };
        tokio::task::yield_now().await;
        answer.ok_or_else(|| StoreError(NO_ANSWER.into()))
    }

    fn receive_swap(&self, faults: &mut StoreFaults, swap: SentSwap) -> Option<Swap> {
        if faults.abandons_set_to_damaged_copies(&swap) {
            return None;
        }
        match faults.swap_faults.get(&swap.node_id) {
            Some(SwapFault::NeverArrives) => {}
            Some(SwapFault::TakesEffect) => {
                self.store.compare_and_swap(swap);
            }
            Some(SwapFault::ArrivesLate) => faults.late_swaps.push(swap),
            None => {
                let succeeded = self.store.compare_and_swap(swap);
                return Some(Swap { succeeded, stored: self.store.stored.borrow().clone() });
            }
        }
        None
    }
}

impl RegisterStore for StoreClient {
    fn read(&self) -> BoxFuture<'_, Result<StoredSet, StoreError>> {
        Box::pin(self.request(|_| Some(self.store.stored.borrow().clone())))
    }

    fn swap<'a>(&'a self, register_revision: i64, register: &'a Register) -> BoxFuture<'a, Result<Swap, StoreError>> {
        let swap = SentSwap { node_id: self.process.node_id, register_revision, register: register.clone() };
        Box::pin(self.request(|faults| self.receive_swap(faults, swap)))
    }

    fn wait_for_change(&self, store_revision: i64) -> BoxFuture<'_, Result<(), StoreError>> {
        Box::pin(async move {
            self.store.stored.subscribe().wait_for(|stored| stored.store_revision > store_revision).await.unwrap();
            Ok(())
        })
    }

    fn put_node<'a>(
        &'a self,
        store_revision: i64,
        registration: &'a NodeRegistration,
    ) -> BoxFuture<'a, Result<(), StoreError>> {
        Box::pin(self.request(move |_| {
            if self.store.registration_revision.load(Ordering::Relaxed) <= store_revision {
                self.store.replace_node(registration.replica.node_id, Some(registration.clone()));
            }
            Some(())
        }))
    }

    fn remove_node(&self, node_id: i32) -> BoxFuture<'_, Result<(), StoreError>> {
        Box::pin(self.request(move |_| {
            self.store.replace_node(node_id, None);
            Some(())
        }))
    }
}

fn lists_node(register: &Register, node_id: i32) -> bool {
    register.in_sync.iter().any(|replica| replica.node_id == node_id)
}
