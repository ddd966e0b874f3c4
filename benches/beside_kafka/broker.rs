//! Starts kbroker or Apache Kafka on an empty directory or again on its own, and times how long it takes to answer.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;
use std::thread::sleep;
use std::time::{Duration, Instant};
use std::{env, fmt, iter};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use kafka_protocol::messages::MetadataRequest;

use crate::client::Client;
use crate::process::Process;
use crate::scratch::{BROKER_TOOL, Scratch};
use crate::tls;

static PORT: OnceLock<u16> = OnceLock::new();

/// Kafka takes about a minute to recover 10,000 partitions.
const MAX_START_TIME: Duration = Duration::from_secs(600);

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

/// How to start a broker. All but the product and `tls` apply to kbroker alone.
#[derive(Clone, Copy)]
pub struct Launch {
    pub product: Product,
    /// Whether it has a second listener, which speaks TLS.
    pub tls: bool,
    /// Without a mode, kbroker runs with its default.
    pub mode: Option<Mode>,
    pub settings: &'static [&'static str],
    /// The hard limit on open files, if it is to be lowered.
    pub descriptors: Option<u32>,
    /// Whether it follows the broker under test, and listens on [`mirror_address`].
    pub is_mirror: bool,
}

#[derive(Clone, Copy)]
pub enum Stop {
    Clean,
    Kill,
}

/// A broker that answers. Dropping it ends the process and removes its data.
pub struct Broker {
    pub product: Product,
    pub process: Process,
    /// From the latest start of the process to its first answer.
    pub start_time: Duration,
    pub scratch: Scratch,
    launch: Launch,
    // Declared after `scratch`, which ends the process, because fields are dropped in order.
    child: Reaped,
}

impl Launch {
    pub fn new(product: Product, mode: Option<Mode>) -> Self {
        Self { product, tls: false, mode, settings: &[], descriptors: None, is_mirror: false }
    }

    fn address(self) -> SocketAddr {
        if self.is_mirror { mirror_address() } else { address() }
    }

    /// Refuses a port in use, so that the load never reaches a broker that the benchmark did not start.
    pub fn start(self) -> Result<Broker> {
        for address in iter::once(self.address()).chain(self.tls.then(tls::address)) {
            TcpListener::bind(address).with_context(|| format!("{address} is taken: is another benchmark running?"))?;
        }
        let scratch = Scratch::create()?;
        let (child, process, started) = self.spawn(&scratch)?;
        let mut broker =
            Broker { product: self.product, process, start_time: Duration::ZERO, scratch, launch: self, child };
        broker.await_answer(started)?;
        Ok(broker)
    }

    fn spawn(self, scratch: &Scratch) -> Result<(Reaped, Process, Instant)> {
        match self.product {
            Product::Kbroker => self.spawn_kbroker(scratch),
            Product::Apache => spawn_apache(scratch, &self.listener_settings(scratch)?),
        }
    }

    fn listener_settings(self, scratch: &Scratch) -> Result<Vec<String>> {
        let (mut listeners, mut settings) = (format!("listeners=PLAINTEXT://{}", self.address()), Vec::new());
        if self.tls {
            listeners += &format!(",SSL://{}", tls::address());
            settings.extend(tls::key_store(scratch.path())?);
        }
        if self.product == Product::Apache {
            listeners += &format!(",CONTROLLER://{}:{}", address().ip(), address().port() + 1);
            settings.push("listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SSL:SSL,CONTROLLER:PLAINTEXT".into());
        }
        settings.push(listeners);
        Ok(settings)
    }

