//! Which standbys the leader waits for, and which of them the register should list.
//!
//! This is given the time, and touches neither etcd nor a log. The leader has one round in flight at a time, and numbers
//! its rounds from 1.

use std::time::{Duration, Instant};

use crate::log::InSyncCount;
#[cfg(test)]
use crate::replication::omitted_rules::Rule;
use crate::replication::{Replica, ReplicationTimeouts};

/// A round that takes this many failover timeouts has stalled. A disk that is merely slow takes less.
const FAILOVER_TIMEOUTS_PER_STALLED_ROUND: u32 = 4;

/// The steps of a standby into the in-sync set, in their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    /// The leader does not wait for the standby.
    CatchingUp,
    /// The leader waits for the standby, and the register does not list it.
    Awaited,
    /// The leader has sent a swap that lists the standby, and no later swap has succeeded.
    Proposed,
    /// The leader's last successful swap listed the standby.
    InSync,
}

struct Standby {
    replica: Replica,
    stage: Stage,
    connection: ConnectionState,
    /// The standby has this round and all before it.
    copied_round: u64,
    /// When the leader sent the last response that the standby has confirmed. The standby's own timer started later.
    heard_at: Instant,
    /// When the standby last had everything that the leader had.
    caught_up_at: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum ConnectionState {
    /// The standby was in sync at the promotion, and has not connected yet.
    Expected,
    Open,
    Closed,
}

/// A standby's confirmation that it has a round.
#[derive(Clone, Copy)]
pub struct CopiedRound {
    pub round: u64,
    /// When the session began to send the round, together with any earlier ones that the standby lacked.
    pub started_at: Instant,
}

pub struct WaitingSet {
    timeouts: ReplicationTimeouts,
    standbys: Vec<Standby>,
    /// The number of registered nodes, the leader among them.
    node_count: usize,
    current_round: u64,
    current_round_started_at: Instant,
    committed_round: u64,
    /// The count with which `committed_round` was committed.
    committed_count: InSyncCount,
    /// The commit thread cannot ask for this itself, since the simulation does not start that thread.
    #[cfg(test)]
    omitted_rule: Option<Rule>,
}

impl WaitingSet {
    /// Returns the set of a leader that was promoted at `now`, with these standbys in the register.
    pub fn new(
        in_sync: impl IntoIterator<Item = Replica>,
        node_count: usize,
        timeouts: ReplicationTimeouts,
        now: Instant,
    ) -> Self {
        let expected = |replica| Standby {
            replica,
            stage: Stage::InSync,
            connection: ConnectionState::Expected,
            copied_round: 0,
            heard_at: now,
            caught_up_at: None,
        };
        Self {
            timeouts,
            standbys: in_sync.into_iter().map(expected).collect(),
            node_count,
            current_round: 0,
            current_round_started_at: now,
            committed_round: 0,
            committed_count: InSyncCount::new(1, node_count),
            #[cfg(test)]
            omitted_rule: Rule::omitted(),
        }
    }

    pub fn set_node_count(&mut self, node_count: usize) {
        self.node_count = node_count;
    }

    pub fn in_sync_count(&self) -> InSyncCount {
        let in_sync_standbys = self.standbys.iter().filter(|standby| standby.stage == Stage::InSync).count();
        InSyncCount::new(1 + in_sync_standbys, self.node_count)
    }

    pub fn current_round(&self) -> u64 {
        self.current_round
    }

    pub fn start_round(&mut self, now: Instant) {
        self.current_round += 1;
        self.current_round_started_at = now;
    }

    /// Returns whether every standby that the leader waits for has the current round.
    pub fn has_current_round(&self) -> bool {
        let mut awaited = self.awaited();
        #[cfg(test)]
        match self.omitted_rule {
            Some(Rule::WaitForStandbys) => return true,
            Some(Rule::WaitBeforeGrowing) => {
                return awaited
                    .all(|standby| standby.stage < Stage::InSync || standby.copied_round >= self.current_round);
            }
            _ => {}
        }
        awaited.all(|standby| standby.copied_round >= self.current_round)
    }

