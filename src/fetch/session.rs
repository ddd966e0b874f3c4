//! The partitions that one consumer reads, and which of them are due to be read.

use std::collections::HashMap;
use std::sync::Arc;

use super::sessions::SessionCharge;
use crate::log::{Log, LogError, LogOffsetSnapshot, ReadPosition, Watch};
use crate::protocol::{LeaderEpoch, Offset};
use crate::topics::TopicRef;

/// What a client asks of one partition.
#[derive(Clone, Copy)]
pub struct RequestedPartition {
    /// The offset to read from.
    pub offset: Offset,
    pub max_bytes: usize,
    /// The leader epoch that the client believes to be the current one.
    pub current_leader_epoch: LeaderEpoch,
    /// The leader epoch of the last record that the client has read.
    pub last_fetched_epoch: LeaderEpoch,
}

/// What a session remembers of one partition.
pub(super) struct CachedPartition {
    pub topic: TopicRef,
    pub index: i32,
    pub requested: RequestedPartition,
    /// The offsets that the client was last told. This is `None` at first, and after an error or a divergence.
    pub reported_offsets: Option<LogOffsetSnapshot>,
    /// Where the last read began. This is `None` if that read failed, or was of a tiered segment.
    pub last_read: Option<ReadStart>,
    /// Whether the last read was of a tiered segment. New records in the log then change nothing for the client.
    pub is_remote: bool,
    /// The bytes of this partition that count towards the fetch's `min_bytes`.
    pub available_bytes: usize,
    /// Whether the partition's token is in `FetchSession::due`.
    pub is_due: bool,
    /// Whether the log will report its next change to the session's `Watch`.
    is_watching: bool,
}

/// A log, and the position in it at which a read began.
pub(super) struct ReadStart {
    pub log: Arc<Log>,
    pub position: ReadPosition,
}

/// A partition as the client names it.
#[derive(PartialEq, Eq, Hash)]
struct CachedPartitionKey {
    topic: TopicRef,
    index: i32,
}

/// The partitions that one consumer reads.
///
/// Each partition has a token, which its log hands to `watch` when it changes. No token is used twice, so a late
/// notification about a partition that the client has removed is harmless.
#[derive(Default)]
pub struct FetchSession {
    /// The partitions, by token.
    pub(super) partitions: HashMap<u64, CachedPartition>,
    tokens: HashMap<CachedPartitionKey, u64>,
    next_token: u64,
    /// The tokens of the due partitions, in the order in which they are read.
    pub(super) due: Vec<u64>,
    pub(super) watch: Arc<Watch>,
    /// About how much memory the partitions take.
    pub(super) estimated_bytes: usize,
    /// What the cache counts for this session. The session has it, since a request can outlive the cache's entry.
    pub(super) cached_memory: Option<SessionCharge>,
    /// The version of the ACLs at the last read.
    acl_version: u64,
}

/// Returns about how much memory a session needs for one partition of this topic.
fn estimated_partition_bytes(topic: &TopicRef) -> usize {
    let name_bytes = match topic {
        TopicRef::Name(name) => name.len(),
        TopicRef::Id(_) => 0,
    };
    2 * size_of::<CachedPartition>() + name_bytes
}

impl FetchSession {
    /// Returns about how much memory the session takes that the cache of sessions does not count.
    pub fn uncached_bytes(&self) -> usize {
        let cached_bytes = self.cached_memory.as_ref().map_or(0, |memory| memory.amount);
        self.estimated_bytes.saturating_sub(cached_bytes)
    }

    /// Adds a partition, or changes what is asked of it. Either way the partition becomes due.
    pub fn add_or_update_partition(&mut self, topic: &TopicRef, index: i32, requested: RequestedPartition) {
        let key = CachedPartitionKey { topic: topic.clone(), index };
        let token = *self.tokens.entry(key).or_insert(self.next_token);
        self.next_token += 1;

        let partition = self.partitions.entry(token).or_insert_with(|| {
            self.estimated_bytes += estimated_partition_bytes(topic);
            CachedPartition::new(topic.clone(), index, requested)
        });
        partition.requested = requested;
        partition.mark_due(token, &mut self.due);
    }

    /// Removes a partition, if the session has it.
    pub fn forget_partition(&mut self, topic: &TopicRef, index: i32) {
        let key = CachedPartitionKey { topic: topic.clone(), index };
        if let Some(token) = self.tokens.remove(&key) {
            self.partitions.remove(&token);
            self.estimated_bytes -= estimated_partition_bytes(topic);
        }
    }

    /// Makes every partition due if the ACLs have changed, so that a client hears of a denial on a quiet one too.
    pub(super) fn mark_all_due_if_acls_changed(&mut self, acl_version: u64) {
        if acl_version == self.acl_version {
            return;
        }
        self.acl_version = acl_version;
        self.mark_all_due();
    }

    pub(super) fn mark_all_due(&mut self) {
        for (token, partition) in &mut self.partitions {
            partition.mark_due(*token, &mut self.due);
        }
    }

    /// Makes the partitions whose logs have changed due, and returns their tokens.
    pub(super) fn mark_changed_due(&mut self) -> Vec<u64> {
        let changed = self.watch.take_changed();
        for token in &changed {
            if let Some(partition) = self.partitions.get_mut(token) {
                partition.is_watching = false;
                partition.mark_due(*token, &mut self.due);
            }
        }
        changed
    }
}

impl CachedPartition {
    fn new(topic: TopicRef, index: i32, requested: RequestedPartition) -> Self {
        Self {
            topic,
            index,
            requested,
            reported_offsets: None,
            last_read: None,
            is_remote: false,
            available_bytes: 0,
            is_due: false,
            is_watching: false,
        }
    }

    /// Adds the partition's token to the session's `due` list, unless it is there already.
    fn mark_due(&mut self, token: u64, due: &mut Vec<u64>) {
        if !self.is_due {
            self.is_due = true;
            due.push(token);
        }
    }

    /// Counts the bytes from the start of the last read into `available_bytes`, and has the log report its next change.
    /// Returns the log's current offsets.
    pub fn count_and_watch(&mut self, watch: &Arc<Watch>, token: u64) -> Result<LogOffsetSnapshot, LogError> {
        let ReadStart { log, position } = self.last_read.as_ref().ok_or(LogError::Deleted)?;
        let new_watcher = if self.is_watching { None } else { Some((watch, token)) };
        let (offsets, available_bytes) =
            log.poll_readable_bytes(*position, self.requested.max_bytes.max(1), new_watcher)?;
        self.is_watching = true;
        self.available_bytes = available_bytes;
        Ok(offsets)
    }
}
