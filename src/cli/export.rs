//! `kbroker export`. The report goes to stdout, and the progress bar to a terminal's stderr.

use std::error::Error;
use std::io::{Write, stdout};
use std::path::{Path, PathBuf};

use indicatif::{HumanBytes, ProgressBar, ProgressStyle};

use crate::Config;
use crate::broker::DataDir;
use crate::disk::Disk;
use crate::export::{Endpoint, Export, Report};

pub(super) fn run(
    config: &Config,
    dir: Option<PathBuf>,
    to: &Path,
    controller: Endpoint,
) -> Result<(), Box<dyn Error>> {
    let settings = config.load()?;
    let source = DataDir::open_used(Disk::default(), dir.as_ref().unwrap_or(&settings.data_dir))?;
    let export = Export::plan(&source, &settings, to, controller)?;
    let bytes = export.bytes();
    let style = ProgressStyle::with_template("{wide_bar} {bytes} of {total_bytes}, {eta} left")?;
    let bar = ProgressBar::new(bytes).with_style(style);
    let report = export.run(|bytes| bar.inc(bytes));
    bar.finish_and_clear();
    let (Report { topics, partitions, properties, remarks }, mut out) = (report?, stdout().lock());
    remarks.iter().try_for_each(|remark| writeln!(out, "{remark}"))?;
    if config.file.is_none() {
        writeln!(out, "no --config was given; if the broker had a file, its retention and other defaults are missing")?;
    }
    writeln!(out, "exported {topics} topics with {partitions} partitions ({})", HumanBytes(bytes))?;
    Ok(writeln!(out, "start Apache Kafka 4.4, without formatting: kafka-server-start.sh {}", properties.display())?)
}
