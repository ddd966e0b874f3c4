//! The `kbroker import` command. The report goes to stdout, and the progress bar to stderr if that is a terminal.

use std::io::{Write, stdout};
use std::path::PathBuf;

use indicatif::HumanBytes;

use super::{CliResult, printable, progress_bar};
use crate::Config;
use crate::disk::Disk;
use crate::import::{Import, ImportReport};

/// Imports Kafka's directories into `data_dir`, or else into the data directory of the settings.
pub(super) fn run(config: &Config, kafka_dirs: &[PathBuf], data_dir: Option<PathBuf>) -> CliResult {
    let settings = config.load()?;
    let data_dir = data_dir.unwrap_or_else(|| settings.data_dir.clone());
    let import = Import::plan(Disk::default(), settings.into(), kafka_dirs, &data_dir)?;

    let total_bytes = import.total_bytes();
    let bar = progress_bar(total_bytes)?;
    let outcome = import.run(|bytes| bar.inc(bytes));
    bar.finish_and_clear();
    let ImportReport { cluster_id, topics, partitions, notices } = outcome?;

    let mut out = stdout().lock();
    for notice in &notices {
        writeln!(out, "{}", printable(notice))?;
    }
    let size = HumanBytes(total_bytes);
    writeln!(out, "imported the cluster {cluster_id}: {topics} topics with {partitions} partitions ({size})")?;
    writeln!(
        out,
        "Kafka's server.properties is not part of its data; without its retention and other defaults, kbroker may \
         delete records that Kafka kept"
    )?;
    writeln!(
        out,
        "start kbroker with Kafka's settings: kbroker --config KAFKA_SERVER_PROPERTIES --override log.dirs={}",
        data_dir.display()
    )?;
    Ok(())
}
