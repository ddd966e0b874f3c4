//! Lets the simulation leave out one rule of replication, to show that it notices.
//!
//! The switch belongs to the thread, so that it reaches every part of one simulated node and no other test.

use std::cell::Cell;
use std::time::Instant;

use super::standby::follow;
use super::{Node, ReplicatedBroker};
use crate::protocol::LeaderEpoch;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// The leader commits a round only once the waiting set has it.
    WaitForStandbys,
    /// A standby makes a round durable before it confirms it.
    SyncBeforeConfirming,
    /// The leader swaps a standby out of the register before it stops waiting for it.
    SwapBeforeShrinking,
    /// The leader waits for a standby before it swaps it into the register.
    WaitBeforeGrowing,
    /// The leader swaps a standby in only once it has every committed round.
    CatchUpBeforeGrowing,
    /// While the outcome of a swap is unknown, the leader waits for the standbys of both registers.
    WaitForUnion,
    PromoteOnlyInSync,
    /// A node that takes over answers the old leader no more.
    StopFollowing,
    /// A node accepts no register that is older than one it has accepted.
    RefuseOlderRegister,
    NewIdForEmptyDirectory,
    /// A directory gets a new id if its node may have lost records from the page cache.
    NewIdAfterUncleanStop,
    /// Leader epochs decide where a standby's log diverges, and not its length.
    TruncateByEpoch,
    /// A new leader serves no read before its standbys have all that its logs hold.
    CopyTailBeforeServing,
}

thread_local!(static OMITTED_RULE: Cell<Option<Rule>> = const { Cell::new(None) });

pub fn omit_on_this_thread(rule: Option<Rule>) {
    OMITTED_RULE.set(rule);
}

impl Rule {
    pub(super) fn omitted() -> Option<Self> {
        OMITTED_RULE.get()
    }

    pub(super) fn is_omitted(self) -> bool {
        Self::omitted() == Some(self)
    }
}

/// Goes on answering the node that led before `own_epoch`, as a leader without `Rule::StopFollowing` does.
pub(super) async fn follow_old_leader(node: &Node, broker: &impl ReplicatedBroker, own_epoch: LeaderEpoch) {
    loop {
        for other in node.register.known().nodes.iter().filter(|other| other.replica.node_id != node.setup.node_id) {
            follow(node, broker, other, LeaderEpoch(own_epoch.0 - 1), &mut Instant::now()).await;
        }
        tokio::time::sleep(node.setup.timeouts.heartbeat).await;
    }
}
