//! Asking the source about itself, and making sure that it is the one that was copied.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::ops::RangeInclusive;

use regex_lite::Regex;

use super::MirrorError;
use crate::broker::Broker;
use crate::client::{ClientConnection, ConnectOptions};
use crate::metadata::Source;
use crate::protocol::messages::metadata::*;
use crate::protocol::{ErrorCode, Message, Str, Uuid, owned};
use crate::topics::name;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Address(pub String, pub u16);

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.0.escape_debug(), self.1)
    }
}

/// The source as one of its brokers has just described it.
pub(super) struct View {
    cluster_id: Str,
    pub brokers: HashMap<i32, Address>,
    pub topics: Vec<MetadataResponseTopic>,
    /// Whether it came over the connection that gave the last view to be trusted, so that no restart lies between.
    is_continuous: bool,
}

pub(super) fn name_of(topic: &MetadataResponseTopic) -> &str {
    topic.name.as_deref().unwrap_or_default()
}

impl View {
    /// The topics to copy.
    pub fn matching<'a>(&'a self, pattern: &'a Regex) -> impl Iterator<Item = &'a MetadataResponseTopic> {
        let is_own = |topic: &MetadataResponseTopic| topic.is_internal || name::is_internal(name_of(topic));
        self.topics
            .iter()
            .filter(move |it| it.error_code == ErrorCode::NONE && !is_own(it) && pattern.is_match(name_of(it)))
    }
}

pub(super) struct Cluster {
    route: ConnectOptions,
    servers: Vec<Address>,
    /// The brokers of the last view to be trusted.
    known: Vec<Address>,
    /// The one that is asked about the cluster as a whole, and whether its connection gave that view.
    informant: Option<(Address, bool)>,
    connections: HashMap<Address, ClientConnection>,
}

impl Cluster {
    pub fn new(servers: Vec<Address>, route: ConnectOptions) -> Self {
        Self { route, servers, known: Vec::new(), informant: None, connections: HashMap::new() }
    }

    pub async fn ask<Q: Message, R: Message>(
        &mut self,
        whom: &Address,
        versions: RangeInclusive<i16>,
        request: &Q,
    ) -> Result<R, MirrorError> {
        // One that fails is not put back.
        let open = self.connections.remove(whom);
        let call = async {
            let mut connection = match open {
                Some(connection) => connection,
                None => ClientConnection::open(&whom.0, whom.1, &self.route).await?,
            };
            connection.call(versions, request).await.map(|response| (connection, response))
        };
        let outcome = call.await.inspect_err(|_| _ = self.informant.take_if(|(informant, _)| informant == whom));
        let (connection, response) = outcome.map_err(|error| MirrorError::Source(whom.clone(), error))?;
        self.connections.insert(whom.clone(), connection);
        Ok(response)
    }

    /// Asks the informant, or else each broker until one answers.
    pub async fn ask_any<Q: Message, R: Message>(
        &mut self,
        versions: RangeInclusive<i16>,
        request: &Q,
    ) -> Result<R, MirrorError> {
        let mut first_failure = None;
        let others = self.servers.iter().chain(self.known.iter().filter(|known| !self.servers.contains(known)));
        for whom in Vec::from_iter(self.informant.iter().map(|(informant, _)| informant).chain(others).cloned()) {
            match self.ask(&whom, versions.clone(), request).await {
                Ok(response) => {
                    self.informant.get_or_insert((whom, false));
                    return Ok(response);
                }
                Err(error) => _ = first_failure.get_or_insert(error),
            }
        }
        Err(first_failure.unwrap_or(MirrorError::Stranger("mirror.bootstrap.servers is empty".into())))
    }

    /// Of these topics, or of all.
    pub async fn metadata(&mut self, names: Option<Vec<Str>>) -> Result<MetadataResponse, MirrorError> {
        let named = |name| MetadataRequestTopic { name: Some(name), ..Default::default() };
        let topics = names.map(|names| names.into_iter().map(named).collect());
        self.ask_any(10..=12, &MetadataRequest { topics, allow_auto_topic_creation: false, ..Default::default() }).await
    }

    pub async fn view(&mut self) -> Result<View, MirrorError> {
        let MetadataResponse { cluster_id, brokers, topics, .. } = self.metadata(None).await?;
        Ok(View {
            cluster_id: owned(&cluster_id.unwrap_or_default()),
            brokers: brokers.iter().map(|it| (it.node_id, Address(it.host.to_string(), it.port as u16))).collect(),
            topics,
            is_continuous: self.informant.as_ref().is_some_and(|(_, was_trusted)| *was_trusted),
        })
    }

    /// A source that was set up anew can have the old cluster id, but none of the old topic ids. Blocks.
    pub fn check_identity(&mut self, broker: &Broker, view: &View) -> Result<(), MirrorError> {
        let (stored, ids) =
            (broker.mirror.source.lock().clone(), HashSet::<_>::from_iter(view.topics.iter().map(|it| it.topic_id)));
        let mut copies = broker.topics.all();
        copies.retain(|topic| !topic.is_internal());
        let is_witnessed =
            |source: &Source| copies.iter().map(|it| &it.id).chain([&source.witness]).any(|id| ids.contains(id));
        let fault = match &stored {
            None => copies.iter().find(|topic| !ids.contains(&topic.id)).map(|topic| {
                format!(
                    "this data directory has the topic {}, which is not the source's; start on an empty one",
                    topic.name
                )
            }),
            Some(source) if source.cluster_id != view.cluster_id => Some(format!(
                "the source is the cluster {:?} now, and this is a copy of {:?}; the copy is kept as it is",
                &*view.cluster_id, &*source.cluster_id
            )),
            Some(source) => (!copies.is_empty() && !view.is_continuous && !is_witnessed(source))
                .then(|| "the source came back without any of the copied topics; the copy is kept as it is".into()),
        };
        if let Some(fault) = fault {
            self.informant = None;
            return Err(MirrorError::Stranger(fault));
        }
        let internal = || view.topics.iter().find(|topic| topic.is_internal).map(|topic| topic.topic_id);
        let witness = stored.map(|it| it.witness).filter(|id| !id.is_nil() && ids.contains(id)).or_else(internal);
        broker.remember_source(Some(Source {
            cluster_id: view.cluster_id.clone(),
            witness: witness.unwrap_or(Uuid::nil()),
        }))?;
        self.informant.iter_mut().for_each(|(_, was_trusted)| *was_trusted = true);
        self.known = view.brokers.values().cloned().collect();
        self.connections.retain(|address, _| self.known.contains(address) || self.servers.contains(address));
        Ok(())
    }
}
