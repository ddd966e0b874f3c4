//! Validates fetched batches and appends them unchanged. Only messages of formats 0 and 1 are converted first.

use std::sync::Arc;

use bytes::Bytes;

use crate::broker::Broker;
use crate::log::{Log, LogError};
use crate::memory::DecompressionMemory;
use crate::protocol::Offset;
use crate::record::{
    Batch, BatchError, BatchHeader, HEADER_BYTES, WorkClass, convert_legacy_messages, has_every_offset,
    run_within_budget, starts_with_legacy_message,
};
use crate::topics::Topic;

/// No partition holds this many records, so a source that is further ahead has sent a corrupt offset.
const MAX_PLAUSIBLE_LAG: i64 = 1 << 46;
/// The conversion of one partition's messages ends once it has made this many bytes. The rest is fetched again.
const MAX_CONVERTED_BYTES: usize = 4 << 20;

#[derive(Debug, thiserror::Error)]
pub(super) enum CopyError {
    #[error("a batch begins before the copy's end")]
    Overlap,
    #[error("a batch's offset or leader epoch is past the source's")]
    AheadOfSource,
    /// The source now begins at this offset, and the copy has only records from before it.
    #[error("the source has deleted the records before offset {0}")]
    BehindLogStart(Offset),
    #[error("the source has compacted records that were not copied")]
    BehindCompaction,
    #[error(transparent)]
    Batch(#[from] BatchError),
    #[error(transparent)]
    Log(#[from] LogError),
}

/// One partition's part of a fetch response.
pub(super) struct FetchedRecords {
    pub bytes: Bytes,
    /// The source's log start offset, if the fetch began there because that is past the end of the copy.
    pub resume_offset: Option<Offset>,
    pub log_start_offset: Offset,
    pub high_watermark: Offset,
}

/// Replaces the old messages with which `fetched` starts by batches, and drops what follows them. Records that start
/// with a batch stay as they are.
pub(super) async fn convert_legacy_records(
    broker: &Broker,
    topic: &Topic,
    fetched: &mut FetchedRecords,
) -> Result<(), BatchError> {
    if starts_with_legacy_message(&fetched.bytes) {
        let memory = DecompressionMemory { budget: &broker.clients.memory, may_wait: false };
        let convert = |class| convert_leading_messages(topic, fetched, class);
        fetched.bytes = run_within_budget(&broker.pools.compute, memory, convert).await?.into();
    }
    Ok(())
}

fn convert_leading_messages(topic: &Topic, fetched: &FetchedRecords, class: WorkClass) -> Result<Vec<u8>, BatchError> {
    let mut rest = &fetched.bytes[..];
    let mut batches = Vec::new();
    while starts_with_legacy_message(rest) && batches.len() < MAX_CONVERTED_BYTES {
        let converted = match convert_legacy_messages(rest, fetched.high_watermark, &topic.settings, class) {
            Ok(Some(converted)) => converted,
            Err(error) if batches.is_empty() => return Err(error),
            // The next fetch begins with the message that is invalid, large or cut off.
            Ok(None) | Err(_) => break,
        };
        batches.extend_from_slice(&converted.batch.header.to_bytes());
        batches.extend_from_slice(&converted.batch.payload);
        rest = &rest[converted.legacy_bytes..];
    }
    Ok(batches)
}

/// Appends the fetched batches. Unless `allows_gaps` is set, it refuses batches of which compaction has removed
/// something. This blocks on the disk.
pub(super) fn append(
    broker: &Broker,
    topic: &Topic,
    log: &Arc<Log>,
    fetched: &FetchedRecords,
    allows_gaps: impl FnOnce() -> bool,
) -> Result<(), CopyError> {
    let copy_end = log.end_offset_and_epoch().offset;
    if fetched.high_watermark - copy_end > MAX_PLAUSIBLE_LAG {
        return Err(CopyError::AheadOfSource);
    }

    // The batches before an invalid one are appended all the same.
    let mut batches = Vec::new();
    let validation = collect_valid_batches(broker, topic, fetched, &mut batches);
    let first_offset = batches.first().map(|batch| batch.header.base_offset);

    // The source's log start offset may lie inside its first batch, which is copied whole. So the copy can only be
    // positioned once that batch has come, or if the source has none.
    let source_start = match (first_offset, fetched.resume_offset) {
        (Some(first_offset), _) => first_offset.min(fetched.log_start_offset),
        (None, Some(resume_offset)) if resume_offset >= fetched.high_watermark => resume_offset,
        (None, _) => return validation,
    };
    if first_offset.is_some_and(|first_offset| first_offset < copy_end) {
        let has_only_deleted_records = copy_end > Offset(0) && copy_end <= fetched.log_start_offset;
        return Err(if has_only_deleted_records { CopyError::BehindLogStart(copy_end) } else { CopyError::Overlap });
    }
    if source_start > copy_end {
        if copy_end > Offset(0) {
            return Err(CopyError::BehindLogStart(source_start));
        }
        log.fill_gap_to(source_start)?;
    }

    if let Some(last) = batches.last()
        && !has_every_offset(&batches, copy_end.max(source_start)..last.header.next_offset())
        && !allows_gaps()
    {
        return Err(CopyError::BehindCompaction);
    }
    log.append_as_follower(&batches, &fetched.bytes)?;
    validation
}

/// Adds the fetched batches up to the source's high watermark to `valid_batches`, and stops with an error at the first
/// invalid one. Their producer ids are kept from being given out by this broker.
fn collect_valid_batches<'a>(
    broker: &Broker,
    topic: &Topic,
    fetched: &'a FetchedRecords,
    valid_batches: &mut Vec<Batch<'a>>,
) -> Result<(), CopyError> {
    let mut bytes = &fetched.bytes[..];
    let mut next_offset = Offset(0);
    // Kafka fills a response up to its size limit, so the last batch may be incomplete. An old message that follows a
    // batch is converted when the next fetch begins with it.
    while !starts_with_legacy_message(bytes) && starts_with_whole_batch(bytes)? {
        let batch = Batch::parse(bytes)?;
        let header = batch.header;
        if header.base_offset < next_offset {
            return Err(CopyError::Overlap);
        }
        if header.last_offset_delta < 0 {
            return Err(BatchError::Corrupt("its last offset is before its first").into());
        }
        // Kafka notes its high watermark before it reads, and may read up to a later one. Such a batch is left to the
        // next fetch.
        if header.base_offset >= fetched.high_watermark || header.next_offset() > fetched.high_watermark {
            break;
        }
        if header.leader_epoch > topic.leader_epoch {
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
