//! The `kbroker` program as a child process.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Child, ChildStderr, Command, ExitStatus, Output, Stdio};
use std::sync::mpsc::{Receiver, channel};

use rustix::process::{Pid, Signal, kill_process};

use super::{Client, TIMEOUT};

/// Returns a command that runs `kbroker` in `dir`, with each `name=value` of `overrides` as an `--override`.
///
/// The broker listens on a free port unless `overrides` sets `listeners`. It inherits no variable that configures it.
pub fn kbroker_command(dir: &Path, overrides: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_kbroker"));
    command.current_dir(dir).env_remove("RUST_LOG").env_remove("CLUSTER_ID");
    for (name, _) in std::env::vars_os() {
        if ["KAFKA_", "AWS_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            command.env_remove(name);
        }
    }

    let has_listeners = overrides.iter().any(|setting| setting.starts_with("listeners="));
    if !has_listeners {
        command.args(["--override", "listeners=PLAINTEXT://127.0.0.1:0"]);
    }
    for setting in overrides {
        command.args(["--override", setting]);
    }
    command
}

/// Runs a command that must exit with code 1 after one line on standard error, and returns the line.
#[track_caller]
pub fn failure_message(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(1), "{message}");
    assert_eq!(message.lines().count(), 1, "{message}");
    message
}

/// Runs `kbroker health` against the listener with this security protocol and address.
pub fn run_health_command(protocol: &str, address: SocketAddr, overrides: &[&str]) -> Output {
    let listeners = format!("listeners={protocol}://{address}");
    let overrides = [&[listeners.as_str()], overrides].concat();
    kbroker_command(&std::env::temp_dir(), &overrides).arg("health").output().unwrap()
}

/// A running `kbroker` program. Dropping it kills the process, as `kill -9` does.
pub struct BrokerProcess {
    child: Child,
    /// The log lines that the test has not read yet.
    log_lines: Receiver<String>,
    /// What the broker logged until it was ready.
    pub start_log: String,
    /// The address of each listening socket, in the order in which the broker logged them.
    pub addresses: Vec<SocketAddr>,
}

impl BrokerProcess {
    /// Starts a broker in `dir`, and waits until it is ready. The data directory is `dir/data` by default.
    pub fn start(dir: &Path, overrides: &[&str]) -> Self {
        Self::spawn(&mut kbroker_command(dir, overrides))
    }

    /// Runs a command that starts a broker, and waits until the broker is ready.
    pub fn spawn(command: &mut Command) -> Self {
        let mut process = Self::launch(command);
        process.start_log = process.read_log_until("Kafka Server started");
        for rest_of_log in process.start_log.split(" listens on ").skip(1) {
            let address = rest_of_log.split(' ').next().unwrap();
            process.addresses.push(address.parse().unwrap());
        }
        process
    }

    /// Runs a command that starts a broker, and does not wait. `start_log` and `addresses` stay empty.
    pub fn launch(command: &mut Command) -> Self {
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let log_lines = read_lines_in_background(child.stderr.take().unwrap());
        Self { child, log_lines, start_log: String::new(), addresses: Vec::new() }
    }

    /// Returns the unread log that has arrived so far.
    pub fn read_available_log(&self) -> String {
        self.log_lines.try_iter().map(|line| line + "\n").collect()
    }

    /// Returns the unread log up to the first line that contains `text`, and fails if no such line comes.
    pub fn read_log_until(&self, text: &str) -> String {
        let mut log = String::new();
        while !log.contains(text) {
            let Ok(line) = self.log_lines.recv_timeout(TIMEOUT) else { panic!("no {text:?} in:\n{log}") };
            log += &line;
            log.push('\n');
        }
        log
    }

    /// Returns the unread log up to the exit of the process.
    pub fn read_log_to_end(&self) -> String {
        let mut log = String::new();
        while let Ok(line) = self.log_lines.recv_timeout(TIMEOUT) {
            log += &line;
            log.push('\n');
        }
        log
    }

    /// Opens a new connection to the first listener.
    pub fn client(&self) -> Client {
        Client::connect(self.addresses[0])
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    /// Returns how the process has ended, or `None` while it runs.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    /// Sends a signal, and does not wait for its effect.
    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    /// Sends a signal, and waits for the process to exit.
    pub fn stop_with(mut self, signal: Signal) -> ExitStatus {
        self.signal(signal);
        self.child.wait().unwrap()
    }

    /// Kills the process as `kill -9` does, and waits until it is gone.
    pub fn kill(self) {
        drop(self);
    }
}

impl Drop for BrokerProcess {
    fn drop(&mut self) {
        // The process may have exited already, so errors are ignored.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Drains the pipe on another thread, so that the broker never blocks on a log that the test does not read.
fn read_lines_in_background(stderr: ChildStderr) -> Receiver<String> {
    let (sender, receiver) = channel();
    std::thread::spawn(move || {
        for line in BufReader::new(stderr).lines().map_while(Result::ok) {
            if sender.send(line).is_err() {
                break;
            }
        }
    });
    receiver
}
