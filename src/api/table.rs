//! The one list of the requests that are served. It drives dispatch, ApiVersions and docs/compatibility.md.
//!
//! A row does not compile unless it says what its request `needs`:
//! - `[Read on Group(group_id), ..]`: rights that are checked here, in order, on the resources that these fields of the
//!   request name. Without one of them the module's `refuse` answers, and its `handle` never runs.
//! - `access`, alone or after `+`: rights that depend on what the request holds. Only then is `handle` given an
//!   `Access`, and the lints refuse one that it leaves unused.
//! - `nothing`.

use std::ops::RangeInclusive;
use std::pin::Pin;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::common::turn::HEAVY_BYTES;
use super::{CloseReason, Context, Outcome, Reply, Then};
use crate::log::Ticket;
use crate::protocol::{DecodeError, Message, Reader, messages, response_frame};
use crate::security::{Access, Operation, Resource};

type Handling<'a> = Pin<Box<dyn Future<Output = Result<Reply, CloseReason>> + Send + 'a>>;

pub(super) struct Api {
    pub name: &'static str,
    pub key: i16,
    pub versions: RangeInclusive<i16>,
    pub overlaps: bool,
    pub handle: for<'a> fn(&'a Context<'a>, Reader) -> Handling<'a>,
    #[cfg(feature = "unstable")]
    reencode: fn(&crate::protocol::RequestHeader, Reader) -> Option<Vec<u8>>,
}

impl Api {
    pub fn find(key: i16) -> Option<&'static Self> {
        APIS.binary_search_by_key(&key, |api| api.key).ok().map(|index| &APIS[index])
    }
}

/// Decodes a request, given without its size, as a connection would, and encodes it again.
#[cfg(feature = "unstable")]
pub fn reencode_request(frame: &[u8]) -> Option<Vec<u8>> {
    let mut reader = Reader::new(frame.to_vec().into());
    let header = crate::protocol::RequestHeader::read(&mut reader).ok()?;
    (Api::find(header.api_key).filter(|api| api.versions.contains(&header.version))?.reencode)(&header, reader)
}

fn reply<R: Message>(cx: &Context<'_>, outcome: Outcome<R>) -> Result<Reply, CloseReason> {
    let throttle_ms = cx.throttle_ms.load(Ordering::Relaxed);
    let frame = |mut response: R| {
        response.set_throttle_time(throttle_ms);
        Some(response_frame(cx.header.correlation_id, &response, cx.version()))
    };
    let then = if throttle_ms > 0 { Then::Rest(Duration::from_millis(throttle_ms as u64)) } else { Then::GoOn };
    match outcome {
        Outcome::After(ticket, response) => Ok(Reply { key: R::KEY, frame: frame(response), ticket, then }),
        Outcome::Silent(ticket) => Ok(Reply { key: R::KEY, frame: None, ticket, then }),
        Outcome::Last(response, why) => {
            Ok(Reply { key: R::KEY, frame: frame(response), ticket: Ticket::DONE, then: Then::HangUp(why.into()) })
        }
        Outcome::Hangup(hangup) => Err(hangup),
    }
}

fn access<'a>(cx: &'a Context<'_>, request: &'static str) -> Access<'a> {
    Access::new(cx.broker.acls.as_deref(), cx.principal(), cx.peer.info.address.ip(), request)
}

