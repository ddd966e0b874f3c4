//! Runs the group coordinator: gives it the clock, the topics and its log, and wakes it at its deadlines.

use std::sync::Arc;

use tokio::task::block_in_place;
use tokio::time::sleep;

use super::clock::{Alarm, now};
use super::internal_topic::StateTopic;
use super::{Broker, LiveSettings, OpenError};
use crate::groups::{Catalog, Env, Groups, Journal, Loader, TopicInfo};
use crate::log::Ticket;
use crate::protocol::{ProducerId, Str, Uuid};
use crate::record::{BatchBuilder, KeyValue, now_ms};
use crate::security::{Access, Acls, Operation, Resource, Subject};
use crate::topics::{Topic, Topics, name};

pub struct GroupCoordinator {
    /// Waiting for it holds up no worker, though its holder may be waiting for the disk.
    state: tokio::sync::Mutex<Groups>,
    pub topic: StateTopic,
    alarm: Alarm,
}

fn info(topic: Arc<Topic>) -> TopicInfo {
    TopicInfo { id: topic.id, name: topic.name.clone(), partitions: topic.partitions.len() as i32 }
}

struct TopicCatalog<'a>(&'a Topics, Option<&'a Acls>);

impl Catalog for TopicCatalog<'_> {
    fn version(&self) -> u64 {
        self.0.changes() + self.1.map_or(0, Acls::version)
    }

    fn by_name(&self, name: &str) -> Option<TopicInfo> {
        self.0.named(name).ok().map(info)
    }

    fn by_id(&self, id: Uuid) -> Option<TopicInfo> {
        self.0.with_id(id).ok().map(info)
    }

    fn list(&self) -> Vec<TopicInfo> {
        self.0.all().into_iter().map(info).collect()
    }

    fn may_describe(&self, topic: &str, Subject { principal, host }: &Subject) -> bool {
        Access::new(self.1, principal, *host, "an assignment").allows(Operation::Describe, Resource::Topic(topic))
    }
}

struct OffsetsLog<'a>(&'a StateTopic, &'a Topics);

impl Journal for OffsetsLog<'_> {
    fn append(&self, group: &str, producer: Option<(ProducerId, i16)>, entries: &[KeyValue]) -> bool {
        let records = BatchBuilder::of(entries, now_ms());
        self.0.append(
            self.1,
            group,
            producer.into_iter().fold(records, |records, (id, epoch)| records.in_transaction(id, epoch, 0)),
        )
    }
}

impl GroupCoordinator {
    /// Blocks.
    pub(super) fn load(topics: &Topics, acls: Option<&Acls>, live: &LiveSettings) -> Result<Self, OpenError> {
        let settings = live.current().groups.clone();
        let (topic, mut loader) = (StateTopic::new(name::CONSUMER_OFFSETS, settings.topic.clone()), Loader::default());
        topic.replay(topics, |log, batch, key, value| loader.replay(log, batch, key, value))?;
        let env = Env { now: now(), catalog: &TopicCatalog(topics, acls), journal: &OffsetsLog(&topic, topics) };
        let groups = loader.finish(&env, settings, live.resolve_groups(), Uuid::new_v4().as_u64_pair().1);
        Ok(Self { alarm: Alarm::new(groups.next_deadline_ms()), state: groups.into(), topic })
    }

    /// For work in a lane that must not be cancelled halfway, and that writes nothing to the groups' log.
    pub(super) fn blocking_lock(&self) -> tokio::sync::MutexGuard<'_, Groups> {
        self.state.blocking_lock()
    }
}

impl Broker {
    /// What `work` gives may be told to a client once the ticket is complete: it may rest on any earlier write.
    pub async fn with_groups<T>(&self, work: impl FnOnce(&mut Groups, &Env<'_>) -> T) -> (Ticket, T) {
        let mut groups = self.groups.state.lock().await;
        let journal = OffsetsLog(&self.groups.topic, &self.topics);
        let catalog = TopicCatalog(&self.topics, self.acls.as_ref());
        let result = work(&mut groups, &Env { now: now(), catalog: &catalog, journal: &journal });
        self.groups.alarm.set(groups.next_deadline_ms());
        (self.groups.topic.last_ticket(), result)
    }

    /// Blocks. What it shows may not be durable yet.
    pub fn peek_at_groups<T>(&self, look: impl FnOnce(&Groups, &dyn Catalog) -> T) -> T {
        look(&self.groups.blocking_lock(), &TopicCatalog(&self.topics, self.acls.as_ref()))
    }

    /// The partition that holds the group's offsets. `None` if its topic cannot be created.
    pub async fn offsets_partition(&self, group: &str) -> Option<(Str, i32)> {
        self.ensure_created(&self.groups.topic)
            .await
            .map(|topic| (topic.name.clone(), StateTopic::partition_of(&topic, group)))
    }

    pub(super) async fn watch_groups(self: Arc<Self>) {
        loop {
            self.groups.alarm.ring().await;
            self.with_groups(Groups::on_time).await;
        }
    }

    pub(super) async fn expire_offsets(self: Arc<Self>) {
        loop {
            sleep(self.settings.groups.offsets_check_interval).await;
            self.with_groups(|groups, env| block_in_place(|| groups.expire_offsets(env))).await;
        }
    }
}
