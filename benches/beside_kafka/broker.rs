//! Starts kbroker or Apache Kafka on an empty directory, and times how long it takes to answer.

use std::fmt;
use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4, TcpListener};
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use kafka_protocol::messages::MetadataRequest;

use crate::client::{Client, PATIENCE};
use crate::process::Process;
use crate::scratch::{BROKER_TOOL, Scratch};

/// Where the broker under test listens. Kafka's controller takes the next port.
pub const ADDRESS: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 22400));

/// With its defaults, Kafka keeps a deleted topic's files for a minute, and the runs would fill the disk.
const KAFKA_SETTINGS: [&str; 2] = ["log.segment.delete.delay.ms=100", "log.initial.task.delay.ms=100"];

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Product {
    Kbroker,
    Apache,
}

/// Whether a record is on the disk when it is acknowledged.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Mode {
    PageCache,
    Fsync,
}

/// A broker that answers. Dropping it ends the process and removes its data.
pub struct Broker {
    pub product: Product,
    pub process: Process,
    /// From the start of the process to its first answer.
    pub start_time: Duration,
    pub scratch: Scratch,
    // Declared after `scratch`, which ends the process, because fields are dropped in order.
    _child: Reaped,
}

impl Broker {
    /// Without a mode, kbroker runs with its default.
    pub fn kbroker(mode: Option<Mode>) -> Result<Self> {
        let scratch = prepare()?;
        let log = File::create(scratch.log())?;
        let mut command = Command::new(env!("CARGO_BIN_EXE_kbroker"));
        command.args(["--override", &format!("listeners=PLAINTEXT://{ADDRESS}")]);
        command.args(["--override", &format!("log.dirs={}", scratch.data().display())]);
        if let Some(mode) = mode {
            command.args(["--override", &format!("log.durability={mode}")]);
        }
        command.current_dir(scratch.path()).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);

        let started = Instant::now();
        let child = command.spawn().context("cannot run kbroker")?;
        let process = Process(child.id());
        fs::write(scratch.pid_file(), process.0.to_string())?;
        Self::await_answer(Product::Kbroker, process, started, scratch, child)
    }

    /// The clock starts with the broker's JVM, after the script has installed Kafka and formatted the directory.
    pub fn apache() -> Result<Self> {
        let scratch = prepare()?;
        let mut script = Command::new(BROKER_TOOL)
            .env("BROKER", "apache")
            .arg("start")
            .arg(scratch.path())
            .arg(ADDRESS.port().to_string())
            .args(KAFKA_SETTINGS)
            .spawn()
            .with_context(|| format!("cannot run {BROKER_TOOL}"))?;
        loop {
            if let Some(pid) = fs::read_to_string(scratch.pid_file()).ok().and_then(|pid| pid.trim().parse().ok()) {
                return Self::await_answer(Product::Apache, Process(pid), Instant::now(), scratch, script);
            }
            ensure!(script.try_wait()?.is_none(), "cannot start Apache Kafka, which needs Java 17 or later and Maven");
            sleep(Duration::from_millis(1));
        }
    }

    fn await_answer(
        product: Product,
        process: Process,
        start: Instant,
        scratch: Scratch,
        child: Child,
    ) -> Result<Self> {
        let mut broker = Self { product, process, start_time: Duration::ZERO, scratch, _child: Reaped(child) };
        while !answers_metadata() {
            let elapsed = start.elapsed();
            ensure!(
                process.is_running() && elapsed < PATIENCE,
                "{product} did not start. {}",
                broker.scratch.log_tail()
            );
            // Fine steps for a quick start, without taking a slow one's CPU.
            sleep((elapsed / 100).clamp(Duration::from_micros(50), Duration::from_micros(900)));
        }
        broker.start_time = start.elapsed();
        Ok(broker)
    }
}

/// Refuses a port in use, so that the load never reaches a broker that the benchmark did not start.
fn prepare() -> Result<Scratch> {
    TcpListener::bind(ADDRESS).with_context(|| format!("{ADDRESS} is taken: is another benchmark running?"))?;
    Scratch::create()
}

fn answers_metadata() -> bool {
    let request = MetadataRequest::default().with_topics(Some(Vec::new()));
    Client::connect().and_then(|mut client| client.call(&request)).is_ok_and(|reply| !reply.brokers.is_empty())
}

/// A child that is waited for when dropped.
struct Reaped(Child);

impl Drop for Reaped {
    fn drop(&mut self) {
        let _ = self.0.wait();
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
