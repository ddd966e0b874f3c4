//! Replays Kafka's metadata: the newest snapshot, and then the log from where that snapshot ends.

use std::path::{Path, PathBuf};

use bytes::Bytes;

use super::ImportError;
use super::batches::Tail;
use super::cluster::KafkaCluster;
use super::kafka_log::{KafkaLog, StoredBatch};
use crate::export::records::SnapshotFooterRecord;
use crate::protocol::{Message, Offset, Reader};
use crate::record::{Batch, BatchHeader};

const FRAME_VERSION: u8 = 1;
// These are the types of the records that enclose a change which is too large for one batch.
const BEGIN_TRANSACTION: i16 = 23;
const END_TRANSACTION: i16 = 24;
const ABORT_TRANSACTION: i16 = 25;

/// A metadata record whose fields are not decoded yet.
pub(super) struct FramedRecord {
    pub record_type: i16,
    version: i16,
    fields: Bytes,
}

impl FramedRecord {
    fn parse(value: &[u8]) -> Option<Self> {
        // The frame consists of three varints. All known values are below 128, and so take one byte.
        let [FRAME_VERSION, record_type @ ..128, version @ ..128, fields @ ..] = value else { return None };
        let fields = Bytes::copy_from_slice(fields);
        Some(Self { record_type: (*record_type).into(), version: (*version).into(), fields })
    }

    /// Returns `None` if the record is malformed, or has an unknown version.
    pub fn decode<M: Message>(&self) -> Option<M> {
        if !M::VERSIONS.contains(&self.version) {
            return None;
        }
        M::decode(&mut Reader::unbudgeted(self.fields.clone()), self.version).ok()
    }
}

#[derive(Default)]
struct Replay {
    cluster: KafkaCluster,
    /// The records of the metadata transaction that is open. They count only once it ends.
    transaction: Option<Vec<FramedRecord>>,
}

/// Returns the state of the cluster at the end of its metadata log.
pub(super) fn read(log: &KafkaLog, notices: &mut Vec<String>) -> Result<KafkaCluster, ImportError> {
    let mut replay = Replay::default();
    let mut next_offset = Offset(0);
    if let Some((end_offset, path)) = newest_snapshot(log) {
        replay.apply_snapshot(log, &path)?;
        next_offset = end_offset;
    }

    let end_offset = log.visit_batches(notices, |StoredBatch { batch, .. }| {
        if batch.header.base_offset > next_offset {
            return Err(missing_records(log, next_offset));
        }
        replay.apply_batch(&log.dir, batch, next_offset)?;
        next_offset = next_offset.max(batch.header.next_offset());
        Ok(())
    })?;
    if end_offset > next_offset {
        return Err(missing_records(log, next_offset));
    }

    replay.cluster.check().map_err(|problem| ImportError::damaged(&log.dir, problem))?;
    Ok(replay.cluster)
}

fn missing_records(log: &KafkaLog, offset: Offset) -> ImportError {
    ImportError::damaged(&log.dir, format!("neither a snapshot nor a segment has offset {offset}"))
}

/// Returns the end offset and the path of the newest snapshot. A snapshot is named by its end offset and its epoch.
fn newest_snapshot(log: &KafkaLog) -> Option<(Offset, PathBuf)> {
    let parse = |name: &String| {
        let (end_offset, _epoch) = name.strip_suffix(".checkpoint")?.split_once('-')?;
        Some((Offset(end_offset.parse().ok()?), log.dir.join(name)))
    };
    log.names.iter().filter_map(parse).max()
}

fn is_snapshot_footer(batch: &Batch<'_>) -> bool {
    // The key of a control record is a version and the control type.
    let footer_type = SnapshotFooterRecord::KEY.to_be_bytes();
    let mut is_footer = false;
    let walked = batch.for_each_record(|record| is_footer = record.key.is_some_and(|key| key.ends_with(&footer_type)));
    batch.header.has_flag(BatchHeader::CONTROL) && walked.is_ok() && is_footer
}

impl Replay {
    fn apply_snapshot(&mut self, log: &KafkaLog, path: &Path) -> Result<(), ImportError> {
        let mut ends_with_footer = false;
        let tail = log.open_file(path)?.visit(|batch, _| {
            ends_with_footer = is_snapshot_footer(batch);
            self.apply_batch(path, batch, Offset(0))
        })?;
        if tail != Tail::Nothing || !ends_with_footer {
            return Err(ImportError::damaged(path, "the snapshot does not end with its footer"));
        }
        Ok(())
    }

