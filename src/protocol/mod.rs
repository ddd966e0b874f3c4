//! Kafka's wire format, in both directions: messages, their headers and the types in them.
//!
//! Decoding never trusts a length: each is checked against the bytes left, and each array is charged to a budget.
//! Encoding drops the fields that a version lacks, so callers fill a message once for all versions.

mod error_code;
mod header;
mod ids;
#[rustfmt::skip]
pub mod messages;
mod reader;
pub mod schema;
#[cfg(test)]
mod vectors;
mod wire;
mod writer;

pub use bytes_utils::Str;
pub use error_code::ErrorCode;
pub use header::{RequestHeader, read_response, response_frame};
pub use ids::{
    LeaderEpoch, Offset, OffsetAndEpoch, ProducerId, ProducerIdAndEpoch, TopicIdPartition, TopicPartition, Uuid,
    new_id, uuid_text,
};
pub use reader::{DecodeError, Reader};
pub use wire::{Message, Records};
pub use writer::{Chunk, Frame};

/// Returns a copy of a decoded string that does not hold on to its frame.
pub fn owned(text: &str) -> Str {
    text.to_owned().into()
}