    /// Commits the current round, which `has_current_round` allows.
    pub fn commit_round(&mut self) -> InSyncCount {
        self.committed_round = self.current_round;
        self.committed_count = self.in_sync_count();
        self.committed_count
    }

    /// Returns the count of the last commit, if that covers `round`.
    pub fn committed_count_of(&self, round: u64) -> Option<InSyncCount> {
        (round <= self.committed_round).then_some(self.committed_count)
    }

    pub fn waits_for(&self, replica: Replica) -> bool {
        self.awaited().any(|standby| standby.replica == replica)
    }

    /// Returns whether another data directory is connected under this replica's node id, and is alive.
    pub fn is_node_id_taken(&self, replica: Replica, now: Instant) -> bool {
        let is_twin = |standby: &Standby| standby.replica.node_id == replica.node_id && standby.replica != replica;
        self.standbys.iter().any(|standby| is_twin(standby) && self.is_live(standby, now))
    }

    pub fn connect(&mut self, replica: Replica, now: Instant) {
        // What is known of the node's earlier directories is needed only while the leader waits for them.
        self.standbys.retain(|standby| standby.replica.node_id != replica.node_id || standby.stage > Stage::CatchingUp);
        match self.standbys.iter_mut().find(|standby| standby.replica == replica) {
            Some(standby) => standby.connection = ConnectionState::Open,
            None => self.standbys.push(Standby {
                replica,
                stage: Stage::CatchingUp,
                connection: ConnectionState::Open,
                copied_round: 0,
                heard_at: now,
                caught_up_at: None,
            }),
        }
    }

    pub fn disconnect(&mut self, replica: Replica) {
        if let Some(standby) = self.standbys.iter_mut().find(|standby| standby.replica == replica) {
            standby.connection = ConnectionState::Closed;
        }
    }

    /// Takes in a standby's confirmation of the response that was sent at `sent_at`. Returns whether the register may
    /// have to change.
    pub fn confirm(&mut self, replica: Replica, sent_at: Instant, copied: Option<CopiedRound>, now: Instant) -> bool {
        let Some(standby) = self.standbys.iter_mut().find(|standby| standby.replica == replica) else { return false };
        standby.heard_at = standby.heard_at.max(sent_at);
        let Some(copied) = copied else { return false };
        standby.copied_round = standby.copied_round.max(copied.round);
        standby.caught_up_at = Some(copied.started_at);

        // What the standby still lacks was written while it copied, so it should copy that about as quickly.
        let is_close_behind = now.duration_since(copied.started_at) < self.timeouts.max_lag / 2;
        if standby.stage == Stage::CatchingUp && is_close_behind {
            standby.stage = Stage::Awaited;
        }
        standby.stage == Stage::Awaited
    }

    /// Stops waiting for the standbys that have failed before any swap listed them. That needs no swap.
    pub fn drop_failed_candidates(&mut self, now: Instant) {
        for index in 0..self.standbys.len() {
            if self.standbys[index].stage == Stage::Awaited && self.has_failed(&self.standbys[index], now) {
                self.standbys[index].stage = Stage::CatchingUp;
            }
        }
    }

    /// Returns the standbys that the register should list, if a swap is needed. The leader waits for all of them, and for
    /// those that the register may list, until `on_swap_succeeded`.
    ///
    /// `listed` are the standbys in the register as it was last read.
    pub fn propose(&mut self, listed: &[Replica], must_swap: bool, now: Instant) -> Option<Vec<Replica>> {
        self.drop_failed_candidates(now);

        let mut wanted = Vec::new();
        let mut needs_swap = must_swap;
        for index in 0..self.standbys.len() {
            let has_failed = self.has_failed(&self.standbys[index], now);
            let standby = &mut self.standbys[index];
            let has_every_commit = standby.copied_round >= self.committed_round.max(1);
            #[cfg(test)]
            let has_every_commit = has_every_commit || Rule::CatchUpBeforeGrowing.is_omitted();
            if standby.stage == Stage::Awaited && has_every_commit {
                standby.stage = Stage::Proposed;
            }
            if standby.stage < Stage::Proposed {
                continue;
            }

            // A swap without an answer can still take effect, until a later one has succeeded.
            let is_settled = standby.stage == Stage::InSync && listed.contains(&standby.replica);
            needs_swap |= has_failed || !is_settled;
            if !has_failed {
                wanted.push(standby.replica);
            }
        }
        needs_swap.then_some(wanted)
    }

