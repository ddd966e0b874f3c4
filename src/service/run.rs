//! The broker's main thread, which opens the data, starts the servers and background tasks, and stops them again.

use std::net::TcpListener;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use tokio::runtime::Runtime;
use tokio::task::{JoinSet, block_in_place};

use super::{ControlSignals, Error, StartupInfo};
use crate::blocking::{PANIC_CAUSE, fail_after_panic};
use crate::broker::{Broker, DataDir, Loggers};
use crate::client::ConnectOptions;
use crate::disk::Disk;
use crate::http;
use crate::mirror;
use crate::server::{self, Endpoint, SecurityByListener, Server};
use crate::settings::Settings;

/// An idle blocking thread ends after this long, which also frees its buffers.
const BLOCKING_THREAD_KEEP_ALIVE: Duration = Duration::from_secs(1);

/// What the broker needs to use the network. All of it is prepared before recovery, which may take long, so that a
/// taken port or a bad certificate is reported at once.
struct NetworkSetup {
    security: SecurityByListener,
    kafka_sockets: Vec<(Endpoint, TcpListener)>,
    http_sockets: Vec<(Endpoint, TcpListener)>,
    /// How to connect to the source, if this broker is a mirror.
    mirror_options: Option<ConnectOptions>,
}

/// Runs a broker until it is told to stop or fails. `started` gets a message once clients are being served.
pub(super) fn run(
    settings: Settings,
    loggers: Loggers,
    disk: &Disk,
    signals: &Arc<ControlSignals>,
    started: &mpsc::Sender<StartupInfo>,
) -> Result<(), Error> {
    let security = SecurityByListener::load(&settings.security).map_err(Error::new)?;
    let mirror_options = settings.mirror.as_ref().map(mirror::connect_options).transpose().map_err(Error::new)?;
    let dir = DataDir::open(disk.clone(), &settings.data_dir, settings.cluster_id.as_deref()).map_err(Error::new)?;
    let kafka_sockets = server::bind(&settings.listeners, &settings.network).map_err(Error::new)?;
    let http_sockets = bind_http(&settings)?;
    let network = NetworkSetup { security, kafka_sockets, http_sockets, mirror_options };

    let runtime = build_runtime()?;
    let broker = open_broker(settings, loggers, dir)?;
    let run_servers = AssertUnwindSafe(|| runtime.block_on(serve(&broker, disk, network, signals, started)));
    let served = catch_unwind(run_servers).unwrap_or_else(|_| {
        fail_after_panic(disk);
        Err(Error::new(PANIC_CAUSE))
    });

    // The tasks must end before the runtime does. A task that came back from blocking work to find the timers gone
    // would panic.
    runtime.block_on(broker.supervisor.shutdown());
    // Dropping the runtime waits for the work that still runs on it, so that nothing writes after the close.
    drop(runtime);
    let closed = broker.close().map_err(Error::new);

    match disk.failure() {
        Some(PANIC_CAUSE) => Err(Error::new(format!("stopping, since {PANIC_CAUSE}; start again to recover"))),
        Some(cause) => Err(Error::new(format!(
            "stopping, since the disk may have lost a write ({cause}); check the disk, then start again to recover"
        ))),
        None => served.and(closed),
    }
}

fn bind_http(settings: &Settings) -> Result<Vec<(Endpoint, TcpListener)>, Error> {
    let Some(http) = &settings.http else { return Ok(Vec::new()) };
    server::bind(std::slice::from_ref(&http.listener), &settings.network).map_err(Error::new)
}

fn build_runtime() -> Result<Runtime, Error> {
    tokio::runtime::Builder::new_multi_thread()
        .thread_name("worker")
        .thread_keep_alive(BLOCKING_THREAD_KEEP_ALIVE)
        .enable_all()
        .build()
        .map_err(Error::new)
}

/// Opens the broker, which recovers its logs.
fn open_broker(settings: Settings, loggers: Loggers, dir: DataDir) -> Result<Arc<Broker>, Error> {
    let broker = Broker::open(settings.into(), loggers, dir).map_err(Error::new)?;
    tracing::info!(
        "kbroker {}: data is in {}, with log.durability={}",
        env!("CARGO_PKG_VERSION"),
        broker.log_manager.root().display(),
        broker.settings.topic_defaults.durability
    );
    Ok(Arc::new(broker))
}

