//! The `kbroker verify` command. Findings go to stdout, and the progress bar to stderr if that is a terminal.

use std::io::{Write, stdout};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indicatif::HumanBytes;

use super::{CliResult, progress_bar};
use crate::Config;
use crate::broker::{self, Broker, DataDir};
use crate::disk::{Disk, platform};
use crate::log::{Finding, RemoteSegment};
use crate::metadata::MetadataImage;
use crate::remote::{SegmentError, Store, visit_segment};
use crate::replication::MembershipFile;
use crate::settings::Settings;

/// Checks `data_dir`, or else the data directory of the settings, with its tiered segments. Fails if damage remains.
pub(super) fn run(config: &Config, data_dir: Option<PathBuf>, repair: bool) -> CliResult {
    platform::raise_descriptor_limit();
    let settings = Arc::new(config.load()?);
    let path = data_dir.unwrap_or_else(|| settings.data_dir.clone());

    check_and_repair_directory(&settings, &path, repair)?;
    check_tiered_segments(&settings, &DataDir::open_used(Disk::default(), &path)?)
}

fn check_and_repair_directory(settings: &Arc<Settings>, path: &Path, repair: bool) -> CliResult {
    let dir = DataDir::open_used(Disk::default(), path)?;
    let findings = check_and_print(&dir)?;
    if findings.is_empty() {
        return Ok(());
    }
    if !repair {
        return Err("the data is damaged; `kbroker verify --repair` sets the damage aside and keeps the rest".into());
    }

    let losses = Broker::repair(settings.clone(), dir, &findings)?;
    for loss in &losses {
        writeln!(stdout(), "{loss}")?;
    }
    if MembershipFile::exists(&Disk::default(), path)? && findings.iter().any(Finding::may_cost_records) {
        writeln!(stdout(), "this node is no longer in sync; when it starts, it copies what it lacks from its leader")?;
    }
    let summary = if findings.iter().any(Finding::may_hide_losses) {
        "repaired, but records at the start or the end of a partition may be gone without a trace"
    } else if losses.is_empty() {
        "repaired, and no offset is gone"
    } else {
        "repaired"
    };
    writeln!(stdout(), "{summary}; checking again")?;

    let dir = DataDir::open_used(Disk::default(), path)?;
    if !check_and_print(&dir)?.is_empty() {
        return Err("damage is left in directories that belong to no topic; move them away".into());
    }
    Ok(())
}

/// Reads the directory's tiered segments back from the store, and prints those that are missing or damaged.
fn check_tiered_segments(settings: &Settings, dir: &DataDir) -> CliResult {
    let segments = find_tiered_segments(dir)?;
    let count = segments.len();
    if count == 0 {
        return Ok(());
    }
    let Some(remote) = &settings.remote else {
        writeln!(stdout(), "{count} tiered segments were not checked; give the --config that has remote.storage.url")?;
        return Ok(());
    };

    let store = Store::open(remote)?;
    let total_bytes = segments.iter().map(|(_, segment)| u64::from(segment.size)).sum();
    let bar = progress_bar(total_bytes)?;
    let mut faults = 0;
    for (partition, segment) in &segments {
        let check = visit_segment(&store, segment, |batch| {
            bar.inc(batch.header.size.into());
            Ok(())
        });
        match store.runtime().block_on(check) {
            Ok(()) => {}
            Err(SegmentError::Store(error)) => {
                bar.finish_and_clear();
                return Err(format!("the tiered segments could not be checked: {error}").into());
            }
            Err(fault) => {
                faults += 1;
                let first = segment.base_offset;
                let last = segment.next_offset.previous();
                bar.suspend(|| writeln!(stdout(), "{partition}, offsets {first} to {last}: {fault}"))?;
            }
        }
    }
    bar.finish_and_clear();

    let summary = if faults == 0 { "all sound".into() } else { format!("faults: {faults}") };
    writeln!(stdout(), "checked {count} tiered segments ({}) in {}; {summary}", HumanBytes(total_bytes), store.url())?;
    if faults > 0 {
        return Err("tiered records cannot be read; put their objects back, or delete them with DeleteRecords".into());
    }
    Ok(())
}

/// Returns the tiered segments of all partitions, each with the name of its partition.
fn find_tiered_segments(dir: &DataDir) -> CliResult<Vec<(String, RemoteSegment)>> {
    let image = MetadataImage::salvage(dir.disk(), dir.path())?;
    let mut segments = Vec::new();
    for &id in image.remote_segments.keys() {
        let Some(topic) = image.topics.get(&id.topic_id).filter(|topic| !topic.deleted) else { continue };
        let name = format!("{}-{}", topic.name, id.partition);
        segments.extend(image.live_remote_segments(id).into_iter().map(|segment| (name.clone(), segment)));
    }
    // The sort is stable, so each partition's segments stay in order.
    segments.sort_by(|(left, _), (right, _)| left.cmp(right));
    Ok(segments)
}

/// Checks every segment in the directory, prints the findings and a summary, and returns the findings.
fn check_and_print(dir: &DataDir) -> CliResult<Vec<Finding>> {
    let inspection = broker::inspect(dir)?;
    let (segments, total_bytes) = inspection.segment_count_and_size()?;

    let bar = progress_bar(total_bytes)?;
    let outcome = inspection.run(|bytes| bar.inc(bytes));
    bar.finish_and_clear();
    let findings = outcome?;

    let mut out = stdout().lock();
    for finding in &findings {
        writeln!(out, "{finding}")?;
    }
    if !dir.stopped_cleanly()? {
        writeln!(out, "the last stop was not clean, so indexes are not checked, and a start may restore a torn tail")?;
        writeln!(out, "a missing first segment is taken to have been deleted by retention")?;
    }
    let summary = if findings.is_empty() { "all sound".into() } else { format!("faults: {}", findings.len()) };
    writeln!(out, "checked {segments} segments ({}) in {}; {summary}", HumanBytes(total_bytes), dir.path().display())?;
    Ok(findings)
}
