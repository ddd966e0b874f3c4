//! Record batches in Kafka's format (magic 2): reading, validating, compressing and building them.
//!
//! A batch is read in place. Its records are visited as borrowed views and are never collected.

mod batch;
mod builder;
mod compress;
mod decompress;
mod header;
mod lz4_frame;
mod marker;
#[cfg(test)]
mod tests;
mod validate;
mod varint;
mod view;

use std::time::{SystemTime, UNIX_EPOCH};

pub use batch::Batch;
pub use builder::{BatchBuilder, KeyValue};
pub use compress::Compression;
pub use header::{BatchHeader, CRC_START, HEADER_BYTES, NO_TIMESTAMP};
pub use marker::{TxnMarker, TxnResult};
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
    #[error("the record batch has {size} bytes, and max.message.bytes is {limit}")]
    TooLarge { size: usize, limit: usize },
    #[error("the record batch inflates to more than {limit} bytes")]
    DecompressedTooLarge { limit: usize },
    #[error("the record batch has {size} bytes, and segment.bytes is {limit}")]
    LargerThanSegment { size: usize, limit: usize },
    /// The batch is well-formed, but the topic's settings do not allow some of its records.
    #[error("records were refused; the first: {}", .0.first().map_or("", |error| &error.reason))]
    InvalidRecords(Vec<RecordError>),
    /// The validation has to be repeated on a blocking pool.
    #[error("too much work for a worker thread")]
    WouldBlock,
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
