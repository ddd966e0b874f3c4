//! A broker's part in its replica set, from its opening as a standby until it stops or has to be opened again.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::forwarding::Forwarder;
use super::leader::{Leader, lead};
use super::membership::Membership;
use super::messages::{DescribeNodeRequest, DescribeNodeResponse, StartReplicationRequest};
use super::register_client::RegisterClient;
use super::standby::stand_by;
use super::{
    Address, Connection, MembershipFile, Network, NodeRegistration, Problem, RegisterStore, ReplicationTimeouts,
    Session, SessionError,
};
use crate::blocking::BlockingPools;
use crate::client::ClientError;
use crate::log::{LogManager, NotLeader};
use crate::metadata::{MetadataImage, MetadataRecord};
use crate::protocol::{ErrorCode, LeaderEpoch};
use crate::settings::AlterSettingsError;
use crate::topics::{TopicError, Topics};

/// Who this node is, and how it reaches etcd and the other nodes. This outlives each opening of the broker.
pub struct NodeSetup {
    pub node_id: i32,
    pub rack: Option<String>,
    /// The advertised address of the listener that the other nodes use.
    pub inter_broker: Address,
    /// The advertised address of each listener, by the listener's name.
    pub listeners: BTreeMap<String, Address>,
    pub timeouts: ReplicationTimeouts,
    pub store: Arc<dyn RegisterStore>,
    pub network: Arc<dyn Network>,
}

impl NodeSetup {
    pub(super) fn registration(&self, membership: &Membership, has_data: bool) -> NodeRegistration {
        NodeRegistration {
            replica: membership.replica(),
            rack: self.rack.clone(),
            inter_broker: self.inter_broker.clone(),
            listeners: self.listeners.clone(),
            has_data,
            open_count: membership.open_count,
        }
    }

    /// Returns whether `stored`, the registration under this node's id, is from another process that has joined since.
    /// That process may have a copy of this node's directory.
    pub(super) fn is_node_id_taken(&self, membership: &Membership, stored: &NodeRegistration) -> bool {
        let is_own = membership.is_or_was(stored.replica) && stored.inter_broker == self.inter_broker;
        !is_own && stored.open_count >= membership.open_count
    }

    /// Asks the node at this address who it is. Returns `None` if no node of a set answers in time.
    pub(super) async fn describe_node(&self, address: &Address, max_wait: Duration) -> Option<DescribeNodeResponse> {
        let ask = async { self.network.connect(address).await?.call(&DescribeNodeRequest {}).await };
        let response: DescribeNodeResponse = timeout(max_wait, ask).await.ok()?.ok()?;
        (response.error_code == ErrorCode::NONE).then_some(response)
    }
}

