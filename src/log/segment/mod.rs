//! One file of batches, with its indexes of offsets, times and aborted transactions.

pub(super) mod index;
pub(super) mod reader;
pub(super) mod txn_index;
pub(super) mod unverified;

use std::io;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use super::commit::checkpoint::{SegmentCheckpoint, SegmentSummary};
use super::segment::index::{Flush, Index, Unmapped};
use super::segment::txn_index::AbortedTxn;
use super::segment::unverified::Unchecked;
use crate::disk::{Disk, File, FileSlot};
use crate::protocol::Offset;
use crate::record::{BatchHeader, NO_TIMESTAMP};
use crate::settings::TopicSettings;

pub(super) const LOG: &str = "log";
/// The extension and the size of an entry of each index, in the order of `Segment::indexes`. An offset entry is the
/// last offset of a batch and its position; a time entry is the largest timestamp so far and its batch's last offset.
pub(super) const INDEXES: [(&str, usize); 3] = [("index", 8), ("timeindex", 12), (ABORTS, txn_index::ENTRY_BYTES)];
/// This one has a file only if it has entries.
pub(super) const ABORTS: &str = "txnindex";

pub(super) fn file_path(dir: &Path, base: Offset, extension: &str) -> PathBuf {
    dir.join(format!("{:020}.{extension}", base.0))
}

/// The base offset in the name of a segment's file with this extension.
pub(super) fn parse_name(name: &str, extension: &str) -> Option<Offset> {
    let digits = name.strip_suffix(extension)?.strip_suffix('.')?;
    (digits.len() == 20 && digits.bytes().all(|byte| byte.is_ascii_digit())).then(|| digits.parse().ok().map(Offset))?
}

/// The base offsets of the segments among these names, in order.
pub(super) fn bases_in(names: &[String]) -> Vec<Offset> {
    let mut bases: Vec<_> = names.iter().filter_map(|name| parse_name(name, LOG)).collect();
    bases.sort_unstable();
    bases
}

pub(super) struct Segment {
    summary: SegmentSummary,
    pub indexes: [Index; 3],
    pub file: FileSlot<File>,
    /// The largest timestamp of all earlier segments, which lets a search by time bisect them.
    pub earlier_max_timestamp: i64,
    pub unchecked: Unchecked,
    /// Whether a read met damage that reading all of it did not find.
    pub is_beyond_mending: bool,
    /// When this process made or found the segment. It gives the age of one whose records have no timestamps.
    opened_ms: i64,
    /// The share of `segment.jitter.ms` by which it rolls early.
    jitter: f32,
}

impl Segment {
    pub fn new(base: Offset, now_ms: i64) -> Self {
        Self::with(
            SegmentSummary { base, next: base, has_gaps: false, ..SegmentSummary::default() },
            Default::default(),
            now_ms,
        )
    }

    pub fn resume(saved: SegmentCheckpoint, now_ms: i64) -> Self {
        Self::with(saved.summary, [saved.offset_index, saved.time_index, saved.abort_index].map(Index::resume), now_ms)
    }

    fn with(summary: SegmentSummary, indexes: [Index; 3], opened_ms: i64) -> Self {
        let (file, jitter) = (FileSlot::default(), fastrand::f32());
        let (unchecked, earlier_max_timestamp) = (Unchecked::all(summary.size), NO_TIMESTAMP);
        Self { summary, indexes, file, earlier_max_timestamp, unchecked, is_beyond_mending: false, opened_ms, jitter }
    }

    pub fn checkpoint(&self) -> SegmentCheckpoint {
        let [offset_index, time_index, abort_index] = self.indexes.each_ref().map(|index| index.summary().clone());
        SegmentCheckpoint { summary: self.summary.clone(), offset_index, time_index, abort_index }
    }

    pub fn base(&self) -> Offset {
        self.summary.base
    }

    /// The offset after its last batch.
    pub fn next_offset(&self) -> Offset {
        self.summary.next
    }

    pub fn size(&self) -> u32 {
        self.summary.size
    }

