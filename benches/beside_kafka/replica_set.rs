//! Runs three kbrokers as a replica set, or three nodes of Apache Kafka as a cluster, and finds their leader.
//!
//! Kafka has a leader for each partition. Here *the leader* is the node that leads the set's own topic, which has one
//! partition. In kbroker, that node leads every other partition too.

use std::net::SocketAddr;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use kafka_protocol::messages::alter_partition_reassignments_request::{ReassignablePartition, ReassignableTopic};
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponsePartition;
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, BrokerId, ElectLeadersRequest, MetadataRequest, MetadataResponse,
};

use crate::broker::{
    Broker, LaunchOptions, Mode, Product, Role, controller_address, ensure_port_is_free, loopback_address,
    set_broker_under_test,
};
use crate::client::{Client, check_code};
use crate::etcd::{self, Etcd};
use crate::process::Process;
use crate::topic::{Placement, Topic};

/// The nodes' ids count from 0.
pub const NODE_COUNT: i32 = 3;

/// The longest wait for a set to start, or to recover from a fault.
pub const MAX_RECOVERY_TIME: Duration = Duration::from_secs(180);
const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// These override the script that starts Kafka, which sets the internal topics up for a single node.
const KAFKA_INTERNAL_TOPIC_DEFAULTS: [&str; 5] = [
    "offsets.topic.replication.factor=3",
    "transaction.state.log.replication.factor=3",
    "transaction.state.log.min.isr=2",
    "share.coordinator.state.topic.replication.factor=3",
    "share.coordinator.state.topic.min.isr=2",
];

/// Three nodes, whose leader is the broker under test. Dropping the set ends them and removes their data.
pub struct ReplicaSet {
    pub product: Product,
    /// The topic whose one partition decides which node counts as the leader.
    pub topic: Topic,
    leader_id: i32,
    /// A node's id is its index.
    nodes: Vec<Broker>,
    etcd: Option<Etcd>,
}

impl ReplicaSet {
    /// Starts the nodes on empty directories, and waits until all of them are in sync.
    pub fn start(product: Product, mode: Option<Mode>) -> Result<Self> {
        for id in 0..NODE_COUNT {
            ensure_port_is_free(controller_address(node_address(id)))?;
        }
        let etcd = match product {
            Product::Kbroker => Some(Etcd::start()?),
            Product::Apache => None,
        };
        let mut nodes = Vec::new();
        for id in 0..NODE_COUNT {
            nodes.push(
                LaunchOptions { role: Role::Node(id), ..LaunchOptions::new(product, mode) }.start_without_waiting()?,
            );
        }

        retry_while_running(&nodes, ensure_nodes_know_each_other)
            .with_context(|| format!("{product} did not start. {}", log_tails(&nodes)))?;
        let controller_id = metadata(0, Some(Vec::new()))?.controller_id.0;
        ensure!(controller_id >= 0, "{product} names no controller");
        set_broker_under_test(node_address(controller_id));
        let topic = Topic::create_without_waiting("ledger".into(), Placement::Replicated, 1, &[])?;

        let mut set = Self { product, topic, leader_id: 0, nodes, etcd };
        set.wait_until_all_list(&set.topic).with_context(|| set.log_tails())?;
        set.wait_until_all_in_sync().with_context(|| set.log_tails())?;
        Ok(set)
    }

    pub fn nodes(&self) -> &[Broker] {
        &self.nodes
    }

    pub fn node(&mut self, id: i32) -> &mut Broker {
        &mut self.nodes[id as usize]
    }

    /// Returns the node that led when the set was last asked.
    pub fn leader_id(&self) -> i32 {
        self.leader_id
    }

    /// Returns a node other than [`Self::leader_id`].
    pub fn standby_id(&self) -> i32 {
        (self.leader_id + 1) % NODE_COUNT
    }

    /// Returns the nodes' processes and etcd's, which does for kbroker what Kafka's nodes do in their controllers.
    pub fn processes(&self) -> Vec<Process> {
        let nodes = self.nodes.iter().map(|node| node.process);
        nodes.chain(self.etcd.as_ref().map(|etcd| etcd.process)).collect()
    }

    /// Returns the last lines of every node's output, for an error message.
    pub fn log_tails(&self) -> String {
        log_tails(&self.nodes)
    }

    /// Waits until every node lists all partitions of a new topic.
    pub fn wait_until_all_list(&self, topic: &Topic) -> Result<()> {
        retry_while_running(&self.nodes, || {
            for id in 0..NODE_COUNT {
                let listed = partitions_of(id, topic)?.len();
                ensure!(listed == topic.partitions as usize, "node {id} lists {listed} partitions of a new topic");
            }
            Ok(())
        })
    }

    /// Waits until [`Self::ensure_all_in_sync`] succeeds, and makes the leader the broker under test.
    pub fn wait_until_all_in_sync(&mut self) -> Result<()> {
        retry_while_running(&self.nodes, || self.ensure_all_in_sync())?;
        self.find_leader(0)
    }

    /// Fails unless every node says that every partition has a leader, and that all its replicas are in sync.
    pub fn ensure_all_in_sync(&self) -> Result<()> {
        ensure_nodes_know_each_other()?;
        for id in 0..NODE_COUNT {
            let reply = metadata(id, None)?;
            for partition in reply.topics.iter().flat_map(|topic| &topic.partitions) {
                check_code(partition.error_code)?;
                let is_in_sync = partition.isr_nodes.len() == partition.replica_nodes.len();
                ensure!(is_in_sync, "node {id} lists only {:?} as in sync", partition.isr_nodes);
            }
        }
        Ok(())
    }

