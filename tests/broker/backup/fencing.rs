//! What a restore does about the clients that have gone on since its restore point.

use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::offset_for_leader_epoch_request::{OffsetForLeaderPartition, OffsetForLeaderTopic};
use kafka_protocol::messages::*;

use super::machine::DirectoryStore;
use crate::support::*;

const UNKNOWN_MEMBER_ID: i16 = 25;
const INVALID_PRODUCER_ID_MAPPING: i16 = 49;
const LONG_TIMEOUT_MS: i32 = 600_000;

/// A member of a group that reads the topic `t`.
struct Member {
    group: &'static str,
    id: String,
    generation: i32,
}

impl Member {
    /// Joins as a static member, which would keep its place through any rebalance.
    fn join_classic_group(client: &mut Client) -> Self {
        let join = JoinGroupRequest::default()
            .with_group_id(text("classic"))
            .with_group_instance_id(Some(text("static")))
            .with_session_timeout_ms(LONG_TIMEOUT_MS)
            .with_rebalance_timeout_ms(LONG_TIMEOUT_MS)
            .with_protocol_type(text("test"))
            .with_protocols(vec![JoinGroupRequestProtocol::default().with_name(text("only"))]);
        let joined = client.call(5, &join);
        let sync = SyncGroupRequest::default()
            .with_group_id(text("classic"))
            .with_member_id(joined.member_id.clone())
            .with_generation_id(joined.generation_id);
        assert_eq!(client.call(3, &sync).error_code, NONE);
        Self { group: "classic", id: joined.member_id.to_string(), generation: joined.generation_id }
    }

    fn join_consumer_group(client: &mut Client) -> Self {
        let heartbeat = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(text("consumer"))
            .with_member_id(text("m"))
            .with_rebalance_timeout_ms(LONG_TIMEOUT_MS)
            .with_subscribed_topic_names(Some(vec![text("t")]))
            .with_topic_partitions(Some(Vec::new()));
        let joined = client.call(1, &heartbeat);
        assert_eq!(joined.error_code, NONE);
        Self { group: "consumer", id: "m".into(), generation: joined.member_epoch }
    }

    /// Commits an offset for partition 0, and returns the error code.
    fn commit(&self, client: &mut Client, offset: i64) -> i16 {
        let partitions = vec![OffsetCommitRequestPartition::default().with_committed_offset(offset)];
        let request = OffsetCommitRequest::default()
            .with_group_id(text(self.group))
            .with_member_id(text(&self.id))
            .with_generation_id_or_member_epoch(self.generation)
            .with_topics(vec![OffsetCommitRequestTopic::default().with_name(text("t")).with_partitions(partitions)]);
        client.call(9, &request).topics[0].partitions[0].error_code
    }
}

fn leader_epoch(client: &mut Client) -> i32 {
    client.topic_metadata("t").partitions[0].leader_epoch
}

/// Returns the offset at which this epoch ends in partition 0 of `t`.
fn end_of_epoch(client: &mut Client, epoch: i32) -> i64 {
    let partitions = vec![OffsetForLeaderPartition::default().with_leader_epoch(epoch)];
    let topics = vec![OffsetForLeaderTopic::default().with_topic(text("t")).with_partitions(partitions)];
    client.call(4, &OffsetForLeaderEpochRequest::default().with_topics(topics)).topics[0].partitions[0].end_offset
}

#[test]
fn an_open_transaction_is_aborted_with_its_offsets_and_its_producer_cannot_go_on() {
    for version in [TxnVersion::V1, TxnVersion::V2] {
        let store = DirectoryStore::new();
        let lost = store.machine(&[]);
        let broker = lost.start();
        let mut client = broker.client();
        client.create_topic("t", 2, &[]);
        let mut producer = TransactionalProducer::init(&mut client, version, LONG_TIMEOUT_MS);
        producer.produce(&mut client, 0, "committed").unwrap();
        producer.commit_offset(&mut client, 1);
        assert_eq!(producer.commit(&mut client), NONE);

        producer.produce(&mut client, 0, "first half").unwrap();
        producer.commit_offset(&mut client, 3);
        lost.back_up();
        producer.produce(&mut client, 1, "second half").unwrap();
        broker.kill();

        let new = store.machine(&[]);
        let broker = new.restore_and_start();
        let mut client = broker.client();
        assert_eq!(producer.commit(&mut client), INVALID_PRODUCER_ID_MAPPING);
        assert!(producer.produce(&mut client, 0, "late").is_err());
        assert_eq!(client.committed_offset("g"), Some(1));

        // Nothing is left open that would hold back the records of a new instance.
        client.append("t", &["plain"]);
        assert_eq!(client.read_committed(0), ["committed", "plain"]);
        let mut successor = TransactionalProducer::init(&mut client, version, LONG_TIMEOUT_MS);
        assert_ne!(successor.producer_id, producer.producer_id);
        successor.produce(&mut client, 1, "again").unwrap();
        assert_eq!(successor.commit(&mut client), NONE);
        wait_until("the commit is visible", || client.read_committed(1) == ["again"]);
    }
}

#[test]
fn old_members_cannot_commit_and_their_groups_keep_their_offsets() {
    let store = DirectoryStore::new();
    let lost = store.machine(&["group.initial.rebalance.delay.ms=0"]);
    let broker = lost.start();
    let mut client = broker.client();
    client.create_topic("t", 1, &[]);
    client.append("t", &["a"]);
    let members = [Member::join_classic_group(&mut client), Member::join_consumer_group(&mut client)];
    for member in &members {
        assert_eq!(member.commit(&mut client, 1), NONE);
    }
    lost.back_up();
    broker.kill();

    let new = store.machine(&[]);
    let broker = new.restore_and_start();
    let mut client = broker.client();
    for member in &members {
        assert_eq!(member.commit(&mut client, 100), UNKNOWN_MEMBER_ID);
        assert_eq!(client.committed_offset(member.group), Some(1));
    }
    assert_eq!(Member::join_consumer_group(&mut client).commit(&mut client, 0), NONE);
}

#[test]
fn epochs_and_producer_ids_rise_above_those_of_the_lost_broker() {
    let store = DirectoryStore::new();
    let lost = store.machine(&[]);
    let broker = lost.start();
    broker.client().create_topic("t", 1, &[]);
    broker.client().append("t", &["a", "b"]);
    let time = lost.back_up();

    // The crash gives the lost broker an epoch and a block of producer ids that the restore point knows nothing of.
    broker.kill();
    let broker = lost.start();
    broker.client().append("t", &["lost"]);
    let lost_epoch = leader_epoch(&mut broker.client());
    let lost_producer_id = broker.client().init_producer_id();
    broker.kill();

    let new = store.machine(&[]);
    new.run(&["restore", "--at", &time]);
    let broker = new.start();
    let mut client = broker.client();
    assert!(leader_epoch(&mut client) > lost_epoch);
    assert!(client.init_producer_id() > lost_producer_id);

    // A consumer that has read the lost record learns where the two histories part.
    client.append("t", &["c", "d"]);
    assert_eq!(end_of_epoch(&mut client, lost_epoch), 2);
}
