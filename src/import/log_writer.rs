//! Writes the `.log` files of one log in the data directory. Recovery makes all other files from them.

use std::io;
use std::path::PathBuf;

use super::ImportError;
use crate::disk::{Disk, File};
use crate::log::{MAX_SEGMENT_BYTES, MAX_SEGMENT_OFFSETS, log_path};
use crate::protocol::{LeaderEpoch, Offset};
use crate::record::{Batch, BatchBuilder, BatchHeader, KeyValue, now_ms};

/// The buffer is written out once it holds this much.
const WRITE_BUFFER_BYTES: usize = 1 << 20;
const RECORDS_PER_BATCH: usize = 100;

struct OpenSegment {
    base_offset: Offset,
    file: File,
    /// The size includes the batches in the buffer.
    size: u64,
}

pub(super) struct LogWriter<'a> {
    disk: &'a Disk,
    dir: PathBuf,
    current: Option<OpenSegment>,
    /// The batches of the current segment that are not written yet.
    buffer: Vec<u8>,
    /// The offset after the last batch, or else the offset at which the log begins.
    end_offset: Offset,
    last_leader_epoch: LeaderEpoch,
    /// Whether some offsets are in no batch, as after a compaction.
    pub has_gaps: bool,
}

impl<'a> LogWriter<'a> {
    /// Creates the directory of a log whose first segment is to begin at `base_offset`.
    pub fn new(disk: &'a Disk, dir: PathBuf, base_offset: Offset) -> Result<Self, ImportError> {
        if disk.exists(&dir)? {
            return Err(ImportError::NameCollision(dir));
        }
        disk.create_dir(&dir)?;
        Ok(Self {
            disk,
            dir,
            current: None,
            buffer: Vec::new(),
            end_offset: base_offset,
            last_leader_epoch: LeaderEpoch::NONE,
            has_gaps: false,
        })
    }

    /// Appends a batch that Kafka had in the segment at `segment_base`. Segments without batches are left out.
    pub fn append(&mut self, segment_base: Offset, batch: &Batch<'_>) -> io::Result<()> {
        let header = &batch.header;
        match &self.current {
            // The first segment's name is the log start offset, which must not move.
            None => self.roll(self.end_offset)?,
            Some(segment) if segment_base > segment.base_offset && segment_base >= self.end_offset => {
                self.roll(segment_base)?;
            }
            Some(_) => {}
        }
        // Converting old message formats can make a segment grow.
        if self.current.as_ref().is_some_and(|segment| !segment.has_room_for(header)) {
            self.roll(header.base_offset)?;
        }

        self.has_gaps |= header.base_offset > self.end_offset;
        self.end_offset = header.next_offset();
        self.last_leader_epoch = header.leader_epoch;
        if let Some(segment) = &mut self.current {
            segment.size += u64::from(header.size);
        }

        self.buffer.extend_from_slice(&header.to_bytes());
        self.buffer.extend_from_slice(&batch.payload);
        if self.buffer.len() >= WRITE_BUFFER_BYTES {
            self.write_buffer()?;
        }
        Ok(())
    }

    /// Appends new records at the next offsets.
    pub fn append_records(&mut self, records: &[KeyValue], leader_epoch: LeaderEpoch) -> io::Result<()> {
        for chunk in records.chunks(RECORDS_PER_BATCH) {
            let mut batch = BatchBuilder::with_records(chunk, now_ms()).finish();
            batch.header.base_offset = self.end_offset;
            batch.header.leader_epoch = leader_epoch;
            self.append(Offset(0), &batch)?;
        }
        Ok(())
    }

    /// Makes the log end at `end_offset`, which may lie past its last batch.
    pub fn extend_to(&mut self, end_offset: Offset) -> io::Result<()> {
        // Consumers get past a gap only if a batch follows it, so the last offset gets an empty batch.
        if self.end_offset < end_offset {
            let base_offset = end_offset.previous();
            let header = BatchHeader { base_offset, leader_epoch: self.last_leader_epoch, ..BatchHeader::EMPTY };
            self.append(Offset(0), &Batch::from_parts(header, Vec::new().into()))?;
        }

        // Recovery believes a batch after a gap only if something follows it. A log without batches has only a
        // segment's name to tell where it ends.
        if self.has_gaps || (self.current.is_none() && end_offset > Offset(0)) {
            self.roll(end_offset)?;
        }
        Ok(())
    }

    /// Makes all that was appended durable.
    pub fn close(&mut self) -> io::Result<()> {
        if self.current.is_none() {
            // A log gets its directory with its first record.
            return self.disk.remove_empty_dir(&self.dir);
        }
        self.close_segment()?;
        self.disk.sync_dir(&self.dir)
    }

    fn roll(&mut self, base_offset: Offset) -> io::Result<()> {
        self.close_segment()?;
        let file = self.disk.open_or_create(&log_path(&self.dir, base_offset))?;
        self.current = Some(OpenSegment { base_offset, file, size: 0 });
        Ok(())
    }

    fn close_segment(&mut self) -> io::Result<()> {
        self.write_buffer()?;
        match self.current.take() {
            Some(segment) => segment.file.sync(),
            None => Ok(()),
        }
    }

    fn write_buffer(&mut self) -> io::Result<()> {
        if let Some(segment) = &self.current {
            segment.file.write_at([&self.buffer], segment.size - self.buffer.len() as u64)?;
            self.buffer.clear();
        }
        Ok(())
    }
}

impl OpenSegment {
    fn has_room_for(&self, header: &BatchHeader) -> bool {
        let fits_bytes = self.size + u64::from(header.size) <= MAX_SEGMENT_BYTES.into();
        let fits_offsets = header.next_offset() - self.base_offset <= MAX_SEGMENT_OFFSETS;
        fits_bytes && fits_offsets
    }
}
