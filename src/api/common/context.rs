//! What a handler knows about its request, beside the body.

use std::sync::atomic::AtomicI32;

use super::{ApiError, Peer};
use crate::broker::{Broker, Coordinators};
use crate::groups::{Env, GroupCoordinator, Groups};
use crate::log::{NotLeader, Ticket};
use crate::protocol::{RequestHeader, Str, Uuid};
use crate::security::{Principal, Requester, Subject};
use crate::topics::TopicRef;

/// The surroundings of one request. The other files of this folder add methods for their own subjects.
pub struct Context<'a> {
    pub broker: &'a Broker,
    pub peer: &'a Peer,
    pub header: RequestHeader,
    pub principal: Principal,
    /// The longest wait that any quota has asked for during this request.
    pub(in crate::api) throttle_ms: AtomicI32,
    /// The coordinators, if this node led when the request began. The logs refuse a write once that has changed.
    pub(super) coordinators: Result<&'a Coordinators, NotLeader>,
}

impl<'a> Context<'a> {
    pub fn new(broker: &'a Broker, peer: &'a Peer, header: RequestHeader, principal: Principal) -> Self {
        Self { broker, peer, header, principal, throttle_ms: AtomicI32::new(0), coordinators: broker.coordinators() }
    }

    /// Returns the client as the limits on groups count it.
    pub fn requester(&self) -> Requester {
        let subject = Subject { principal: self.principal.clone(), host: self.peer.info.address.ip() };
        Requester { connection: self.peer.info.number, subject }
    }

    /// Runs `work` under the group coordinator's lock, and charges this client for what the groups grow by. The client
    /// may be told the result once the ticket is complete.
    pub async fn with_groups<T>(
        &self,
        coordinator: &GroupCoordinator,
        work: impl FnOnce(&mut Groups, &Env<'_>) -> T,
    ) -> (Ticket, T) {
        coordinator.with_groups_for(Some(&self.requester()), work).await
    }

    /// Returns the API version of the request.
    pub fn version(&self) -> i16 {
        self.header.version
    }

    pub fn node_id(&self) -> i32 {
        self.broker.settings.node_id
    }

    /// Checks that the partition exists. No right is checked.
    pub fn check_partition_exists(&self, topic: &str, partition: i32) -> Result<(), ApiError> {
        self.broker.topics.get_by_name(topic)?.partition(partition)?;
        Ok(())
    }

    /// Returns the topic that a request means, if it names topics by id from version `ids_since` on.
    pub fn topic_ref(&self, ids_since: i16, name: &Str, id: Uuid) -> TopicRef {
        if self.version() >= ids_since { TopicRef::Id(id) } else { TopicRef::Name(name.clone()) }
    }
}
