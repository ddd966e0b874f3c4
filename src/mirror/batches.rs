//! Validates fetched batches and appends them unchanged.

use std::ops::Range;
use std::sync::Arc;

use crate::broker::Broker;
use crate::log::{Log, LogError};
use crate::protocol::Offset;
use crate::record::{Batch, BatchError, BatchHeader, HEADER_BYTES};
use crate::topics::Topic;

/// No partition holds this many records, so a source that is further ahead has sent a corrupt offset.
const MAX_PLAUSIBLE_LAG: i64 = 1 << 46;

#[derive(Debug, thiserror::Error)]
pub(super) enum CopyError {
    #[error("a batch begins before the copy's end")]
    Overlap,
    #[error("a batch's offset or leader epoch is past the source's")]
    AheadOfSource,
    #[error(transparent)]
    Batch(#[from] BatchError),
    #[error(transparent)]
    Log(#[from] LogError),
}

/// Appends the batches in `bytes`. `resume_offset` is the source's log start offset, if that is past the end of the
/// copy. This blocks on the disk.
pub(super) fn append(
    broker: &Broker,
    topic: &Topic,
    log: &Arc<Log>,
    bytes: &[u8],
    resume_offset: Option<Offset>,
    source_end: Offset,
) -> Result<(), CopyError> {
    if source_end - log_end_offset(log) > MAX_PLAUSIBLE_LAG {
        return Err(CopyError::AheadOfSource);
    }
    if let Some(source_start) = resume_offset {
        skip_deleted_offsets(broker, log, bytes, source_start)?;
    }

    // The batches before an invalid one are appended all the same.
    let mut valid_batches = Vec::new();
    let validation = collect_valid_batches(broker, topic, bytes, log_end_offset(log)..source_end, &mut valid_batches);
    log.append_as_follower(&valid_batches, bytes)?;
    validation
}

fn log_end_offset(log: &Log) -> Offset {
    log.end_offset_and_epoch().offset
}

/// Moves the end of the copy to where the source now begins, and reports the offsets in between as missed.
fn skip_deleted_offsets(broker: &Broker, log: &Arc<Log>, bytes: &[u8], source_start: Offset) -> Result<(), LogError> {
    let old_end = log_end_offset(log);
    // The source's log start offset may lie inside its first batch, and the batch is copied whole.
    let new_end = match BatchHeader::parse(bytes) {
        Ok(first_batch) => first_batch.base_offset.min(source_start),
        Err(_) => source_start,
    };
    log.skip_to(new_end)?;

    // A new copy misses nothing by starting where the source starts.
    let is_new_copy = old_end <= Offset(0);
    if !is_new_copy && new_end > old_end {
        broker.mirror.missed_offsets.add((new_end - old_end) as u64);
        let last_missed = new_end.previous();
        tracing::error!(
            "mirror: the source deleted offsets {old_end} to {last_missed} of {} before they were copied",
            log.name()
        );
    }
    Ok(())
}

/// Adds the batches in `bytes` to `valid_batches`, and stops with an error at the first invalid one. The batches must
/// be in order, and lie within `allowed_offsets`. Their producer ids are kept from being given out by this broker.
fn collect_valid_batches<'a>(
    broker: &Broker,
    topic: &Topic,
    mut bytes: &'a [u8],
    allowed_offsets: Range<Offset>,
    valid_batches: &mut Vec<Batch<'a>>,
) -> Result<(), CopyError> {
    let mut next_offset = allowed_offsets.start;
    // Kafka fills a response up to its size limit, so the last batch may be incomplete.
    while starts_with_whole_batch(bytes)? {
        let batch = Batch::parse(bytes)?;
        let header = batch.header;
        if header.base_offset < next_offset {
            return Err(CopyError::Overlap);
        }
        let has_invalid_offsets = header.next_offset() > allowed_offsets.end || header.last_offset_delta < 0;
        if has_invalid_offsets || header.leader_epoch > topic.leader_epoch {
            return Err(CopyError::AheadOfSource);
        }

        broker.avoid_producer_id(header.producer_id)?;
        valid_batches.push(batch);
        bytes = &bytes[header.size as usize..];
        next_offset = header.next_offset();
    }
    Ok(())
}

fn starts_with_whole_batch(bytes: &[u8]) -> Result<bool, BatchError> {
    Ok(bytes.len() >= HEADER_BYTES && BatchHeader::parse(bytes)?.size as usize <= bytes.len())
}
