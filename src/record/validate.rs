//! Decides whether a client's batch may be appended to a topic, and in what form.
//!
//! Every consumer can read a batch that passes, and its header agrees with its records. The log relies on the header
//! for offsets and timestamps.

use parking_lot::Mutex;

use super::view::Record;
use super::{Batch, BatchBuilder, BatchError, BatchHeader, Compression, NO_TIMESTAMP, RecordError};
use crate::blocking::Blocking;
use crate::protocol::Offset;
use crate::settings::{CompressionType, TopicSettings};

/// A batch may decompress to this size, or to `MAX_DECOMPRESSION_RATIO` times `max.message.bytes` if that is more.
const MAX_DECOMPRESSED_BYTES: usize = 64 << 20;
const MAX_DECOMPRESSION_RATIO: usize = 16;
/// A worker thread validates batches up to this size, which takes it a few milliseconds at most.
const MAX_BYTES_ON_WORKER: usize = 2 << 20;
/// Batches that decompress to more than this are validated one at a time, under `LARGE_BATCH_LOCK`, so that their
/// memory does not grow with the number of cores.
const LARGE_BATCH_BYTES: usize = 4 << 20;
/// A response lists at most this many record errors.
pub const MAX_RECORD_ERRORS: usize = 1000;

static LARGE_BATCH_LOCK: Mutex<()> = Mutex::new(());

/// What a batch is validated against.
pub struct ValidationRules<'a> {
    pub topic: &'a TopicSettings,
    pub now_ms: i64,
}

/// A batch in the form in which it is to be appended.
pub struct ValidatedBatch<'a> {
    pub batch: Batch<'a>,
    /// The size of the records without compression, which measures the work that the validation took.
    pub decompressed_bytes: usize,
}

/// What the validation learns from reading a batch's records.
struct RecordsSummary {
    max_timestamp: i64,
    decompressed_bytes: usize,
}

/// The timestamps that a topic accepts. Both bounds are inclusive.
#[derive(Clone, Copy)]
struct TimestampRange {
    earliest: i64,
    latest: i64,
}

/// Validates the records of one partition of a Produce request, which must be exactly one batch.
///
/// Where blocking is forbidden, a batch that is large or has to be recompressed fails with `WouldBlock`.
pub fn validate_batch<'a>(
    bytes: &'a [u8],
    rules: &ValidationRules<'_>,
    blocking: Blocking,
) -> Result<ValidatedBatch<'a>, BatchError> {
    let topic = rules.topic;
    let header = BatchHeader::parse(bytes)?;
    validate_header(&header, bytes.len())?;
    validate_size(&header, topic)?;

    let recompress_to = target_codec(topic).filter(|target| header.codec() != Ok(*target));
    let is_on_worker = blocking == Blocking::Forbidden;
    if is_on_worker && (recompress_to.is_some() || bytes.len() > MAX_BYTES_ON_WORKER) {
        return Err(BatchError::WouldBlock);
    }

    let mut batch = Batch::parse(bytes)?;
    let first_limit = if is_on_worker { MAX_BYTES_ON_WORKER } else { LARGE_BATCH_BYTES };
    // A large batch holds the lock until this function returns, so that the lock covers the recompression too.
    let _large_batch_guard;
    let records = match validate_records(&batch, rules, first_limit) {
        Err(BatchError::DecompressedTooLarge { .. }) if is_on_worker => return Err(BatchError::WouldBlock),
        Err(BatchError::DecompressedTooLarge { .. }) => {
            _large_batch_guard = LARGE_BATCH_LOCK.lock();
            validate_records(&batch, rules, max_decompressed_bytes(topic, recompress_to))?
        }
        result => result?,
    };

    let stored_header = header_to_store(header, records.max_timestamp, rules);
    if let Some(codec) = recompress_to {
        let mut builder = BatchBuilder::with_header(stored_header);
        batch.for_each_record(|record| builder.copy_record(record))?;
        batch = builder.compress(codec, topic)?;
        validate_size(&batch.header, topic)?;
    } else if stored_header != header {
        batch = Batch::from_parts(stored_header, batch.payload);
    }
    Ok(ValidatedBatch { batch, decompressed_bytes: records.decompressed_bytes })
}

/// Returns the codec in which the topic stores batches, or `None` if it keeps the producer's.
fn target_codec(topic: &TopicSettings) -> Option<Compression> {
    match topic.compression {
        CompressionType::Producer => None,
        CompressionType::Uncompressed => Some(Compression::None),
        CompressionType::Gzip => Some(Compression::Gzip),
        CompressionType::Snappy => Some(Compression::Snappy),
        CompressionType::Lz4 => Some(Compression::Lz4),
        CompressionType::Zstd => Some(Compression::Zstd),
    }
}

fn max_decompressed_bytes(topic: &TopicSettings, recompress_to: Option<Compression>) -> usize {
    // Recompressing takes a copy of all records, so it halves what fits.
    let limit = if recompress_to.is_some() { MAX_DECOMPRESSED_BYTES / 2 } else { MAX_DECOMPRESSED_BYTES };
    limit.max(topic.max_message_bytes.saturating_mul(MAX_DECOMPRESSION_RATIO))
}

