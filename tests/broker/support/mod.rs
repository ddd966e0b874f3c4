//! Brokers to test against, and a client that speaks raw requests.

#[cfg(target_os = "linux")]
mod bombs;
mod client;
mod login;
mod process;
mod settings;
mod transactional;
#[cfg(target_os = "linux")]
mod usage;
mod web;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

#[cfg(target_os = "linux")]
pub use bombs::bombs;
pub use client::{Client, batch, text, values};
use kbroker::{Broker, Config};
pub use login::Scram;
pub use process::{Process, complaint, program};
pub use settings::Resource;
pub use transactional::{Transactional, read_committed};
pub use web::{HTTP, Web};

pub const PATIENCE: Duration = Duration::from_secs(30);

/// A broker inside the test's process, on a free port and a directory of its own.
pub struct Embedded {
    broker: Option<Broker>,
    config: Config,
    dir: PathBuf,
}

pub fn config(dir: &Path) -> Config {
    Config::new().set("listeners", "PLAINTEXT://127.0.0.1:0").set("log.dirs", dir.display())
}

impl Embedded {
    pub fn start(settings: &[(&str, &str)]) -> Self {
        Self::of(settings.iter().fold(Config::temporary().unwrap(), |config, (name, value)| config.set(name, value)))
    }

    pub fn of(config: Config) -> Self {
        let broker = Broker::start(&config).unwrap();
        Self { dir: broker.data_dir().into(), broker: Some(broker), config }
    }

    pub fn address(&self) -> std::net::SocketAddr {
        self.broker.as_ref().unwrap().address()
    }

    pub fn client(&self) -> Client {
        Client::connect(self.address())
    }

    pub fn web(&self) -> Web {
        Web::at(self.broker.as_ref().unwrap().http_address().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.join(name)
    }

    /// For the starts to come.
    pub fn set(&mut self, name: &str, value: impl std::fmt::Display) {
        self.config = self.config.clone().set(name, value);
    }

    /// Stops cleanly, lets the test work on the files, and starts again.
    pub fn restart(&mut self, meanwhile: impl FnOnce(&Path)) {
        self.broker.take().unwrap().stop().unwrap();
        meanwhile(&self.dir);
        self.broker = Some(Broker::start(&self.config).unwrap());
    }
}

/// Looks until there is something to see.
#[track_caller]
pub fn until<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(seen) = look() {
            return seen;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}
