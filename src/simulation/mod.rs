//! The broker under crashes: power cuts, kills and failing writes, at any moment, also while it recovers.
//!
//! A seed is a few lives of one data directory. In each, the broker runs a random `workload` on the recording disk, and
//! the `ledger` notes what clients were told. Then crashes at several moments of that life are tried: the broker opens
//! what each leaves and has to pass the `audit`, is cut again during that, and has to pass again.
//!
//! The seed fixes the workload and the crashes, but not the timing of threads, so a failure also keeps its files.

mod audit;
mod client;
mod faults;
mod ledger;
mod producers;
mod sharing;
mod workload;

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::{Arc, LazyLock};

use client::Client;
use fastrand::Rng;
use ledger::{Fact, Ledger};
use rustix::io::Errno;
use tokio::runtime::Runtime;

use crate::broker::{Broker, DataDir, Loggers};
use crate::disk::recorder::{CallSite, DiskOperation, History, Recorder, Tree};
use crate::record::{Batch, BatchBuilder};
use crate::settings::{Settings, Sources};

const LIVES: usize = 3;
const CRASHES_PER_LIFE: usize = 8;
const DATA: &str = "data";

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
static SETTINGS: LazyLock<Arc<Settings>> = LazyLock::new(|| Settings::load(&Sources::default()).unwrap().into());

/// A disk, and what clients were told of it.
#[derive(Clone, Default)]
struct World {
    history: History,
    ledger: Ledger,
}

impl World {
    /// What the next start finds if the process is killed at this moment, and perhaps the power is cut.
    fn crashed(&self, moment: usize, cuts_power: bool, random: &mut Rng) -> Self {
        let history = self.history.until(moment);
        Self {
            history: if cuts_power { history.cut_power(random).into() } else { history },
            ledger: self.ledger.until(moment, cuts_power),
        }
    }

    /// The most is at stake just before a sync, and rare ones get as many crashes as common ones.
    fn crashed_after(&self, start: usize, random: &mut Rng) -> Self {
        let (syncs, now) = (self.history.syncs_from(start), self.history.now());
        let moment = match (random.u8(..8), syncs.get(&None), random.choice(syncs.values())) {
            (0, ..) => now,
            (1..5, Some(left_out), _) => {
                now.min(left_out[random.usize(..left_out.len())] + (random.usize(..256) >> random.u8(..6)))
            }
            (1..6, _, Some(moments)) => moments[random.usize(..moments.len())],
            _ => random.usize(start..=now),
        };
        self.crashed(moment, random.u8(..4) > 0, random)
    }

    /// Flips a bit in a batch of the one topic that is there for that.
    fn damage(&mut self, random: &mut Rng) {
        let mut tree = self.history.tree();
        let is_target = |path: &Path| {
            path.starts_with(format!("{DATA}/{}-0", workload::FRAGILE))
                && path.extension().is_some_and(|it| it == "log")
        };
        let targets: Vec<_> = tree.files().filter(|(path, bytes)| is_target(path) && !bytes.is_empty()).collect();
        let Some((path, mut bytes)) = random.choice(targets).map(|(path, bytes)| (path, bytes.to_vec())) else {
            return;
        };
        let (at, mut start) = (random.usize(..bytes.len()), 0);
        let header = loop {
            let header = Batch::parse(&bytes[start..]).unwrap().header;
            if at < start + header.size as usize {
                break header;
            }
            start += header.size as usize;
        };
        // Nothing protects the leader epoch, and a batch without records has none to lose.
        if !(12..16).contains(&(at - start)) && header.count > 0 {
            bytes[at] ^= 1 << random.u8(..8);
            let damaged = bytes[start..][..header.size as usize].to_vec();
            self.ledger.note(0, Fact::Damaged(header.base_offset..header.next_offset(), damaged));
            tree.put(&path, bytes);
            self.history = tree.into();
        }
    }
}

#[derive(Default)]
struct Simulation {
    omitted: Option<CallSite>,
    sites: BTreeSet<CallSite>,
    images: usize,
    /// What the broker was last started on.
    last_image: History,
}

impl Simulation {
    /// Starts the broker, audits it, and has it work if there is a seed for that. Also tells if it stopped cleanly.
    fn live(&mut self, world: World, work: Option<&mut Rng>) -> (World, bool) {
        (self.images, self.last_image) = (self.images + 1, world.history.clone());
        let recorder = Recorder::resume(world.history, self.omitted);
        let client = Client::start(&recorder, world.ledger).expect("the broker starts");
        RUNTIME.block_on(audit::run(&client));
        let mut stopped = false;
        if let Some(random) = work {
            if random.u8(..4) == 0 {
                recorder.inject(failing_writes(random.fork()));
            }
            RUNTIME.block_on(workload::run(&client, random));
            if random.u8(..3) == 0 {
                client.note(Fact::Stopping);
                if random.u8(..3) == 0 {
                    recorder.inject(|operation, _| (operation == DiskOperation::Write).then_some(Errno::NOSPC));
                }
                if client.broker.close().is_ok() {
                    client.note(Fact::Stopped);
                    stopped = !recorder.root().join(DATA).join("running").exists();
                }
            }
        }
        client.broker.log_manager.stop();
        self.sites.extend(recorder.sites());
        (World { history: recorder.history(), ledger: client.ledger.lock().clone() }, stopped)
    }

