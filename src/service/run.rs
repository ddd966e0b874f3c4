//! The broker's main thread, which opens the data, starts the servers and background tasks, and stops them again.

use std::convert::Infallible;
use std::net::TcpListener;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use tokio::runtime::Runtime;
use tokio::task::{JoinSet, block_in_place};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::{ControlSignals, Error, StartupInfo, replica_set};
use crate::backup::check_prefix_is_unused;
use crate::blocking::{PANIC_CAUSE, fail_after_panic};
use crate::broker::{Broker, DataDir, Loggers, SetMembership};
use crate::client::{ConnectOptions, TlsClient};
use crate::disk::Disk;
use crate::http;
use crate::mirror;
use crate::remote::Store;
use crate::replication::Outcome;
use crate::server::{self, Endpoint, SecurityByListener, Server};
use crate::settings::Settings;

/// An idle blocking thread ends after this long, which also frees its buffers.
const BLOCKING_THREAD_KEEP_ALIVE: Duration = Duration::from_secs(1);
/// How long a shutdown waits for clients to read their last replies.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);
/// A node of a replica set waits less. Its last replies may wait for a commit that never comes, and their clients go to
/// the new leader only once their connections are closed.
const REPLICA_DRAIN_TIMEOUT: Duration = Duration::from_millis(100);
/// A new data directory waits this long for the store to say whether it holds a backup.
const PREFIX_CHECK_TIMEOUT: Duration = Duration::from_secs(5);

type Sockets = Vec<(Endpoint, TcpListener)>;

/// What outlives one opening of the broker. The network's part is prepared before recovery, which may take long, so that
/// a taken port or a bad certificate is reported at once.
struct Service<'a> {
    settings: Arc<Settings>,
    loggers: Loggers,
    disk: &'a Disk,
    signals: &'a Arc<ControlSignals>,
    /// This gets a message when clients are first being served.
    started: Option<&'a mpsc::Sender<StartupInfo>>,
    security: Arc<SecurityByListener>,
    kafka_sockets: Sockets,
    http_sockets: Sockets,
    /// How to connect to the source, if this broker is a mirror.
    mirror_options: Option<ConnectOptions>,
    /// The clients of a mirror's source, of etcd and of the other nodes, whose certificates a reload replaces.
    tls_clients: Vec<TlsClient>,
    /// This is `None` on a single node.
    membership: Option<SetMembership>,
    /// This is `None` without `remote.storage.url`.
    store: Option<Store>,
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
    let mut tls_clients: Vec<TlsClient> = mirror_options.iter().filter_map(|options| options.tls.clone()).collect();
    let store = settings.remote.as_ref().map(Store::open).transpose().map_err(Error::new)?;
    let mut dir = open_data_dir(disk, &settings)?;
    if settings.replication.is_none() && !settings.forces_leaving_set {
        replica_set::check_may_leave(&dir)?;
    }
    let kafka_sockets = server::bind(&settings.listeners, &settings.network).map_err(Error::new)?;
    let http_sockets = bind_http(&settings)?;

    let mut runtime = build_runtime()?;
    let mut membership = None;
    if let Some(replication) = &settings.replication {
        let join = replica_set::join(&settings, replication, &kafka_sockets, &mut dir, &mut tls_clients);
        let Some(joined) = runtime.block_on(signals.stop.run_until_cancelled(join)) else { return Ok(()) };
        membership = Some(joined?);
    } else if let Some(store) = &store
        && dir.is_new()
    {
        runtime.block_on(refuse_used_prefix(store))?;
    }

    let mut service = Service {
        settings: settings.into(),
        loggers,
        disk,
        signals,
        started: Some(started),
        security: Arc::new(security),
        kafka_sockets,
        http_sockets,
        mirror_options,
        tls_clients,
        membership,
        store,
    };
    while let Outcome::Reopen = service.open_and_serve(runtime, dir)? {
        if signals.stop.is_cancelled() {
            break;
        }
        tracing::info!("opening the data again, as a standby");
        dir = open_data_dir(disk, &service.settings)?;
        runtime = build_runtime()?;
    }
    Ok(())
}

