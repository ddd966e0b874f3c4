//! Ways in for benchmarks and fuzzers. Any release may change them.

use std::time::Instant;

pub use crate::api::reencode_request;
use crate::blocking::Blocking;
use crate::metrics::{Exchange, Traffic};
use crate::protocol::messages::produce::ProduceRequest;
use crate::protocol::{ErrorCode, Reader, RequestHeader};
use crate::record::{Compression, ValidationRules, now_ms, validate_batch};
use crate::settings::{Settings, Sources, TopicOverrides, TopicSettings};

/// Decodes a Produce request, given without its size, and returns how many partitions it writes to.
pub fn decode_produce(frame: bytes::Bytes) -> Option<usize> {
    let mut reader = Reader::new(frame);
    let request: ProduceRequest = RequestHeader::read(&mut reader).ok()?.body(reader).ok()?;
    Some(request.topic_data.iter().map(|topic| topic.partition_data.len()).sum())
}

/// Checks record batches as Produce does, for a topic with the default settings.
pub struct BatchChecker(TopicSettings);

impl BatchChecker {
    pub fn new() -> Result<Self, Box<dyn std::error::Error>> {
        Ok(Self(Settings::load(&Sources::default())?.topic(&TopicOverrides::new())?))
    }

    /// The number of records in the batch, or why it is refused.
    pub fn check(&self, batch: &[u8]) -> Result<i32, String> {
        let admitted = validate_batch(batch, &ValidationRules { topic: &self.0, now_ms: now_ms() }, Blocking::Allowed);
        admitted.map(|admitted| admitted.batch.header.count).map_err(|error| error.to_string())
    }

    /// A batch's payload under the codec with this id.
    pub fn compress(&self, codec: u8, records: &[u8]) -> Vec<u8> {
        Compression::from_id(codec.into())
            .and_then(|codec| codec.compress(records.into(), &self.0).ok())
            .unwrap_or_default()
    }
}

/// What `http.listener` adds to each request: a look at the clock, and the counting.
pub struct RequestCounter(Traffic, Instant);

impl Default for RequestCounter {
    fn default() -> Self {
        Self(Traffic::default(), Instant::now())
    }
}

impl RequestCounter {
    pub fn note(&self) {
        let (time, error) = (self.1.elapsed(), ErrorCode::NONE);
        self.0.note(&Exchange { key: 0, received_bytes: 200, sent_bytes: 60, error, time });
    }
}
