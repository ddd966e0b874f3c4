//! Log levels under Kafka's names for them. As in Kafka, a change lasts until the broker stops.
//!
//! The logger `kbroker.log` is the module `kbroker::log` with all inside it.

use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::{Registry, reload};

use crate::metadata::Edits;
use crate::settings::{DescribedSetting, Edit};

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
/// Kafka's levels. An error that ends the broker is printed directly and not logged, so FATAL lets nothing through.
const LEVELS: [(&str, LevelFilter); 7] = [
    ("DEBUG", LevelFilter::DEBUG),
    ("ERROR", LevelFilter::ERROR),
    ("FATAL", LevelFilter::OFF),
    ("INFO", LevelFilter::INFO),
    ("OFF", LevelFilter::OFF),
    ("TRACE", LevelFilter::TRACE),
    ("WARN", LevelFilter::WARN),
];

/// The errors that Kafka also has are in Kafka's words, since its tools print them.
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

/// Changes the filter of the process's log. The default is for an embedded broker, which has no filter to change.
#[derive(Clone, Default)]
pub struct Loggers(Option<reload::Handle<Targets, Registry>>);

impl Loggers {
    pub fn new(filter: reload::Handle<Targets, Registry>) -> Self {
        Self(Some(filter))
    }

    /// Returns each logger with the level that is in force for it.
    pub fn describe(&self) -> Vec<DescribedSetting> {
        let Some(filter) = self.0.as_ref().and_then(reload::Handle::clone_current) else { return Vec::new() };
        let describe = |logger| {
            let level = effective_level(&filter, &target(logger));
            let (name, _) = LEVELS.iter().find(|(_, known)| *known == level)?;
            Some(DescribedSetting::logger(logger, name))
        };
        MODULES.into_iter().chain([ROOT]).filter_map(describe).collect()
    }

    /// Makes all of the edits, or none if one is invalid.
    pub fn configure(&self, edits: &Edits) -> Result<(), LoggerError> {
        let handle = self.0.as_ref().ok_or(LoggerError::Embedded)?;
        if edits.resets_others {
            return Err(LoggerError::Operation);
        }
        let mut changes = Vec::new();
        for (logger, edit) in &edits.by_name {
            changes.push((target(logger), wanted_level(logger, edit)?));
        }
        if edits.dry_run {
            return Ok(());
        }

        for (target, level) in changes {
            handle.modify(|filter| *filter = with_level(filter, &target, level)).map_err(|_| LoggerError::Embedded)?;
            match level {
                Some(level) => tracing::warn!("the log level of {target} is now {level}"),
                None => tracing::warn!("{target} has no log level of its own any more"),
            }
        }
        Ok(())
    }
}

/// Returns the level of the nearest enclosing target that has one, or else the root's.
fn effective_level(filter: &Targets, target: &str) -> LevelFilter {
    let enclosing = filter.iter().filter(|(other, _)| target.starts_with(other));
    match enclosing.max_by_key(|(other, _)| other.len()) {
        Some((_, level)) => level,
        None => filter.default_level().unwrap_or(LevelFilter::OFF),
    }
}

/// Returns the `tracing` target of a logger.
fn target(logger: &str) -> String {
    logger.replace('.', "::")
}

/// Returns the level that an edit gives the logger, or `None` if the logger is to inherit its level.
fn wanted_level(logger: &str, edit: &Edit) -> Result<Option<LevelFilter>, LoggerError> {
    if logger != ROOT && !MODULES.contains(&logger) {
        return Err(LoggerError::Unknown(logger.into()));
    }
    match edit {
        Edit::Set(level) => match LEVELS.iter().find(|(name, _)| name == level) {
            Some((_, level)) => Ok(Some(*level)),
            None => Err(LoggerError::Level { logger: logger.into(), level: level.clone() }),
        },
        Edit::Unset if logger == ROOT => Err(LoggerError::RootUnset),
        Edit::Unset => Ok(None),
        Edit::Append(_) | Edit::Subtract(_) => Err(LoggerError::Operation),
    }
}

/// Returns the filter with this level for the target, or with `None` without a level of the target's own.
fn with_level(filter: &Targets, target: &str, level: Option<LevelFilter>) -> Targets {
    let others: Targets = filter.iter().filter(|(other, _)| *other != target).collect();
    let root_level = filter.default_level().unwrap_or(LevelFilter::OFF);
    match level {
        Some(level) if target == ROOT => others.with_default(level),
        Some(level) => others.with_target(target, level).with_default(root_level),
        None => others.with_default(root_level),
    }
}
