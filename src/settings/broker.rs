//! The honoured broker settings as typed fields, with the checks that span several of them.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::authorizer::AuthorizerSettings;
use super::cleaner::CleanerSettings;
use super::error::SettingsError;
use super::group_coordinator::GroupSettings;
use super::layers::Layers;
use super::listeners::{self, Listener};
use super::review::review;
use super::security::SecuritySettings;
use super::topic::TopicSettings;
use super::transactions::TransactionSettings;
use super::{DeclaredTopic, HttpSettings, MirrorSettings};

#[derive(Debug)]
pub struct Settings {
    pub node_id: i32,
    /// The id that the data directory has to have.
    pub cluster_id: Option<String>,
    pub rack: Option<String>,
    pub data_dir: PathBuf,
    /// Those to open; there is at least one.
    pub listeners: Vec<Listener>,
    pub http: Option<HttpSettings>,
    pub mirror: Option<MirrorSettings>,
    pub declared_topics: Vec<DeclaredTopic>,
    pub auto_create_topics: bool,
    pub delete_topics: bool,
    pub num_partitions: i32,
    pub default_replication_factor: i16,
    pub max_partitions: usize,
    pub describe_partition_limit: usize,
    pub fetch_max_bytes: usize,
    pub fetch_session_slots: usize,
    /// `None` if every client may do everything.
    pub authorizer: Option<AuthorizerSettings>,
    pub cleaner: CleanerSettings,
    pub network: NetworkSettings,
    pub security: SecuritySettings,
    pub quota_windows: QuotaWindows,
    pub store: StoreSettings,
    pub groups: GroupSettings,
    pub transactions: TransactionSettings,
    /// The settings of a topic without overrides.
    pub topic_defaults: Arc<TopicSettings>,
    pub(super) layers: Layers,
    pub(super) notices: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct NetworkSettings {
    pub max_request_bytes: usize,
    /// `usize::MAX` if unbounded. It may be less than `max_request_bytes`.
    pub queued_request_bytes: usize,
    pub max_connections: usize,
    /// New ones in a second.
    pub max_connection_rate: Option<f64>,
    pub max_connections_per_ip: usize,
    /// By address or host name.
    pub per_ip_overrides: Vec<(String, usize)>,
    pub idle_timeout: Option<Duration>,
    pub backlog: i32,
    /// `None` leaves the size to the kernel.
    pub send_buffer_bytes: Option<usize>,
    pub receive_buffer_bytes: Option<usize>,
}

/// For how long a quota can be saved up.
#[derive(Clone, Copy, Debug)]
pub struct QuotaWindows {
    pub clients: Duration,
    pub mutations: Duration,
}

/// No interval is zero.
#[derive(Clone, Debug)]
pub struct StoreSettings {
    /// Of the whole data directory.
    pub max_bytes: Option<u64>,
    pub retention_check_interval: Duration,
    pub checkpoint_interval: Duration,
    pub producer_expiration_ms: i64,
    pub producer_expiration_check_interval: Duration,
}

impl Settings {
    pub(super) fn from_layers(layers: Layers, mut notices: Vec<String>) -> Result<Self, SettingsError> {
        let listeners = listeners::read(&layers, &mut notices)?;
        let http = HttpSettings::read(&layers, &listeners)?;
        let security = SecuritySettings::read(&layers, &listeners, http.as_ref(), &mut notices)?;
        review(&layers, &security, &mut notices)?;
        let default_replication_factor = number(&layers, "default.replication.factor");
        if default_replication_factor > 1 {
            let remark = "is more than one node can meet, so topics created without a factor will be refused.";
            notices.push(layers.notice("default.replication.factor", remark));
        }
        Ok(Self {
            node_id: number(&layers, "node.id"),
            cluster_id: cluster_id(&layers)?,
            rack: Some(layers.value("broker.rack").to_string()).filter(|rack| !rack.is_empty()),
            data_dir: data_dir(&layers, &mut notices)?,
            listeners,
            http,
            mirror: MirrorSettings::read(&layers, &mut notices)?,
            declared_topics: Vec::new(),
            auto_create_topics: layers.value("auto.create.topics.enable").is_true(),
            delete_topics: layers.value("delete.topic.enable").is_true(),
            num_partitions: number(&layers, "num.partitions"),
            default_replication_factor,
            max_partitions: number(&layers, "max.partitions"),
            describe_partition_limit: number(&layers, "max.request.partition.size.limit"),
            fetch_max_bytes: number(&layers, "fetch.max.bytes"),
            fetch_session_slots: number(&layers, "max.incremental.fetch.session.cache.slots"),
            authorizer: AuthorizerSettings::read(&layers, &mut notices)?,
            cleaner: CleanerSettings::read(&layers)?,
            network: NetworkSettings::read(&layers)?,
            security,
            quota_windows: QuotaWindows::read(&layers),
            store: StoreSettings::read(&layers)?,
            groups: GroupSettings::read(&layers)?,
            transactions: TransactionSettings::read(&layers),
            topic_defaults: TopicSettings::defaults(&layers)?.into(),
            layers,
            notices,
        })
    }

