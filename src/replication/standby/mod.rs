//! The work of a node that does not lead: it follows the leader, and replaces it when it fails.

mod batches;
mod metadata;
mod partitions;
mod session;

use std::time::{Duration, Instant};

use session::FollowError;
pub(super) use session::follow;
use tokio::sync::watch;
use tokio::time::timeout;

use super::election::{Candidate, Step};
use super::node::Role;
use super::other_nodes::OtherNodes;
use super::register_client::{KnownSet, SwapError};
use super::{Node, Problem, Register, Replica, ReplicatedBroker};
use crate::client::ClientError;
use crate::rate_limit::LogRateLimiter;

/// At most this many failures to follow are logged in each `FAILURE_LOG_PERIOD`.
const MAX_FAILURE_LINES: usize = 3;
const FAILURE_LOG_PERIOD: Duration = Duration::from_secs(30);

/// A swap that has made this node the leader.
pub struct Promotion {
    pub register: Register,
    /// When the swap was sent. No other node can have learned of it earlier.
    pub started_at: Instant,
}

/// Follows one leader after another, and returns once this node has been promoted.
pub async fn stand_by(node: &Node, broker: &impl ReplicatedBroker) -> Promotion {
    let mut standby = Standby {
        node,
        broker,
        changes: node.register.subscribe(),
        register: None,
        register_seen_at: Instant::now(),
        leader_heard_at: Instant::now(),
        has_leader_refused: false,
        awaited_at: None,
        failure_lines: LogRateLimiter::new(MAX_FAILURE_LINES, FAILURE_LOG_PERIOD),
    };
    loop {
        if let Some(promotion) = standby.take_next_step().await {
            return promotion;
        }
    }
}

struct Standby<'a, B> {
    node: &'a Node,
    broker: &'a B,
    changes: watch::Receiver<KnownSet>,
    /// The register of the last step.
    register: Option<Register>,
    register_seen_at: Instant,
    /// When the register's leader last answered, or when the node learned of that leader.
    leader_heard_at: Instant,
    has_leader_refused: bool,
    /// When a leader last said that it waits for this node.
    awaited_at: Option<Instant>,
    failure_lines: LogRateLimiter,
}

