//! Space that is set aside in a file, and given back bit by bit when the disk is full, so that the broker can still
//! start, and can write what it takes to delete something.

use std::fs::{File, OpenOptions};
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use super::{during, platform};

const STEPS: u64 = 16;

/// How much of the reserve a write may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WritePriority {
    /// Clients' records, and whatever can wait.
    Normal,
    /// What keeps consumers going: groups, offsets, the ends of transactions.
    Coordinator,
    /// Starting, and making room.
    Critical,
}

pub fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

#[derive(Debug)]
pub(super) struct Reserve {
    file: Mutex<File>,
    path: Box<Path>,
    step_bytes: u64,
    /// Changed only while `file` is locked.
    held_bytes: AtomicU64,
}

impl Reserve {
    pub fn open(path: &Path, bytes: u64) -> io::Result<Self> {
        let file = OpenOptions::new().write(true).create(true).truncate(false).open(path);
        let (file, step_bytes) = (file.map_err(during("create", path))?, bytes.div_ceil(STEPS));
        let found = file.metadata().map_err(during("inspect", path))?;
        // A copy of the directory may have made the file sparse.
        let allocated = std::os::unix::fs::MetadataExt::blocks(&found) * 512;
        let held_bytes = found.len().min(allocated).min(step_bytes * STEPS);
        if held_bytes < found.len() {
            file.set_len(held_bytes).map_err(during("truncate", path))?;
        }
        Ok(Self { file: file.into(), path: path.into(), step_bytes, held_bytes: held_bytes.into() })
    }

    /// What has to stay in the reserve.
    fn floor(&self, claim: WritePriority) -> u64 {
        match claim {
            WritePriority::Normal => self.step_bytes * STEPS,
            WritePriority::Coordinator => self.step_bytes * STEPS / 2,
            WritePriority::Critical => 0,
        }
    }

    /// If not, such a write would take the space that was given back for a more urgent one.
    pub fn admits(&self, claim: WritePriority) -> bool {
        self.held_bytes.load(Ordering::Relaxed) >= self.floor(claim)
    }

    /// False if the claim allows no more.
    pub fn give_back(&self, claim: WritePriority) -> bool {
        let file = self.file.lock();
        let held = self.held_bytes.load(Ordering::Relaxed);
        let left = held.saturating_sub(self.step_bytes).max(self.floor(claim));
        let shrunk = left < held && file.set_len(left).is_ok();
        if shrunk {
            self.held_bytes.store(left, Ordering::Relaxed);
        }
        shrunk
    }

    /// Takes space until the claim is admitted.
    pub fn refill(&self, claim: WritePriority) -> io::Result<()> {
        let file = self.file.lock();
        let (held, wanted) = (self.held_bytes.load(Ordering::Relaxed), self.floor(claim));
        if held < wanted {
            platform::allocate(&file, held..wanted)
                .or_else(|error| file.set_len(held).and(Err(error)))
                .map_err(during("set space aside in", &self.path))?;
            self.held_bytes.store(wanted, Ordering::Relaxed);
        }
        Ok(())
    }
}
