//! Copies the leader's partitions, batch for batch and at the same offsets. All of this blocks on the disk, except the
//! changes of the high watermarks.

use std::collections::HashMap;
use std::sync::Arc;

use super::batches::parse_batches;
use super::session::FollowError;
use crate::log::{InSyncCount, Log, LogEnd, Ticket};
use crate::protocol::{LeaderEpoch, Offset, TopicIdPartition};
use crate::record::has_every_offset;
use crate::replication::Node;
use crate::replication::messages::{Divergence, LogChunk, StandbyLog};
#[cfg(test)]
use crate::replication::omitted_rules::Rule;
use crate::topics::{RecordDeletion, Truncation};

pub struct PartitionCopies<'a> {
    node: &'a Node,
    /// The logs whose ends the next request reports.
    logs_to_report: Vec<TopicIdPartition>,
    /// For each log that was empty when this session first wrote to it, the generation of the leader's log at that time.
    first_generations: HashMap<TopicIdPartition, u32>,
    /// The entries of deleted topics are removed from `first_generations` when it grows past this size.
    max_first_generations: usize,
    /// The log start offsets of the leader that this node has yet to adopt.
    log_starts: HashMap<TopicIdPartition, Offset>,
    /// The ends of the logs that were written since the leader last reported a commit.
    uncommitted_ends: HashMap<TopicIdPartition, LogEnd>,
    /// This covers the writes of the current round. It is `None` if the round has had none.
    round_ticket: Option<Ticket>,
}

impl<'a> PartitionCopies<'a> {
    pub fn new(node: &'a Node) -> Self {
        Self {
            node,
            logs_to_report: Vec::new(),
            first_generations: HashMap::new(),
            max_first_generations: 0,
            log_starts: HashMap::new(),
            uncommitted_ends: HashMap::new(),
            round_ticket: None,
        }
    }

    /// Empties the logs that have lost records, and has every log reported to the leader.
    pub fn start(&mut self) -> Result<(), FollowError> {
        let logs = self.node.topics.logs();
        let damaged_names = self.node.membership.get().damaged_logs;
        if !damaged_names.is_empty() {
            let is_damaged = |log: &&Arc<Log>| damaged_names.iter().any(|name| name == log.name());
            let damaged = logs.iter().filter(|log| !log.is_metadata_log()).filter(is_damaged);
            self.empty(damaged.map(|log| log.id()).collect())?;
            self.node.membership.update(|membership| membership.damaged_logs.clear())?;
        }

        let has_been_written = |log: &&Arc<Log>| !log.is_metadata_log() && log.end().offset() > Offset(0);
        self.logs_to_report = logs.iter().filter(has_been_written).map(|log| log.id()).collect();
        // An earlier session may have ended before its last writes were durable.
        self.wait_for_earlier_writes()
    }

    fn wait_for_earlier_writes(&self) -> Result<(), FollowError> {
        let log_manager = &self.node.log_manager;
        Ok(log_manager.block_until_committed(log_manager.request_round())?)
    }

    pub fn take_logs_to_report(&mut self) -> Vec<StandbyLog> {
        let ids = std::mem::take(&mut self.logs_to_report);
        let describe = |id: TopicIdPartition| {
            let log = self.node.topics.log(id).ok()?;
            let end = log.end_offset_and_epoch();
            Some(StandbyLog {
                topic_id: id.topic_id,
                partition: id.partition,
                log_start_offset: log.offset_snapshot().log_start_offset,
                log_end_offset: end.offset,
                last_epoch: end.epoch,
            })
        };
        ids.into_iter().filter_map(describe).collect()
    }

