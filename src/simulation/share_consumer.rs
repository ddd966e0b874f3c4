//! A member of a share group that accepts most of the records that it acquires, and what has to be true of that group
//! after a crash.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::client::Client;
use super::ledger::{Fact, Ledger};
use super::one_in;
use super::workload::{RETENTION_TOPIC, pause, set_config};
use crate::protocol::messages::describe_share_group_offsets::*;
use crate::protocol::messages::share_fetch::*;
use crate::protocol::messages::share_group_heartbeat::*;
use crate::protocol::{ErrorCode, Offset, TopicIdPartition};

const GROUP: &str = "workers";
const MEMBER: &str = "worker";
/// The member reads only this partition of `RETENTION_TOPIC`.
const PARTITION_INDEX: i32 = 0;
const FETCHES_PER_RUN: i32 = 10;

const DESCRIBE_SHARE_GROUP_OFFSETS_VERSION: i16 = 1;
const SHARE_FETCH_VERSION: i16 = 2;
const SHARE_GROUP_HEARTBEAT_VERSION: i16 = 1;
/// Kafka's code for a group as the owner of a setting.
const GROUP_RESOURCE: i8 = 32;
/// Kafka's code for the acknowledge type that accepts a record.
const ACCEPT: i8 = 1;

/// The offsets of one partition that the member has accepted.
#[derive(Default)]
struct AcceptedOffsets {
    /// The member has sent its acceptance of these offsets.
    requested: BTreeSet<Offset>,
    /// The broker has confirmed the acceptance of these offsets.
    confirmed: BTreeSet<Offset>,
}

impl AcceptedOffsets {
    fn from_ledger(ledger: &Ledger, wanted: TopicIdPartition) -> Self {
        let mut accepted = Self::default();
        for fact in ledger.facts() {
            match fact {
                Fact::AcceptRequested { partition, offsets } if *partition == wanted => {
                    accepted.requested.extend(offsets);
                }
                Fact::Accepted { partition, offsets } if *partition == wanted => accepted.confirmed.extend(offsets),
                _ => {}
            }
        }
        accepted
    }
}

/// Runs the member. It releases no record, so none is delivered more often than there are runs, which is below the
/// delivery limit.
pub async fn run(client: Client, mut random: Rng) {
    let Ok(topic) = client.broker.topics.get_by_name(RETENTION_TOPIC) else { return };
    let partition = TopicIdPartition::new(topic.id, PARTITION_INDEX);
    if !join_group(&client).await {
        return;
    }

    let mut to_accept = Vec::new();
    for session_epoch in 0..FETCHES_PER_RUN {
        pause(&client, &mut random).await;
        let request = fetch_request(partition, session_epoch, &to_accept, &mut random);
        client.record(Fact::AcceptRequested { partition, offsets: to_accept.clone() });
        let mut response: ShareFetchResponse = client.call(SHARE_FETCH_VERSION, request).await;
        let Some(data) = response.responses.pop().and_then(|mut topic| topic.partitions.pop()) else { continue };

        let offsets = std::mem::take(&mut to_accept);
        if data.acknowledge_error_code == ErrorCode::NONE {
            client.record(Fact::Accepted { partition, offsets });
        }

        let confirmed = AcceptedOffsets::from_ledger(&client.ledger.lock(), partition).confirmed;
        for acquired in &data.acquired_records {
            for offset in (acquired.first_offset.0..=acquired.last_offset.0).map(Offset) {
                assert!(!confirmed.contains(&offset), "offset {offset} is handed out after it was accepted");
                let stays_unacknowledged = one_in(5, &mut random);
                if !stays_unacknowledged {
                    to_accept.push(offset);
                }
            }
        }
    }
}

/// Makes the group read from the start of the log, and joins it. Returns whether both steps succeeded.
async fn join_group(client: &Client) -> bool {
    if set_config(client, GROUP_RESOURCE, GROUP, "share.auto.offset.reset", "earliest").await != ErrorCode::NONE {
        return false;
    }

    let request = ShareGroupHeartbeatRequest {
        group_id: GROUP.into(),
        member_id: MEMBER.into(),
        subscribed_topic_names: Some(vec![RETENTION_TOPIC.into()]),
        ..Default::default()
    };
    let response: ShareGroupHeartbeatResponse = client.call(SHARE_GROUP_HEARTBEAT_VERSION, request).await;
    response.error_code == ErrorCode::NONE
}

/// Returns a request that accepts these offsets, and asks for a few more records.
fn fetch_request(
    partition: TopicIdPartition,
    share_session_epoch: i32,
    to_accept: &[Offset],
    random: &mut Rng,
) -> ShareFetchRequest {
    let accept = |offset: &Offset| AcknowledgementBatch {
        first_offset: *offset,
        last_offset: *offset,
        acknowledge_types: vec![ACCEPT],
    };
    let requested = FetchPartition {
        partition_index: partition.partition,
        acknowledgement_batches: to_accept.iter().map(accept).collect(),
        ..Default::default()
    };
    ShareFetchRequest {
        group_id: Some(GROUP.into()),
        member_id: Some(MEMBER.into()),
        share_session_epoch,
        max_records: random.i32(1..6),
        batch_size: 3,
        share_acquire_mode: random.i8(0..2),
        topics: vec![FetchTopic { topic_id: partition.topic_id, partitions: vec![requested] }],
        ..Default::default()
    }
}

/// Checks the group's lag, which counts the offsets that will still be delivered. It must count no offset whose
/// acceptance was confirmed, and every offset whose acceptance was never requested.
pub async fn audit(client: &Client, ledger: &Ledger) {
    let Ok(topic) = client.broker.topics.get_by_name(RETENTION_TOPIC) else { return };
    let partition = TopicIdPartition::new(topic.id, PARTITION_INDEX);
    let AcceptedOffsets { requested, confirmed } = AcceptedOffsets::from_ledger(ledger, partition);
    let log_offsets = topic.partitions[PARTITION_INDEX as usize].offset_snapshot();

    let described = describe_offsets(client).await;
    let has_no_state = described.start_offset == Offset::NONE;
    if has_no_state {
        assert!(confirmed.is_empty(), "a share group's state is lost");
        return;
    }

    let count_unaccepted = |from: Offset, accepted: &BTreeSet<Offset>| {
        (from.0..log_offsets.high_watermark.0).filter(|offset| !accepted.contains(&Offset(*offset))).count() as i64
    };
    let max_lag = count_unaccepted(log_offsets.log_start_offset, &confirmed);
    assert!(described.lag <= max_lag, "an acknowledgement is lost: {described:?} after {confirmed:?}");

    // The group has moved past what retention removed, even if a power cut brings those files back.
    let latest_start = log_offsets.log_start_offset.max(ledger.highest_requested_deletion(partition));
    let min_lag = count_unaccepted(latest_start, &requested);
    assert!(described.lag >= min_lag, "a record is skipped: {described:?} after {requested:?}");
}

async fn describe_offsets(client: &Client) -> DescribeShareGroupOffsetsResponsePartition {
    let topic =
        DescribeShareGroupOffsetsRequestTopic { topic_name: RETENTION_TOPIC.into(), partitions: vec![PARTITION_INDEX] };
    let groups = vec![DescribeShareGroupOffsetsRequestGroup { group_id: GROUP.into(), topics: Some(vec![topic]) }];
    let mut response: DescribeShareGroupOffsetsResponse =
        client.call(DESCRIBE_SHARE_GROUP_OFFSETS_VERSION, DescribeShareGroupOffsetsRequest { groups }).await;
    response.groups.remove(0).topics.remove(0).partitions.remove(0)
}
