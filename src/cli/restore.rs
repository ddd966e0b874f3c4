//! The `kbroker restore` command. The report goes to stdout, and the progress bar to stderr if that is a terminal.

use std::fmt::Write as _;
use std::io::{Write, stdout};
use std::path::PathBuf;

use indicatif::HumanBytes;

use super::backup::BackupReader;
use super::time::{format_time, parse_time};
use super::{CliResult, print, progress_bar};
use crate::Config;
use crate::backup::{BackupError, RestorePlan, RestorePoint, latest_restorable_before};
use crate::broker::{RestorePhase, RestoreReport, RestoreState, RestoreTarget};
use crate::disk::{Disk, platform};
use crate::record::now_ms;

/// `--list` begins a new line after a pause of this length between two restore points.
const LISTED_PAUSE_MS: u64 = 3_600_000;
/// The broker's clock may be this far ahead of the one where the restore runs.
const CLOCK_TOLERANCE_MS: i64 = 60_000;

/// Prints the times to which the backup can be restored.
pub(super) fn list(config: &Config) -> CliResult {
    let reader = BackupReader::open(&config.load_quietly()?)?;
    let points = reader.catalog.points();

    let mut text = format!("{:<26}{:<26}RESTORE POINTS\n", "FROM", "TO");
    for range in points.chunk_by(|previous, next| next.time_ms.abs_diff(previous.time_ms) < LISTED_PAUSE_MS) {
        let first = format_time(range[0].time_ms);
        let last = format_time(range[range.len() - 1].time_ms);
        writeln!(text, "{first:<26}{last:<26}{}", range.len())?;
    }
    text += "--at takes any time from the first one on, and restores the last point up to that time\n";
    print(text.as_bytes())
}

/// Restores the backup into `data_dir`, or else into the data directory of the settings.
pub(super) fn run(config: &Config, data_dir: Option<PathBuf>, at: Option<String>) -> CliResult {
    platform::raise_descriptor_limit();
    let at_ms = at.as_deref().map(|text| parse_time(text, now_ms(), &chrono::Local)).transpose()?;
    let settings = config.load()?;
    let reader = BackupReader::open(&settings)?;
    let mut target = RestoreTarget::open(Disk::default(), data_dir.as_ref().unwrap_or(&settings.data_dir))?;
    let path = target.path().to_owned();

    let (point, state) = match target.state() {
        Some(state) => (point_to_resume(&reader, &target, state, at.as_deref(), at_ms)?, state.clone()),
        None => {
            let point = find_point(&reader, at_ms)?;
            let url = reader.store.url().to_owned();
            (point, RestoreState { url, point: point.key(), at, phase: RestorePhase::Download })
        }
    };
    let plan = reader.block_on(RestorePlan::load(&reader.store, &reader.catalog, point));
    let plan = plan.map_err(|error| explain_failure(&reader, &target, point, error))?;
    if let Some(wanted_id) = settings.cluster_id.as_ref().filter(|wanted_id| **wanted_id != plan.cluster_id) {
        let stored_id = &plan.cluster_id;
        let problem = format!("the backup is that of the cluster {stored_id:?}, not {wanted_id:?}");
        return Err(format!("{problem}; unset CLUSTER_ID (cluster.id), or correct remote.storage.url").into());
    }

    if at_ms.is_some_and(|at_ms| at_ms > now_ms() + CLOCK_TOLERANCE_MS) {
        writeln!(stdout(), "warning: --at is in the future, so this restores the newest point")?;
    }
    let verb = if target.state().is_some() { "resuming the restore of" } else { "restoring" };
    let time = format_time(point.time_ms);
    writeln!(stdout(), "{verb} {} as of {time} ({})", reader.store.url(), HumanBytes(plan.total_bytes()))?;
    if state.phase == RestorePhase::Download {
        target.check_room(&plan)?;
        target.set_state(state.clone(), &plan)?;
        download(&reader, &target, &plan, point)?;
    }
    target.set_state(RestoreState { phase: RestorePhase::Finish, ..state }, &plan)?;
    let RestoreReport { topics, partitions, has_tiered_segments, is_mirror, damaged_logs } =
        target.finish(settings.into(), &plan, point.time_ms)?;

    let mut out = stdout().lock();
    writeln!(out, "restored {topics} topics with {partitions} partitions into {}, as of {time}", path.display())?;
    if is_mirror {
        writeln!(out, "the data is a mirror's; a start without mirror.bootstrap.servers takes over from its source")?;
    }
    if has_tiered_segments {
        writeln!(out, "the tiered segments stay in the store, so the broker needs the same remote.storage.url")?;
    }
    writeln!(out, "a broker on this directory carries the backup on; for a drill, set remote.storage.read.only=true")?;

    if !damaged_logs.is_empty() {
        let problem = format!("records of {} were already damaged when they were uploaded", damaged_logs.join(", "));
        return Err(format!("{problem}, and are lost; all else is restored, and an earlier --at may have them").into());
    }
    Ok(())
}

