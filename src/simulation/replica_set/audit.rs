//! Checks a set whose faults have ended against what its clients were told. Every node has to pass the checks of a single
//! node's audit, and all nodes have to reach the same contents.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::NODE_IDS;
use super::client::Client;
use super::environment::Failure;
use super::observations::Observations;
use super::set::ReplicaSet;
use super::workload::group_of_commit;
use crate::broker::Broker;
use crate::metadata::TopicValue;
use crate::protocol::messages::offset_fetch::*;
use crate::protocol::{ErrorCode, Offset, Str, TopicIdPartition, Uuid};
use crate::simulation::audit::{
    OFFSET_FETCH_VERSION, check_consumed_partition, check_topics, check_transactions_are_whole, offset_fetch_request,
};
use crate::simulation::client::ConsumedPartition;
use crate::simulation::ledger::Fact;
use crate::simulation::transactions::TRANSACTIONAL_IDS;
use crate::simulation::workload::{COMPACTED_TOPIC, TRANSACTIONAL_TOPIC};
use crate::topics::Topic;

pub async fn run(set: &mut ReplicaSet) -> Result<(), Failure> {
    let client = &mut Client::new(&set.environment);

    // New producer instances abort what the old ones left open.
    for id in TRANSACTIONAL_IDS {
        set.retry("a transactional producer starts", async |_| client.init_producer(Some(id.into())).await).await?;
    }

    // The leader goes first, so that a loss is reported as one even if it keeps the standbys from following.
    let read_leader = async |set: &ReplicaSet| NodeContents::read_leader(set, client).await;
    let leader_contents = retry_with_reason(set, "the leader serves its records", read_leader).await?;
    let expected_offsets = check(set, |observations| leader_contents.check(observations))?;
    check_offsets(set, client, expected_offsets).await?;

    for node_id in NODE_IDS {
        let read_if_equal = async |set: &ReplicaSet| {
            let contents = NodeContents::read(set, client, node_id).await?;
            let leader_contents = NodeContents::read_leader(set, client).await?;
            contents.outline.check_has_caught_up_with(&leader_contents.outline)?;
            Ok((contents, leader_contents))
        };
        let goal = format!("node {node_id} has caught up");
        let (contents, leader_contents) = retry_with_reason(set, &goal, read_if_equal).await?;
        check(set, |observations| contents.check(observations))?;
        check(set, |_| contents.check_same_records(&leader_contents))?;
    }
    set.wait_until_all_in_sync().await
}

/// Does what `ReplicaSet::retry` does. If the set is stuck, the failure says why the last attempt has failed.
async fn retry_with_reason<T>(
    set: &mut ReplicaSet,
    goal: &str,
    mut attempt: impl AsyncFnMut(&ReplicaSet) -> Result<T, String>,
) -> Result<T, Failure> {
    let mut last_reason = String::new();
    let result = set.retry(goal, async |set| attempt(set).await.map_err(|reason| last_reason = reason).ok()).await;
    match result {
        Err(Failure::Stuck(goal)) => Err(Failure::Stuck(format!("{goal}: {last_reason}"))),
        result => result,
    }
}

/// Runs checks that panic, and turns a panic into a failure of the audit.
fn check<T>(set: &ReplicaSet, checks: impl FnOnce(&Observations) -> T) -> Result<T, Failure> {
    let observations = set.environment.observations.lock();
    catch_unwind(AssertUnwindSafe(|| checks(&observations))).map_err(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Failure::Audit(message.unwrap_or_default().to_owned())
    })
}

/// Checks the offsets that transactions have committed, which are given, and those that were committed on their own.
async fn check_offsets(
    set: &mut ReplicaSet,
    client: &mut Client,
    mut expected_offsets: HashMap<Str, Offset>,
) -> Result<(), Failure> {
    for fact in set.environment.observations.lock().ledger.facts() {
        if let Fact::OffsetCommitted(offset) = fact {
            expected_offsets.insert(group_of_commit(*offset), *offset);
        }
    }

    for (group_id, expected) in expected_offsets {
        let request = offset_fetch_request(group_id.clone());
        let fetch_offset = async |_: &ReplicaSet| {
            let response: OffsetFetchResponse = client.call_leader(OFFSET_FETCH_VERSION, &request).await?;
            let partition = response.topics.first()?.partitions.first()?;
            let is_answer = response.error_code == ErrorCode::NONE && partition.error_code == ErrorCode::NONE;
            is_answer.then_some(partition.committed_offset)
        };
        let offset = set.retry("a group's offset can be fetched", fetch_offset).await?;
        if offset != expected {
            return Err(Failure::Audit(format!("group {group_id} has the offset {offset}, and not {expected}")));
        }
    }
    Ok(())
}

/// The metadata of a node, and the offsets of its logs.
#[derive(PartialEq)]
struct Outline {
    topics: HashMap<Uuid, TopicValue>,
    /// The resource names of the ACLs.
    acls: BTreeSet<Str>,
    /// The start and the end of every partition, those of the coordinators too.
    offsets: BTreeMap<TopicIdPartition, Range<Offset>>,
}

