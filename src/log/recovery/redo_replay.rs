//! What recovery learns from the redo log: how far each log was durable, and the bytes that only the redo log may have.

use std::collections::HashMap;

use bytes::Buf;

use crate::blocking::Blocking;
use crate::disk::{File, if_found};
use crate::log::commit::redo::{Entry, FILE_NAMES, FRAME_HEADER_BYTES, SALT_BYTES, checksum};
use crate::log::segment::reader::{Cursor, SCAN_WINDOW_BYTES};
use crate::log::state::LogOffsetMetadata;
use crate::log::{LogError, LogManager};
use crate::protocol::{Offset, TopicIdPartition};
use crate::record::BatchHeader;

/// An entry with bytes, and where they lie in the redo log.
struct Copy {
    end: LogOffsetMetadata,
    bytes: u32,
    file: u8,
    position: u32,
}

#[derive(Default)]
struct Trail {
    end: Offset,
    last_segment: Offset,
    /// By offset.
    copies: Vec<Copy>,
}

#[derive(Default)]
pub(in crate::log) struct Redone {
    files: Vec<File>,
    trails: HashMap<TopicIdPartition, Trail>,
}

impl Redone {
    pub fn load(store: &LogManager) -> Result<Self, LogError> {
        let mut redone = Self::default();
        for name in FILE_NAMES {
            let Some(file) = if_found(store.disk().open(&store.root().join(name)))? else { continue };
            match redone.read(&file) {
                // That is how it ends.
                Ok(()) | Err(LogError::Damaged { .. }) => redone.files.push(file),
                Err(error) => return Err(error),
            }
        }
        redone.trails.values_mut().for_each(|trail| trail.copies.sort_by_key(|copy| copy.end.offset));
        Ok(redone)
    }

    fn read(&mut self, file: &File) -> Result<(), LogError> {
        let mut cursor = Cursor::new(file, file.size()?.min(u32::MAX.into()), 2 * SCAN_WINDOW_BYTES, Blocking::Allowed);
        let (salt, mut position) = (cursor.bytes(0, SALT_BYTES)?.to_vec(), SALT_BYTES as u64);
        loop {
            let mut header = cursor.bytes(position, FRAME_HEADER_BYTES)?;
            let (size, crc) = (header.get_u32(), header.get_u32());
            position += FRAME_HEADER_BYTES as u64;
            let mut entries = cursor.bytes(position, size as usize)?;
            if size == 0 || checksum(&salt, entries) != crc {
                return Ok(());
            }
            position += u64::from(size);
            while let Some(Entry { log, end, bytes }) = Entry::read(&mut entries) {
                let (trail, position) = (self.trails.entry(log).or_default(), position as u32 - entries.len() as u32);
                (trail.end, trail.last_segment) = (trail.end.max(end.offset), trail.last_segment.max(end.segment));
                if bytes > 0 && entries.split_off(..bytes as usize).is_some() {
                    trail.copies.push(Copy { end, bytes, file: self.files.len() as u8, position });
                }
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    /// The log was durable up to here.
    pub fn end(&self, log: TopicIdPartition) -> Offset {
        self.trails.get(&log).map_or(Offset(0), |trail| trail.end)
    }

    pub fn last_segment(&self, log: TopicIdPartition) -> Option<Offset> {
        self.trails.get(&log).map(|trail| trail.last_segment)
    }

    /// The batch that belongs at this place, and those that were copied with it.
    pub fn batches_at(&self, log: TopicIdPartition, place: LogOffsetMetadata) -> Result<Option<Vec<u8>>, LogError> {
        let copies = self.trails.get(&log).map_or(&[][..], |trail| &trail.copies);
        let copy = copies.get(copies.partition_point(|copy| copy.end.offset <= place.offset));
        let Some(copy) = copy.filter(|copy| copy.end.segment == place.segment) else { return Ok(None) };
        let Some(length) = copy.end.position.checked_sub(place.position).filter(|length| *length <= copy.bytes) else {
            return Ok(None);
        };
        let mut bytes = vec![0; length as usize];
        self.files[usize::from(copy.file)].read_at(&mut bytes, (copy.position + copy.bytes - length).into())?;
        // Mending may have moved the batches since.
        Ok(Some(bytes).filter(|bytes| BatchHeader::parse(bytes).is_ok_and(|first| first.base_offset == place.offset)))
    }
}