fn open_data_dir(disk: &Disk, settings: &Settings) -> Result<DataDir, Error> {
    DataDir::open(disk.clone(), &settings.data_dir, settings.cluster_id.as_deref()).map_err(Error::new)
}

/// Keeps an empty broker from serving in the place of one whose machine was lost. A store that does not answer must not
/// keep a broker from starting, and the backup asks again before it writes anything.
async fn refuse_used_prefix(store: &Store) -> Result<(), Error> {
    match timeout(PREFIX_CHECK_TIMEOUT, check_prefix_is_unused(store)).await {
        Ok(Err(error)) if error.is_refusal() => Err(Error::new(error)),
        _ => Ok(()),
    }
}

fn bind_http(settings: &Settings) -> Result<Sockets, Error> {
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

impl Service<'_> {
    /// Opens the broker, serves clients with it, and closes it.
    fn open_and_serve(&mut self, runtime: Runtime, dir: DataDir) -> Result<Outcome, Error> {
        let disk = self.disk;
        let broker = self.open_broker(dir)?;
        let run_servers = AssertUnwindSafe(|| runtime.block_on(self.serve(&broker)));
        let served = catch_unwind(run_servers).unwrap_or_else(|_| {
            fail_after_panic(disk);
            Err(Error::new(PANIC_CAUSE))
        });
        if let Some(node) = &broker.replica {
            node.step_down();
        }
        if !matches!(served, Ok(Outcome::Reopen)) {
            self.kafka_sockets.clear();
            self.http_sockets.clear();
        }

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
            None => served.and_then(|outcome| closed.map(|()| outcome)),
        }
    }

    /// Opens the broker, which recovers its logs.
    fn open_broker(&self, dir: DataDir) -> Result<Arc<Broker>, Error> {
        let opened = Broker::open_in(self.membership.clone(), self.settings.clone(), self.loggers.clone(), dir);
        let mut broker = opened.map_err(Error::new)?;
        if let Some(store) = &self.store {
            broker.attach_store(store.clone());
        }
        tracing::info!(
            "kbroker {}: data is in {}, with log.durability={}",
            env!("CARGO_PKG_VERSION"),
            broker.log_manager.root().display(),
            broker.settings.topic_defaults.durability
        );
        Ok(Arc::new(broker))
    }

    /// Serves clients until a stop is requested, the node has to open its data again, the disk fails or something panics.
    async fn serve(&mut self, broker: &Arc<Broker>) -> Result<Outcome, Error> {
        broker.topics.check_store_of_tiered_topics().map_err(Error::new)?;
        if broker.replica.is_none() {
            block_in_place(|| broker.leave_replica_set()).map_err(Error::new)?;
            if let Some(options) = &self.mirror_options {
                mirror::follow_only_successor(broker, options).await;
            }
            broker.finish_startup().await.map_err(Error::new)?;
            apply_declared_topics(broker)?;
        }
        let mut background_tasks = JoinSet::new();
        let server = self.start_servers(broker, &mut background_tasks)?;

        let stop = &self.signals.stop;
        let run_until_stopped = async {
            let Some(node) = &broker.replica else {
                stop.cancelled().await;
                server.stop(DRAIN_TIMEOUT).await;
                broker.back_up_before_stop().await;
                return Ok(Outcome::Stopped);
            };
            let hand_over = CancellationToken::new();
            let outcome = tokio::select! {
                outcome = node.run(&**broker, &hand_over) => outcome.map_err(Error::new)?,
                never = back_up_and_hand_over(broker, stop, &hand_over) => match never {},
            };
            server.stop(REPLICA_DRAIN_TIMEOUT).await;
            Ok(outcome)
        };
        // The caller reports a failure of the disk, once the broker is closed.
        let result = tokio::select! {
            result = run_until_stopped => result,
            () = self.disk.wait_for_failure() => Ok(Outcome::Stopped),
            // No background task ever returns, so a task that ends has panicked.
            _ = background_tasks.join_next() => {
                fail_after_panic(self.disk);
                Ok(Outcome::Stopped)
            }
        };
        if let Some(node) = &broker.replica {
            node.step_down();
        }
        end_background_tasks(background_tasks, self.disk).await;
        result
    }

    fn start_servers(&mut self, broker: &Arc<Broker>, tasks: &mut JoinSet<()>) -> Result<Arc<Server>, Error> {
        let endpoints: Vec<Endpoint> = self.kafka_sockets.iter().map(|(endpoint, _)| endpoint.clone()).collect();
        let http_address = self.http_sockets.first().map(|(endpoint, _)| endpoint.address);
        let may_reopen = broker.replica.is_some();
        let kafka_sockets = sockets_for_server(&mut self.kafka_sockets, may_reopen)?;
        let http_sockets = sockets_for_server(&mut self.http_sockets, may_reopen)?;

        let server = Server::start(broker.clone(), kafka_sockets, &self.security).map_err(Error::new)?;
        broker.start_background_tasks(tasks);
        http::start(broker, http_sockets, &self.security, tasks).map_err(Error::new)?;
        if let Some(options) = self.mirror_options.take() {
            mirror::start(broker, options, tasks);
        }
        tasks.spawn(reload_on_request(
            self.signals.clone(),
            self.security.clone(),
            self.tls_clients.clone(),
            broker.settings.clone(),
        ));

        let Some(started) = self.started.take() else { return Ok(server) };
        for endpoint in &endpoints {
            log_endpoint(broker, endpoint);
        }
        if let Some(first) = endpoints.first() {
            let info = StartupInfo { address: first.address, http_address, data_dir: broker.log_manager.root().into() };
            // The send fails only if the caller has gone, and then the caller has also asked for the stop.
            let _ = started.send(info);
        }
        Ok(server)
    }
}

