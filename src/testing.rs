//! What the unit tests share.

use proptest::test_runner::{Config, RngSeed};

use crate::settings::{CleanerSettings, Settings, Sources, TopicSettings};

/// Property tests play the same cases on every run. `PROPTEST_CASES` and `PROPTEST_RNG_SEED` ask for others.
pub fn seeded(cases: u32) -> Config {
    let fixed = Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    proptest::test_runner::contextualize_config(fixed)
}

pub fn cleaner_settings(map_bytes: usize) -> CleanerSettings {
    CleanerSettings { map_bytes, ..Settings::load(&Sources::default()).unwrap().cleaner }
}

pub fn topic_settings(overrides: &[(&str, &str)]) -> TopicSettings {
    let overrides = overrides.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
    Settings::load(&Sources::default()).unwrap().topic(&overrides).unwrap()
}
