//! Writes the segment that results from compaction. Until its swap, the segment lies in a subdirectory of the log's
//! directory, under the names that it will keep.

use std::io;

use super::CompactionError;
use super::source_segment::SourceSegment;
use super::swap::swap_segments;
use crate::disk::{File, WritePriority};
use crate::log::segment::{MAX_SEGMENT_BYTES, Segment, log_path};
use crate::log::{AbortedTxn, Log, LogError, LogKind};
use crate::protocol::Offset;
use crate::record::{Batch, now_ms};

/// The name of the subdirectory for cleaned segments.
pub const CLEANED_DIR_NAME: &str = "compacting";
/// Batches are collected in memory until they reach this size.
const WRITE_BUFFER_BYTES: usize = 128 << 10;

/// A segment that compaction is writing.
pub struct CleanedSegment<'a> {
    log: &'a Log,
    /// The segments that this one replaces, in order.
    sources: Vec<SourceSegment>,
    segment: Segment,
    index_interval_bytes: u32,
    file: File,
    /// The last bytes of the segment, which are not in the file yet.
    buffer: Vec<u8>,
}

impl<'a> CleanedSegment<'a> {
    pub fn create(log: &'a Log, base_offset: Offset, index_interval_bytes: u32) -> Result<Self, LogError> {
        // Only under the file lock is it certain that the paths belong to this log, and not to a new topic of its name.
        let _file_lock = log.lock_files()?;
        let dir = log.dir().join(CLEANED_DIR_NAME);
        log.disk().create_dir(&dir)?;
        let file = log.disk().create(&log_path(&dir, base_offset))?;
        let segment = Segment::new(base_offset, now_ms());
        Ok(Self { log, sources: Vec::new(), segment, index_interval_bytes, file, buffer: Vec::new() })
    }

    /// Describes what has been written so far, to decide whether another source fits.
    pub fn describe(&self) -> SourceSegment {
        SourceSegment::new(&self.segment)
    }

    /// Adds a segment to those that this one replaces.
    pub fn add_source(&mut self, source: SourceSegment) {
        self.sources.push(source);
    }

    /// Appends a batch. If the batch is an abort marker, `aborted` is its transaction.
    pub fn append(&mut self, batch: &Batch<'_>, aborted: Option<AbortedTxn>) -> Result<(), CompactionError> {
        // A batch can grow when it gets a delete horizon or is compressed again.
        if self.segment.size().saturating_add(batch.header.size) > MAX_SEGMENT_BYTES {
            return Err(io::Error::other(format!("{} would outgrow 2 GiB", self.file.path().display())).into());
        }
        self.buffer.extend_from_slice(&batch.header.to_bytes());
        self.buffer.extend_from_slice(&batch.payload);
        self.segment.index_batch(&batch.header, self.index_interval_bytes);
        if let Some(aborted) = aborted {
            self.segment.index_aborted_txn(aborted);
        }

        if self.buffer.len() >= WRITE_BUFFER_BYTES {
            self.write_buffer()?;
        }
        if self.segment.needs_index_flush() {
            self.flush_indexes()?;
        }
        Ok(())
    }

    /// Makes the segment durable, and puts it in the place of its sources.
    pub fn install(mut self) -> Result<(), CompactionError> {
        self.write_buffer()?;
        self.file.sync()?;
        self.segment.seal(self.sources.last().map_or(Offset(0), |last| last.last_stable_offset_at_end));
        self.flush_indexes()?;
        swap_segments(self.log, self.segment, &self.sources)
    }

    fn write_buffer(&mut self) -> io::Result<()> {
        let priority = match self.log.kind {
            // An internal log shrinks to a small fraction of its size, which makes room for the coordinators' writes.
            LogKind::Internal => WritePriority::Critical,
            LogKind::User => WritePriority::Normal,
        };
        self.log.disk().refill_reserve(priority)?;
        let position = u64::from(self.segment.size()) - self.buffer.len() as u64;
        self.file.write_with_priority(priority, [&self.buffer], position)?;
        self.buffer.clear();
        // The file goes to the disk piece by piece, because one large sync would delay the syncs that producers wait
        // for.
        self.file.write_back()
    }

    fn flush_indexes(&mut self) -> Result<(), LogError> {
        let _file_lock = self.log.lock_files()?;
        self.segment.flush_indexes(self.log.disk(), &self.log.dir().join(CLEANED_DIR_NAME))?;
        Ok(())
    }
}

/// Removes the log's subdirectory for cleaned segments, with any segment that was not installed.
pub fn remove_cleaned_dir(log: &Log) -> Result<(), LogError> {
    let disk = log.disk();
    let dir = log.dir().join(CLEANED_DIR_NAME);
    let file_lock = log.lock_files()?;

    // Freeing a large file takes long, and happens when its last handle is closed. These handles outlive the lock.
    let names = disk.list(&dir).unwrap_or_default();
    let last_handles: Vec<_> = names.iter().filter_map(|name| disk.open(&dir.join(name)).ok()).collect();
    disk.remove_dir(&dir)?;

    drop(file_lock);
    for file in last_handles {
        file.free_gradually();
    }
    Ok(())
}
