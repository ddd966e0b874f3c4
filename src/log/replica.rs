//! What it means to the logs that their broker is a node of a replica set.
//!
//! On a single node, a record is committed once it is durable. In a set it is committed once every in-sync node has it,
//! so a sync no longer raises the high watermark. The leader raises it when the standbys have confirmed a round, and a
//! standby when the leader says so.
//!
//! The high watermark is not stored. After a start, and while a standby has no leader, it follows the log's end as it
//! does on a single node, and may then lie past the committed records. The logs therefore refuse reads and are not
//! compacted until `LogManager::commit_tails` says that all in-sync nodes have these tails.

use std::collections::HashMap;
use std::io;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::state::{LogOffsetMetadata, LogState};
use super::{Log, LogError, LogManager, Ticket};
use crate::protocol::{Offset, TopicIdPartition};
use crate::settings::MAX_NODES;

/// This node does not lead its replica set, or not any more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("this node is not the leader of its replica set")]
pub struct NotLeader;

/// The number of in-sync nodes, as `min.insync.replicas` is compared with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InSyncCount(usize);

impl InSyncCount {
    /// Every node is in sync. That meets any minimum, as it does in Kafka when the minimum exceeds the replicas.
    pub const ALL: Self = Self(MAX_NODES);

    pub fn new(in_sync_nodes: usize, all_nodes: usize) -> Self {
        if in_sync_nodes >= all_nodes { Self::ALL } else { Self(in_sync_nodes.min(MAX_NODES)) }
    }

    /// Returns the count that `get` gave on another node.
    pub fn from_count(count: i8) -> Self {
        Self(usize::try_from(count).unwrap_or(1).clamp(1, MAX_NODES))
    }

    pub fn get(self) -> usize {
        self.0
    }

    pub fn meets(self, min_in_sync: usize) -> bool {
        self.0 >= min_in_sync.min(MAX_NODES)
    }
}

/// Where a log ended at some moment, such as the start of a round.
#[derive(Clone)]
pub struct LogEnd {
    pub log: Arc<Log>,
    boundary: LogOffsetMetadata,
}

impl LogEnd {
    pub(super) fn new(log: &Arc<Log>, state: &LogState) -> Self {
        Self { log: log.clone(), boundary: state.log_end() }
    }

    pub fn offset(&self) -> Offset {
        self.boundary.offset
    }
}

/// The standbys, as the commit thread and the cleaner of their leader see them.
pub trait Standbys: Send + Sync {
    /// Has the standbys copy these logs up to these ends. This does not block.
    fn send_round(&self, ends: &[LogEnd]);

    /// Blocks until every node of the waiting set has the round that was sent last.
    fn wait_for_round(&self) -> Result<InSyncCount, NotLeader>;

    /// Returns the lowest offset of the log that a connected standby has yet to copy.
    fn first_uncopied_offset(&self, log: TopicIdPartition) -> Option<Offset>;
}

/// Keeps, for a node of a replica set, which logs have lost records. The other nodes still have those.
pub trait DamageRecorder: Send + Sync {
    /// Stores the name of a log durably. This is called before the repair, which leaves no sign of the loss in the log.
    fn record(&self, log_name: &str) -> io::Result<()>;
}

/// The part of a `LogManager` that only a node of a replica set changes.
pub struct ReplicaState {
    is_in_set: AtomicBool,
    waits_for_standbys: AtomicBool,
    has_stepped_down: AtomicBool,
    has_uncommitted_tails: AtomicBool,
    /// This is set from the promotion until the manager stops.
    standbys: Mutex<Option<Arc<dyn Standbys>>>,
    /// The value of the current `InSyncCount`.
    in_sync_count: AtomicUsize,
    waiting_ends: Mutex<WaitingEnds>,
    damage_recorder: OnceLock<Arc<dyn DamageRecorder>>,
    has_repaired: AtomicBool,
    repaired: Notify,
}

/// The ends that all in-sync nodes have, but that lack their topic's `min.insync.replicas`.
struct WaitingEnds {
    ends: HashMap<TopicIdPartition, LogEnd>,
    /// The count with which the ends were last compared.
    in_sync: InSyncCount,
}

impl ReplicaState {
    pub fn new() -> Self {
        Self {
            is_in_set: AtomicBool::new(false),
            waits_for_standbys: AtomicBool::new(false),
            has_stepped_down: AtomicBool::new(false),
            has_uncommitted_tails: AtomicBool::new(false),
            standbys: Mutex::new(None),
            in_sync_count: AtomicUsize::new(InSyncCount::ALL.0),
            waiting_ends: Mutex::new(WaitingEnds { ends: HashMap::new(), in_sync: InSyncCount::ALL }),
            damage_recorder: OnceLock::new(),
            has_repaired: AtomicBool::new(false),
            repaired: Notify::new(),
        }
    }

