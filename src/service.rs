//! The library's public surface: a broker that runs on threads of its own, from start to stop.

use std::ffi::OsString;
use std::fmt::Display;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use tempfile::TempDir;
use tokio::sync::Notify;
use tokio::task::{JoinSet, block_in_place};
use tokio_util::sync::CancellationToken;

use crate::broker::{self, DataDir, Loggers};
use crate::disk::Disk;
use crate::http;
use crate::mirror;
use crate::server::{self, Endpoint, Guards, Server};
use crate::settings::{Settings, Sources};
use crate::topics::check_declared;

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
    /// It goes with the last `Config` or `Broker` that has it.
    pub(crate) scratch: Option<Arc<TempDir>>,
}

impl Config {
    pub fn new() -> Self {
        Self::default()
    }

    /// For a broker on a free port of 127.0.0.1, with its data in a new temporary directory.
    ///
    /// The directory is removed once this and the brokers started from it are dropped. So a broker can be stopped and
    /// started again on its data, and brokers that run side by side each need a call of their own.
    pub fn temporary() -> Result<Self, Error> {
        let dir = TempDir::with_prefix("kbroker-")
            .map_err(|error| plain(format!("cannot make a temporary directory: {error}")))?;
        Ok(Self { scratch: Some(dir.into()), ..Self::new() }.set("listeners", "PLAINTEXT://127.0.0.1:0"))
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
        self.load_quietly().inspect(|settings| settings.notices().iter().for_each(|notice| tracing::warn!("{notice}")))
    }

    pub(crate) fn load_quietly(&self) -> Result<Settings, Error> {
        let read = |path: &PathBuf| Disk::default().read(path).map(|bytes| (path.display().to_string(), bytes));
        let file = self.file.as_ref().map(read).transpose().map_err(plain)?;
        let scratch = self.scratch.iter().map(|dir| format!("log.dirs={}", dir.path().display()));
        let overrides = scratch.chain(self.overrides.iter().cloned()).collect();
        let settings =
            Settings::load(&Sources { file, environment: self.environment.clone(), overrides }).map_err(plain)?;
        check_declared(&settings.declared_topics).map_err(plain)?;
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
    whereabouts: Whereabouts,
    pub(crate) signals: Arc<Signals>,
    thread: Option<JoinHandle<Result<(), Error>>>,
    _scratch: Option<Arc<TempDir>>,
}

#[derive(Debug)]
struct Whereabouts {
    address: SocketAddr,
    http_address: Option<SocketAddr>,
    data_dir: PathBuf,
}

impl Broker {
    /// Returns when the data is recovered and clients are being served. It can be called from async code too.
    pub fn start(config: &Config) -> Result<Self, Error> {
        Self::start_with(config, Loggers::default())
    }

    pub(crate) fn start_with(config: &Config, loggers: Loggers) -> Result<Self, Error> {
        let (settings, signals) = (config.load()?, Arc::new(Signals::default()));
        let (started, whereabouts) = mpsc::channel();
        let signal = signals.clone();
        let thread =
            std::thread::Builder::new().name("broker".into()).spawn(move || run(settings, loggers, &signal, started));
        let thread = thread.map_err(plain)?;
        match whereabouts.recv() {
            Ok(whereabouts) => {
                Ok(Self { whereabouts, signals, thread: Some(thread), _scratch: config.scratch.clone() })
            }
            Err(_) => Err(join(thread).err().unwrap_or_else(|| plain("the broker ended while starting"))),
        }
    }

    /// The address of the first listener. This tells the port, if the setting asked for port 0.
    pub fn address(&self) -> SocketAddr {
        self.whereabouts.address
    }

    /// Where health, metrics and the console are served, if `http.listener` is set.
    pub fn http_address(&self) -> Option<SocketAddr> {
        self.whereabouts.http_address
    }

    pub fn data_dir(&self) -> &Path {
        &self.whereabouts.data_dir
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
    started: mpsc::Sender<Whereabouts>,
) -> Result<(), Error> {
    let (disk, guards) = (Disk::default(), Guards::load(&settings.security).map_err(plain)?);
    let route = settings.mirror.as_ref().map(mirror::route).transpose().map_err(plain)?;
    let dir = DataDir::open(disk.clone(), &settings.data_dir, settings.cluster_id.as_deref()).map_err(plain)?;
    let sockets = server::bind(&settings.listeners, &settings.network).map_err(plain)?;
    let http_listener = settings.http.as_ref().map(|http| http.listener.clone());
    let http_sockets = server::bind(http_listener.as_slice(), &settings.network).map_err(plain)?;
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .thread_name("worker")
        .thread_keep_alive(LANE_THREAD_LINGER)
        .enable_all()
        .build()
        .map_err(plain)?;
    let broker = Arc::new(broker::Broker::open(settings.into(), loggers, dir).map_err(plain)?);
    tracing::info!(
        "kbroker {}: data is in {}, with log.durability={}",
        env!("CARGO_PKG_VERSION"),
        broker.log_manager.root().display(),
        broker.settings.topic_defaults.durability
    );
    let served = runtime.block_on(async {
        broker.take_up_role().await.map_err(plain)?;
        match &broker.settings.declared_topics[..] {
            [_, ..] if broker.is_mirror() => tracing::warn!("[[topics]] has no effect until this mirror takes over"),
            declared => block_in_place(|| broker.topics.declare(declared)).map_err(plain)?,
        }
        let endpoints: Vec<_> = sockets.iter().map(|(endpoint, _)| endpoint.clone()).collect();
        let server = Server::start(broker.clone(), sockets, &guards).map_err(plain)?;
        let mut upkeep = JoinSet::new();
        broker.start_upkeep(&mut upkeep);
        let http_address = http_sockets.first().map(|(endpoint, _)| endpoint.address);
        http::start(&broker, http_sockets, &guards, &mut upkeep).map_err(plain)?;
        route.into_iter().for_each(|route| mirror::start(&broker, route, &mut upkeep));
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
        let data_dir = broker.log_manager.root().into();
        // The caller may have gone; then it has asked for the stop too.
        let _ =
            endpoints.first().map(|first| started.send(Whereabouts { address: first.address, http_address, data_dir }));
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
    if !broker.settings.security.listeners[&**listener].authenticates() && !address.ip().is_loopback() {
        tracing::warn!("{listener} asks for no authentication, and is open to all who can reach {address}");
    }
    if broker.has_nobody_for(listener) {
        tracing::warn!("nobody can log in on {listener}; add [[users]] to the settings");
    }
}
