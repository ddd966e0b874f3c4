//! The log cleaner's settings as typed fields. The compaction settings that a topic can override are in `topic`.

use std::time::Duration;

use super::error::SettingsError;
use super::layers::Layers;

/// The settings of the cleaner, which compacts logs.
#[derive(Clone, Debug)]
pub struct CleanerSettings {
    /// Whether the topics of users are compacted. Internal topics are compacted in any case.
    pub enabled: bool,
    /// The pause before the cleaner looks for work again. It is never zero.
    pub backoff: Duration,
    /// The limit on the memory for the offset map, from `log.cleaner.dedupe.buffer.size`.
    pub offset_map_bytes: usize,
    /// The share of the offset map's slots that may be filled. It is more than zero.
    pub offset_map_load_factor: f64,
    /// The limit on the cleaner's reads and writes together. It is more than zero.
    pub max_bytes_per_second: f64,
}

impl CleanerSettings {
    pub(super) fn read(layers: &Layers) -> Result<Self, SettingsError> {
        Ok(Self {
            enabled: layers.value("log.cleaner.enable").is_true(),
            backoff: layers.nonzero_duration("log.cleaner.backoff.ms"),
            offset_map_bytes: layers.number("log.cleaner.dedupe.buffer.size"),
            offset_map_load_factor: read_positive_double(layers, "log.cleaner.io.buffer.load.factor")?,
            max_bytes_per_second: read_positive_double(layers, "log.cleaner.io.max.bytes.per.second")?,
        })
    }
}

fn read_positive_double(layers: &Layers, name: &'static str) -> Result<f64, SettingsError> {
    let number = layers.value(name).double();
    if number > 0.0 { Ok(number) } else { Err(layers.error(name, "must be more than 0.")) }
}