    /// A remark for each given setting that does not do what it would in Kafka.
    pub fn notices(&self) -> &[String] {
        &self.notices
    }
}

impl NetworkSettings {
    fn read(layers: &Layers) -> Result<Self, SettingsError> {
        let positive = |name| layers.value(name).unsigned().filter(|bytes| *bytes > 0);
        let network = Self {
            max_request_bytes: number(layers, "socket.request.max.bytes"),
            queued_request_bytes: positive("queued.max.request.bytes").unwrap_or(usize::MAX),
            max_connections: number(layers, "max.connections"),
            max_connection_rate: Some(number::<i32>(layers, "max.connection.creation.rate"))
                .filter(|rate| *rate < i32::MAX)
                .map(f64::from),
            max_connections_per_ip: number(layers, "max.connections.per.ip"),
            per_ip_overrides: per_ip_overrides(layers)?,
            idle_timeout: layers.value("connections.max.idle.ms").unsigned().map(Duration::from_millis),
            backlog: number(layers, "socket.listen.backlog.size"),
            send_buffer_bytes: positive("socket.send.buffer.bytes"),
            receive_buffer_bytes: positive("socket.receive.buffer.bytes"),
        };
        if network.max_connections_per_ip == 0 && network.per_ip_overrides.is_empty() {
            let problem = "is 0, which lets nobody in unless max.connections.per.ip.overrides names them.";
            return Err(layers.error("max.connections.per.ip", problem));
        }
        Ok(network)
    }
}

impl QuotaWindows {
    fn read(layers: &Layers) -> Self {
        let window = |count: u64, size| Duration::from_secs(count * number::<u64>(layers, size));
        Self {
            clients: window(number::<u64>(layers, "quota.window.num").max(2) - 1, "quota.window.size.seconds"),
            mutations: window(number(layers, "controller.quota.window.num"), "controller.quota.window.size.seconds"),
        }
    }
}

impl StoreSettings {
    fn read(layers: &Layers) -> Result<Self, SettingsError> {
        let interval = |name| Duration::from_millis(number::<u64>(layers, name).max(1));
        let max_bytes = layers.value("log.disk.max.bytes").unsigned();
        if max_bytes.is_some_and(|bytes| bytes < 1 << 20) {
            return Err(layers.error("log.disk.max.bytes", "must be at least 1048576, or -1 for no limit."));
        }
        Ok(Self {
            max_bytes,
            retention_check_interval: interval("log.retention.check.interval.ms"),
            checkpoint_interval: interval("log.flush.offset.checkpoint.interval.ms"),
            producer_expiration_ms: number(layers, "producer.id.expiration.ms"),
            producer_expiration_check_interval: interval("producer.id.expiration.check.interval.ms"),
        })
    }
}

/// For settings whose range in the table is not negative and fits `T`.
pub(super) fn number<T: TryFrom<u64> + Default>(layers: &Layers, name: &'static str) -> T {
    layers.value(name).unsigned().unwrap_or_default()
}

fn data_dir(layers: &Layers, notices: &mut Vec<String>) -> Result<PathBuf, SettingsError> {
    let directories = layers.value("log.dirs");
    let Some((first, others)) = directories.items().split_first() else {
        return Err(layers.error("log.dirs", "must name a directory."));
    };
    if !others.is_empty() {
        notices.push(layers.notice("log.dirs", format!("names several directories; only {first} is used.")));
    }
    Ok(first.into())
}

fn cluster_id(layers: &Layers) -> Result<Option<String>, SettingsError> {
    let id = layers.value("cluster.id").to_string();
    if id.len() > 255 || id.contains(|c: char| !c.is_ascii_graphic() || "\"'\\".contains(c)) {
        return Err(layers.error("cluster.id", "must be up to 255 ASCII characters without blanks, quotes or \\."));
    }
    Ok(Some(id).filter(|id| !id.is_empty()))
}

fn per_ip_overrides(layers: &Layers) -> Result<Vec<(String, usize)>, SettingsError> {
    const NAME: &str = "max.connections.per.ip.overrides";
    let parse = |entry: &str| {
        let (host, count) = entry.rsplit_once(':').filter(|(host, _)| !host.is_empty())?;
        Some((listeners::unbracketed(host.trim()).to_owned(), count.trim().parse().ok()?))
    };
    let value = layers.value(NAME);
    let entries = value.text().split(',').map(str::trim).filter(|entry| !entry.is_empty());
    entries
        .map(|entry| parse(entry).ok_or_else(|| layers.error(NAME, format!("has {entry:?}, which is not host:count."))))
        .collect()
}

#[cfg(test)]
mod tests {
    use crate::settings::testing::{error, load};

