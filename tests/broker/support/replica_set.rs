//! A replica set of real `kbroker` processes with a real etcd. A test that uses it is `#[ignore = "needs etcd"]`.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::time::Duration;

use rustix::process::Signal;
use tempfile::TempDir;

use super::{
    BrokerProcess, Client, Etcd, HttpClient, NodeStatus, ReservedPort, files_under, kbroker_command, wait_for,
};

/// The nodes are asked for their status no more often than this, so that the questions do not slow them down.
const POLL_PERIOD: Duration = Duration::from_millis(20);

/// Nodes have the ids 1, 2 and so on. Dropping the set kills its processes, and prints their logs if the test has failed.
pub struct ReplicaSet {
    nodes: Vec<Node>,
    pub etcd: Etcd,
    /// The settings that every node gets, each as `name=value`.
    common_settings: Vec<String>,
}

impl ReplicaSet {
    /// Starts a set in which node 1 leads, and waits until all nodes are in sync. Each setting is `name=value`.
    pub fn start(node_count: i32, settings: &[&str]) -> Self {
        let mut set = Self::new(Etcd::start(&[]), settings);
        for _ in 0..node_count {
            set.add_node();
        }
        set.start_all();
        set
    }

    /// Returns a set without nodes.
    pub fn new(etcd: Etcd, settings: &[&str]) -> Self {
        let mut common_settings = vec![format!("replication.etcd.endpoints={}", etcd.url())];
        common_settings.extend(settings.iter().map(|setting| setting.to_string()));
        Self { nodes: Vec::new(), etcd, common_settings }
    }

    /// Adds a node with the next id and an empty directory, and does not start it.
    pub fn add_node(&mut self) -> &mut Node {
        let mut node = Node::new(self.nodes.len() as i32 + 1);
        for setting in &self.common_settings {
            node.set(setting);
        }
        self.nodes.push(node);
        self.nodes.last_mut().unwrap()
    }

    /// Starts the nodes of a new set so that node 1 leads, and waits until all are in sync.
    pub fn start_all(&mut self) {
        self.start_first();
        for node in &mut self.nodes[1..] {
            node.launch();
        }
        for node in &mut self.nodes[1..] {
            node.wait_until_started();
        }

        let ids: Vec<_> = self.nodes.iter().map(|node| node.id).collect();
        self.wait_for_in_sync(&ids);
    }

    /// Has node 1 found the set, and waits until it leads.
    pub fn start_first(&mut self) {
        // A node with data founds a set at once, while an empty one first waits for a node with data.
        self.node_mut(1).start_alone().stop_with(Signal::TERM);
        self.node_mut(1).start();
        self.leader();
    }

    pub fn node(&self, id: i32) -> &Node {
        &self.nodes[id as usize - 1]
    }

    pub fn node_mut(&mut self, id: i32) -> &mut Node {
        &mut self.nodes[id as usize - 1]
    }

    /// Waits until a node says that it leads, and returns that node.
    #[track_caller]
    pub fn leader(&self) -> &Node {
        poll("a node leads", || self.nodes.iter().find(|node| node.leads()))
    }

    /// Waits until a standby is in sync and follows its leader, and returns the one with the lowest id.
    #[track_caller]
    pub fn standby(&self) -> &Node {
        let is_ready = |node: &&Node| {
            node.try_status().is_some_and(|status| status.problem.is_none() && status.leader_id != Some(node.id))
        };
        poll("a standby is in sync", || self.nodes.iter().find(is_ready))
    }

    /// Waits until exactly these nodes are in sync, and each of them knows that and has no problem. Returns the leader's
    /// id. The nodes must be running, and their ids sorted.
    #[track_caller]
    pub fn wait_for_in_sync(&self, ids: &[i32]) -> i32 {
        poll(&format!("the nodes {ids:?} are in sync"), || {
            let statuses: Vec<_> = ids.iter().map(|id| self.node(*id).try_status()).collect::<Option<_>>()?;
            let leader_id = statuses[0].leader_id.filter(|leader_id| ids.contains(leader_id))?;
            let agrees = |status: &NodeStatus| {
                let sees_all = ids.iter().all(|id| status.live.contains(id));
                sees_all && status.in_sync == ids && status.leader_id == Some(leader_id) && status.problem.is_none()
            };
            statuses.iter().all(agrees).then_some(leader_id)
        })
    }

