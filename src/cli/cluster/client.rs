//! Finds the nodes of a set and sends them requests, as a node does: over their inter-broker listeners.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::cli::CliResult;
use crate::client::ClientError;
use crate::protocol::{ErrorCode, LeaderEpoch, Message, Str, Uuid};
use crate::replication::messages::{DescribeNodeRequest, DescribeNodeResponse, DescribedNode};
use crate::replication::{Address, Etcd, Network, RegisterStore, TcpNetwork, machine_name};
use crate::settings::{ReplicationSettings, Settings};

const DESCRIBE_TIMEOUT: Duration = Duration::from_secs(3);
/// This is how long an operation may take, and separately how long a new leader may take to load its coordinators.
const OPERATION_TIMEOUT: Duration = Duration::from_secs(60);
const POLL_PERIOD: Duration = Duration::from_millis(50);

/// Why a node gave no answer that can be used.
#[derive(Debug, thiserror::Error)]
pub enum NodeError {
    #[error(transparent)]
    Client(#[from] ClientError),
    #[error("{0}")]
    Refused(String),
    #[error("the address is that of node {0}")]
    OtherNode(i32),
    #[error("the node there belongs to another replica set")]
    OtherSet,
    #[error("its listener has port 0, so the settings do not tell where it is")]
    UnknownPort,
}

impl NodeError {
    /// Turns the two error fields that every response has into a result.
    pub fn check(code: ErrorCode, message: Option<Str>) -> Result<(), Self> {
        if code == ErrorCode::NONE {
            return Ok(());
        }
        Err(Self::Refused(message.map_or_else(|| format!("it answered {code:?}"), |message| message.to_string())))
    }
}

/// What every registered node said when it was asked.
pub struct Survey {
    own_id: i32,
    /// The nodes are in the order of their ids.
    pub nodes: Vec<SurveyedNode>,
}

pub struct SurveyedNode {
    pub id: i32,
    pub address: Address,
    /// Whether the register lists the node, as far as the source of the node list knows.
    pub is_in_sync: Option<bool>,
    pub answer: Result<DescribeNodeResponse, NodeError>,
}

/// A node that is yet to be asked.
struct ListedNode {
    id: i32,
    address: Address,
    is_in_sync: Option<bool>,
}

impl Survey {
    pub fn addresses(&self) -> impl Iterator<Item = &Address> {
        self.nodes.iter().map(|node| &node.address)
    }

    pub fn answers(&self) -> impl Iterator<Item = (&Address, &DescribeNodeResponse)> {
        self.nodes.iter().filter_map(|node| Some((&node.address, node.answer.as_ref().ok()?)))
    }

    /// Returns the node that says that it serves as the leader. The nodes answer at different moments, so two may.
    pub fn leader(&self) -> Option<(&Address, &DescribeNodeResponse)> {
        self.answers().filter(|(_, answer)| is_serving_leader(answer)).max_by_key(|(_, answer)| answer.epoch)
    }

    pub fn require_leader(&self) -> CliResult<(&Address, &DescribeNodeResponse)> {
        Ok(self.leader().ok_or("no node answers as the leader; `kbroker cluster status` tells more")?)
    }

    /// Returns the node whose settings the command was given.
    pub fn require_own_node(&self) -> CliResult<(&Address, &DescribeNodeResponse)> {
        let own_id = self.own_id;
        let node = self.nodes.iter().find(|node| node.id == own_id);
        let node = node.ok_or_else(|| format!("node {own_id} is not registered in etcd; start it first"))?;
        match &node.answer {
            Ok(answer) => Ok((&node.address, answer)),
            Err(error) => Err(format!("cannot ask node {own_id} at {}: {error}", node.address).into()),
        }
    }
}

fn is_serving_leader(answer: &DescribeNodeResponse) -> bool {
    answer.leader_id == answer.node_id
}

pub struct SetClient {
    own_id: i32,
    /// This is `None` if the node chooses its port when it starts.
    own_address: Option<Address>,
    replication: ReplicationSettings,
    network: Arc<TcpNetwork>,
}

impl SetClient {
    /// Reads the certificates that the settings name. This does not connect yet.
    pub fn new(settings: &Settings, replication: &ReplicationSettings) -> CliResult<Self> {
        Ok(Self {
            own_id: settings.node_id,
            own_address: inter_broker_address(settings, replication),
            replication: replication.clone(),
            network: Arc::new(TcpNetwork::new(&replication.inter_broker, OPERATION_TIMEOUT)?),
        })
    }

    /// Returns the address of the node whose settings the command was given, unless its listener has port 0.
    pub fn own_address(&self) -> Option<&Address> {
        self.own_address.as_ref()
    }

    /// Asks the node whose settings the command was given.
    pub async fn describe_own_node(&self) -> Result<DescribeNodeResponse, NodeError> {
        let address = self.own_address.as_ref().ok_or(NodeError::UnknownPort)?;
        describe_expected(&self.network, address, self.own_id).await
    }

