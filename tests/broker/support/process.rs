//! The `kbroker` program as a child process.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{Receiver, channel};

use rustix::process::{Pid, Signal, kill_process};

use super::{Client, PATIENCE};

pub struct Process {
    child: Child,
    lines: Receiver<String>,
    /// What it logged until it was ready.
    pub start_log: String,
    /// Of each socket, in order.
    pub addresses: Vec<SocketAddr>,
}

/// Runs in `dir`, on a free port unless the overrides say otherwise.
pub fn program(dir: &Path, overrides: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_kbroker"));
    command.current_dir(dir).env_remove("RUST_LOG").env_remove("CLUSTER_ID");
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("KAFKA_")) {
        command.env_remove(name);
    }
    let default = ["listeners=PLAINTEXT://127.0.0.1:0"];
    let default = default.iter().filter(|_| !overrides.iter().any(|given| given.starts_with("listeners=")));
    command.args(default.chain(overrides).flat_map(|setting| ["--override", setting]));
    command
}

/// The one line that a failed start prints.
pub fn complaint(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert_eq!((output.status.code(), said.lines().count()), (Some(1), 1), "{said}");
    said
}

impl Process {
    pub fn start(dir: &Path, overrides: &[&str]) -> Self {
        Self::spawn(&mut program(dir, overrides))
    }

    pub fn spawn(command: &mut Command) -> Self {
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let (output, (sender, lines)) = (BufReader::new(child.stderr.take().unwrap()), channel());
        std::thread::spawn(move || output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
        let mut process = Self { child, lines, start_log: String::new(), addresses: Vec::new() };
        process.start_log = process.log_until("Kafka Server started");
        let sockets = process.start_log.split(" listens on ").skip(1);
        process.addresses = sockets.map(|rest| rest.split(' ').next().unwrap().parse().unwrap()).collect();
        process
    }

    /// What it logs from now on, up to a line with this text.
    pub fn log_until(&self, text: &str) -> String {
        let mut log = String::new();
        while !log.contains(text) {
            log += &self.lines.recv_timeout(PATIENCE).unwrap_or_else(|_| panic!("no {text:?} in:\n{log}"));
            log.push('\n');
        }
        log
    }

    /// What it logs from now on, up to its exit.
    pub fn rest_of_log(&self) -> String {
        std::iter::from_fn(|| self.lines.recv_timeout(PATIENCE).ok()).map(|line| line + "\n").collect()
    }

    pub fn client(&self) -> Client {
        Client::connect(self.addresses[0])
    }

    pub fn id(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.id(), signal).unwrap();
    }

    pub fn end(mut self, signal: Signal) -> ExitStatus {
        self.signal(signal);
        self.child.wait().unwrap()
    }
}

/// As by `kill -9`.
impl Drop for Process {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}
