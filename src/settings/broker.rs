//! The honoured broker settings as typed fields, with the checks that span several settings.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::authorizer::AuthorizerSettings;
use super::cleaner::CleanerSettings;
use super::error::SettingsError;
use super::group_coordinator::GroupSettings;
use super::layers::Layers;
use super::listeners::{self, ListenerSettings};
use super::network::NetworkSettings;
use super::remote::RemoteStorageSettings;
use super::replication::ReplicationSettings;
use super::security::SecuritySettings;
use super::topic::TopicSettings;
use super::transactions::TransactionSettings;
use super::unsupported::check_unsupported_settings;
use super::{DeclaredTopic, HttpSettings, MirrorSettings};

/// The validated settings of a broker. A dynamic change builds a new instance.
#[derive(Debug)]
pub struct Settings {
    pub node_id: i32,
    /// The id that the data directory has to have, if the user has set one.
    pub cluster_id: Option<String>,
    pub rack: Option<String>,
    pub data_dir: PathBuf,
    /// The listeners to open for Kafka clients. There is at least one.
    pub listeners: Vec<ListenerSettings>,
    /// `None` means that there is no HTTP listener.
    pub http: Option<HttpSettings>,
    /// `None` means that the broker is not a mirror.
    pub mirror: Option<MirrorSettings>,
    /// `None` means that the broker is a single node.
    pub replication: Option<ReplicationSettings>,
    /// `None` means that the broker has no object store, and so neither a backup nor tiered topics.
    pub remote: Option<RemoteStorageSettings>,
    /// The topics of `[[topics]]`. They are needed only at the start, so a dynamic change leaves this field empty.
    pub declared_topics: Vec<DeclaredTopic>,
    pub auto_create_topics: bool,
    /// Whether clients may delete topics.
    pub delete_topic_enabled: bool,
    pub num_partitions: i32,
    /// `None` means that a new topic has a replica on every node, however many nodes there come to be.
    pub default_replication_factor: Option<i16>,
    /// Whether a topic may have a replication factor above the number of nodes, and replicas on unknown nodes.
    pub accepts_any_replication_factor: bool,
    /// Whether a single node may start on the directory of a replica set that may be going on without it.
    pub forces_leaving_set: bool,
    /// The limit on the partitions of all topics together.
    pub max_partitions: usize,
    /// The limit on the partitions in one DescribeTopicPartitions response.
    pub describe_partition_limit: usize,
    pub fetch_max_bytes: usize,
    pub fetch_session_slots: usize,
    /// The limit on the memory of all fetch sessions.
    pub fetch_session_bytes: usize,
    pub max_acls: usize,
    pub max_scram_credentials: usize,
    pub max_quota_entities: usize,
    /// The limit on the groups that have settings of their own.
    pub max_configured_groups: usize,
    /// `None` means that every client may do everything.
    pub authorizer: Option<AuthorizerSettings>,
    pub cleaner: CleanerSettings,
    pub network: NetworkSettings,
    pub security: SecuritySettings,
    pub quota_windows: QuotaWindows,
    pub log_manager: LogManagerSettings,
    pub groups: GroupSettings,
    pub transactions: TransactionSettings,
    /// The settings of a topic without overrides.
    pub topic_defaults: Arc<TopicSettings>,
    /// The values that the fields above were read from. Describing and changing settings needs them.
    pub(super) layers: Layers,
    pub(super) notices: Vec<String>,
}

/// How much unused quota a client can save up for a burst, as a length of time at the quota's rate.
#[derive(Clone, Copy, Debug)]
pub struct QuotaWindows {
    /// This window applies to all quotas but `controller_mutation_rate`.
    pub clients: Duration,
    /// This window applies to `controller_mutation_rate`.
    pub mutations: Duration,
}

