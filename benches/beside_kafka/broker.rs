//! Starts and restarts kbroker or Apache Kafka, and times how long the broker takes to give its first answer.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU16, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};
use std::{env, fmt, io};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use kafka_protocol::messages::MetadataRequest;

use crate::client::Client;
use crate::process::Process;
use crate::scratch::{BROKER_TOOL, ScratchDir};
use crate::{replica_set, tls};

/// The first of the benchmark's ports. The others follow from it.
static FIRST_PORT: OnceLock<u16> = OnceLock::new();

/// The plaintext port of the broker under test. That is the first port, or the leader's while a replica set runs.
static PORT_UNDER_TEST: AtomicU16 = AtomicU16::new(0);

/// Kafka takes about a minute to recover 10,000 partitions.
const MAX_START_TIME: Duration = Duration::from_secs(600);

/// With its defaults, Kafka keeps a deleted topic's files for a minute, and the runs would fill the disk.
const KAFKA_SETTINGS: [&str; 2] = ["log.segment.delete.delay.ms=100", "log.initial.task.delay.ms=100"];

/// A starting broker is polled at a hundredth of the time it has taken so far, within these bounds. That times a quick
/// start finely, without taking CPU time from a slow one.
const MIN_POLL_INTERVAL: Duration = Duration::from_micros(50);
const MAX_POLL_INTERVAL: Duration = Duration::from_micros(900);

/// A broker implementation that the benchmark can measure.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Product {
    Kbroker,
    Apache,
}

/// The durability mode, which decides whether a record is on the disk when it is acknowledged.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Mode {
    PageCache,
    Fsync,
}

/// The part that a broker plays, which also decides its port.
#[derive(Clone, Copy)]
pub enum Role {
    Single,
    /// The broker mirrors the broker under test, and listens on [`mirror_address`].
    Mirror,
    /// The broker is the node of a replica set that has this id.
    Node(i32),
}

/// Where a kbroker keeps its backup and its tiered segments.
#[derive(Clone, Copy)]
pub enum RemoteStore {
    /// The bucket of the running `S3Server`.
    S3,
    /// A directory beside the broker's data.
    Directory,
}

/// Describes how to start a broker. The fields other than `product`, `role` and `tls` apply only to kbroker.
#[derive(Clone, Copy)]
pub struct LaunchOptions {
    pub product: Product,
    pub role: Role,
    /// Whether the broker has a second listener, which speaks TLS.
    pub tls: bool,
    /// Without a mode, kbroker runs with its default.
    pub mode: Option<Mode>,
    pub store: Option<RemoteStore>,
    /// Further settings, each written as `name=value`.
    pub settings: &'static [&'static str],
    /// The hard limit on open files, if the limit is to be lowered.
    pub max_open_files: Option<u32>,
}

/// The way in which a broker is ended before a restart.
#[derive(Clone, Copy, PartialEq)]
pub enum Stop {
    Clean,
    Kill,
}

/// A broker that the benchmark has started. Dropping it ends the process and removes its data.
pub struct Broker {
    pub product: Product,
    pub process: Process,
    /// The time from the latest start of the process to its first answer.
    pub start_time: Duration,
    pub scratch: ScratchDir,
    started_at: Instant,
    launch: LaunchOptions,
    // Fields are dropped in order. Dropping `scratch` ends the process, so the wait for the child must come after it.
    child: WaitOnDrop,
}

/// A broker whose process has been started, and which may not answer yet.
struct Spawned {
    /// The benchmark's own child: kbroker itself, or the script that starts Kafka.
    child: WaitOnDrop,
    /// The broker's process.
    process: Process,
    started_at: Instant,
}

impl LaunchOptions {
    /// Returns the options for a broker under test with one plaintext listener and default settings.
    pub fn new(product: Product, mode: Option<Mode>) -> Self {
        Self { product, role: Role::Single, tls: false, mode, store: None, settings: &[], max_open_files: None }
    }

    /// Starts the broker on an empty directory, and waits until it answers.
    pub fn start(self) -> Result<Broker> {
        let mut broker = self.start_without_waiting()?;
        broker.wait_for_first_answer()?;
        Ok(broker)
    }

    /// Starts the broker on an empty directory. A node of a replica set may not answer until the others run too.
    pub fn start_without_waiting(self) -> Result<Broker> {
        ensure_port_is_free(self.address())?;
        if self.tls {
            ensure_port_is_free(tls::address())?;
        }

        let scratch = ScratchDir::create()?;
        let Spawned { child, process, started_at } = self.spawn(&scratch)?;
        let start_time = Duration::ZERO;
        Ok(Broker { product: self.product, process, start_time, scratch, started_at, launch: self, child })
    }

