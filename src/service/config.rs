//! Collects the sources of a broker's settings, and loads the settings from them.

use std::ffi::OsString;
use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;

use tempfile::TempDir;

use super::Error;
use crate::disk::Disk;
use crate::settings::{Settings, Sources};
use crate::topics::check_declared;

/// Where a broker's settings come from. Without any, the broker serves `localhost:9092` and keeps its data in `./data`.
#[derive(Clone, Default)]
#[must_use]
pub struct Config {
    pub(crate) file: Option<PathBuf>,
    /// Only the `kbroker` program fills this, since an embedded broker takes no settings from the variables of its host
    /// process. A reference such as `${env:NAME}` still reads one.
    pub(crate) environment: Vec<(OsString, OsString)>,
    /// Each override has the form `name=value`.
    pub(crate) overrides: Vec<String>,
    /// A temporary data directory, which is removed with the last `Config` or `Broker` that holds it.
    pub(crate) temp_dir: Option<Arc<TempDir>>,
}

impl Config {
    /// Returns a configuration in which every setting has its default.
    pub fn new() -> Self {
        Self::default()
    }

    /// Returns the configuration of a broker on a free port of 127.0.0.1, with its data in a new temporary directory.
    ///
    /// The directory is removed once this configuration and the brokers started from it are dropped. A broker can
    /// therefore be stopped and started again on its data, and brokers that run side by side each need their own call.
    pub fn temporary() -> Result<Self, Error> {
        let dir = TempDir::with_prefix("kbroker-")
            .map_err(|error| Error::new(format!("cannot make a temporary directory: {error}")))?;
        let config = Self { temp_dir: Some(Arc::new(dir)), ..Self::new() };
        Ok(config.set("listeners", "PLAINTEXT://127.0.0.1:0"))
    }

    /// Reads settings from a TOML file or a Kafka `server.properties`.
    pub fn file(self, path: impl Into<PathBuf>) -> Self {
        Self { file: Some(path.into()), ..self }
    }

    /// Gives a setting by Kafka's name, with its value spelled as in `server.properties`. It wins over the file.
    pub fn set(mut self, name: &str, value: impl Display) -> Self {
        self.overrides.push(format!("{name}={value}"));
        self
    }

    /// Loads and validates the settings, and logs the notices about them as warnings.
    pub(crate) fn load(&self) -> Result<Settings, Error> {
        let settings = self.load_quietly()?;
        for notice in settings.notices() {
            tracing::warn!("{notice}");
        }
        Ok(settings)
    }

    /// Loads and validates the settings, and logs nothing.
    pub(crate) fn load_quietly(&self) -> Result<Settings, Error> {
        let mut file = None;
        if let Some(path) = &self.file {
            let content = Disk::default().read(path).map_err(Error::new)?;
            file = Some((path.display().to_string(), content));
        }

        // The temporary directory comes first, so that the caller's own `log.dirs` wins over it.
        let mut overrides = Vec::new();
        if let Some(dir) = &self.temp_dir {
            overrides.push(format!("log.dirs={}", dir.path().display()));
        }
        overrides.extend_from_slice(&self.overrides);

        let sources = Sources { file, environment: self.environment.clone(), overrides };
        let settings = Settings::load(&sources).map_err(Error::new)?;
        check_declared(&settings.declared_topics).map_err(Error::new)?;
        Ok(settings)
    }
}