    /// Removes the records that the leader does not have.
    ///
    /// The leader names the last epoch that both may share. Whichever log ends that epoch first decides, and since the
    /// leader may have an epoch that this log lacks, the log is reported again until both agree (KIP-279).
    pub fn truncate(&mut self, divergences: &[Divergence]) -> Result<(), FollowError> {
        let mut truncations = Vec::new();
        for divergence in divergences {
            let Ok(log) = self.node.topics.log(divergence.id()) else { continue };
            let own_end = match divergence.epoch {
                LeaderEpoch::NONE => None,
                epoch => log.end_of_epoch_in_whole_log(epoch),
            };
            let common_end = own_end.map_or(divergence.end_offset, |own| own.offset.min(divergence.end_offset));
            // After a forced election, records that are now removed may have made older ones obsolete.
            let end_offset = if common_end < log.compacted_until() { Offset(0) } else { common_end };
            let old_end_offset = log.end().offset();
            tracing::debug!(partition = log.name(), "truncating from {old_end_offset} to {end_offset}");
            truncations.push(Truncation { partition: divergence.id(), end_offset });
        }
        if !truncations.is_empty() {
            let count = truncations.len();
            tracing::warn!(
                "moving records that the leader does not have to *.truncated.damaged, in {count} partitions"
            );
        }
        self.apply_truncations(&truncations)
    }

    /// Removes all records of these logs, so that they are copied afresh.
    fn empty(&mut self, partitions: Vec<TopicIdPartition>) -> Result<(), FollowError> {
        if !partitions.is_empty() {
            tracing::info!("copying {} partitions afresh", partitions.len());
        }
        let to_truncation = |partition| Truncation { partition, end_offset: Offset(0) };
        self.apply_truncations(&partitions.into_iter().map(to_truncation).collect::<Vec<_>>())
    }

    fn apply_truncations(&mut self, truncations: &[Truncation]) -> Result<(), FollowError> {
        if truncations.is_empty() {
            return Ok(());
        }
        self.stop_serving();
        self.wait_for_earlier_writes()?;
        self.node.topics.truncate(truncations)?;

        for Truncation { partition, .. } in truncations {
            self.first_generations.remove(partition);
            self.logs_to_report.push(*partition);
        }
        Ok(())
    }

    /// Takes in the offsets that a change of the metadata gave to DeleteRecords. The change may also have asked for a sync.
    pub fn on_metadata_change(&mut self, log_starts: Vec<(TopicIdPartition, Offset)>) {
        for (partition, offset) in log_starts {
            self.adopt_log_start(partition, offset);
        }
        if self.first_generations.len() > self.max_first_generations {
            self.first_generations.retain(|partition, _| self.node.topics.get_by_id(partition.topic_id).is_ok());
            self.max_first_generations = 2 * self.first_generations.len();
        }
        self.add_to_round(self.node.log_manager.request_round());
    }

    fn adopt_log_start(&mut self, partition: TopicIdPartition, offset: Offset) {
        let log_start = self.log_starts.entry(partition).or_insert(offset);
        *log_start = offset.max(*log_start);
    }

    /// Appends the chunks. A log that cannot be continued is emptied instead, unless the node may be in sync.
    pub fn copy(&mut self, chunks: Vec<LogChunk>, is_in_waiting_set: bool) -> Result<(), FollowError> {
        let mut to_empty = Vec::new();
        for chunk in chunks {
            let partition = chunk.id();
            // The metadata comes first in a round, so the topic may have been deleted since this chunk was written.
            let Ok(log) = self.node.topics.log(partition) else { continue };
            if !to_empty.contains(&partition) && !self.append(&log, chunk)? {
                to_empty.push(partition);
            }
        }

        if !to_empty.is_empty() && is_in_waiting_set {
            return Err(FollowError::MustLeaveInSyncSet);
        }
        self.empty(to_empty)
    }

