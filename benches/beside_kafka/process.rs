//! Reads a process's CPU time, memory and disk reads from Linux's /proc, and freezes a process.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process};

/// The unit of CPU time in /proc, whatever the kernel's own tick.
pub const TICK: Duration = Duration::from_millis(10);

/// How many fields of `/proc/PID/stat` lie between the command's name and `utime`, which `stime` follows.
const FIELDS_BEFORE_UTIME: usize = 11;

/// A process that the benchmark observes.
#[derive(Clone, Copy)]
pub struct Process {
    pub pid: u32,
}

impl Process {
    /// Returns the user and system time of all threads, including threads that have ended.
    pub fn cpu_time(self) -> Result<Duration> {
        let stat = fs::read_to_string(self.proc_path("stat")).context("the broker has exited")?;
        // The command's name may hold spaces, so the fields are counted from the parenthesis that closes it.
        let (_, fields) = stat.rsplit_once(')').context("unexpected format of /proc/PID/stat")?;
        let utime_and_stime = fields.split_whitespace().skip(FIELDS_BEFORE_UTIME).take(2);
        let ticks = utime_and_stime.map(str::parse::<u32>).sum::<Result<u32, _>>()?;
        Ok(TICK * ticks)
    }

    /// Returns the resident set size (RSS).
    pub fn resident_bytes(self) -> Result<u64> {
        read_size_field(&self.proc_path("status"), "VmRSS")
    }

    /// Returns the resident memory that no file backs, which the kernel cannot simply drop.
    pub fn anonymous_bytes(self) -> Result<u64> {
        read_size_field(&self.proc_path("status"), "RssAnon")
    }

    /// Returns the highest resident set size since the process started.
    pub fn peak_resident_bytes(self) -> Result<u64> {
        read_size_field(&self.proc_path("status"), "VmHWM")
    }

    /// Returns how much the process has read from a disk, rather than from the page cache.
    pub fn disk_read_bytes(self) -> Result<u64> {
        Ok(read_field(&self.proc_path("io"), "read_bytes")?.parse()?)
    }

    /// Sleeps for `interval`, and returns the CPU time that the process used meanwhile.
    pub fn cpu_time_over(self, interval: Duration) -> Result<Duration> {
        let before = self.cpu_time()?;
        sleep(interval);
        Ok(self.cpu_time()? - before)
    }

    /// Returns whether the process exists, and is neither a zombie (`Z`) nor dead (`X`).
    pub fn is_running(self) -> bool {
        read_field(&self.proc_path("status"), "State").is_ok_and(|state| !state.starts_with(['Z', 'X']))
    }

    /// Stops every thread with SIGSTOP. The kernel keeps the process's connections open, and accepts new ones.
    pub fn freeze(self) -> Result<()> {
        self.signal(Signal::STOP)
    }

    /// Lets a frozen process go on.
    pub fn thaw(self) -> Result<()> {
        self.signal(Signal::CONT)
    }

    fn signal(self, signal: Signal) -> Result<()> {
        let pid = Pid::from_raw(self.pid.try_into()?).context("no process has the id 0")?;
        kill_process(pid, signal).context("cannot signal the broker")
    }

    fn proc_path(self, file: &str) -> String {
        format!("/proc/{}/{file}", self.pid)
    }
}

/// Returns the value in the first `name: value` line of a file in /proc.
pub fn read_field(path: &str, name: &str) -> Result<String> {
    let text = fs::read_to_string(path).with_context(|| format!("cannot read {path}"))?;
    for line in text.lines() {
        if let Some((key, value)) = line.split_once(':')
            && key.trim() == name
        {
            return Ok(value.trim().to_owned());
        }
    }
    bail!("{path} has no {name}")
}

/// Reads a field that /proc gives in kB, and returns its value in bytes.
pub fn read_size_field(path: &str, name: &str) -> Result<u64> {
    let kibibytes: u64 = read_field(path, name)?.trim_end_matches(" kB").parse()?;
    Ok(kibibytes * 1024)
}
