//! Decides whether a client's batch may be appended to a topic, and in what form.
//!
//! Every consumer can read a batch that passes, and its header agrees with its records. The log relies on the header
//! for offsets and timestamps.

use super::gate::{DecompressionBudget, MAX_INLINE_BYTES};
use super::{Batch, BatchError, BatchHeader, Compression, NO_TIMESTAMP, RecordError, WorkClass};
use crate::protocol::Offset;
use crate::settings::{CompressionType, TopicSettings};

/// A response lists at most this many record errors.
pub const MAX_RECORD_ERRORS: usize = 1000;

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
/// A batch that outgrows `class` fails with `WouldBlock`. On a worker thread, so does one that has to be recompressed.
pub fn validate_batch<'a>(
    bytes: &'a [u8],
    rules: &ValidationRules<'_>,
    class: WorkClass,
) -> Result<ValidatedBatch<'a>, BatchError> {
    let topic = rules.topic;
    let header = BatchHeader::parse(bytes)?;
    validate_header(&header, bytes.len())?;
    validate_size(&header, topic)?;

    let recompress_to = target_codec(topic).filter(|target| header.codec() != Ok(*target));
    if class == WorkClass::Inline && (recompress_to.is_some() || bytes.len() > MAX_INLINE_BYTES) {
        return Err(BatchError::WouldBlock);
    }

    let mut batch = Batch::parse(bytes)?;
    let records = validate_records(&batch, rules, class)?;

    let stored_header = header_to_store(header, records.max_timestamp, rules);
    if let Some(codec) = recompress_to {
        batch = batch.recompress(stored_header, codec, records.decompressed_bytes, topic, class)?;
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

fn validate_records(
    batch: &Batch<'_>,
    rules: &ValidationRules<'_>,
    class: WorkClass,
) -> Result<RecordsSummary, BatchError> {
    let topic = rules.topic;
    let allowed = allowed_timestamps(rules);
    // Measuring each record takes time, and is needless where the limit on the whole batch is the lower one.
    let is_compressed = batch.header.codec() != Ok(Compression::None);
    let max_record_bytes = topic.max_decompressed_record_bytes;
    let checks_record_size = is_compressed && (class != WorkClass::Inline || max_record_bytes < MAX_INLINE_BYTES);

    let mut expected_offset_delta: i32 = 0;
    let mut max_timestamp = NO_TIMESTAMP;
    let mut record_errors = Vec::new();
    let mut records = batch.records_within(DecompressionBudget::for_produced_batch(class, topic))?;
    while let Some(record) = records.next_record()? {
        let index = record.head.offset_delta;
        if index != expected_offset_delta {
            return Err(BatchError::Invalid("its records' offsets do not count up from 0"));
        }
        if checks_record_size && record.size() > max_record_bytes {
            return Err(BatchError::Invalid("a record inflates to more than max.decompressed.message.bytes"));
        }

        let timestamp = batch.header.base_timestamp.wrapping_add(record.head.timestamp_delta);
        let lacks_required_key = topic.compact && record.head.key.is_none();
        let is_out_of_range = !(allowed.earliest..=allowed.latest).contains(&timestamp) && timestamp != NO_TIMESTAMP;
        if (lacks_required_key || is_out_of_range) && record_errors.len() < MAX_RECORD_ERRORS {
            let error =
                if lacks_required_key { missing_key_error(index) } else { timestamp_error(index, timestamp, allowed) };
            record_errors.push(error);
        }

        expected_offset_delta = expected_offset_delta.wrapping_add(1);
        max_timestamp = max_timestamp.max(timestamp);
    }

    if !record_errors.is_empty() {
        return Err(BatchError::InvalidRecords(record_errors));
    }
    Ok(RecordsSummary { max_timestamp, decompressed_bytes: records.decompressed_bytes() })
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
fn missing_key_error(index: i32) -> RecordError {
    let reason = "Compacted topic cannot accept message without key".to_owned();
    RecordError { index, setting: "cleanup.policy", is_invalid_timestamp: false, reason }
}

#[cold]
fn timestamp_error(index: i32, timestamp: i64, allowed: TimestampRange) -> RecordError {
    let TimestampRange { earliest, latest } = allowed;
    let reason = format!(
        "Timestamp {timestamp} of message with offset {index} is out of range. \
         The timestamp should be within [{earliest}, {latest}]"
    );
    let setting =
        if timestamp < earliest { "message.timestamp.before.max.ms" } else { "message.timestamp.after.max.ms" };
    RecordError { index, setting, is_invalid_timestamp: true, reason }
}
