//! The one list of the requests that are served. The list drives dispatch, ApiVersions and docs/compatibility.md.
//!
//! A row does not compile unless it says which rights its request `needs`:
//! - `[Read on Group(group_id), ..]` lists rights that are checked here, in order, on the resources that these fields
//!   of the request name. If a right is missing, the module's `error_response` answers, and its `handle` never runs.
//! - `access`, alone or after `+`, stands for rights that depend on what the request holds. Only then is `handle` given
//!   an `Access`, and the lints reject a handler that leaves it unused.
//! - `nothing` means that any client may send the request.
//!
//! After `by`, a row says which nodes of a replica set serve its request. [`ServedBy`] explains the choices.
//!
//! A row ends with `overlaps` if its request may be handled while earlier replies are still to be sent, or with
//! `read_only` if handling its request twice does no harm.

use std::ops::RangeInclusive;
use std::pin::Pin;

use super::common::{ApiError, CloseReason, Context, HandlerOutcome, Reply};
use crate::log::Ticket;
use crate::protocol::{DecodeError, Message, Reader, messages};
use crate::security::{Access, Operation, Resource};

type HandlerFuture<'a> = Pin<Box<dyn Future<Output = Result<Reply, CloseReason>> + Send + 'a>>;

/// Which nodes of a replica set serve a request. A single node serves them all.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ServedBy {
    AnyNode,
    /// Clients look for the leader of a partition, or for a coordinator, before they send this request. On any other node
    /// the handler finds no coordinators in its `Context`, and refuses.
    Leader,
    /// Clients send this request to any node, but only the leader can make its change. A standby forwards it.
    Controller,
    /// The request reads metadata. A standby that may lack some forwards it.
    InSyncNode,
    /// That depends on what the request holds, so its handler decides what to forward.
    Handler,
}

/// One row of the table.
pub(super) struct Api {
    pub name: &'static str,
    pub key: i16,
    pub versions: RangeInclusive<i16>,
    pub served_by: ServedBy,
    /// Whether the request may be handled while earlier replies are still to be sent.
    pub may_overlap: bool,
    /// Whether the response may be dropped and built again.
    pub is_read_only: bool,
    /// Decodes the request's body, checks the row's rights, runs the handler and encodes the response.
    pub handle: for<'a> fn(&'a Context<'a>, Reader) -> HandlerFuture<'a>,
    #[cfg(feature = "unstable")]
    reencode: fn(&crate::protocol::RequestHeader, Reader) -> Option<Vec<u8>>,
}

impl Api {
    /// Returns the row with this API key, if the request is served.
    pub fn find(key: i16) -> Option<&'static Self> {
        let index = APIS.binary_search_by_key(&key, |api| api.key).ok()?;
        Some(&APIS[index])
    }

    pub fn may_be_forwarded(&self) -> bool {
        matches!(self.served_by, ServedBy::Controller | ServedBy::InSyncNode | ServedBy::Handler)
    }
}

/// Decodes a request, given without its size, as a connection would, and encodes it again.
#[cfg(feature = "unstable")]
pub fn reencode_request(frame: &[u8]) -> Option<Vec<u8>> {
    let mut reader = Reader::new(frame.to_vec().into());
    let header = crate::protocol::RequestHeader::read(&mut reader).ok()?;
    let api = Api::find(header.api_key)?;
    if !api.versions.contains(&header.version) {
        return None;
    }
    (api.reencode)(&header, reader)
}

/// Turns the name of a request's type, such as "FetchRequest", into the name of its API.
const fn api_name(request_type: &'static str) -> &'static str {
    let (name, _suffix) = request_type.split_at(request_type.len() - "Request".len());
    name
}

fn access<'a>(cx: &'a Context<'_>, api: &'static str) -> Access<'a> {
    Access::new(cx.broker.acls.as_deref(), &cx.principal, cx.peer.info.address.ip(), api)
}

