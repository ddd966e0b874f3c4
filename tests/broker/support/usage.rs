//! What a process uses, as Linux reports it.

use std::fs;
use std::path::Path;
use std::process::Command;

use super::{Process, program};

impl Process {
    /// Under a soft and a hard limit on descriptors.
    pub fn with_descriptors(dir: &Path, (soft, hard): (usize, usize), overrides: &[&str]) -> Self {
        let (program, mut shell) = (program(dir, overrides), Command::new("/bin/sh"));
        shell.arg("-c").arg(format!("ulimit -S -n {soft} && ulimit -H -n {hard} && exec \"$0\" \"$@\""));
        Self::spawn(shell.arg(program.get_program()).args(program.get_args()).current_dir(dir).env_clear())
    }

    fn status_kib(&self, name: &str) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        status.split(name).nth(1).unwrap().split_whitespace().nth(1).unwrap().parse().unwrap()
    }

    pub fn anonymous_kib(&self) -> usize {
        self.status_kib("RssAnon")
    }

    /// The kernel keeps the peak only of all resident memory. What files back of it is the program, which stays.
    #[track_caller]
    pub fn assert_peak_below(&self, mib: usize) {
        let peak = (self.status_kib("VmHWM") - self.status_kib("RssFile")) / 1024;
        println!("anonymous memory peaked at {peak} MiB");
        assert!(peak < mib, "anonymous memory peaked at {peak} MiB");
    }

    /// What each descriptor stands for.
    pub fn descriptors(&self) -> Vec<String> {
        let entries = fs::read_dir(format!("/proc/{}/fd", self.id())).unwrap().flatten();
        entries.filter_map(|entry| Some(fs::read_link(entry.path()).ok()?.display().to_string())).collect()
    }

    /// Each is answered before the next connects, so that none waits for a place in the listener's queue.
    pub fn clients(&self, count: usize) -> Vec<super::Client> {
        let connect = |_| {
            let mut client = self.client();
            client.call(0, &kafka_protocol::messages::ApiVersionsRequest::default());
            client
        };
        (0..count).map(connect).collect()
    }
}
