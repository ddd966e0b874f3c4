//! Decides what a node that does not lead does next. This touches neither etcd nor the network.

use std::time::Duration;

use super::membership::Membership;
#[cfg(test)]
use super::omitted_rules::Rule;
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
        #[cfg(test)]
        let is_in_sync = is_in_sync || Rule::PromoteOnlyInSync.is_omitted();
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::{Uuid, new_id};

    const MAX_LAG: Duration = Duration::from_secs(2);
    const FAILOVER: Duration = Duration::from_secs(3);
    const INSTANT: Duration = Duration::from_millis(1);

    const LEADER: Replica = Replica { node_id: 2, directory_id: Uuid::from_u128(2) };
    const STANDBY: Replica = Replica { node_id: 3, directory_id: Uuid::from_u128(3) };

    /// Returns the membership of node 1, which decides in these tests.
    fn membership() -> Membership {
        Membership { has_been_in_sync: true, ..Membership::new(new_id(), 1) }
    }

    fn register(leader: Option<Replica>, in_sync: &[Replica]) -> Register {
        Register {
            set_id: Uuid::nil(),
            cluster_id: "cluster".into(),
            version: 10,
            epoch: LeaderEpoch(5),
            forced_epoch: LeaderEpoch(0),
            leader,
            successor: None,
            in_sync: in_sync.to_vec(),
            is_challenged: false,
        }
    }

    fn candidate(membership: &Membership, leader_silence: Duration) -> Candidate<'_> {
        Candidate {
            membership,
            timeouts: ReplicationTimeouts::new(MAX_LAG),
            max_topic_epoch: LeaderEpoch(0),
            has_leader_refused: false,
            leader_silence,
            register_age: leader_silence,
            allows_unclean_election: false,
        }
    }

    /// Returns the step that makes the first of `in_sync` the leader of the next epoch.
    fn promotion(in_sync: &[Replica]) -> Step {
        Step::Promote(Register { epoch: LeaderEpoch(6), ..register(Some(in_sync[0]), in_sync) })
    }

    #[test]
    fn an_in_sync_node_replaces_a_leader_that_is_silent_or_refuses() {
        let membership = membership();
        let me = membership.replica();
        let register = register(Some(LEADER), &[LEADER, STANDBY, me]);
        assert_eq!(candidate(&membership, FAILOVER - INSTANT).next_step(&register), Step::Follow(LEADER));
        assert_eq!(candidate(&membership, FAILOVER).next_step(&register), promotion(&[me, STANDBY]));

        let refused = Candidate { has_leader_refused: true, ..candidate(&membership, INSTANT) };
        assert_eq!(refused.next_step(&register), promotion(&[me, STANDBY]));
    }

    #[test]
    fn a_node_that_is_out_of_sync_or_was_emptied_does_not_lead() {
        let membership = membership();
        let candidate = Candidate { has_leader_refused: true, ..candidate(&membership, Duration::MAX) };
        assert_eq!(candidate.next_step(&register(Some(LEADER), &[LEADER])), Step::Follow(LEADER));
        assert_eq!(candidate.next_step(&register(None, &[LEADER])), Step::WaitForInSyncNode);

        let old_disk = Replica { node_id: 1, directory_id: new_id() };
        assert_eq!(candidate.next_step(&register(Some(old_disk), &[old_disk])), Step::WaitForInSyncNode);
    }

    #[test]
    fn a_restarted_leader_takes_a_new_epoch_above_those_of_its_topics() {
        let membership = membership();
        let me = membership.replica();
        let register = register(Some(me), &[me, STANDBY]);
        assert_eq!(candidate(&membership, INSTANT).next_step(&register), promotion(&[me, STANDBY]));

        let candidate = Candidate { max_topic_epoch: LeaderEpoch(70), ..candidate(&membership, INSTANT) };
        assert_eq!(candidate.next_step(&register), Step::Promote(Register { epoch: LeaderEpoch(71), ..register }));
    }

    #[test]
    fn the_successor_has_the_first_try() {
        let membership = membership();
        let me = membership.replica();
        let to_me = Register { successor: Some(1), ..register(None, &[STANDBY, me]) };
        assert_eq!(candidate(&membership, INSTANT).next_step(&to_me), promotion(&[me, STANDBY]));

        let to_other = Register { successor: Some(STANDBY.node_id), ..to_me };
        assert_eq!(candidate(&membership, MAX_LAG - INSTANT).next_step(&to_other), Step::WaitForSuccessor);
        assert_eq!(candidate(&membership, MAX_LAG).next_step(&to_other), promotion(&[me, STANDBY]));
    }

    #[test]
    fn a_node_that_has_lost_records_leaves_the_in_sync_set_unless_it_is_the_last() {
        let mut membership = membership();
        let before_loss = membership.replica();
        membership.renew_directory_id();
        let candidate = candidate(&membership, INSTANT);

        let with_standby = register(Some(before_loss), &[before_loss, STANDBY]);
        assert_eq!(candidate.next_step(&with_standby), Step::Swap(register(None, &[STANDBY])));
        let alone = register(Some(before_loss), &[before_loss]);
        assert_eq!(candidate.next_step(&alone), promotion(&[membership.replica()]));
    }

    #[test]
    fn an_unclean_election_follows_a_challenge_that_nobody_answers() {
        let membership = membership();
        let unclean = |leader_silence, register_age| Candidate {
            allows_unclean_election: true,
            register_age,
            ..candidate(&membership, leader_silence)
        };
        let register = register(Some(LEADER), &[LEADER, STANDBY]);
        let challenged = Register { is_challenged: true, ..register.clone() };

        assert_eq!(unclean(FAILOVER * 2 - INSTANT, FAILOVER).next_step(&register), Step::Follow(LEADER));
        assert_eq!(unclean(FAILOVER * 2, FAILOVER).next_step(&register), Step::Swap(challenged.clone()));
        assert_eq!(unclean(FAILOVER * 3, FAILOVER - INSTANT).next_step(&challenged), Step::Follow(LEADER));
        assert_eq!(unclean(FAILOVER * 3, FAILOVER).next_step(&challenged), promotion(&[membership.replica()]));
    }

    #[test]
    fn a_node_that_was_never_in_sync_takes_no_part_in_an_unclean_election() {
        let membership = Membership::new(new_id(), 1);
        let candidate = Candidate { allows_unclean_election: true, ..candidate(&membership, Duration::MAX) };
        let challenged = Register { is_challenged: true, ..register(None, &[LEADER]) };
        assert_eq!(candidate.next_step(&challenged), Step::WaitForInSyncNode);
    }
}
