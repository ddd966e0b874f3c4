//! Checks a broker that has just started against the ledger. What the broker shows is added to the ledger in turn, so
//! no later crash may take it back.

use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::client::{Client, ConsumedPartition, is_volatile};
use super::ledger::{Fact, Ledger, RecordContent};
use super::producers::retry_last_batches;
use super::share_consumer;
use super::transactions::TRANSACTIONAL_IDS;
use super::workload::{
    COMPACTED_TOPIC, CONSUMER_GROUP, CORRUPTED_TOPIC, TRANSACTIONAL_TOPIC, TRANSACTIONAL_TOPIC_PARTITIONS,
};
use crate::disk::recorder::Tree;
use crate::log::IsolationLevel;
use crate::protocol::messages::offset_fetch::*;
use crate::protocol::{ErrorCode, Offset, Str, TopicIdPartition, Uuid};
use crate::topics::Topic;

pub const OFFSET_FETCH_VERSION: i16 = 7;

/// Runs every check, and panics at the first that fails.
pub async fn run(client: &Client) {
    let ledger = client.ledger.lock().clone();
    for id in check_topics(&client.broker.topics.all(), &ledger) {
        client.record(Fact::TopicDeleted(id));
    }
    check_cluster_id(client, &ledger);
    check_leader_epochs(client, &ledger);
    record_start(client);

    // The partitions are read before anything is written, since a write would sync what recovery should have synced.
    for topic in client.user_topics().iter().filter(|topic| topic.name != TRANSACTIONAL_TOPIC) {
        for index in 0..topic.partitions.len() as i32 {
            check_partition(client, &ledger, topic, index).await;
        }
    }
    check_no_bytes_are_thrown_away(client, &ledger);
    share_consumer::audit(client, &ledger).await;

    // All offsets are committed for the transactional topic.
    if let Ok(topic) = client.broker.topics.get_by_name(TRANSACTIONAL_TOPIC) {
        check_consumer_group_offset(client, &ledger).await;
        check_transactions(client, &ledger, &topic).await;
    }
    check_new_producer_id(client, &ledger).await;
    retry_last_batches(client).await;
}

/// Checks that no topic and no change to one is lost, and that no deleted topic is back. Returns the ids of the
/// topics that are rightly gone.
pub fn check_topics(topics: &[Arc<Topic>], ledger: &Ledger) -> Vec<Uuid> {
    let find_topic = |id| topics.iter().find(|topic| topic.id == id);
    let was_deletion_requested =
        |id| ledger.facts().any(|fact| matches!(fact, Fact::TopicDeletionRequested(other) if *other == id));

    let mut deleted_ids = Vec::new();
    for fact in ledger.facts() {
        match fact {
            Fact::TopicSeen { id, name, partition_count, jitter_ms } => {
                if let Some(topic) = find_topic(*id) {
                    assert!(topic.partitions.len() >= *partition_count, "a change of {name} is lost");
                    assert!(topic.settings.segment_jitter_ms >= *jitter_ms, "a change of {name} is lost");
                } else {
                    assert!(was_deletion_requested(*id), "topic {name} is lost");
                    deleted_ids.push(*id);
                }
            }
            Fact::TopicDeleted(id) => assert!(find_topic(*id).is_none(), "a deleted topic is back"),
            _ => {}
        }
    }
    deleted_ids
}

fn check_cluster_id(client: &Client, ledger: &Ledger) {
    for fact in ledger.facts() {
        if let Fact::Started { cluster_id, .. } = fact {
            assert_eq!(*cluster_id, client.broker.cluster_id);
        }
    }
}

/// Checks that every leader epoch has risen, unless the last run was asked to stop in order.
fn check_leader_epochs(client: &Client, ledger: &Ledger) {
    let last_start_or_stop = ledger.facts().rfind(|fact| matches!(fact, Fact::Started { .. } | Fact::StopRequested));
    let Some(Fact::Started { leader_epochs, .. }) = last_start_or_stop else { return };
    for (id, previous_epoch) in leader_epochs {
        if let Ok(topic) = client.broker.topics.get_by_id(*id) {
            assert!(topic.leader_epoch > *previous_epoch, "an epoch did not rise");
        }
    }
}

