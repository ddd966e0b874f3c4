//! `kbroker verify`. Findings go to stdout, and the progress bar to a terminal's stderr.

use std::error::Error;
use std::io::{Write, stdout};
use std::path::{Path, PathBuf};

use indicatif::{HumanBytes, ProgressBar, ProgressStyle};

use crate::Config;
use crate::broker::{self, Broker, DataDir, Loggers};
use crate::disk::{Disk, platform};
use crate::log::Finding;

pub(super) fn run(config: &Config, dir: Option<PathBuf>, repair: bool) -> Result<(), Box<dyn Error>> {
    platform::raise_descriptor_limit();
    let settings = config.load()?;
    let path = dir.unwrap_or_else(|| settings.data_dir.clone());
    let (dir, findings) = check(&path)?;
    if findings.is_empty() {
        return Ok(());
    }
    if !repair {
        return Err("the data is damaged; `kbroker verify --repair` sets the damage aside and keeps the rest".into());
    }
    let losses = Broker::open(settings.into(), Loggers::default(), dir)?.repair(&findings)?;
    losses.iter().try_for_each(|loss| writeln!(stdout(), "{loss}"))?;
    writeln!(stdout(), "repaired{}; checking again", if losses.is_empty() { ", and no offset is gone" } else { "" })?;
    match check(&path)?.1.is_empty() {
        true => Ok(()),
        false => Err("damage is left in directories that belong to no topic; move them away".into()),
    }
}

fn check(path: &Path) -> Result<(DataDir, Vec<Finding>), Box<dyn Error>> {
    let dir = DataDir::open_used(Disk::default(), path)?;
    let inspection = broker::inspect(&dir)?;
    let (segments, bytes) = inspection.extent()?;
    let style = ProgressStyle::with_template("{wide_bar} {bytes} of {total_bytes}, {eta} left")?;
    let bar = ProgressBar::new(bytes).with_style(style);
    let findings = inspection.run(|bytes| bar.inc(bytes));
    bar.finish_and_clear();
    let (findings, mut out) = (findings?, stdout().lock());
    findings.iter().try_for_each(|finding| writeln!(out, "{finding}"))?;
    if !dir.stopped_cleanly()? {
        writeln!(out, "the last stop was not clean, so indexes are not checked, and a start may restore a torn tail")?;
    }
    let verdict = if findings.is_empty() { "all sound".into() } else { format!("faults: {}", findings.len()) };
    writeln!(out, "checked {segments} segments ({}) in {}; {verdict}", HumanBytes(bytes), dir.path().display())?;
    Ok((dir, findings))
}