    /// Stops waiting for the standbys that the register has dropped.
    pub fn on_swap_succeeded(&mut self, listed: &[Replica]) {
        for standby in &mut self.standbys {
            if listed.contains(&standby.replica) {
                standby.stage = Stage::InSync;
            } else if standby.stage >= Stage::Proposed {
                standby.stage = Stage::CatchingUp;
            }
        }
    }

    /// Returns when the first of the awaited standbys fails unless it answers. A round that begins later cannot be
    /// overdue sooner.
    pub fn next_deadline(&self, now: Instant) -> Instant {
        self.awaited().map(|standby| self.deadline_of(standby)).min().unwrap_or(now + self.timeouts.max_lag)
    }

    /// Returns the earliest time at which a standby would give up on this leader and replace it.
    pub fn earliest_promotion(&self) -> Option<Instant> {
        let may_be_listed = self.standbys.iter().filter(|standby| standby.stage >= Stage::Proposed);
        may_be_listed.map(|standby| standby.heard_at + self.timeouts.failover).min()
    }

    /// Returns whether the set would be better off with another leader: this one has failed to drop a silent standby in
    /// time, or its own sync of the current round does not end.
    pub fn is_stalled(&self, now: Instant) -> bool {
        let is_isolated = self.earliest_promotion().is_some_and(|earliest| now >= earliest);
        let max_round_time = self.timeouts.failover * FAILOVER_TIMEOUTS_PER_STALLED_ROUND;
        let is_round_overdue = now.duration_since(self.current_round_started_at) >= max_round_time;
        is_isolated || (self.committed_round < self.current_round && is_round_overdue)
    }

    pub fn live_standbys(&self, now: Instant) -> Vec<i32> {
        let live = self.standbys.iter().filter(|standby| self.is_live(standby, now));
        live.map(|standby| standby.replica.node_id).collect()
    }

    pub fn live_in_sync_standbys(&self, now: Instant) -> Vec<i32> {
        let live = self.standbys.iter().filter(|standby| standby.stage == Stage::InSync && self.is_live(standby, now));
        live.map(|standby| standby.replica.node_id).collect()
    }

    /// Returns when a standby was last known to be running, if it has connected in this epoch.
    pub fn last_seen(&self, node_id: i32) -> Option<Instant> {
        let has_connected = |standby: &&Standby| standby.connection != ConnectionState::Expected;
        let of_node = self.standbys.iter().filter(|standby| standby.replica.node_id == node_id);
        of_node.filter(has_connected).map(|standby| standby.heard_at).max()
    }

    pub fn lag_time(&self, node_id: i32, now: Instant) -> Option<Duration> {
        let standby = self.standbys.iter().rfind(|standby| standby.replica.node_id == node_id)?;
        let has_all_commits = standby.stage == Stage::InSync && self.is_live(standby, now);
        if has_all_commits { Some(Duration::ZERO) } else { standby.caught_up_at.map(|at| now.duration_since(at)) }
    }

    fn awaited(&self) -> impl Iterator<Item = &Standby> {
        self.standbys.iter().filter(|standby| standby.stage > Stage::CatchingUp)
    }

    fn is_live(&self, standby: &Standby, now: Instant) -> bool {
        standby.connection == ConnectionState::Open && now < standby.heard_at + self.timeouts.max_lag
    }

    fn has_failed(&self, standby: &Standby, now: Instant) -> bool {
        standby.connection == ConnectionState::Closed || now >= self.deadline_of(standby)
    }

