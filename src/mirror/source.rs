//! Sends requests to the source cluster, and verifies that the source is the cluster that was copied.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;

use regex_lite::Regex;

use super::MirrorError;
use crate::broker::Broker;
use crate::client::{ClientConnection, ClientError, ConnectOptions};
use crate::metadata::MirrorSource;
use crate::protocol::messages::metadata::*;
use crate::protocol::{ErrorCode, Message, Str, Uuid, owned};
use crate::settings::MirrorSettings;
use crate::topics::name;

const METADATA_VERSIONS: RangeInclusive<i16> = 10..=12;

/// The address of a broker of the source.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct BrokerAddress {
    pub host: String,
    pub port: u16,
}

impl BrokerAddress {
    pub fn bootstrap_servers(settings: &MirrorSettings) -> Vec<Self> {
        settings.bootstrap_servers.iter().map(|(host, port)| Self { host: host.clone(), port: *port }).collect()
    }

    pub async fn connect(&self, options: &ConnectOptions) -> Result<ClientConnection, ClientError> {
        ClientConnection::open(&self.host, self.port, options).await
    }
}

impl fmt::Display for BrokerAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host.escape_debug(), self.port)
    }
}

/// The source as one of its brokers has just described it.
pub(super) struct SourceMetadata {
    cluster_id: Str,
    /// The address of each broker, by node id.
    pub brokers: HashMap<i32, BrokerAddress>,
    pub topics: Vec<MetadataResponseTopic>,
    /// Whether this came over the same connection as the last verified metadata. If so, the source has not restarted
    /// in between.
    is_from_verified_connection: bool,
}

pub(super) fn topic_name(topic: &MetadataResponseTopic) -> &str {
    topic.name.as_deref().unwrap_or_default()
}

impl SourceMetadata {
    /// Returns the topics to copy: those that match the pattern, are not internal, and have no error.
    pub fn mirrored_topics<'a>(&'a self, pattern: &'a Regex) -> impl Iterator<Item = &'a MetadataResponseTopic> {
        self.topics.iter().filter(|topic| {
            let is_internal = topic.is_internal || name::is_internal(topic_name(topic));
            topic.error_code == ErrorCode::NONE && !is_internal && pattern.is_match(topic_name(topic))
        })
    }

    /// Returns the ids of all topics, whether they are mirrored or not.
    pub fn topic_ids(&self) -> HashSet<Uuid> {
        self.topics.iter().map(|topic| topic.topic_id).collect()
    }

    /// Returns why this cluster cannot be the one that was copied, or `None` if it can. `stored` is what the mirror
    /// remembers of its source, which is nothing before the first contact.
    fn identity_mismatch(&self, broker: &Broker, stored: Option<&MirrorSource>) -> Option<String> {
        let source_ids = self.topic_ids();
        let mut local_topics = broker.topics.all();
        local_topics.retain(|topic| !topic.is_internal());

        let Some(stored) = stored else {
            let foreign = local_topics.iter().find(|topic| !source_ids.contains(&topic.id))?;
            return Some(format!(
                "this data directory has the topic {}, which is not the source's; start on an empty one",
                foreign.name
            ));
        };
        if stored.cluster_id != self.cluster_id {
            return Some(format!(
                "the source is the cluster {:?} now, and this is a copy of {:?}; the copy is kept as it is",
                &*self.cluster_id, &*stored.cluster_id
            ));
        }

        // A source that was set up anew can have the old cluster id, but none of the old topic ids.
        let has_known_topic = source_ids.contains(&stored.internal_topic_id)
            || local_topics.iter().any(|topic| source_ids.contains(&topic.id));
        let may_be_new_cluster = !self.is_from_verified_connection && !has_known_topic;
        if may_be_new_cluster && !local_topics.is_empty() {
            return Some("the source came back without any of the copied topics; the copy is kept as it is".into());
        }
        None
    }

    /// Returns the id of an internal topic, by which the source can be recognized even after all the copied topics
    /// have been deleted there. The stored id is kept while the source has it. The id is nil if there is no such topic.
    fn choose_internal_topic_id(&self, stored: Option<&MirrorSource>) -> Uuid {
        if let Some(stored) = stored
            && !stored.internal_topic_id.is_nil()
            && self.topics.iter().any(|topic| topic.topic_id == stored.internal_topic_id)
        {
            return stored.internal_topic_id;
        }
        self.topics.iter().find(|topic| topic.is_internal).map_or(Uuid::nil(), |topic| topic.topic_id)
    }
}

/// The broker that gets the requests which any broker could answer, for as long as its connection works.
struct PreferredBroker {
    address: BrokerAddress,
    /// Whether metadata from the current connection has passed `verify_identity`.
    is_verified: bool,
}

/// The connections over which the refresh task talks to the source. Each fetcher has its own connection.
pub(super) struct SourceCluster {
    broker: Arc<Broker>,
    connect_options: ConnectOptions,
    bootstrap_servers: Vec<BrokerAddress>,
    /// The brokers in the last verified metadata.
    known_brokers: Vec<BrokerAddress>,
    preferred: Option<PreferredBroker>,
    connections: HashMap<BrokerAddress, ClientConnection>,
}

impl SourceCluster {
    pub fn new(broker: Arc<Broker>, bootstrap_servers: Vec<BrokerAddress>, connect_options: ConnectOptions) -> Self {
        Self {
            broker,
            connect_options,
            bootstrap_servers,
            known_brokers: Vec::new(),
            preferred: None,
            connections: HashMap::new(),
        }
    }

