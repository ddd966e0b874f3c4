//! The backup and tiering under crashes and a failing store.
//!
//! The broker serves the usual workload, with a tiered topic beside it, while it backs up to a store in memory. Requests
//! to the store fail, take effect unseen, and overtake each other. At random requests the store's content is saved, as a
//! kill at that moment would leave it. Each of those has to verify, and to restore to a state that passes the `audit`:
//!
//! - Everything that clients were told before the last confirmed backup is there.
//! - What is there of the later events is what clients were told of, and transactions are whole.
//!
//! The next run begins after a crash at one of these moments, or on the restored directory.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;
use tokio::task::block_in_place;

use super::client::Client;
use super::crash::{CrashKind, DiskAndLedger};
use super::ledger::{Fact, Ledger};
use super::workload::{self, TOPIC_RESOURCE, TRANSACTIONAL_TOPIC, WorkloadTopic, create_topic, set_config};
use super::{DATA_DIR, RUNS_PER_SEED, RUNTIME, audit, number_from_env, one_in};
use crate::backup::{BackupRequest, Catalog, RestorePlan, RestorePoint, verify};
use crate::broker::{Broker, DataDir, Loggers, RestorePhase, RestoreState, RestoreTarget};
use crate::disk::recorder::{History, Recorder};
use crate::record::now_ms;
use crate::remote::{Fault, MemoryBackend, Store};
use crate::settings::{Settings, Sources};

const RESTORES_PER_RUN: usize = 3;
const TIERED: WorkloadTopic =
    WorkloadTopic { name: "tiered", partitions: 1, setting: "remote.storage.enable", value: "true" };

/// The store at one moment of the disk's history.
#[derive(Clone)]
struct StoreImage {
    backend: MemoryBackend,
    moment: usize,
    confirmed_backup: Option<u64>,
}

#[derive(Default, Debug)]
struct Totals {
    restores: u64,
    /// The restores of a point that had tiered segments.
    tiered_restores: u64,
    /// The restores from a store that had lost its first point to garbage collection.
    collected_restores: u64,
}

struct BackupSimulation<'a> {
    settings: Arc<Settings>,
    random: Rng,
    totals: &'a mut Totals,
    /// The number of the last backup that was confirmed, or 0.
    confirmed_backup: Arc<AtomicU64>,
    /// Whether a run has begun on a restored directory.
    has_lost_machine: bool,
}

impl<'a> BackupSimulation<'a> {
    fn new(seed: u64, totals: &'a mut Totals) -> Self {
        let mut random = Rng::with_seed(seed);
        // The retention decides how often a snapshot is made, too.
        let retention_ms = random.choice([0, 150, 3_600_000]).unwrap();
        let overrides = vec![
            "remote.storage.url=file:///replaced-by-a-store-in-memory".to_owned(),
            "remote.backup.interval.ms=10".to_owned(),
            format!("remote.backup.retention.ms={retention_ms}"),
            "remote.log.manager.task.interval.ms=1".to_owned(),
            "remote.fetch.max.wait.ms=60000".to_owned(),
        ];
        let settings = Settings::load(&Sources { overrides, ..Sources::default() }).unwrap().into();
        Self { settings, random, totals, confirmed_backup: Arc::default(), has_lost_machine: false }
    }

    fn run(&mut self) {
        let mut backend = MemoryBackend::default();
        let mut client = self.start(&Recorder::resume(History::default(), None), Ledger::default(), &backend);
        for _ in 0..RUNS_PER_SEED {
            let (state, images) = self.run_workload(&client, &backend);
            for _ in 0..RESTORES_PER_RUN {
                let image = self.random.choice(&images).unwrap();
                if let Some(restored) = self.restore_and_audit(&state, image, PointChoice::Any) {
                    end_run(&restored);
                }
            }

            let image = self.random.choice(&images).unwrap();
            backend = image.backend.clone();
            self.confirmed_backup.store(image.confirmed_backup.unwrap_or(0), Ordering::SeqCst);
            client = self.start_next_run(&state, image);
        }
        end_run(&client);
    }

    /// Starts the broker again after a crash at the image's moment, which has sometimes destroyed the machine.
    fn start_next_run(&mut self, state: &DiskAndLedger, image: &StoreImage) -> Client {
        if one_in(3, &mut self.random)
            && let Some(restored) = self.restore_and_audit(state, image, PointChoice::Newest)
        {
            self.has_lost_machine = true;
            return restored;
        }

        let kind = if self.random.bool() { CrashKind::Kill } else { CrashKind::PowerCut };
        let crashed = state.crash_at(image.moment, kind, &mut self.random);
        let client = self.start(&Recorder::resume(crashed.history, None), crashed.ledger, &image.backend);
        RUNTIME.block_on(audit::run(&client));
        client
    }