/// Records the topics, the leader epochs and the cluster id with which the broker has started.
fn record_start(client: &Client) {
    let mut leader_epochs = Vec::new();
    for topic in client.broker.topics.all() {
        client.record_topic(&topic);
        leader_epochs.push((topic.id, topic.leader_epoch));
    }
    client.record(Fact::Started { cluster_id: client.broker.cluster_id.clone(), leader_epochs });
}

/// Reads the committed records of a partition, checks them, and returns them.
async fn check_partition(client: &Client, ledger: &Ledger, topic: &Topic, index: i32) -> ConsumedPartition {
    let result = client.consume(topic, index, IsolationLevel::Committed).await;
    let consumed = result.unwrap_or_else(|code| panic!("{}-{index} gives {code:?}", topic.name));
    check_consumed_partition(ledger, topic, index, &consumed);
    client.record_consumed(topic, index, &consumed);
    consumed
}

/// Checks the committed records that a consumer has found in a partition.
pub fn check_consumed_partition(ledger: &Ledger, topic: &Topic, index: i32, consumed: &ConsumedPartition) {
    let name = format!("{}-{index}", topic.name);
    let partition = TopicIdPartition::new(topic.id, index);
    let audit = PartitionAudit { ledger, topic, partition, name, consumed };
    audit.check_stored_records();
    audit.check_end();
    audit.check_start();
    // The transactional topic's records are checked by transaction instead.
    if topic.name != TRANSACTIONAL_TOPIC {
        audit.check_each_record_was_sent_once();
    }
    if topic.name == COMPACTED_TOPIC {
        audit.check_last_record_of_each_key();
    }
}

/// What a consumer found in one partition, and the ledger to compare it with.
struct PartitionAudit<'a> {
    ledger: &'a Ledger,
    topic: &'a Topic,
    partition: TopicIdPartition,
    /// The partition's name, for messages.
    name: String,
    consumed: &'a ConsumedPartition,
}

