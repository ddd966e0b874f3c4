//! Runs the groups' state machine: gives it the clock, the topics and its log, and wakes it at its deadlines.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::task::block_in_place;
use tokio::time::{sleep, timeout};

use super::pattern::TopicPatterns;
use super::{
    Catalog, CatalogTopic, ConsumerHeartbeat, Env, GroupError, GroupLoader, Groups, Journal, Requester, TopicPattern,
};
use crate::blocking::attempt_in_place;
use crate::coordinator::{Alarm, Services, StateTopic, Time};
use crate::log::{Log, LogError, Ticket};
use crate::protocol::messages::consumer_group_heartbeat::ConsumerGroupHeartbeatResponse;
use crate::protocol::{ProducerIdAndEpoch, Str, Uuid};
use crate::record::{KeyValue, TxnMarker, now_ms};
use crate::security::{Access, Acls, Operation, Resource, Subject};
use crate::settings::GroupSettings;
use crate::topics::{Topic, Topics, name};

/// A request waits at most this long for its pattern to be validated, and again for patterns to be matched, so that a
/// member's session does not end meanwhile. The group's next request continues the matching.
const MAX_PATTERN_WAIT: Duration = Duration::from_secs(3);

pub struct GroupCoordinator {
    services: Services,
    /// The lock is asynchronous because its holder may be waiting for the disk, and that must hold up no worker.
    groups: Mutex<Groups>,
    /// This is `__consumer_offsets`.
    pub topic: StateTopic,
    alarm: Alarm,
    patterns: TopicPatterns,
}

impl GroupCoordinator {
    /// Replays `__consumer_offsets`. This blocks on the disk.
    pub fn load(services: &Services) -> Result<Self, LogError> {
        let settings = services.config.current().groups.clone();
        let topic = StateTopic::new(name::CONSUMER_OFFSETS, settings.topic.clone(), services.clone());

        let mut loader = GroupLoader::default();
        topic.replay(|partition, batch, key, value| loader.replay(partition, batch, key, value))?;

        let patterns = TopicPatterns::default();
        let env = Env {
            now: Time::now(),
            catalog: &TopicCatalog::new(services, &patterns),
            journal: &topic,
            requester: None,
        };
        let (_, random_seed) = Uuid::new_v4().as_u64_pair();
        let groups =
            loader.finish(&env, settings, services.config.settings_by_group(), &services.log_manager.caps, random_seed);
        let alarm = Alarm::new(groups.next_deadline_ms());
        Ok(Self { services: services.clone(), groups: Mutex::new(groups), topic, alarm, patterns })
    }