    /// Asks all nodes at once. The node of the settings says which there are, or else etcd does.
    pub async fn survey(&self) -> CliResult<Survey> {
        let (listed_nodes, set_id) = match self.describe_own_node().await {
            Ok(answer) if answer.nodes.iter().any(|node| node.node_id == self.own_id) => {
                (answer.nodes.iter().map(listed_by_node).collect(), Some(answer.set_id))
            }
            own_answer => self.list_from_etcd().await.map_err(|etcd_error| {
                let own_id = self.own_id;
                match own_answer {
                    Ok(_) => format!("node {own_id} does not know the other nodes yet, and {etcd_error}"),
                    Err(error) => format!("cannot ask node {own_id} ({error}), and {etcd_error}"),
                }
            })?,
        };

        let mut questions = JoinSet::new();
        for ListedNode { id, address, is_in_sync } in listed_nodes {
            let network = self.network.clone();
            questions.spawn(async move {
                let answer = match describe_expected(&network, &address, id).await {
                    Ok(answer) if set_id.is_some_and(|set_id| set_id != answer.set_id) => Err(NodeError::OtherSet),
                    answer => answer,
                };
                SurveyedNode { id, address, is_in_sync, answer }
            });
        }
        let mut nodes = questions.join_all().await;
        nodes.sort_by_key(|node| node.id);
        Ok(Survey { own_id: self.own_id, nodes })
    }

    /// Returns the registered nodes, and the id of their set if etcd has its register.
    async fn list_from_etcd(&self) -> CliResult<(Vec<ListedNode>, Option<Uuid>)> {
        let stored = Etcd::new(&self.replication)?.read().await?;
        if stored.nodes.is_empty() {
            return Err(format!("etcd knows no node of a replica set named {}", self.replication.name).into());
        }

        let register = stored.register.as_ref();
        let listed = stored.nodes.iter().map(|node| ListedNode {
            id: node.replica.node_id,
            address: node.inter_broker.clone(),
            is_in_sync: register.map(|register| register.in_sync.contains(&node.replica)),
        });
        Ok((listed.collect(), register.map(|register| register.set_id)))
    }

    /// Sends a request that changes the set.
    pub async fn operate<Request: Message, Response: Message>(
        &self,
        address: &Address,
        request: &Request,
    ) -> CliResult<Response> {
        let answer = async { self.network.connect(address).await?.call(request).await }.await;
        Ok(answer.map_err(|error| format!("there is no answer from {address}: {error}"))?)
    }

    /// Waits until a node at one of these addresses serves as the leader of an epoch after `old_epoch`.
    pub async fn wait_for_leader(
        &self,
        addresses: impl IntoIterator<Item = &Address>,
        old_epoch: LeaderEpoch,
    ) -> CliResult<DescribeNodeResponse> {
        // Each node is polled by itself, since one that is opening its data again keeps a question waiting.
        let mut polls = JoinSet::new();
        for address in addresses {
            polls.spawn(poll_until_leader(self.network.clone(), address.clone(), old_epoch));
        }
        match timeout(OPERATION_TIMEOUT, polls.join_next()).await {
            Ok(Some(leader)) => Ok(leader?),
            Ok(None) | Err(_) => {
                Err(format!("no new leader serves after {OPERATION_TIMEOUT:?}; see `kbroker cluster status`").into())
            }
        }
    }
}

/// Returns the address that the node advertises to the others, which is the one that its certificate is for.
fn inter_broker_address(settings: &Settings, replication: &ReplicationSettings) -> Option<Address> {
    let listener = settings.listeners.iter().find(|listener| listener.name == replication.inter_broker.listener)?;
    let (advertised_host, advertised_port) = listener.advertised.clone().unwrap_or_default();
    let host = advertised_host.or_else(|| listener.named_host().map(str::to_owned)).unwrap_or_else(machine_name);
    let port = if advertised_port == 0 { listener.port } else { advertised_port };
    (port != 0).then_some(Address { host, port })
}

fn listed_by_node(node: &DescribedNode) -> ListedNode {
    let address = Address { host: node.host.to_string(), port: node.port };
    ListedNode { id: node.node_id, address, is_in_sync: Some(node.is_in_sync) }
}

async fn describe(network: &TcpNetwork, address: &Address) -> Result<DescribeNodeResponse, NodeError> {
    let ask = async { network.connect(address).await?.call(&DescribeNodeRequest {}).await };
    let answer = timeout(DESCRIBE_TIMEOUT, ask).await.unwrap_or(Err(ClientError::TimedOut(DESCRIBE_TIMEOUT)));
    let answer: DescribeNodeResponse = answer?;
    NodeError::check(answer.error_code, answer.error_message.clone())?;
    Ok(answer)
}

async fn describe_expected(
    network: &TcpNetwork,
    address: &Address,
    node_id: i32,
) -> Result<DescribeNodeResponse, NodeError> {
    let answer = describe(network, address).await?;
    if answer.node_id == node_id { Ok(answer) } else { Err(NodeError::OtherNode(answer.node_id)) }
}

async fn poll_until_leader(network: Arc<TcpNetwork>, address: Address, old_epoch: LeaderEpoch) -> DescribeNodeResponse {
    loop {
        match describe(&network, &address).await {
            Ok(answer) if is_serving_leader(&answer) && answer.epoch > old_epoch => return answer,
            Ok(_) | Err(_) => sleep(POLL_PERIOD).await,
        }
    }
}