impl<B: ReplicatedBroker> Standby<'_, B> {
    async fn take_next_step(&mut self) -> Option<Promotion> {
        let known = self.changes.borrow_and_update().clone();
        let membership = self.node.membership.get();
        let Some(register) = known.valid_register() else {
            self.go_on_without_etcd(&known, Problem::NoRegister).await;
            return None;
        };
        if known.node(membership.node_id).is_some_and(|node| self.node.setup.is_node_id_taken(&membership, node)) {
            self.log_failure(&Problem::NodeIdTaken);
            self.wait(Problem::NodeIdTaken).await;
            return None;
        }
        self.track(register);

        let candidate = Candidate {
            membership: &membership,
            timeouts: self.node.setup.timeouts,
            max_topic_epoch: self.node.topics.max_leader_epoch(),
            has_leader_refused: std::mem::take(&mut self.has_leader_refused),
            leader_silence: self.leader_heard_at.elapsed(),
            register_age: self.register_seen_at.elapsed(),
            allows_unclean_election: self.broker.allows_unclean_election(),
        };
        let swap = match candidate.next_step(register) {
            Step::Promote(new) => match self.promote(register, new).await {
                Ok(promotion) => return Some(promotion),
                Err(error) => Err(error),
            },
            Step::Swap(new) => self.node.register.swap(register, new).await,
            Step::Follow(leader) => {
                self.follow(&known, register, leader).await;
                Ok(())
            }
            Step::WaitForSuccessor => {
                self.wait(Problem::LeaderChanging).await;
                Ok(())
            }
            Step::WaitForInSyncNode => {
                if candidate.leader_silence >= candidate.timeouts.failover {
                    self.log_failure(&Problem::NoLeader);
                }
                self.wait(Problem::NoLeader).await;
                Ok(())
            }
        };

        if let Err(SwapError::Unknown(_)) = swap {
            self.go_on_without_etcd(&known, Problem::LeaderUnreachable).await;
        }
        None
    }

    /// Restarts the clocks that measure how long the register and its leader have been unchanged.
    fn track(&mut self, register: &Register) {
        let old = self.register.replace(register.clone());
        if old.as_ref() != Some(register) {
            self.register_seen_at = Instant::now();
        }
        if !old.is_some_and(|old| has_same_leader(&old, register)) {
            self.leader_heard_at = Instant::now();
            self.has_leader_refused = false;
        }
    }

    /// Waits for a change of the register, or for a short time.
    async fn wait(&mut self, problem: Problem) {
        self.node.set_role(Role::Waiting(problem));
        let _ = timeout(self.node.setup.timeouts.heartbeat, self.changes.changed()).await;
    }

    /// Tries the last known leader again while etcd fails or has lost the register. Writes go on if that leader is there.
    ///
    /// This node's own promotion may have taken effect unseen. That does no harm: the old leader can no longer swap, so it
    /// goes on waiting for every in-sync node, and this node leads only after another swap.
    async fn go_on_without_etcd(&mut self, known: &KnownSet, problem: Problem) {
        self.wait(problem).await;
        if let Some(register) = &known.register
            && let Some(leader) = register.leader.filter(|leader| leader.node_id != self.node.setup.node_id)
        {
            self.follow(known, register, leader).await;
        }
    }

    /// Copies from the leader until the session fails, or until the register names another leader.
    async fn follow(&mut self, known: &KnownSet, register: &Register, leader: Replica) {
        let Some(registration) = known.node(leader.node_id) else { return self.wait(Problem::LeaderUnreachable).await };

        // A leader that has lost its register goes on leading, so its standbys stay with it.
        let is_replaced = |known: &KnownSet| known.valid_register().is_some_and(|new| !has_same_leader(register, new));
        let mut changes = self.node.register.subscribe();
        let session = follow(self.node, self.broker, registration, register.epoch, &mut self.leader_heard_at);
        let failure = tokio::select! {
            biased;
            _ = changes.wait_for(is_replaced) => None,
            error = session => Some(error),
        };

        let was_following = *self.node.role.borrow() == Role::Following;
        if self.node.log_manager.are_tails_committed() {
            self.awaited_at = Some(self.leader_heard_at);
        }
        self.node.log_manager.mark_tails_uncommitted();
        self.node.set_role(Role::Waiting(Problem::LeaderUnreachable));

        let Some(error) = failure else { return };
        let address = &registration.inter_broker;
        let has_lost_connection = was_following && matches!(error, FollowError::Connection(_));
        if has_lost_connection && !matches!(error, FollowError::Connection(ClientError::TimedOut(_))) {
            self.log_failure(&format!("the connection to node {} at {address} has ended", leader.node_id));
        } else {
            self.log_failure(&format!("cannot follow node {} at {address}: {error}", leader.node_id));
        }
        self.has_leader_refused = error.shows_that_leader_is_gone();

        // A leader that was killed resets the connection, and the next attempt shows that its port is closed.
        let is_failover_due =
            self.has_leader_refused || self.leader_heard_at.elapsed() >= self.node.setup.timeouts.failover;
        let may_promote = is_failover_due && register_lists(&self.node.register.known(), self.node);
        if !has_lost_connection && !may_promote {
            self.wait(Problem::LeaderUnreachable).await;
        }
    }

    async fn promote(&mut self, old: &Register, new: Register) -> Result<Promotion, SwapError> {
        let membership = self.node.membership.get();
        let is_unclean = !old.in_sync.iter().any(|replica| membership.is_or_was(*replica));

        // The other nodes are asked in case etcd was restored from a snapshot while this node was away. That takes longer
        // than a failover, which would otherwise have to wait for the answer of the leader that has just gone silent.
        let timeouts = self.node.setup.timeouts;
        let was_just_in_sync = self.awaited_at.is_some_and(|at| at.elapsed() < timeouts.failover + timeouts.heartbeat);
        if !was_just_in_sync {
            let others = OtherNodes::ask(self.node, timeouts.heartbeat).await;
            if self.node.register.read().await?.register.is_none_or(|register| others.have_seen_newer_than(&register)) {
                self.node.register.reject_register().await?;
                return Err(SwapError::Conflict);
            }
            // An unclean election loses least if the node wins that was in sync last.
            if is_unclean && others.in_sync_later_than(membership.last_in_sync).is_some() {
                self.wait(Problem::NoLeader).await;
                return Err(SwapError::Conflict);
            }
        }

        self.node.set_role(Role::Promoting);
        let started_at = Instant::now();
        if let Err(error) = self.node.register.swap(old, new.clone()).await {
            self.node.set_role(Role::Waiting(Problem::LeaderChanging));
            return Err(error);
        }
        if is_unclean {
            tracing::warn!(
                "no in-sync node is left, so this node leads after an unclean election; records may be lost"
            );
        }
        Ok(Promotion { register: new, started_at })
    }

    fn log_failure(&self, failure: &dyn std::fmt::Display) {
        if self.failure_lines.count_line(Instant::now()).may_log {
            tracing::warn!("{failure}");
        }
    }
}

fn has_same_leader(old: &Register, new: &Register) -> bool {
    old.epoch == new.epoch && old.leader == new.leader
}

/// Returns whether the register lists the node as in sync.
fn register_lists(known: &KnownSet, node: &Node) -> bool {
    known.valid_register().is_some_and(|register| register.in_sync.contains(&node.membership.get().replica()))
}