    fn address(self) -> SocketAddr {
        match self.role {
            Role::Single => loopback_address(0),
            Role::Mirror => mirror_address(),
            Role::Node(id) => replica_set::node_address(id),
        }
    }

    fn spawn(self, scratch: &ScratchDir) -> Result<Spawned> {
        match self.product {
            Product::Kbroker => self.spawn_kbroker(scratch),
            Product::Apache => spawn_apache(scratch, self.address(), &self.common_settings(scratch)?),
        }
    }

    /// Returns the settings that both products get.
    fn common_settings(self, scratch: &ScratchDir) -> Result<Vec<String>> {
        let mut settings = self.listener_settings(scratch)?;
        match self.role {
            Role::Single => {}
            Role::Mirror => settings.push(format!("mirror.bootstrap.servers={}", address())),
            Role::Node(id) => settings.extend(replica_set::node_settings(self.product, id)),
        }
        Ok(settings)
    }

    /// Returns the settings that define the listeners. For a TLS listener, this also writes the key store.
    fn listener_settings(self, scratch: &ScratchDir) -> Result<Vec<String>> {
        let mut listeners = format!("listeners=PLAINTEXT://{}", self.address());
        let mut settings = Vec::new();
        if self.tls {
            listeners += &format!(",SSL://{}", tls::address());
            settings.extend(tls::write_key_store(scratch.path())?);
        }
        if self.product == Product::Apache {
            listeners += &format!(",CONTROLLER://{}", controller_address(self.address()));
            settings.push("listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SSL:SSL,CONTROLLER:PLAINTEXT".into());
        }
        settings.push(listeners);
        Ok(settings)
    }

    fn kbroker_settings(self, scratch: &ScratchDir) -> Result<Vec<String>> {
        let mut settings = self.common_settings(scratch)?;
        settings.push(format!("log.dirs={}", scratch.data_dir().display()));
        if let Some(mode) = self.mode {
            settings.push(format!("log.durability={mode}"));
        }
        match self.store {
            Some(RemoteStore::S3) => settings.extend(crate::s3::broker_settings()),
            Some(RemoteStore::Directory) => {
                settings.push(format!("remote.storage.url=file://{}/store", scratch.path().display()));
            }
            None => {}
        }
        settings.extend(self.settings.iter().map(|setting| setting.to_string()));
        Ok(settings)
    }