/// Returns the client's header with the fields that the broker sets.
fn header_to_store(mut header: BatchHeader, max_timestamp: i64, rules: &ValidationRules<'_>) -> BatchHeader {
    // Only the broker may set these two flags.
    header.attributes &= !(BatchHeader::DELETE_HORIZON | BatchHeader::LOG_APPEND_TIME);
    if rules.topic.log_append_time {
        header.attributes |= BatchHeader::LOG_APPEND_TIME;
        header.max_timestamp = rules.now_ms;
    } else {
        // The client's value cannot be kept, because Sarama leaves it unset.
        header.max_timestamp = max_timestamp;
    }
    header
}

fn validate_size(header: &BatchHeader, topic: &TopicSettings) -> Result<(), BatchError> {
    let size = header.size as usize;
    if size > topic.max_message_bytes {
        return Err(BatchError::TooLarge { size, limit: topic.max_message_bytes });
    }
    if header.size > topic.segment_bytes {
        return Err(BatchError::LargerThanSegment { size, limit: topic.segment_bytes as usize });
    }
    Ok(())
}

fn validate_header(header: &BatchHeader, sent_bytes: usize) -> Result<(), BatchError> {
    let size = header.size as usize;
    if size > sent_bytes {
        return Err(BatchError::Invalid("it is cut short"));
    }
    if size < sent_bytes {
        return Err(BatchError::Invalid("a partition takes exactly one batch in a request"));
    }
    if header.base_offset != Offset(0) {
        return Err(BatchError::Invalid("its base offset is not 0"));
    }
    if header.record_count <= 0 || header.last_offset_delta != header.record_count - 1 {
        return Err(BatchError::Invalid("its count of records and its range of offsets disagree, or are empty"));
    }
    if header.has_flag(BatchHeader::CONTROL) {
        return Err(BatchError::Invalid("clients may not write control records"));
    }
    if header.has_producer() && header.base_sequence < 0 {
        return Err(BatchError::Invalid("it has a producer id and a negative sequence number"));
    }
    Ok(())
}

/// Validates every record, decompressing at most `limit` bytes.
fn validate_records(
    batch: &Batch<'_>,
    rules: &ValidationRules<'_>,
    limit: usize,
) -> Result<RecordsSummary, BatchError> {
    let topic = rules.topic;
    let allowed = allowed_timestamps(rules);
    // Measuring each record takes time, and is needless where the limit on the whole batch is the lower one.
    let is_compressed = batch.header.codec() != Ok(Compression::None);
    let max_record_bytes = topic.max_decompressed_record_bytes;
    let checks_record_size = is_compressed && max_record_bytes < limit;

    let mut expected_offset_delta: i32 = 0;
    let mut max_timestamp = NO_TIMESTAMP;
    let mut record_errors = Vec::new();
    let decompressed_bytes = batch.visit_records(limit, |record| {
        if record.offset_delta != expected_offset_delta {
            return Err(BatchError::Invalid("its records' offsets do not count up from 0"));
        }
        if checks_record_size && record.size() > max_record_bytes {
            return Err(BatchError::Invalid("a record inflates to more than max.decompressed.message.bytes"));
        }

        let timestamp = batch.header.base_timestamp.wrapping_add(record.timestamp_delta);
        let lacks_required_key = topic.compact && record.key.is_none();
        let is_out_of_range = !(allowed.earliest..=allowed.latest).contains(&timestamp) && timestamp != NO_TIMESTAMP;
        if (lacks_required_key || is_out_of_range) && record_errors.len() < MAX_RECORD_ERRORS {
            let error = if lacks_required_key {
                missing_key_error(&record)
            } else {
                timestamp_error(&record, timestamp, allowed)
            };
            record_errors.push(error);
        }

        expected_offset_delta = expected_offset_delta.wrapping_add(1);
        max_timestamp = max_timestamp.max(timestamp);
        Ok(())
    })?;

    if !record_errors.is_empty() {
        return Err(BatchError::InvalidRecords(record_errors));
    }
    Ok(RecordsSummary { max_timestamp, decompressed_bytes })
}

fn allowed_timestamps(rules: &ValidationRules<'_>) -> TimestampRange {
    // Consumers of such a topic never see the client's timestamps.
    if rules.topic.log_append_time {
        return TimestampRange { earliest: i64::MIN, latest: i64::MAX };
    }
    let earliest = rules.now_ms.saturating_sub(rules.topic.timestamp_before_max_ms);
    let latest = rules.now_ms.saturating_add(rules.topic.timestamp_after_max_ms);
    TimestampRange { earliest, latest }
}

#[cold]
fn missing_key_error(record: &Record<'_>) -> RecordError {
    let reason = "Compacted topic cannot accept message without key".to_owned();
    RecordError { index: record.offset_delta, is_invalid_timestamp: false, reason }
}

#[cold]
fn timestamp_error(record: &Record<'_>, timestamp: i64, allowed: TimestampRange) -> RecordError {
    let index = record.offset_delta;
    let TimestampRange { earliest, latest } = allowed;
    let reason = format!(
        "Timestamp {timestamp} of message with offset {index} is out of range. \
         The timestamp should be within [{earliest}, {latest}]"
    );
    RecordError { index, is_invalid_timestamp: true, reason }
}