fn find_point(reader: &BackupReader, at_ms: Option<i64>) -> CliResult<RestorePoint> {
    reader.catalog.find(at_ms).ok_or_else(|| {
        let oldest_ms = reader.catalog.points().iter().map(|point| point.time_ms).min();
        let oldest = format_time(oldest_ms.unwrap_or_default());
        let wanted = format_time(at_ms.unwrap_or_default());
        format!("the backup does not reach back to {wanted}; its oldest restore point is {oldest}").into()
    })
}

/// Returns the point of the unfinished restore, unless the command asks for another one.
fn point_to_resume(
    reader: &BackupReader,
    target: &RestoreTarget,
    state: &RestoreState,
    at: Option<&str>,
    at_ms: Option<i64>,
) -> CliResult<RestorePoint> {
    let dir = target.path().display();
    let Some(point) = reader.catalog.find_by_key(&state.point) else {
        let url = reader.store.url();
        let problem = format!("{dir} has an unfinished restore from {:?}, of a point that is not in {url}", state.url);
        return Err(format!("{problem}; correct remote.storage.url, or empty the directory to start again").into());
    };

    let is_same_point = at.is_none() || at == state.at.as_deref() || reader.catalog.find(at_ms) == Some(point);
    if !is_same_point {
        let problem = format!("{dir} has an unfinished restore as of {}", format_time(point.time_ms));
        return Err(format!("{problem}; leave --at out to resume it, or empty the directory to start again").into());
    }
    Ok(point)
}

fn download(reader: &BackupReader, target: &RestoreTarget, plan: &RestorePlan, point: RestorePoint) -> CliResult {
    let bar = progress_bar(plan.total_bytes())?;
    let outcome = reader.block_on(plan.download(&reader.store, target.disk(), target.path(), |bytes| bar.inc(bytes)));
    bar.finish_and_clear();
    Ok(outcome.map_err(|error| explain_failure(reader, target, point, error))?)
}

/// Says why `point` was not restored, and what can be done.
fn explain_failure(reader: &BackupReader, target: &RestoreTarget, point: RestorePoint, error: BackupError) -> String {
    let has_begun = target.state().is_some();
    if !error.is_fault_of_object() {
        return if has_begun { format!("{error}; run the command again to resume") } else { error.to_string() };
    }

    let problem = format!("cannot restore {} as of {}: {error}", reader.store.url(), format_time(point.time_ms));
    match reader.block_on(latest_restorable_before(&reader.store, &reader.catalog, point, &error)) {
        Ok(Some(earlier)) => {
            let time = format_time(earlier.time_ms);
            let first_step = if has_begun { format!("empty {} and ", target.path().display()) } else { String::new() };
            format!("{problem}; the latest earlier time that can be restored is {time}, so {first_step}use --at {time}")
        }
        Ok(None) => format!("{problem}; no earlier time can be restored"),
        Err(error) => format!("{problem}; the search for an earlier time has failed too: {error}"),
    }
}
