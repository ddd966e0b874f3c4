//! One run of a node, from its start until it is stopped or killed. It does what the service does, without sockets.
//!
//! Threads cannot be killed. A killed process is therefore only silenced, and then ends by itself. Its successor starts
//! on a copy of the disk as it was at some moment after the last message, since nobody can tell that it died later.

use std::error::Error;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::thread::JoinHandle;

use fastrand::Rng;
use parking_lot::{Condvar, Mutex};
use tokio::runtime::Runtime;
use tokio::sync::mpsc;
use tokio::task::block_in_place;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::environment::{Environment, Failure};
use super::journal::Journal;
use super::network::{ProcessNetwork, ServerEnd, address_of};
use super::store::{NO_ANSWER, StoreClient};
use crate::broker::{Broker, DataDir, Loggers, SetMembership};
use crate::disk::recorder::{History, Recorder};
use crate::replication::omitted_rules::omit_on_this_thread;
use crate::replication::{self, JoiningDir, NodeSetup, Outcome};
use crate::simulation::DATA_DIR;
use crate::simulation::workload::{compact, flush_and_purge, write_checkpoint};

/// A node compacts, flushes or takes a checkpoint about once in this many steps of the clients.
const STEPS_PER_MAINTENANCE: f32 = 15.0;

/// The queue of new connections. It outlives each opening of the broker, as a listening socket does.
type Listener = Arc<tokio::sync::Mutex<mpsc::UnboundedReceiver<ServerEnd>>>;

/// Holds up the threads of a paused process.
#[derive(Default)]
struct PauseGate {
    is_paused: Mutex<bool>,
    resumed: Condvar,
}

impl PauseGate {
    fn pass(&self) {
        self.resumed.wait_while(&mut self.is_paused.lock(), |is_paused| *is_paused);
    }
}

pub struct Process {
    pub node_id: i32,
    pub recorder: Arc<Recorder>,
    pause_gate: Arc<PauseGate>,
    /// The moment of the disk's history at which the process last sent anything.
    last_output_moment: Mutex<usize>,
    killed: CancellationToken,
    stop: CancellationToken,
    /// This is `None` while the broker is closed.
    broker: Mutex<Option<Arc<Broker>>>,
}

impl Process {
    /// Starts a node on a disk with this history. Returns the process and its main thread.
    pub fn start(environment: &Arc<Environment>, node_id: i32, history: History) -> (Arc<Self>, JoinHandle<()>) {
        let process = Arc::new(Self {
            node_id,
            pause_gate: Arc::default(),
            last_output_moment: Mutex::new(history.now()),
            recorder: Recorder::resume(history, None),
            killed: CancellationToken::new(),
            stop: CancellationToken::new(),
            broker: Mutex::default(),
        });
        let pause_gate = process.pause_gate.clone();
        process.recorder.inject_faults(move |_, _| {
            pause_gate.pass();
            None
        });

        let listener = Arc::new(environment.network.listen(node_id).into());
        let main = MainThread { environment: environment.clone(), process: process.clone(), listener };
        let thread = std::thread::Builder::new().name(format!("node {node_id}")).spawn(|| main.run()).unwrap();
        (process, thread)
    }

    /// Records that the process is about to send something. Returns false if it has been killed, and may not.
    pub fn record_output(&self) -> bool {
        let now = self.recorder.now();
        let mut last_output_moment = self.last_output_moment.lock();
        if self.is_killed() {
            return false;
        }
        *last_output_moment = now.max(*last_output_moment);
        true
    }

    pub fn is_killed(&self) -> bool {
        self.killed.is_cancelled()
    }

    pub fn is_stopping(&self) -> bool {
        self.stop.is_cancelled()
    }

    /// Freezes the process, as SIGSTOP does, or lets it go on. A thread freezes when it next wakes up or uses the disk.
    pub fn set_paused(&self, is_paused: bool) {
        *self.pause_gate.is_paused.lock() = is_paused && !self.is_killed();
        self.pause_gate.resumed.notify_all();
    }

    /// Does what SIGTERM does.
    pub fn request_stop(&self) {
        self.stop.cancel();
    }

    /// Kills the process, and returns the history of its disk.
    pub fn kill(&self, random: &mut Rng) -> History {
        self.silence();
        let history = self.recorder.history();
        let earliest = *self.last_output_moment.lock();
        history.until(if random.bool() { earliest } else { random.usize(earliest..=history.now()) })
    }

    /// Keeps the process from sending anything more, and has it end.
    pub fn silence(&self) {
        self.killed.cancel();
        self.set_paused(false);
        self.with_broker(step_down);
        // A thread that has found the process alive has recorded its output once this lock is free.
        drop(self.last_output_moment.lock());
    }

    /// Looks into the broker, if it is open.
    pub fn with_broker<T>(&self, look: impl FnOnce(&Broker) -> T) -> Option<T> {
        self.broker.lock().as_deref().map(look)
    }
}

fn step_down(broker: &Broker) {
    broker.replica.as_ref().unwrap().step_down();
}

struct MainThread {
    environment: Arc<Environment>,
    process: Arc<Process>,
    listener: Listener,
}

impl MainThread {
    fn run(self) {
        prepare_thread(&self.environment, self.process.node_id);
        let result = catch_unwind(AssertUnwindSafe(|| self.run_until_stopped()));
        if let Err(error) = result.unwrap_or_else(|_| Err("it has panicked".into()))
            && !self.process.is_killed()
        {
            self.environment.fail(Failure::Node(format!("node {} has failed: {error}", self.process.node_id)));
        }
        Journal::leave_node_thread();
    }

