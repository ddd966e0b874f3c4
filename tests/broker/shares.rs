//! Share groups, where the recorded answers of Kafka do not reach: waiting, restarts, limits and metrics.

use kafka_protocol::messages::share_fetch_request::{AcknowledgementBatch, FetchPartition, FetchTopic};
use kafka_protocol::messages::*;

use crate::acls::{DENY, OPEN, READ, TOPIC, TOPIC_DENIED, acl, grant, restricted};
use crate::support::*;

pub const GROUP: Resource = (32, "workers");
pub const ACCEPT: i8 = 1;
const RELEASE: i8 = 2;
const INVALID_REQUEST: i16 = 42;
const INVALID_RECORD_STATE: i16 = 121;
const SESSION_LIMIT_REACHED: i16 = 133;
const LAG: &str = r#"kafka_consumergroup_lag{consumergroup="workers",partition="0",topic="t"}"#;

pub struct Worker {
    client: Client,
    request: ShareFetchRequest,
}

impl Worker {
    pub fn join(mut client: Client, name: &str) -> Self {
        let beat = ShareGroupHeartbeatRequest::default().with_group_id(text(GROUP.1)).with_member_id(text(name));
        assert_eq!(client.call(1, &beat.with_subscribed_topic_names(Some(vec![text("t")]))).error_code, 0);
        let topic = FetchTopic::default()
            .with_topic_id(client.topic("t").topic_id)
            .with_partitions(vec![FetchPartition::default()]);
        let request = ShareFetchRequest::default().with_group_id(Some(text(GROUP.1))).with_member_id(Some(text(name)));
        Self { client, request: request.with_batch_size(100).with_topics(vec![topic]) }
    }

    fn send(&mut self, verdicts: &[(i64, i8)], max_records: i32, max_wait_ms: i32) {
        let batch = |(offset, verdict): &(i64, i8)| {
            AcknowledgementBatch::default()
                .with_first_offset(*offset)
                .with_last_offset(*offset)
                .with_acknowledge_types(vec![*verdict])
        };
        self.request.topics[0].partitions[0].acknowledgement_batches = verdicts.iter().map(batch).collect();
        (self.request.max_records, self.request.max_wait_ms) = (max_records, max_wait_ms);
        self.client.send(1, &self.request);
        self.request.share_session_epoch += 1;
    }

    /// The offsets, each with its delivery count.
    fn receive(&mut self) -> Vec<(i64, i16)> {
        let response: ShareFetchResponse = self.client.receive(1);
        let partitions = Vec::from_iter(response.responses.iter().flat_map(|topic| &topic.partitions));
        assert!(
            response.error_code == 0
                && partitions.iter().all(|it| (it.error_code, it.acknowledge_error_code) == (0, 0)),
            "{response:?}"
        );
        let acquired = partitions.iter().flat_map(|it| &it.acquired_records);
        acquired.flat_map(|it| (it.first_offset..=it.last_offset).map(|offset| (offset, it.delivery_count))).collect()
    }

    pub fn take(&mut self) -> Vec<(i64, i16)> {
        self.send(&[], 100, 0);
        self.receive()
    }

    pub fn acknowledge(&mut self, verdicts: &[(i64, i8)]) {
        self.send(verdicts, 0, 0);
        self.receive();
    }
}

/// With three records, which the worker holds.
fn queue(settings: &[(&str, &str)]) -> (Embedded, Worker) {
    let broker = Embedded::start(settings);
    let mut admin = broker.client();
    admin.create("t", 1, &[]);
    admin.append("t", &["a", "b", "c"]);
    admin.set(GROUP, "share.auto.offset.reset", "earliest");
    let mut worker = Worker::join(broker.client(), "first");
    assert_eq!(worker.take(), [(0, 1), (1, 1), (2, 1)]);
    (broker, worker)
}

#[test]
fn a_waiting_worker_gets_what_is_released_produced_or_left_behind() {
    let (broker, mut first) = queue(&[]);
    let mut second = Worker::join(broker.client(), "second");
    second.send(&[], 100, 600_000);
    first.acknowledge(&[(0, ACCEPT), (1, RELEASE)]);
    assert_eq!(second.receive(), [(1, 2)]);
    second.send(&[], 100, 600_000);
    broker.client().append("t", &["d"]);
    assert_eq!(second.receive(), [(3, 1)]);
    second.send(&[], 100, 600_000);
    drop(first);
    assert_eq!(second.receive(), [(2, 2)]);
}

