//! The program's log, on stderr.

use std::io::{IsTerminal, stderr};

use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;
use tracing_subscriber::{fmt, reload};

use crate::broker::Loggers;

/// Of the line that scripts wait for, which no level holds back.
pub(super) const READY: &str = "ready";

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Format {
    Text,
    /// One object a line
    Json,
}

pub(super) fn start(format: Format) -> Loggers {
    let asked = std::env::var("RUST_LOG").ok().filter(|text| !text.is_empty()).map(|text| text.parse::<Targets>());
    let filter = asked.as_ref().and_then(|asked| asked.as_ref().ok()).cloned();
    let filter = filter.unwrap_or_else(|| Targets::new().with_default(LevelFilter::INFO));
    let (filter, handle) = reload::Layer::new(filter.with_target(READY, LevelFilter::INFO));
    let has_colour = stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|it| it.is_empty());
    let output = match format {
        Format::Text => fmt::layer().with_writer(stderr).with_ansi(has_colour).with_target(false).boxed(),
        Format::Json => fmt::layer().with_writer(stderr).json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(filter).with(output).init();
    if let Some(Err(error)) = asked {
        tracing::warn!("RUST_LOG has no effect: {error}");
    }
    Loggers::new(handle)
}
