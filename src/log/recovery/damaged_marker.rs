//! Restores a transaction marker from its damaged bytes.
//!
//! A marker decides about records that are themselves intact, so its loss costs more than its own offset. It is also
//! so short that its CRC tells which byte is wrong: every possible change of one byte can be tried.

use crate::log::LogError;
use crate::log::segment::SegmentReader;
use crate::protocol::Offset;
use crate::record::{Batch, BatchHeader, CRC_START};

/// The size of a marker as a coordinator writes it.
pub const MARKER_BYTES: usize = 78;
/// The delete horizon that compaction gives a marker lengthens the timestamp delta of the marker's record.
const MAX_MARKER_BYTES: usize = MARKER_BYTES + 9;

// These are positions in a batch.
const LENGTH_START: usize = 8;
const LENGTH_END: usize = 12;
const MAGIC_POSITION: usize = 16;
const FLAGS_POSITION: usize = CRC_START + 1;

const MAGIC: u8 = 2;

/// Returns the marker that the damaged bytes from `start` to `end` began with, if at most one byte of its CRC or under
/// its CRC is wrong. The CRC does not cover the base offset, so the marker is given `base_offset`.
pub fn restore_marker(
    reader: &mut SegmentReader<'_>,
    start: u64,
    end: u64,
    base_offset: Offset,
) -> Result<Option<Batch<'static>>, LogError> {
    let available = end.saturating_sub(start).min(MAX_MARKER_BYTES as u64) as usize;
    for size in MARKER_BYTES..=available {
        if let Some(marker) = correct_one_byte(reader.bytes(start, size)?.to_vec()) {
            return Ok(Some(Batch { header: BatchHeader { base_offset, ..marker.header }, ..marker }));
        }
    }
    Ok(None)
}

/// Returns the marker of exactly this size from which `bytes` differ in at most one byte after the magic byte.
fn correct_one_byte(mut bytes: Vec<u8>) -> Option<Batch<'static>> {
    let length = (bytes.len() - LENGTH_END) as u32;
    bytes[LENGTH_START..LENGTH_END].copy_from_slice(&length.to_be_bytes());
    bytes[MAGIC_POSITION] = MAGIC;

    // If the flags are not those of a marker, they have to be the byte that is wrong.
    let is_control = i16::from(bytes[FLAGS_POSITION]) & BatchHeader::CONTROL != 0;
    let suspects = if is_control { MAGIC_POSITION + 1..bytes.len() } else { FLAGS_POSITION..FLAGS_POSITION + 1 };
    for position in suspects {
        let stored = bytes[position];
        for value in 0..=u8::MAX {
            bytes[position] = value;
            if let Ok(batch) = Batch::parse(&bytes)
                && batch.marker().is_some()
            {
                return Some(Batch { header: batch.header, payload: batch.payload.into_owned().into() });
            }
        }
        bytes[position] = stored;
    }
    None
}
