//! The broker's settings for compaction. Those that a topic can override are in `topic`.

use std::time::Duration;

use super::error::SettingsError;
use super::layers::Layers;

#[derive(Clone, Debug)]
pub struct CleanerSettings {
    pub enabled: bool,
    /// Never zero.
    pub backoff: Duration,
    pub map_bytes: usize,
    pub map_load_factor: f64,
    pub max_bytes_per_second: f64,
}

impl CleanerSettings {
    pub(super) fn read(layers: &Layers) -> Result<Self, SettingsError> {
        let positive = |name| match layers.value(name).double() {
            number if number > 0.0 => Ok(number),
            _ => Err(layers.error(name, "must be more than 0.")),
        };
        Ok(Self {
            enabled: layers.value("log.cleaner.enable").is_true(),
            backoff: Duration::from_millis(layers.value("log.cleaner.backoff.ms").unsigned().unwrap_or(0).max(1)),
            map_bytes: layers.value("log.cleaner.dedupe.buffer.size").unsigned().unwrap_or_default(),
            map_load_factor: positive("log.cleaner.io.buffer.load.factor")?,
            max_bytes_per_second: positive("log.cleaner.io.max.bytes.per.second")?,
        })
    }
}
