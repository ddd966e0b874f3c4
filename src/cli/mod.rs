//! The `kbroker` program: its arguments, and the choice of the command to run.
//!
//! The doc comments on `Arguments` and `Command` are the text of `--help`.

mod backup;
mod broker_client;
mod cluster;
mod export;
mod health;
mod import;
mod logging;
mod mirror;
mod notify;
mod restore;
mod serve;
mod time;
mod verify;

use std::io::{ErrorKind, Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

use backup::BackupCommand;
use clap::{CommandFactory, Parser, Subcommand};
use cluster::ClusterCommand;
use indicatif::{ProgressBar, ProgressStyle};
use logging::LogFormat;
use mirror::MirrorCommand;

use crate::broker::Loggers;
use crate::client::verifying_tls_config;
use crate::export::ControllerAddress;
use crate::mirror::connect_options;
use crate::remote::Store;
use crate::replication::Etcd;
use crate::server::SecurityByListener;
use crate::service::Config;

/// The outcome of a command. An error is only ever shown to the user, so its type does not matter.
type CliResult<T = ()> = Result<T, Box<dyn std::error::Error>>;

const MORE_HELP: &str = "\
Examples:
  kbroker                                                Serve localhost:9092, with the data in ./data
  kbroker --override http.listener=127.0.0.1:9644        The same, with a console at http://127.0.0.1:9644/
  kbroker --override listeners=PLAINTEXT://:9092         Open to other machines, with no login
  kbroker --config broker.toml                           With lines such as: log.dirs = \"/var/lib/kbroker\"
  kbroker --check                                        Show every setting that is in force
  kbroker cluster status --config node1.toml             Show the replica set of that node
  kbroker restore --config broker.toml --at \"30m ago\"    Fill an empty log.dirs from remote.storage.url

Environment:
  KAFKA_*, KAFKA_CFG_*  Settings that win over the file, as in Kafka's Docker images: KAFKA_NUM_PARTITIONS=3
  CLUSTER_ID            The id of a new data directory
  RUST_LOG              How much to log, such as debug

SIGTERM or Ctrl-C stops it cleanly. SIGHUP reads the certificates and password files again.";

/// A Kafka-compatible broker, which runs alone or as a node of a replica set.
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
    log_format: LogFormat,

    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Ask the running broker whether it is healthy. Exits with 0 if so, and otherwise with 1
    Health {
        /// Also pass a node of a replica set that works, but waits for a leader or is catching up, and a mirror whose
        /// source does not answer
        #[arg(long)]
        live: bool,
    },

    /// Show or change the replica set of the node that the settings describe
    #[command(subcommand)]
    Cluster(ClusterCommand),

    /// Act on the running mirror that the settings describe
    #[command(subcommand)]
    Mirror(MirrorCommand),

    /// Make or check the backup in remote.storage.url
    #[command(subcommand)]
    Backup(BackupCommand),

    /// Fill an empty data directory from the backup in remote.storage.url. Run it again to resume
    Restore {
        /// The data directory, if not that of the settings
        dir: Option<PathBuf>,

        /// Restore the state at this time, and not the newest: 2026-12-31T09:30:00Z, "2026-12-31 09:30" in local time,
        /// or "30m ago"
        #[arg(long, value_name = "TIME")]
        at: Option<String>,

        /// Show which times can be restored, and write nothing
        #[arg(long, conflicts_with_all = ["dir", "at"])]
        list: bool,
    },

    /// Check every batch and index of a stopped broker's data. Exits with 1 if any is damaged
    Verify {
        /// The data directory, if not that of the settings
        dir: Option<PathBuf>,

        /// Set damaged batches aside, rebuild indexes, and say which offsets are gone
        #[arg(long)]
        repair: bool,
    },

    /// Fill an empty data directory from a stopped one-node Apache Kafka in KRaft mode. Kafka's files are left untouched
    Import {
        /// The data directory, if not that of the settings
        dir: Option<PathBuf>,

        /// Each directory of Kafka's log.dirs, and its metadata.log.dir (repeatable, or separated by commas)
        #[arg(long, value_name = "KAFKA_LOG_DIR", required = true, value_delimiter = ',')]
        from: Vec<PathBuf>,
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
        controller: ControllerAddress,
    },

    /// Print a script that completes kbroker's arguments in a shell
    Completions { shell: clap_complete::Shell },
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let log_format = arguments.log_format;
    let loggers = logging::init(log_format);

    let Err(error) = run_command(arguments, loggers) else { return ExitCode::SUCCESS };
    if log_format == LogFormat::Json && tracing::enabled!(tracing::Level::ERROR) {
        tracing::error!("{error}");
    } else {
        eprintln!("kbroker: {error}");
    }
    ExitCode::FAILURE
}

fn run_command(arguments: Arguments, loggers: Loggers) -> CliResult {
    let config = Config {
        file: arguments.config,
        environment: std::env::vars_os().collect(),
        overrides: arguments.overrides,
        temp_dir: None,
    };
    if arguments.check {
        return check_settings(&config);
    }
    match arguments.command {
        Some(Command::Health { live }) => health::run(&config, live),
        Some(Command::Cluster(command)) => cluster::run(&config, command),
        Some(Command::Mirror(command)) => mirror::run(&config, command),
        Some(Command::Backup(command)) => backup::run(&config, command),
        Some(Command::Restore { list: true, .. }) => restore::list(&config),
        Some(Command::Restore { dir, at, .. }) => restore::run(&config, dir, at),
        Some(Command::Verify { dir, repair }) => verify::run(&config, dir, repair),
        Some(Command::Import { dir, from }) => import::run(&config, &from, dir),
        Some(Command::Export { dir, to, controller }) => export::run(&config, dir, &to, controller),
        Some(Command::Completions { shell }) => print_completions(shell),
        None => serve::run(&config, loggers),
    }
}

fn print_completions(shell: clap_complete::Shell) -> CliResult {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "kbroker", &mut script);
    print(&script)
}

/// Serves `--check`: loads the settings and the files that they name, and prints the settings in effect.
fn check_settings(config: &Config) -> CliResult {
    let settings = config.load()?;
    SecurityByListener::load(&settings.security)?;
    if let Some(mirror_settings) = &settings.mirror {
        connect_options(mirror_settings)?;
    }
    if let Some(replication) = &settings.replication {
        Etcd::new(replication)?;
        replication.inter_broker.tls.as_ref().map(verifying_tls_config).transpose()?;
    }
    settings.remote.as_ref().map(Store::open).transpose()?;
    print(settings.to_toml().as_bytes())
}

/// Writes to stdout. A reader that closes the pipe early, as `head` does, causes no error.
fn print(text: &[u8]) -> CliResult {
    match stdout().write_all(text) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Escapes whatever a terminal would not simply show, for text that came over the network.
fn printable(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        if character == ' ' || character.is_ascii_graphic() {
            escaped.push(character);
        } else {
            escaped.extend(character.escape_debug());
        }
    }
    escaped
}

/// Creates a bar that counts bytes. It is drawn only if stderr is a terminal.
fn progress_bar(total_bytes: u64) -> CliResult<ProgressBar> {
    let style = ProgressStyle::with_template("{wide_bar} {bytes} of {total_bytes}, {eta} left")?;
    Ok(ProgressBar::new(total_bytes).with_style(style))
}
