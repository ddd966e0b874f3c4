//! Entry points for the benchmarks and the fuzzers. Any release may change them.

use std::time::Instant;

pub use crate::api::reencode_request;
use crate::metrics::{CompletedRequest, RequestMetrics};
use crate::protocol::messages::produce::ProduceRequest;
use crate::protocol::{ErrorCode, Message, Reader, RequestHeader};
use crate::record::{Compression, ValidationRules, WorkClass, now_ms, validate_batch};
use crate::settings::{Settings, Sources, TopicOverrides, TopicSettings};

/// Decodes a Produce request, given without its size, and returns how many partitions it writes to.
pub fn decode_produce(frame: bytes::Bytes) -> Option<usize> {
    let mut reader = Reader::new(frame);
    let header = RequestHeader::read(&mut reader).ok()?;
    let request: ProduceRequest = header.body(reader).ok()?;
    Some(request.topic_data.iter().map(|topic| topic.partition_data.len()).sum())
}

/// Validates record batches as Produce does, for a topic with the default settings.
pub struct BatchChecker {
    topic: TopicSettings,
}

impl BatchChecker {
    pub fn new() -> Result<Self, Box<dyn std::error::Error>> {
        let settings = Settings::load(&Sources::default())?;
        Ok(Self { topic: settings.resolve_topic(&TopicOverrides::new())? })
    }

    /// Returns the number of records in the batch, or why the batch is refused.
    pub fn check(&self, batch: &[u8]) -> Result<i32, String> {
        let rules = ValidationRules { topic: &self.topic, now_ms: now_ms() };
        match validate_batch(batch, &rules, WorkClass::Large) {
            Ok(validated) => Ok(validated.batch.header.record_count),
            Err(error) => Err(error.to_string()),
        }
    }

    /// Compresses encoded records into a batch's payload. The result is empty if no codec has this id.
    pub fn compress(&self, codec_id: u8, records: &[u8]) -> Vec<u8> {
        let Some(codec) = Compression::from_id(codec_id.into()) else { return Vec::new() };
        codec.compress(records.into(), &self.topic).unwrap_or_default()
    }
}

/// Does the work that setting `http.listener` adds to each request: it reads the clock and updates the metrics.
pub struct RequestCounter {
    metrics: RequestMetrics,
    created: Instant,
}

impl Default for RequestCounter {
    fn default() -> Self {
        Self { metrics: RequestMetrics::default(), created: Instant::now() }
    }
}

impl RequestCounter {
    /// Counts one small Produce request that succeeded.
    pub fn observe(&self) {
        self.metrics.observe(&CompletedRequest {
            api_key: ProduceRequest::KEY,
            received_bytes: 200,
            sent_bytes: 60,
            error: ErrorCode::NONE,
            duration: self.created.elapsed(),
        });
    }
}