    /// Returns whether rounds wait for standbys. That stays so after the leader has stepped down.
    pub fn waits_for_standbys(&self) -> bool {
        self.waits_for_standbys.load(Ordering::SeqCst)
    }

    fn has_uncommitted_tails(&self) -> bool {
        self.has_uncommitted_tails.load(Ordering::SeqCst)
    }

    /// Returns whether a log has been repaired since the broker was opened. Nobody may read the logs then.
    pub fn has_repaired(&self) -> bool {
        self.has_repaired.load(Ordering::SeqCst)
    }

    /// Returns whether everything below the high watermarks is committed, and is what the other nodes have.
    fn is_readable(&self) -> bool {
        !self.has_uncommitted_tails() && !self.has_repaired()
    }

    pub fn standbys(&self) -> Option<Arc<dyn Standbys>> {
        if self.waits_for_standbys() { self.standbys.lock().clone() } else { None }
    }

    /// Tells the node that a log in use is repaired. The positions in its pending ends may then be wrong, and the other
    /// nodes may have what it has lost, so the logs refuse reads until the broker is opened again.
    pub fn report_repair(&self) {
        if self.is_in_set.load(Ordering::SeqCst) {
            self.has_repaired.store(true, Ordering::SeqCst);
            self.repaired.notify_one();
        }
    }

    /// Drops the references to logs, which would otherwise keep their `LogManager` alive.
    pub fn clear(&self) {
        self.standbys.lock().take();
        self.waiting_ends.lock().ends.clear();
    }
}

impl LogManager {
    /// Has every later loss of records told to `recorder`. This must be called before any log is recovered.
    pub fn set_damage_recorder(&self, recorder: Arc<dyn DamageRecorder>) {
        self.replica.damage_recorder.get_or_init(|| recorder);
    }

    /// Returns whether the data directory is that of a node of a replica set. This is known before any log is recovered.
    pub fn belongs_to_set(&self) -> bool {
        self.replica.damage_recorder.get().is_some()
    }

    /// Returns whether this node belongs to a replica set, and has not been promoted.
    pub fn is_standby(&self) -> bool {
        self.belongs_to_set() && !self.waits_for_standbys()
    }

    /// Makes these the logs of a standby.
    pub fn join_replica_set(&self) {
        self.replica.is_in_set.store(true, Ordering::SeqCst);
        self.mark_tails_uncommitted();
    }

    /// Makes the logs refuse reads, because what they hold or are about to get may not be committed.
    pub fn mark_tails_uncommitted(&self) {
        self.replica.has_uncommitted_tails.store(true, Ordering::SeqCst);
        self.replica.waiting_ends.lock().ends.clear();
    }

    /// Lets consumers read all that `logs` hold. It must be durable, and on every in-sync node.
    ///
    /// This ignores `min.insync.replicas`, because an earlier leader may have acknowledged any of these records.
    pub fn commit_tails(&self, logs: &[Arc<Log>]) {
        for log in logs {
            let mut state = log.state.lock();
            let log_end = state.log_end();
            state.advance_high_watermark(log_end);
            state.remote_segments.commit_until(Offset::MAX);
        }
        self.replica.has_uncommitted_tails.store(false, Ordering::SeqCst);
    }

    /// Returns whether the logs serve reads. They always do on a single node.
    pub fn are_tails_committed(&self) -> bool {
        self.replica.is_readable()
    }

    /// Raises the high watermarks to these ends, which every in-sync node has. An end whose topic wants more in-sync
    /// nodes waits until a later call has them.
    pub fn commit_ends(&self, mut ends: Vec<LogEnd>, in_sync: InSyncCount) {
        let mut waiting = self.replica.waiting_ends.lock();
        if waiting.in_sync != in_sync {
            waiting.in_sync = in_sync;
            // The earlier ends go first, so that a later end of the same log replaces them.
            ends.splice(0..0, waiting.ends.drain().map(|(_, end)| end));
        }

        for end in ends {
            let mut state = end.log.state.lock();
            if in_sync.meets(state.settings.min_in_sync) {
                state.advance_high_watermark(end.boundary);
            } else {
                drop(state);
                waiting.ends.insert(end.log.id, end);
            }
        }
    }

    /// Makes every later round wait for `standbys`, and lets the logs take appends.
    pub fn become_leader(&self, standbys: Arc<dyn Standbys>) {
        *self.replica.standbys.lock() = Some(standbys);
        self.replica.waits_for_standbys.store(true, Ordering::SeqCst);
    }

    /// Makes the logs refuse every later append. The rounds of the earlier ones go on.
    pub fn refuse_appends(&self) {
        self.replica.has_stepped_down.store(true, Ordering::SeqCst);
    }

