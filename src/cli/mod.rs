//! The `kbroker` program: its arguments, its log output and its signals.

mod verify;

use std::io::{IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;
use tracing_subscriber::reload;

use crate::broker::Loggers;
use crate::disk::platform;
use crate::server::Guards;
use crate::{Broker, Config};

const ENVIRONMENT_HELP: &str = "\
Environment:
  KAFKA_*, KAFKA_CFG_*  Settings that win over the file, as in Kafka's Docker images: KAFKA_NUM_PARTITIONS=3
  CLUSTER_ID            The id of a new data directory
  RUST_LOG              How much to log, such as debug";

/// A single-node, Kafka-compatible broker.
///
/// With no arguments it serves localhost:9092 and keeps its data in ./data.
#[derive(Parser)]
#[command(name = "kbroker", version, after_help = ENVIRONMENT_HELP)]
struct Arguments {
    /// Settings by Kafka's names: a TOML file, or a server.properties as it is
    #[arg(long, value_name = "FILE", global = true)]
    config: Option<PathBuf>,

    /// A setting that wins over file and environment, spelled as in server.properties (repeatable)
    #[arg(long = "override", value_name = "KEY=VALUE", global = true)]
    overrides: Vec<String>,

    /// Validate the settings and the files that they name, print those in effect, and exit
    #[arg(long)]
    check: bool,

    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Check every batch and index of a stopped broker's data. Exits with 1 if any is damaged
    Verify {
        /// The data directory, if not that of the settings
        dir: Option<PathBuf>,

        /// Set damaged batches aside, rebuild indexes, and say which offsets are gone
        #[arg(long)]
        repair: bool,
    },
}

pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let loggers = start_logging();
    let config =
        Config { file: arguments.config, environment: std::env::vars_os().collect(), overrides: arguments.overrides };
    let outcome = match arguments.command {
        _ if arguments.check => check(&config),
        Some(Command::Verify { dir, repair }) => verify::run(&config, dir, repair),
        None => serve(&config, loggers),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("kbroker: {error}");
            ExitCode::FAILURE
        }
    }
}

fn start_logging() -> Loggers {
    let asked = std::env::var("RUST_LOG").ok().filter(|text| !text.is_empty()).map(|text| text.parse::<Targets>());
    let filter = asked.as_ref().and_then(|asked| asked.as_ref().ok()).cloned();
    let output =
        tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_ansi(std::io::stderr().is_terminal());
    let filter = filter.unwrap_or_else(|| Targets::new().with_default(LevelFilter::INFO));
    let (filter, handle) = reload::Layer::new(filter);
    tracing_subscriber::registry().with(filter).with(output.with_target(false)).init();
    if let Some(Err(error)) = asked {
        tracing::warn!("RUST_LOG has no effect: {error}");
    }
    Loggers::new(handle)
}

fn check(config: &Config) -> Result<(), Box<dyn std::error::Error>> {
    let settings = config.load()?;
    Guards::load(&settings.security)?;
    match std::io::stdout().write_all(settings.effective().as_bytes()) {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        other => Ok(other?),
    }
}

fn serve(config: &Config, loggers: Loggers) -> Result<(), Box<dyn std::error::Error>> {
    platform::tune_allocator();
    platform::raise_descriptor_limit();
    // Caught from here on, so that a signal during recovery leads to a clean stop after it.
    let mut signals = Signals::new([SIGTERM, SIGINT, SIGHUP])?;
    let broker = Broker::start_with(config, loggers)?;
    tracing::info!("kbroker {} is ready", env!("CARGO_PKG_VERSION"));
    let control = broker.signals.clone();
    std::thread::Builder::new().name("signals".into()).spawn(move || {
        for signal in signals.forever() {
            if signal == SIGHUP {
                control.reload.notify_one();
            } else {
                tracing::info!("stopping");
                control.stop.cancel();
            }
        }
    })?;
    broker.wait()?;
    tracing::info!("stopped; all data is synced");
    Ok(())
}