#[test]
fn after_a_restart_all_but_the_accepted_records_come_again_and_count_as_lag() {
    let (mut broker, mut worker) = queue(&[HTTP]);
    worker.acknowledge(&[(1, ACCEPT)]);
    broker.restart(|_| {});
    assert_eq!(broker.web().metric(LAG), Some(2.0));
    let mut worker = Worker::join(broker.client(), "second");
    assert_eq!(Vec::from_iter(worker.take().into_iter().map(|(offset, _)| offset)), [0, 2]);
    assert_eq!(broker.web().metric(r#"kafka_consumergroup_members{consumergroup="workers"}"#), Some(1.0));
    worker.acknowledge(&[(0, ACCEPT), (2, ACCEPT)]);
    assert_eq!(broker.web().metric(LAG), Some(0.0));
}

#[test]
fn a_deleted_group_leaves_nothing_for_the_next_of_its_name() {
    let (mut broker, mut worker) = queue(&[]);
    worker.acknowledge(&[(0, ACCEPT), (1, ACCEPT), (2, ACCEPT)]);
    broker.restart(|_| {});
    let deletion = DeleteGroupsRequest::default().with_groups_names(vec![text(GROUP.1)]);
    assert_eq!(broker.client().call(2, &deletion).results[0].error_code, 0);
    broker.restart(|_| {});
    assert_eq!(Worker::join(broker.client(), "second").take(), [(0, 1), (1, 1), (2, 1)]);
}

#[test]
fn a_session_past_the_limit_is_refused_until_another_ends() {
    let (broker, first) = queue(&[("group.share.max.share.sessions", "1")]);
    let mut second = Worker::join(broker.client(), "second");
    assert_eq!(second.client.call(1, &second.request).error_code, SESSION_LIMIT_REACHED);
    drop(first);
    until("the session ends", || (second.client.call(1, &second.request).error_code == 0).then_some(()));
}

#[test]
fn a_partition_begins_where_it_ended_when_it_entered_the_session() {
    let broker = Embedded::start(&[]);
    let mut admin = broker.client();
    admin.create("t", 20, &[]);
    let mut worker = Worker::join(broker.client(), "first");
    worker.take();
    admin.append("t", &["a"]);
    let others = (1..20).map(|index| FetchPartition::default().with_partition_index(index));
    worker.request.topics[0].partitions.extend(others);
    worker.send(&[], 1, 0);
    assert_eq!(worker.receive(), [(0, 1)]);
    (1..20).for_each(|index| assert_eq!(admin.produce("t", index, batch(&["b"], None)), Ok(0)));
    assert_eq!(worker.take(), [(0, 1); 19]);
}

#[test]
fn a_clean_stop_uses_up_no_delivery() {
    let (mut broker, mut worker) = queue(&[("group.share.delivery.count.limit", "2")]);
    worker.acknowledge(&[(0, ACCEPT), (1, ACCEPT), (2, RELEASE)]);
    assert_eq!(worker.take(), [(2, 2)]);
    broker.restart(|_| {});
    assert_eq!(Worker::join(broker.client(), "second").take(), [(2, 2)]);
}

#[test]
fn lag_leaves_out_deleted_records() {
    let (broker, _worker) = queue(&[HTTP]);
    assert_eq!(broker.client().delete_records("t", 2), 0);
    assert_eq!(broker.web().metric(LAG), Some(1.0));
}

#[test]
fn a_partition_that_is_named_twice_is_acknowledged_whole_or_not_at_all() {
    let (_broker, mut worker) = queue(&[]);
    worker.acknowledge(&[(1, ACCEPT)]);
    let entry = |offset| {
        let batch = AcknowledgementBatch::default().with_first_offset(offset).with_last_offset(offset);
        FetchPartition::default().with_acknowledgement_batches(vec![batch.with_acknowledge_types(vec![RELEASE])])
    };
    worker.request.topics[0].partitions = vec![entry(1), entry(2)];
    let response = worker.client.call(1, &worker.request.with_max_records(100));
    let answer = &response.responses[0].partitions[0];
    assert_eq!((answer.acknowledge_error_code, answer.acquired_records.len()), (INVALID_RECORD_STATE, 0));
}

#[test]
fn an_overlong_id_makes_no_group_and_no_session() {
    let (_broker, mut worker) = queue(&[]);
    for (bytes, error) in [(1024, 0), (1025, INVALID_REQUEST)] {
        let id: GroupId = text(&"g".repeat(bytes));
        let fetch = worker.request.clone().with_group_id(Some(id.clone())).with_share_session_epoch(0);
        assert_eq!(worker.client.call(1, &fetch).error_code, error);
        let beat = ShareGroupHeartbeatRequest::default().with_group_id(id).with_member_id(text("m"));
        assert_eq!(worker.client.call(1, &beat.with_subscribed_topic_names(Some(vec![text("t")]))).error_code, error);
    }
    assert_eq!(worker.client.call(4, &ListGroupsRequest::default()).groups.len(), 2);
}

#[test]
fn a_worker_loses_its_right_to_a_topic_at_once() {
    let (broker, _dir) = restricted(&[OPEN], |admin| admin.create("t", 1, &[]));
    let (mut admin, mut worker) = (broker.client(), Worker::join(broker.client(), "first"));
    worker.take();
    admin.append("t", &["a"]);
    assert_eq!(worker.take(), [(0, 1)]);
    admin.append("t", &["b"]);
    grant(&mut admin, [acl(DENY, READ, TOPIC, "t")]);
    worker.send(&[(0, ACCEPT)], 100, 0);
    let response: ShareFetchResponse = worker.client.receive(1);
    let answer = &response.responses[0].partitions[0];
    assert_eq!((answer.error_code, answer.acknowledge_error_code), (TOPIC_DENIED, TOPIC_DENIED));
    assert!(answer.acquired_records.is_empty() && answer.records.iter().all(|it| it.is_empty()));
}