    /// Tells the leader's logs how many nodes are in sync. A change is followed by a round, which commits the ends that
    /// waited for it.
    pub fn set_in_sync_count(&self, in_sync: InSyncCount) {
        if self.replica.in_sync_count.swap(in_sync.0, Ordering::SeqCst) != in_sync.0 {
            self.request_round();
        }
    }

    /// Returns a ticket that is complete once the rounds of all earlier appends have ended.
    pub fn request_round(&self) -> Ticket {
        self.scheduler.request_round()
    }

    /// Returns whether the ticket's round has ended with too few nodes in sync. The ticket is then complete only once enough
    /// have caught up, which may be never, so no client should be kept waiting for it.
    pub fn lacks_min_in_sync(&self, ticket: Ticket) -> bool {
        ticket.has_min_in_sync() && self.is_durable(ticket.without_min_in_sync()) && !self.is_durable(ticket)
    }

    /// Returns whether writes to the metadata log have to wait for standbys.
    pub fn waits_for_standbys(&self) -> bool {
        self.replica.waits_for_standbys()
    }

    /// Blocks until the ticket is complete. Fails if no round will complete it, because the leader has stepped down.
    pub fn block_until_committed(&self, ticket: Ticket) -> Result<(), NotLeader> {
        if self.scheduler.block_until_complete(ticket) { Ok(()) } else { Err(NotLeader) }
    }

    /// Waits until a log of this node of a replica set has been repaired while it was in use.
    pub async fn wait_for_repair(&self) {
        self.replica.repaired.notified().await;
    }
}

impl Log {
    pub fn id(&self) -> TopicIdPartition {
        self.id
    }

    pub fn is_metadata_log(&self) -> bool {
        self.id.topic_id.is_nil()
    }

    /// Returns where the log ends now.
    pub fn end(self: &Arc<Self>) -> LogEnd {
        LogEnd::new(self, &self.state.lock())
    }

    /// Checks that the set has the in-sync nodes that a write with `acks=all` needs.
    pub fn check_min_in_sync(&self) -> Result<(), LogError> {
        let in_sync = InSyncCount(self.manager.replica.in_sync_count.load(Ordering::Relaxed));
        if in_sync == InSyncCount::ALL {
            return Ok(());
        }
        let min_in_sync = self.state.lock().settings.min_in_sync;
        if in_sync.meets(min_in_sync) {
            return Ok(());
        }
        Err(LogError::NotEnoughReplicas { partition: self.name().into(), in_sync: in_sync.0, min_in_sync })
    }

    /// Lets a node of a replica set store that this log has lost records. This blocks on the disk.
    pub(super) fn record_damage(&self) -> io::Result<()> {
        match self.manager.replica.damage_recorder.get() {
            Some(recorder) => recorder.record(self.name()),
            None => Ok(()),
        }
    }

    /// Checks that this node may assign offsets in the log. A standby does that only in its own metadata log.
    pub(super) fn check_may_append(&self) -> Result<(), NotLeader> {
        let replica = &self.manager.replica;
        if !replica.is_in_set.load(Ordering::Relaxed) {
            return Ok(());
        }
        let has_stepped_down = replica.has_stepped_down.load(Ordering::SeqCst);
        let may_append = !has_stepped_down && (replica.waits_for_standbys() || self.is_metadata_log());
        if may_append { Ok(()) } else { Err(NotLeader) }
    }

    /// Checks that the records below the high watermark are committed. The caller holds the state lock, so that the
    /// high watermark cannot move on to uncommitted records before it is read.
    pub(super) fn check_may_read(&self, _: &LogState) -> Result<(), LogError> {
        if self.manager.replica.is_readable() { Ok(()) } else { Err(NotLeader.into()) }
    }

    /// Returns whether only `LogManager::commit_ends` may raise the log's high watermark.
    pub(super) fn waits_for_other_nodes(&self) -> bool {
        let replica = &self.manager.replica;
        if !replica.is_in_set.load(Ordering::Relaxed) || replica.has_uncommitted_tails() {
            return false;
        }
        replica.waits_for_standbys() || !self.is_metadata_log()
    }

    /// Returns whether the log may be compacted up to `end_offset` now.
    ///
    /// An uncommitted record must not make a committed one obsolete. And a standby that has copied a record must also
    /// get the tombstone or the marker that follows it.
    pub(super) fn may_compact_until(&self, end_offset: Offset) -> bool {
        let replica = &self.manager.replica;
        let first_uncopied = replica.standbys().and_then(|standbys| standbys.first_uncopied_offset(self.id));
        replica.is_readable() && first_uncopied.is_none_or(|offset| offset >= end_offset)
    }
}
