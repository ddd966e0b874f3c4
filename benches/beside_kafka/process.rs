//! A process's CPU time and memory, as Linux reports them in /proc.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result};

/// The unit of CPU time in /proc, whatever the kernel's own tick.
pub const TICK: Duration = Duration::from_millis(10);

#[derive(Clone, Copy)]
pub struct Process(pub u32);

impl Process {
    /// User and system time of all threads, including those that have ended.
    pub fn cpu_time(self) -> Result<Duration> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.0)).context("the broker has exited")?;
        // The command's name may hold spaces. After it, utime and stime are the 12th and 13th fields.
        let (_, fields) = stat.rsplit_once(')').context("unexpected format of /proc/PID/stat")?;
        let ticks: Result<u32, _> = fields.split_whitespace().skip(11).take(2).map(str::parse::<u32>).sum();
        Ok(TICK * ticks?)
    }

    pub fn resident_bytes(self) -> Result<u64> {
        size_field(&self.status(), "VmRSS")
    }

    /// Resident memory that no file backs, which the kernel cannot simply drop.
    pub fn anonymous_bytes(self) -> Result<u64> {
        size_field(&self.status(), "RssAnon")
    }

    pub fn peak_resident_bytes(self) -> Result<u64> {
        size_field(&self.status(), "VmHWM")
    }

    /// What it has read from a disk, rather than from the page cache.
    pub fn disk_read_bytes(self) -> Result<u64> {
        Ok(field(&format!("/proc/{}/io", self.0), "read_bytes")?.parse()?)
    }

    /// Sleeps, and returns the CPU time used meanwhile.
    pub fn cpu_time_over(self, interval: Duration) -> Result<Duration> {
        let before = self.cpu_time()?;
        sleep(interval);
        Ok(self.cpu_time()? - before)
    }

    pub fn is_running(self) -> bool {
        field(&self.status(), "State").is_ok_and(|state| !state.starts_with(['Z', 'X']))
    }

    fn status(self) -> String {
        format!("/proc/{}/status", self.0)
    }
}

/// The value of the first `name: value` line of a file in /proc.
pub fn field(path: &str, name: &str) -> Result<String> {
    let text = fs::read_to_string(path).with_context(|| format!("cannot read {path}"))?;
    let line = text.lines().filter_map(|line| line.split_once(':')).find(|(key, _)| key.trim() == name);
    Ok(line.with_context(|| format!("{path} has no {name}"))?.1.trim().to_owned())
}

/// A [`field`] that is given in kB, in bytes.
pub fn size_field(path: &str, name: &str) -> Result<u64> {
    Ok(field(path, name)?.trim_end_matches(" kB").parse::<u64>()? * 1024)
}
