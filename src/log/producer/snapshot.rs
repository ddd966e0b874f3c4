//! The *producer snapshot*: a file that keeps what a log knows about the producers of its deleted segments.
//!
//! Recovery takes the producers from the checkpoint, and brings them up to date from the later batches. That fails once
//! some of those batches are deleted, so their producers are saved before the deletion. Recovery then starts from the
//! snapshot instead, and applies all segments that are left.
//!
//! The file holds the CRC-32C of the rest, then a version and a `ProducerSnapshot`.

use std::io;
use std::path::{Path, PathBuf};

use crate::disk::{Disk, if_found, is_disk_full};
use crate::log::Log;
use crate::log::blocking_op::FileLockGuard;
use crate::log::commit::{ProducerStateEntry, decode_with_crc, encode_with_crc};
use crate::protocol::schema::*;

const FILE_NAME: &str = "producers";
const VERSION: i16 = 0;

messages! {
    pub message ProducerSnapshot [0..=0] flexible[0..] {
        /// The snapshot says nothing about the batches from this offset on, which a power cut may still take.
        end_offset: Offset [0..];
        producers: Vec<ProducerStateEntry> [0..];
    }
}

impl Log {
    /// Makes sure that recovery will know the producers of the batches before `end_offset` once those batches are
    /// deleted. This blocks on the disk.
    pub(in crate::log) fn save_producers_before(&self, _: &FileLockGuard<'_>, end_offset: Offset) -> io::Result<()> {
        let state = self.state.lock();
        let is_in_checkpoint = end_offset <= state.compaction.recovery_point;
        let entries = if is_in_checkpoint { Vec::new() } else { state.producers.to_checkpoint() };
        drop(state);

        let path = self.producer_snapshot_path();
        let producers = keep_before(entries, end_offset);
        if producers.is_empty() {
            return self.disk().remove_file(&path);
        }

        let snapshot = ProducerSnapshot { end_offset, producers };
        match self.disk().replace(&path, &encode_with_crc(&snapshot, VERSION)) {
            // Only the deletion can make room, so it has to go ahead.
            Err(error) if is_disk_full(&error) => {
                tracing::warn!("a crash before the next checkpoint would forget producers of {}: {error}", self.name());
                Ok(())
            }
            result => result,
        }
    }

    /// Returns the producers of the batches before `first_base_offset`, as far as they were saved. This blocks on the
    /// disk.
    pub(in crate::log) fn load_producers_before(
        &self,
        first_base_offset: Offset,
    ) -> io::Result<Vec<ProducerStateEntry>> {
        let path = self.producer_snapshot_path();
        let Some(bytes) = if_found(self.disk().read(&path))? else { return Ok(Vec::new()) };
        let Some(snapshot) = decode_with_crc::<ProducerSnapshot>(&bytes) else {
            tracing::warn!("{} is damaged, so a retry of a deleted batch would be stored again", path.display());
            return Ok(Vec::new());
        };

        // A snapshot that misses some deleted batches would expect sequence numbers that their producers have passed.
        if snapshot.end_offset < first_base_offset {
            return Ok(Vec::new());
        }
        // A crash can have come between the snapshot and the deletion.
        Ok(keep_before(snapshot.producers, first_base_offset))
    }

    fn producer_snapshot_path(&self) -> PathBuf {
        self.dir().join(FILE_NAME)
    }
}

/// Gives the log in `dir`, which is not open, the producers of the batches before its first segment at `end_offset`.
/// This blocks on the disk.
pub fn write_producer_snapshot(
    disk: &Disk,
    dir: &Path,
    end_offset: Offset,
    producers: Vec<ProducerStateEntry>,
) -> io::Result<()> {
    if producers.is_empty() {
        return Ok(());
    }
    disk.replace(&dir.join(FILE_NAME), &encode_with_crc(&ProducerSnapshot { end_offset, producers }, VERSION))
}

/// Leaves out the batches from `end_offset` on, and the producers that have only such batches.
fn keep_before(mut producers: Vec<ProducerStateEntry>, end_offset: Offset) -> Vec<ProducerStateEntry> {
    producers.retain(|producer| producer.batches.first().is_none_or(|oldest| oldest.base_offset < end_offset));
    for producer in &mut producers {
        producer.batches.retain(|batch| batch.base_offset < end_offset);
        // No segment is deleted past the last stable offset, so an open transaction began in a segment that is left.
        producer.current_txn_first_offset = Offset::NONE;
    }
    producers
}