    fn run_until_stopped(&self) -> Result<(), Box<dyn Error>> {
        let recorder = &self.process.recorder;
        let disk = recorder.disk();
        let open_data_dir = || DataDir::open(disk.clone(), &recorder.root().join(DATA_DIR), None);

        let mut dir = open_data_dir()?;
        let mut runtime = self.build_runtime();
        let join = self.process.stop.run_until_cancelled(self.join(&mut dir));
        let Some(membership) = self.block_on(&runtime, join).flatten().transpose()? else { return Ok(()) };

        while let Outcome::Reopen = self.open_and_serve(runtime, dir, &membership)?
            && !self.process.is_stopping()
        {
            dir = open_data_dir()?;
            runtime = self.build_runtime();
        }
        Ok(())
    }

    fn build_runtime(&self) -> Runtime {
        let environment = self.environment.clone();
        let node_id = self.process.node_id;
        let pause_gate = self.process.pause_gate.clone();
        tokio::runtime::Builder::new_multi_thread()
            .worker_threads(2)
            .thread_name(format!("node {node_id}"))
            .on_thread_start(move || prepare_thread(&environment, node_id))
            .on_thread_stop(Journal::leave_node_thread)
            .on_thread_unpark(move || pause_gate.pass())
            .enable_time()
            .build()
            .unwrap()
    }

    /// Runs the future to its end. Returns `None` if the process is killed first.
    fn block_on<T>(&self, runtime: &Runtime, future: impl Future<Output = T>) -> Option<T> {
        let mut future = pin!(self.process.killed.run_until_cancelled(future));
        runtime.block_on(poll_fn(|context| {
            self.process.pause_gate.pass();
            future.as_mut().poll(context)
        }))
    }

    async fn join(&self, dir: &mut DataDir) -> Result<SetMembership, Box<dyn Error>> {
        let Self { environment, process, .. } = self;
        let address = address_of(process.node_id);
        let setup = NodeSetup {
            node_id: process.node_id,
            rack: None,
            inter_broker: address.clone(),
            listeners: [("PLAINTEXT".to_owned(), address)].into(),
            timeouts: environment.timeouts(),
            store: Arc::new(StoreClient { store: environment.store.clone(), process: process.clone() }),
            network: Arc::new(ProcessNetwork { network: environment.network.clone(), process: process.clone() }),
        };
        let joining_dir = JoiningDir {
            disk: dir.disk(),
            path: dir.path(),
            is_new: dir.is_new(),
            cluster_id: dir.cluster_id(),
            may_change_cluster_id: dir.is_new(),
        };

        let (file, cluster_id) = loop {
            match replication::join(&setup, &joining_dir).await {
                // A real process gives up after a long outage, and is started again.
                Err(error) if error.to_string().ends_with(NO_ANSWER) => {}
                result => break result?,
            }
        };
        dir.adopt_cluster_id(cluster_id);
        Ok(SetMembership { setup: Arc::new(setup), file: Arc::new(file) })
    }

    fn open_and_serve(&self, runtime: Runtime, dir: DataDir, set: &SetMembership) -> Result<Outcome, Box<dyn Error>> {
        let process = &self.process;
        let settings = self.environment.settings_of(process.node_id);
        let broker = Arc::new(Broker::open_in(Some(set.clone()), settings, Loggers::default(), dir)?);
        *process.broker.lock() = Some(broker.clone());

        let served = catch_unwind(AssertUnwindSafe(|| self.block_on(&runtime, self.serve(&broker))));
        step_down(&broker);
        runtime.block_on(broker.supervisor.shutdown());
        // The tasks of a killed node were only aborted. One that is blocked would panic if it found the runtime gone.
        while process.is_killed() && runtime.metrics().num_alive_tasks() > 0 {
            std::thread::sleep(self.environment.timeouts().heartbeat);
        }
        drop(runtime);
        *process.broker.lock() = None;

        match served {
            Ok(Some(outcome)) => {
                broker.close()?;
                outcome
            }
            Ok(None) | Err(_) => {
                broker.log_manager.stop();
                Err("it has panicked or was killed".into())
            }
        }
    }

    async fn serve(&self, broker: &Arc<Broker>) -> Result<Outcome, Box<dyn Error>> {
        broker.supervisor.spawn(accept_connections(self.listener.clone(), self.process.clone(), broker.clone()));
        broker.supervisor.spawn(run_maintenance(self.environment.clone(), broker.clone()));

        let node = broker.replica.as_ref().unwrap();
        tokio::select! {
            outcome = node.run(&**broker, &self.process.stop) => Ok(outcome?),
            // A panic in a task also ends here. Closing the broker then reports the cause.
            () = broker.log_manager.disk().wait_for_failure() => Ok(Outcome::Stopped),
        }
    }
}

fn prepare_thread(environment: &Environment, node_id: i32) {
    omit_on_this_thread(environment.options.omitted_rule);
    environment.journal.enter_node_thread(node_id);
}

async fn accept_connections(listener: Listener, process: Arc<Process>, broker: Arc<Broker>) {
    let mut listener = listener.lock().await;
    while let Some(connection) = listener.recv().await {
        broker.supervisor.spawn(connection.serve(process.clone(), broker.clone()));
    }
}

/// Does what a real broker does on timers, but far more often. Compaction drops tombstones and markers at once.
async fn run_maintenance(environment: Arc<Environment>, broker: Arc<Broker>) {
    let mut random = environment.fork_random();
    loop {
        sleep(environment.step_time().mul_f32(2.0 * STEPS_PER_MAINTENANCE * random.f32())).await;
        block_in_place(|| match random.u8(..4) {
            0 => write_checkpoint(&broker).unwrap(),
            1 => flush_and_purge(&broker),
            _ => compact(&broker, &mut random),
        });
    }
}
