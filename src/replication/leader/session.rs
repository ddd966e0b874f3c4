//! The leader's side of one session with a standby.
//!
//! A session holds no records, only the offsets up to which each log is to be sent. It sends the rounds that have
//! gathered since it last looked as one, in as many responses as that takes. An in-sync standby thus gets each round by
//! itself, and one that is catching up gets ever fewer at a time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::timeout;

use super::divergence::find_divergence;
use super::waiting_set::CopiedRound;
use super::{Leader, SessionQueue};
use crate::log::{LogEnd, LogError, NotLeader, Ticket};
use crate::protocol::{ErrorCode, LeaderEpoch, Offset, TopicIdPartition};
use crate::replication::Replica;
use crate::replication::messages::{
    Divergence, LogChunk, ReplicateRequest, ReplicateResponse, StandbyLog, StartReplicationRequest,
};
use crate::settings::MAX_NODES;

/// The size of a response adapts between these limits, so that a slow link carries one well within the timeouts. A single
/// batch may exceed it.
const MIN_RESPONSE_BYTES: usize = 64 << 10;
const MAX_RESPONSE_BYTES: usize = 4 << 20;
const FIRST_RESPONSE_BYTES: usize = 512 << 10;
const MAX_CHUNKS_PER_RESPONSE: usize = 1024;
/// A commit is usually reported with the next round. If none begins within this time, it is reported by itself.
const COMMIT_REPORT_DELAY: Duration = Duration::from_millis(5);
/// The offsets of deleted logs are forgotten when there are this many more offsets than twice the logs at the last count.
const SPARE_OFFSETS: usize = 1024;

