//! Helpers that the unit tests of several modules share.

use proptest::test_runner::{Config, RngSeed};

use crate::settings::{CleanerSettings, Settings, Sources, TopicSettings};

/// Returns the configuration of a property test that tries the same cases on every run. The environment variables
/// `PROPTEST_CASES` and `PROPTEST_RNG_SEED` ask for others.
pub fn seeded(cases: u32) -> Config {
    let fixed = Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    proptest::test_runner::contextualize_config(fixed)
}

/// Returns the cleaner's default settings, with an offset map of this size.
pub fn cleaner_settings(map_bytes: usize) -> CleanerSettings {
    CleanerSettings { offset_map_bytes: map_bytes, ..default_settings().cleaner }
}

/// Returns the settings of a topic with these overrides, which are given as names and values.
pub fn topic_settings(overrides: &[(&str, &str)]) -> TopicSettings {
    let overrides = overrides.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
    default_settings().resolve_topic(&overrides).unwrap()
}

fn default_settings() -> Settings {
    Settings::load(&Sources::default()).unwrap()
}