/// The settings that apply to all logs together. No interval is zero.
#[derive(Clone, Debug)]
pub struct LogManagerSettings {
    /// The limit on the size of the whole data directory, if there is one.
    pub max_bytes: Option<u64>,
    pub retention_check_interval: Duration,
    pub checkpoint_interval: Duration,
    pub producer_expiration_ms: i64,
    pub producer_expiration_check_interval: Duration,
    pub max_producers: usize,
    pub max_producers_per_partition: usize,
}

impl Settings {
    /// Reads the typed fields from the layers, and adds to the `notices` that the caller has collected so far.
    pub(super) fn from_layers(layers: Layers, mut notices: Vec<String>) -> Result<Self, SettingsError> {
        let listeners = listeners::read(&layers, &mut notices)?;
        let http = HttpSettings::read(&layers, &listeners)?;
        let security = SecuritySettings::read(&layers, &listeners, http.as_ref(), &mut notices)?;
        check_unsupported_settings(&layers, &security, &mut notices)?;

        let replication = ReplicationSettings::read(&layers, &listeners, &security, &mut notices)?;

        let default_replication_factor = layers.number_if_set("default.replication.factor");
        let accepts_any_replication_factor = layers.value("accept.any.replication.factor").is_true();
        let needs_replicas = default_replication_factor.is_some_and(|factor| factor > 1);
        if needs_replicas && replication.is_none() && !accepts_any_replication_factor {
            let problem = "is more than one node can meet, so topics created without a factor will be refused. \
                           accept.any.replication.factor=true lets one node take them.";
            notices.push(layers.notice("default.replication.factor", problem));
        }

        let data_dir = read_data_dir(&layers, &mut notices)?;
        let remote = RemoteStorageSettings::read(&layers, &data_dir, &mut notices)?;

        Ok(Self {
            node_id: layers.number("node.id"),
            cluster_id: read_cluster_id(&layers)?,
            rack: layers.value("broker.rack").non_empty_text(),
            data_dir,
            listeners,
            http,
            mirror: MirrorSettings::read(&layers, &mut notices)?,
            replication,
            remote,
            declared_topics: Vec::new(),
            auto_create_topics: layers.value("auto.create.topics.enable").is_true(),
            delete_topic_enabled: layers.value("delete.topic.enable").is_true(),
            num_partitions: layers.number("num.partitions"),
            default_replication_factor,
            accepts_any_replication_factor,
            forces_leaving_set: layers.value("replication.force.leave").is_true(),
            max_partitions: layers.number("max.partitions"),
            describe_partition_limit: layers.number("max.request.partition.size.limit"),
            fetch_max_bytes: layers.number("fetch.max.bytes"),
            fetch_session_slots: layers.number("max.incremental.fetch.session.cache.slots"),
            fetch_session_bytes: layers.number("max.incremental.fetch.session.cache.bytes"),
            max_acls: layers.number("max.acls"),
            max_scram_credentials: layers.number("max.scram.credentials"),
            max_quota_entities: layers.number("max.quota.entities"),
            max_configured_groups: layers.number("max.configured.groups"),
            authorizer: AuthorizerSettings::read(&layers, &mut notices)?,
            cleaner: CleanerSettings::read(&layers)?,
            network: NetworkSettings::read(&layers)?,
            security,
            quota_windows: QuotaWindows::read(&layers),
            log_manager: LogManagerSettings::read(&layers)?,
            groups: GroupSettings::read(&layers)?,
            transactions: TransactionSettings::read(&layers),
            topic_defaults: TopicSettings::read_defaults(&layers)?.into(),
            layers,
            notices,
        })
    }

    /// Returns whether the broker is a node of a replica set, rather than a single node.
    pub fn is_in_replica_set(&self) -> bool {
        self.replication.is_some()
    }

    /// Returns the warnings about the settings, such as one for each setting that does not do what it does in Kafka.
    pub fn notices(&self) -> &[String] {
        &self.notices
    }
}

