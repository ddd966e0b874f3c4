//! The memory and file descriptors that a broker process uses, as Linux reports them.

use std::fs;
use std::path::Path;
use std::process::Command;

use kafka_protocol::messages::ApiVersionsRequest;

use super::{BrokerProcess, Client, kbroker_command};

impl BrokerProcess {
    /// Starts a broker under a soft and a hard limit on open file descriptors.
    pub fn start_with_descriptor_limits(dir: &Path, soft: usize, hard: usize, overrides: &[&str]) -> Self {
        let kbroker = kbroker_command(dir, overrides);
        let mut shell = Command::new("/bin/sh");
        shell.arg("-c").arg(format!("ulimit -S -n {soft} && ulimit -H -n {hard} && exec \"$0\" \"$@\""));
        shell.arg(kbroker.get_program()).args(kbroker.get_args());
        Self::spawn(shell.current_dir(dir).env_clear())
    }

    /// Returns a field of `/proc/PID/status`, whose lines look like `RssAnon:    1234 kB`.
    fn status_kib(&self, field: &str) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let (_, after_field) = status.split_once(field).unwrap();
        after_field.split_whitespace().nth(1).unwrap().parse().unwrap()
    }

    /// Returns the resident memory that no file backs.
    pub fn anonymous_memory_kib(&self) -> usize {
        self.status_kib("RssAnon")
    }

    /// Fails if anonymous memory has ever reached `limit_mib`.
    ///
    /// The kernel records only the peak of all resident memory. The part that files back is the program's code, which
    /// stays resident, so its current size is subtracted.
    #[track_caller]
    pub fn assert_peak_memory_below_mib(&self, limit_mib: usize) {
        let peak_mib = (self.status_kib("VmHWM") - self.status_kib("RssFile")) / 1024;
        println!("anonymous memory peaked at {peak_mib} MiB");
        assert!(peak_mib < limit_mib, "anonymous memory peaked at {peak_mib} MiB");
    }

    /// Returns the path, socket or pipe that each open descriptor refers to.
    pub fn open_descriptors(&self) -> Vec<String> {
        // A descriptor may close while the directory is being read.
        let entries = fs::read_dir(format!("/proc/{}/fd", self.pid())).unwrap().filter_map(Result::ok);
        let targets = entries.filter_map(|entry| fs::read_link(entry.path()).ok());
        targets.map(|target| target.display().to_string()).collect()
    }

    /// Opens `count` connections. Each gets a response before the next connects, so the listen backlog never fills.
    pub fn clients(&self, count: usize) -> Vec<Client> {
        let mut clients = Vec::new();
        for _ in 0..count {
            let mut client = self.client();
            client.call(0, &ApiVersionsRequest::default());
            clients.push(client);
        }
        clients
    }
}
