//! What the state machine is given of the world around it: the time, the topics, and a place to write records.

use std::sync::Arc;

use super::{Requester, TopicPattern};
use crate::coordinator::Time;
use crate::protocol::{ProducerIdAndEpoch, Str, TopicIdPartition, Uuid};
use crate::record::KeyValue;
use crate::security::Subject;

/// The surroundings of one call to the state machine.
#[derive(Clone, Copy)]
pub struct Env<'a> {
    pub now: Time,
    pub catalog: &'a dyn Catalog,
    pub journal: &'a dyn Journal,
    /// The client that is charged for what the groups grow by. This is `None` for the broker's own work.
    pub requester: Option<&'a Requester>,
}

/// What the state machine needs to know about one topic.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CatalogTopic {
    pub id: Uuid,
    pub name: Str,
    pub partition_count: i32,
}

impl CatalogTopic {
    /// Returns all of the topic's partitions, in order.
    pub(super) fn partitions(&self) -> impl Iterator<Item = TopicIdPartition> {
        (0..self.partition_count).map(|partition| TopicIdPartition::new(self.id, partition))
    }
}

/// The broker's topics, and who may describe them.
pub trait Catalog {
    /// Returns a number that changes whenever a topic is created, grows or is deleted, whenever a pattern has
    /// matched more names, and whenever `may_describe` may give a different answer.
    fn version(&self) -> u64;

    /// Returns the topic with this name, if there is one.
    fn by_name(&self, name: &str) -> Option<CatalogTopic>;

    /// Returns the topic with this id, if there is one.
    fn by_id(&self, id: Uuid) -> Option<CatalogTopic>;

    /// Returns the pattern with this text. It keeps the names that it has matched for as long as anybody holds it.
    fn pattern(&self, text: &Str) -> Arc<TopicPattern>;

    /// Returns whether the client may know that the topic exists.
    fn may_describe(&self, topic: &str, client: &Subject) -> bool;
}

/// The place to which groups write their records. In the broker, this is `__consumer_offsets`.
pub trait Journal {
    /// Writes all of the records or none of them, and returns whether they were written. With a `producer`, the records
    /// are part of that producer's transaction.
    fn append(&self, group_id: &str, producer: Option<ProducerIdAndEpoch>, records: &[KeyValue]) -> bool;
}
