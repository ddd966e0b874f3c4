//! Sets up the program's log, which goes to stderr.

use std::io::{IsTerminal, stderr};

use tracing_subscriber::filter::{LevelFilter, ParseError, Targets};
use tracing_subscriber::prelude::*;
use tracing_subscriber::{fmt, reload};

use crate::broker::Loggers;

/// The target of the line that says that the broker is ready. Scripts wait for the line, so no log level hides it.
pub(super) const READY_TARGET: &str = "ready";

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum LogFormat {
    Text,
    /// One object a line
    Json,
}

/// Installs the global subscriber, and returns the handle with which log levels are changed at run time.
pub(super) fn init(format: LogFormat) -> Loggers {
    let requested = filter_from_environment();
    let filter = match &requested {
        Ok(Some(filter)) => filter.clone(),
        Ok(None) | Err(_) => Targets::new().with_default(LevelFilter::INFO),
    };
    let (filter, handle) = reload::Layer::new(filter.with_target(READY_TARGET, LevelFilter::INFO));

    let use_colour = stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let output = match format {
        LogFormat::Text => fmt::layer().with_writer(stderr).with_ansi(use_colour).with_target(false).boxed(),
        LogFormat::Json => fmt::layer().with_writer(stderr).json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(filter).with(output).init();

    // The warning has to wait until there is a log to write it to.
    if let Err(error) = requested {
        tracing::warn!("RUST_LOG has no effect: {error}");
    }
    Loggers::new(handle)
}

/// Parses `RUST_LOG`. Returns `None` if the variable is unset or empty.
fn filter_from_environment() -> Result<Option<Targets>, ParseError> {
    match std::env::var("RUST_LOG") {
        Ok(text) if !text.is_empty() => text.parse().map(Some),
        _ => Ok(None),
    }
}
