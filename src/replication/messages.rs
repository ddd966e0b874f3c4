//! The requests that the nodes of a set, and `kbroker cluster`, send to a node.
//!
//! They travel over a Kafka listener like any other request, with API keys that Kafka does not use and that ApiVersions
//! does not list. A later release adds tagged fields, or raises the version and goes on serving this one.

use bytes::Bytes;

use crate::protocol::TopicIdPartition;
use crate::protocol::schema::*;

/// The version in which this release sends its requests.
pub const VERSION: i16 = 0;

messages! {
    /// Starts a session, which lasts as long as its connection.
    pub message StartReplicationRequest [0..=0] flexible[0..] key[10000] {
        set_id: Uuid [0..];
        /// The node that the register names as the leader, and its epoch.
        leader_id: i32 [0..];
        epoch: LeaderEpoch [0..];
        /// The standby.
        node_id: i32 [0..];
        directory_id: Uuid [0..];
    }
    pub message StartReplicationResponse [0..=0] flexible[0..] key[10000] {
        /// `NOT_LEADER_OR_FOLLOWER` means that the node neither leads nor is about to.
        error_code: ErrorCode [0..];
        error_message: Option<Str> [0..] null[0..];
    }

    /// Confirms that the standby has applied every earlier response, and asks for the next.
    ///
    /// The first responses of a session carry the leader's whole metadata log. The request after them reports every log
    /// of the standby. From then on, a request reports only the logs that the standby has truncated.
    pub message ReplicateRequest [0..=0] flexible[0..] key[10001] {
        logs: Vec<StandbyLog> [0..];
    }
    pub struct StandbyLog {
        topic_id: Uuid [0..];
        partition: i32 [0..];
        log_start_offset: Offset [0..];
        log_end_offset: Offset [0..];
        /// The leader epoch of the last record, or -1 if the log has none.
        last_epoch: LeaderEpoch [0..];
    }
    pub message ReplicateResponse [0..=0] flexible[0..] key[10001] {
        error_code: ErrorCode [0..];
        error_message: Option<Str> [0..] null[0..];
        /// Whether the leader waits for this standby. If it does not, the register cannot list the standby as in sync.
        is_in_waiting_set: bool [0..];
        /// Whether the leader cannot commit, because it cannot drop a failed standby or because its disk hangs.
        is_stalled: bool [0..];
        /// Whether everything in the earlier responses is committed.
        is_committed: bool [0..];
        /// The number of in-sync nodes with which that was committed, as `min.insync.replicas` is compared with it.
        in_sync_count: i8 [0..];
        /// The standbys that the leader is in contact with.
        live_standbys: Vec<i32> [0..];
        /// The reported logs that have records which the leader lacks. The standby truncates and reports them again.
        divergences: Vec<Divergence> [0..];
        chunks: Vec<LogChunk> [0..];
        /// Whether these are the last chunks of a round. The standby makes the round durable before its next request.
        ends_round: bool [0..];
    }
    /// The last epoch of the leader's log that is not above the reported one, and the offset at which it ended.
    pub struct Divergence {
        topic_id: Uuid [0..];
        partition: i32 [0..];
        epoch: LeaderEpoch [0..];
        end_offset: Offset [0..];
    }
    /// Consecutive batches of one log. The metadata log has the nil topic id.
    pub struct LogChunk {
        topic_id: Uuid [0..];
        partition: i32 [0..];
        log_start_offset: Offset [0..];
        /// The offset at which the next chunk of this log continues.
        next_offset: Offset [0..];
        /// This number changes whenever the leader compacts the log.
        generation: u32 [0..];
        records: Records [0..];
        /// The leader's records before this offset are only in the object store. This is 0 if it has no such records.
        local_log_start_offset: Offset [0..] tag[0];
        /// Every in-sync node knows the remote segments before this offset, so the standby may delete its local copies.
        committed_remote_end_offset: Offset [0..] tag[1];
    }

    /// Asks a node how it sees itself and its set.
    pub message DescribeNodeRequest [0..=0] flexible[0..] key[10002] {}
    pub message DescribeNodeResponse [0..=0] flexible[0..] key[10002] {
        error_code: ErrorCode [0..];
        error_message: Option<Str> [0..] null[0..];
        set_id: Uuid [0..];
        node_id: i32 [0..];
        directory_id: Uuid [0..];
        /// The version and the epoch of the newest register that the node has accepted.
        register_version: i64 [0..];
        epoch: LeaderEpoch [0..];
        /// This is -1 if the node is in contact with no leader.
        leader_id: i32 [0..] = -1;
        /// What keeps the node from doing its part, if anything does.
        problem: Option<Str> [0..] null[0..];
        /// Whether the node's last request to etcd was answered.
        reaches_etcd: bool [0..];
        nodes: Vec<DescribedNode> [0..];
        /// What is wrong with the set although it may be serving.
        warnings: Vec<Str> [0..] tag[0];
        /// The epoch and the version of the newest register that the node has seen list it as in sync.
        last_in_sync_epoch: LeaderEpoch [0..] tag[1];
        last_in_sync_version: i64 [0..] tag[2];
    }
    pub struct DescribedNode {
        node_id: i32 [0..];
        /// The address of the inter-broker listener.
        host: Str [0..];
        port: u16 [0..];
        rack: Option<Str> [0..] null[0..];
        is_live: bool [0..];
        is_in_sync: bool [0..];
        /// How many offsets of all partitions have yet to be sent to the node, or -1 if that is not known.
        lag_offsets: i64 [0..] = -1;
        /// How long ago the node last had everything, or -1 if that is not known.
        lag_ms: i64 [0..] = -1;
    }

    /// Asks the leader to hand over.
    pub message SwitchoverRequest [0..=0] flexible[0..] key[10003] {
        /// The node that is to lead next, or -1 for any in-sync standby.
        successor_id: i32 [0..] = -1;
    }
    pub message SwitchoverResponse [0..=0] flexible[0..] key[10003] {
        error_code: ErrorCode [0..];
        error_message: Option<Str> [0..] null[0..];
    }

    /// Asks the leader to forget a node that has stopped for good.
    pub message RemoveNodeRequest [0..=0] flexible[0..] key[10004] {
        node_id: i32 [0..];
    }
    pub message RemoveNodeResponse [0..=0] flexible[0..] key[10004] {
        error_code: ErrorCode [0..];
        error_message: Option<Str> [0..] null[0..];
    }

    /// Asks a node to lead although the register does not allow it.
    pub message ForceLeaderRequest [0..=0] flexible[0..] key[10005] {}
    pub message ForceLeaderResponse [0..=0] flexible[0..] key[10005] {
        error_code: ErrorCode [0..];
        error_message: Option<Str> [0..] null[0..];
    }

    /// Asks the leader to serve a request that a client has sent to a standby, as if it had that client's connection.
    pub message ForwardRequest [0..=0] flexible[0..] key[10006] {
        /// The name of the user that the standby has authenticated.
        user: Str [0..];
        /// The client's IP address and port.
        client_address: Str [0..];
        listener: Str [0..];
        /// The client's request with its header, and without its size.
        request: Bytes [0..];
    }
    pub message ForwardResponse [0..=0] flexible[0..] key[10006] {
        /// An error means that the request was refused before its handler changed anything.
        error_code: ErrorCode [0..];
        error_message: Option<Str> [0..] null[0..];
        /// How long the client has to wait because it is over a quota.
        client_throttle_ms: i32 [0..];
        /// The response for the client with its header, and without its size.
        response: Bytes [0..];
    }
}

impl StandbyLog {
    pub fn id(&self) -> TopicIdPartition {
        TopicIdPartition::new(self.topic_id, self.partition)
    }
}

impl Divergence {
    pub fn id(&self) -> TopicIdPartition {
        TopicIdPartition::new(self.topic_id, self.partition)
    }
}

impl LogChunk {
    pub fn id(&self) -> TopicIdPartition {
        TopicIdPartition::new(self.topic_id, self.partition)
    }
}
