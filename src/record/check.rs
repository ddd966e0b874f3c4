//! Decides whether a client's batch may enter a topic, and in what form.
//!
//! Whatever passes here can be read by every consumer, and its header is true: the log trusts it for offsets and time.

use parking_lot::Mutex;

use super::view::Record;
use super::{Batch, BatchBuilder, BatchError, BatchHeader, Compression, NO_TIMESTAMP, RecordError};
use crate::blocking::Blocking;
use crate::protocol::Offset;
use crate::settings::{CompressionType, TopicSettings};

/// What a batch may inflate to, unless sixteen times `max.message.bytes` is more.
const MAX_INFLATED_BYTES: usize = 64 << 20;
/// A worker handles this much of one batch, which takes it a few milliseconds at most.
const WORKER_BYTES: usize = 2 << 20;
/// Batches that inflate to more take turns, so that their memory does not grow with the number of cores.
const SHARED_BYTES: usize = 4 << 20;
static LARGE: Mutex<()> = Mutex::new(());
/// A reply names this many of the records that were refused.
pub const MAX_BLAMED: usize = 1000;

pub struct ValidationRules<'a> {
    pub topic: &'a TopicSettings,
    pub now_ms: i64,
}

pub struct ValidatedBatch<'a> {
    pub batch: Batch<'a>,
    /// A measure of the work that checking took.
    pub inflated_bytes: usize,
}

/// Checks the records of one partition of a Produce request, which must be exactly one batch.
pub fn validate_batch<'a>(
    bytes: &'a [u8],
    rules: &ValidationRules<'_>,
    on: Blocking,
) -> Result<ValidatedBatch<'a>, BatchError> {
    let (topic, header) = (rules.topic, BatchHeader::parse(bytes)?);
    check_header(&header, bytes.len())?;
    check_size(&header, topic)?;
    let recompress = target_codec(topic).filter(|target| header.codec() != Ok(*target));
    if on == Blocking::Forbidden && (recompress.is_some() || bytes.len() > WORKER_BYTES) {
        return Err(BatchError::WouldBlock);
    }
    let mut batch = Batch::parse(bytes)?;
    let _turn;
    let (max_timestamp, inflated_bytes) =
        match check_records(&batch, rules, if on == Blocking::Forbidden { WORKER_BYTES } else { SHARED_BYTES }) {
            Err(BatchError::InflatesTooFar { .. }) if on == Blocking::Forbidden => return Err(BatchError::WouldBlock),
            Err(BatchError::InflatesTooFar { .. }) => {
                _turn = LARGE.lock();
                // Compressing anew takes a copy of all records.
                let limit = if recompress.is_some() { MAX_INFLATED_BYTES / 2 } else { MAX_INFLATED_BYTES };
                check_records(&batch, rules, limit.max(topic.max_message_bytes.saturating_mul(16)))?
            }
            checked => checked?,
        };

    // Sarama leaves the maximum unset, and these two flags are the broker's to set.
    let attributes = header.attributes & !(BatchHeader::DELETE_HORIZON | BatchHeader::LOG_APPEND_TIME);
    let mut wanted = BatchHeader { max_timestamp, attributes, ..header };
    if topic.log_append_time {
        wanted = BatchHeader {
            max_timestamp: rules.now_ms,
            attributes: wanted.attributes | BatchHeader::LOG_APPEND_TIME,
            ..wanted
        };
    }
    if let Some(codec) = recompress {
        let mut builder = BatchBuilder::like(wanted);
        batch.for_each(|record| builder.copy(record))?;
        batch = builder.compress(codec, topic)?;
        check_size(&batch.header, topic)?;
    } else if wanted != header {
        batch = Batch::sealed(wanted, batch.payload);
    }
    Ok(ValidatedBatch { batch, inflated_bytes })
}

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

fn check_size(header: &BatchHeader, topic: &TopicSettings) -> Result<(), BatchError> {
    match header.size as usize {
        size if size > topic.max_message_bytes => Err(BatchError::TooLarge { size, limit: topic.max_message_bytes }),
        size if header.size > topic.segment_bytes => {
            Err(BatchError::LargerThanSegment { size, limit: topic.segment_bytes as usize })
        }
        _ => Ok(()),
    }
}

fn check_header(header: &BatchHeader, sent_bytes: usize) -> Result<(), BatchError> {
    let fault = if header.size as usize > sent_bytes {
        "it is cut short"
    } else if (header.size as usize) < sent_bytes {
        "a partition takes exactly one batch in a request"
    } else if header.base_offset != Offset(0) {
        "its base offset is not 0"
    } else if header.count <= 0 || header.last_offset_delta != header.count - 1 {
        "its count of records and its range of offsets disagree, or are empty"
    } else if header.has(BatchHeader::CONTROL) {
        "clients may not write control records"
    } else if header.has_producer() && header.base_sequence < 0 {
        "it has a producer id and a negative sequence number"
    } else {
        return Ok(());
    };
    Err(BatchError::Invalid(fault))
}

/// Gives the largest timestamp and the inflated size.
fn check_records(batch: &Batch<'_>, rules: &ValidationRules<'_>, limit: usize) -> Result<(i64, usize), BatchError> {
    let topic = rules.topic;
    let (earliest, latest) = match topic.log_append_time {
        true => (i64::MIN, i64::MAX),
        false => (
            rules.now_ms.saturating_sub(topic.timestamp_before_max_ms),
            rules.now_ms.saturating_add(topic.timestamp_after_max_ms),
        ),
    };
    let record_limit = Some(topic.max_inflated_record_bytes)
        .filter(|bytes| *bytes < limit && batch.header.codec() != Ok(Compression::None));
    let (mut index, mut max_timestamp, mut blamed) = (0, NO_TIMESTAMP, Vec::new());
    let size = batch.walk(limit, |record| {
        if record.offset_delta != index {
            return Err(BatchError::Invalid("its records' offsets do not count up from 0"));
        }
        if record_limit.is_some_and(|bytes| record.size() > bytes) {
            return Err(BatchError::Invalid("a record inflates to more than max.decompressed.message.bytes"));
        }
        let timestamp = batch.header.base_timestamp.wrapping_add(record.timestamp_delta);
        let keyless = topic.compact && record.key.is_none();
        let untimely = !(earliest..=latest).contains(&timestamp) && timestamp != NO_TIMESTAMP;
        if (keyless || untimely) && blamed.len() < MAX_BLAMED {
            blamed.push(blame(&record, keyless, timestamp, (earliest, latest)));
        }
        (index, max_timestamp) = (index.wrapping_add(1), max_timestamp.max(timestamp));
        Ok(())
    })?;
    if blamed.is_empty() { Ok((max_timestamp, size)) } else { Err(BatchError::Refused(blamed)) }
}

#[cold]
fn blame(record: &Record<'_>, keyless: bool, timestamp: i64, (earliest, latest): (i64, i64)) -> RecordError {
    let index = record.offset_delta;
    let reason = match keyless {
        true => "Compacted topic cannot accept message without key".to_owned(),
        false => format!(
            "Timestamp {timestamp} of message with offset {index} is out of range. \
             The timestamp should be within [{earliest}, {latest}]"
        ),
    };
    RecordError { index, for_timestamp: !keyless, reason }
}