/// Checks that this node serves a request whose row lists its rights. Any other handler makes this check for each item of
/// its request, after that item's rights.
fn check_served_here(cx: &Context<'_>, served_by: ServedBy) -> Result<(), ApiError> {
    match served_by {
        ServedBy::AnyNode | ServedBy::Leader | ServedBy::Handler => Ok(()),
        ServedBy::InSyncNode => cx.check_in_sync(),
        ServedBy::Controller => cx.check_controller(),
    }
}

fn malformed(cx: &Context<'_>, api: &'static str, error: DecodeError) -> CloseReason {
    CloseReason::Malformed { client: cx.header.client_id.clone(), api, version: cx.version(), error }
}

macro_rules! apis {
    ($($module:ident: $request:ident => $response:ident, needs $needs:tt $(+ $more:ident)?, by $served_by:ident $(, $flag:ident)?;)*) => {
        pub(super) const APIS: &[Api] = &[$({
            use messages::$module::{$request, $response};
            const NAME: &str = api_name(stringify!($request));
            Api {
                name: NAME,
                key: $request::KEY,
                versions: $request::VERSIONS,
                served_by: ServedBy::$served_by,
                may_overlap: apis!(@overlaps $($flag)?),
                is_read_only: apis!(@read_only $($flag)?),
                handle: |cx, reader| Box::pin(async move {
                    let decoded = cx.decode(reader, apis!(@read_only $($flag)?)).await;
                    let request: $request = decoded.map_err(|error| malformed(cx, NAME, error))?;

                    if let Some(response) = apis!(@forward $served_by(cx, request)) {
                        return Reply::encode::<$response>(cx, HandlerOutcome::RespondAfter(Ticket::DONE, response));
                    }
                    Reply::encode::<$response>(cx, apis!(@serve $module(cx, NAME, request) $served_by $needs $($more)?))
                }),
                #[cfg(feature = "unstable")]
                reencode: |header, reader| Some(header.encode(&header.body::<$request>(reader).ok()?)),
            }
        }),*];
    };

    // These rules return the leader's response, if a request has to be forwarded and the leader answers.
    (@forward Controller($cx:ident, $request:ident)) => { $cx.forward(&$request).await };
    (@forward InSyncNode($cx:ident, $request:ident)) => {
        if $cx.check_in_sync().is_ok() { None } else { $cx.forward(&$request).await }
    };
    (@forward $served_by:ident($cx:ident, $request:ident)) => { None };

    // These three rules run the handler of a row, one for each form of `needs`.
    (@serve $module:ident($cx:ident, $name:ident, $request:ident) $served_by:ident $(nothing)?) => {
        super::$module::handle($cx, $request).await.into()
    };
    (@serve $module:ident($cx:ident, $name:ident, $request:ident) $served_by:ident access) => {
        super::$module::handle($cx, access($cx, $name), $request).await.into()
    };
    (@serve $module:ident($cx:ident, $name:ident, $request:ident) $served_by:ident
        [$($operation:ident on $resource:ident $(($field:ident))?),+] $($more:ident)?
    ) => {
        'outcome: {
            $(
                let resource = Resource::$resource $((&$request.$field))?;
                if let Err(denied) = access($cx, $name).check(Operation::$operation, resource) {
                    break 'outcome super::$module::error_response($request, denied.into()).into();
                }
            )+
            if let Err(error) = check_served_here($cx, ServedBy::$served_by) {
                break 'outcome super::$module::error_response($request, error).into();
            }
            apis!(@serve $module($cx, $name, $request) $served_by $($more)?)
        }
    };

    (@overlaps overlaps) => { true };
    (@overlaps $(read_only)?) => { false };
    (@read_only read_only) => { true };
    (@read_only $(overlaps)?) => { false };
}

