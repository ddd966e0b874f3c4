//! Examines the batches of a chunk.

use std::ops::Range;

use crate::protocol::Offset;
use crate::record::{Batch, BatchError};

/// Splits `bytes` into batches, and checks their CRCs.
pub fn parse_batches(mut bytes: &[u8]) -> Result<Vec<Batch<'_>>, BatchError> {
    let mut batches = Vec::new();
    while !bytes.is_empty() {
        let batch = Batch::parse(bytes)?;
        bytes = &bytes[batch.header.size as usize..];
        batches.push(batch);
    }
    Ok(batches)
}

/// Returns whether the batches have a record at each of these offsets and at no other, so that compaction cannot have
/// dropped anything from them.
pub fn has_every_offset(batches: &[Batch<'_>], offsets: Range<Offset>) -> bool {
    let mut next_offset = offsets.start;
    for Batch { header, .. } in batches {
        let has_all_records = i64::from(header.record_count) == header.next_offset() - header.base_offset;
        if header.base_offset != next_offset || !has_all_records {
            return false;
        }
        next_offset = header.next_offset();
    }
    next_offset == offsets.end
}