/// Cancels `hand_over` once the node has been told to stop and has made its last backup. A leader can commit a backup only
/// while it leads, and serves its clients meanwhile.
async fn back_up_and_hand_over(broker: &Broker, stop: &CancellationToken, hand_over: &CancellationToken) -> Infallible {
    stop.cancelled().await;
    broker.back_up_before_stop().await;
    hand_over.cancel();
    std::future::pending().await
}

/// Returns the sockets on which a server is to accept. A node that may open its data again keeps them bound meanwhile, so
/// that clients wait for it and nobody else takes its ports.
fn sockets_for_server(sockets: &mut Sockets, may_reopen: bool) -> Result<Sockets, Error> {
    if !may_reopen {
        return Ok(std::mem::take(sockets));
    }
    let duplicate = |(endpoint, socket): &(Endpoint, TcpListener)| Ok((endpoint.clone(), socket.try_clone()?));
    sockets.iter().map(duplicate).collect::<std::io::Result<_>>().map_err(Error::new)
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
async fn reload_on_request(
    signals: Arc<ControlSignals>,
    security: Arc<SecurityByListener>,
    tls_clients: Vec<TlsClient>,
    settings: Arc<Settings>,
) {
    loop {
        signals.reload.notified().await;
        match block_in_place(|| reload(&security, &tls_clients, &settings)) {
            Ok(()) => tracing::info!("read the certificates and password files again"),
            Err(error) => tracing::error!("certificates and passwords stay as they were: {error}"),
        }
    }
}

/// Reads the files of the listeners and the clients again. If any of them is unusable, nothing changes.
fn reload(security: &SecurityByListener, tls_clients: &[TlsClient], settings: &Settings) -> Result<(), Error> {
    let reloaded: Result<Vec<TlsClient>, _> = tls_clients.iter().map(TlsClient::load_again).collect();
    let reloaded = reloaded.map_err(Error::new)?;
    security.reload(&settings.security).map_err(Error::new)?;
    for (client, reloaded) in tls_clients.iter().zip(&reloaded) {
        client.replace_with(reloaded);
    }
    Ok(())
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