    /// Sends a request to one broker. If that fails, the broker is no longer the preferred one.
    pub async fn call<Request: Message, Response: Message>(
        &mut self,
        address: &BrokerAddress,
        versions: RangeInclusive<i16>,
        request: &Request,
    ) -> Result<Response, MirrorError> {
        self.broker.mirror.progress.record_request();
        // A promotion must not wait for a source that is dead.
        let broker = self.broker.clone();
        let outcome = broker.role.run_until_promotion(self.connect_and_call(address, versions, request)).await;
        match outcome.ok_or(MirrorError::Promoting)? {
            Ok(response) => {
                self.broker.mirror.progress.record_answer();
                Ok(response)
            }
            // The broker is fine, and only lacks this request.
            Err(error @ ClientError::UnsupportedVersion { .. }) => {
                self.broker.mirror.progress.record_answer();
                Err(MirrorError::Source(address.clone(), error))
            }
            Err(error) => {
                self.broker.mirror.progress.record_failed_request();
                if self.preferred.as_ref().is_some_and(|preferred| preferred.address == *address) {
                    self.preferred = None;
                }
                Err(MirrorError::Source(address.clone(), error))
            }
        }
    }

    async fn connect_and_call<Request: Message, Response: Message>(
        &mut self,
        address: &BrokerAddress,
        versions: RangeInclusive<i16>,
        request: &Request,
    ) -> Result<Response, ClientError> {
        // The connection is taken out of the map, and put back only if the request succeeds or was never sent.
        let mut connection = match self.connections.remove(address) {
            Some(connection) => connection,
            None => address.connect(&self.connect_options).await?,
        };
        let outcome = connection.call(versions, request).await;
        if matches!(outcome, Ok(_) | Err(ClientError::UnsupportedVersion { .. })) {
            self.connections.insert(address.clone(), connection);
        }
        outcome
    }

    /// Sends a request to each broker in turn until one answers. If none does, this returns the first error.
    pub async fn call_any<Request: Message, Response: Message>(
        &mut self,
        versions: RangeInclusive<i16>,
        request: &Request,
    ) -> Result<Response, MirrorError> {
        let mut first_error = None;
        for address in self.brokers_to_try() {
            match self.call(&address, versions.clone(), request).await {
                Ok(response) => {
                    if self.preferred.is_none() {
                        self.preferred = Some(PreferredBroker { address, is_verified: false });
                    }
                    return Ok(response);
                }
                Err(error @ MirrorError::Source(_, ClientError::UnsupportedVersion { .. })) => return Err(error),
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        Err(first_error.unwrap_or(MirrorError::WrongSource("mirror.bootstrap.servers is empty".into())))
    }

    /// Returns the preferred broker, then the bootstrap servers, and then the other known brokers.
    fn brokers_to_try(&self) -> Vec<BrokerAddress> {
        let mut addresses = Vec::new();
        if let Some(preferred) = &self.preferred {
            addresses.push(preferred.address.clone());
        }
        addresses.extend_from_slice(&self.bootstrap_servers);
        addresses.extend(self.known_brokers.iter().filter(|known| !self.bootstrap_servers.contains(known)).cloned());
        addresses
    }

    /// Requests the metadata of the named topics, or of all topics for `None`.
    pub async fn request_metadata(&mut self, names: Option<Vec<Str>>) -> Result<MetadataResponse, MirrorError> {
        let by_name = |name| MetadataRequestTopic { name: Some(name), ..Default::default() };
        let topics = names.map(|names| names.into_iter().map(by_name).collect());
        let request = MetadataRequest { topics, allow_auto_topic_creation: false, ..Default::default() };
        self.call_any(METADATA_VERSIONS, &request).await
    }

    /// Returns the metadata of the whole cluster, which must pass `verify_identity` before it is acted on.
    pub async fn describe(&mut self) -> Result<SourceMetadata, MirrorError> {
        let MetadataResponse { cluster_id, brokers, topics, .. } = self.request_metadata(None).await?;
        let brokers = brokers
            .iter()
            .map(|broker| (broker.node_id, BrokerAddress { host: broker.host.to_string(), port: broker.port as u16 }))
            .collect();
        Ok(SourceMetadata {
            cluster_id: owned(&cluster_id.unwrap_or_default()),
            brokers,
            topics,
            is_from_verified_connection: self.preferred.as_ref().is_some_and(|preferred| preferred.is_verified),
        })
    }

    /// Checks that the metadata describes the cluster that was copied. If so, this stores the cluster's identity and
    /// takes over its list of brokers. This blocks on the disk.
    pub fn verify_identity(&mut self, broker: &Broker, metadata: &SourceMetadata) -> Result<(), MirrorError> {
        let stored = broker.mirror.source.lock().clone();
        if let Some(mismatch) = metadata.identity_mismatch(broker, stored.as_ref()) {
            self.preferred = None;
            return Err(MirrorError::WrongSource(mismatch));
        }

        let internal_topic_id = metadata.choose_internal_topic_id(stored.as_ref());
        broker.store_source(MirrorSource { cluster_id: metadata.cluster_id.clone(), internal_topic_id })?;

        if let Some(preferred) = &mut self.preferred {
            preferred.is_verified = true;
        }
        self.known_brokers = metadata.brokers.values().cloned().collect();
        self.connections
            .retain(|address, _| self.known_brokers.contains(address) || self.bootstrap_servers.contains(address));
        Ok(())
    }
}
