//! Log levels under Kafka's names for them. As in Kafka, a change lasts until the broker stops.
//!
//! The logger `kbroker.log` is the module `kbroker::log` with all inside it.

use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::{Registry, reload};

use crate::metadata::Edits;
use crate::protocol::Str;
use crate::settings::{Described, Edit};

const ROOT: &str = "root";
const MODULES: [&str; 17] = [
    "kbroker",
    "kbroker.api",
    "kbroker.broker",
    "kbroker.cli",
    "kbroker.coordinator",
    "kbroker.disk",
    "kbroker.fetch",
    "kbroker.groups",
    "kbroker.http",
    "kbroker.log",
    "kbroker.metadata",
    "kbroker.mirror",
    "kbroker.security",
    "kbroker.server",
    "kbroker.service",
    "kbroker.topics",
    "kbroker.transactions",
];
/// What ends the broker is printed past the log, so FATAL lets nothing through.
const LEVELS: [(&str, LevelFilter); 7] = [
    ("DEBUG", LevelFilter::DEBUG),
    ("ERROR", LevelFilter::ERROR),
    ("FATAL", LevelFilter::OFF),
    ("INFO", LevelFilter::INFO),
    ("OFF", LevelFilter::OFF),
    ("TRACE", LevelFilter::TRACE),
    ("WARN", LevelFilter::WARN),
];

/// Those that Kafka's tools print are in its words.
#[derive(Debug, thiserror::Error)]
pub enum LoggerError {
    #[error("Logger {0:.200} does not exist!")]
    Unknown(String),
    #[error(
        "Cannot set the log level of {logger} to {level:.200} as it is not a supported log level. Valid log levels are {}",
        LEVELS.map(|(name, _)| name).join(", ")
    )]
    Level { logger: String, level: String },
    #[error("Removing the log level of the root logger is not allowed")]
    RootUnset,
    #[error("A log level can only be set or deleted, and only by IncrementalAlterConfigs.")]
    Operation,
    #[error("The program that embeds this broker decides what is logged.")]
    Embedded,
}

/// The default is for an embedded broker, which has none.
#[derive(Default)]
pub struct Loggers(Option<reload::Handle<Targets, Registry>>);

impl Loggers {
    pub fn new(filter: reload::Handle<Targets, Registry>) -> Self {
        Self(Some(filter))
    }

    pub fn describe(&self) -> Vec<Described> {
        let Some(filter) = self.0.as_ref().and_then(reload::Handle::clone_current) else { return Vec::new() };
        let describe = |logger| {
            let target = target(logger);
            let nearest = filter.iter().filter(|(set, _)| target.starts_with(set)).max_by_key(|(set, _)| set.len());
            let level = nearest.map(|(_, level)| level).or(filter.default_level()).unwrap_or(LevelFilter::OFF);
            LEVELS.iter().find(|(_, known)| *known == level).map(|(name, _)| Described::logger(logger, name))
        };
        MODULES.into_iter().chain([ROOT]).filter_map(describe).collect()
    }

    /// All or nothing.
    pub fn configure(&self, edits: &Edits) -> Result<(), LoggerError> {
        let handle = self.0.as_ref().ok_or(LoggerError::Embedded)?;
        if edits.resets_others {
            return Err(LoggerError::Operation);
        }
        let check = |(logger, edit): &(Str, Edit)| Ok((target(logger), wanted_level(logger, edit)?));
        let wanted: Vec<_> = edits.by_name.iter().map(check).collect::<Result<_, LoggerError>>()?;
        if edits.dry_run {
            return Ok(());
        }
        for (target, level) in wanted {
            handle.modify(|filter| *filter = with_level(filter, &target, level)).or(Err(LoggerError::Embedded))?;
            match level {
                Some(level) => tracing::warn!("the log level of {target} is now {level}"),
                None => tracing::warn!("{target} has no log level of its own any more"),
            }
        }
        Ok(())
    }
}

fn target(logger: &str) -> String {
    logger.replace('.', "::")
}

fn wanted_level(logger: &str, edit: &Edit) -> Result<Option<LevelFilter>, LoggerError> {
    match edit {
        _ if logger != ROOT && !MODULES.contains(&logger) => Err(LoggerError::Unknown(logger.into())),
        Edit::Set(level) => match LEVELS.iter().find(|(name, _)| name == level) {
            Some((_, level)) => Ok(Some(*level)),
            None => Err(LoggerError::Level { logger: logger.into(), level: level.clone() }),
        },
        Edit::Unset if logger == ROOT => Err(LoggerError::RootUnset),
        Edit::Unset => Ok(None),
        Edit::Append(_) | Edit::Subtract(_) => Err(LoggerError::Operation),
    }
}

fn with_level(filter: &Targets, target: &str, level: Option<LevelFilter>) -> Targets {
    let others: Targets = filter.iter().filter(|(set, _)| *set != target).collect();
    let default = if target == ROOT { level } else { filter.default_level() };
    let own = level.filter(|_| target != ROOT).map(|level| (target, level));
    others.with_targets(own).with_default(default.unwrap_or(LevelFilter::OFF))
}