    fn spawn_kbroker(self, scratch: &Scratch) -> Result<(Reaped, Process, Instant)> {
        let program = std::path::absolute(env::var_os("KBROKER").unwrap_or(env!("CARGO_BIN_EXE_kbroker").into()))?;
        let mut command = Command::new(&program);
        if let Some(limit) = self.descriptors {
            command = Command::new("sh");
            command.args(["-c", &format!(r#"ulimit -n {limit} && exec "$0" "$@""#)]).arg(&program);
        }
        command.args(self.listener_settings(scratch)?.iter().flat_map(|setting| ["--override", setting]));
        command.args(["--override", &format!("log.dirs={}", scratch.data().display())]);
        if let Some(mode) = self.mode {
            command.args(["--override", &format!("log.durability={mode}")]);
        }
        if self.is_mirror {
            command.args(["--override", &format!("mirror.bootstrap.servers={}", address())]);
        }
        command.args(self.settings.iter().flat_map(|setting| ["--override", setting]));
        let log = File::create(scratch.log())?;
        command.current_dir(scratch.path()).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);

        let started = Instant::now();
        let child = command.spawn().with_context(|| format!("cannot run {}", program.display()))?;
        let process = Process(child.id());
        fs::write(scratch.pid_file(), process.0.to_string())?;
        Ok((Reaped(child), process, started))
    }
}

/// The clock starts with the broker's JVM, after the script has installed Kafka and formatted the directory.
fn spawn_apache(scratch: &Scratch, settings: &[String]) -> Result<(Reaped, Process, Instant)> {
    let mut script = Command::new(BROKER_TOOL)
        .env("BROKER", "apache")
        .arg("start")
        .arg(scratch.path())
        .arg(address().port().to_string())
        .args(KAFKA_SETTINGS)
        .args(settings)
        .spawn()
        .with_context(|| format!("cannot run {BROKER_TOOL}"))?;
    loop {
        if let Some(pid) = fs::read_to_string(scratch.pid_file()).ok().and_then(|pid| pid.trim().parse().ok()) {
            return Ok((Reaped(script), Process(pid), Instant::now()));
        }
        ensure!(script.try_wait()?.is_none(), "cannot start Apache Kafka, which needs Java 17 or later and Maven");
        sleep(Duration::from_millis(1));
    }
}

impl Broker {
    /// Returns the time from the new process's start to its first answer. The stop is not timed.
    pub fn restart(&mut self, stop: Stop) -> Result<Duration> {
        let verb = match stop {
            Stop::Clean => "stop",
            Stop::Kill => "kill",
        };
        let status = Command::new(BROKER_TOOL).arg(verb).arg(self.scratch.path()).status()?;
        ensure!(status.success(), "cannot {verb} {}", self.product);
        fs::remove_file(self.scratch.pid_file())?;
        let status = self.child.0.wait()?;
        let failed = self.product == Product::Kbroker && matches!(stop, Stop::Clean) && !status.success();
        ensure!(!failed, "kbroker did not stop cleanly ({status}). {}", self.scratch.log_tail());

        let started;
        (self.child, self.process, started) = self.launch.spawn(&self.scratch)?;
        self.await_answer(started)?;
        Ok(self.start_time)
    }

    fn await_answer(&mut self, started: Instant) -> Result<()> {
        while !answers_metadata(self.launch.address()) {
            let elapsed = started.elapsed();
            let is_starting = self.process.is_running() && elapsed < MAX_START_TIME;
            ensure!(is_starting, "{} did not start. {}", self.product, self.scratch.log_tail());
            // Fine steps for a quick start, without taking a slow one's CPU.
            sleep((elapsed / 100).clamp(Duration::from_micros(50), Duration::from_micros(900)));
        }
        self.start_time = started.elapsed();
        Ok(())
    }
}

pub fn use_port(port: u16) {
    PORT.set(port).expect("the port is chosen once");
}

/// Where the broker under test listens. Kafka's controller takes the next port.
pub fn address() -> SocketAddr {
    (Ipv4Addr::LOCALHOST, *PORT.get().expect("the port is chosen first")).into()
}

/// A mirror never runs beside Kafka, so it takes the port of Kafka's controller.
pub fn mirror_address() -> SocketAddr {
    (address().ip(), address().port() + 1).into()
}

fn answers_metadata(listener: SocketAddr) -> bool {
    let request = MetadataRequest::default().with_topics(Some(Vec::new()));
    let reply = Client::connect_to(listener).and_then(|mut client| client.call(&request));
    reply.is_ok_and(|reply| !reply.brokers.is_empty())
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
