//! The `kbroker` program: its arguments, its log output and its signals.

mod export;
mod health;
mod logging;
mod verify;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use logging::Format;
use sd_notify::{NotifyState, notify};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::broker::Loggers;
use crate::disk::platform;
use crate::export::Endpoint;
use crate::mirror;
use crate::server::Guards;
use crate::service::{Broker, Config};

const MORE_HELP: &str = "\
Examples:
  kbroker                                                Serve localhost:9092, with the data in ./data
  kbroker --override http.listener=127.0.0.1:9644        The same, with a console at http://127.0.0.1:9644/
  kbroker --override listeners=PLAINTEXT://:9092         Open to other machines, with no login
  kbroker --config broker.toml                           With lines such as: log.dirs = \"/var/lib/kbroker\"
  kbroker --check                                        Show every setting that is in force

Environment:
  KAFKA_*, KAFKA_CFG_*  Settings that win over the file, as in Kafka's Docker images: KAFKA_NUM_PARTITIONS=3
  CLUSTER_ID            The id of a new data directory
  RUST_LOG              How much to log, such as debug

SIGTERM or Ctrl-C stops it cleanly. SIGHUP reads the listeners' certificates and password files again.";

/// A single-node, Kafka-compatible broker.
///
/// With no arguments it serves localhost:9092 and keeps its data in ./data.
#[derive(Parser)]
#[command(name = "kbroker", version, after_help = MORE_HELP)]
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

    /// The form of the log, which goes to stderr
    #[arg(long, value_name = "FORMAT", default_value = "text", global = true)]
    log_format: Format,

    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Ask the running broker whether it is healthy. Exits with 0 if so, and otherwise with 1
    Health,

    /// Check every batch and index of a stopped broker's data. Exits with 1 if any is damaged
    Verify {
        /// The data directory, if not that of the settings
        dir: Option<PathBuf>,

        /// Set damaged batches aside, rebuild indexes, and say which offsets are gone
        #[arg(long)]
        repair: bool,
    },

    /// Write a stopped broker's data as a directory that Apache Kafka 4.4 starts from. The data is left untouched
    Export {
        /// The data directory, if not that of the settings
        dir: Option<PathBuf>,

        /// A new or empty directory, for Kafka's data and its server.properties
        #[arg(long, value_name = "TARGET")]
        to: PathBuf,

        /// Where Kafka's controller is to listen. Brokers that join later have to reach it
        #[arg(long, value_name = "HOST:PORT", default_value = "localhost:9093")]
        controller: Endpoint,
    },

    /// Print a script that completes kbroker's arguments in a shell
    Completions { shell: clap_complete::Shell },
}

pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let loggers = logging::start(arguments.log_format);
    let (file, environment, overrides) = (arguments.config, std::env::vars_os().collect(), arguments.overrides);
    let config = Config { file, environment, overrides, scratch: None };
    let outcome = match arguments.command {
        _ if arguments.check => check(&config),
        Some(Command::Health) => health::run(&config),
        Some(Command::Verify { dir, repair }) => verify::run(&config, dir, repair),
        Some(Command::Export { dir, to, controller }) => export::run(&config, dir, &to, controller),
        Some(Command::Completions { shell }) => completions(shell),
        None => serve(&config, loggers),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    match arguments.log_format {
        Format::Json if tracing::enabled!(tracing::Level::ERROR) => tracing::error!("{error}"),
        _ => eprintln!("kbroker: {error}"),
    }
    ExitCode::FAILURE
}

fn completions(shell: clap_complete::Shell) -> Result<(), Box<dyn std::error::Error>> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "kbroker", &mut script);
    print(&script)
}

fn check(config: &Config) -> Result<(), Box<dyn std::error::Error>> {
    let settings = config.load()?;
    Guards::load(&settings.security)?;
    settings.mirror.as_ref().map(mirror::route).transpose()?;
    print(settings.effective().as_bytes())
}

fn print(text: &[u8]) -> Result<(), Box<dyn std::error::Error>> {
    match std::io::stdout().write_all(text) {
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
    if let Err(error) = notify(&[NotifyState::Ready]) {
        tracing::warn!("systemd was not told that the broker is ready: {error}");
    }
    tracing::info!(target: logging::READY, "Kafka Server started");
    let control = broker.signals.clone();
    std::thread::Builder::new().name("signals".into()).spawn(move || {
        for signal in signals.forever() {
            if signal == SIGHUP {
                control.reload.notify_one();
            } else {
                tracing::info!("stopping");
                let _ = notify(&[NotifyState::Stopping]);
                control.stop.cancel();
            }
        }
    })?;
    broker.wait()?;
    tracing::info!("stopped; all data is synced");
    Ok(())
}
