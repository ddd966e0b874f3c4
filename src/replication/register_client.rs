//! Keeps a node's copy of the register current, and makes its swaps.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Mutex, watch};
use tokio::task::block_in_place;
use tokio::time::{sleep, timeout};

use super::membership::Membership;
use super::{MembershipFile, NodeRegistration, NodeSetup, Register, StoreError, StoredSet};
use crate::rate_limit::LogRateLimiter;

const FAILURE_LOG_PERIOD: Duration = Duration::from_secs(10);

/// What a node last learned from etcd.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct KnownSet {
    /// The newest register that the node has accepted since the broker was opened.
    pub register: Option<Register>,
    /// The registrations that came with that register, or the current ones if there is none.
    pub nodes: Vec<NodeRegistration>,
    /// Whether etcd now holds no register, or one that the node cannot accept.
    pub has_lost_register: bool,
    /// Whether the last request to etcd failed.
    pub is_store_unreachable: bool,
}

impl KnownSet {
    /// Returns the register, unless etcd has lost it.
    pub fn valid_register(&self) -> Option<&Register> {
        self.register.as_ref().filter(|_| !self.has_lost_register)
    }

    pub fn node(&self, node_id: i32) -> Option<&NodeRegistration> {
        self.nodes.iter().find(|node| node.replica.node_id == node_id)
    }
}

/// Why a node cannot rely on its swap.
#[derive(Debug, thiserror::Error)]
pub enum SwapError {
    /// The register is not the one that the caller decided on, or has already been replaced again.
    #[error("the set has changed meanwhile")]
    Conflict,
    /// The swap may have taken effect, or may still do so.
    #[error(transparent)]
    Unknown(#[from] StoreError),
}

pub struct RegisterClient {
    setup: Arc<NodeSetup>,
    membership: Arc<MembershipFile>,
    /// The last answer of the store. The lock is held during each read and swap, so that the answers arrive in order,
    /// and an older register can only mean that the store has gone back.
    stored: Mutex<StoredSet>,
    known: watch::Sender<KnownSet>,
    failure_lines: LogRateLimiter,
}

impl RegisterClient {
    pub fn new(setup: Arc<NodeSetup>, membership: Arc<MembershipFile>) -> Self {
        Self {
            setup,
            membership,
            stored: Mutex::default(),
            known: watch::Sender::default(),
            failure_lines: LogRateLimiter::new(1, FAILURE_LOG_PERIOD),
        }
    }

    pub fn known(&self) -> KnownSet {
        self.known.borrow().clone()
    }

    pub fn subscribe(&self) -> watch::Receiver<KnownSet> {
        self.known.subscribe()
    }

    /// Follows the store's changes, and keeps this node's registration in it. This never returns.
    pub async fn follow_store(&self) {
        let timeouts = self.setup.timeouts.for_store();
        loop {
            // A watch can die without a sign, so the store is also read when nothing seems to have changed.
            if self.read_and_wait(timeouts.failover).await.is_err() {
                sleep(timeouts.heartbeat).await;
            }
        }
    }

    async fn read_and_wait(&self, max_wait: Duration) -> Result<(), StoreError> {
        let stored = self.read().await?;

        let membership = self.membership.get();
        let registration = self.setup.registration(&membership, true);
        let is_outdated =
            |node: &NodeRegistration| *node != registration && !self.setup.is_node_id_taken(&membership, node);
        if stored.node(membership.node_id).is_none_or(is_outdated) {
            let put = self.setup.store.put_node(stored.store_revision, &registration);
            return put.await.inspect_err(|error| self.report_failure(error));
        }

        let change = self.setup.store.wait_for_change(stored.store_revision);
        let mut known = self.subscribe();
        // After a swap has failed, only a read that succeeds lets the node try again.
        let retry_is_due = async {
            let _ = known.wait_for(|known| known.is_store_unreachable).await;
            sleep(self.setup.timeouts.heartbeat).await;
        };
        tokio::select! {
            result = timeout(max_wait, change) => result.unwrap_or(Ok(())),
            () = retry_is_due => Ok(()),
        }
    }

    /// Reads the store, and returns what it holds.
    pub async fn read(&self) -> Result<StoredSet, StoreError> {
        let mut stored = self.stored.lock().await;
        let answer = self.setup.store.read().await.inspect_err(|error| self.report_failure(error))?;
        self.observe(&answer)?;
        *stored = answer.clone();
        Ok(answer)
    }

    /// Replaces the register `old` by `new`, whose version this sets.
    pub async fn swap(&self, old: &Register, new: Register) -> Result<(), SwapError> {
        let mut stored = self.stored.lock().await;
        if stored.register.as_ref() != Some(old) || self.known.borrow().has_lost_register {
            return Err(SwapError::Conflict);
        }
        self.swap_stored(&mut stored, &Register { version: old.version + 1, ..new }).await
    }

    /// Writes `new` over whatever `old` holds, even if the node has not accepted that.
    pub async fn overwrite(&self, old: &StoredSet, new: &Register) -> Result<(), SwapError> {
        let mut stored = self.stored.lock().await;
        if stored.register_revision != old.register_revision {
            return Err(SwapError::Conflict);
        }
        self.swap_stored(&mut stored, new).await
    }

    async fn swap_stored(&self, stored: &mut StoredSet, new: &Register) -> Result<(), SwapError> {
        let answer = self.setup.store.swap(stored.register_revision, new).await;
        let swap = answer.inspect_err(|error| self.report_failure(error))?;
        self.observe(&swap.stored)?;
        *stored = swap.stored;
        if swap.succeeded { Ok(()) } else { Err(SwapError::Conflict) }
    }

    /// Makes the node accept no register until an operator forces one, because another node has seen a newer one.
    pub async fn reject_register(&self) -> Result<(), StoreError> {
        self.update_membership(Membership::reject_older_register)?;
        self.read().await.map(drop)
    }

    /// Makes the store's answer known to the rest of the node, after the membership file has it.
    fn observe(&self, stored: &StoredSet) -> Result<(), StoreError> {
        self.update_membership(|membership| {
            membership.observe(stored.register.as_ref());
            if !membership.has_lost_register {
                let others = stored.nodes.iter().filter(|node| node.replica.node_id != self.setup.node_id);
                membership.other_nodes = others.map(|node| node.inter_broker.clone()).collect();
            }
        })?;

        let old = self.known();
        let mut new = KnownSet { is_store_unreachable: false, ..old.clone() };
        new.has_lost_register = self.membership.get().has_lost_register;
        if !new.has_lost_register {
            new.register = stored.register.clone();
        }
        if !new.has_lost_register || new.register.is_none() {
            new.nodes = stored.nodes.clone();
            new.nodes.sort_by_key(|node| node.replica.node_id);
        }

        if old.is_store_unreachable {
            tracing::info!("etcd answers again");
        }
        if new.has_lost_register && !old.has_lost_register {
            tracing::error!("{}", super::Problem::LostRegister);
        }
        if new != old {
            self.known.send_replace(new);
        }
        Ok(())
    }

    fn update_membership(&self, change: impl FnOnce(&mut Membership)) -> Result<(), StoreError> {
        block_in_place(|| self.membership.update(change)).map_err(|cause| {
            let error = StoreError(format!("cannot store what etcd holds: {cause}"));
            self.report_failure(&error);
            error
        })
    }

    fn report_failure(&self, error: &StoreError) {
        if self.failure_lines.count_line(Instant::now()).may_log {
            tracing::error!("this node can take part in no failover or change of the in-sync set: {error}");
        }
        self.known.send_if_modified(|known| !std::mem::replace(&mut known.is_store_unreachable, true));
    }
}
