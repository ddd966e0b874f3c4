//! Record batches in Kafka's format (magic 2): reading, validating, compressing and building them.
//!
//! A batch is read in place. Its records are visited as borrowed views and are never collected.

mod batch;
mod builder;
mod compress;
mod decompress;
mod excerpt;
mod gate;
mod header;
mod legacy;
mod lz4_frame;
mod marker;
mod reader;
mod rewrite;
#[cfg(test)]
mod tests;
mod validate;
mod varint;
mod view;

use std::time::{SystemTime, UNIX_EPOCH};

pub use batch::{Batch, has_every_offset};
pub use builder::{BatchBuilder, KeyValue};
pub use compress::Compression;
pub use excerpt::RecordExcerpt;
pub use gate::{WorkClass, run_within_budget};
pub use header::{BatchHeader, CRC_START, HEADER_BYTES, NO_TIMESTAMP};
pub use legacy::{convert_legacy_messages, starts_with_legacy_message};
pub use marker::{TxnMarker, TxnResult};
pub use rewrite::RecordPositions;
pub use validate::{MAX_RECORD_ERRORS, ValidationRules, validate_batch};
pub use view::Record;

use crate::blocking::WouldBlock;

/// Why a batch cannot be read, or may not be appended to a topic.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    /// Bytes were changed on the way, so sending the batch again may help.
    #[error("the record batch is corrupt: {0}")]
    Corrupt(&'static str),
    /// The batch was built wrongly, so sending it again does not help.
    #[error("the record batch is invalid: {0}")]
    Invalid(&'static str),
    #[error("the record batch has {size} bytes, and the topic's max.message.bytes (message.max.bytes) is {limit}")]
    TooLarge { size: usize, limit: usize },
    #[error(transparent)]
    DecompressedTooLarge(#[from] ExceededLimit),
    #[error("the record batch has {size} bytes, and segment.bytes is {limit}")]
    LargerThanSegment { size: usize, limit: usize },
    /// The batch is well-formed, but the topic's settings do not allow some of its records.
    #[error("records were refused; the first: {}", .0.first().map_or("", |error| &error.reason))]
    InvalidRecords(Vec<RecordError>),
    /// The work has to be repeated in the next `WorkClass`.
    #[error("too much work for this thread")]
    WouldBlock,
}

/// A limit that shows only when a batch is decompressed. Each holds the limit in bytes.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ExceededLimit {
    #[error("the record batch decompresses to more than max.decompressed.batch.bytes, which is {0}")]
    Records(usize),
    #[error(
        "the record batch fills more than {0} bytes of its zstd window; lower the producer's compression level or \
         batch size, or raise the topic's max.message.bytes to 9 MB"
    )]
    Window(usize),
    #[error("in the topic's compression.type, the record batch is larger than max.message.bytes, which is {0}")]
    Recompressed(usize),
    #[error(
        "a record batch would grow to more than {0} bytes when it is compressed again; raise the topic's \
         compression.gzip.level or compression.zstd.level"
    )]
    Compacted(usize),
}

impl WouldBlock for BatchError {
    fn would_block(&self) -> bool {
        *self == Self::WouldBlock
    }
}

/// Describes a well-formed record that the topic does not accept.
#[derive(Debug, PartialEq, Eq)]
pub struct RecordError {
    /// The record's position in its batch.
    pub index: i32,
    /// The topic setting that does not allow the record.
    pub setting: &'static str,
    /// Whether the cause is a timestamp out of range, for which Kafka has an error code of its own.
    pub is_invalid_timestamp: bool,
    pub reason: String,
}

/// Returns the wall clock in milliseconds since the Unix epoch, which is the unit of Kafka's timestamps.
pub fn now_ms() -> i64 {
    to_ms(SystemTime::now())
}

/// Converts a time to milliseconds since the Unix epoch. An earlier time becomes 0.
pub fn to_ms(time: SystemTime) -> i64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_millis() as i64)
}
