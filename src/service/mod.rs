//! The library's public API: a broker that runs on threads of its own, from start to stop.

mod config;
mod replica_set;
mod run;
#[cfg(test)]
mod tests;

use std::fmt::Display;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

pub use config::Config;
use tempfile::TempDir;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::blocking::PANIC_CAUSE;
use crate::broker::Loggers;
use crate::disk::Disk;

/// Why a broker did not start, or did not stop cleanly. It displays as one sentence for the person who runs the broker.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Error {
    /// Keeps only the message of an error, so that no internal type becomes a part of the public API.
    fn new(message: impl Display) -> Self {
        Self(message.to_string())
    }
}

/// The requests that other threads can send to a running broker.
#[derive(Debug, Default)]
pub(crate) struct ControlSignals {
    /// Cancelling this token makes the broker stop cleanly.
    pub stop: CancellationToken,
    /// A notification makes the broker read its certificates and password files again.
    pub reload: Notify,
}

/// What the broker's thread reports once it serves clients.
#[derive(Debug)]
struct StartupInfo {
    address: SocketAddr,
    http_address: Option<SocketAddr>,
    data_dir: PathBuf,
}

/// A running broker. Dropping it stops it.
#[derive(Debug)]
pub struct Broker {
    info: StartupInfo,
    signals: Arc<ControlSignals>,
    /// The thread that runs the broker, until it has been joined.
    thread: Option<JoinHandle<Result<(), Error>>>,
    /// This keeps a temporary data directory from being removed while the broker runs.
    _temp_dir: Option<Arc<TempDir>>,
}

impl Broker {
    /// Starts a broker, and returns when its data is recovered and it serves clients. Async code may call this too.
    pub fn start(config: &Config) -> Result<Self, Error> {
        Self::start_on_disk(config, Loggers::default(), Disk::default())
    }

    fn start_on_disk(config: &Config, loggers: Loggers, disk: Disk) -> Result<Self, Error> {
        Self::start_with_signals(config, loggers, disk, Arc::default())?
            .ok_or_else(|| Error::new("the broker ended while starting"))
    }

    /// Starts a broker whose log levels can be changed at run time through `loggers`. Returns `None` if `signals` asked
    /// for a stop while the node was waiting to join its replica set.
    pub(crate) fn start_with_signals(
        config: &Config,
        loggers: Loggers,
        disk: Disk,
        signals: Arc<ControlSignals>,
    ) -> Result<Option<Self>, Error> {
        let settings = config.load()?;
        let (info_sender, info_receiver) = mpsc::channel();

        let thread_signals = signals.clone();
        let thread = std::thread::Builder::new()
            .name("broker".into())
            .spawn(move || run::run(settings, loggers, &disk, &thread_signals, &info_sender))
            .map_err(Error::new)?;

        let Ok(info) = info_receiver.recv() else {
            // The thread ended before it served clients, and its result says why.
            join(thread)?;
            return Ok(None);
        };
        Ok(Some(Self { info, signals, thread: Some(thread), _temp_dir: config.temp_dir.clone() }))
    }

    /// Returns the address of the first listener. If the settings asked for port 0, this has the port that was chosen.
    pub fn address(&self) -> SocketAddr {
        self.info.address
    }

    /// Returns the address that serves health, metrics and the console, if `http.listener` is set.
    pub fn http_address(&self) -> Option<SocketAddr> {
        self.info.http_address
    }

    /// Returns the directory that holds the broker's data.
    pub fn data_dir(&self) -> &Path {
        &self.info.data_dir
    }

    /// Answers the requests that have arrived, syncs all data and unlocks the data directory.
    pub fn stop(self) -> Result<(), Error> {
        self.signals.stop.cancel();
        self.wait()
    }

    /// Blocks until the broker has stopped, either on request or after a failure.
    pub(crate) fn wait(mut self) -> Result<(), Error> {
        match self.thread.take() {
            Some(thread) => join(thread),
            None => Ok(()),
        }
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.signals.stop.cancel();
        if let Some(thread) = self.thread.take()
            && let Err(error) = join(thread)
        {
            tracing::error!("{error}");
        }
    }
}

fn join(thread: JoinHandle<Result<(), Error>>) -> Result<(), Error> {
    thread.join().unwrap_or_else(|_| Err(Error::new(PANIC_CAUSE)))
}
