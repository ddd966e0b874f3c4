//! A member of a share group that accepts some of what it takes, and what has to be true of that after a crash.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::client::Client;
use super::ledger::{Fact, Ledger, Place};
use super::workload::{PLAIN, pause};
use crate::protocol::messages::describe_share_group_offsets::*;
use crate::protocol::messages::incremental_alter_configs::*;
use crate::protocol::messages::share_fetch::*;
use crate::protocol::messages::share_group_heartbeat::*;
use crate::protocol::{ErrorCode, Offset};

const GROUP: &str = "workers";
const MEMBER: &str = "worker";
const GROUP_RESOURCE: i8 = 32;
const ACCEPT: i8 = 1;

/// The offsets whose acceptance was answered, and those for which it was asked.
fn accepted(ledger: &Ledger, here: Place) -> (BTreeSet<Offset>, BTreeSet<Offset>) {
    let (mut answered, mut asked) = (BTreeSet::new(), BTreeSet::new());
    for fact in ledger.facts() {
        match fact {
            Fact::Accepted(place, offsets) if *place == here => answered.extend(offsets),
            Fact::Accepting(place, offsets) if *place == here => asked.extend(offsets),
            _ => {}
        }
    }
    (answered, asked)
}

async fn join(client: &Client) -> bool {
    let (name, value) = ("share.auto.offset.reset".into(), Some("earliest".into()));
    let configs = vec![AlterableConfig { name, config_operation: 0, value }];
    let resources = vec![AlterConfigsResource { resource_type: GROUP_RESOURCE, resource_name: GROUP.into(), configs }];
    let set: IncrementalAlterConfigsResponse =
        client.call(1, IncrementalAlterConfigsRequest { resources, validate_only: false }).await;
    let subscribed_topic_names = Some(vec![PLAIN.into()]);
    let beat = ShareGroupHeartbeatRequest {
        group_id: GROUP.into(),
        member_id: MEMBER.into(),
        subscribed_topic_names,
        ..Default::default()
    };
    set.responses[0].error_code == ErrorCode::NONE
        && client.call::<_, ShareGroupHeartbeatResponse>(1, beat).await.error_code == ErrorCode::NONE
}

/// It releases nothing, so no record is handed out more often than there are lives, which is below the limit.
pub async fn work(client: Client, mut random: Rng) -> Option<()> {
    let (place, mut done) = ((client.broker.topics.named(PLAIN).ok()?.id, 0), Vec::new());
    join(&client).await.then_some(())?;
    for share_session_epoch in 0..10 {
        pause(&client, &mut random).await;
        let accept = |offset: &Offset| AcknowledgementBatch {
            first_offset: *offset,
            last_offset: *offset,
            acknowledge_types: vec![ACCEPT],
        };
        let partition = FetchPartition {
            partition_index: place.1,
            acknowledgement_batches: done.iter().map(accept).collect(),
            ..Default::default()
        };
        let request = ShareFetchRequest {
            group_id: Some(GROUP.into()),
            member_id: Some(MEMBER.into()),
            share_session_epoch,
            max_records: random.i32(1..6),
            batch_size: 3,
            share_acquire_mode: random.i8(0..2),
            topics: vec![FetchTopic { topic_id: place.0, partitions: vec![partition] }],
            ..Default::default()
        };
        client.note(Fact::Accepting(place, done.clone()));
        let mut response: ShareFetchResponse = client.call(2, request).await;
        let Some(data) = response.responses.pop().and_then(|mut topic| topic.partitions.pop()) else { continue };
        let sent = std::mem::take(&mut done);
        if data.acknowledge_error_code == ErrorCode::NONE {
            client.note(Fact::Accepted(place, sent));
        }
        let (answered, _) = accepted(&client.ledger.lock(), place);
        for offset in data.acquired_records.iter().flat_map(|it| it.first_offset.0..=it.last_offset.0).map(Offset) {
            assert!(!answered.contains(&offset), "offset {offset} is handed out after it was accepted");
            done.extend((random.u8(..5) > 0).then_some(offset));
        }
    }
    Some(())
}

/// The lag counts the offsets that will be handed out. No accepted one is among them, and every other is.
pub async fn audit(client: &Client, ledger: &Ledger) {
    let Ok(topic) = client.broker.topics.named(PLAIN) else { return };
    let ((answered, asked), bounds) = (accepted(ledger, (topic.id, 0)), topic.partitions[0].offset_snapshot());
    let topics = Some(vec![DescribeShareGroupOffsetsRequestTopic { topic_name: PLAIN.into(), partitions: vec![0] }]);
    let groups = vec![DescribeShareGroupOffsetsRequestGroup { group_id: GROUP.into(), topics }];
    let response: DescribeShareGroupOffsetsResponse = client.call(1, DescribeShareGroupOffsetsRequest { groups }).await;
    let found = &response.groups[0].topics[0].partitions[0];
    if found.start_offset == Offset::NONE {
        return assert!(answered.is_empty(), "a share group's state is lost");
    }
    let outside = |done: &BTreeSet<Offset>, from: Offset| {
        (from.0..bounds.high_watermark.0).filter(|it| !done.contains(&Offset(*it))).count() as i64
    };
    // What retention has removed has left the queue, even if a power cut brings its files back.
    let kept = ledger.facts().fold(bounds.log_start_offset, |start, fact| match fact {
        Fact::Trimming(place, offset) if *place == (topic.id, 0) => start.max(*offset),
        _ => start,
    });
    assert!(
        found.lag <= outside(&answered, bounds.log_start_offset),
        "an acknowledgement is lost: {found:?} after {answered:?}"
    );
    assert!(found.lag >= outside(&asked, kept), "a record is skipped: {found:?} after {asked:?}");
}
