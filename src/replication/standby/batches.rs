//! Examines the batches of a chunk.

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