impl PartitionAudit<'_> {
    /// Returns the offset and the content of every record of this partition that was acknowledged or read.
    fn stored_records(&self) -> impl Iterator<Item = (Offset, &RecordContent)> {
        self.ledger.facts().filter_map(|fact| match fact {
            Fact::RecordStored { partition, offset, content, .. } if *partition == self.partition => {
                Some((*offset, content))
            }
            _ => None,
        })
    }

    /// Checks that every stored record is still at its offset, or is missing for a good reason.
    fn check_stored_records(&self) {
        let Self { name, consumed, .. } = self;
        let by_offset: HashMap<_, _> = consumed.records.iter().map(|record| (record.offset, &record.content)).collect();

        for (offset, content) in self.stored_records() {
            if let Some(found) = by_offset.get(&offset) {
                assert_eq!(*found, content, "offset {offset} of {name} is used again");
                continue;
            }
            // `check_start` and `check_last_record_of_each_key` decide whether the first two reasons are good ones.
            let is_before_start = offset < consumed.start;
            let may_be_compacted = self.topic.name == COMPACTED_TOPIC;
            let may_be_missing = is_before_start || may_be_compacted || self.was_corrupted(offset);
            assert!(
                offset < consumed.end && may_be_missing,
                "{content:?} at offset {offset} of {name} is lost: {consumed:?}"
            );
        }
    }

    fn was_corrupted(&self, offset: Offset) -> bool {
        let covers_offset =
            |fact: &Fact| matches!(fact, Fact::BatchCorrupted { offsets, .. } if offsets.contains(&offset));
        self.topic.name == CORRUPTED_TOPIC && self.ledger.facts().any(covers_offset)
    }

    /// Checks that the partition ends no earlier than a consumer has seen it end.
    fn check_end(&self) {
        for fact in self.ledger.facts() {
            if let Fact::EndSeen { partition, offset, .. } = fact
                && *partition == self.partition
            {
                assert!(self.consumed.end >= *offset, "{} got shorter", self.name);
            }
        }
    }

    /// Checks that the partition starts no earlier than any confirmed deletion, and no later than any requested one.
    fn check_start(&self) {
        let name = &self.name;
        let start = self.consumed.start;
        for fact in self.ledger.facts() {
            if let Fact::RecordsDeleted { partition, before } = fact
                && *partition == self.partition
            {
                assert!(start >= *before, "deleted records are back");
            }
        }

        // Under `page-cache`, a power cut may take the first segments too, but not with records that were durable.
        let latest_start = self.ledger.highest_requested_deletion(self.partition);
        assert!(start <= latest_start || is_volatile(self.topic), "{name} starts at {start}");
        for (offset, _) in self.stored_records() {
            assert!(!(latest_start..start).contains(&offset), "{name} has lost its first records");
        }
    }

    /// Checks that every record was sent to this partition, and that none is there twice.
    fn check_each_record_was_sent_once(&self) {
        let mut sent_numbers = HashSet::new();
        for fact in self.ledger.facts() {
            if let Fact::BatchSent { partition, numbers, .. } = fact
                && *partition == self.partition
            {
                sent_numbers.extend(numbers.clone());
            }
        }

        let Self { name, consumed, .. } = self;
        for number in consumed.records.iter().filter_map(|record| record.content.value) {
            assert!(sent_numbers.remove(&number), "{name} has {number} twice, or was never sent it: {consumed:?}");
        }
    }

    /// Checks that each key ends as it was last acknowledged, or as a later write left it.
    fn check_last_record_of_each_key(&self) {
        let consumed = self.consumed;
        let last_offsets: HashMap<_, _> =
            consumed.records.iter().map(|record| (&record.content.key, record.offset)).collect();

        for (offset, content) in self.stored_records() {
            match last_offsets.get(&content.key) {
                Some(last) => assert!(*last >= offset, "{content:?} has given way to an older record: {consumed:?}"),
                None => assert!(self.may_be_removed_by_tombstone(content), "{content:?} is lost: {consumed:?}"),
            }
        }
    }

    /// Returns whether a tombstone for the record's key was sent after the record. A record that is itself a tombstone
    /// has no number, so any tombstone for its key counts.
    fn may_be_removed_by_tombstone(&self, content: &RecordContent) -> bool {
        self.ledger.facts().any(|fact| match fact {
            Fact::TombstoneSent { partition, key, number } => {
                let is_later = content.value.is_none_or(|value| *number > value);
                *partition == self.partition && *key == content.key && is_later
            }
            _ => false,
        })
    }
}

/// Checks that unclaimed bytes and corrupt batches are still somewhere on the disk.
fn check_no_bytes_are_thrown_away(client: &Client, ledger: &Ledger) {
    let tree = LazyCell::new(|| client.recorder.history().tree());
    for fact in ledger.facts() {
        if let Fact::UnclaimedBytes(bytes) | Fact::BatchCorrupted { bytes, .. } = fact {
            assert!(some_segment_contains(&tree, bytes), "bytes were thrown away");
        }
    }
}

/// Returns whether a segment or a quarantined file contains these bytes.
fn some_segment_contains(tree: &Tree, bytes: &[u8]) -> bool {
    tree.files().any(|(path, content)| {
        let holds_batches = path.extension().is_some_and(|suffix| suffix == "log" || suffix == "damaged");
        holds_batches && content.windows(bytes.len()).any(|window| window == bytes)
    })
}

pub fn offset_fetch_request(group_id: Str) -> OffsetFetchRequest {
    let topics = Some(vec![OffsetFetchRequestTopic { name: TRANSACTIONAL_TOPIC.into(), partition_indexes: vec![0] }]);
    OffsetFetchRequest { group_id, topics, require_stable: true, ..Default::default() }
}

async fn fetch_committed_offset(client: &Client, group_id: Str) -> Offset {
    let response: OffsetFetchResponse = client.call(OFFSET_FETCH_VERSION, offset_fetch_request(group_id)).await;

    let partition = &response.topics[0].partitions[0];
    assert_eq!(partition.error_code, ErrorCode::NONE);
    partition.committed_offset
}

