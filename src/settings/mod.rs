//! Settings under Kafka's own names: one table says what exists, and everything else is derived from it.
//!
//! Text goes from `input` (one reader per format) into `layers` (validated, later over earlier), and from there once
//! into the typed fields of [`Settings`] and [`TopicSettings`]. This module is given text and touches no files.

mod authorizer;
mod broker;
mod cleaner;
mod declared;
mod definition;
mod describe;
mod dynamic;
mod edit;
mod effective;
mod error;
mod group_coordinator;
mod group_overrides;
mod http;
mod input;
mod layers;
mod listeners;
mod names;
mod portable;
#[cfg(test)]
mod reference;
mod review;
mod security;
mod share;
mod table;
mod topic;
mod transactions;
mod value;

use std::ffi::OsString;

pub use authorizer::AuthorizerSettings;
pub use broker::{NetworkSettings, QuotaWindows, Settings};
pub use cleaner::CleanerSettings;
pub use declared::DeclaredTopic;
pub use describe::{Described, Source};
pub use dynamic::{ChangeError, Dynamic, Scope};
pub use edit::{Edit, Overrides};
pub use error::SettingsError;
pub use group_coordinator::{Assignor, GroupSettings, InternalTopicSettings};
pub use http::{HTTP, HttpSettings};
pub use listeners::Listener;
pub use portable::Portable;
pub use security::{
    ClientAuth, ClientLogin, ClientTls, Material, Mechanism, MirrorSettings, Password, Protection, SaslSettings,
    Secret, SecuritySettings, TlsSettings, User,
};
pub use share::{OffsetReset, ShareSettings};
pub use topic::{CompressionType, Durability, TopicOverrides, TopicSettingError, TopicSettings};
pub use transactions::TransactionSettings;

/// What the user gave, weakest first.
#[derive(Clone, Default)]
pub struct Sources {
    /// The name and the content of a TOML or properties file.
    pub file: Option<(String, Vec<u8>)>,
    /// Variables with their values, whether or not they are meant for a broker.
    pub environment: Vec<(OsString, OsString)>,
    /// Each is `name=value`.
    pub overrides: Vec<String>,
}

impl Settings {
    pub fn load(sources: &Sources) -> Result<Self, SettingsError> {
        let mut layers = layers::Layers::default();
        let mut notices = Vec::new();
        if let Some((name, bytes)) = &sources.file {
            let (settings, entries) = input::file(name, bytes, &mut notices)?;
            layers.push(settings, &mut notices)?;
            layers.set_entries(entries)?;
        }
        layers.push(input::environment(&sources.environment, &mut notices)?, &mut notices)?;
        layers.push(input::overrides(&sources.overrides)?, &mut notices)?;
        let settings = Self::from_layers(layers, notices)?;
        Ok(Self { declared_topics: settings.read_declared()?, ..settings })
    }
}

#[cfg(test)]
mod testing {
    use super::*;

    fn sources(text: &str, overrides: &[&str]) -> Sources {
        let overrides = overrides.iter().map(|&it| it.into()).collect();
        Sources { file: Some(("f".into(), text.into())), overrides, ..Sources::default() }
    }

    pub fn load(text: &str, overrides: &[&str]) -> Settings {
        Settings::load(&sources(text, overrides)).unwrap()
    }

    pub fn error(text: &str) -> String {
        Settings::load(&sources(text, &[])).unwrap_err().to_string()
    }

    /// From `name=value;name=value`.
    pub fn overrides(text: &str) -> TopicOverrides {
        text.split(';').filter_map(|pair| pair.split_once('=')).map(|(name, text)| (name.into(), text.into())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::testing::load;

    const EXAMPLE: &str = include_str!("../../config/broker.toml");

    #[test]
    fn the_example_file_loads_quietly_even_with_its_suggestions_turned_on() {
        assert!(load(EXAMPLE, &[]).notices().is_empty());
        let suggestions = EXAMPLE
            .lines()
            .filter_map(|line| line.strip_prefix("# "))
            .filter(|it| it.contains(" = ") || it.starts_with("[["));
        assert_eq!(load(&Vec::from_iter(suggestions).join("\n"), &[]).listeners.len(), 2);
    }

    #[test]
    fn the_secure_example_loads_quietly() {
        let settings = load(include_str!("../../config/secure.toml"), &[]);
        assert!(settings.notices().is_empty() && settings.security.users.len() == 2);
    }

    #[test]
    fn the_examples_in_the_docs_load() {
        let pages = [include_str!("../../docs/configuration.md"), include_str!("../../docs/replication.md")];
        for block in pages.iter().flat_map(|page| page.split("```toml").skip(1)) {
            load(block.split_once("```").unwrap().0, &[]);
        }
    }
}
