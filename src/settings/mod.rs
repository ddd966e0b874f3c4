//! The broker's settings, under Kafka's names.
//!
//! One table (`table`) defines every setting. Loading, DescribeConfigs and the reference page all derive from that
//! table. A setting is loaded in four steps:
//!
//! 1. `input` reads a file, the environment or the command line into names with unparsed text.
//! 2. `providers` replaces the references in that text, such as `${env:PASSWORD}`.
//! 3. `layers` validates the text and stacks the sources, so that a later source wins over an earlier one.
//! 4. [`Settings`] and [`TopicSettings`] copy the winning values into typed fields, which the rest of the broker reads.
//!
//! The caller passes in the file's bytes and the environment. Loading reads only what these refer to: the files and
//! variables of providers, a JAAS file, the images' password files, and the password file of the user that a node of a
//! replica set logs in as. A dynamic change reads nothing.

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
mod network;
mod portable;
mod providers;
#[cfg(test)]
mod reference;
mod remote;
mod replication;
mod security;
mod share;
mod table;
mod topic;
mod transactions;
mod unsupported;
mod value;

use std::ffi::OsString;

pub use authorizer::AuthorizerSettings;
pub use broker::{QuotaWindows, Settings};
pub use cleaner::CleanerSettings;
pub use declared::DeclaredTopic;
pub use describe::{ConfigSource, DescribedSetting};
pub use dynamic::{AlterSettingsError, DynamicOverrides, DynamicScope};
pub use edit::{Edit, Overrides};
pub use error::SettingsError;
pub use group_coordinator::{Assignor, GroupSettings, InternalTopicSettings};
pub use http::{HTTP, HttpSettings};
pub use listeners::ListenerSettings;
pub use network::NetworkSettings;
pub use portable::PortableSettings;
pub use remote::{RemoteStorageSettings, S3Settings, StoreUrl, TieringError};
pub use replication::{EtcdEndpoint, EtcdLogin, EtcdSettings, MAX_NODES, ReplicationSettings};
pub use security::{
    ClientAuth, ClientLogin, ClientTls, InterBrokerSettings, KeyMaterial, ListenerSecuritySettings, Mechanism,
    MirrorSettings, Password, SaslSettings, Secret, SecuritySettings, TlsSettings, User,
};
pub use share::{OffsetReset, ShareSettings};
pub use topic::{CompressionType, Durability, TopicOverrides, TopicSettingError, TopicSettings};
pub use transactions::TransactionSettings;

use input::{RawSetting, SettingsFile};
use layers::Layers;
use providers::{ConfigProviders, has_reference};

/// The unparsed sources of the static settings. Each field wins over the fields above it.
#[derive(Clone, Default)]
pub struct Sources {
    /// The name and the content of a TOML or properties file.
    pub file: Option<(String, Vec<u8>)>,
    /// The environment variables with their values, including variables that are not meant for a broker.
    pub environment: Vec<(OsString, OsString)>,
    /// The arguments of `--override`, each of the form `name=value`.
    pub overrides: Vec<String>,
}

impl Settings {
    /// Parses and validates the sources. Problems that do not stop the start end up in [`Settings::notices`].
    pub fn load(sources: &Sources) -> Result<Self, SettingsError> {
        let mut notices = Vec::new();
        let file = match &sources.file {
            Some((name, bytes)) => input::read_file(name, bytes, &mut notices)?,
            None => SettingsFile::default(),
        };
        let environment = input::read_environment(&sources.environment, &mut notices)?;
        let overrides = input::read_overrides(&sources.overrides)?;

        let raw_layers = [file.settings, environment, overrides];
        let providers = ConfigProviders::new(raw_layers.iter().flatten(), &mut notices);
        let mut layers = resolve_and_stack(&raw_layers, &providers, &mut notices)?;
        layers.add_list_entries(file.list_entries, &providers, &mut notices)?;
        listeners::derive_if_unset(&mut layers, &mut notices)?;
        security::add_image_logins(&mut layers, &sources.environment, &providers, &mut notices)?;
        security::add_inter_broker_password(&mut layers, &mut notices)?;
        remote::enable_tiering_if_unset(&mut layers, &mut notices)?;
        layers.aws_variables = remote::AwsVariables::read(&sources.environment);
        let topics_to_create = declared::read_create_topics(&sources.environment, &providers, &mut notices)?;

        let mut settings = Self::from_layers(layers, notices)?;
        settings.declared_topics = settings.read_declared_topics(&topics_to_create)?;
        Ok(settings)
    }
}

