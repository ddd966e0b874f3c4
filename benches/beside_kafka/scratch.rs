//! Creates a broker's directory, and makes sure that neither the directory nor the broker outlives the benchmark.
//!
//! A destructor does not run after Ctrl-C or a kill. So the cleaning is left to a shell in a process group of its own,
//! which waits for its input to close: that happens however the benchmark ends.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result};

/// The script that the interop tests start and stop either broker with.
pub const BROKER_TOOL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/interop/tools/broker");

/// Waits for its input to close, kills the broker if one is running, and removes the directory. `$0` is
/// [`BROKER_TOOL`] and `$1` is the directory.
const CLEANER_SCRIPT: &str = r#"read -r _; [ -s "$1/pid" ] && "$0" kill "$1"; rm -rf "$1""#;

const LOG_TAIL_LINES: usize = 15;

/// A broker's temporary directory, laid out as [`BROKER_TOOL`] expects. Dropping it also kills the broker.
pub struct ScratchDir {
    path: PathBuf,
    /// The shell that runs [`CLEANER_SCRIPT`].
    cleaner: Child,
}

impl ScratchDir {
    /// Creates a directory under `target/`, because `/tmp` is often kept in memory, where syncing costs nothing.
    pub fn create() -> Result<Self> {
        static CREATED: AtomicU32 = AtomicU32::new(0);
        let name = format!("beside_kafka-{}-{}", process::id(), CREATED.fetch_add(1, Ordering::Relaxed));
        let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
        fs::create_dir_all(path.join("data")).with_context(|| format!("cannot create {}", path.display()))?;

        let cleaner = Command::new("sh")
            .args(["-c", CLEANER_SCRIPT, BROKER_TOOL])
            .arg(&path)
            .stdin(Stdio::piped())
            .process_group(0)
            .spawn()
            .context("cannot run sh")?;
        Ok(Self { path, cleaner })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Returns the directory that the broker is given as `log.dirs`.
    pub fn data_dir(&self) -> PathBuf {
        self.path.join("data")
    }

    /// Returns the file that receives the broker's output.
    pub fn log_file(&self) -> PathBuf {
        self.path.join("server.log")
    }

    /// Returns the file from which [`BROKER_TOOL`] learns which process to stop.
    pub fn pid_file(&self) -> PathBuf {
        self.path.join("pid")
    }

    /// Returns the broker's process id, or `None` if the id has not been written yet.
    pub fn read_pid(&self) -> Option<u32> {
        let text = fs::read_to_string(self.pid_file()).ok()?;
        text.trim().parse().ok()
    }

    /// Returns the broker's last lines of output for an error message, because the file itself is about to be removed.
    pub fn log_tail(&self) -> String {
        let log = fs::read_to_string(self.log_file()).unwrap_or_default();
        let lines: Vec<_> = log.lines().collect();
        let tail_start = lines.len().saturating_sub(LOG_TAIL_LINES);
        format!("The broker's output ends:\n{}", lines[tail_start..].join("\n"))
    }
}

impl Drop for ScratchDir {
    fn drop(&mut self) {
        // `wait` first closes the cleaner's input, which starts the cleaning.
        let is_cleaned = self.cleaner.wait().is_ok_and(|status| status.success());
        if !is_cleaned {
            eprintln!("could not clean up {}", self.path.display());
        }
    }
}
