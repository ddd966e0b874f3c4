//! Ways in for benchmarks and fuzzers. Any release may change them.

use crate::disk::On;
use crate::record::{Rules, admit, now_ms};
use crate::settings::{Settings, Sources, TopicOverrides, TopicSettings};

/// Checks record batches as Produce does, for a topic with the default settings.
pub struct BatchChecker(TopicSettings);

impl BatchChecker {
    pub fn new() -> Result<Self, Box<dyn std::error::Error>> {
        Ok(Self(Settings::load(&Sources::default())?.topic(&TopicOverrides::new())?))
    }

    /// The number of records in the batch, or why it is refused.
    pub fn check(&self, batch: &[u8]) -> Result<i32, String> {
        let admitted = admit(batch, &Rules { topic: &self.0, now_ms: now_ms() }, On::Lane);
        admitted.map(|admitted| admitted.batch.header.count).map_err(|error| error.to_string())
    }
}