/// Resolves the references in each source's settings, and puts each source on top of the one before it.
fn resolve_and_stack(
    raw_layers: &[Vec<RawSetting>],
    providers: &ConfigProviders,
    notices: &mut Vec<String>,
) -> Result<Layers, SettingsError> {
    let mut layers = Layers::default();
    for (index, raw_layer) in raw_layers.iter().enumerate() {
        // A user can replace a reference that cannot be resolved here, without editing the file that has it.
        let is_replaced = |name: &str| raw_layers[index + 1..].iter().flatten().any(|later| later.name == name);
        let mut layer = raw_layer.clone();
        layer.retain(|setting| !(has_reference(&setting.text) && is_replaced(&setting.name)));

        for setting in &mut layer {
            providers.resolve(setting, notices)?;
        }
        layers.push(layer, notices)?;
    }
    Ok(layers)
}

/// Helpers for the tests of this module. They present `text` as the content of a file named `f`.
#[cfg(test)]
mod testing {
    use super::*;

    /// The least that makes the broker a node of a replica set.
    pub const REPLICA_SET: &str = "node.id = 1\nreplication.etcd.endpoints = 'http://localhost'\n";

    fn sources(text: &str, overrides: &[&str]) -> Sources {
        let overrides = overrides.iter().map(|&argument| argument.into()).collect();
        Sources { file: Some(("f".into(), text.into())), overrides, ..Sources::default() }
    }

    /// Loads a file and `--override` arguments that must be valid.
    pub fn load(text: &str, overrides: &[&str]) -> Settings {
        Settings::load(&sources(text, overrides)).unwrap()
    }

    /// Returns the error message for a file that must be invalid.
    pub fn load_error(text: &str) -> String {
        Settings::load(&sources(text, &[])).unwrap_err().to_string()
    }

    /// Parses `name=value;name=value`.
    pub fn overrides(text: &str) -> Overrides {
        text.split(';').filter_map(|pair| pair.split_once('=')).map(|(name, text)| (name.into(), text.into())).collect()
    }

    /// Turns described settings back into overrides, as a client does that writes back what it has read.
    pub fn as_overrides(described: impl IntoIterator<Item = DescribedSetting>) -> Overrides {
        described.into_iter().filter_map(|setting| Some((setting.name.into(), setting.value?))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::testing::load;

    const EXAMPLE: &str = include_str!("../../config/broker.toml");

    #[test]
    fn the_example_file_loads_quietly_even_with_its_suggestions_turned_on() {
        assert!(load(EXAMPLE, &[]).notices().is_empty());

        let suggestions: Vec<_> = EXAMPLE
            .lines()
            .filter_map(|line| line.strip_prefix("# "))
            .filter(|comment| comment.contains(" = ") || comment.starts_with("[["))
            .collect();
        assert_eq!(load(&suggestions.join("\n"), &[]).listeners.len(), 2);
    }

    #[test]
    fn the_image_listens_on_every_interface_at_the_advertised_ports() {
        let container = include_str!("../../config/container.toml");
        for (overrides, name, port) in [
            (&[][..], "PLAINTEXT", 9092),
            (&["advertised.listeners="], "PLAINTEXT", 9092),
            (&["advertised.listeners=IN://kafka:29092", "listener.security.protocol.map=IN:PLAINTEXT"], "IN", 29092),
        ] {
            let settings = load(container, overrides);
            let [listener] = &settings.listeners[..] else { panic!("{settings:?}") };
            assert_eq!((listener.name.as_str(), listener.host.as_deref(), listener.port), (name, None, port));
        }
    }

    #[test]
    fn the_secure_example_loads_quietly() {
        let settings = load(include_str!("../../config/secure.toml"), &[]);
        assert!(settings.notices().is_empty());
        assert_eq!(settings.security.users.len(), 2);
    }

    #[test]
    fn the_examples_in_the_docs_load() {
        for (name, page) in [
            ("docs/configuration.md", include_str!("../../docs/configuration.md")),
            ("docs/mirror.md", include_str!("../../docs/mirror.md")),
            ("docs/replication.md", include_str!("../../docs/replication.md")),
        ] {
            let examples = toml_examples(page);
            assert!(!examples.is_empty(), "{name} has no ```toml block, so this test checks nothing there");
            for example in examples {
                load(example, &[]);
            }
        }
    }

    /// Returns the content of each fenced TOML block of a Markdown page.
    fn toml_examples(page: &str) -> Vec<&str> {
        let mut examples = Vec::new();
        for after_opening_fence in page.split("```toml").skip(1) {
            let (example, _rest) = after_opening_fence.split_once("```").unwrap();
            examples.push(example);
        }
        examples
    }
}
