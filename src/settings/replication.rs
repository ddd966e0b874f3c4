//! The settings of a node of a replica set: the set's name, its etcd, and how the nodes reach each other.

use std::fmt;
use std::net::Ipv6Addr;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::error::SettingsError;
use super::layers::Layers;
use super::listeners::ListenerSettings;
use super::security::{ClientTls, InterBrokerSettings, Secret, SecuritySettings};
use super::value::excerpt;

/// A replica set has at most this many nodes.
pub const MAX_NODES: usize = 5;

const NAME: &str = "replication.name";
const ENDPOINTS: &str = "replication.etcd.endpoints";
const ETCD_USERNAME: &str = "replication.etcd.username";
const ETCD_PASSWORD: &str = "replication.etcd.password";
const MAX_LAG: &str = "replica.lag.time.max.ms";

const MAX_NAME_LENGTH: usize = 128;
const DEFAULT_ETCD_PORT: u16 = 2379;
/// With less, one slow sync would take a healthy standby out of the in-sync replicas.
const MAX_LAG_RANGE_MS: RangeInclusive<u64> = 100..=3_600_000;

/// The settings of a broker that is a node of a replica set.
#[derive(Clone, Debug)]
pub struct ReplicationSettings {
    /// The name of the set. It has only ASCII letters, digits, `.`, `_` and `-`, so it is safe in an etcd key.
    pub name: String,
    pub etcd: EtcdSettings,
    pub inter_broker: InterBrokerSettings,
    /// How long the leader waits for a standby before it takes that standby out of the in-sync replicas.
    pub max_lag: Duration,
}

/// How a node connects to etcd.
#[derive(Clone, Debug)]
pub struct EtcdSettings {
    /// There is at least one endpoint.
    pub endpoints: Vec<EtcdEndpoint>,
    /// This is `Some` if any endpoint uses TLS.
    pub tls: Option<ClientTls>,
    pub login: Option<EtcdLogin>,
}

/// The client URL of one member of etcd.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EtcdEndpoint {
    pub uses_tls: bool,
    /// An IPv6 address is stored without brackets.
    pub host: String,
    pub port: u16,
}

/// A user of etcd.
#[derive(Clone, Debug)]
pub struct EtcdLogin {
    pub username: String,
    pub password: Secret,
}

/// Returns whether the settings make the broker a node of a replica set.
pub(super) fn is_in_replica_set(layers: &Layers) -> bool {
    layers.static_setting(ENDPOINTS).is_some_and(|setting| !setting.value.items().is_empty())
}

/// Returns the most nodes that the broker's cluster can come to have.
pub(super) fn max_node_count(layers: &Layers) -> usize {
    if is_in_replica_set(layers) { MAX_NODES } else { 1 }
}

/// Returns the value of a setting that counts only in a replica set, and only if the user has set it.
pub(super) fn number_in_replica_set<T: TryFrom<u64> + Default>(layers: &Layers, name: &'static str) -> Option<T> {
    layers.number_if_set(name).filter(|_| is_in_replica_set(layers))
}

impl ReplicationSettings {
    /// Returns `None` if `replication.etcd.endpoints` is empty, which means that the broker is a single node.
    pub(super) fn read(
        layers: &Layers,
        listeners: &[ListenerSettings],
        security: &SecuritySettings,
        notices: &mut Vec<String>,
    ) -> Result<Option<Self>, SettingsError> {
        if !is_in_replica_set(layers) {
            return Ok(None);
        }
        if layers.get_with_synonyms("node.id").is_none() {
            return Err(layers.error(ENDPOINTS, "needs node.id too; give each node of the replica set its own."));
        }
        if !layers.value("mirror.bootstrap.servers").items().is_empty() {
            let problem = format!("cannot be set beside {ENDPOINTS}: a mirror cannot be a node of a replica set.");
            return Err(layers.error("mirror.bootstrap.servers", problem));
        }

        Ok(Some(Self {
            name: read_name(layers)?,
            etcd: EtcdSettings::read(layers, notices)?,
            inter_broker: InterBrokerSettings::read(layers, listeners, security, notices)?,
            max_lag: read_max_lag(layers)?,
        }))
    }
}

fn read_name(layers: &Layers) -> Result<String, SettingsError> {
    let name = layers.value(NAME).text().to_owned();
    if name.is_empty() || name.len() > MAX_NAME_LENGTH || !name.chars().all(is_name_character) {
        let problem = format!("must be 1 to {MAX_NAME_LENGTH} ASCII letters, digits, dots, underscores and dashes.");
        return Err(layers.error(NAME, problem));
    }
    Ok(name)
}

/// Returns whether the name of a set or of a host may have this character.
fn is_name_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-')
}