impl QuotaWindows {
    fn read(layers: &Layers) -> Self {
        // A client can save up one window less than `quota.window.num`, and at least one window.
        let client_windows = layers.number::<u64>("quota.window.num").max(2) - 1;
        let client_window_seconds: u64 = layers.number("quota.window.size.seconds");
        let mutation_windows: u64 = layers.number("controller.quota.window.num");
        let mutation_window_seconds: u64 = layers.number("controller.quota.window.size.seconds");
        Self {
            clients: Duration::from_secs(client_windows * client_window_seconds),
            mutations: Duration::from_secs(mutation_windows * mutation_window_seconds),
        }
    }
}

impl LogManagerSettings {
    fn read(layers: &Layers) -> Result<Self, SettingsError> {
        const MIN_DISK_BYTES: u64 = 1 << 20;
        let max_bytes = layers.value("log.disk.max.bytes").unsigned();
        if max_bytes.is_some_and(|bytes| bytes < MIN_DISK_BYTES) {
            let problem = format!("must be at least {MIN_DISK_BYTES}, or -1 for no limit.");
            return Err(layers.error("log.disk.max.bytes", problem));
        }

        Ok(Self {
            max_bytes,
            retention_check_interval: layers.nonzero_duration("log.retention.check.interval.ms"),
            checkpoint_interval: layers.nonzero_duration("log.flush.offset.checkpoint.interval.ms"),
            producer_expiration_ms: layers.number("producer.id.expiration.ms"),
            producer_expiration_check_interval: layers.nonzero_duration("producer.id.expiration.check.interval.ms"),
            max_producers: layers.number("max.producers"),
            max_producers_per_partition: layers.number("max.producers.per.partition"),
        })
    }
}

fn read_data_dir(layers: &Layers, notices: &mut Vec<String>) -> Result<PathBuf, SettingsError> {
    let directories = layers.value("log.dirs");
    let Some((first, others)) = directories.items().split_first() else {
        return Err(layers.error("log.dirs", "must name a directory."));
    };
    if !others.is_empty() {
        notices.push(layers.notice("log.dirs", format!("names several directories; only {first} is used.")));
    }
    Ok(first.into())
}

fn read_cluster_id(layers: &Layers) -> Result<Option<String>, SettingsError> {
    const MAX_LENGTH: usize = 255;
    let Some(id) = layers.value("cluster.id").non_empty_text() else {
        return Ok(None);
    };
    let is_allowed = |c: char| c.is_ascii_graphic() && !matches!(c, '"' | '\'' | '\\');
    if id.len() > MAX_LENGTH || !id.chars().all(is_allowed) {
        let problem = format!("must be up to {MAX_LENGTH} ASCII characters without blanks, quotes or \\.");
        return Err(layers.error("cluster.id", problem));
    }
    Ok(Some(id))
}

#[cfg(test)]
mod tests {
    use crate::settings::testing::{load, load_error};

    #[test]
    fn no_setting_is_required() {
        let settings = load("", &[]);
        let [listener] = &settings.listeners[..] else { panic!("{settings:?}") };
        assert_eq!(listener.host.as_deref(), Some("localhost"));
        assert_eq!(listener.port, 9092);
        assert_eq!(settings.node_id, 0);
        assert_eq!(settings.data_dir.to_str(), Some("./data"));
        assert_eq!(settings.network.queued_request_bytes, 16 << 20);
        assert_eq!(settings.network.send_buffer_bytes, None);
        assert_eq!(settings.rack, None);
        assert!(settings.auto_create_topics);
        assert!(settings.notices().is_empty());
    }

    #[test]
    fn numbers_and_booleans_may_be_quoted() {
        let settings = load("broker.id = '7'\ndelete.topic.enable = 'False'", &[]);
        assert_eq!(settings.node_id, 7);
        assert!(!settings.delete_topic_enabled);
    }

    #[test]
    fn the_first_of_several_directories_is_used() {
        let settings = load("log.dirs = ['a', 'b']", &[]);
        assert_eq!(settings.notices(), ["f:1: log.dirs names several directories; only a is used."]);
        assert_eq!(load_error("log.dir = ''"), "f:1: log.dir must name a directory.");
    }
}