    fn start(&self, recorder: &Arc<Recorder>, ledger: Ledger, backend: &MemoryBackend) -> Client {
        let dir = DataDir::open(recorder.disk(), &recorder.root().join(DATA_DIR), None).unwrap();
        let mut broker = Broker::open(self.settings.clone(), Loggers::default(), dir).unwrap();
        broker.attach_store(Store::in_memory(backend));
        broker.start_remote_reader();
        Client::connect(broker, recorder, ledger).unwrap()
    }

    /// Runs the workload beside the backup. Returns what the run has left, and images of the store from during it.
    fn run_workload(&mut self, client: &Client, backend: &MemoryBackend) -> (DiskAndLedger, Vec<StoreImage>) {
        let has_just_been_restored = client.broker.metadata.backup_writer().is_some_and(|writer| writer.number == 0);
        RUNTIME.block_on(create_tiered_topic(client, &mut self.random));
        if has_just_been_restored {
            // Epochs tell two restores of one point apart only if a second lies between them.
            client.broker.start_remote_tasks();
            assert!(RUNTIME.block_on(back_up(client, &self.confirmed_backup)), "a restored broker cannot back up");
        }

        let images = Arc::new(Mutex::new(Vec::new()));
        let take_image = self.image_taker(client, backend, &images);
        let has_faults = !one_in(3, &mut self.random);
        let random = Mutex::new(self.random.fork());
        let take_image_at_request = take_image.clone();
        backend.set_faults(move |_| {
            let mut random = random.lock();
            if one_in(4, &mut random) {
                take_image_at_request();
            }
            if has_faults { choose_fault(&mut random) } else { None }
        });
        if !has_just_been_restored {
            client.broker.start_remote_tasks();
        }

        RUNTIME.block_on(async {
            let maintenance =
                tokio::spawn(back_up_and_drop_local_segments(client.clone(), self.confirmed_backup.clone()));
            workload::run(client, &mut self.random).await;
            maintenance.abort();
            assert!(maintenance.await.is_err_and(|error| error.is_cancelled()));

            // An attempt that began while the store was failing may still fail.
            backend.clear_faults();
            let is_backed_up =
                back_up(client, &self.confirmed_backup).await || back_up(client, &self.confirmed_backup).await;
            assert!(
                is_backed_up,
                "the backup does not recover: {:?}",
                client.broker.remote.as_ref().unwrap().backup.status()
            );
        });
        let state = end_run(client);
        take_image();
        (state, std::mem::take(&mut images.lock()))
    }

    /// Returns a function that adds the store's present content to `images`.
    fn image_taker(
        &self,
        client: &Client,
        backend: &MemoryBackend,
        images: &Arc<Mutex<Vec<StoreImage>>>,
    ) -> impl Fn() + Clone + Send + Sync + use<> {
        let recorder = client.recorder.clone();
        let backend = backend.clone();
        let images = images.clone();
        let confirmed_backup = self.confirmed_backup.clone();
        move || {
            let moment = recorder.now();
            let confirmed_backup = Some(confirmed_backup.load(Ordering::SeqCst)).filter(|number| *number > 0);
            let backend = backend.snapshot();
            // The image fits a moment of the disk only if the disk has not changed meanwhile.
            if recorder.now() == moment {
                images.lock().push(StoreImage { backend, moment, confirmed_backup });
            }
        }
    }

    /// Verifies the image, restores it, and returns the audited broker. Returns `None` if it has no restore point yet.
    fn restore_and_audit(&mut self, state: &DiskAndLedger, image: &StoreImage, choice: PointChoice) -> Option<Client> {
        let store = Store::in_memory(&image.backend);
        let catalog = RUNTIME.block_on(Catalog::list(&store)).unwrap();
        let verification = RUNTIME.block_on(verify(&store, &catalog, |_| {})).unwrap();
        assert!(verification.faults.is_empty(), "the backup has faults: {:?}", verification.faults);
        assert_eq!(verification.restorable_points, catalog.points().len());

        let Some(newest) = catalog.find(None) else {
            assert_eq!(image.confirmed_backup, None, "a confirmed backup has no restore point");
            return None;
        };
        // The points from before a restore belong to a history that the ledger no longer has.
        let may_be_older = choice == PointChoice::Any && !self.has_lost_machine && one_in(3, &mut self.random);
        let point = if may_be_older { *self.random.choice(catalog.points()).unwrap() } else { newest };
        let recorder = self.restore(&store, &catalog, point);
        let client = self.start(&recorder, Ledger::default(), &image.backend);

        let ledger = state.ledger.after_crash(image.moment, CrashKind::Kill);
        let confirmed_backup = image.confirmed_backup.filter(|_| point == newest);
        *client.ledger.lock() = ledger.after_restore(confirmed_backup, |fact| has_offset_of(&client.broker, fact));
        RUNTIME.block_on(audit::run(&client));

        self.totals.restores += 1;
        if client.broker.log_manager.remote_segment_count() > 0 {
            self.totals.tiered_restores += 1;
        }
        if catalog.points()[0].sequence > 2 {
            self.totals.collected_restores += 1;
        }
        Some(client)
    }

