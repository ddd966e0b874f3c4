//! The `kbroker backup` commands, and what they share with `kbroker restore`.
//!
//! The doc comments on `BackupCommand` are the text of `--help`.

use std::io::{Write, stdout};
use std::time::Duration;

use clap::Subcommand;
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};

use super::broker_client::{WantedNode, connect};
use super::cluster::{NodeError, block_on};
use super::time::format_time;
use super::{CliResult, printable};
use crate::Config;
use crate::backup::messages::{BackUpRequest, BackUpResponse};
use crate::backup::{self, Catalog, Verification};
use crate::remote::Store;
use crate::settings::Settings;

/// A first or a full backup uploads the whole data directory. One that fails is answered at once.
const BACKUP_TIMEOUT: Duration = Duration::from_secs(24 * 3600);

#[derive(Subcommand)]
pub(super) enum BackupCommand {
    /// Have the running broker back up, and return when the store has everything that was acknowledged
    Now {
        /// Upload everything again, so that the new restore point needs no earlier data object
        #[arg(long)]
        full: bool,

        /// Write to the store although another broker has written there. That broker then stops writing
        #[arg(long)]
        take_over: bool,

        /// Log in as this user of the settings, and not as the first super user
        #[arg(long, value_name = "NAME")]
        user: Option<String>,
    },

    /// Read the whole backup back and check it. Exits with 1 if any object is missing or damaged
    Verify,
}

pub(super) fn run(config: &Config, command: BackupCommand) -> CliResult {
    let settings = config.load_quietly()?;
    match command {
        BackupCommand::Now { full, take_over, user } => {
            let request = BackUpRequest { is_full: full, takes_over: take_over };
            block_on(back_up_now(&settings, &request, user.as_deref()))
        }
        BackupCommand::Verify => verify(&BackupReader::open(&settings)?),
    }
}

async fn back_up_now(settings: &Settings, request: &BackUpRequest, user_name: Option<&str>) -> CliResult {
    let mut connection = connect(settings, WantedNode::Leader, user_name, BACKUP_TIMEOUT).await?;
    let answer = connection.call(request).await;
    let response: BackUpResponse =
        answer.map_err(|error| format!("the broker has not confirmed the backup: {error}"))?;
    NodeError::check(response.error_code, response.error_message)
        .map_err(|error| format!("the broker has not backed up: {error}"))?;

    let time = format_time(response.completed_at_ms);
    writeln!(
        stdout(),
        "the store has everything that was acknowledged; to come back to this, restore with --at {time}"
    )?;
    Ok(())
}

fn verify(reader: &BackupReader) -> CliResult {
    // The total is known only once all manifests have been read.
    let bar = ProgressBar::no_length().with_style(ProgressStyle::with_template("{bytes} read, at {bytes_per_sec}")?);
    let outcome = reader.block_on(backup::verify(&reader.store, &reader.catalog, |bytes| bar.inc(bytes)));
    bar.finish_and_clear();
    let Verification { faults, restorable_points, latest_restorable, data_objects, tiered_segments } = outcome?;

    let mut out = stdout().lock();
    for fault in &faults {
        writeln!(out, "{}", printable(&fault.to_string()))?;
    }
    let objects = format!("{data_objects} data objects and {tiered_segments} tiered segments");
    let summary = if faults.is_empty() { "all sound".into() } else { format!("faults: {}", faults.len()) };
    writeln!(out, "checked {objects} ({}) in {}; {summary}", HumanBytes(bar.position()), reader.store.url())?;

    write!(out, "{restorable_points} of {} restore points can be restored", reader.catalog.points().len())?;
    match latest_restorable {
        Some(point) => writeln!(out, "; the latest is {}", format_time(point.time_ms))?,
        None => writeln!(out)?,
    }
    if !faults.is_empty() {
        return Err("the backup is damaged; `kbroker backup now --full` uploads the broker's local data again".into());
    }
    Ok(())
}

/// The store of the settings, with its restore points. Reading it needs no running broker.
pub(super) struct BackupReader {
    pub store: Store,
    /// This has at least one point.
    pub catalog: Catalog,
}

impl BackupReader {
    pub fn open(settings: &Settings) -> CliResult<Self> {
        let remote = settings
            .remote
            .as_ref()
            .ok_or("these settings have no remote.storage.url; give --config the broker's file")?;
        let store = Store::open(remote)?;
        let catalog = store.runtime().block_on(Catalog::list(&store))?;
        if catalog.points().is_empty() {
            return Err(format!("there is no backup in {}", store.url()).into());
        }
        Ok(Self { store, catalog })
    }

    /// Runs work that reads the store.
    pub fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        self.store.runtime().block_on(work)
    }
}
