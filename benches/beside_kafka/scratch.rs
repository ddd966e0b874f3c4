//! A broker's directory, and the promise that neither it nor the broker outlives the benchmark.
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

const CLEANER: &str = r#"read -r _; [ -s "$1/pid" ] && "$0" kill "$1"; rm -rf "$1""#;

/// Laid out as [`BROKER_TOOL`] expects.
pub struct Scratch {
    path: PathBuf,
    cleaner: Child,
}

impl Scratch {
    /// Lies under `target/`, because `/tmp` is often kept in memory, where syncing costs nothing.
    pub fn create() -> Result<Self> {
        static CREATED: AtomicU32 = AtomicU32::new(0);
        let name = format!("beside_kafka-{}-{}", process::id(), CREATED.fetch_add(1, Ordering::Relaxed));
        let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
        fs::create_dir_all(path.join("data")).with_context(|| format!("cannot create {}", path.display()))?;
        let cleaner = Command::new("sh")
            .args(["-c", CLEANER, BROKER_TOOL])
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

    pub fn data(&self) -> PathBuf {
        self.path.join("data")
    }

    pub fn log(&self) -> PathBuf {
        self.path.join("server.log")
    }

    pub fn pid_file(&self) -> PathBuf {
        self.path.join("pid")
    }

    /// The broker's last lines of output, for an error message: the file itself is about to be removed.
    pub fn log_tail(&self) -> String {
        let log = fs::read_to_string(self.log()).unwrap_or_default();
        let lines: Vec<_> = log.lines().collect();
        format!("The broker's output ends:\n{}", lines[lines.len().saturating_sub(15)..].join("\n"))
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // Waiting closes the cleaner's input first.
        if !self.cleaner.wait().is_ok_and(|status| status.success()) {
            eprintln!("could not clean up {}", self.path.display());
        }
    }
}
