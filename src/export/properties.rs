//! The Kafka node that takes kbroker's place, and the two properties files that describe the node.

use std::collections::BTreeMap;
use std::path::Path;
use std::str::FromStr;

use super::{ExportError, ExportedTopic};
use crate::protocol::{Uuid, uuid_text};
use crate::settings::{ListenerSettings, PortableSettings, Settings};
use crate::topics::name::{CONSUMER_OFFSETS, SHARE_GROUP_STATE, TRANSACTION_STATE};

/// The name of the controller's listener.
pub(super) const CONTROLLER_LISTENER: &str = "CONTROLLER";
const PLAINTEXT: &str = "PLAINTEXT";
const LOOPBACK: &str = "localhost";
const DEFAULT_PORT: u16 = 9092;

/// The name of each internal topic, and the prefix of the broker settings that describe the topic.
const INTERNAL_TOPIC_PREFIXES: [(&str, &str); 3] = [
    (CONSUMER_OFFSETS, "offsets.topic"),
    (TRANSACTION_STATE, "transaction.state.log"),
    (SHARE_GROUP_STATE, "share.coordinator.state.topic"),
];

/// The host and port on which Kafka's controller is to listen.
#[derive(Clone, Debug)]
pub struct ControllerAddress {
    pub(super) host: String,
    pub(super) port: u16,
}

impl FromStr for ControllerAddress {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const INVALID: &str = "it must be HOST:PORT, as other brokers would reach it";
        let listener = ListenerSettings::parse(&format!("{CONTROLLER_LISTENER}://{text}")).ok_or(INVALID)?;
        let host = listener.named_host().ok_or(INVALID)?;
        if listener.port == 0 {
            return Err(INVALID);
        }
        Ok(Self { host: host.into(), port: listener.port })
    }
}

/// A Kafka node that is both the broker and the controller.
pub(super) struct KafkaNode {
    pub id: i32,
    /// The id of the node's log directory.
    pub directory_id: Uuid,
    pub controller: ControllerAddress,
    pub settings: PortableSettings,
    /// There is at least one listener, and all are plaintext.
    listeners: Vec<ListenerSettings>,
}

impl KafkaNode {
    /// Derives the node from kbroker's settings, and adds a notice for what is not carried over.
    pub fn new(
        settings: &Settings,
        directory_id: Uuid,
        controller: ControllerAddress,
        notices: &mut Vec<String>,
    ) -> Result<Self, ExportError> {
        let portable = settings.portable();
        if !portable.not_portable.is_empty() {
            notices.push(format!("not carried over: {}", portable.not_portable.join(", ")));
        }

        let listeners = plaintext_listeners(settings, notices);
        if listeners.iter().any(|listener| listener.port == controller.port) {
            return Err(ExportError::PortTaken(controller.port));
        }
        Ok(Self { id: settings.node_id, directory_id, controller, settings: portable, listeners })
    }

    /// Returns the text of the log directory's `meta.properties`.
    pub fn meta_properties(&self, cluster_id: &str) -> String {
        format_properties([
            ("version", "1"),
            ("cluster.id", cluster_id),
            ("node.id", &self.id.to_string()),
            ("directory.id", &uuid_text(self.directory_id)),
        ])
    }

    /// Returns the text of `server.properties`.
    pub fn server_properties(&self, log_dir: &Path, topics: &[ExportedTopic]) -> String {
        let mut other_settings = self.settings.others.clone();
        let mut internal_settings = BTreeMap::new();
        for (name, prefix) in INTERNAL_TOPIC_PREFIXES {
            internal_settings.insert(format!("{prefix}.replication.factor"), "1".to_owned());
            if name != CONSUMER_OFFSETS {
                internal_settings.insert(format!("{prefix}.min.isr"), "1".to_owned());
            }
            // The partition count of a topic that exists wins over the count in the settings.
            if let Some(topic) = topics.iter().find(|topic| topic.record.name == name) {
                let count_setting = format!("{prefix}.num.partitions");
                other_settings.remove(count_setting.as_str());
                internal_settings.insert(count_setting, topic.partitions.len().to_string());
            }
        }

        let sections = [
            (
                "Written by `kbroker export` for Apache Kafka 4.4. The log directory is formatted.",
                self.node_properties(log_dir),
            ),
            (
                "Internal topics. Their partition counts must stay, and be the same on every broker.",
                format_properties(internal_settings),
            ),
            (
                "Defaults of topics. They are also the cluster's dynamic defaults, which win over these lines.",
                format_properties(&self.settings.topic_defaults),
            ),
            ("Other settings that kbroker was given.", format_properties(other_settings)),
        ];
        let sections: Vec<String> = sections
            .iter()
            .filter(|(_, lines)| !lines.is_empty())
            .map(|(title, lines)| format!("# {title}\n{lines}"))
            .collect();
        sections.join("\n")
    }

