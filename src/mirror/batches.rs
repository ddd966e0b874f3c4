//! Appends fetched batches as they are.

use std::ops::Range;
use std::sync::Arc;

use crate::broker::Broker;
use crate::log::{Log, LogError};
use crate::protocol::Offset;
use crate::record::{Batch, BatchError, BatchHeader, HEADER_BYTES};
use crate::topics::Topic;

/// No partition holds this many records, so a greater step is a damaged offset.
const MAX_STEP: i64 = 1 << 46;

#[derive(Debug, thiserror::Error)]
pub(super) enum CopyError {
    #[error("a batch begins before the copy's end")]
    Overlap,
    #[error("a batch's offset or leader epoch is past the source's")]
    Ahead,
    #[error(transparent)]
    Batch(#[from] BatchError),
    #[error(transparent)]
    Log(#[from] LogError),
}

/// `resumes_at` is the source's start, if that is past the copy's end. Blocks.
pub(super) fn append(
    broker: &Broker,
    topic: &Topic,
    log: &Arc<Log>,
    bytes: &[u8],
    resumes_at: Option<Offset>,
    source_end: Offset,
) -> Result<(), CopyError> {
    if source_end - log.end_offset_and_epoch().0 > MAX_STEP {
        return Err(CopyError::Ahead);
    }
    if let Some(start) = resumes_at {
        // The source's start may lie inside its first batch.
        let ((end, _), first) =
            (log.end_offset_and_epoch(), BatchHeader::parse(bytes).map_or(start, |first| first.base_offset.min(start)));
        log.skip_to(first)?;
        if end > Offset(0) && first > end {
            broker.mirror.missed.add((first - end) as u64);
            tracing::error!(
                "mirror: the source deleted offsets {end} to {} of {} before they were copied",
                first + -1,
                log.name()
            );
        }
    }
    // What comes before a faulty batch is copied all the same.
    let mut batches = Vec::new();
    let checked = check(broker, topic, bytes, log.end_offset_and_epoch().0..source_end, &mut batches);
    log.append_as_follower(&batches, bytes)?;
    checked
}

fn check<'a>(
    broker: &Broker,
    topic: &Topic,
    mut bytes: &'a [u8],
    Range { start: mut end, end: source_end }: Range<Offset>,
    sound: &mut Vec<Batch<'a>>,
) -> Result<(), CopyError> {
    // Kafka ends a fetch with as much of a batch as there is room for.
    while bytes.len() >= HEADER_BYTES && BatchHeader::parse(bytes)?.size as usize <= bytes.len() {
        let batch = Batch::parse(bytes)?;
        let header = batch.header;
        if header.base_offset < end {
            return Err(CopyError::Overlap);
        }
        if header.next_offset() > source_end || header.last_offset_delta < 0 || header.leader_epoch > topic.leader_epoch
        {
            return Err(CopyError::Ahead);
        }
        broker.avoid_producer_id(header.producer_id)?;
        sound.push(batch);
        (bytes, end) = (&bytes[header.size as usize..], header.next_offset());
    }
    Ok(())
}