/// Why a standby could not apply its leader's metadata. Some topics may have been deleted all the same.
#[derive(Debug, thiserror::Error)]
pub enum MetadataError {
    #[error("its metadata cannot be applied: {0}")]
    Topics(#[from] TopicError),
    #[error("its settings cannot be applied: {0}")]
    Settings(#[from] AlterSettingsError),
}

/// What replication asks of the broker above it.
pub trait ReplicatedBroker: Send + Sync {
    /// Applies changes from the leader's metadata log. This blocks on the disk.
    fn follow_metadata(&self, records: Vec<MetadataRecord>) -> Result<(), MetadataError>;

    /// Makes the metadata equal to the leader's. This blocks on the disk.
    fn replace_metadata(&self, image: MetadataImage) -> Result<(), MetadataError>;

    /// Gives every topic the epoch of the new leader. This blocks on the disk.
    fn begin_epoch(&self, epoch: LeaderEpoch) -> Result<(), TopicError>;

    /// Loads the coordinators, completes what the last leader left half done, and starts their timers.
    fn start_coordinators(&self) -> impl Future<Output = Result<(), TopicError>> + Send;

    /// Returns the value of `unclean.leader.election.enable`.
    fn allows_unclean_election(&self) -> bool;
}

/// Why a node's part has ended.
#[derive(Debug)]
pub enum Outcome {
    /// The broker was asked to stop.
    Stopped,
    /// The broker has to be closed and opened again, as a standby.
    Reopen,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Waiting(Problem),
    /// The node has its leader's metadata, and copies its logs.
    Following,
    /// The node is swapping the register, or has done so and does not serve clients yet.
    Promoting,
    Leading,
    SteppedDown,
}

/// What a standby last heard from its leader.
#[derive(Default)]
pub(super) struct LeaderContact {
    pub leader_id: i32,
    pub live_standbys: Vec<i32>,
    pub is_leader_stalled: bool,
    /// When the leader's next response, or this node's next request, is overdue.
    pub overdue_at: Option<Instant>,
}

impl LeaderContact {
    /// Returns whether the standby is known to be in step with a leader that commits.
    pub fn is_current(&self) -> bool {
        !self.is_leader_stalled && self.overdue_at.is_some_and(|overdue_at| Instant::now() < overdue_at)
    }
}

pub struct Node {
    pub(super) setup: Arc<NodeSetup>,
    pub(super) membership: Arc<MembershipFile>,
    pub(super) register: RegisterClient,
    pub(super) log_manager: Arc<LogManager>,
    pub(super) topics: Arc<Topics>,
    pub(super) pools: Arc<BlockingPools>,
    pub(super) role: watch::Sender<Role>,
    pub(super) leader_contact: Mutex<LeaderContact>,
    /// When each other node was last known to be running.
    pub(super) last_seen: Mutex<BTreeMap<i32, Instant>>,
    pub(super) forwarder: Forwarder,
    /// This is set by the promotion.
    pub(super) leader: OnceLock<Arc<Leader>>,
}

impl Node {
    /// Makes the recovered logs those of a standby. This blocks on the disk.
    pub fn open(
        setup: Arc<NodeSetup>,
        membership: Arc<MembershipFile>,
        log_manager: Arc<LogManager>,
        topics: Arc<Topics>,
        pools: Arc<BlockingPools>,
        was_unclean_stop: bool,
    ) -> io::Result<Self> {
        log_manager.join_replica_set();
        membership.record_recovery(&topics, was_unclean_stop)?;
        membership.update(|membership| membership.open_count += 1)?;
        Ok(Self {
            register: RegisterClient::new(setup.clone(), membership.clone()),
            setup,
            membership,
            log_manager,
            topics,
            pools,
            role: watch::Sender::new(Role::Waiting(Problem::NoRegister)),
            leader_contact: Mutex::default(),
            last_seen: Mutex::default(),
            forwarder: Forwarder::default(),
            leader: OnceLock::new(),
        })
    }

    /// Follows the leader until this node is promoted, and then leads. A leader hands over when `stop` is cancelled.
    /// After an error the process has to end, so that another node takes over.
    pub async fn run(
        self: &Arc<Self>,
        broker: &impl ReplicatedBroker,
        stop: &CancellationToken,
    ) -> Result<Outcome, TopicError> {
        // The register is followed in a task of its own, because this one blocks on the disk at times.
        let mut tasks = JoinSet::new();
        let node = self.clone();
        tasks.spawn(async move { node.register.follow_store().await });

        let outcome = tokio::select! {
            outcome = self.stand_by_and_lead(broker, stop) => outcome,
            Some(Err(error)) = tasks.join_next() => std::panic::resume_unwind(error.into_panic()),
        };
        self.step_down();
        // The task may be writing the membership file, and would panic if it came back to a runtime that is gone.
        tasks.shutdown().await;
        outcome
    }

    async fn stand_by_and_lead(
        self: &Arc<Self>,
        broker: &impl ReplicatedBroker,
        stop: &CancellationToken,
    ) -> Result<Outcome, TopicError> {
        let promotion = tokio::select! {
            promotion = stand_by(self, broker) => promotion,
            () = stop.cancelled() => return Ok(Outcome::Stopped),
            () = self.log_manager.wait_for_repair() => return Ok(Outcome::Reopen),
        };
        lead(self, broker, promotion, stop).await?;
        Ok(if stop.is_cancelled() { Outcome::Stopped } else { Outcome::Reopen })
    }

    /// Ends the node's part at once. It acknowledges nothing more, and no thread goes on waiting for a standby.
    pub fn step_down(&self) {
        self.set_role(Role::SteppedDown);
        if let Some(leader) = self.leader.get() {
            leader.end();
        }
    }

    pub(super) fn set_role(&self, new: Role) {
        self.role.send_if_modified(|role| {
            let is_change = *role != new && *role != Role::SteppedDown;
            if is_change {
                *role = new;
            }
            is_change
        });
    }

    /// Checks that this node may answer as the leader now.
    pub fn check_leader(&self) -> Result<(), NotLeader> {
        if self.leader.get().is_some_and(|leader| leader.is_serving()) { Ok(()) } else { Err(NotLeader) }
    }

    /// Does what `check_leader` does, but first waits for a promotion that is under way. The standbys may have sent a
    /// client here already.
    pub async fn check_leader_after_promotion(&self) -> Result<(), NotLeader> {
        if self.check_leader().is_err() {
            let mut roles = self.role.subscribe();
            let _ = timeout(self.setup.timeouts.failover, roles.wait_for(|role| *role != Role::Promoting)).await;
        }
        self.check_leader()
    }

    /// Returns whether the data directory has ever had all of the set's data.
    pub fn has_been_in_sync(&self) -> bool {
        self.membership.get().has_been_in_sync
    }

    /// Returns this node's address on a listener. If it has no such listener, that is its inter-broker address.
    pub fn advertised_address(&self, listener: &str) -> &Address {
        self.setup.listeners.get(listener).unwrap_or(&self.setup.inter_broker)
    }

    /// Returns the ids of all registered nodes, which include this one.
    pub fn node_ids(&self) -> Vec<i32> {
        let mut ids: Vec<_> = self.register.known().nodes.iter().map(|node| node.replica.node_id).collect();
        ids.push(self.setup.node_id);
        ids.sort_unstable();
        ids.dedup();
        ids
    }

    /// Connects to the inter-broker listener of another node.
    pub async fn connect(&self, registration: &NodeRegistration) -> Result<Box<dyn Connection>, ClientError> {
        self.setup.network.connect(&registration.inter_broker).await
    }

    /// Answers a StartReplication request.
    pub async fn start_session(&self, request: &StartReplicationRequest) -> Result<Session, SessionError> {
        let membership = self.membership.get();
        if request.set_id != membership.set_id {
            return Err(SessionError::OtherSet);
        }
        if request.leader_id != membership.node_id {
            return Err(SessionError::OtherNode(membership.node_id));
        }

        // A standby may see the register before this node has the answer to its swap.
        let mut roles = self.role.subscribe();
        let _ = roles.wait_for(|role| *role != Role::Promoting || self.leader.get().is_some()).await;
        let leader = self.leader.get().ok_or(NotLeader)?;
        Session::start(leader, request)
    }
}