macro_rules! apis {
    ($($module:ident: $request:ident => $response:ident, needs $needs:tt $(+ $more:ident)? $(, $overlaps:ident)?;)*) => {
        pub(super) const APIS: &[Api] = &[$({
            use messages::$module::{$request, $response};
            const NAME: &str = stringify!($request).split_at(stringify!($request).len() - "Request".len()).0;
            Api {
                name: NAME,
                key: $request::KEY,
                versions: $request::VERSIONS,
                overlaps: apis!(@flag $($overlaps)?),
                handle: |cx, reader| Box::pin(async move {
                    let (client, version) = (|| cx.header.client_id.clone(), cx.version());
                    let malformed = |error| CloseReason::Malformed { client: client(), api: NAME, version, error };
                    let light = cx.header.body::<$request>(reader.with_budget(HEAVY_BYTES));
                    let is_heavy = matches!(light, Err(DecodeError::TooManyElements | DecodeError::TooMuchText));
                    let _turn = if is_heavy { cx.peer.turn.take().await } else { None };
                    let request = if is_heavy { cx.header.body(reader) } else { drop(reader); light };
                    let request: $request = request.map_err(malformed)?;
                    reply::<$response>(cx, apis!(@serve $module(cx, NAME, request) $needs $($more)?))
                }),
                #[cfg(feature = "unstable")]
                reencode: |header, reader| Some(header.encode(&header.body::<$request>(reader).ok()?)),
            }
        }),*];
    };
    (@serve $module:ident($cx:ident, $name:ident, $request:ident) $(nothing)?) => {
        super::$module::handle($cx, $request).await.into()
    };
    (@serve $module:ident($cx:ident, $name:ident, $request:ident) access) => {
        super::$module::handle($cx, access($cx, $name), $request).await.into()
    };
    (@serve $module:ident($cx:ident, $name:ident, $request:ident)
        [$($operation:ident on $resource:ident $(($field:ident))?),+] $($more:ident)?
    ) => {
        match Ok(())$(.and_then(|()| {
            access($cx, $name).check(Operation::$operation, Resource::$resource $((&$request.$field))?)
        }))+ {
            Ok(()) => apis!(@serve $module($cx, $name, $request) $($more)?),
            Err(denied) => super::$module::refuse($request, denied.into()).into(),
        }
    };
    (@flag) => { false };
    (@flag overlaps) => { true };
}

