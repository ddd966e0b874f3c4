//! Changes the lists of remote segments. This blocks on the disk, and works on a full one.
//!
//! Each remote segment is a record of the metadata log. A segment stops counting with the record that deletes its topic,
//! turns tiering off, or moves the log start offset past it. Its tombstone is written afterwards, because a full disk
//! may have no room for many. A start finds the segments whose tombstones are still missing.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::mutation::MutationState;
use super::{RecordDeletion, Topic, TopicError, Topics};
use crate::disk::WritePriority;
use crate::log::{Log, LogError, MAX_REMOTE_SEGMENTS, RemoteSegment, RemoteSegmentChanges};
use crate::metadata::{MetadataRecord, RemoteSegmentsByPartition};
use crate::protocol::{Offset, TopicIdPartition};

/// One batch of the metadata log holds at most this many changes of remote segments, which is under 1 MB.
const MAX_RECORDS_PER_BATCH: usize = 8192;

impl Topics {
    /// Adds finished copies to their logs, with one commit, and returns those that it has added. The copies of one log
    /// have to be in order.
    ///
    /// A copy is ignored if its log has been deleted or truncated, if its topic is no longer copied, or if it does not
    /// continue the log's remote segments.
    pub fn add_remote_segments(&self, copies: &[(Arc<Log>, RemoteSegment)]) -> Result<Vec<RemoteSegment>, TopicError> {
        let _mutation_guard = self.mutation_lock.lock();
        let room = MAX_REMOTE_SEGMENTS.saturating_sub(self.log_manager.remote_segment_count());
        let mut accepted = Vec::new();
        let mut accepted_ends = BTreeMap::new();
        for (log, segment) in copies {
            if accepted.len() < room && log.is_continued_by(accepted_ends.get(&log.id()).copied(), segment) {
                accepted.push((log, *segment));
                accepted_ends.insert(log.id(), segment.next_offset);
            }
        }

        // Only this record lets the local copy be deleted, so it may use the reserve.
        let records = accepted
            .iter()
            .map(|(log, segment)| MetadataRecord::RemoteSegment(log.id(), segment.base_offset, Some(*segment)));
        self.metadata.commit_from_reserve(records)?;

        for (log, segment) in &accepted {
            log.apply_remote_segments(&[(segment.base_offset, Some(*segment))].into());
            log.commit_remote_segments(segment.next_offset);
        }
        if room > 0 && accepted.len() == room {
            tracing::error!(
                "the broker has {MAX_REMOTE_SEGMENTS} remote segments, and copies no more until some expire; raise \
                 segment.bytes and segment.ms of the tiered topics, or lower their retention"
            );
        }
        Ok(accepted.into_iter().map(|(_, segment)| segment).collect())
    }

    /// Moves the log start offsets of tiered logs past what `retention.ms` and `retention.bytes` no longer keep. A
    /// standby leaves that to its leader. `Log::enforce_retention` then deletes the local files.
    pub fn expire_tiered_records(&self, now_ms: i64) -> Result<(), TopicError> {
        let mut state = self.mutation_lock.lock();
        let mut deletions = Vec::new();
        let topics = if self.log_manager.is_standby() { Vec::new() } else { self.all() };
        for topic in topics {
            for (partition, log) in (0..).zip(&topic.partitions) {
                match log.expired_before(now_ms) {
                    Ok(None) => {}
                    Ok(Some(before)) => {
                        tracing::info!(partition = log.name(), "retention deletes the records before offset {before}");
                        deletions.push(RecordDeletion { topic: topic.clone(), partition, before });
                    }
                    Err(error) => tracing::error!(partition = log.name(), "retention failed: {error}"),
                }
            }
        }
        self.advance_log_starts(&mut state, &deletions)
    }

    /// Makes each log that ends before its remote segments do continue after them. A single node calls this at its
    /// start, and a standby at its promotion.
    pub fn continue_after_remote_segments(&self) -> Result<(), LogError> {
        if self.log_manager.remote_segment_count() == 0 {
            return Ok(());
        }
        let _mutation_guard = self.mutation_lock.lock();
        let mut has_deleted_segments = false;
        for log in self.logs() {
            has_deleted_segments |= log.continue_after_remote_segments()?;
        }
        if has_deleted_segments {
            self.log_manager.reset_checkpoint_and_redo_log(|| self.logs())?;
        }
        Ok(())
    }

    /// Returns the remote segments of every partition that has any.
    pub fn remote_segments(&self) -> RemoteSegmentsByPartition {
        let mut by_partition = HashMap::new();
        for log in self.logs() {
            let segments = log.remote_segments();
            if !segments.is_empty() {
                by_partition.insert(log.id(), segments.into_iter().map(|each| (each.base_offset, each)).collect());
            }
        }
        by_partition
    }