fn read_max_lag(layers: &Layers) -> Result<Duration, SettingsError> {
    if !MAX_LAG_RANGE_MS.contains(&layers.number(MAX_LAG)) {
        let (min, max) = MAX_LAG_RANGE_MS.into_inner();
        return Err(layers.error(MAX_LAG, format!("must be from {min} to {max} in a replica set.")));
    }
    Ok(layers.duration(MAX_LAG))
}

impl EtcdSettings {
    fn read(layers: &Layers, notices: &mut Vec<String>) -> Result<Self, SettingsError> {
        let mut endpoints = Vec::new();
        for url in layers.value(ENDPOINTS).items() {
            endpoints.push(EtcdEndpoint::parse(url).map_err(|problem| layers.error(ENDPOINTS, problem))?);
        }
        let login = read_etcd_login(layers)?;

        if let Some(plain) = endpoints.iter().find(|endpoint| !endpoint.uses_tls) {
            // A TLS setting that an endpoint does not use would leave the connection less safe than it looks.
            let tls_setting = layers
                .static_settings()
                .find(|setting| setting.name.starts_with("replication.etcd.ssl.") && setting.is_turned_on());
            if let Some(setting) = tls_setting {
                return Err(
                    setting.error(format!("is not used by an http:// endpoint; write https:// in {ENDPOINTS}."))
                );
            }
            if login.is_some() {
                notices.push(layers.notice(ETCD_PASSWORD, format!("is sent to {plain} without encryption.")));
            }
        }

        let uses_tls = endpoints.iter().any(|endpoint| endpoint.uses_tls);
        let tls = uses_tls.then(|| ClientTls::read("replication.etcd.", |name| layers.value(name)));
        Ok(Self { endpoints, tls, login })
    }
}

fn read_etcd_login(layers: &Layers) -> Result<Option<EtcdLogin>, SettingsError> {
    match (layers.value(ETCD_USERNAME).non_empty_text(), layers.value(ETCD_PASSWORD).non_empty_text()) {
        (Some(username), Some(password)) => Ok(Some(EtcdLogin { username, password: Secret(password) })),
        (None, None) => Ok(None),
        (Some(_), None) => Err(layers.error(ETCD_USERNAME, format!("needs {ETCD_PASSWORD} too."))),
        (None, Some(_)) => Err(layers.error(ETCD_PASSWORD, format!("needs {ETCD_USERNAME} too."))),
    }
}

impl EtcdEndpoint {
    /// Parses a URL such as `https://etcd1:2379`. The error is worded to follow the setting's name.
    fn parse(url: &str) -> Result<Self, String> {
        // Such a URL may hold a password, so it is not quoted.
        if url.contains('@') {
            return Err(format!("has a URL with a login in it; set {ETCD_USERNAME} and {ETCD_PASSWORD} instead."));
        }
        let invalid =
            |fault: &str| format!("has {:?}, which {fault}; write it as in https://etcd1:2379.", excerpt(url));

        let (scheme, address) = url.split_once("://").unwrap_or_default();
        let uses_tls = scheme.eq_ignore_ascii_case("https");
        if !uses_tls && !scheme.eq_ignore_ascii_case("http") {
            return Err(invalid("does not start with http:// or https://"));
        }
        let address = address.strip_suffix('/').unwrap_or(address);
        if address.contains(['/', '?', '#']) {
            return Err(invalid("has a path"));
        }

        let (host, port) = match address.rsplit_once(':') {
            Some((host, port)) if !address.ends_with(']') => (host, port.parse().ok().filter(|port| *port != 0)),
            _ => (address, Some(DEFAULT_ETCD_PORT)),
        };
        let host =
            parse_host(host).ok_or_else(|| invalid("has no host name, IPv4 address or IPv6 address in brackets"))?;
        let port = port.ok_or_else(|| invalid("has no port from 1 to 65535"))?;
        Ok(Self { uses_tls, host: host.to_owned(), port })
    }
}

/// Validates the host of a URL, and removes the brackets around an IPv6 address.
fn parse_host(host: &str) -> Option<&str> {
    if let Some(address) = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        return address.parse::<Ipv6Addr>().is_ok().then_some(address);
    }
    let is_valid = !host.is_empty() && host.chars().all(is_name_character);
    is_valid.then_some(host)
}