    /// Returns the addresses of all nodes, as the value of `bootstrap.servers`.
    pub fn bootstrap_servers(&self) -> String {
        let addresses: Vec<_> = self.nodes.iter().map(|node| node.address().to_string()).collect();
        addresses.join(",")
    }
}

/// One node, running or not. It keeps its directory and its ports across restarts.
pub struct Node {
    pub id: i32,
    /// The path of a file with further settings.
    pub config_file: Option<String>,
    /// This is `None` while the node is stopped.
    process: Option<BrokerProcess>,
    is_frozen: bool,
    dir: TempDir,
    port: ReservedPort,
    http_port: ReservedPort,
    settings: BTreeMap<String, String>,
    /// What the node has logged since it was last started.
    log: RefCell<String>,
    earlier_logs: String,
}

impl Node {
    fn new(id: i32) -> Self {
        let mut node = Self {
            id,
            config_file: None,
            process: None,
            is_frozen: false,
            dir: tempfile::tempdir().unwrap(),
            port: ReservedPort::new(),
            http_port: ReservedPort::new(),
            settings: BTreeMap::new(),
            log: RefCell::default(),
            earlier_logs: String::new(),
        };
        node.set(&format!("node.id={id}"));
        node.set(&format!("listeners=PLAINTEXT://{}", node.address()));
        node.set(&format!("http.listener={}", node.http_port.address));
        node
    }

    /// Adds or replaces a setting, given as `name=value`, for the next start.
    pub fn set(&mut self, setting: &str) -> &mut Self {
        let (name, value) = setting.split_once('=').unwrap();
        self.settings.insert(name.into(), value.into());
        self
    }

    /// Returns the address of the PLAINTEXT listener.
    pub fn address(&self) -> SocketAddr {
        self.port.address
    }

    pub fn data_dir(&self) -> PathBuf {
        self.dir.path().join("data")
    }

    /// Opens a new connection to the PLAINTEXT listener.
    pub fn client(&self) -> Client {
        Client::connect(self.address())
    }

    pub fn http(&self) -> HttpClient {
        HttpClient::new(self.http_port.address)
    }

    /// Returns a `kbroker` command with the node's directory and settings. A test may add a subcommand.
    pub fn command(&self) -> Command {
        self.command_with(|_| true)
    }

    fn command_with(&self, includes_setting: impl Fn(&str) -> bool) -> Command {
        let settings = self.settings.iter().filter(|(name, _)| includes_setting(name));
        let overrides: Vec<_> = settings.map(|(name, value)| format!("{name}={value}")).collect();
        let mut command = kbroker_command(self.dir.path(), &overrides.iter().map(String::as_str).collect::<Vec<_>>());
        if let Some(config_file) = &self.config_file {
            command.args(["--config", config_file]);
        }
        command
    }

    /// Runs a subcommand with the node's settings, fails unless it succeeds, and returns its standard output.
    #[track_caller]
    pub fn run(&self, arguments: &[&str]) -> String {
        let output = self.command().args(arguments).output().unwrap();
        let text = String::from_utf8(output.stdout).unwrap();
        assert!(output.status.success(), "{arguments:?}: {text}{}", String::from_utf8_lossy(&output.stderr));
        text
    }

    /// Starts a node that must exit with code 1 and leave its data as it was, and returns its last line.
    #[track_caller]
    pub fn expect_refused(&mut self) -> String {
        let data_dir = self.data_dir();
        let read_data = || {
            let mut files = if data_dir.exists() { files_under(&data_dir) } else { BTreeMap::new() };
            // A start creates this empty file in a new directory, in order to lock it.
            files.remove(&data_dir.join(".lock"));
            files
        };

        let data_before = read_data();
        self.launch();
        let status = self.wait_for_exit();
        assert_eq!(status.code(), Some(1));
        assert!(read_data() == data_before, "the refused node has changed its data");
        self.log().lines().last().unwrap().to_owned()
    }

    /// Starts a single broker with the node's directory and address, and without the settings of etcd.
    pub fn start_alone(&self) -> BrokerProcess {
        BrokerProcess::spawn(&mut self.single_node_command())
    }

    /// Returns the command that `start_alone` runs.
    pub fn single_node_command(&self) -> Command {
        self.command_with(|name| !name.starts_with("replication."))
    }

    /// Starts the node, and waits until it accepts clients. It may not be in sync yet.
    #[track_caller]
    pub fn start(&mut self) {
        self.launch();
        self.wait_until_started();
    }