    /// Appends one chunk. Returns false, and changes nothing, if the chunk cannot continue the log.
    fn append(&mut self, log: &Arc<Log>, chunk: LogChunk) -> Result<bool, FollowError> {
        let partition = log.id();
        let bytes = chunk.records.into_bytes()?;
        let batches = parse_batches(&bytes)?;
        let own_start = log.offset_snapshot().log_start_offset;
        let first_offset = batches.first().map_or(chunk.next_offset, |batch| batch.header.base_offset);
        log.commit_remote_segments(chunk.committed_remote_end_offset);

        // The records that the leader has only in the object store are not copied. The local log can have no gap, so it
        // has to begin after them.
        let leaders_local_start = chunk.local_log_start_offset.min(first_offset);
        if leaders_local_start > log.end().offset() && !log.start_local_log_at(leaders_local_start)? {
            return Ok(false);
        }

        let own_end = log.end().offset();
        if first_offset < own_end {
            return Ok(false);
        }

        // The leader has deleted records that this log never got. What this log knows of their producers is out of date:
        // a producer's next sequence number would be refused, and its transaction could stay open.
        let skips_deleted_records = chunk.log_start_offset.min(first_offset) > own_end;
        if skips_deleted_records && own_end > Offset(0) {
            return Ok(false);
        }

        // Records that the leader's compaction has dropped may have been tombstones or markers. This log must then have
        // no older records, except those that were copied from the same compacted log.
        let keeps_no_records = log.local_log_start_offset().max(chunk.log_start_offset) >= own_end;
        if keeps_no_records {
            self.first_generations.insert(partition, chunk.generation);
        }
        let is_same_generation = self.first_generations.get(&partition) == Some(&chunk.generation);
        if !is_same_generation && !has_every_offset(&batches, own_end..chunk.next_offset) {
            return Ok(false);
        }

        if skips_deleted_records {
            // The log start offset may lie inside the first batch, which is copied whole.
            log.skip_to(chunk.log_start_offset.min(first_offset))?;
        }
        if chunk.log_start_offset > own_start {
            self.adopt_log_start(partition, chunk.log_start_offset);
        }
        log.append_as_follower(&batches, &bytes)?;
        log.fill_gap_to(chunk.next_offset)?;

        self.add_to_round(log.last_ticket());
        if self.node.log_manager.are_tails_committed() {
            self.uncommitted_ends.insert(partition, log.end());
        }
        Ok(true)
    }

    fn add_to_round(&mut self, ticket: Ticket) {
        self.round_ticket = Some(self.round_ticket.unwrap_or(Ticket::DONE).max(ticket));
    }

    /// Returns whether `finish_round` has anything to do.
    pub fn has_unfinished_round(&self) -> bool {
        self.round_ticket.is_some() || !self.log_starts.is_empty()
    }

    /// Makes the round durable, and deletes the records that the leader has deleted.
    pub fn finish_round(&mut self) -> Result<(), FollowError> {
        #[cfg(test)]
        self.round_ticket.take_if(|_| Rule::SyncBeforeConfirming.is_omitted());
        if let Some(ticket) = self.round_ticket.take() {
            self.node.log_manager.block_until_committed(ticket)?;
        }

        let mut deletions = Vec::new();
        for (partition, log_start) in std::mem::take(&mut self.log_starts) {
            let Ok(topic) = self.node.topics.get_by_id(partition.topic_id) else { continue };
            let Ok(log) = topic.partition(partition.partition) else { continue };
            let before = log_start.min(log.offset_snapshot().high_watermark);
            if before < log_start {
                self.log_starts.insert(partition, log_start);
            }
            deletions.push(RecordDeletion { topic, partition: partition.partition, before });
        }
        if !deletions.is_empty() {
            self.node.topics.delete_records(&deletions)?;
        }
        for RecordDeletion { topic, partition, .. } in &deletions {
            topic.partition(*partition)?.delete_segments_before_start()?;
        }
        Ok(())
    }

    /// Lets consumers read all that has been copied, because the leader has committed it.
    pub fn commit(&mut self, in_sync: InSyncCount) {
        self.node.topics.commit_followed_remote_segments();
        let log_manager = &self.node.log_manager;
        if log_manager.are_tails_committed() {
            log_manager.commit_ends(self.uncommitted_ends.drain().map(|(_, end)| end).collect(), in_sync);
        } else {
            log_manager.commit_tails(&self.node.topics.logs());
        }
    }

    /// Makes the logs refuse reads, until the leader reports a commit again.
    pub fn stop_serving(&mut self) {
        self.node.log_manager.mark_tails_uncommitted();
        self.uncommitted_ends.clear();
    }
}