    fn deadline_of(&self, standby: &Standby) -> Instant {
        let lacks_current_round = standby.copied_round < self.current_round;
        let waiting_since =
            if lacks_current_round { standby.heard_at.min(self.current_round_started_at) } else { standby.heard_at };
        waiting_since + self.timeouts.max_lag
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::Uuid;

    const MAX_LAG: Duration = Duration::from_secs(1);
    const NODE_COUNT: usize = 3;
    const FIRST: Replica = Replica { node_id: 2, directory_id: Uuid::from_u128(2) };
    const SECOND: Replica = Replica { node_id: 3, directory_id: Uuid::from_u128(3) };
    /// The node of `FIRST`, after its disk was emptied.
    const FIRST_EMPTIED: Replica = Replica { directory_id: Uuid::from_u128(4), ..FIRST };

    /// A waiting set, and the time of the test.
    struct Fixture {
        set: WaitingSet,
        now: Instant,
    }

    impl Fixture {
        /// Returns the set of a leader that has committed one round with these standbys.
        fn new(in_sync: &[Replica]) -> Self {
            let now = Instant::now();
            let set = WaitingSet::new(in_sync.iter().copied(), NODE_COUNT, ReplicationTimeouts::new(MAX_LAG), now);
            let mut fixture = Self { set, now };
            fixture.start_round();
            for standby in in_sync {
                fixture.set.connect(*standby, now);
                fixture.confirm_current_round(*standby);
            }
            fixture.commit();
            fixture
        }

        fn start_round(&mut self) {
            self.set.start_round(self.now);
        }

        fn confirm(&mut self, standby: Replica, round: u64) -> bool {
            self.set.confirm(standby, self.now, Some(CopiedRound { round, started_at: self.now }), self.now)
        }

        fn confirm_current_round(&mut self, standby: Replica) -> bool {
            self.confirm(standby, self.set.current_round())
        }

        fn commit(&mut self) -> InSyncCount {
            assert!(self.set.has_current_round());
            self.set.commit_round()
        }

        fn propose(&mut self, listed: &[Replica]) -> Option<Vec<Replica>> {
            self.set.propose(listed, false, self.now)
        }
    }

    #[test]
    fn a_round_waits_for_every_in_sync_standby() {
        let mut leader = Fixture::new(&[FIRST, SECOND]);
        leader.start_round();
        leader.confirm_current_round(FIRST);
        assert!(!leader.set.has_current_round());
        assert_eq!(leader.set.committed_count_of(2), None);

        leader.confirm_current_round(SECOND);
        assert_eq!(leader.commit(), InSyncCount::ALL);
        assert_eq!(leader.set.committed_count_of(2), Some(InSyncCount::ALL));
        assert_eq!(leader.propose(&[FIRST, SECOND]), None);
    }

    #[test]
    fn a_new_leader_waits_for_a_standby_that_has_not_connected_yet() {
        let now = Instant::now();
        let mut set = WaitingSet::new([FIRST], NODE_COUNT, ReplicationTimeouts::new(MAX_LAG), now);
        set.start_round(now);
        assert!(!set.has_current_round());
        assert_eq!(set.propose(&[FIRST], false, now + MAX_LAG / 2), None);
        assert_eq!(set.propose(&[FIRST], false, now + MAX_LAG), Some(vec![]));
    }

    #[test]
    fn a_failed_standby_is_waited_for_until_the_swap_has_succeeded() {
        let mut leader = Fixture::new(&[FIRST, SECOND]);
        leader.start_round();
        leader.confirm_current_round(FIRST);
        leader.set.disconnect(SECOND);
        assert_eq!(leader.propose(&[FIRST, SECOND]), Some(vec![FIRST]));
        assert!(!leader.set.has_current_round());

        leader.set.on_swap_succeeded(&[FIRST]);
        assert_eq!(leader.commit(), InSyncCount::new(2, NODE_COUNT));
        assert_eq!(leader.propose(&[FIRST]), None);
    }

    #[test]
    fn a_standby_that_answers_but_does_not_finish_a_round_fails_too() {
        let mut leader = Fixture::new(&[FIRST]);
        leader.start_round();
        let deadline = leader.now + MAX_LAG;

        leader.now += MAX_LAG / 2;
        leader.set.confirm(FIRST, leader.now, None, leader.now);
        assert_eq!(leader.propose(&[FIRST]), None);
        assert_eq!(leader.set.next_deadline(leader.now), deadline);

        leader.now = deadline;
        assert_eq!(leader.propose(&[FIRST]), Some(vec![]));
    }

    #[test]
    fn a_standby_is_waited_for_first_and_proposed_once_it_has_every_commit() {
        let mut leader = Fixture::new(&[]);
        leader.set.connect(FIRST, leader.now);
        leader.start_round();
        leader.commit();
        assert!(!leader.set.waits_for(FIRST));

        assert!(leader.confirm(FIRST, 1));
        assert!(leader.set.waits_for(FIRST));
        assert_eq!(leader.propose(&[]), None);

        leader.confirm(FIRST, 2);
        assert_eq!(leader.propose(&[]), Some(vec![FIRST]));
        assert_eq!(leader.set.in_sync_count(), InSyncCount::new(1, NODE_COUNT));
        leader.set.on_swap_succeeded(&[FIRST]);
        assert_eq!(leader.set.in_sync_count(), InSyncCount::new(2, NODE_COUNT));
    }

    #[test]
    fn a_standby_that_copies_slowly_is_not_waited_for() {
        let mut leader = Fixture::new(&[]);
        let copied = CopiedRound { round: 1, started_at: leader.now };
        leader.set.connect(FIRST, leader.now);
        leader.now += MAX_LAG / 2;
        assert!(!leader.set.confirm(FIRST, leader.now, Some(copied), leader.now));
        assert!(!leader.set.waits_for(FIRST));
    }

    #[test]
    fn a_standby_that_was_never_proposed_is_dropped_without_a_swap() {
        let mut leader = Fixture::new(&[]);
        leader.set.connect(FIRST, leader.now);
        leader.confirm_current_round(FIRST);
        leader.set.disconnect(FIRST);
        assert_eq!(leader.propose(&[]), None);
        assert!(!leader.set.waits_for(FIRST));
    }

    #[test]
    fn after_an_unanswered_swap_that_adds_a_standby_only_another_swap_drops_it() {
        let mut leader = Fixture::new(&[]);
        leader.set.connect(FIRST, leader.now);
        leader.confirm_current_round(FIRST);
        assert_eq!(leader.propose(&[]), Some(vec![FIRST]));

        // The register does not list the standby, but the swap may still arrive.
        leader.set.disconnect(FIRST);
        assert_eq!(leader.propose(&[]), Some(vec![]));
        assert!(leader.set.waits_for(FIRST));

        leader.set.on_swap_succeeded(&[]);
        assert!(!leader.set.waits_for(FIRST));
    }

    #[test]
    fn a_standby_that_is_back_after_an_unanswered_swap_dropped_it_is_swapped_in_again() {
        let mut leader = Fixture::new(&[FIRST]);
        leader.set.disconnect(FIRST);
        assert_eq!(leader.propose(&[FIRST]), Some(vec![]));

        leader.set.connect(FIRST, leader.now);
        assert_eq!(leader.propose(&[]), Some(vec![FIRST]));
    }

    #[test]
    fn a_new_directory_does_not_stand_in_for_the_old_one_of_its_node() {
        let mut leader = Fixture::new(&[FIRST]);
        assert!(leader.set.is_node_id_taken(FIRST_EMPTIED, leader.now));
        leader.set.disconnect(FIRST);
        assert!(!leader.set.is_node_id_taken(FIRST_EMPTIED, leader.now));

        leader.set.connect(FIRST_EMPTIED, leader.now);
        leader.start_round();
        leader.confirm_current_round(FIRST_EMPTIED);
        assert!(!leader.set.has_current_round());
        assert_eq!(leader.propose(&[FIRST]), Some(vec![FIRST_EMPTIED]));
    }

    #[test]
    fn the_listed_standby_that_was_heard_first_can_promote_first() {
        let mut leader = Fixture::new(&[FIRST, SECOND]);
        let failover = ReplicationTimeouts::new(MAX_LAG).failover;
        let started_at = leader.now;
        leader.now += MAX_LAG / 2;
        leader.confirm_current_round(FIRST);
        assert_eq!(leader.set.earliest_promotion(), Some(started_at + failover));

        leader.set.on_swap_succeeded(&[FIRST]);
        assert_eq!(leader.set.earliest_promotion(), Some(leader.now + failover));
        leader.set.on_swap_succeeded(&[]);
        assert_eq!(leader.set.earliest_promotion(), None);
    }
}