    fn catalog(&self) -> TopicCatalog<'_> {
        TopicCatalog::new(&self.services, &self.patterns)
    }

    /// Runs `work` under the groups' lock. Its result may rest on any earlier write, so a client may be told the
    /// result only once the returned ticket is complete.
    pub async fn with_groups<T>(&self, work: impl FnOnce(&mut Groups, &Env<'_>) -> T) -> (Ticket, T) {
        self.with_groups_for(None, work).await
    }

    /// Does what `with_groups` does, and charges the `requester` for what the groups grow by.
    pub async fn with_groups_for<T>(
        &self,
        requester: Option<&Requester>,
        work: impl FnOnce(&mut Groups, &Env<'_>) -> T,
    ) -> (Ticket, T) {
        let mut groups = self.groups.lock().await;
        let env = Env { now: Time::now(), catalog: &self.catalog(), journal: &self.topic, requester };
        let result = work(&mut groups, &env);
        self.alarm.set(groups.next_deadline_ms());
        (self.topic.last_ticket(), result)
    }

    /// Runs `work` under the groups' lock, and returns its result once all that it may rest on is durable. This does
    /// not wait for `min.insync.replicas`.
    pub async fn with_groups_durably<T>(&self, work: impl FnOnce(&mut Groups, &Env<'_>) -> T) -> T {
        let (ticket, result) = self.with_groups(work).await;
        self.services.log_manager.wait_durable(ticket.without_min_in_sync()).await;
        result
    }

    /// Serves ConsumerGroupHeartbeat. The client may be told the result once the ticket is complete.
    /// `try_park` is called before any wait for patterns, and returns whether there is room for the request to wait.
    pub async fn consumer_heartbeat(
        &self,
        requester: &Requester,
        group_id: &Str,
        request: ConsumerHeartbeat,
        try_park: impl FnOnce() -> bool,
    ) -> (Ticket, Result<ConsumerGroupHeartbeatResponse, GroupError>) {
        // The patterns are held until the group holds them, or they would lose their matches.
        let _patterns = match self.prepare_heartbeat(group_id, &request, try_park).await {
            Ok(patterns) => patterns,
            Err(error) => return (Ticket::DONE, Err(error)),
        };
        self.with_groups_for(Some(requester), |groups, env| groups.consumer_heartbeat(env, group_id, request)).await
    }

    /// Validates a heartbeat, and matches the patterns of the request and of the group. Returns those patterns.
    async fn prepare_heartbeat(
        &self,
        group_id: &str,
        request: &ConsumerHeartbeat,
        try_park: impl FnOnce() -> bool,
    ) -> Result<Vec<Arc<TopicPattern>>, GroupError> {
        request.validate(group_id, &self.services.config.current().groups)?;
        if request.is_leaving() {
            return Ok(Vec::new());
        }

        let (_, mut patterns) = self.with_groups(|groups, env| groups.subscribed_patterns(env, group_id)).await;
        let regex = request.subscribed_topic_regex.as_ref().filter(|regex| !regex.is_empty());
        let requested = regex.map(|regex| self.patterns.get_or_create(regex));

        let topics_version = self.services.topics.version();
        let needs_validation = requested.as_ref().is_some_and(|pattern| !pattern.is_validated());
        let needs_matching = requested.iter().chain(&patterns).any(|pattern| !pattern.is_up_to_date(topics_version));
        if (needs_validation || needs_matching) && !try_park() {
            return Err(GroupError::PatternsBusy);
        }

        if let Some(pattern) = requested {
            let validity = timeout(MAX_PATTERN_WAIT, pattern.validate(&self.services.pools.topic_patterns)).await;
            validity.map_err(|_| GroupError::PatternsBusy)??;
            patterns.insert(0, pattern);
        }
        self.match_patterns(&patterns).await;
        Ok(patterns)
    }

    /// Matches the patterns to which the group subscribes against the topics that they have not seen. If
    /// `try_park` finds no room for the request to wait, the group goes on with the matches that it has.
    pub async fn match_patterns_of_group(&self, group_id: &str, try_park: impl FnOnce() -> bool) {
        let (_, patterns) = self.with_groups(|groups, env| groups.subscribed_patterns(env, group_id)).await;
        let topics_version = self.services.topics.version();
        let needs_matching = patterns.iter().any(|pattern| !pattern.is_up_to_date(topics_version));
        if needs_matching && try_park() {
            self.match_patterns(&patterns).await;
        }
    }

    async fn match_patterns(&self, patterns: &[Arc<TopicPattern>]) {
        let Services { topics, pools, .. } = &self.services;
        let match_all = async {
            for pattern in patterns {
                self.patterns.match_new_names(pattern, topics, &pools.topic_patterns).await;
            }
        };
        // When the time runs out, the group goes on with the matches that it has.
        let _ = timeout(MAX_PATTERN_WAIT, match_all).await;
    }

    /// Lets `read` see the groups, for monitoring. What it sees may not be durable yet. This blocks on the lock.
    pub fn inspect<T>(&self, read: impl FnOnce(&Groups, &dyn Catalog) -> T) -> T {
        read(&self.groups.blocking_lock(), &self.catalog())
    }

    /// Puts the broker's current settings in force for all groups. This blocks on the lock.
    pub fn reconfigure_all(&self) {
        let config = &self.services.config;
        let defaults = config.current().groups.clone();
        let by_group = config.settings_by_group();
        self.groups.blocking_lock().configure_all(defaults, by_group);
    }

    /// Gives one group settings of its own, or with `None` the broker's. This blocks on the lock.
    pub fn reconfigure_group(&self, group_id: &str, settings: Option<GroupSettings>) {
        self.groups.blocking_lock().configure(group_id, settings);
    }

    /// Writes a marker to `log`, which is this partition of `offsets_topic`, and commits or discards the offsets that
    /// the marker's transaction has there.
    pub async fn complete_transaction(
        &self,
        offsets_topic: &Topic,
        partition: i32,
        log: &Arc<Log>,
        marker: TxnMarker,
    ) -> Result<Ticket, LogError> {
        let batch = marker.to_batch(now_ms());
        // The marker is written under the groups' lock, so that offsets take effect in the order of their records.
        let (_, result) = self
            .with_groups(|groups, _| {
                let ticket = attempt_in_place(|blocking| self.topic.append_batch(log, &batch, blocking))?;
                groups.apply_txn_marker(marker, |group| StateTopic::partition_for(offsets_topic, group) == partition);
                Ok(ticket)
            })
            .await;
        result
    }

    /// Calls the state machine at each of its deadlines. This never returns.
    pub async fn run_timers(self: Arc<Self>) {
        loop {
            self.alarm.wait().await;
            self.with_groups(Groups::handle_timeouts).await;
        }
    }

    /// Removes expired offsets at every `offsets.retention.check.interval.ms`. This never returns.
    pub async fn run_offset_expiry(self: Arc<Self>) {
        loop {
            sleep(self.services.config.at_start().groups.offsets_check_interval).await;
            self.with_groups(|groups, env| block_in_place(|| groups.expire_offsets(env))).await;
        }
    }
}

impl Journal for StateTopic {
    /// The state machine writes while it holds the groups' lock, so at most one thread blocks here.
    fn append(&self, group: &str, producer: Option<ProducerIdAndEpoch>, records: &[KeyValue]) -> bool {
        attempt_in_place(|blocking| StateTopic::append(self, group, records, producer, blocking)).is_ok()
    }
}

/// The topics, and who may describe them, as the state machine sees them.
struct TopicCatalog<'a> {
    topics: &'a Topics,
    acls: Option<&'a Acls>,
    patterns: &'a TopicPatterns,
}

impl<'a> TopicCatalog<'a> {
    fn new(services: &'a Services, patterns: &'a TopicPatterns) -> Self {
        Self { topics: &services.topics, acls: services.acls.as_deref(), patterns }
    }
}

impl Catalog for TopicCatalog<'_> {
    fn version(&self) -> u64 {
        self.topics.version() + self.patterns.version() + self.acls.map_or(0, Acls::version)
    }

    fn by_name(&self, name: &str) -> Option<CatalogTopic> {
        self.topics.get_by_name(name).ok().map(catalog_topic)
    }

    fn by_id(&self, id: Uuid) -> Option<CatalogTopic> {
        self.topics.get_by_id(id).ok().map(catalog_topic)
    }

    fn pattern(&self, text: &Str) -> Arc<TopicPattern> {
        self.patterns.get_or_create(text)
    }

    fn may_describe(&self, topic: &str, client: &Subject) -> bool {
        let access = Access::new(self.acls, &client.principal, client.host, "an assignment");
        access.allows(Operation::Describe, Resource::Topic(topic))
    }
}

fn catalog_topic(topic: Arc<Topic>) -> CatalogTopic {
    CatalogTopic { id: topic.id, name: topic.name.clone(), partition_count: topic.partitions.len() as i32 }
}
