//! The library's public surface: a broker that runs on threads of its own, from start to stop.

use std::ffi::OsString;
use std::fmt::Display;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::task::{JoinSet, block_in_place};
use tokio_util::sync::CancellationToken;

use crate::broker::{self, DataDir, Loggers};
use crate::disk::Disk;
use crate::server::{self, Endpoint, Guards, Server};
use crate::settings::{SaslSettings, Settings, Sources};

/// A thread that is not needed ends after this long, and its buffers go with it.
const LANE_THREAD_LINGER: Duration = Duration::from_secs(1);

/// Why a broker did not start, or did not stop cleanly. It displays as one sentence for the person who runs it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

fn plain(error: impl Display) -> Error {
    Error(error.to_string())
}

/// Where a broker's settings come from. Without any, it serves `localhost:9092` and keeps its data in `./data`.
#[derive(Clone, Default)]
#[must_use]
pub struct Config {
    pub(crate) file: Option<PathBuf>,
    /// Only the program fills this: an embedded broker does not heed the variables of its host.
    pub(crate) environment: Vec<(OsString, OsString)>,
    pub(crate) overrides: Vec<String>,
}

impl Config {
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads settings from a TOML file or a Kafka `server.properties`.
    pub fn file(self, path: impl Into<PathBuf>) -> Self {
        Self { file: Some(path.into()), ..self }
    }

    /// Gives a setting by Kafka's name, with its value spelled as in `server.properties`. It wins over the file.
    pub fn set(mut self, name: &str, value: impl Display) -> Self {
        self.overrides.push(format!("{name}={value}"));
        self
    }

    pub(crate) fn load(&self) -> Result<Settings, Error> {
        let read = |path: &PathBuf| Disk::default().read(path).map(|bytes| (path.display().to_string(), bytes));
        let file = self.file.as_ref().map(read).transpose().map_err(plain)?;
        let sources = Sources { file, environment: self.environment.clone(), overrides: self.overrides.clone() };
        let settings = Settings::load(&sources).map_err(plain)?;
        settings.notices().iter().for_each(|notice| tracing::warn!("{notice}"));
        Ok(settings)
    }
}

/// What a running broker can be told.
#[derive(Debug, Default)]
pub(crate) struct Signals {
    pub stop: CancellationToken,
    /// To read certificates and password files again.
    pub reload: Notify,
}

/// A running broker. Dropping it stops it.
#[derive(Debug)]
pub struct Broker {
    address: SocketAddr,
    pub(crate) signals: Arc<Signals>,
    thread: Option<JoinHandle<Result<(), Error>>>,
}

impl Broker {
    /// Returns when the data is recovered and clients are being served. It can be called from async code too.
    pub fn start(config: &Config) -> Result<Self, Error> {
        Self::start_with(config, Loggers::default())
    }

    pub(crate) fn start_with(config: &Config, loggers: Loggers) -> Result<Self, Error> {
        let (settings, signals) = (config.load()?, Arc::new(Signals::default()));
        let (started, address) = mpsc::channel();
        let signal = signals.clone();
        let thread =
            std::thread::Builder::new().name("broker".into()).spawn(move || run(settings, loggers, &signal, started));
        let thread = thread.map_err(plain)?;
        match address.recv() {
            Ok(address) => Ok(Self { address, signals, thread: Some(thread) }),
            Err(_) => Err(join(thread).err().unwrap_or_else(|| plain("the broker ended while starting"))),
        }
    }

    /// The address of the first listener. This tells the port, if the setting asked for port 0.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Answers the requests that have arrived, syncs all data and lets go of the data directory.
    pub fn stop(self) -> Result<(), Error> {
        self.signals.stop.cancel();
        self.wait()
    }

    /// Until the broker is told to stop, or has to.
    pub(crate) fn wait(mut self) -> Result<(), Error> {
        self.thread.take().map_or(Ok(()), join)
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.signals.stop.cancel();
        if let Some(Err(error)) = self.thread.take().map(join) {
            tracing::error!("{error}");
        }
    }
}

fn join(thread: JoinHandle<Result<(), Error>>) -> Result<(), Error> {
    thread.join().unwrap_or_else(|_| Err(plain("the broker panicked, which is a bug")))
}

fn run(
    settings: Settings,
    loggers: Loggers,
    signals: &Arc<Signals>,
    started: mpsc::Sender<SocketAddr>,
) -> Result<(), Error> {
    let (disk, guards) = (Disk::default(), Guards::load(&settings.security).map_err(plain)?);
    let dir = DataDir::open(disk.clone(), &settings.data_dir, settings.cluster_id.as_deref()).map_err(plain)?;
    let sockets = server::bind(&settings).map_err(plain)?;
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .thread_name("worker")
        .thread_keep_alive(LANE_THREAD_LINGER)
        .enable_all()
        .build()
        .map_err(plain)?;
    let broker = Arc::new(broker::Broker::open(settings.into(), loggers, dir).map_err(plain)?);
    tracing::info!(
        "data is in {}, with log.durability={}",
        broker.store.root().display(),
        broker.settings.topic_defaults.durability
    );
    let served = runtime.block_on(async {
        broker.recover_transactions().await;
        let endpoints: Vec<_> = sockets.iter().map(|(endpoint, _)| endpoint.clone()).collect();
        let server = Server::start(broker.clone(), sockets, &guards).map_err(plain)?;
        let mut upkeep = JoinSet::new();
        broker.start_upkeep(&mut upkeep);
        upkeep.spawn(reload_on_request(signals.clone(), guards, broker.settings.clone()));
        for endpoint in &endpoints {
            tracing::info!(
                "{} listens on {} and advertises {}",
                endpoint.listener,
                endpoint.address,
                endpoint.advertises()
            );
            warn_if_open(endpoint, &broker);
        }
        // The caller may have gone; then it has asked for the stop too.
        let _ = endpoints.first().map(|first| started.send(first.address));
        let mut served = Ok(());
        tokio::select! {
            () = signals.stop.cancelled() => server.stop().await,
            () = disk.failed() => {}
            _ = upkeep.join_next() => served = Err(plain("a background task panicked, which is a bug")),
        }
        // A task that came back from blocking work to find the timers gone would panic.
        upkeep.shutdown().await;
        served
    });
    // This waits for whatever is still running on it, so that nothing writes after the close.
    drop(runtime);
    let closed = broker.close().map_err(plain);
    match disk.failure() {
        Some(cause) => Err(plain(format!(
            "stopping, since the disk may have lost a write ({cause}); check the disk, then start again to recover"
        ))),
        None => served.and(closed),
    }
}

async fn reload_on_request(signals: Arc<Signals>, guards: Guards, settings: Arc<Settings>) {
    loop {
        signals.reload.notified().await;
        match block_in_place(|| guards.reload(&settings.security)) {
            Ok(()) => tracing::info!("read the certificates and password files again"),
            Err(error) => tracing::error!("certificates and passwords stay as they were: {error}"),
        }
    }
}

fn warn_if_open(Endpoint { listener, address, .. }: &Endpoint, broker: &broker::Broker) {
    let security = &broker.settings.security;
    let protection = &security.listeners[&**listener];
    if !protection.authenticates() && !address.ip().is_loopback() {
        tracing::warn!("{listener} asks for no authentication, and is open to all who can reach {address}");
    }
    let has_none = |sasl: &SaslSettings| sasl.plain_users.is_empty() && security.users.is_empty();
    if protection.sasl.as_ref().is_some_and(has_none) && broker.credentials.users().is_empty() {
        tracing::warn!("nobody can log in on {listener}; add [[users]] to the settings");
    }
}