    fn play(&mut self, seed: u64) {
        let (mut random, mut world) = (Rng::with_seed(seed), World::default());
        if random.u8(..4) == 0 {
            // A directory that no topic claims, under a name that one will need.
            let (mut tree, mut stray) = (Tree::default(), BatchBuilder::new(0));
            stray.push(None, Some(b"stray"));
            let stray = stray.finish().to_vec();
            tree.put(format!("{DATA}/{}-0/{:020}.log", workload::PLAIN, 0).as_ref(), stray.clone());
            world.ledger.note(0, Fact::Stray(stray));
            world.history = tree.into();
        }
        for _ in 0..LIVES {
            let start = world.history.now();
            let (lived, stopped) = self.live(world, Some(&mut random.fork()));
            for _ in 0..CRASHES_PER_LIFE {
                self.try_crash(lived.crashed_after(start, &mut random), &mut random);
            }
            if stopped {
                world = lived.crashed(lived.history.now(), true, &mut random);
                world.damage(&mut random);
                (0..CRASHES_PER_LIFE / 2).for_each(|_| self.try_crash(world.clone(), &mut random));
            } else {
                world = lived.crashed_after(start, &mut random);
            }
        }
    }

    fn try_crash(&mut self, crashed: World, random: &mut Rng) {
        let start = crashed.history.now();
        let (recovered, _) = self.live(crashed, None);
        self.live(recovered.crashed_after(start, random), None);
    }

    fn passes(&mut self, seed: u64) -> bool {
        catch_unwind(AssertUnwindSafe(|| self.play(seed))).is_ok()
    }
}

fn failing_writes(mut random: Rng) -> impl FnMut(DiskOperation, &Path) -> Option<Errno> {
    move |operation, _| {
        let fails = matches!(operation, DiskOperation::Write | DiskOperation::Create) && random.u8(..30) == 0;
        fails.then(|| if random.bool() { Errno::NOSPC } else { Errno::IO })
    }
}

fn open(recorder: &Arc<Recorder>) -> Result<Broker, Box<dyn std::error::Error>> {
    let dir = DataDir::open(recorder.disk(), &recorder.root().join(DATA), None)?;
    let broker = Broker::open(SETTINGS.clone(), Loggers::default(), dir)?;
    RUNTIME.block_on(broker.take_up_role())?;
    Ok(broker)
}

fn number_from(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |text| text.parse().expect(variable))
}

/// `SIMULATION_SEED` names the first seed, and `SIMULATION_IMAGES` how many starts to make at least.
#[test]
fn nothing_acknowledged_is_lost_in_any_crash() {
    let (mut simulation, first) = (Simulation::default(), number_from("SIMULATION_SEED", 0));
    let mut seed = first;
    while (simulation.images as u64) < number_from("SIMULATION_IMAGES", 500) {
        if !simulation.passes(seed) {
            let kept = Recorder::resume(simulation.last_image, None);
            let path = std::mem::ManuallyDrop::new(kept).root().to_owned();
            panic!("SIMULATION_SEED={seed} fails; the files that the broker started on are in {}", path.display());
        }
        seed += 1;
    }
    println!("{} images of seeds {first} to {} passed", simulation.images, seed - 1);
}

#[test]
#[ignore = "takes minutes; docs/durability.md has the command"]
fn without_any_one_sync_the_simulation_fails() {
    const MAX_SEEDS: u64 = 3000;
    let (mut whole, syncs) = (Simulation::default(), syncs_in(Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/src"))));
    let reaches_all = (0..100).any(|seed| {
        assert!(whole.passes(seed));
        whole.sites.len() == syncs
    });
    assert!(
        reaches_all,
        "of {syncs} syncs, only these ran: {:?}",
        Vec::from_iter(whole.sites.iter().map(ToString::to_string))
    );
    std::panic::set_hook(Box::new(|_| {}));
    let only = std::env::var("SIMULATION_SYNC").unwrap_or_default();
    let needless = whole.sites.into_iter().filter(|site| site.to_string().contains(&only)).filter(|site| {
        let mut simulation = Simulation { omitted: Some(site), ..Simulation::default() };
        let failing = (0..number_from("SIMULATION_MAX_SEEDS", MAX_SEEDS)).find(|seed| !simulation.passes(*seed));
        println!("without {site}, after {} images: seed {failing:?} fails", simulation.images);
        failing.is_none()
    });
    let needless: Vec<_> = needless.collect();
    drop(std::panic::take_hook());
    assert!(needless.is_empty(), "{needless:#?}");
}

/// How many calls sync, outside the tests.
fn syncs_in(path: &Path) -> usize {
    let disk = crate::disk::Disk::default();
    match path.file_stem().and_then(|name| name.to_str()) {
        Some("tests" | "simulation" | "recorder" | "export") => 0,
        _ if path.is_dir() => disk.list(path).unwrap().iter().map(|name| syncs_in(&path.join(name))).sum(),
        _ => {
            let source = String::from_utf8(disk.read(path).unwrap()).unwrap();
            source.matches(".sync()").count() + source.matches(".sync_dir(").count()
        }
    }
}