// In the order of their keys.
apis! {
    produce: ProduceRequest => ProduceResponse, needs access, overlaps;
    fetch: FetchRequest => FetchResponse, needs access;
    list_offsets: ListOffsetsRequest => ListOffsetsResponse, needs access;
    metadata: MetadataRequest => MetadataResponse, needs access;
    offset_commit: OffsetCommitRequest => OffsetCommitResponse, needs [Read on Group(group_id)] + access, overlaps;
    offset_fetch: OffsetFetchRequest => OffsetFetchResponse, needs access;
    find_coordinator: FindCoordinatorRequest => FindCoordinatorResponse, needs access;
    join_group: JoinGroupRequest => JoinGroupResponse, needs [Read on Group(group_id)] + access;
    heartbeat: HeartbeatRequest => HeartbeatResponse, needs [Read on Group(group_id)];
    leave_group: LeaveGroupRequest => LeaveGroupResponse, needs [Read on Group(group_id)];
    sync_group: SyncGroupRequest => SyncGroupResponse, needs [Read on Group(group_id)];
    describe_groups: DescribeGroupsRequest => DescribeGroupsResponse, needs access;
    list_groups: ListGroupsRequest => ListGroupsResponse, needs access;
    sasl_handshake: SaslHandshakeRequest => SaslHandshakeResponse, needs nothing;
    api_versions: ApiVersionsRequest => ApiVersionsResponse, needs nothing;
    create_topics: CreateTopicsRequest => CreateTopicsResponse, needs access;
    delete_topics: DeleteTopicsRequest => DeleteTopicsResponse, needs access;
    delete_records: DeleteRecordsRequest => DeleteRecordsResponse, needs access;
    init_producer_id: InitProducerIdRequest => InitProducerIdResponse, needs access;
    offset_for_leader_epoch: OffsetForLeaderEpochRequest => OffsetForLeaderEpochResponse, needs access;
    add_partitions_to_txn: AddPartitionsToTxnRequest => AddPartitionsToTxnResponse, needs access;
    add_offsets_to_txn: AddOffsetsToTxnRequest => AddOffsetsToTxnResponse, needs [Write on TransactionalId(transactional_id), Read on Group(group_id)];
    end_txn: EndTxnRequest => EndTxnResponse, needs [Write on TransactionalId(transactional_id)];
    write_txn_markers: WriteTxnMarkersRequest => WriteTxnMarkersResponse, needs access;
    txn_offset_commit: TxnOffsetCommitRequest => TxnOffsetCommitResponse, needs [Write on TransactionalId(transactional_id), Read on Group(group_id)] + access;
    describe_acls: DescribeAclsRequest => DescribeAclsResponse, needs [Describe on Cluster];
    create_acls: CreateAclsRequest => CreateAclsResponse, needs [Alter on Cluster];
    delete_acls: DeleteAclsRequest => DeleteAclsResponse, needs [Alter on Cluster];
    describe_configs: DescribeConfigsRequest => DescribeConfigsResponse, needs access;
    alter_configs: AlterConfigsRequest => AlterConfigsResponse, needs access;
    alter_replica_log_dirs: AlterReplicaLogDirsRequest => AlterReplicaLogDirsResponse, needs [Alter on Cluster];
    describe_log_dirs: DescribeLogDirsRequest => DescribeLogDirsResponse, needs [Describe on Cluster];
    sasl_authenticate: SaslAuthenticateRequest => SaslAuthenticateResponse, needs nothing;
    create_partitions: CreatePartitionsRequest => CreatePartitionsResponse, needs access;
    delete_groups: DeleteGroupsRequest => DeleteGroupsResponse, needs access;
    elect_leaders: ElectLeadersRequest => ElectLeadersResponse, needs [Alter on Cluster];
    incremental_alter_configs: IncrementalAlterConfigsRequest => IncrementalAlterConfigsResponse, needs access;
    alter_partition_reassignments: AlterPartitionReassignmentsRequest => AlterPartitionReassignmentsResponse, needs [Alter on Cluster];
    list_partition_reassignments: ListPartitionReassignmentsRequest => ListPartitionReassignmentsResponse, needs [Describe on Cluster];
    offset_delete: OffsetDeleteRequest => OffsetDeleteResponse, needs [Delete on Group(group_id)] + access;
    describe_client_quotas: DescribeClientQuotasRequest => DescribeClientQuotasResponse, needs [DescribeConfigs on Cluster];
    alter_client_quotas: AlterClientQuotasRequest => AlterClientQuotasResponse, needs [AlterConfigs on Cluster];
    describe_user_scram_credentials: DescribeUserScramCredentialsRequest => DescribeUserScramCredentialsResponse, needs [Describe on Cluster];
    alter_user_scram_credentials: AlterUserScramCredentialsRequest => AlterUserScramCredentialsResponse, needs [Alter on Cluster];
    describe_quorum: DescribeQuorumRequest => DescribeQuorumResponse, needs [Describe on Cluster];
    update_features: UpdateFeaturesRequest => UpdateFeaturesResponse, needs [Alter on Cluster];
    describe_cluster: DescribeClusterRequest => DescribeClusterResponse, needs access;
    describe_producers: DescribeProducersRequest => DescribeProducersResponse, needs access;
    describe_transactions: DescribeTransactionsRequest => DescribeTransactionsResponse, needs access;
    list_transactions: ListTransactionsRequest => ListTransactionsResponse, needs access;
    consumer_group_heartbeat: ConsumerGroupHeartbeatRequest => ConsumerGroupHeartbeatResponse, needs [Read on Group(group_id)] + access;
    consumer_group_describe: ConsumerGroupDescribeRequest => ConsumerGroupDescribeResponse, needs access;
    list_config_resources: ListConfigResourcesRequest => ListConfigResourcesResponse, needs [DescribeConfigs on Cluster] + access;
    describe_topic_partitions: DescribeTopicPartitionsRequest => DescribeTopicPartitionsResponse, needs access;
    share_group_heartbeat: ShareGroupHeartbeatRequest => ShareGroupHeartbeatResponse, needs [Read on Group(group_id)] + access;
    share_group_describe: ShareGroupDescribeRequest => ShareGroupDescribeResponse, needs access;
    share_fetch: ShareFetchRequest => ShareFetchResponse, needs access;
    share_acknowledge: ShareAcknowledgeRequest => ShareAcknowledgeResponse, needs access;
    describe_share_group_offsets: DescribeShareGroupOffsetsRequest => DescribeShareGroupOffsetsResponse, needs access;
    alter_share_group_offsets: AlterShareGroupOffsetsRequest => AlterShareGroupOffsetsResponse, needs [Read on Group(group_id)] + access;
    delete_share_group_offsets: DeleteShareGroupOffsetsRequest => DeleteShareGroupOffsetsResponse, needs [Delete on Group(group_id)] + access;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_in_order() {
        assert!(APIS.is_sorted_by(|a, b| a.key < b.key));
    }

    #[test]
    fn the_docs_list_exactly_what_is_served() {
        let row = |api: &Api| match api.versions.clone().into_inner() {
            (min, max) if min == max => format!("| {} | {} | {min} |\n", api.key, api.name),
            (min, max) => format!("| {} | {} | {min}–{max} |\n", api.key, api.name),
        };
        let table =
            format!("| Key | Request | Versions |\n|---|---|---|\n{}\n", APIS.iter().map(row).collect::<String>());
        assert!(include_str!("../../docs/compatibility.md").contains(&table), "the table should be:\n{table}");
    }
}