    /// Returns the lines that give the node its roles, id, log directory and listeners.
    fn node_properties(&self, log_dir: &Path) -> String {
        let mut bound = Vec::new();
        let mut advertised = Vec::new();
        let mut protocols = Vec::new();
        for listener in &self.listeners {
            let name = &listener.name;
            bound.push(format!("{name}://{}", format_address(listener.host.as_deref(), listener.port)));
            advertised.push(format!("{name}://{}", advertised_address(listener)));
            protocols.push(format!("{name}:{PLAINTEXT}"));
        }

        let controller = format_address(Some(&self.controller.host), self.controller.port);
        bound.push(format!("{CONTROLLER_LISTENER}://{controller}"));
        advertised.push(format!("{CONTROLLER_LISTENER}://{controller}"));
        protocols.push(format!("{CONTROLLER_LISTENER}:{PLAINTEXT}"));

        format_properties([
            ("process.roles", "broker,controller".into()),
            ("node.id", self.id.to_string()),
            ("log.dirs", log_dir.display().to_string()),
            ("listeners", bound.join(",")),
            ("advertised.listeners", advertised.join(",")),
            ("listener.security.protocol.map", protocols.join(",")),
            ("inter.broker.listener.name", self.listeners[0].name.clone()),
            ("controller.listener.names", CONTROLLER_LISTENER.into()),
            ("controller.quorum.bootstrap.servers", controller),
        ])
    }
}

/// Returns the listeners that Kafka gets. Security settings are not carried over, and data that was protected must not
/// come up open to the network, so a protected broker gets a single listener on the loopback interface.
fn plaintext_listeners(settings: &Settings, notices: &mut Vec<String>) -> Vec<ListenerSettings> {
    let is_protected =
        settings.authorizer.is_some() || settings.listeners.iter().any(|listener| listener.protocol != PLAINTEXT);
    if !is_protected {
        return settings.listeners.clone();
    }

    let port = settings.listeners.first().map_or(DEFAULT_PORT, |first| first.port);
    notices.push(format!(
        "not carried over: listeners, TLS, SASL, the users in the settings, and the authorizer. Until they are \
         in server.properties, Kafka serves only {LOOPBACK}:{port}, with no login, and enforces no ACL"
    ));
    vec![ListenerSettings {
        name: PLAINTEXT.into(),
        host: Some(LOOPBACK.into()),
        port,
        protocol: PLAINTEXT,
        advertised: None,
    }]
}

fn advertised_address(listener: &ListenerSettings) -> String {
    match &listener.advertised {
        Some((host, port)) => format_address(host.as_deref(), *port),
        None => format_address(listener.named_host(), listener.port),
    }
}

/// Returns `host:port`, with an IPv6 address in brackets.
fn format_address(host: Option<&str>, port: u16) -> String {
    let host = host.unwrap_or_default();
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

/// Returns a `name=value` line for each entry.
fn format_properties(entries: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>) -> String {
    entries.into_iter().map(|(name, value)| format!("{}={}\n", name.as_ref(), escape_value(value.as_ref()))).collect()
}

/// Escapes the backslash and everything but printable ASCII, since Java reads properties files as ISO-8859-1.
fn escape_value(value: &str) -> String {
    let mut escaped = String::new();
    for unit in value.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ b' '..=b'~') if byte != b'\\' => escaped.push(char::from(byte)),
            _ => escaped.push_str(&format!("\\u{unit:04x}")),
        }
    }
    escaped
}