/// Serves clients until a stop is requested, the disk fails or something panics.
async fn serve(
    broker: &Arc<Broker>,
    disk: &Disk,
    network: NetworkSetup,
    signals: &Arc<ControlSignals>,
    started: &mpsc::Sender<StartupInfo>,
) -> Result<(), Error> {
    let NetworkSetup { security, kafka_sockets, http_sockets, mirror_options } = network;
    let endpoints: Vec<Endpoint> = kafka_sockets.iter().map(|(endpoint, _)| endpoint.clone()).collect();
    let http_address = http_sockets.first().map(|(endpoint, _)| endpoint.address);

    broker.finish_startup().await.map_err(Error::new)?;
    apply_declared_topics(broker)?;
    let server = Server::start(broker.clone(), kafka_sockets, &security).map_err(Error::new)?;

    let mut background_tasks = JoinSet::new();
    broker.start_background_tasks(&mut background_tasks);
    http::start(broker, http_sockets, &security, &mut background_tasks).map_err(Error::new)?;
    if let Some(options) = mirror_options {
        mirror::start(broker, options, &mut background_tasks);
    }
    background_tasks.spawn(reload_on_request(signals.clone(), security, broker.settings.clone()));

    for endpoint in &endpoints {
        log_endpoint(broker, endpoint);
    }
    if let Some(first) = endpoints.first() {
        let info = StartupInfo { address: first.address, http_address, data_dir: broker.log_manager.root().into() };
        // The send fails only if the caller has gone, and then the caller has also asked for the stop.
        let _ = started.send(info);
    }

    let stop_on_request = async {
        signals.stop.cancelled().await;
        server.stop().await;
    };
    tokio::select! {
        () = stop_on_request => {}
        // `run` reports the failure, once the broker is closed.
        () = disk.wait_for_failure() => {}
        // No background task ever returns, so a task that ends has panicked.
        _ = background_tasks.join_next() => fail_after_panic(disk),
    }
    end_background_tasks(background_tasks, disk).await;
    Ok(())
}

/// Ends each task at its next `await`. A task that is in the middle of blocking work can still panic before that.
async fn end_background_tasks(mut tasks: JoinSet<()>, disk: &Disk) {
    tasks.abort_all();
    while let Some(outcome) = tasks.join_next().await {
        if outcome.is_err_and(|error| error.is_panic()) {
            fail_after_panic(disk);
        }
    }
}

/// Applies the `[[topics]]` of the settings, except on a mirror, whose topics come from its source.
fn apply_declared_topics(broker: &Broker) -> Result<(), Error> {
    let declared = &broker.settings.declared_topics;
    if broker.is_mirror() && !declared.is_empty() {
        tracing::warn!("[[topics]] has no effect until this mirror takes over");
        return Ok(());
    }
    block_in_place(|| broker.topics.apply_declarations(declared)).map_err(Error::new)
}

/// Reads the certificates and password files again whenever the reload signal is raised.
async fn reload_on_request(signals: Arc<ControlSignals>, security: SecurityByListener, settings: Arc<Settings>) {
    loop {
        signals.reload.notified().await;
        match block_in_place(|| security.reload(&settings.security)) {
            Ok(()) => tracing::info!("read the certificates and password files again"),
            Err(error) => tracing::error!("certificates and passwords stay as they were: {error}"),
        }
    }
}

/// Logs where a listener is, and warns if everybody or nobody can use it.
fn log_endpoint(broker: &Broker, endpoint: &Endpoint) {
    let Endpoint { listener, address, .. } = endpoint;
    tracing::info!("{listener} listens on {address} and advertises {}", endpoint.describe_advertised_address());

    let authenticates = broker.settings.security.listeners[&**listener].authenticates();
    if !authenticates && !address.ip().is_loopback() {
        tracing::warn!("{listener} asks for no authentication, and is open to all who can reach {address}");
    }
    if broker.has_no_users_for(listener) {
        tracing::warn!("nobody can log in on {listener}; add [[users]] to the settings");
    }
}
