//! A store in a directory, and the machines whose brokers use it.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Output};

use tempfile::TempDir;

use crate::support::*;

/// With this interval a broker backs up only at its start, on request and at its stop.
const NO_TIMED_BACKUPS: &str = "remote.backup.interval.ms=3600000";
pub const QUICK_BACKUPS: &str = "remote.backup.interval.ms=100";

pub struct DirectoryStore {
    parent: TempDir,
}

impl DirectoryStore {
    pub fn new() -> Self {
        let store = Self { parent: tempfile::tempdir().unwrap() };
        fs::create_dir(store.path("")).unwrap();
        store
    }

    /// Returns the setting that makes a broker use this store.
    pub fn setting(&self) -> String {
        format!("remote.storage.url=file://{}", self.root().display())
    }

    pub fn root(&self) -> PathBuf {
        self.parent.path().join("store")
    }

    pub fn path(&self, key: &str) -> PathBuf {
        self.root().join(key)
    }

    /// Returns the keys of the objects under `dir`, in the order in which they were made.
    pub fn keys(&self, dir: &str) -> Vec<String> {
        // A directory that is not there, or that the broker removes meanwhile, has no objects.
        let entries = fs::read_dir(self.path(dir)).into_iter().flatten().map_while(Result::ok);
        let mut keys = Vec::new();
        for entry in entries {
            let key = format!("{dir}/{}", entry.file_name().to_str().unwrap());
            match entry.file_type() {
                Ok(kind) if kind.is_file() => keys.push(key),
                _ => keys.extend(self.keys(&key)),
            }
        }
        keys.sort();
        keys
    }

    /// Makes every request fail, by putting a file in the place of the directory.
    pub fn take_down(&self) {
        fs::rename(self.root(), self.parent.path().join("away")).unwrap();
        fs::write(self.root(), "").unwrap();
    }

    pub fn bring_up(&self) {
        fs::remove_file(self.root()).unwrap();
        fs::rename(self.parent.path().join("away"), self.root()).unwrap();
    }

    /// Returns a machine with an empty disk, whose broker uses this store and has these further settings.
    pub fn machine(&self, settings: &[&str]) -> Machine {
        Machine::new(&[&[self.setting().as_str()], settings].concat())
    }
}

/// A disk, fixed ports and settings, with which a test runs a broker and the commands.
pub struct Machine {
    pub dir: TempDir,
    pub port: ReservedPort,
    http_port: ReservedPort,
    settings: Vec<String>,
}

impl Machine {
    pub fn new(settings: &[&str]) -> Self {
        let mut machine = Self {
            dir: tempfile::tempdir().unwrap(),
            port: ReservedPort::new(),
            http_port: ReservedPort::new(),
            settings: Vec::new(),
        };
        machine.set(&format!("listeners=PLAINTEXT://{}", machine.port.address));
        machine.set(&format!("http.listener={}", machine.http_port.address));
        machine.set(NO_TIMED_BACKUPS);
        for setting in settings {
            machine.set(setting);
        }
        machine
    }

    /// Adds or replaces a setting, given as `name=value`.
    pub fn set(&mut self, setting: &str) {
        self.unset(setting.split_once('=').unwrap().0);
        self.settings.push(setting.to_owned());
    }

    pub fn unset(&mut self, name: &str) {
        self.settings.retain(|setting| setting.split_once('=').unwrap().0 != name);
    }

    /// Returns the path of `name` in the data directory.
    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join("data").join(name)
    }

    pub fn http(&self) -> HttpClient {
        HttpClient::new(self.http_port.address)
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let settings: Vec<_> = self.settings.iter().map(String::as_str).collect();
        let mut command = kbroker_command(self.dir.path(), &settings);
        command.args(arguments);
        command
    }

    pub fn start(&self) -> BrokerProcess {
        BrokerProcess::spawn(&mut self.command(&[]))
    }

    /// Runs a command that must succeed, and returns all that it has printed.
    #[track_caller]
    pub fn run(&self, arguments: &[&str]) -> String {
        self.run_expecting(0, arguments)
    }

    /// Runs a command that must exit with 1, and returns all that it has printed.
    #[track_caller]
    pub fn fail(&self, arguments: &[&str]) -> String {
        self.run_expecting(1, arguments)
    }

    #[track_caller]
    fn run_expecting(&self, exit_code: i32, arguments: &[&str]) -> String {
        let Output { status, stdout, stderr } = self.command(arguments).output().unwrap();
        let text = String::from_utf8([stdout, stderr].concat()).unwrap();
        assert_eq!(status.code(), Some(exit_code), "{arguments:?}: {text}");
        text
    }

    /// Starts a broker that must refuse to run, and returns its log.
    #[track_caller]
    pub fn expect_refused(&self) -> String {
        let mut broker = BrokerProcess::launch(&mut self.command(&[]));
        assert_eq!(wait_for("the broker has exited", || broker.exit_status()).code(), Some(1));
        broker.read_log_to_end()
    }

    /// Has the running broker back up, and returns the time of the newest restore point.
    #[track_caller]
    pub fn back_up(&self) -> String {
        self.run(&["backup", "now"]);
        let listing = self.run(&["restore", "--list"]);
        let last_range = listing.lines().rfind(|line| line.starts_with(|first: char| first.is_ascii_digit()));
        last_range.unwrap().split_whitespace().nth(1).unwrap().to_owned()
    }

    /// Restores the newest point, which must cause no warning, checks the directory, and starts a broker on it.
    #[track_caller]
    pub fn restore_and_start(&self) -> BrokerProcess {
        let report = self.run(&["restore"]);
        assert_not_contains(&report, "WARN");
        assert_not_contains(&report, "ERROR");
        assert_contains(&self.run(&["verify"]), "all sound");

        let broker = self.start();
        assert_not_contains(&broker.start_log, "not clean");
        broker
    }
}
