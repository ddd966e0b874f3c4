//! Shows that the simulation notices a missing sync: it leaves out each of the broker's syncs in turn, and expects the
//! simulation to fail.

use std::collections::BTreeSet;
use std::panic::catch_unwind;
use std::path::Path;

use super::{CrashSimulation, number_from_env, truncation};
use crate::disk::Disk;
use crate::disk::recorder::CallSite;

/// The simulation must reach every sync within this many seeds.
const MAX_SEEDS_TO_REACH_ALL: u64 = 100;
/// By default, the simulation must notice a missing sync within this many seeds.
const MAX_SEEDS_TO_FAIL: u64 = 3000;

/// `SIMULATION_SYNC` limits the test to the call sites whose location contains that text, and `SIMULATION_MAX_SEEDS`
/// replaces `MAX_SEEDS_TO_FAIL`.
#[test]
#[ignore = "takes minutes; docs/durability.md has the command"]
fn without_any_one_sync_the_simulation_fails() {
    let all_syncs = reach_every_sync();
    let site_filter = std::env::var("SIMULATION_SYNC").unwrap_or_default();

    // Panics are expected from here on, so they are not printed.
    std::panic::set_hook(Box::new(|_| {}));
    let mut needless_syncs = Vec::new();
    for site in all_syncs {
        if site.to_string().contains(&site_filter) && !fails_without(site) {
            needless_syncs.push(site);
        }
    }
    drop(std::panic::take_hook());

    assert!(needless_syncs.is_empty(), "{needless_syncs:#?}");
}

/// Runs the simulation until it has reached as many syncs as the source has, and returns their call sites.
fn reach_every_sync() -> BTreeSet<CallSite> {
    let sync_count = count_syncs(Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/src")));
    let mut simulation = CrashSimulation::default();
    for seed in 0..MAX_SEEDS_TO_REACH_ALL {
        assert!(simulation.passes(seed));
        simulation.reached_syncs.extend(truncation::run_seed(seed, None));
        if simulation.reached_syncs.len() == sync_count {
            return simulation.reached_syncs;
        }
    }

    let reached: Vec<_> = simulation.reached_syncs.iter().map(ToString::to_string).collect();
    panic!("of {sync_count} syncs, only these ran: {reached:?}");
}

/// Returns whether some seed fails when the sync at `site` does nothing.
fn fails_without(site: CallSite) -> bool {
    let max_seeds = number_from_env("SIMULATION_MAX_SEEDS", MAX_SEEDS_TO_FAIL);
    let mut simulation = CrashSimulation { omitted_sync: Some(site), ..CrashSimulation::default() };
    let truncation_fails = |seed| catch_unwind(|| truncation::run_seed(seed, Some(site))).is_err();
    let failing_seed = (0..max_seeds).find(|seed| truncation_fails(*seed) || !simulation.passes(*seed));
    println!("without {site}, after {} images: seed {failing_seed:?} fails", simulation.image_count);
    failing_seed.is_some()
}

/// Counts the calls that sync in the source under `path`, leaving out the tests and the export tool.
fn count_syncs(path: &Path) -> usize {
    let stem = path.file_stem().and_then(|name| name.to_str());
    if matches!(stem, Some("tests" | "simulation" | "recorder" | "export")) {
        return 0;
    }

    let disk = Disk::default();
    if path.is_dir() {
        return disk.list(path).unwrap().iter().map(|name| count_syncs(&path.join(name))).sum();
    }
    let source = String::from_utf8(disk.read(path).unwrap()).unwrap();
    source.matches(".sync()").count() + source.matches(".sync_dir(").count()
}
