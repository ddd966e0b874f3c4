//! Reads the redo log for recovery: how far each log was durable, and where the copies of its small writes lie.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use bytes::Buf;

use super::RedoEntry;
use super::redo::{FILE_NAMES, FRAME_HEADER_BYTES, SALT_BYTES, frame_checksum};
use crate::blocking::Blocking;
use crate::disk::{Disk, File, if_found};
use crate::log::LogError;
use crate::log::segment::{SCAN_WINDOW_BYTES, SegmentReader};
use crate::log::state::LogOffsetMetadata;
use crate::protocol::{Offset, TopicIdPartition};
use crate::record::BatchHeader;

/// The window is large enough for a whole frame.
const WINDOW_BYTES: usize = 2 * SCAN_WINDOW_BYTES;
/// After an invalid frame, this many bytes are searched for entries. They hold several frames of any size.
const SEARCH_BYTES: u64 = 1 << 20;

/// An index of the redo log's entries, by partition. The copied bytes stay in the files until recovery needs them.
#[derive(Default)]
pub struct RedoIndex {
    files: Vec<File>,
    /// For each of `files`, the position at which its valid frames end.
    valid_ends: Vec<u64>,
    partitions: HashMap<TopicIdPartition, PartitionRedo>,
}

/// What the redo log says about one partition.
#[derive(Default)]
struct PartitionRedo {
    durable_end_offset: Offset,
    last_segment_base_offset: Offset,
    /// The extents are sorted by their end offsets.
    extents: Vec<RedoExtent>,
}

/// The bytes that one entry copied from a segment.
struct RedoExtent {
    /// Where the bytes end in the partition's log.
    end: LogOffsetMetadata,
    length: u32,
    /// The index in `RedoIndex::files` of the file that holds the copy.
    file_index: u8,
    /// Where the copy starts in that file.
    file_position: u32,
}

impl RedoIndex {
    /// Reads those files of the redo log that exist. This blocks on the disk.
    pub fn load(disk: &Disk, root: &Path) -> Result<Self, LogError> {
        let mut index = Self::default();
        for name in FILE_NAMES {
            let Some(file) = if_found(disk.open(&root.join(name)))? else { continue };
            let valid_end = visit_entries(&file, |entry, place| index.add_entry(entry, place))?;
            index.files.push(file);
            index.valid_ends.push(valid_end);
        }
        for partition in index.partitions.values_mut() {
            partition.extents.sort_by_key(|extent| extent.end.offset);
        }
        Ok(index)
    }

    /// Indexes an entry of the file that is added to `files` next.
    fn add_entry(&mut self, RedoEntry { log, end, copied_bytes }: RedoEntry, place: EntryPlace) {
        let file_index = self.files.len() as u8;
        let partition = self.partitions.entry(log).or_default();
        partition.durable_end_offset = partition.durable_end_offset.max(end.offset);
        partition.last_segment_base_offset = partition.last_segment_base_offset.max(end.segment_base_offset);
        if let Some(file_position) = place.copy_start {
            partition.extents.push(RedoExtent { end, length: copied_bytes, file_index, file_position });
        }
    }

    /// Returns the files in which an entry that `is_needed` follows the valid frames, each with the position at which
    /// those frames end. What normally follows them is padding, and entries that a checkpoint has made obsolete.
    pub fn find_damage(&self, is_needed: impl Fn(&RedoEntry) -> bool) -> Result<Vec<(PathBuf, u64)>, LogError> {
        let mut damaged = Vec::new();
        for (file, &valid_end) in self.files.iter().zip(&self.valid_ends) {
            let mut rest = vec![0; (file.size()? - valid_end).min(SEARCH_BYTES) as usize];
            file.read_at(&mut rest, valid_end)?;
            let mut entries = (0..rest.len()).filter_map(|start| RedoEntry::decode(&mut &rest[start..]));
            if entries.any(|entry| is_needed(&entry)) {
                damaged.push((file.path().into(), valid_end));
            }
        }
        Ok(damaged)
    }