    /// Returns the command that runs kbroker with these options.
    fn kbroker_command(self, scratch: &ScratchDir) -> Result<Command> {
        let program = env::var_os("KBROKER").unwrap_or(env!("CARGO_BIN_EXE_kbroker").into());
        let program = std::path::absolute(program)?;
        let mut command = match self.max_open_files {
            None => Command::new(&program),
            Some(limit) => {
                let mut shell = Command::new("sh");
                shell.args(["-c", &format!(r#"ulimit -n {limit} && exec "$0" "$@""#)]).arg(&program);
                shell
            }
        };
        for setting in self.kbroker_settings(scratch)? {
            command.args(["--override", &setting]);
        }
        command.current_dir(scratch.path()).stdin(Stdio::null());
        Ok(command)
    }

    fn spawn_kbroker(self, scratch: &ScratchDir) -> Result<Spawned> {
        let mut command = self.kbroker_command(scratch)?;
        let log = File::create(scratch.log_file())?;
        command.stdout(log.try_clone()?).stderr(log);

        let started_at = Instant::now();
        let child = command.spawn().with_context(|| format!("cannot run {}", command.get_program().display()))?;
        let process = Process { pid: child.id() };
        fs::write(scratch.pid_file(), process.pid.to_string())?;
        Ok(Spawned { child: WaitOnDrop(child), process, started_at })
    }
}

/// Fails if the port is in use, so that the load never reaches a broker that the benchmark did not start.
pub fn ensure_port_is_free(address: SocketAddr) -> Result<()> {
    TcpListener::bind(address).with_context(|| format!("{address} is taken: is another benchmark running?"))?;
    Ok(())
}

/// Starts Apache Kafka through [`BROKER_TOOL`].
///
/// The clock starts with the broker's JVM, after the script has installed Kafka and formatted the directory.
fn spawn_apache(scratch: &ScratchDir, listener: SocketAddr, settings: &[String]) -> Result<Spawned> {
    let mut script = Command::new(BROKER_TOOL)
        .env("BROKER", "apache")
        .arg("start")
        .arg(scratch.path())
        .arg(listener.port().to_string())
        .args(KAFKA_SETTINGS)
        .args(settings)
        .spawn()
        .with_context(|| format!("cannot run {BROKER_TOOL}"))?;
    loop {
        if let Some(pid) = scratch.read_pid() {
            return Ok(Spawned { child: WaitOnDrop(script), process: Process { pid }, started_at: Instant::now() });
        }
        ensure!(script.try_wait()?.is_none(), "cannot start Apache Kafka, which needs Java 17 or later and Maven");
        sleep(Duration::from_millis(1));
    }
}

impl Broker {
    /// Stops the broker, and starts it again on the same directory.
    ///
    /// Returns the time from the new process's start to its first answer. The stop is not timed.
    pub fn restart(&mut self, stop: Stop) -> Result<Duration> {
        self.stop(stop)?;
        self.start_again()?;
        self.wait_for_first_answer()?;
        Ok(self.start_time)
    }

    /// Starts a stopped broker on the same directory, without waiting for an answer.
    pub fn start_again(&mut self) -> Result<()> {
        let spawned = self.launch.spawn(&self.scratch)?;
        self.child = spawned.child;
        self.process = spawned.process;
        self.started_at = spawned.started_at;
        Ok(())
    }

    /// Runs a subcommand of kbroker with this broker's settings, and fails if the subcommand does.
    pub fn run_subcommand(&self, arguments: &[&str]) -> Result<()> {
        let output = self.launch.kbroker_command(&self.scratch)?.args(arguments).output()?;
        let message = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "`kbroker {}` failed: {message}", arguments.join(" "));
        Ok(())
    }

    /// Ends the process, and waits until it is gone.
    pub fn stop(&mut self, stop: Stop) -> Result<()> {
        let verb = match stop {
            Stop::Clean => "stop",
            Stop::Kill => "kill",
        };
        let tool_status = Command::new(BROKER_TOOL).arg(verb).arg(self.scratch.path()).status()?;
        ensure!(tool_status.success(), "cannot {verb} {}", self.product);
        fs::remove_file(self.scratch.pid_file())?;

        let status = self.child.wait()?;
        if self.product == Product::Kbroker && stop == Stop::Clean {
            ensure!(status.success(), "kbroker did not stop cleanly ({status}). {}", self.scratch.log_tail());
        }
        Ok(())
    }

    /// Polls the broker until it answers, and sets `start_time`.
    fn wait_for_first_answer(&mut self) -> Result<()> {
        while !answers_metadata(self.launch.address()) {
            let elapsed = self.started_at.elapsed();
            let is_starting = self.process.is_running() && elapsed < MAX_START_TIME;
            ensure!(is_starting, "{} did not start. {}", self.product, self.scratch.log_tail());
            sleep((elapsed / 100).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL));
        }
        self.start_time = self.started_at.elapsed();
        Ok(())
    }
}

/// Sets the first of the benchmark's ports. This must be called once, before any address is asked for.
pub fn set_first_port(port: u16) {
    FIRST_PORT.set(port).expect("the port is chosen once");
    set_broker_under_test(loopback_address(0));
}

/// Returns the address whose port lies `offset` above the benchmark's first.
pub fn loopback_address(offset: u16) -> SocketAddr {
    let first_port = *FIRST_PORT.get().expect("the port is chosen first");
    SocketAddr::new(Ipv4Addr::LOCALHOST.into(), first_port + offset)
}

/// Sends all later connections to this listener on loopback.
pub fn set_broker_under_test(listener: SocketAddr) {
    PORT_UNDER_TEST.store(listener.port(), Ordering::Relaxed);
}

/// Returns the plaintext address of the broker under test.
pub fn address() -> SocketAddr {
    SocketAddr::new(Ipv4Addr::LOCALHOST.into(), PORT_UNDER_TEST.load(Ordering::Relaxed))
}

/// Returns the address of Kafka's controller, which takes the port after the broker's.
pub fn controller_address(broker: SocketAddr) -> SocketAddr {
    SocketAddr::new(broker.ip(), broker.port() + 1)
}

/// Returns the address of a mirror. A mirror never runs beside Kafka, so it takes the port of Kafka's controller.
pub fn mirror_address() -> SocketAddr {
    controller_address(loopback_address(0))
}

/// Returns whether the listener answers a Metadata request with at least one broker.
fn answers_metadata(listener: SocketAddr) -> bool {
    let request = MetadataRequest::default().with_topics(Some(Vec::new()));
    let reply = Client::connect_to(listener).and_then(|mut client| client.call(&request));
    reply.is_ok_and(|reply| !reply.brokers.is_empty())
}

/// A child process that is waited for when dropped, so that it leaves no zombie.
pub struct WaitOnDrop(pub Child);

impl WaitOnDrop {
    fn wait(&mut self) -> io::Result<ExitStatus> {
        self.0.wait()
    }
}

impl Drop for WaitOnDrop {
    fn drop(&mut self) {
        // A destructor has nobody to report a failed wait to.
        let _ = self.wait();
    }
}

impl fmt::Display for Product {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Kbroker => "kbroker",
            Self::Apache => "Kafka",
        })
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::PageCache => "page-cache",
            Self::Fsync => "fsync",
        })
    }
}
