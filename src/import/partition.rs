//! Copies one partition from Kafka's log directory to the data directory.

use std::path::Path;

use super::ImportError;
use super::cluster::{KafkaCluster, KafkaTopic};
use super::group_records::GroupRecordFilter;
use super::kafka_log::{KafkaLog, StoredBatch};
use super::log_dirs::KafkaLogDirs;
use super::log_writer::LogWriter;
use super::producers::copy_producers_of_deleted_batches;
use super::share_state::ShareState;
use crate::protocol::{LeaderEpoch, Offset, Str, TopicIdPartition};
use crate::topics::name::{CONSUMER_OFFSETS, SHARE_GROUP_STATE};

pub(super) struct ImportedPartition {
    pub id: TopicIdPartition,
    topic: Str,
    /// The name of the partition's directory, such as `orders-0`.
    name: String,
    /// Whether the topic's own settings have it compacted.
    is_compacted: bool,
    log: KafkaLog,
}

pub(super) struct CopiedPartition {
    pub has_gaps: bool,
}

impl ImportedPartition {
    /// Finds the log of every partition, and refuses a node that may not have all records.
    pub fn find_all(source: &mut KafkaLogDirs, cluster: &KafkaCluster) -> Result<Vec<Self>, ImportError> {
        let mut partitions = Vec::new();
        for (topic_id, topic) in &cluster.topics {
            check_replicas(topic, source.node_id)?;
            let overrides = cluster.topic_settings(&topic.name);
            let is_tiered =
                overrides.get("remote.storage.enable").is_some_and(|value| value.trim().eq_ignore_ascii_case("true"));
            let is_compacted = overrides.get("cleanup.policy").is_some_and(|policy| policy.contains("compact"));

            for index in topic.partitions.keys() {
                let name = format!("{}-{index}", topic.name);
                let log = source.take_partition(&name, *topic_id)?;
                if is_tiered && log.checkpointed_start < log.base_offset() {
                    return Err(ImportError::Tiered(name));
                }
                partitions.push(Self {
                    id: TopicIdPartition::new(*topic_id, *index),
                    topic: topic.name.clone(),
                    name,
                    is_compacted,
                    log,
                });
            }
        }
        Ok(partitions)
    }

    /// Returns the size of the segments that are read.
    pub fn size(&self) -> u64 {
        self.log.size
    }

    pub fn stopped_cleanly(&self) -> bool {
        self.log.stopped_cleanly
    }

    /// Returns the log start offset of the copy.
    pub fn log_start_offset(&self) -> Offset {
        if self.topic == SHARE_GROUP_STATE { Offset(0) } else { self.log.log_start_offset() }
    }

    /// Writes the partition's directory in the data directory `root`, durably.
    pub fn copy(
        &self,
        root: &Path,
        group_filter: &mut GroupRecordFilter,
        progress: &mut impl FnMut(u64),
        notices: &mut Vec<String>,
    ) -> Result<CopiedPartition, ImportError> {
        let dir = root.join(&self.name);
        if self.topic == SHARE_GROUP_STATE {
            self.rewrite_share_state(&dir, progress, notices)?;
            return Ok(CopiedPartition { has_gaps: false });
        }

        let mut writer = LogWriter::new(&self.log.disk, dir.clone(), self.log.base_offset())?;
        let end_offset = self.log.visit_batches(notices, |StoredBatch { batch, segment_base, stored_bytes }| {
            progress(stored_bytes);
            if self.topic != CONSUMER_OFFSETS {
                return Ok(writer.append(segment_base, batch)?);
            }
            let filtered = group_filter.filter(batch);
            let filtered = filtered.map_err(|error| ImportError::damaged(&self.log.dir, error.to_string()))?;
            Ok(writer.append(segment_base, filtered.as_ref().unwrap_or(batch))?)
        })?;
        writer.extend_to(end_offset)?;
        writer.close()?;

        if writer.has_gaps && !self.is_compacted {
            notices.push(format!(
                "{} lacks some offsets between its batches; unless it has ever been compacted, Kafka has lost those records",
                self.name
            ));
        }

        copy_producers_of_deleted_batches(&self.log, &dir, notices)?;
        Ok(CopiedPartition { has_gaps: writer.has_gaps })
    }

    /// Writes a new log that has one snapshot for each share-partition.
    fn rewrite_share_state(
        &self,
        dir: &Path,
        progress: &mut impl FnMut(u64),
        notices: &mut Vec<String>,
    ) -> Result<(), ImportError> {
        let mut state = ShareState::default();
        self.log.visit_batches(notices, |StoredBatch { batch, stored_bytes, .. }| {
            progress(stored_bytes);
            if batch.header.next_offset() <= self.log.log_start_offset() {
                return Ok(());
            }
            state.replay(batch).map_err(|error| ImportError::damaged(&self.log.dir, error.to_string()))
        })?;
        if state.unreadable_records > 0 {
            let count = state.unreadable_records;
            notices.push(format!("left behind: {count} records of {} in an unknown format", self.name));
        }

        let mut writer = LogWriter::new(&self.log.disk, dir.into(), Offset(0))?;
        writer.append_records(&state.into_snapshots(), LeaderEpoch(0))?;
        Ok(writer.close()?)
    }
}

/// Refuses a topic that is not on this node alone. No node can tell by itself that it has the latest records.
fn check_replicas(topic: &KafkaTopic, node: i32) -> Result<(), ImportError> {
    match topic.partitions.iter().find(|(_, partition)| partition.replicas != [node]) {
        Some((index, partition)) => Err(ImportError::OtherReplicas {
            partition: format!("{}-{index}", topic.name),
            replicas: partition.replicas.clone(),
            node,
        }),
        None => Ok(()),
    }
}