impl fmt::Display for EtcdEndpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { uses_tls, host, port } = self;
        let scheme = if *uses_tls { "https" } else { "http" };
        if host.contains(':') { write!(f, "{scheme}://[{host}]:{port}") } else { write!(f, "{scheme}://{host}:{port}") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::DynamicOverrides;
    use crate::settings::testing::{REPLICA_SET, load, load_error, overrides};

    #[test]
    fn a_node_id_and_the_endpoints_are_the_whole_set_up() {
        let settings = load(REPLICA_SET, &[]);
        assert!(settings.notices().is_empty());

        let replication = settings.replication.unwrap();
        assert_eq!(replication.name, "kbroker");
        assert_eq!(replication.max_lag, Duration::from_millis(1500));
        assert_eq!(replication.inter_broker.listener, "PLAINTEXT");
        assert!(replication.etcd.tls.is_none());
        assert!(replication.etcd.login.is_none());
    }

    #[test]
    fn endpoints_are_read_as_people_write_them() {
        for (url, expected) in [
            ("http://a", "http://a:2379"),
            ("HTTPS://etcd-1.example:12/", "https://etcd-1.example:12"),
            ("http://[::1]", "http://[::1]:2379"),
            ("https://[::1]:7/", "https://[::1]:7"),
        ] {
            assert_eq!(EtcdEndpoint::parse(url).unwrap().to_string(), expected);
        }
        for (url, expected) in [
            ("a:2379", "does not start with http://"),
            ("unix://a", "does not start with http://"),
            ("http://a/v3", "has a path"),
            ("http://", "has no host"),
            ("http://::1", "has no host"),
            ("http://[a]:1", "has no host"),
            ("http://a:0", "has no port"),
            ("http://a:65536", "has no port"),
        ] {
            let error = EtcdEndpoint::parse(url).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }

    #[test]
    fn etcd_takes_tls_and_a_login_that_is_never_shown() {
        let given = [
            "replication.etcd.endpoints=https://a",
            "replication.etcd.ssl.truststore.location=ca",
            "replication.etcd.ssl.keystore.location=key",
            "replication.etcd.username=root",
            "replication.etcd.password=hunter2",
        ];
        let settings = load(REPLICA_SET, &given);
        let shown = format!("{settings:?} {:?} {}", settings.describe_broker(), settings.to_toml());
        assert!(!shown.contains("hunter2"));

        let etcd = settings.replication.unwrap().etcd;
        let tls = etcd.tls.unwrap();
        assert_eq!((tls.trust_store.len(), tls.key_store.len(), tls.verify_hostname), (1, 1, true));
        assert_eq!(etcd.login.unwrap().password.0, "hunter2");
    }

    #[test]
    fn mistakes_stop_the_start_and_show_no_secret() {
        let with = |line: &str| format!("{REPLICA_SET}{line}");
        for (text, expected) in [
            ("replication.etcd.endpoints = 'http://a'".into(), "needs node.id"),
            ("node.id = 1\nreplication.etcd.endpoints = 'http://root:hunter2@a'".into(), "has a URL with a login"),
            (with("mirror.bootstrap.servers = 'a:1'"), "a mirror cannot be a node"),
            (with("replication.name = 'a/b'"), "must be 1 to 128"),
            (with("replica.lag.time.max.ms = 99"), "must be from 100"),
            (with("replication.etcd.ssl.key.password = 'hunter2'"), "is not used by an http:// endpoint"),
            (with("replication.etcd.password = 'hunter2'"), "needs replication.etcd.username"),
            (with("replication.etcd.username = 'root'"), "needs replication.etcd.password"),
        ] {
            let error = load_error(&text);
            assert!(error.contains(expected) && !error.contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn only_a_single_node_says_that_the_settings_of_a_set_have_no_effect() {
        let given = ["min.insync.replicas=2", "replication.name=a", "transaction.state.log.min.isr=2"];
        let single = load("", &given);
        assert_eq!(single.notices().len(), 3);
        assert_eq!(single.topic_defaults.min_in_sync, 1);
        assert_eq!(single.transactions.topic.min_in_sync, None);

        let node = load(REPLICA_SET, &given);
        assert!(node.notices().is_empty());
        assert_eq!(node.topic_defaults.min_in_sync, 2);
        assert_eq!(node.transactions.topic.min_in_sync, Some(2));
        assert_eq!(node.groups.share_topic.min_in_sync, None);
        assert_eq!(node.resolve_topic(&overrides("min.insync.replicas=9")).unwrap().min_in_sync, MAX_NODES);
    }

    #[test]
    fn only_the_broker_decides_about_unclean_elections() {
        let node = load(REPLICA_SET, &[]);
        let unclean = overrides("unclean.leader.election.enable=true");
        assert!(!node.resolve_topic(&unclean).unwrap().allows_unclean_election);
        assert_eq!(node.topic_notices(&unclean).len(), 1);

        let changed = node.with_dynamic(&DynamicOverrides { cluster: unclean, ..Default::default() }).unwrap();
        assert!(changed.topic_defaults.allows_unclean_election);
    }

    #[test]
    fn the_printed_settings_of_a_node_load_quietly_and_set_no_replication_factor() {
        let reloaded = load(&load(REPLICA_SET, &[]).to_toml(), &[]);
        assert!(reloaded.notices().is_empty(), "{:?}", reloaded.notices());
        assert_eq!(reloaded.default_replication_factor, None);
        assert_eq!(reloaded.transactions.topic.replication_factor, None);
        assert_eq!(reloaded.transactions.topic.min_in_sync, None);
    }
}
