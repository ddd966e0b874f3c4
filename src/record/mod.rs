//! Record batches in Kafka's format (magic 2): viewing, checking, compressing and building them.
//!
//! A batch is read where it lies. Its records are visited as borrowed views and never collected.

mod batch;
mod builder;
mod check;
mod compress;
mod header;
mod inflate;
mod marker;
#[cfg(test)]
mod tests;
mod view;

pub use batch::Batch;
pub use builder::{BatchBuilder, KeyValue};
pub use check::{MAX_BLAMED, ValidationRules, validate_batch};
pub use compress::Compression;
pub use header::{BatchHeader, CRC_START, HEADER_BYTES, NO_TIMESTAMP};
pub use marker::{TxnMarker, TxnResult};
pub use view::Record;

use crate::blocking::WouldBlock;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    /// Bytes were changed on the way, so sending them again may help.
    #[error("the record batch is corrupt: {0}")]
    Corrupt(&'static str),
    #[error("the record batch is invalid: {0}")]
    Invalid(&'static str),
    #[error("the record batch has {size} bytes, and max.message.bytes is {limit}")]
    TooLarge { size: usize, limit: usize },
    #[error("the record batch inflates to more than {limit} bytes")]
    InflatesTooFar { limit: usize },
    #[error("the record batch has {size} bytes, and segment.bytes is {limit}")]
    LargerThanSegment { size: usize, limit: usize },
    #[error("records were refused; the first: {}", .0.first().map_or("", |blame| &blame.reason))]
    Refused(Vec<RecordError>),
    #[error("too much work for a worker thread")]
    WouldBlock,
}

impl WouldBlock for BatchError {
    fn would_block(&self) -> bool {
        *self == Self::WouldBlock
    }
}

/// A well-formed record that the topic does not take.
#[derive(Debug, PartialEq, Eq)]
pub struct RecordError {
    pub index: i32,
    pub for_timestamp: bool,
    pub reason: String,
}

/// The wall clock in Kafka's unit.
pub fn now_ms() -> i64 {
    to_ms(std::time::SystemTime::now())
}

pub fn to_ms(time: std::time::SystemTime) -> i64 {
    time.duration_since(std::time::UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64)
}