/// Why a leader refuses or ends a session. The standby writes the text to its log.
#[derive(Debug, thiserror::Error)]
pub enum SessionError {
    #[error("it does not lead")]
    NotLeader(#[from] NotLeader),
    #[error("that address reaches a node of another replica set; check advertised.listeners on both nodes")]
    OtherSet,
    #[error("that address reaches node {0}; check advertised.listeners on both nodes")]
    OtherNode(i32),
    #[error("it leads in epoch {0}")]
    OtherEpoch(LeaderEpoch),
    #[error("another running node has the node.id {0}; give each node its own")]
    NodeIdInUse(i32),
    #[error("it has {MAX_NODES} nodes already")]
    TooManyNodes,
    #[error("the session has ended, or was never started")]
    NotStarted,
    #[error("this node has started another session")]
    Replaced,
    #[error("it cannot read its log: {0}")]
    Log(#[from] LogError),
}

impl SessionError {
    pub fn code(&self) -> ErrorCode {
        match self {
            Self::NotLeader(_) | Self::OtherSet | Self::OtherNode(_) => ErrorCode::NOT_LEADER_OR_FOLLOWER,
            Self::OtherEpoch(_) | Self::NotStarted | Self::Replaced => ErrorCode::FENCED_LEADER_EPOCH,
            Self::NodeIdInUse(_) | Self::TooManyNodes => ErrorCode::INVALID_REQUEST,
            Self::Log(_) => ErrorCode::KAFKA_STORAGE_ERROR,
        }
    }
}

/// A standby's session. It ends when it is dropped, which has to happen as soon as its connection closes.
pub struct Session {
    leader: Arc<Leader>,
    standby: Replica,
    queue: Arc<SessionQueue>,
    /// The logs that are being sent, each with the end up to which it is sent. The metadata log sorts first.
    backlog: BTreeMap<TopicIdPartition, LogEnd>,
    /// The round that the standby has once it has confirmed the backlog. This is `None` while the session sends the
    /// metadata with which it starts.
    round: Option<CopiedRound>,
    /// The backlog can reach past `round`, when it has the ends that logs had at some other moment. This ticket is complete
    /// when those are committed too.
    ticket_of_backlog: Ticket,
    /// How long the session waits for a round before it responds without one.
    max_idle_time: Duration,
    /// When the last response was ready.
    responded_at: Instant,
    max_response_bytes: usize,
    /// Whether the last response was limited by `max_response_bytes`.
    was_response_full: bool,
    max_sent_offsets: usize,
}

impl Session {
    pub fn start(leader: &Arc<Leader>, request: &StartReplicationRequest) -> Result<Self, SessionError> {
        let standby = Replica { node_id: request.node_id, directory_id: request.directory_id };
        if leader.ended.is_cancelled() {
            return Err(NotLeader.into());
        }
        if request.epoch != leader.epoch {
            return Err(SessionError::OtherEpoch(leader.epoch));
        }

        let queue = Arc::new(SessionQueue::default());
        let now = Instant::now();
        leader.update(|state| {
            if standby.node_id == leader.replica.node_id || state.waiting_set.is_node_id_taken(standby, now) {
                return Err(SessionError::NodeIdInUse(standby.node_id));
            }
            for (replaced, _) in state.sessions.extract_if(.., |(other, _)| other.node_id == standby.node_id) {
                state.waiting_set.disconnect(replaced);
            }
            if state.sessions.len() + 1 >= MAX_NODES {
                return Err(SessionError::TooManyNodes);
            }
            state.waiting_set.connect(standby, now);
            state.sessions.push((standby, queue.clone()));
            Ok(())
        })?;
        tracing::info!("node {} has connected as a standby", standby.node_id);

        let metadata_end = leader.topics.metadata_log().end();
        Ok(Self {
            leader: leader.clone(),
            standby,
            queue,
            backlog: BTreeMap::from([(metadata_end.log.id(), metadata_end)]),
            round: None,
            ticket_of_backlog: Ticket::DONE,
            max_idle_time: COMMIT_REPORT_DELAY,
            responded_at: now,
            max_response_bytes: FIRST_RESPONSE_BYTES,
            was_response_full: false,
            max_sent_offsets: SPARE_OFFSETS,
        })
    }

    /// Answers a Replicate request. The session must not be used again after an error, or after this future was dropped.
    pub async fn replicate(&mut self, request: ReplicateRequest) -> Result<ReplicateResponse, SessionError> {
        self.adapt_response_size();
        let has_sent_first_metadata = self.round.is_none() && self.backlog.is_empty();
        if has_sent_first_metadata {
            self.begin_with_all_logs();
        }
        let divergences = self.take_in_reported_logs(&request.logs);

        let is_between_rounds = self.backlog.is_empty() && divergences.is_empty();
        self.confirm(self.round.filter(|_| is_between_rounds))?;

        let mut response = ReplicateResponse { divergences, ..Default::default() };
        if is_between_rounds {
            self.wait_for_round().await;
            self.report_commit(&mut response);
            self.begin_round();
        }
        if response.divergences.is_empty() {
            response.chunks = self.read_chunks().await?;
            response.ends_round = self.backlog.is_empty();
        }
        if !response.chunks.is_empty() {
            self.max_idle_time = COMMIT_REPORT_DELAY;
        }

        if self.leader.ended.is_cancelled() {
            return Err(NotLeader.into());
        }
        self.responded_at = Instant::now();
        let state = self.leader.state.lock();
        response.is_in_waiting_set = state.waiting_set.waits_for(self.standby);
        response.is_stalled = state.waiting_set.is_stalled(self.responded_at);
        response.live_standbys = state.waiting_set.live_standbys(self.responded_at);
        Ok(response)
    }

    fn adapt_response_size(&mut self) {
        let round_trip = self.responded_at.elapsed();
        let heartbeat = self.leader.timeouts.heartbeat;
        if self.was_response_full && round_trip < heartbeat / 2 {
            self.max_response_bytes = (self.max_response_bytes * 2).min(MAX_RESPONSE_BYTES);
        } else if self.was_response_full && round_trip > heartbeat * 2 {
            self.max_response_bytes = (self.max_response_bytes / 2).max(MIN_RESPONSE_BYTES);
        }
    }

    /// Tells the leader that the standby has applied the last response, and has `copied` if that ended a round.
    fn confirm(&self, copied: Option<CopiedRound>) -> Result<(), SessionError> {
        let may_join = self.leader.update(|state| {
            if !state.sessions.iter().any(|(_, queue)| Arc::ptr_eq(queue, &self.queue)) {
                return Err(SessionError::Replaced);
            }
            Ok(state.waiting_set.confirm(self.standby, self.responded_at, copied, Instant::now()))
        })?;
        if may_join {
            self.leader.in_sync_set_changed.notify_one();
        }
        Ok(())
    }

    /// Begins the first round, which has everything that any log holds.
    fn begin_with_all_logs(&mut self) {
        self.begin_round();
        // The end of the metadata log is taken last, so that it covers the topics of all other logs.
        let logs = self.leader.topics.logs();
        let metadata_log = self.leader.topics.metadata_log();
        for log in logs.iter().chain([metadata_log]) {
            let end = log.end();
            if end.offset() > Offset(0) {
                self.backlog.insert(log.id(), end);
            }
        }
        self.ticket_of_backlog = self.leader.log_manager.request_round();
    }

    /// Continues each reported log from the standby's end. Returns the logs that the standby has to truncate first.
    fn take_in_reported_logs(&mut self, standby_logs: &[StandbyLog]) -> Vec<Divergence> {
        let mut divergences = Vec::new();
        for standby_log in standby_logs {
            let Ok(log) = self.leader.topics.log(standby_log.id()) else { continue };
            if let Some(divergence) = find_divergence(&log, standby_log) {
                divergences.push(divergence);
                continue;
            }

            self.queue.sent_offsets.lock().insert(log.id(), standby_log.log_end_offset);
            let end = log.end();
            // A chunk tells the standby of a later log start offset, even if it has no records.
            let starts_later = log.offset_snapshot().log_start_offset > standby_log.log_start_offset;
            if end.offset() > standby_log.log_end_offset || starts_later {
                self.backlog.insert(log.id(), end);
            } else {
                self.backlog.remove(&log.id());
            }
        }
        if !standby_logs.is_empty() {
            self.ticket_of_backlog = self.leader.log_manager.request_round();
        }
        divergences
    }

    /// Waits until there is a round to send or a commit to report, or until a heartbeat is due.
    async fn wait_for_round(&self) {
        let sent_round = self.round.map_or(0, |copied| copied.round);
        let next_round = async {
            while self.leader.state.lock().waiting_set.current_round() == sent_round {
                self.queue.round_started.notified().await;
            }
        };
        let _ = timeout(self.max_idle_time, self.leader.ended.run_until_cancelled(next_round)).await;
    }

    /// Says in the response whether all that the standby has confirmed is committed.
    fn report_commit(&mut self, response: &mut ReplicateResponse) {
        // A commit that is overdue is looked for less and less often.
        self.max_idle_time = (self.max_idle_time * 2).min(self.leader.timeouts.heartbeat);

        let Some(copied) = self.round else { return };
        if !self.leader.log_manager.is_durable(self.ticket_of_backlog) {
            return;
        }
        if let Some(in_sync) = self.leader.state.lock().waiting_set.committed_count_of(copied.round) {
            response.is_committed = true;
            response.in_sync_count = in_sync.get() as i8;
            self.max_idle_time = self.leader.timeouts.heartbeat;
        }
    }

    /// Moves the rounds that have gathered into the backlog.
    fn begin_round(&mut self) {
        let state = self.leader.state.lock();
        self.round = Some(CopiedRound { round: state.waiting_set.current_round(), started_at: Instant::now() });
        self.backlog.extend(self.queue.round_ends.lock().drain());
        drop(state);

        let mut sent_offsets = self.queue.sent_offsets.lock();
        if sent_offsets.len() > self.max_sent_offsets {
            sent_offsets.retain(|id, _| id.topic_id.is_nil() || self.leader.topics.get_by_id(id.topic_id).is_ok());
            self.max_sent_offsets = 2 * sent_offsets.len() + SPARE_OFFSETS;
        }
    }

    /// Reads as much of the backlog as fits into a response.
    async fn read_chunks(&mut self) -> Result<Vec<LogChunk>, LogError> {
        let mut chunks = Vec::new();
        let mut bytes_left = self.max_response_bytes;
        while bytes_left > 0
            && chunks.len() < MAX_CHUNKS_PER_RESPONSE
            && let Some((id, end)) = self.backlog.pop_first()
        {
            let Some(chunk) = self.read_chunk(&end, bytes_left).await? else { continue };
            self.queue.sent_offsets.lock().insert(id, chunk.next_offset);
            bytes_left = bytes_left.saturating_sub(chunk.records.len());
            if chunk.next_offset < end.offset() {
                self.backlog.insert(id, end);
            }
            chunks.push(chunk);
        }
        self.was_response_full = bytes_left == 0;
        Ok(chunks)
    }

    /// Reads the next part of a log up to `end`. Returns `None` if the log was deleted, or has been sent past that end.
    async fn read_chunk(&self, end: &LogEnd, max_bytes: usize) -> Result<Option<LogChunk>, LogError> {
        let id = end.log.id();
        let sent_offset = self.queue.sent_offsets.lock().get(&id).copied().unwrap_or_default();
        if sent_offset > end.offset() {
            return Ok(None);
        }

        let read = |blocking| end.log.read_for_standby(sent_offset..end.offset(), max_bytes, blocking);
        let read = match self.leader.pools.read.try_inline_then_run(read).await {
            Err(LogError::Deleted) => return Ok(None),
            result => result?,
        };
        let has_remote_part = read.local_log_start_offset > read.log_start_offset;
        Ok(Some(LogChunk {
            topic_id: id.topic_id,
            partition: id.partition,
            log_start_offset: read.log_start_offset,
            next_offset: read.next_offset,
            generation: read.generation,
            records: read.records,
            local_log_start_offset: if has_remote_part { read.local_log_start_offset } else { Offset(0) },
            committed_remote_end_offset: read.committed_remote_end_offset.unwrap_or_default(),
        }))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.leader.update(|state| {
            if let Some(index) = state.sessions.iter().position(|(_, queue)| Arc::ptr_eq(queue, &self.queue)) {
                state.sessions.remove(index);
                state.waiting_set.disconnect(self.standby);
            }
        });
        self.leader.in_sync_set_changed.notify_one();
    }
}
