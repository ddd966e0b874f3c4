//! The `kbroker export` command. The report goes to stdout, and the progress bar to stderr if that is a terminal.

use std::io::{Write, stdout};
use std::path::{Path, PathBuf};

use indicatif::HumanBytes;

use super::{CliResult, progress_bar};
use crate::Config;
use crate::broker::DataDir;
use crate::disk::Disk;
use crate::export::{ControllerAddress, Export, ExportReport};

/// Exports `data_dir`, or else the data directory of the settings, to `target`.
pub(super) fn run(
    config: &Config,
    data_dir: Option<PathBuf>,
    target: &Path,
    controller: ControllerAddress,
) -> CliResult {
    let settings = config.load()?;
    let source = DataDir::open_used(Disk::default(), data_dir.as_ref().unwrap_or(&settings.data_dir))?;
    let export = Export::plan(&source, &settings, target, controller)?;

    let total_bytes = export.total_bytes();
    let bar = progress_bar(total_bytes)?;
    let outcome = export.run(|bytes| bar.inc(bytes));
    bar.finish_and_clear();
    let ExportReport { topics, partitions, properties_path, notices } = outcome?;

    let mut out = stdout().lock();
    for notice in &notices {
        writeln!(out, "{notice}")?;
    }
    if config.file.is_none() {
        writeln!(out, "no --config was given; if the broker had a file, its retention and other defaults are missing")?;
    }
    writeln!(out, "exported {topics} topics with {partitions} partitions ({})", HumanBytes(total_bytes))?;
    writeln!(out, "start Apache Kafka 4.4, without formatting: kafka-server-start.sh {}", properties_path.display())?;
    Ok(())
}