    /// Makes the leader's changes of remote segments durable on a standby, and applies them. They let no local segment
    /// be deleted until `commit_followed_remote_segments`.
    pub fn follow_remote_segments(
        &self,
        changes: HashMap<TopicIdPartition, RemoteSegmentChanges>,
    ) -> Result<(), TopicError> {
        if changes.is_empty() {
            return Ok(());
        }
        let mut state = self.mutation_lock.lock();
        self.write_tombstones(&mut state, WritePriority::Critical)?;

        let mut changed_logs = Vec::new();
        let mut records = Vec::new();
        for (partition, changes) in changes {
            // This node has written its own tombstones for a topic that is deleted.
            let Ok(log) = self.log(partition) else { continue };
            records.extend(changes.iter().map(|(base, new)| MetadataRecord::RemoteSegment(partition, *base, *new)));
            changed_logs.push((log, changes));
        }
        for batch in records.chunks(MAX_RECORDS_PER_BATCH) {
            self.metadata.commit_from_reserve(batch.iter().cloned())?;
        }

        for (log, changes) in changed_logs {
            log.apply_remote_segments(&changes);
            self.uncommitted_remote_segments.lock().insert(log.id());
            // The leader may not have written the tombstones of a topic that has turned tiering off.
            if self.get_by_id(log.id().topic_id).is_ok_and(|topic| has_given_up_tiering(&topic)) {
                state.remove_remote_segments(&log, Offset::MAX);
            }
        }
        Ok(())
    }

    /// Records on a standby that the leader has committed all remote segments that it has sent. This does not block.
    pub fn commit_followed_remote_segments(&self) {
        let partitions = std::mem::take(&mut *self.uncommitted_remote_segments.lock());
        for log in partitions.into_iter().filter_map(|partition| self.log(partition).ok()) {
            log.commit_remote_segments(Offset::MAX);
        }
    }

    /// Gives the logs their remote segments at the start, before they are recovered.
    pub(super) fn load_remote_segments(&self, state: &mut MutationState, segments: RemoteSegmentsByPartition) {
        for (partition, segments) in segments {
            let topic = self.get_by_id(partition.topic_id).ok().filter(|topic| !has_given_up_tiering(topic));
            let Some(log) = topic.as_ref().and_then(|topic| topic.partition(partition.partition).ok()) else {
                state.missing_tombstones.extend(segments.into_keys().map(|base_offset| (partition, base_offset)));
                continue;
            };

            for (earlier, later) in segments.values().zip(segments.values().skip(1)) {
                if earlier.next_offset < later.base_offset {
                    tracing::error!(
                        partition = log.name(),
                        "the records at offsets {} to {} are lost: the metadata log no longer lists their remote segment",
                        earlier.next_offset,
                        later.base_offset.previous()
                    );
                }
            }
            log.apply_remote_segments(&segments.into_iter().map(|(base, segment)| (base, Some(segment))).collect());
            state.remove_remote_segments(log, log.deleted_before());
            if !self.log_manager.belongs_to_set() {
                log.commit_remote_segments(Offset::MAX);
            }
        }
    }

    /// Does what has to be durable before these new versions of topics are.
    ///
    /// A topic that turns tiering off first deletes the records that are only in the object store. Its remote segments
    /// may be all that tells where a log without files ends.
    pub(super) fn prepare_tiering_changes<'a>(
        &self,
        state: &mut MutationState,
        planned: impl Iterator<Item = &'a Topic>,
    ) -> Result<(), TopicError> {
        let mut deletions = Vec::new();
        for topic in planned {
            let current = self.get_by_id(topic.id)?;
            if !has_given_up_tiering(topic) {
                if has_given_up_tiering(&current) {
                    self.write_tombstones(state, WritePriority::Coordinator)?;
                }
                continue;
            }
            for (partition, log) in (0..).zip(&current.partitions).filter(|(_, log)| log.remote_end_offset().is_some())
            {
                deletions.push(RecordDeletion {
                    topic: current.clone(),
                    partition,
                    before: log.local_log_start_offset(),
                });
            }
        }
        self.advance_log_starts(state, &deletions)
    }

    /// Writes the missing tombstones if the disk has room for them. The next check of the retention tries again.
    pub(super) fn write_tombstones_if_room(&self, state: &mut MutationState) {
        if let Err(error) = self.write_tombstones(state, WritePriority::Normal) {
            tracing::debug!("the metadata log keeps the records of removed remote segments for now: {error}");
        }
    }

    /// Writes the missing tombstones. This has to succeed before any change that could make their segments count again.
    pub(super) fn write_tombstones(&self, state: &mut MutationState, priority: WritePriority) -> Result<(), LogError> {
        while !state.missing_tombstones.is_empty() {
            let count = state.missing_tombstones.len().min(MAX_RECORDS_PER_BATCH);
            let keys = state.missing_tombstones.range(..count);
            let records = keys.map(|(partition, base)| MetadataRecord::RemoteSegment(*partition, *base, None));
            self.metadata.commit_with_priority(priority, records)?;
            state.missing_tombstones.drain(..count);
        }
        state.missing_tombstones.shrink_to_fit();
        Ok(())
    }
}

impl MutationState {
    /// Removes the remote segments of a log that lie wholly before `offset`, and remembers to write their tombstones.
    pub(super) fn remove_remote_segments(&mut self, log: &Log, offset: Offset) {
        let base_offsets = log.remove_remote_segments_before(offset);
        self.missing_tombstones.extend(base_offsets.into_iter().map(|base_offset| (log.id(), base_offset)));
    }

    /// Removes all remote segments of a topic, if it has turned tiering off.
    pub(super) fn remove_remote_segments_if_untiered(&mut self, topic: &Topic) {
        if has_given_up_tiering(topic) {
            for log in &topic.partitions {
                self.remove_remote_segments(log, Offset::MAX);
            }
        }
    }
}

/// Returns whether the topic's settings ask for its remote segments to be deleted.
fn has_given_up_tiering(topic: &Topic) -> bool {
    !topic.settings.remote.is_enabled && topic.settings.remote.deletes_on_disable
}