    pub fn has_gaps(&self) -> bool {
        self.summary.has_gaps
    }

    pub fn max_timestamp(&self) -> i64 {
        self.summary.max_timestamp
    }

    /// The time of its first batch.
    pub fn oldest_ms(&self) -> i64 {
        if self.summary.first_timestamp >= 0 { self.summary.first_timestamp } else { self.opened_ms }
    }

    pub fn newest_ms(&self) -> i64 {
        if self.max_timestamp() >= 0 { self.max_timestamp() } else { self.opened_ms }
    }

    pub fn running_max_timestamp(&self) -> i64 {
        self.max_timestamp().max(self.earlier_max_timestamp)
    }

    fn relative(&self, offset: Offset) -> i64 {
        offset - self.base()
    }

    /// Whether the batch has to begin a new segment.
    pub fn is_full_for(&self, batch: &BatchHeader, max_bytes: u32, settings: &TopicSettings, now_ms: i64) -> bool {
        let age_ms = match self.summary.first_timestamp {
            first @ 0.. => batch.max_timestamp.saturating_sub(first),
            _ => now_ms - self.opened_ms,
        };
        let jitter_ms = (settings.segment_jitter_ms.min(settings.segment_ms) as f32 * self.jitter) as i64;
        let index_full = |(index, (_, entry)): (&Index, (_, usize))| {
            index.summary().bytes as usize + entry > settings.segment_index_bytes as usize
        };
        self.size() > 0
            && (self.size().saturating_add(batch.size) > max_bytes
                || age_ms > settings.segment_ms - jitter_ms
                || self.relative(batch.last_offset()) > i32::MAX.into()
                || self.indexes.iter().zip(INDEXES).take(2).any(index_full))
    }

    /// Takes note of a batch that now ends the file.
    pub fn note(&mut self, batch: &BatchHeader, index_interval_bytes: u32) {
        let summary = &mut self.summary;
        if summary.size == 0 {
            summary.first_timestamp = batch.max_timestamp;
        }
        if batch.max_timestamp > summary.max_timestamp {
            (summary.max_timestamp, summary.offset_of_max_timestamp) = (batch.max_timestamp, batch.last_offset());
        }
        summary.has_gaps |= batch.base_offset != summary.next;
        let position = summary.size;
        (summary.last_position, summary.last_crc) = (position, batch.crc);
        (summary.size, summary.next) = (position + batch.size, batch.next_offset());
        if position - summary.indexed_position > index_interval_bytes {
            summary.indexed_position = position;
            let entry = (self.relative(batch.last_offset()) as u64) << 32 | u64::from(position);
            self.indexes[0].push(&entry.to_be_bytes());
            self.index_max_timestamp();
        }
    }

    /// Also called when a segment is sealed, since Kafka takes the last entry for the segment's largest timestamp.
    pub fn index_max_timestamp(&mut self) {
        if self.summary.max_timestamp > self.summary.indexed_timestamp {
            self.summary.indexed_timestamp = self.summary.max_timestamp;
            let mut entry = [0; 12];
            entry[..8].copy_from_slice(&self.summary.max_timestamp.to_be_bytes());
            entry[8..].copy_from_slice(&(self.relative(self.summary.offset_of_max_timestamp) as u32).to_be_bytes());
            self.indexes[1].push(&entry);
        }
    }

    /// The position of the last indexed batch for which `before(relative last offset, position)` holds.
    fn indexed(&self, before: impl Fn(i64, u32) -> bool) -> Result<u32, Unmapped> {
        let number = |entry: &[u8; 8]| u64::from_be_bytes(*entry);
        let [last, _] = self.indexes[0].around(|entry| before((number(entry) >> 32) as i64, number(entry) as u32))?;
        Ok(last.map_or(0, |entry| number(&entry) as u32))
    }

    /// The position of a batch at or shortly before the one that holds `offset`.
    pub fn position_before_offset(&self, offset: Offset) -> Result<u32, Unmapped> {
        self.indexed(|last_offset, _| last_offset <= self.relative(offset))
    }