    /// Restores the point to a new disk, whose power is cut as soon as the restore has ended.
    fn restore(&mut self, store: &Store, catalog: &Catalog, point: RestorePoint) -> Arc<Recorder> {
        let recorder = Recorder::resume(History::default(), None);
        let plan = RUNTIME.block_on(RestorePlan::load(store, catalog, point)).unwrap();
        let mut target = RestoreTarget::open(recorder.disk(), &recorder.root().join(DATA_DIR)).unwrap();
        let state =
            RestoreState { url: store.url().into(), point: point.key(), at: None, phase: RestorePhase::Download };

        target.set_state(state.clone(), &plan).unwrap();
        RUNTIME.block_on(plan.download(store, target.disk(), target.path(), |_| {})).unwrap();
        target.set_state(RestoreState { phase: RestorePhase::Finish, ..state }, &plan).unwrap();
        let report = target.finish(self.settings.clone(), &plan, point.time_ms).unwrap();
        assert_eq!(report.damaged_logs, [""; 0]);

        let history = recorder.history();
        Recorder::resume(CrashKind::PowerCut.image_at(&history, history.now(), &mut self.random), None)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum PointChoice {
    Newest,
    Any,
}

fn choose_fault(random: &mut Rng) -> Option<Fault> {
    match random.u8(..32) {
        0 => Some(Fault::Fail),
        1 => Some(Fault::ApplyThenFail),
        2..8 => Some(Fault::Delay(Duration::from_millis(random.u64(..4)))),
        _ => None,
    }
}

/// Returns whether the fact is that of a record whose offset the restored broker has reached. The record must then be
/// there, unless a power cut has given its offset to another, or the restore has given it to an abort marker.
fn has_offset_of(broker: &Broker, fact: &Fact) -> bool {
    let Fact::RecordStored { partition, offset, is_volatile: false, .. } = fact else { return false };
    let Ok(topic) = broker.topics.get_by_id(partition.topic_id) else { return false };
    let Ok(log) = topic.partition(partition.partition) else { return false };
    topic.name != TRANSACTIONAL_TOPIC && *offset < log.offset_snapshot().high_watermark
}

async fn create_tiered_topic(client: &Client, random: &mut Rng) {
    create_topic(client, &TIERED, random).await;
    set_config(client, TOPIC_RESOURCE, TIERED.name, "retention.ms", "-1").await;
    set_config(client, TOPIC_RESOURCE, TIERED.name, "local.retention.ms", "0").await;
}

/// Asks for a backup, and returns whether it was confirmed.
async fn back_up(client: &Client, confirmed_backup: &AtomicU64) -> bool {
    let number = client.take_number();
    client.record(Fact::BackupRequested(number));
    let result = client.broker.remote.as_ref().unwrap().backup.back_up_now(BackupRequest::default()).await;
    if result.is_ok() {
        confirmed_backup.store(number, Ordering::SeqCst);
    }
    result.is_ok()
}

async fn back_up_and_drop_local_segments(client: Client, confirmed_backup: Arc<AtomicU64>) {
    let log = client.broker.topics.get_by_name(TIERED.name).unwrap().partitions[0].clone();
    loop {
        back_up(&client, &confirmed_backup).await;
        block_in_place(|| log.enforce_retention(now_ms() + 1)).unwrap();
    }
}

/// Ends the broker's background work, and returns what the run has left.
fn end_run(client: &Client) -> DiskAndLedger {
    RUNTIME.block_on(client.broker.supervisor.shutdown());
    client.broker.log_manager.stop();
    DiskAndLedger { history: client.recorder.history(), ledger: client.ledger.lock().clone() }
}

/// `SIMULATION_SEED` gives the first seed, and `SIMULATION_RESTORES` the least number of restores.
#[test]
fn every_backup_restores_to_what_clients_were_told() {
    let first_seed = number_from_env("SIMULATION_SEED", 0);
    let min_restores = number_from_env("SIMULATION_RESTORES", 80);

    let mut totals = Totals::default();
    let mut seed = first_seed;
    while totals.restores < min_restores {
        println!("SIMULATION_SEED={seed}");
        BackupSimulation::new(seed, &mut totals).run();
        seed += 1;
    }
    println!("{totals:?}");
    assert!(totals.tiered_restores > 0 && totals.collected_restores > 0, "the seeds cover too little: {totals:?}");
}
