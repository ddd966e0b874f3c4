//! A standby's side of one session with its leader. It asks, applies the response, and confirms it by asking again.

use std::convert::Infallible;
use std::io;
use std::time::Instant;

use tokio::task::block_in_place;
use tokio::time::timeout;

use super::metadata::MetadataCopy;
use super::partitions::PartitionCopies;
use super::register_lists;
use crate::client::ClientError;
use crate::log::{InSyncCount, LogError, NotLeader};
use crate::protocol::{ErrorCode, LeaderEpoch, Message, Str};
use crate::record::BatchError;
use crate::replication::membership::Membership;
use crate::replication::messages::{
    ReplicateRequest, ReplicateResponse, StartReplicationRequest, StartReplicationResponse,
};
use crate::replication::node::{LeaderContact, Role};
use crate::replication::{Connection, MetadataError, Node, NodeRegistration, ReplicatedBroker};
use crate::topics::TopicError;

/// A standby stops naming its leader to clients after it has waited this many heartbeats for an answer.
const MAX_MISSED_HEARTBEATS: u32 = 3;

/// Why a session ended.
#[derive(Debug, thiserror::Error)]
pub enum FollowError {
    #[error(transparent)]
    Connection(#[from] ClientError),
    #[error("{message}")]
    Refused { code: ErrorCode, message: String },
    #[error("it cannot commit, so this node tries to take over")]
    LeaderStalled,
    #[error("it sent a damaged batch: {0}")]
    Batch(#[from] BatchError),
    #[error("it sent metadata that this release cannot read; upgrade this node")]
    UnreadableMetadata,
    #[error("it compacted its metadata while this node copied it, so the copy starts again")]
    MetadataCompacted,
    #[error("this node has to copy records again, and first leaves the in-sync set")]
    MustLeaveInSyncSet,
    #[error(transparent)]
    Log(#[from] LogError),
    #[error(transparent)]
    Topic(#[from] TopicError),
    #[error(transparent)]
    Metadata(#[from] MetadataError),
}

impl From<io::Error> for FollowError {
    fn from(error: io::Error) -> Self {
        Self::Log(error.into())
    }
}

impl From<NotLeader> for FollowError {
    fn from(error: NotLeader) -> Self {
        Self::Log(error.into())
    }
}

impl FollowError {
    /// Returns whether a standby may try to take over at once, without waiting for the failover timeout.
    pub fn shows_that_leader_is_gone(&self) -> bool {
        match self {
            Self::Connection(ClientError::Io(error)) => error.kind() == io::ErrorKind::ConnectionRefused,
            Self::Refused { code, .. } => *code == ErrorCode::NOT_LEADER_OR_FOLLOWER,
            Self::LeaderStalled => true,
            _ => false,
        }
    }
}

/// Copies from the leader until that fails. `heard_at` is set whenever the leader answers.
pub async fn follow(
    node: &Node,
    broker: &impl ReplicatedBroker,
    leader: &NodeRegistration,
    epoch: LeaderEpoch,
    heard_at: &mut Instant,
) -> FollowError {
    let Err(error) = run_session(node, broker, leader, epoch, heard_at).await;
    if let FollowError::MustLeaveInSyncSet = error
        && let Err(cause) = block_in_place(|| node.membership.update(Membership::renew_directory_id_while_open))
    {
        return cause.into();
    }
    error
}

async fn run_session(
    node: &Node,
    broker: &impl ReplicatedBroker,
    leader: &NodeRegistration,
    epoch: LeaderEpoch,
    heard_at: &mut Instant,
) -> Result<Infallible, FollowError> {
    let leader_id = leader.replica.node_id;
    let timeouts = node.setup.timeouts;
    let mut connection = start_session(node, leader, epoch, *heard_at).await?;
    *heard_at = Instant::now();

    let mut copy = SessionCopy { node, broker, metadata: MetadataCopy::new(), partitions: PartitionCopies::new(node) };
    let mut is_following = false;
    loop {
        let request = ReplicateRequest { logs: copy.partitions.take_logs_to_report() };
        node.leader_contact.lock().overdue_at = Some(Instant::now() + timeouts.heartbeat * MAX_MISSED_HEARTBEATS);
        let mut response: ReplicateResponse = call(node, &mut *connection, &request).await?;
        check_answer(response.error_code, response.error_message.take())?;

        let live_standbys = std::mem::take(&mut response.live_standbys);
        let now = Instant::now();
        node.last_seen.lock().extend(live_standbys.iter().chain([&leader_id]).map(|node_id| (*node_id, now)));

        let is_leader_stalled = response.is_stalled;
        // The leader drops a standby that takes this long to apply a response.
        let overdue_at = Some(now + timeouts.max_lag);
        *node.leader_contact.lock() = LeaderContact { leader_id, live_standbys, is_leader_stalled, overdue_at };

        let applied = copy.apply(response);
        *heard_at = Instant::now();
        applied?;
        if is_leader_stalled && can_take_over(node) {
            return Err(FollowError::LeaderStalled);
        }

        if !is_following && copy.metadata.is_complete() {
            is_following = true;
            tracing::info!("following node {leader_id}, which leads in epoch {epoch}");
            node.set_role(Role::Following);
        }
    }
}

/// Returns whether a promotion of this node would succeed, as far as the node knows.
fn can_take_over(node: &Node) -> bool {
    let known = node.register.known();
    !known.is_store_unreachable && register_lists(&known, node)
}

/// Connects to the leader and has it accept this node. The attempt ends when a failover is due.
async fn start_session(
    node: &Node,
    leader: &NodeRegistration,
    epoch: LeaderEpoch,
    heard_at: Instant,
) -> Result<Box<dyn Connection>, FollowError> {
    let membership = node.membership.get();
    let request = StartReplicationRequest {
        set_id: membership.set_id,
        leader_id: leader.replica.node_id,
        epoch,
        node_id: membership.node_id,
        directory_id: membership.directory_id,
    };
    let start = async {
        let mut connection = node.connect(leader).await?;
        let response: StartReplicationResponse = connection.call(&request).await?;
        check_answer(response.error_code, response.error_message)?;
        Ok(connection)
    };

    let timeouts = node.setup.timeouts;
    let max_wait = timeouts.failover.checked_sub(heard_at.elapsed()).unwrap_or(timeouts.failover);
    timeout(max_wait, start).await.unwrap_or(Err(ClientError::TimedOut(timeouts.failover).into()))
}

async fn call<Response: Message>(
    node: &Node,
    connection: &mut (dyn Connection + 'static),
    request: &(impl Message + Sync),
) -> Result<Response, ClientError> {
    let max_wait = node.setup.timeouts.failover;
    timeout(max_wait, connection.call(request)).await.unwrap_or(Err(ClientError::TimedOut(max_wait)))
}

fn check_answer(code: ErrorCode, message: Option<Str>) -> Result<(), FollowError> {
    if code == ErrorCode::NONE {
        return Ok(());
    }
    let message = message.map_or_else(|| format!("it answered {code:?}"), |message| message.escape_debug().to_string());
    Err(FollowError::Refused { code, message })
}

/// What this node has copied in the session.
struct SessionCopy<'a, B> {
    node: &'a Node,
    broker: &'a B,
    metadata: MetadataCopy,
    partitions: PartitionCopies<'a>,
}

impl<B: ReplicatedBroker> SessionCopy<'_, B> {
    /// Applies a response. At the end of a round, all that the session has copied is then as durable as its topic asks.
    fn apply(&mut self, response: ReplicateResponse) -> Result<(), FollowError> {
        if !response.is_in_waiting_set {
            self.partitions.stop_serving();
        } else if response.is_committed {
            self.partitions.commit(InSyncCount::from_count(response.in_sync_count));
        }

        let is_heartbeat = response.divergences.is_empty() && response.chunks.is_empty();
        if is_heartbeat && self.metadata.is_complete() && !self.partitions.has_unfinished_round() {
            return Ok(());
        }
        block_in_place(|| self.write(response))
    }

    fn write(&mut self, response: ReplicateResponse) -> Result<(), FollowError> {
        let is_in_waiting_set = response.is_in_waiting_set;
        self.partitions.truncate(&response.divergences)?;

        // The metadata goes first, because it has the topics and the epochs of the other chunks.
        let (metadata_chunks, partition_chunks): (Vec<_>, Vec<_>) =
            response.chunks.into_iter().partition(|chunk| chunk.topic_id.is_nil());
        for chunk in metadata_chunks {
            let log_starts = self.metadata.copy(chunk, self.broker)?;
            self.partitions.on_metadata_change(log_starts);
        }
        self.partitions.copy(partition_chunks, is_in_waiting_set)?;

        if !response.ends_round {
            return Ok(());
        }
        if self.metadata.is_complete() {
            return self.partitions.finish_round();
        }

        // This node may have applied a deletion that was never committed. It would then lack committed records.
        if is_in_waiting_set && self.metadata.has_partitions_unknown_to(&self.node.topics) {
            return Err(FollowError::MustLeaveInSyncSet);
        }
        let log_starts = self.metadata.complete(self.broker)?;
        self.partitions.on_metadata_change(log_starts);
        self.partitions.start()
    }
}