impl Outline {
    fn of(broker: &Broker) -> Self {
        let mut offsets = BTreeMap::new();
        for log in broker.topics.logs().iter().filter(|log| !log.is_metadata_log()) {
            offsets.insert(log.id(), log.offset_snapshot().log_start_offset..log.end().offset());
        }
        let acls = broker.metadata_image().acls.into_iter().map(|acl| acl.name).collect();
        Self { topics: broker.topics.to_values(), acls, offsets }
    }

    /// A standby may start later than its leader, because it may have applied a DeleteRecords that was never committed.
    /// The check of each partition makes sure that such a deletion was requested.
    fn check_has_caught_up_with(&self, leader: &Self) -> Result<(), String> {
        if self.topics != leader.topics || self.acls != leader.acls {
            return Err("its topics or its ACLs differ from the leader's".into());
        }
        for (partition, of_leader) in &leader.offsets {
            let own = self.offsets.get(partition);
            if !own.is_some_and(|own| own.start >= of_leader.start && own.end == of_leader.end) {
                let name = &self.topics[&partition.topic_id].name;
                return Err(format!("{name}-{} has the offsets {own:?}, and not {of_leader:?}", partition.partition));
            }
        }
        Ok(())
    }
}

/// What one node holds.
struct NodeContents {
    node_id: i32,
    outline: Outline,
    topics: Vec<Arc<Topic>>,
    /// The committed records of each partition that clients write to.
    partitions: BTreeMap<TopicIdPartition, ConsumedPartition>,
}

impl NodeContents {
    async fn read_leader(set: &ReplicaSet, client: &mut Client) -> Result<Self, String> {
        Self::read(set, client, set.environment.store.leader_id().ok_or("there is no leader")?).await
    }

    /// Reads all partitions of a node. Fails unless it serves all that it holds, and that stays the same.
    async fn read(set: &ReplicaSet, client: &mut Client, node_id: i32) -> Result<Self, String> {
        let process = set.process(node_id);
        let looked_up = process.with_broker(|broker| (broker.topics.all(), Outline::of(broker)));
        let (topics, outline) = looked_up.ok_or("its broker is closed")?;

        let mut partitions = BTreeMap::new();
        for topic in topics.iter().filter(|topic| !topic.is_internal()) {
            for log in &topic.partitions {
                let Range { start, end } = *outline.offsets.get(&log.id()).ok_or("its topics are changing")?;
                let mut consumed = ConsumedPartition { start, end: start, records: Vec::new() };
                while consumed.end < end {
                    let offset = consumed.end;
                    let result = client.fetch(node_id, log.id(), &mut consumed).await;
                    if consumed.end == offset {
                        return Err(format!("node {node_id} answers {result:?} at {offset} of {}", log.name()));
                    }
                }
                partitions.insert(log.id(), consumed);
            }
        }

        if process.with_broker(Outline::of).as_ref() != Some(&outline) {
            return Err("it is still changing".into());
        }
        Ok(Self { node_id, outline, topics, partitions })
    }

    /// Checks the node against the observations. Returns the offset that each transactional producer's group must have.
    fn check(&self, observations: &Observations) -> HashMap<Str, Offset> {
        tracing::info!("checking node {}", self.node_id);
        let ledger = &observations.ledger;
        check_topics(&self.topics, ledger);
        for (name, exists) in &observations.acls {
            assert_eq!(self.outline.acls.contains(name), *exists, "the last change of the ACL of {name} is lost");
        }

        let mut committed_numbers = HashSet::new();
        for (partition, consumed) in &self.partitions {
            let topic = self.topic_of(partition);
            check_consumed_partition(ledger, topic, partition.partition, consumed);
            if topic.name == TRANSACTIONAL_TOPIC {
                for content in consumed.records.iter().map(|record| &record.content) {
                    assert!(committed_numbers.insert(content.value.unwrap()), "{content:?} is there twice");
                }
            }
        }
        check_transactions_are_whole(ledger, committed_numbers)
    }

    /// Checks that a consumer finds the same on both nodes, also of what was never acknowledged.
    fn check_same_records(&self, leader: &Self) {
        for (partition, consumed) in &self.partitions {
            let topic = self.topic_of(partition);
            let own = lasting_values(topic, consumed);
            let of_leader = lasting_values(topic, &leader.partitions[partition]).split_off(&consumed.start);
            assert_eq!(own, of_leader, "{} differs between node {} and its leader", topic.name, self.node_id);
        }
    }

    fn topic_of(&self, partition: &TopicIdPartition) -> &Topic {
        self.topics.iter().find(|topic| topic.id == partition.topic_id).unwrap()
    }
}

/// Returns the values that no compaction may drop, by offset. Each node compacts when it likes.
fn lasting_values(topic: &Topic, consumed: &ConsumedPartition) -> BTreeMap<Offset, u64> {
    let last_offsets: HashMap<_, _> =
        consumed.records.iter().map(|record| (&record.content.key, record.offset)).collect();
    let mut values = BTreeMap::new();
    for record in &consumed.records {
        let is_obsolete = topic.name == COMPACTED_TOPIC && last_offsets[&record.content.key] != record.offset;
        if let Some(value) = record.content.value.filter(|_| !is_obsolete) {
            values.insert(record.offset, value);
        }
    }
    values
}
