//! A broker that runs inside the test's process.

use std::fmt::Display;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use kbroker::{Broker, Config};

use super::{Client, HttpClient};

/// A broker inside the test's process, on a free port and with a data directory of its own.
pub struct EmbeddedBroker {
    /// The running broker. It is `None` only during a restart.
    broker: Option<Broker>,
    config: Config,
    data_dir: PathBuf,
}

impl EmbeddedBroker {
    /// Starts a broker with these settings on top of the defaults.
    pub fn start(settings: &[(&str, &str)]) -> Self {
        let mut config = Config::temporary().unwrap();
        for (name, value) in settings {
            config = config.set(name, value);
        }
        Self::from_config(config)
    }

    /// Starts a broker with exactly this configuration.
    pub fn from_config(config: Config) -> Self {
        let broker = Broker::start(&config).unwrap();
        Self { data_dir: broker.data_dir().into(), broker: Some(broker), config }
    }

    /// Returns the address of the first listener.
    pub fn address(&self) -> SocketAddr {
        self.broker.as_ref().unwrap().address()
    }

    /// Opens a new connection.
    pub fn client(&self) -> Client {
        Client::connect(self.address())
    }

    /// Returns a client of the HTTP listener, which the settings must have enabled.
    pub fn http(&self) -> HttpClient {
        HttpClient::new(self.broker.as_ref().unwrap().http_address().unwrap())
    }

    /// Returns a librdkafka configuration that points at this broker and has these settings.
    pub fn librdkafka_config(&self, settings: &[(&str, &str)]) -> rdkafka::ClientConfig {
        let mut config = rdkafka::ClientConfig::new();
        config.set("bootstrap.servers", self.address().to_string());
        for (name, value) in settings {
            config.set(*name, *value);
        }
        config
    }

    /// Returns the path of `name` inside the data directory.
    pub fn path(&self, name: &str) -> PathBuf {
        self.data_dir.join(name)
    }

    /// Changes a setting for every later start. The running broker is not affected.
    pub fn set_for_restart(&mut self, name: &str, value: impl Display) {
        self.config = self.config.clone().set(name, value);
    }

    /// Stops the broker cleanly and starts it again.
    pub fn restart(&mut self) {
        self.restart_with(|_| {});
    }

    /// Stops the broker cleanly, calls `while_stopped` with the data directory, and starts the broker again.
    pub fn restart_with(&mut self, while_stopped: impl FnOnce(&Path)) {
        self.broker.take().unwrap().stop().unwrap();
        while_stopped(&self.data_dir);
        self.broker = Some(Broker::start(&self.config).unwrap());
    }
}
