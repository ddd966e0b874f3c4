//! The `kbroker verify` command. Findings go to stdout, and the progress bar to stderr if that is a terminal.

use std::io::{Write, stdout};
use std::path::PathBuf;

use indicatif::HumanBytes;

use super::{CliResult, progress_bar};
use crate::Config;
use crate::broker::{self, Broker, DataDir};
use crate::disk::{Disk, platform};
use crate::log::Finding;
use crate::replication::MembershipFile;

/// Checks `data_dir`, or else the data directory of the settings, and fails if damage remains.
pub(super) fn run(config: &Config, data_dir: Option<PathBuf>, repair: bool) -> CliResult {
    platform::raise_descriptor_limit();
    let settings = config.load()?;
    let path = data_dir.unwrap_or_else(|| settings.data_dir.clone());

    let dir = DataDir::open_used(Disk::default(), &path)?;
    let findings = check_and_print(&dir)?;
    if findings.is_empty() {
        return Ok(());
    }
    if !repair {
        return Err("the data is damaged; `kbroker verify --repair` sets the damage aside and keeps the rest".into());
    }

    let losses = Broker::repair(settings.into(), dir, &findings)?;
    for loss in &losses {
        writeln!(stdout(), "{loss}")?;
    }
    if MembershipFile::exists(&Disk::default(), &path)? && findings.iter().any(Finding::may_cost_records) {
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

    let dir = DataDir::open_used(Disk::default(), &path)?;
    if !check_and_print(&dir)?.is_empty() {
        return Err("damage is left in directories that belong to no topic; move them away".into());
    }
    Ok(())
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
