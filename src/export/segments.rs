//! Writes the segment files of one exported partition, one after the other.
//!
//! Kafka rebuilds the indexes of each segment at its first start, and dies if one of them overflows. So a segment is split
//! wherever Kafka's time index could be full.

use std::io;

use super::target::TargetDir;
use crate::disk::File;
use crate::protocol::Offset;
use crate::record::Batch;
use crate::settings::TopicSettings;

/// The buffer is written out once it holds this much.
const WRITE_BUFFER_BYTES: usize = 1 << 20;
/// An entry of the time index is larger than one of the offset index, so the time index can be full first.
const TIME_INDEX_ENTRY_BYTES: u32 = 12;

struct OpenSegment {
    /// The base offset of the source's segment. That of the file is higher if the segment was split.
    source_base_offset: Offset,
    file: File,
    written_bytes: u64,
    /// The number of batches that Kafka will index, and the position of the last of them.
    index_entries: u32,
    last_indexed_position: u64,
}

pub(super) struct SegmentWriter<'a> {
    target: &'a TargetDir,
    /// The name of the partition's directory.
    dir: &'a str,
    settings: &'a TopicSettings,
    current: Option<OpenSegment>,
    /// The batches of the current segment that are not written yet.
    buffer: Vec<u8>,
}

impl<'a> SegmentWriter<'a> {
    pub fn new(target: &'a TargetDir, dir: &'a str, settings: &'a TopicSettings) -> Self {
        Self { target, dir, settings, current: None, buffer: Vec::new() }
    }

    /// Closes the current segment and creates the one at `base_offset`, unless that segment is the current one.
    pub fn roll_to(&mut self, base_offset: Offset) -> io::Result<()> {
        if self.current.as_ref().is_some_and(|segment| segment.source_base_offset == base_offset) {
            return Ok(());
        }
        self.open_segment(base_offset, base_offset)
    }

    fn open_segment(&mut self, base_offset: Offset, source_base_offset: Offset) -> io::Result<()> {
        self.close_segment()?;

        let stem = format!("{}/{:020}", self.dir, base_offset.0);
        // Without an index file Kafka would recover the segment twice: once because the index is missing, and once
        // with the rest of the log.
        self.target.create_file(&format!("{stem}.index"))?;
        let file = self.target.create_file(&format!("{stem}.log"))?;
        self.current = Some(OpenSegment {
            source_base_offset,
            file,
            written_bytes: 0,
            index_entries: 0,
            last_indexed_position: 0,
        });
        Ok(())
    }

    /// Appends a batch to the segment that begins at `segment_base`.
    pub fn append(&mut self, segment_base: Offset, batch: &Batch<'_>) -> io::Result<()> {
        self.roll_to(segment_base)?;
        if !self.try_index_next_batch() {
            self.open_segment(batch.header.base_offset, segment_base)?;
        }

        self.buffer.extend_from_slice(&batch.header.to_bytes());
        self.buffer.extend_from_slice(&batch.payload);
        if self.buffer.len() >= WRITE_BUFFER_BYTES {
            self.write_buffer()?;
        }
        Ok(())
    }

    /// Counts the index entry that Kafka will make for the next batch, if one is due. Returns false if it would not fit.
    fn try_index_next_batch(&mut self) -> bool {
        let Some(segment) = &mut self.current else { return true };
        let position = segment.written_bytes + self.buffer.len() as u64;
        if position - segment.last_indexed_position <= self.settings.index_interval_bytes.into() {
            return true;
        }

        segment.index_entries += 1;
        segment.last_indexed_position = position;
        // Kafka keeps the last place for the entry that it adds when it closes the segment.
        segment.index_entries < self.settings.segment_index_bytes / TIME_INDEX_ENTRY_BYTES
    }

    /// Writes out and syncs the current segment, if there is one.
    pub fn close_segment(&mut self) -> io::Result<()> {
        self.write_buffer()?;
        if let Some(segment) = self.current.take() {
            segment.file.sync()?;
        }
        Ok(())
    }

    fn write_buffer(&mut self) -> io::Result<()> {
        if let Some(segment) = &mut self.current {
            segment.file.write_at([&self.buffer], segment.written_bytes)?;
            segment.written_bytes += self.buffer.len() as u64;
            self.buffer.clear();
        }
        Ok(())
    }
}
