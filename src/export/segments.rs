//! Writes the segment files of one exported partition, one after the other.

use std::io;

use super::target::TargetDir;
use crate::disk::File;
use crate::protocol::Offset;
use crate::record::Batch;

/// The buffer is written out once it holds this much.
const WRITE_BUFFER_BYTES: usize = 1 << 20;

struct OpenSegment {
    base_offset: Offset,
    file: File,
    written_bytes: u64,
}

pub(super) struct SegmentWriter<'a> {
    target: &'a TargetDir,
    /// The name of the partition's directory.
    dir: &'a str,
    current: Option<OpenSegment>,
    /// The batches of the current segment that are not written yet.
    buffer: Vec<u8>,
}

impl<'a> SegmentWriter<'a> {
    pub fn new(target: &'a TargetDir, dir: &'a str) -> Self {
        Self { target, dir, current: None, buffer: Vec::new() }
    }

    /// Closes the current segment and creates the one at `base_offset`, unless that segment is the current one.
    pub fn roll_to(&mut self, base_offset: Offset) -> io::Result<()> {
        if self.current.as_ref().is_some_and(|segment| segment.base_offset == base_offset) {
            return Ok(());
        }
        self.close_segment()?;

        let stem = format!("{}/{:020}", self.dir, base_offset.0);
        // Without an index file Kafka would recover the segment twice: once because the index is missing, and once
        // with the rest of the log.
        self.target.create_file(&format!("{stem}.index"))?;
        let file = self.target.create_file(&format!("{stem}.log"))?;
        self.current = Some(OpenSegment { base_offset, file, written_bytes: 0 });
        Ok(())
    }

    /// Appends a batch to the segment that begins at `segment_base`.
    pub fn append(&mut self, segment_base: Offset, batch: &Batch<'_>) -> io::Result<()> {
        self.roll_to(segment_base)?;
        self.buffer.extend_from_slice(&batch.header.to_bytes());
        self.buffer.extend_from_slice(&batch.payload);
        if self.buffer.len() >= WRITE_BUFFER_BYTES {
            self.write_buffer()?;
        }
        Ok(())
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
