//! Carries over the producers whose batches Kafka has deleted. Recovery finds all others in the segments.

use std::io;
use std::path::Path;

use super::kafka_log::KafkaLog;
use super::records::{ProducerEntry, ProducerSnapshot};
use crate::log::{BatchMetadata, ProducerStateEntry, write_producer_snapshot};
use crate::protocol::{Message, Offset};
use crate::record::now_ms;

/// The CRC covers what follows the version and the CRC itself.
const CRC_START: usize = 6;

/// Gives the log in `dir` what Kafka's newest producer snapshot says about the batches before the first segment.
pub(super) fn copy_producers_of_deleted_batches(
    log: &KafkaLog,
    dir: &Path,
    notices: &mut Vec<String>,
) -> io::Result<()> {
    let base_offset = log.base_offset();
    let Some((snapshot_offset, path)) = log.files_with_extension("snapshot").pop_last() else { return Ok(()) };
    // A snapshot that misses some deleted batches would expect sequence numbers that their producers have passed.
    if base_offset == Offset(0) || snapshot_offset < base_offset {
        return Ok(());
    }

    let Some(snapshot) = decode(&log.disk.read(&path)?) else {
        let path = path.display();
        notices.push(format!("left behind: the damaged {path}, so a retry of a deleted batch would be stored again"));
        return Ok(());
    };
    let of_deleted_batches = snapshot.entries.iter().filter(|entry| entry.last_offset < base_offset);
    write_producer_snapshot(&log.disk, dir, base_offset, of_deleted_batches.map(translate).collect())
}

fn decode(bytes: &[u8]) -> Option<ProducerSnapshot> {
    let snapshot = ProducerSnapshot::from_value(bytes)?;
    (snapshot.crc == crc32c::crc32c(bytes.get(CRC_START..)?)).then_some(snapshot)
}

fn translate(entry: &ProducerEntry) -> ProducerStateEntry {
    // Kafka stores only the last batch.
    let last_batch = BatchMetadata {
        first_sequence: entry.last_sequence.wrapping_sub(entry.offset_delta) & i32::MAX,
        last_sequence: entry.last_sequence,
        base_offset: entry.last_offset + -i64::from(entry.offset_delta),
        max_timestamp: entry.timestamp,
    };
    ProducerStateEntry {
        id: entry.producer_id,
        epoch: entry.epoch,
        last_timestamp: entry.timestamp,
        last_seen_ms: now_ms(),
        coordinator_epoch: entry.coordinator_epoch,
        batches: if entry.last_sequence >= 0 { vec![last_batch] } else { Vec::new() },
        ..Default::default()
    }
}