    /// Asks one node which node leads, and makes that one the broker under test.
    pub fn find_leader(&mut self, asked_id: i32) -> Result<()> {
        let partition = partitions_of(asked_id, &self.topic)?.pop().context("Metadata answered for no partition")?;
        check_code(partition.error_code)?;

        self.leader_id = partition.leader_id.0;
        set_broker_under_test(node_address(self.leader_id));
        Ok(())
    }

    /// Has the leader hand over to a standby, and go on running.
    pub fn switch_over(&self) -> Result<()> {
        match self.product {
            Product::Kbroker => self.nodes[self.leader_id as usize].run_subcommand(&["cluster", "switchover"]),
            // Kafka has no switchover. The closest is to prefer another replica of the partition, and to elect it.
            Product::Apache => {
                self.prefer_leader(self.standby_id())?;
                self.elect_preferred_leader()
            }
        }
    }

    fn prefer_leader(&self, id: i32) -> Result<()> {
        let partition = ReassignablePartition::default().with_replicas(Some(replicas_led_by(id)));
        let topic = ReassignableTopic::default().with_name(self.topic.name.clone()).with_partitions(vec![partition]);
        let reply = Client::connect()?.call(&AlterPartitionReassignmentsRequest::default().with_topics(vec![topic]))?;

        check_code(reply.error_code)?;
        for partition in reply.responses.iter().flat_map(|topic| &topic.partitions) {
            check_code(partition.error_code).context("cannot reorder the replicas")?;
        }
        Ok(())
    }

    fn elect_preferred_leader(&self) -> Result<()> {
        let topic = TopicPartitions::default().with_topic(self.topic.name.clone()).with_partitions(vec![0]);
        let reply =
            Client::connect()?.call(&ElectLeadersRequest::default().with_topic_partitions(Some(vec![topic])))?;

        check_code(reply.error_code)?;
        for partition in reply.replica_election_results.iter().flat_map(|topic| &topic.partition_result) {
            check_code(partition.error_code).context("cannot elect the preferred leader")?;
        }
        Ok(())
    }
}

impl Drop for ReplicaSet {
    fn drop(&mut self) {
        set_broker_under_test(loopback_address(0));
    }
}

/// Returns a node's plaintext address. The port after it is left for Kafka's controller.
pub fn node_address(id: i32) -> SocketAddr {
    loopback_address(2 * id as u16)
}

/// Returns the addresses of all nodes, as a client's `bootstrap.servers`.
pub fn bootstrap_servers() -> String {
    let addresses: Vec<_> = (0..NODE_COUNT).map(|id| node_address(id).to_string()).collect();
    addresses.join(",")
}

/// Returns all nodes as a list of replicas, in which the preferred leader comes first.
pub fn replicas_led_by(leader_id: i32) -> Vec<BrokerId> {
    (0..NODE_COUNT).map(|index| BrokerId((leader_id + index) % NODE_COUNT)).collect()
}

/// Returns the settings that make a broker a node of the set.
pub fn node_settings(product: Product, id: i32) -> Vec<String> {
    let mut settings = vec![format!("node.id={id}"), "min.insync.replicas=2".to_owned()];
    match product {
        Product::Kbroker => settings.push(format!("replication.etcd.endpoints={}", etcd::client_url())),
        Product::Apache => {
            let voter = |id| format!("{id}@{}", controller_address(node_address(id)));
            let voters: Vec<_> = (0..NODE_COUNT).map(voter).collect();
            settings.push(format!("controller.quorum.voters={}", voters.join(",")));
            settings.extend(KAFKA_INTERNAL_TOPIC_DEFAULTS.map(str::to_owned));
        }
    }
    settings
}

/// Asks a node for the metadata of some topics, or with `None` of all.
fn metadata(id: i32, topics: Option<Vec<MetadataRequestTopic>>) -> Result<MetadataResponse> {
    let request = MetadataRequest::default().with_topics(topics).with_allow_auto_topic_creation(false);
    Client::connect_to(node_address(id))?.call(&request)
}

/// Asks a node for the metadata of a topic's partitions.
fn partitions_of(id: i32, topic: &Topic) -> Result<Vec<MetadataResponsePartition>> {
    let wanted = MetadataRequestTopic::default().with_name(Some(topic.name.clone()));
    let reply = metadata(id, Some(vec![wanted]))?;
    Ok(reply.topics.into_iter().flat_map(|topic| topic.partitions).collect())
}

fn ensure_nodes_know_each_other() -> Result<()> {
    for id in 0..NODE_COUNT {
        let listed = metadata(id, Some(Vec::new()))?.brokers.len();
        ensure!(listed == NODE_COUNT as usize, "node {id} lists {listed} brokers");
    }
    Ok(())
}

/// Repeats `check` until it succeeds. Fails if a node exits, or after [`MAX_RECOVERY_TIME`].
fn retry_while_running(nodes: &[Broker], check: impl Fn() -> Result<()>) -> Result<()> {
    let started = Instant::now();
    while let Err(error) = check() {
        ensure!(nodes.iter().all(|node| node.process.is_running()), "a node has exited");
        ensure!(started.elapsed() < MAX_RECOVERY_TIME, error.context("the nodes do not get in sync"));
        sleep(POLL_INTERVAL);
    }
    Ok(())
}

fn log_tails(nodes: &[Broker]) -> String {
    let tails: Vec<_> =
        nodes.iter().enumerate().map(|(id, node)| format!("Node {id}: {}", node.scratch.log_tail())).collect();
    tails.join("\n")
}
