//! A real etcd with one member, on loopback and in a temporary directory.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Child, Command};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::{ReservedPort, copy_tree, wait_until};

/// Every version of etcd logs one of these once it accepts clients.
const SERVING_LINES: [&str; 3] =
    ["serving insecure client requests", "serving client requests", "serving client traffic"];

/// Dropping this kills the process.
pub struct Etcd {
    /// This is `None` while etcd is stopped.
    child: Option<Child>,
    dir: TempDir,
    client_port: ReservedPort,
    peer_port: ReservedPort,
    flags: Vec<String>,
}

impl Etcd {
    /// Starts the `etcd` on the `PATH` with further flags, and waits until it serves. With `--cert-file` it uses TLS.
    pub fn start(flags: &[&str]) -> Self {
        let mut etcd = Self {
            child: None,
            dir: tempfile::tempdir().unwrap(),
            client_port: ReservedPort::new(),
            peer_port: ReservedPort::new(),
            flags: flags.iter().map(|flag| flag.to_string()).collect(),
        };
        etcd.restart();
        etcd
    }

    pub fn address(&self) -> SocketAddr {
        self.client_port.address
    }

    pub fn url(&self) -> String {
        let uses_tls = self.flags.iter().any(|flag| flag.starts_with("--cert-file"));
        let scheme = if uses_tls { "https" } else { "http" };
        format!("{scheme}://{}", self.address())
    }

    /// Kills etcd if it runs, and waits until it is gone.
    pub fn stop(&mut self) {
        if let Some(mut child) = self.child.take() {
            // The process may have exited already, so errors are ignored.
            let _ = child.kill();
            let _ = child.wait();
        }
    }

    /// Stops etcd if it runs, and starts it with the same data and address.
    pub fn restart(&mut self) {
        self.stop();
        let log_path = self.dir.path().join("log");
        let spawned = self.command().stderr(File::create(&log_path).unwrap()).spawn();
        let child = self.child.insert(spawned.expect("this test needs etcd on the PATH; Debian has it in etcd-server"));

        wait_until("etcd serves clients", || {
            let has_exited = child.try_wait().unwrap().is_some();
            let log = fs::read_to_string(&log_path).unwrap();
            assert!(!has_exited, "etcd has exited:\n{log}");
            SERVING_LINES.iter().any(|line| log.contains(line))
        });
    }

    /// Starts etcd again without any of its data.
    pub fn restart_empty(&mut self) {
        self.stop();
        fs::remove_dir_all(self.data_dir()).unwrap();
        self.restart();
    }

    /// Sends a signal, such as `Signal::STOP`, and does not wait for its effect.
    pub fn signal(&self, signal: Signal) {
        let child = self.child.as_ref().expect("etcd is stopped");
        kill_process(Pid::from_child(child), signal).unwrap();
    }

    /// Copies etcd's data, for which etcd is stopped and started again.
    pub fn take_snapshot(&mut self) -> TempDir {
        self.stop();
        let snapshot = tempfile::tempdir().unwrap();
        copy_tree(&self.data_dir(), &snapshot.path().join("data"));
        self.restart();
        snapshot
    }

    /// Starts etcd again with the data of a snapshot.
    pub fn restore(&mut self, snapshot: &TempDir) {
        self.stop();
        fs::remove_dir_all(self.data_dir()).unwrap();
        copy_tree(&snapshot.path().join("data"), &self.data_dir());
        self.restart();
    }

    /// Runs `etcdctl` against this etcd, and fails unless it succeeds.
    #[track_caller]
    pub fn control(&self, arguments: &[&str]) {
        let output = Command::new("etcdctl").args(["--endpoints", &self.url()]).args(arguments).output();
        let output = output.expect("this test needs etcdctl on the PATH; Debian has it in etcd-client");
        assert!(output.status.success(), "etcdctl {arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
    }

    fn data_dir(&self) -> PathBuf {
        self.dir.path().join("data")
    }

    fn command(&self) -> Command {
        let peer_url = format!("http://{}", self.peer_port.address);
        let mut command = Command::new("etcd");
        for (name, _) in std::env::vars_os() {
            if name.to_string_lossy().starts_with("ETCD_") {
                command.env_remove(name);
            }
        }
        // Without this, etcd 3.4 refuses to run on Arm.
        if cfg!(target_arch = "aarch64") {
            command.env("ETCD_UNSUPPORTED_ARCH", "arm64");
        }

        command.args(["--name", "test", "--data-dir"]).arg(self.data_dir());
        command.args(["--listen-client-urls", &self.url(), "--advertise-client-urls", &self.url()]);
        command.args(["--listen-peer-urls", &peer_url, "--initial-advertise-peer-urls", &peer_url]);
        command.args(["--initial-cluster", &format!("test={peer_url}")]);
        // A single member has nobody to lose an election to, so short timeouts only make it start sooner.
        command.args(["--heartbeat-interval", "20", "--election-timeout", "100"]);
        // The default cost makes each login take a noticeable time on a busy machine.
        command.args(["--bcrypt-cost", "4"]);
        command.args(&self.flags);
        command
    }
}

impl Drop for Etcd {
    fn drop(&mut self) {
        self.stop();
    }
}
