//! The Kafka node that takes kbroker's place, and the two properties files that describe it.

use std::collections::BTreeMap;
use std::path::Path;
use std::str::FromStr;

use super::{ExportError, Topic};
use crate::protocol::{Uuid, uuid_text};
use crate::settings::{Listener, Portable, Settings};
use crate::topics::name::{CONSUMER_OFFSETS, SHARE_GROUP_STATE, TRANSACTION_STATE};

/// The name of the controller's listener.
pub(super) const CONTROLLER: &str = "CONTROLLER";
const PLAINTEXT: &str = "PLAINTEXT";
const LOOPBACK: &str = "localhost";
const USUAL_PORT: u16 = 9092;

/// Each internal topic, with how the names of its settings begin.
const INTERNAL: [(&str, &str); 3] = [
    (CONSUMER_OFFSETS, "offsets.topic"),
    (TRANSACTION_STATE, "transaction.state.log"),
    (SHARE_GROUP_STATE, "share.coordinator.state.topic"),
];

#[derive(Clone, Debug)]
pub struct Endpoint {
    pub(super) host: String,
    pub(super) port: u16,
}

impl FromStr for Endpoint {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let listener = Listener::parse(&format!("{CONTROLLER}://{text}")).filter(|listener| listener.port != 0);
        let endpoint = listener.and_then(|it| Some(Self { host: it.named_host()?.into(), port: it.port }));
        endpoint.ok_or("it must be HOST:PORT, as other brokers would reach it")
    }
}

pub(super) struct Node {
    pub id: i32,
    /// The id of its log directory.
    pub directory: Uuid,
    pub controller: Endpoint,
    pub settings: Portable,
    /// There is at least one, and none is protected.
    listeners: Vec<Listener>,
}

impl Node {
    pub fn new(
        settings: &Settings,
        directory: Uuid,
        controller: Endpoint,
        remarks: &mut Vec<String>,
    ) -> Result<Self, ExportError> {
        let (portable, mut listeners) = (settings.portable(), settings.listeners.clone());
        if !portable.left_behind.is_empty() {
            remarks.push(format!("not carried over: {}", portable.left_behind.join(", ")));
        }
        // What was protected must not come up open to the network.
        if settings.authorizer.is_some() || listeners.iter().any(|listener| listener.protocol != PLAINTEXT) {
            let (host, port) = (Some(LOOPBACK.into()), listeners.first().map_or(USUAL_PORT, |first| first.port));
            listeners = vec![Listener { name: PLAINTEXT.into(), host, port, protocol: PLAINTEXT, advertised: None }];
            remarks.push(format!(
                "not carried over: listeners, TLS, SASL, the users in the settings, and the authorizer. Until they are \
                 in server.properties, Kafka serves only {LOOPBACK}:{port}, with no login, and enforces no ACL"
            ));
        }
        if listeners.iter().any(|listener| listener.port == controller.port) {
            return Err(ExportError::PortTaken(controller.port));
        }
        Ok(Self { id: settings.node_id, directory, controller, settings: portable, listeners })
    }

    pub fn meta_properties(&self, cluster_id: &str) -> String {
        let (id, directory) = (self.id.to_string(), uuid_text(self.directory));
        lines([("version", "1"), ("cluster.id", cluster_id), ("node.id", &id), ("directory.id", &directory)])
    }

    pub fn server_properties(&self, log_dir: &Path, topics: &[Topic]) -> String {
        let (mut others, mut internal) = (self.settings.others.clone(), BTreeMap::new());
        for (name, prefix) in INTERNAL {
            internal.insert(format!("{prefix}.replication.factor"), "1".to_owned());
            if name != CONSUMER_OFFSETS {
                internal.insert(format!("{prefix}.min.isr"), "1".to_owned());
            }
            if let Some(topic) = topics.iter().find(|topic| topic.record.name == name) {
                let count = format!("{prefix}.num.partitions");
                others.remove(count.as_str());
                internal.insert(count, topic.partitions.len().to_string());
            }
        }
        let sections = [
            ("Written by `kbroker export` for Apache Kafka 4.4. The log directory is formatted.", self.own(log_dir)),
            ("Internal topics. Their partition counts must stay, and be the same on every broker.", lines(internal)),
            (
                "Defaults of topics. They are also the cluster's dynamic defaults, which win over these lines.",
                lines(&self.settings.topic_defaults),
            ),
            ("Other settings that kbroker was given.", lines(others)),
        ];
        let filled = sections.iter().filter(|(_, lines)| !lines.is_empty());
        Vec::from_iter(filled.map(|(title, lines)| format!("# {title}\n{lines}"))).join("\n")
    }

    fn own(&self, log_dir: &Path) -> String {
        let controller = address(Some(&self.controller.host), self.controller.port);
        let list = |entry: fn(&Listener) -> String, last: String| {
            Vec::from_iter(self.listeners.iter().map(entry).chain([last])).join(",")
        };
        let bound = |it: &Listener| format!("{}://{}", it.name, address(it.host.as_deref(), it.port));
        let advertised = |it: &Listener| match &it.advertised {
            Some((host, port)) => format!("{}://{}", it.name, address(host.as_deref(), *port)),
            None => format!("{}://{}", it.name, address(it.named_host(), it.port)),
        };
        let protocols = list(|it| format!("{}:{PLAINTEXT}", it.name), format!("{CONTROLLER}:{PLAINTEXT}"));
        lines([
            ("process.roles", "broker,controller".into()),
            ("node.id", self.id.to_string()),
            ("log.dirs", log_dir.display().to_string()),
            ("listeners", list(bound, format!("{CONTROLLER}://{controller}"))),
            ("advertised.listeners", list(advertised, format!("{CONTROLLER}://{controller}"))),
            ("listener.security.protocol.map", protocols),
            ("inter.broker.listener.name", self.listeners[0].name.clone()),
            ("controller.listener.names", CONTROLLER.into()),
            ("controller.quorum.bootstrap.servers", controller),
        ])
    }
}

fn address(host: Option<&str>, port: u16) -> String {
    match host.unwrap_or_default() {
        host if host.contains(':') => format!("[{host}]:{port}"),
        host => format!("{host}:{port}"),
    }
}

/// Java reads these files as ISO-8859-1, so all but plain ASCII is escaped.
fn lines(entries: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>) -> String {
    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(byte @ b' '..=b'~') if byte != b'\\' => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    let line = |name: &str, value: &str| format!("{name}={}\n", String::from_iter(value.encode_utf16().map(escape)));
    entries.into_iter().map(|(name, value)| line(name.as_ref(), value.as_ref())).collect()
}
