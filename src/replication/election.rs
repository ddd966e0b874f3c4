//! Decides what a node that does not lead does next. This touches neither etcd nor the network.

use std::time::Duration;

use super::membership::Membership;
use super::{Register, Replica, ReplicationTimeouts};
use crate::protocol::LeaderEpoch;

/// A node that is out of sync challenges a leader only after this many failover timeouts, so that any in-sync node goes
/// first.
const FAILOVER_TIMEOUTS_BEFORE_CHALLENGE: u32 = 2;

/// What a node knows beside the register.
pub struct Candidate<'a> {
    pub membership: &'a Membership,
    pub timeouts: ReplicationTimeouts,
    /// The highest leader epoch of the node's topics, which may come from before the set was founded.
    pub max_topic_epoch: LeaderEpoch,
    /// Whether the last attempt to reach the leader showed that it does not lead.
    pub has_leader_refused: bool,
    /// The time since the node last heard from the leader, or since it learned of this leader or of the lack of one.
    pub leader_silence: Duration,
    /// The time since the node first saw this version of the register.
    pub register_age: Duration,
    pub allows_unclean_election: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    Follow(Replica),
    /// The node swaps in this register, which names it as the leader.
    Promote(Register),
    /// The node swaps in this register, and decides again.
    Swap(Register),
    /// Another node is expected to lead soon.
    WaitForSuccessor,
    /// No node that may lead is there.
    WaitForInSyncNode,
}

impl Candidate<'_> {
    pub fn next_step(&self, register: &Register) -> Step {
        let me = self.membership.replica();
        let has_lost_records = register.in_sync.iter().any(|replica| self.membership.was(*replica));
        if has_lost_records && register.in_sync.len() > 1 {
            return Step::Swap(self.without_former_self(register));
        }

        // A register that names this node is from an earlier life of it, or from a swap whose answer was lost.
        let leader = register.leader.filter(|leader| leader.node_id != me.node_id);
        let has_leader_failed = self.has_leader_refused || self.leader_silence >= self.timeouts.failover;
        if let Some(leader) = leader
            && !has_leader_failed
        {
            return Step::Follow(leader);
        }

        // The last in-sync node leads even if it has lost records, since no node is known to have more.
        let is_in_sync = register.in_sync.contains(&me) || has_lost_records;
        let is_turn_of_another = register.successor.is_some_and(|successor| successor != me.node_id);
        if is_turn_of_another && self.leader_silence < self.timeouts.max_lag {
            return Step::WaitForSuccessor;
        }
        if is_in_sync {
            return Step::Promote(self.promoted(register));
        }
        if let Some(step) = self.unclean_election_step(register) {
            return step;
        }
        leader.map_or(Step::WaitForInSyncNode, Step::Follow)
    }

    fn without_former_self(&self, register: &Register) -> Register {
        let mut new = register.clone();
        new.in_sync.retain(|replica| !self.membership.was(*replica));
        new.leader = new.leader.filter(|leader| !self.membership.was(*leader));
        new.successor = new.successor.filter(|successor| *successor != self.membership.node_id);
        new
    }

    /// Returns the register with this node as its leader. The old leader leaves the in-sync set, or the first round would
    /// have to wait for it.
    fn promoted(&self, register: &Register) -> Register {
        let me = self.membership.replica();
        let stays = |replica: &Replica| replica.node_id != me.node_id && Some(*replica) != register.leader;
        let mut in_sync = vec![me];
        in_sync.extend(register.in_sync.iter().copied().filter(stays));
        Register {
            epoch: LeaderEpoch(register.epoch.max(self.max_topic_epoch).0.saturating_add(1)),
            leader: Some(me),
            successor: None,
            in_sync,
            is_challenged: false,
            ..register.clone()
        }
    }

    /// Returns the next step toward an unclean election, if one is due.
    ///
    /// A leader that this node cannot reach may be serving everybody else. So the node first challenges it through the
    /// register, and leads only if nobody answers the challenge.
    fn unclean_election_step(&self, register: &Register) -> Option<Step> {
        let may_lead = self.allows_unclean_election && self.membership.has_been_in_sync;
        if !may_lead || self.leader_silence < self.timeouts.failover * FAILOVER_TIMEOUTS_BEFORE_CHALLENGE {
            return None;
        }
        if !register.is_challenged {
            return Some(Step::Swap(Register { is_challenged: true, ..register.clone() }));
        }
        if self.register_age < self.timeouts.failover {
            return None;
        }
        Some(Step::Promote(Register { in_sync: vec![self.membership.replica()], ..self.promoted(register) }))
    }
}