    /// Starts the node's process, and does not wait.
    pub fn launch(&mut self) {
        assert!(self.process.is_none(), "node {} is running", self.id);
        self.earlier_logs += &self.log.take();
        self.process = Some(BrokerProcess::launch(&mut self.command()));
    }

    #[track_caller]
    pub fn wait_until_started(&mut self) {
        poll(&format!("node {} has started", self.id), || {
            assert!(!self.has_exited(), "node {} has exited", self.id);
            self.log().contains("Kafka Server started").then_some(())
        });
    }

    /// Returns whether the process has ended. If it has, the node counts as stopped.
    pub fn has_exited(&mut self) -> bool {
        if self.process.as_mut().is_some_and(|process| process.exit_status().is_some()) {
            self.forget_process();
        }
        self.process.is_none()
    }

    /// Kills the process as `kill -9` does, and waits until it is gone.
    pub fn kill(&mut self) {
        self.process().signal(Signal::KILL);
        self.forget_process();
    }

    /// Stops the node with SIGTERM, and fails unless it exits with code 0.
    #[track_caller]
    pub fn terminate(&mut self) {
        self.process().signal(Signal::TERM);
        let status = self.wait_for_exit();
        assert!(status.success(), "node {} has stopped with {status}", self.id);
    }

    #[track_caller]
    fn wait_for_exit(&mut self) -> ExitStatus {
        let status = wait_for("the node has exited", || self.process.as_mut()?.exit_status());
        self.forget_process();
        status
    }

    /// Stops the process with SIGSTOP. The set does not ask a frozen node for its status.
    pub fn freeze(&mut self) {
        self.process().signal(Signal::STOP);
        self.is_frozen = true;
    }

    pub fn resume(&mut self) {
        self.process().signal(Signal::CONT);
        self.is_frozen = false;
    }

    /// Deletes the data directory of a stopped node.
    pub fn wipe(&mut self) {
        assert!(self.process.is_none(), "node {} is running", self.id);
        std::fs::remove_dir_all(self.data_dir()).unwrap();
    }

    pub fn process(&self) -> &BrokerProcess {
        self.process.as_ref().unwrap_or_else(|| panic!("node {} is stopped", self.id))
    }

    /// Reads the rest of the log of a process that is ending.
    fn forget_process(&mut self) {
        if let Some(process) = self.process.take() {
            *self.log.get_mut() += &process.read_log_to_end();
        }
        self.is_frozen = false;
    }

    /// Returns what the node has logged since it was last started.
    pub fn log(&self) -> String {
        let mut log = self.log.borrow_mut();
        if let Some(process) = &self.process {
            *log += &process.read_available_log();
        }
        log.clone()
    }

    /// Waits until the node has logged `text` since it was last started, and returns the first such line.
    #[track_caller]
    pub fn wait_for_log(&self, text: &str) -> String {
        let find_line = || self.log().lines().find(|line| line.contains(text)).map(str::to_owned);
        poll(&format!("node {} logs {text:?}", self.id), find_line)
    }

    /// Returns how the node sees its set.
    #[track_caller]
    pub fn status(&self) -> NodeStatus {
        self.wait_for_status("answers", |_| true)
    }

    /// Waits until the node's status meets a condition. `what` follows "node 1" in the failure message.
    #[track_caller]
    pub fn wait_for_status(&self, what: &str, condition: impl Fn(&NodeStatus) -> bool) -> NodeStatus {
        poll(&format!("node {} {what}", self.id), || self.try_status().filter(&condition))
    }

    /// Waits until the node reports a problem that contains `text`.
    #[track_caller]
    pub fn wait_for_problem(&self, text: &str) -> NodeStatus {
        let has_problem = |status: &NodeStatus| status.problem.as_ref().is_some_and(|problem| problem.contains(text));
        self.wait_for_status(&format!("reports {text:?}"), has_problem)
    }

    /// Returns whether the node is running, and serves clients as the leader.
    pub fn leads(&self) -> bool {
        self.try_status().is_some_and(|status| status.leader_id == Some(self.id))
    }

    fn try_status(&self) -> Option<NodeStatus> {
        let is_running = self.process.is_some() && !self.is_frozen;
        if is_running { NodeStatus::ask(self.address()).ok() } else { None }
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- The log of node {}:\n{}{}", self.id, self.earlier_logs, self.log());
        }
    }
}

/// Does what `wait_for` does, with a longer pause between the attempts.
#[track_caller]
fn poll<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    wait_for(what, || {
        let value = attempt();
        if value.is_none() {
            std::thread::sleep(POLL_PERIOD);
        }
        value
    })
}
