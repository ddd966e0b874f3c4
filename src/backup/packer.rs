//! Reads the holes of all logs into data objects, one object at a time. This blocks on the disk.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};

use super::log_upload::LogUpload;
use super::manifest::Extent;
use crate::log::{BackupRead, CompactionHold, Log, LogAtCut, LogError, ObjectId};
use crate::protocol::{Offset, Records, TopicIdPartition};
use crate::record::{Batch, BatchHeader, has_every_offset};
use crate::remote::MAX_OBJECT_BYTES;

/// An object with less room than this counts as full.
const MIN_ROOM_BYTES: usize = 64 << 10;

/// A data object that is ready to be put.
pub struct PackedObject {
    pub id: ObjectId,
    /// The object is the first `size` bytes of this buffer, which can then be used again.
    pub buffer: Bytes,
    pub size: usize,
    pub extents: Vec<(TopicIdPartition, Extent)>,
}

/// Offsets of a log that have yet to be read.
struct Hole {
    log: Arc<Log>,
    offsets: Range<Offset>,
    /// Otherwise a log that is compacted often might never be read in one generation.
    _compaction_hold: Option<CompactionHold>,
}

pub struct Packer {
    holes: VecDeque<Hole>,
    /// Whether a log can no longer be read as it was at the cut, so that a restore point needs another cut.
    pub is_cut_overtaken: bool,
    /// Whether records were deleted after the cut, before they could be read.
    pub lacks_deleted_records: bool,
}

impl Packer {
    pub fn new(uploads: &BTreeMap<TopicIdPartition, LogUpload>, cut: &[LogAtCut]) -> Self {
        let mut holes = VecDeque::new();
        for LogAtCut { log, may_have_gaps, .. } in cut {
            let Some(upload) = uploads.get(&log.id()).filter(|upload| upload.has_changed()) else { continue };
            let log_holes = upload.holes().into_iter().map(|offsets| Hole {
                log: log.clone(),
                offsets,
                _compaction_hold: may_have_gaps.then(|| log.hold_compaction()),
            });

            // Compacted logs go first, so that their compaction does not wait for the others.
            if *may_have_gaps {
                for hole in log_holes.rev() {
                    holes.push_front(hole);
                }
            } else {
                holes.extend(log_holes);
            }
        }
        Self { holes, is_cut_overtaken: false, lacks_deleted_records: false }
    }

    pub fn is_done(&self) -> bool {
        self.holes.is_empty()
    }

    /// Reads the next holes into `buffer`, until it is full or no hole is left. The object may be empty.
    pub fn pack(
        &mut self,
        id: ObjectId,
        mut buffer: BytesMut,
        uploads: &mut BTreeMap<TopicIdPartition, LogUpload>,
    ) -> Result<PackedObject, LogError> {
        let mut size = 0;
        let mut extents = Vec::new();
        while size + MIN_ROOM_BYTES <= MAX_OBJECT_BYTES
            && let Some(mut hole) = self.holes.pop_front()
        {
            let Some(upload) = uploads.get_mut(&hole.log.id()) else { continue };
            let Some(read) = self.read(&mut hole, upload, MAX_OBJECT_BYTES - size)? else { continue };

            // Only a batch that is alone in its object may exceed the limit.
            let end = size + read.records.len();
            if end > MAX_OBJECT_BYTES && size > 0 {
                self.holes.push_front(hole);
                break;
            }
            if buffer.len() < end {
                buffer = BytesMut::zeroed(end.max(MAX_OBJECT_BYTES));
            }
            let batches = &mut buffer[size..end];
            copy_records(&read.records, batches)?;

            let Some(extent) = describe(&hole, upload, &read, batches) else {
                upload.request_fresh_upload();
                self.is_cut_overtaken = true;
                continue;
            };
            hole.offsets.start = extent.next_offset;
            extents.push((hole.log.id(), Extent { object: id, position: size as u32, ..extent }));
            size = end;
            if !hole.offsets.is_empty() {
                self.holes.push_front(hole);
            }
        }

        for (_, extent) in &mut extents {
            extent.object_size = size as u32;
        }
        Ok(PackedObject { id, buffer: buffer.freeze(), size, extents })
    }

    /// Reads from the start of the hole. Returns `None` if the log no longer has any of its offsets.
    fn read(
        &mut self,
        hole: &mut Hole,
        upload: &mut LogUpload,
        max_bytes: usize,
    ) -> Result<Option<BackupRead>, LogError> {
        while !hole.offsets.is_empty() {
            match hole.log.read_for_backup(hole.offsets.clone(), max_bytes) {
                Ok(read) => return Ok(Some(read)),
                Err(LogError::OutOfRange { start, .. }) if start > hole.offsets.start => {
                    upload.set_start_offset(start);
                    hole.offsets.start = start;
                    self.lacks_deleted_records = true;
                }
                // The metadata at the cut knows neither of the deletion nor of the remote segment.
                Err(LogError::Deleted | LogError::Remote(_)) => {
                    self.is_cut_overtaken = true;
                    break;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }
}

fn copy_records(records: &Records, buffer: &mut [u8]) -> std::io::Result<()> {
    match records {
        Records::Bytes(bytes) => buffer.copy_from_slice(bytes),
        Records::File(range) => {
            range.peek(buffer)?;
        }
    }
    Ok(())
}

/// Returns the extent for batches that were read from the start of the hole, without its place in an object. Returns
/// `None` if they do not fit the extents that the log already has.
fn describe(hole: &Hole, upload: &mut LogUpload, read: &BackupRead, batches: &[u8]) -> Option<Extent> {
    let first_offset = BatchHeader::parse(batches).map_or(hole.offsets.start, |header| header.base_offset);
    let base_offset = first_offset.min(hole.offsets.start);

    // The log start offset may lie inside a batch. Any other hole begins and ends between two batches, unless a repair has
    // joined them.
    if base_offset < hole.offsets.start && hole.offsets.start > upload.start_offset() {
        return None;
    }
    // A log that has lost a whole segment has a gap too, and a restore accepts gaps only in logs that count as compacted.
    let follows_gap = batches.is_empty() || first_offset > hole.offsets.start;
    let is_compacted = (read.may_have_gaps || follows_gap)
        && !has_every_offset(&Batch::parse_all(batches).collect::<Vec<_>>(), base_offset..read.next_offset);
    let fits =
        if is_compacted { upload.accept_compacted(read.generation) } else { read.next_offset <= hole.offsets.end };

    let next_offset = read.next_offset.min(hole.offsets.end);
    fits.then(|| Extent {
        base_offset,
        next_offset,
        last_epoch: hole.log.epoch_at(next_offset.previous()),
        starts_segment: read.starts_segment && !batches.is_empty(),
        size: batches.len() as u32,
        crc: crc32c::crc32c(batches),
        ..Extent::default()
    })
}