/// Checks that the consumer group's offset is one that it sent, and no older than any that was confirmed.
async fn check_consumer_group_offset(client: &Client, ledger: &Ledger) {
    let offset = fetch_committed_offset(client, CONSUMER_GROUP.into()).await;
    let later_was_confirmed =
        ledger.facts().any(|fact| matches!(fact, Fact::OffsetCommitted(confirmed) if *confirmed > offset));
    let was_requested =
        ledger.facts().any(|fact| matches!(fact, Fact::OffsetCommitRequested(requested) if *requested == offset));

    assert!(!later_was_confirmed, "a committed offset is lost");
    assert!(offset == Offset::NONE || was_requested, "offset {offset} was never committed");
    client.record(Fact::OffsetCommitted(offset));
}

/// Checks that each transaction is visible wholly or not at all, together with its offset.
async fn check_transactions(client: &Client, ledger: &Ledger, topic: &Topic) {
    // New producer instances abort what the old ones left open.
    for id in TRANSACTIONAL_IDS {
        client.init_producer(Some(id.into())).await.expect("no transaction hangs");
    }
    let committed_numbers = read_committed_numbers(client, ledger, topic).await;

    for (group_id, expected) in check_transactions_are_whole(ledger, committed_numbers) {
        let offset = fetch_committed_offset(client, group_id).await;
        assert_eq!(offset, expected, "an offset is not that of the last transaction");
    }
}

/// Checks the numbers of all committed records. A confirmed transaction must be among them, and one whose commit was
/// never requested must not. Returns the offset that the group of each transactional id must have.
pub fn check_transactions_are_whole(ledger: &Ledger, committed_numbers: HashSet<u64>) -> HashMap<Str, Offset> {
    let mut unexplained_numbers = committed_numbers;
    let mut expected_offsets = HashMap::from(TRANSACTIONAL_IDS.map(|id| (Str::from(id), Offset::NONE)));
    for fact in ledger.facts() {
        let Fact::TxnCommitRequested { transactional_id, numbers } = fact else { continue };
        let mut visible_count = 0;
        for number in numbers {
            if unexplained_numbers.remove(number) {
                visible_count += 1;
            }
        }

        let was_confirmed = ledger
            .facts()
            .any(|fact| matches!(fact, Fact::TxnCommitted { first_number } if *first_number == numbers[0]));
        let is_committed = visible_count == numbers.len();
        let is_rightly_absent = visible_count == 0 && !was_confirmed;
        assert!(is_committed || is_rightly_absent, "{visible_count} of transaction {numbers:?} are there");
        if is_committed {
            expected_offsets.insert(transactional_id.clone(), Offset(numbers[0] as i64));
        }
    }
    assert!(unexplained_numbers.is_empty(), "{unexplained_numbers:?} were never committed");
    expected_offsets
}

/// Checks the partitions of the transactional topic, and returns the numbers of their committed records.
async fn read_committed_numbers(client: &Client, ledger: &Ledger, topic: &Topic) -> HashSet<u64> {
    let mut numbers = HashSet::new();
    for index in 0..TRANSACTIONAL_TOPIC_PARTITIONS {
        let offsets = topic.partitions[index as usize].offset_snapshot();
        assert_eq!(offsets.last_stable_offset, offsets.high_watermark, "a transaction hangs");

        for record in check_partition(client, ledger, topic, index).await.records {
            let content = record.content;
            assert!(numbers.insert(content.value.unwrap()), "{content:?} is there twice");
        }
    }
    numbers
}

/// Checks that a new producer gets an id that no producer has had.
async fn check_new_producer_id(client: &Client, ledger: &Ledger) {
    let id = client.init_producer(None).await.unwrap().id;
    let was_assigned = ledger.facts().any(|fact| matches!(fact, Fact::ProducerIdAssigned(earlier) if *earlier == id));
    assert!(!was_assigned, "producer id {id} was given out twice");
    client.record(Fact::ProducerIdAssigned(id));
}