    /// The position of a batch that starts at or shortly before `limit`.
    pub fn position_before(&self, limit: u32) -> Result<u32, Unmapped> {
        self.indexed(|_, position| position <= limit)
    }

    /// The position of a batch at or shortly before the first one that reaches `timestamp`.
    ///
    /// The two indexes get their entries together. So all batches up to the offset entry before the first time entry
    /// that is late enough are too early, and the search starts there however long time stood still before.
    pub fn position_before_time(&self, timestamp: i64) -> Result<u32, Unmapped> {
        let time = |entry: &[u8; 12]| i64::from_be_bytes(std::array::from_fn(|at| entry[at]));
        let [_, late_enough] = self.indexes[1].around(|entry| time(entry) < timestamp)?;
        let reached_by = match late_enough {
            Some([.., a, b, c, d]) => u32::from_be_bytes([a, b, c, d]).into(),
            None => self.relative(self.summary.offset_of_max_timestamp),
        };
        self.indexed(|last_offset, _| last_offset < reached_by)
    }

    pub fn note_aborted(&mut self, aborted: AbortedTxn) {
        self.indexes[2].push(&aborted.to_bytes());
    }

    pub fn has_aborts(&self) -> bool {
        self.indexes[2].summary().bytes > 0
    }

    /// Visits the aborted transactions whose markers lie from `offset` on.
    pub fn visit_aborted(
        &self,
        offset: Offset,
        mut visit: impl FnMut(AbortedTxn) -> ControlFlow<()>,
    ) -> Result<ControlFlow<()>, Unmapped> {
        self.indexes[2].visit_from(
            |entry| AbortedTxn::from_bytes(entry).marker < offset,
            |entry| visit(AbortedTxn::from_bytes(entry)),
        )
    }

    pub fn stable_at_end(&self) -> Offset {
        self.summary.stable_at_end
    }

    /// A lower offset than the true one does no harm but to make searches longer.
    pub fn set_stable_at_end(&mut self, offset: Offset) {
        self.summary.stable_at_end = offset;
    }

    pub fn has_unwritten_entries(&self) -> bool {
        self.indexes.iter().any(Index::has_unwritten)
    }

    pub fn is_overdue_for_flush(&self) -> bool {
        self.indexes.iter().zip(INDEXES).any(|(index, (_, entry_bytes))| index.is_overdue(entry_bytes))
    }

    pub fn begin_flush(&self) -> IndexFlush {
        IndexFlush { base: self.base(), parts: self.indexes.each_ref().map(Index::begin_flush) }
    }

    pub fn end_flush(&mut self, flush: &IndexFlush) {
        for ((index, part), (_, entry_bytes)) in self.indexes.iter_mut().zip(&flush.parts).zip(INDEXES) {
            index.end_flush(part, entry_bytes);
        }
    }

    /// For a segment that no other thread can reach.
    pub fn flush_indexes(&mut self, disk: &Disk, dir: &Path) -> io::Result<()> {
        let flush = self.begin_flush();
        flush.write(disk, dir)?;
        self.end_flush(&flush);
        Ok(())
    }
}

/// The new entries of a segment's indexes, to be written with no lock held.
pub(super) struct IndexFlush {
    pub base: Offset,
    parts: [Flush; 3],
}

impl IndexFlush {
    pub fn write(&self, disk: &Disk, dir: &Path) -> io::Result<()> {
        let mut parts = self.parts.iter().zip(INDEXES);
        parts.try_for_each(|(part, (extension, _))| match file_path(dir, self.base, extension) {
            path if extension == ABORTS && part.is_of_nothing() => disk.remove_file(&path),
            path => part.write(disk, &path),
        })
    }
}

pub(super) fn remove_indexes(disk: &Disk, dir: &Path, base: Offset) -> io::Result<()> {
    INDEXES.iter().try_for_each(|(extension, _)| disk.remove_file(&file_path(dir, base, extension)))
}
