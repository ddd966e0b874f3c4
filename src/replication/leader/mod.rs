//! The work of the leader: it hands each round to the standbys, waits for them, and keeps the register's in-sync set true.

mod divergence;
mod leadership;
mod session;
mod waiting_set;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

pub use leadership::lead;
use parking_lot::{Condvar, Mutex};
pub use session::{Session, SessionError};
use tokio::sync::{Notify, mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use waiting_set::WaitingSet;

use super::standby::Promotion;
use super::{Node, OperationError, Replica, ReplicationTimeouts};
use crate::blocking::BlockingPools;
use crate::log::{InSyncCount, LogEnd, LogManager, NotLeader, Standbys};
use crate::protocol::{LeaderEpoch, Offset, TopicIdPartition};
use crate::topics::Topics;

/// An operator's request that the leader hand over.
struct HandoverRequest {
    successor_id: Option<i32>,
    result: oneshot::Sender<Result<(), OperationError>>,
}

/// What the leader shares with the task that serves one standby's session.
#[derive(Default)]
struct SessionQueue {
    /// The ends of the logs in the rounds that the session has not begun to send. A log has one entry however often it is
    /// written, so a slow standby costs the leader no more memory than a fast one.
    round_ends: Mutex<HashMap<TopicIdPartition, LogEnd>>,
    /// For each log, the offset up to which the standby has it or has been sent it. A missing log is at 0.
    sent_offsets: Mutex<HashMap<TopicIdPartition, Offset>>,
    /// This is signalled when a round begins.
    round_started: Notify,
}

struct LeaderState {
    waiting_set: WaitingSet,
    /// The queue of each connected standby.
    sessions: Vec<(Replica, Arc<SessionQueue>)>,
    /// Whether the leader has loaded its coordinators, and has not begun to hand over.
    accepts_clients: bool,
    /// Once this is set, no further round is committed.
    has_stopped_commits: bool,
}

/// One epoch of a node's leadership.
pub struct Leader {
    replica: Replica,
    epoch: LeaderEpoch,
    timeouts: ReplicationTimeouts,
    log_manager: Arc<LogManager>,
    topics: Arc<Topics>,
    pools: Arc<BlockingPools>,
    /// The holder of this lock takes no lock of a log.
    state: Mutex<LeaderState>,
    /// This wakes the commit thread when the waiting set may have the current round.
    round_copied: Condvar,
    /// This wakes the task that swaps the register.
    in_sync_set_changed: Notify,
    started_at: Instant,
    /// Until how many nanoseconds after `started_at` the leader may answer clients.
    serves_until_nanos: AtomicU64,
    handover_requests: mpsc::Sender<HandoverRequest>,
    /// This is cancelled when the epoch is over, which ends all sessions.
    ended: CancellationToken,
}

impl Leader {
    fn new(node: &Node, promotion: &Promotion, handover_requests: mpsc::Sender<HandoverRequest>) -> Self {
        let replica = node.membership.get().replica();
        let standbys = promotion.register.in_sync.iter().copied().filter(|standby| *standby != replica);
        let waiting_set = WaitingSet::new(standbys, node.node_ids().len(), node.setup.timeouts, promotion.started_at);
        let state =
            LeaderState { waiting_set, sessions: Vec::new(), accepts_clients: false, has_stopped_commits: false };
        Self {
            replica,
            epoch: promotion.register.epoch,
            timeouts: node.setup.timeouts,
            log_manager: node.log_manager.clone(),
            topics: node.topics.clone(),
            pools: node.pools.clone(),
            state: Mutex::new(state),
            round_copied: Condvar::new(),
            in_sync_set_changed: Notify::new(),
            started_at: promotion.started_at,
            serves_until_nanos: AtomicU64::new(0),
            handover_requests,
            ended: CancellationToken::new(),
        }
    }

    /// Returns whether the leader may answer clients.
    ///
    /// Answers from memory wait for no standby, so a leader that has been replaced could go on giving them. It stops when
    /// a standby that could replace it has been silent for as long as that standby waits.
    pub fn is_serving(&self) -> bool {
        self.started_at.elapsed() < Duration::from_nanos(self.serves_until_nanos.load(Ordering::Acquire))
    }

    /// Changes the state, and then brings everything that follows from it up to date.
    fn update<T>(&self, change: impl FnOnce(&mut LeaderState) -> T) -> T {
        let mut state = self.state.lock();
        let result = change(&mut state);

        let serves_until_nanos = match state.waiting_set.earliest_promotion() {
            _ if !state.accepts_clients || state.has_stopped_commits => 0,
            Some(earliest) => earliest.duration_since(self.started_at).as_nanos() as u64,
            None => u64::MAX,
        };
        self.serves_until_nanos.store(serves_until_nanos, Ordering::Release);
        self.log_manager.set_in_sync_count(state.waiting_set.in_sync_count());
        if state.has_stopped_commits || state.waiting_set.has_current_round() {
            self.round_copied.notify_one();
        }
        result
    }

    /// Makes sure that the leader acknowledges nothing more.
    fn stop_commits(&self) {
        self.log_manager.refuse_appends();
        self.update(|state| state.has_stopped_commits = true);
    }

    /// Stops the commits, and ends the standbys' sessions.
    pub fn end(&self) {
        self.stop_commits();
        self.ended.cancel();
    }

    pub async fn request_handover(&self, successor_id: Option<i32>) -> Result<(), OperationError> {
        let (result, outcome) = oneshot::channel();
        let request = HandoverRequest { successor_id, result };
        self.handover_requests.try_send(request).map_err(|_| OperationError::Conflict)?;
        outcome.await.unwrap_or(Err(OperationError::Conflict))
    }

    pub fn live_standbys(&self) -> Vec<i32> {
        self.state.lock().waiting_set.live_standbys(Instant::now())
    }

    pub fn live_in_sync_standbys(&self) -> Vec<i32> {
        self.state.lock().waiting_set.live_in_sync_standbys(Instant::now())
    }

    pub fn last_seen(&self, node_id: i32) -> Option<Instant> {
        self.state.lock().waiting_set.last_seen(node_id)
    }

    /// Returns how long ago a node last had everything, if it ever did in this epoch.
    pub fn lag_time(&self, node_id: i32) -> Option<Duration> {
        if node_id == self.replica.node_id {
            return Some(Duration::ZERO);
        }
        self.state.lock().waiting_set.lag_time(node_id, Instant::now())
    }

    /// Returns how many offsets of all partitions have not been sent to a node, if the node is connected.
    pub fn lag_offsets(&self, node_id: i32) -> Option<i64> {
        if node_id == self.replica.node_id {
            return Some(0);
        }
        let queue = self.state.lock().sessions.iter().find(|(standby, _)| standby.node_id == node_id)?.1.clone();
        let sent_offsets = queue.sent_offsets.lock().clone();

        let mut lag = 0;
        for log in self.topics.logs().iter().filter(|log| !log.is_metadata_log()) {
            let high_watermark = log.offset_snapshot().high_watermark;
            let sent_offset = sent_offsets.get(&log.id()).copied().unwrap_or_default();
            lag += (high_watermark - sent_offset.max(log.local_log_start_offset())).max(0);
        }
        Some(lag)
    }
}

impl Standbys for Leader {
    fn send_round(&self, ends: &[LogEnd]) {
        let mut state = self.state.lock();
        state.waiting_set.start_round(Instant::now());
        for (_, queue) in &state.sessions {
            queue.round_ends.lock().extend(ends.iter().map(|end| (end.log.id(), end.clone())));
            queue.round_started.notify_one();
        }
    }

    fn wait_for_round(&self) -> Result<InSyncCount, NotLeader> {
        let mut state = self.state.lock();
        self.round_copied
            .wait_while(&mut state, |state| !state.has_stopped_commits && !state.waiting_set.has_current_round());
        if state.has_stopped_commits {
            return Err(NotLeader);
        }
        Ok(state.waiting_set.commit_round())
    }

    fn first_uncopied_offset(&self, log: TopicIdPartition) -> Option<Offset> {
        let state = self.state.lock();
        let sent_offset = |queue: &SessionQueue| queue.sent_offsets.lock().get(&log).copied();
        // A standby that has nothing of the log yet can copy it just as well after a compaction.
        state.sessions.iter().filter_map(|(_, queue)| sent_offset(queue)).min()
    }
}