    /// Returns whether the redo log has no files, as after a clean stop.
    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    /// Returns the offset up to which the redo log knows that the log was durable.
    pub fn durable_end_offset(&self, log: TopicIdPartition) -> Offset {
        self.partitions.get(&log).map_or(Offset(0), |partition| partition.durable_end_offset)
    }

    /// Returns the base offset of the last segment that the redo log mentions.
    pub fn last_segment_base_offset(&self, log: TopicIdPartition) -> Option<Offset> {
        self.partitions.get(&log).map(|partition| partition.last_segment_base_offset)
    }

    /// Returns the copy of the batch that belongs at `start`, and of the later batches in the same entry.
    pub fn read_batches_at(
        &self,
        log: TopicIdPartition,
        start: LogOffsetMetadata,
    ) -> Result<Option<Vec<u8>>, LogError> {
        let Some(extent) = self.find_extent(log, start) else { return Ok(None) };
        let length = extent.end.position - start.position;
        let file_position = extent.file_position + extent.length - length;
        let mut bytes = vec![0; length as usize];
        self.files[usize::from(extent.file_index)].read_at(&mut bytes, file_position.into())?;

        // A repair may have moved the segment's batches since they were copied.
        let starts_at_offset = BatchHeader::parse(&bytes).is_ok_and(|first| first.base_offset == start.offset);
        Ok(starts_at_offset.then_some(bytes))
    }

    /// Returns the extent that covers both the offset and the position of `start`.
    fn find_extent(&self, log: TopicIdPartition, start: LogOffsetMetadata) -> Option<&RedoExtent> {
        let extents = &self.partitions.get(&log)?.extents;
        let extent = extents.get(extents.partition_point(|extent| extent.end.offset <= start.offset))?;
        let is_same_segment = extent.end.segment_base_offset == start.segment_base_offset;
        let bytes_to_end = extent.end.position.checked_sub(start.position)?;
        (is_same_segment && bytes_to_end <= extent.length).then_some(extent)
    }
}

/// Where an entry lies in its file.
#[derive(Clone, Copy)]
pub struct EntryPlace {
    pub frame_start: u64,
    /// Where the entry's copied bytes start, if it has any.
    copy_start: Option<u32>,
}

/// Visits the entries of a file up to its first invalid frame. Returns the position at which the valid frames end.
pub fn visit_entries(file: &File, mut visit: impl FnMut(RedoEntry, EntryPlace)) -> Result<u64, LogError> {
    let mut valid_end = 0;
    match visit_frames(file, &mut valid_end, &mut visit) {
        // A frame that reaches past the end of the file is one of the normal ways for the file to end.
        Ok(()) | Err(LogError::Damaged { .. }) => Ok(valid_end),
        Err(error) => Err(error),
    }
}

/// Visits the entries of each valid frame, and advances `valid_end` past the frame.
fn visit_frames(
    file: &File,
    valid_end: &mut u64,
    visit: &mut impl FnMut(RedoEntry, EntryPlace),
) -> Result<(), LogError> {
    let end = file.size()?.min(u32::MAX.into());
    let mut reader = SegmentReader::new(file, end, WINDOW_BYTES, Blocking::Allowed);
    let salt = reader.bytes(0, SALT_BYTES)?.to_vec();

    let mut frame_start = SALT_BYTES as u64;
    loop {
        let mut header = reader.bytes(frame_start, FRAME_HEADER_BYTES)?;
        let size = header.get_u32();
        let crc = header.get_u32();
        let entries_start = frame_start + FRAME_HEADER_BYTES as u64;
        let frame_end = entries_start + u64::from(size);

        let mut rest = reader.bytes(entries_start, size as usize)?;
        if size == 0 || frame_checksum(&salt, rest) != crc {
            return Ok(());
        }
        while let Some(entry) = RedoEntry::decode(&mut rest) {
            let position = frame_end as u32 - rest.len() as u32;
            let has_copy = entry.copied_bytes > 0 && rest.split_off(..entry.copied_bytes as usize).is_some();
            visit(entry, EntryPlace { frame_start, copy_start: has_copy.then_some(position) });
        }
        *valid_end = frame_end;
        frame_start = frame_end;
    }
}