// The rows are in the order of their keys, since `Api::find` does a binary search.
apis! {
    produce: ProduceRequest => ProduceResponse, needs access, by Leader, overlaps;
    fetch: FetchRequest => FetchResponse, needs access, by AnyNode;
    list_offsets: ListOffsetsRequest => ListOffsetsResponse, needs access, by Leader;
    metadata: MetadataRequest => MetadataResponse, needs access, by Handler, read_only;
    offset_commit: OffsetCommitRequest => OffsetCommitResponse, needs [Read on Group(group_id)] + access, by Leader, overlaps;
    offset_fetch: OffsetFetchRequest => OffsetFetchResponse, needs access, by Leader, read_only;
    find_coordinator: FindCoordinatorRequest => FindCoordinatorResponse, needs access, by AnyNode, read_only;
    join_group: JoinGroupRequest => JoinGroupResponse, needs [Read on Group(group_id)] + access, by Leader;
    heartbeat: HeartbeatRequest => HeartbeatResponse, needs [Read on Group(group_id)], by Leader;
    leave_group: LeaveGroupRequest => LeaveGroupResponse, needs [Read on Group(group_id)], by Leader;
    sync_group: SyncGroupRequest => SyncGroupResponse, needs [Read on Group(group_id)], by Leader;
    describe_groups: DescribeGroupsRequest => DescribeGroupsResponse, needs access, by Leader, read_only;
    list_groups: ListGroupsRequest => ListGroupsResponse, needs access, by Leader, read_only;
    sasl_handshake: SaslHandshakeRequest => SaslHandshakeResponse, needs nothing, by AnyNode;
    api_versions: ApiVersionsRequest => ApiVersionsResponse, needs nothing, by AnyNode;
    create_topics: CreateTopicsRequest => CreateTopicsResponse, needs access, by Controller;
    delete_topics: DeleteTopicsRequest => DeleteTopicsResponse, needs access, by Controller;
    delete_records: DeleteRecordsRequest => DeleteRecordsResponse, needs access, by Leader;
    init_producer_id: InitProducerIdRequest => InitProducerIdResponse, needs access, by Handler;
    offset_for_leader_epoch: OffsetForLeaderEpochRequest => OffsetForLeaderEpochResponse, needs access, by Leader;
    add_partitions_to_txn: AddPartitionsToTxnRequest => AddPartitionsToTxnResponse, needs access, by Leader;
    add_offsets_to_txn: AddOffsetsToTxnRequest => AddOffsetsToTxnResponse, needs [Write on TransactionalId(transactional_id), Read on Group(group_id)], by Leader;
    end_txn: EndTxnRequest => EndTxnResponse, needs [Write on TransactionalId(transactional_id)], by Leader;
    write_txn_markers: WriteTxnMarkersRequest => WriteTxnMarkersResponse, needs access, by Leader;
    txn_offset_commit: TxnOffsetCommitRequest => TxnOffsetCommitResponse, needs [Write on TransactionalId(transactional_id), Read on Group(group_id)] + access, by Leader;
    describe_acls: DescribeAclsRequest => DescribeAclsResponse, needs [Describe on Cluster], by InSyncNode, read_only;
    create_acls: CreateAclsRequest => CreateAclsResponse, needs [Alter on Cluster], by Controller;
    delete_acls: DeleteAclsRequest => DeleteAclsResponse, needs [Alter on Cluster], by Controller;
    describe_configs: DescribeConfigsRequest => DescribeConfigsResponse, needs access, by Handler, read_only;
    alter_configs: AlterConfigsRequest => AlterConfigsResponse, needs access, by Handler;
    alter_replica_log_dirs: AlterReplicaLogDirsRequest => AlterReplicaLogDirsResponse, needs [Alter on Cluster], by AnyNode;
    describe_log_dirs: DescribeLogDirsRequest => DescribeLogDirsResponse, needs [Describe on Cluster], by AnyNode, read_only;
    sasl_authenticate: SaslAuthenticateRequest => SaslAuthenticateResponse, needs nothing, by AnyNode;
    create_partitions: CreatePartitionsRequest => CreatePartitionsResponse, needs access, by Controller;
    delete_groups: DeleteGroupsRequest => DeleteGroupsResponse, needs access, by Leader;
    elect_leaders: ElectLeadersRequest => ElectLeadersResponse, needs [Alter on Cluster], by AnyNode;
    incremental_alter_configs: IncrementalAlterConfigsRequest => IncrementalAlterConfigsResponse, needs access, by Handler;
    alter_partition_reassignments: AlterPartitionReassignmentsRequest => AlterPartitionReassignmentsResponse, needs [Alter on Cluster], by Controller;
    list_partition_reassignments: ListPartitionReassignmentsRequest => ListPartitionReassignmentsResponse, needs [Describe on Cluster], by AnyNode, read_only;
    offset_delete: OffsetDeleteRequest => OffsetDeleteResponse, needs [Delete on Group(group_id)] + access, by Leader;
    describe_client_quotas: DescribeClientQuotasRequest => DescribeClientQuotasResponse, needs [DescribeConfigs on Cluster], by InSyncNode, read_only;
    alter_client_quotas: AlterClientQuotasRequest => AlterClientQuotasResponse, needs [AlterConfigs on Cluster], by Controller;
    describe_user_scram_credentials: DescribeUserScramCredentialsRequest => DescribeUserScramCredentialsResponse, needs [Describe on Cluster], by InSyncNode, read_only;
    alter_user_scram_credentials: AlterUserScramCredentialsRequest => AlterUserScramCredentialsResponse, needs [Alter on Cluster], by Controller;
    describe_quorum: DescribeQuorumRequest => DescribeQuorumResponse, needs [Describe on Cluster], by Controller, read_only;
    update_features: UpdateFeaturesRequest => UpdateFeaturesResponse, needs [Alter on Cluster], by Controller;
    describe_cluster: DescribeClusterRequest => DescribeClusterResponse, needs access, by AnyNode, read_only;
    describe_producers: DescribeProducersRequest => DescribeProducersResponse, needs access, by Leader, read_only;
    describe_transactions: DescribeTransactionsRequest => DescribeTransactionsResponse, needs access, by Leader, read_only;
    list_transactions: ListTransactionsRequest => ListTransactionsResponse, needs access, by Leader, read_only;
    consumer_group_heartbeat: ConsumerGroupHeartbeatRequest => ConsumerGroupHeartbeatResponse, needs [Read on Group(group_id)] + access, by Leader;
    consumer_group_describe: ConsumerGroupDescribeRequest => ConsumerGroupDescribeResponse, needs access, by Leader, read_only;
    list_config_resources: ListConfigResourcesRequest => ListConfigResourcesResponse, needs [DescribeConfigs on Cluster] + access, by InSyncNode, read_only;
    describe_topic_partitions: DescribeTopicPartitionsRequest => DescribeTopicPartitionsResponse, needs access, by AnyNode, read_only;
    share_group_heartbeat: ShareGroupHeartbeatRequest => ShareGroupHeartbeatResponse, needs [Read on Group(group_id)] + access, by Leader;
    share_group_describe: ShareGroupDescribeRequest => ShareGroupDescribeResponse, needs access, by Leader, read_only;
    share_fetch: ShareFetchRequest => ShareFetchResponse, needs access, by Leader;
    share_acknowledge: ShareAcknowledgeRequest => ShareAcknowledgeResponse, needs access, by Leader;
    describe_share_group_offsets: DescribeShareGroupOffsetsRequest => DescribeShareGroupOffsetsResponse, needs access, by Leader, read_only;
    alter_share_group_offsets: AlterShareGroupOffsetsRequest => AlterShareGroupOffsetsResponse, needs [Read on Group(group_id)] + access, by Leader;
    delete_share_group_offsets: DeleteShareGroupOffsetsRequest => DeleteShareGroupOffsetsResponse, needs [Delete on Group(group_id)] + access, by Leader;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_in_order() {
        assert!(APIS.is_sorted_by(|a, b| a.key < b.key));
    }

    fn docs_row(api: &Api) -> String {
        let min = api.versions.start();
        let max = api.versions.end();
        let versions = if min == max { min.to_string() } else { format!("{min}–{max}") };
        format!("| {} | {} | {versions} |\n", api.key, api.name)
    }

    #[test]
    fn the_docs_list_exactly_what_is_served() {
        let rows: String = APIS.iter().map(docs_row).collect();
        let table = format!("| Key | Request | Versions |\n|---|---|---|\n{rows}\n");
        assert!(include_str!("../../docs/compatibility.md").contains(&table), "the table should be:\n{table}");
    }
}