    /// Applies the batch's records from `first_offset` on.
    fn apply_batch(&mut self, path: &Path, batch: &Batch<'_>, first_offset: Offset) -> Result<(), ImportError> {
        // Control records are about the quorum.
        if batch.header.has_flag(BatchHeader::CONTROL) {
            return Ok(());
        }

        let mut records = Vec::new();
        let walked = batch.for_each_record(|record| {
            if record.offset(&batch.header) >= first_offset {
                records.push(record.value.and_then(FramedRecord::parse));
            }
        });
        walked.map_err(|error| ImportError::damaged(path, error.to_string()))?;

        for record in records {
            let applied = record.ok_or_else(|| "its frame is unknown".to_owned()).and_then(|record| self.apply(record));
            applied.map_err(|record| ImportError::UnknownRecord { path: path.into(), record })?;
        }
        Ok(())
    }

    /// The error describes the record that cannot be applied.
    fn apply(&mut self, record: FramedRecord) -> Result<(), String> {
        let mut committed = Vec::new();
        match (record.record_type, &mut self.transaction) {
            (BEGIN_TRANSACTION, _) => self.transaction = Some(Vec::new()),
            (END_TRANSACTION, _) => committed = self.transaction.take().unwrap_or_default(),
            (ABORT_TRANSACTION, _) => self.transaction = None,
            (_, Some(pending)) => pending.push(record),
            (_, None) => committed.push(record),
        }

        for record in committed {
            if self.cluster.apply(&record).is_none() {
                return Err(format!("type {}, version {}", record.record_type, record.version));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::export::records::TopicRecord;
    use crate::import::records::{ConfigRecord, PartitionChangeRecord, PartitionRecord, RemoveTopicRecord};
    use crate::protocol::{LeaderEpoch, Uuid};

    const TOPIC_ID: Uuid = Uuid::from_u128(7);

    fn framed<M: Message>(record: M) -> FramedRecord {
        let fields = Bytes::from(record.to_value(0)).split_off(size_of::<i16>());
        FramedRecord { record_type: M::KEY, version: 0, fields }
    }

    fn without_fields(record_type: i16) -> FramedRecord {
        FramedRecord { record_type, version: 0, fields: Bytes::new() }
    }

    fn topic() -> FramedRecord {
        framed(TopicRecord { name: "t".into(), topic_id: TOPIC_ID })
    }

    fn replayed(records: impl IntoIterator<Item = FramedRecord>) -> KafkaCluster {
        let mut replay = Replay::default();
        for record in records {
            replay.apply(record).unwrap();
        }
        replay.cluster
    }

    #[test]
    fn only_a_transaction_that_has_ended_counts() {
        let begin = || without_fields(BEGIN_TRANSACTION);
        assert_eq!(replayed([begin(), topic(), without_fields(END_TRANSACTION)]).topics.len(), 1);
        assert_eq!(replayed([begin(), topic(), without_fields(ABORT_TRANSACTION)]).topics.len(), 0);
        assert_eq!(replayed([begin(), topic()]).topics.len(), 0);
    }

    #[test]
    fn only_an_election_raises_the_leader_epoch() {
        let partition = PartitionRecord { topic_id: TOPIC_ID, leader_epoch: LeaderEpoch(4), ..Default::default() };
        let no_election = PartitionChangeRecord { topic_id: TOPIC_ID, ..Default::default() };
        let election = PartitionChangeRecord { leader: -1, ..no_election.clone() };
        let cluster = replayed([topic(), framed(partition), framed(no_election), framed(election)]);
        assert_eq!(cluster.topics[&TOPIC_ID].max_leader_epoch(), LeaderEpoch(5));
    }

    #[test]
    fn a_removed_topic_takes_its_settings_with_it() {
        let setting =
            ConfigRecord { resource_type: 2, resource_name: "t".into(), name: "a".into(), value: Some("1".into()) };
        let cluster = replayed([topic(), framed(setting), framed(RemoveTopicRecord { topic_id: TOPIC_ID }), topic()]);
        assert!(cluster.topic_settings("t").is_empty());
    }

    #[test]
    fn a_record_of_a_later_kafka_is_refused() {
        assert_eq!(Replay::default().apply(without_fields(99)), Err("type 99, version 0".into()));
        assert_eq!(Replay::default().apply(FramedRecord { version: 1, ..topic() }), Err("type 2, version 1".into()));
    }
}
