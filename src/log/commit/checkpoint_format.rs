//! The format of the `checkpoint` file: the CRC-32C of the rest, then a version and a `CheckpointFile`.
//!
//! Fields are stored by position, so their order must not change.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};

use crate::disk::{Disk, if_found};
use crate::protocol::schema::*;

const FILE_NAME: &str = "checkpoint";
const VERSION: i16 = 0;

messages! {
    pub message CheckpointFile [0..=0] flexible[0..] {
        logs: Vec<LogCheckpoint> [0..];
    }
    /// One log as it was at its recovery point.
    pub struct LogCheckpoint {
        name: Str [0..];
        topic_id: Uuid [0..];
        /// The log end offset when the checkpoint was taken. Everything before it is synced in the segments.
        recovery_point: Offset [0..];
        segments: Vec<SegmentCheckpoint> [0..];
        epochs: Vec<EpochEntry> [0..];
        producers: Vec<ProducerStateEntry> [0..];
        compaction: CompactionProgress [0..];
    }
    /// How far a log has been compacted.
    pub struct CompactionProgress {
        /// No key occurs twice before this offset.
        first_dirty_offset: Offset [0..];
        /// The earliest time at which a tombstone or a marker before that offset may be dropped.
        earliest_delete_horizon_ms: i64 [0..] = i64::MAX;
    }
    /// Everything that is needed to use a segment without reading it.
    pub struct SegmentCheckpoint {
        summary: SegmentSummary [0..];
        offset_index: IndexSummary [0..];
        time_index: IndexSummary [0..];
        txn_index: IndexSummary [0..];
    }
    /// What is known about the batches in a segment's `.log` file.
    pub struct SegmentSummary {
        base_offset: Offset [0..];
        /// The offset after the last batch.
        next_offset: Offset [0..];
        size: u32 [0..];
        /// The largest timestamp of the first batch.
        first_timestamp: i64 [0..] = -1;
        max_timestamp: i64 [0..] = -1;
        /// The last offset of the first batch that has `max_timestamp`.
        offset_of_max_timestamp: Offset [0..];
        /// The position in the last entry of the offset index.
        last_indexed_position: u32 [0..];
        /// The timestamp in the last entry of the time index.
        last_indexed_timestamp: i64 [0..] = -1;
        /// The position and the CRC of the last batch show whether a file that has grown still starts as described.
        last_batch_position: u32 [0..];
        last_batch_crc: u32 [0..];
        /// No transaction that began before this offset was still open at the segment's end.
        last_stable_offset_at_end: Offset [0..];
        /// Whether the segment's range has offsets that no batch covers.
        has_gaps: bool [0..] tag[0] = true;
    }
    /// The size and the CRC-32C of all entries of an index.
    pub struct IndexSummary {
        bytes: u32 [0..];
        crc: u32 [0..];
    }
    /// A leader epoch, and the first offset that was written under it.
    pub struct EpochEntry {
        epoch: LeaderEpoch [0..];
        start_offset: Offset [0..];
    }
    /// What a partition remembers about one producer.
    pub struct ProducerStateEntry {
        id: ProducerId [0..];
        epoch: i16 [0..];
        last_timestamp: i64 [0..];
        /// When the producer last wrote, by the broker's clock.
        last_seen_ms: i64 [0..];
        /// The first offset of the producer's open transaction, or `Offset::NONE`.
        current_txn_first_offset: Offset [0..] = Offset::NONE;
        /// The coordinator epoch in the producer's last marker.
        coordinator_epoch: i32 [0..] = -1;
        /// The producer's most recent batches, oldest first.
        batches: Vec<BatchMetadata> [0..];
        /// For how long the running broker had not seen the producer when the entry was stored.
        silent_ms: i64 [0..] tag[0];
    }
    /// What is needed to recognise the retry of a batch, and to answer it.
    pub struct BatchMetadata {
        first_sequence: i32 [0..];
        last_sequence: i32 [0..];
        base_offset: Offset [0..];
        max_timestamp: i64 [0..];
    }
}

impl LogCheckpoint {
    /// Returns the segment with exactly this base offset.
    pub fn segment(&self, base_offset: Offset) -> Option<&SegmentCheckpoint> {
        let index = self.segments.binary_search_by_key(&base_offset, |segment| segment.summary.base_offset).ok()?;
        self.segments.get(index)
    }

    /// Returns the base offset of the segment that was active when the checkpoint was taken.
    pub fn last_base_offset(&self) -> Option<Offset> {
        self.segments.last().map(|segment| segment.summary.base_offset)
    }
}

/// The content of a valid checkpoint file.
#[derive(Default)]
pub struct CheckpointedLogs {
    pub by_name: HashMap<Str, LogCheckpoint>,
}

impl CheckpointedLogs {
    /// Reads the checkpoint file of a data directory. Returns `None` if the file is missing or damaged.
    pub fn read(disk: &Disk, root: &Path) -> io::Result<Option<Self>> {
        let Some(bytes) = if_found(disk.read(&checkpoint_path(root)))? else { return Ok(None) };
        let Some(file) = decode_with_crc::<CheckpointFile>(&bytes) else { return Ok(None) };
        let by_name = file.logs.into_iter().map(|log| (log.name.clone(), log)).collect();
        Ok(Some(Self { by_name }))
    }

    /// Returns the description of a log. A log that the checkpoint does not list had no records then, so it gets an
    /// empty description, whose recovery point is 0.
    pub fn describe(&self, name: &str, topic_id: Uuid) -> LogCheckpoint {
        match self.by_name.get(name) {
            Some(log) if log.topic_id == topic_id => log.clone(),
            _ => LogCheckpoint::default(),
        }
    }
}

/// Returns the path of the checkpoint file in a data directory.
pub fn checkpoint_path(root: &Path) -> PathBuf {
    root.join(FILE_NAME)
}

/// Returns the content of a checkpoint file that describes these logs.
pub fn encode(logs: Vec<LogCheckpoint>) -> Vec<u8> {
    encode_with_crc(&CheckpointFile { logs }, VERSION)
}

/// Returns the CRC-32C of the rest, then the version and the message.
pub fn encode_with_crc(message: &impl Message, version: i16) -> Vec<u8> {
    let body = message.to_value(version);
    [&crc32c::crc32c(&body).to_be_bytes()[..], &body].concat()
}

/// Decodes what `encode_with_crc` has returned. Returns `None` if the bytes are damaged.
pub fn decode_with_crc<M: Message>(bytes: &[u8]) -> Option<M> {
    let (crc, body) = bytes.split_first_chunk()?;
    if crc32c::crc32c(body) != u32::from_be_bytes(*crc) {
        return None;
    }
    M::from_value(body)
}