    #[test]
    fn it_runs_with_nothing_given() {
        let settings = load("", &[]);
        let [listener] = &settings.listeners[..] else { panic!("{settings:?}") };
        assert_eq!((listener.host.as_deref(), listener.port), (Some("localhost"), 9092));
        assert_eq!((settings.node_id, settings.data_dir.to_str()), (0, Some("./data")));
        assert_eq!((settings.network.queued_request_bytes, settings.network.send_buffer_bytes), (16 << 20, None));
        assert!(settings.notices().is_empty() && settings.rack.is_none() && settings.auto_create_topics);
    }

    #[test]
    fn numbers_and_booleans_may_be_quoted() {
        let settings = load("broker.id = '7'\ndelete.topic.enable = 'False'", &[]);
        assert_eq!((settings.node_id, settings.delete_topics), (7, false));
    }

    #[test]
    fn negative_limits_are_no_limits() {
        let network = load("queued.max.request.bytes = -1\nconnections.max.idle.ms = -1", &[]).network;
        assert_eq!((network.queued_request_bytes, network.idle_timeout), (usize::MAX, None));
    }

    #[test]
    fn the_first_of_several_directories_is_used() {
        let settings = load("log.dirs = ['a', 'b']", &[]);
        assert_eq!(settings.notices(), ["f:1: log.dirs names several directories; only a is used."]);
        assert_eq!(error("log.dir = ''"), "f:1: log.dir must name a directory.");
    }

    #[test]
    fn limits_per_address_are_parsed() {
        let network = load("", &["max.connections.per.ip.overrides=a:1, [::1]:2"]).network;
        assert_eq!(network.per_ip_overrides, [("a".into(), 1), ("::1".into(), 2)]);
        assert!(error("max.connections.per.ip.overrides = 'a'").contains("not host:count"));
        assert!(error("max.connections.per.ip = 0").contains("lets nobody in"));
    }
}
