//! The names of a segment's files: its base offset in 20 digits, and an extension.

use std::io;
use std::path::{Path, PathBuf};

use super::index::{OffsetIndexEntry, TimeIndexEntry};
use super::txn_index::AbortedTxn;
use crate::disk::Disk;
use crate::protocol::Offset;

const LOG_EXTENSION: &str = "log";
const OFFSET_DIGITS: usize = 20;

/// One of the three indexes of a segment.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IndexKind {
    /// Maps offsets to positions.
    Offset,
    /// Maps timestamps to offsets.
    Time,
    /// Lists aborted transactions. This index has a file only if it has entries.
    Txn,
}

impl IndexKind {
    pub const ALL: [Self; 3] = [Self::Offset, Self::Time, Self::Txn];

    pub fn entry_bytes(self) -> usize {
        match self {
            Self::Offset => OffsetIndexEntry::BYTES,
            Self::Time => TimeIndexEntry::BYTES,
            Self::Txn => AbortedTxn::BYTES,
        }
    }

    fn extension(self) -> &'static str {
        match self {
            Self::Offset => "index",
            Self::Time => "timeindex",
            Self::Txn => "txnindex",
        }
    }
}

/// Returns the path of a segment's `.log` file.
pub fn log_path(dir: &Path, base_offset: Offset) -> PathBuf {
    file_path(dir, base_offset, LOG_EXTENSION)
}

/// Returns the path of one of a segment's index files.
pub fn index_path(dir: &Path, base_offset: Offset, kind: IndexKind) -> PathBuf {
    file_path(dir, base_offset, kind.extension())
}

fn file_path(dir: &Path, base_offset: Offset, extension: &str) -> PathBuf {
    dir.join(format!("{base_offset:0OFFSET_DIGITS$}.{extension}"))
}

/// Returns the base offset if `name` is that of a `.log` file.
pub fn parse_log_name(name: &str) -> Option<Offset> {
    parse_offset_name(name, LOG_EXTENSION)
}

/// Returns the base offset if `name` is that of an index file.
pub fn parse_index_name(name: &str) -> Option<Offset> {
    IndexKind::ALL.into_iter().find_map(|kind| parse_offset_name(name, kind.extension()))
}

/// Returns the offset if `name` consists of an offset in 20 digits and this extension.
pub fn parse_offset_name(name: &str, extension: &str) -> Option<Offset> {
    let digits = name.strip_suffix(extension)?.strip_suffix('.')?;
    if digits.len() != OFFSET_DIGITS || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    digits.parse().ok().map(Offset)
}

/// Removes those index files of a segment that exist.
pub fn remove_indexes(disk: &Disk, dir: &Path, base_offset: Offset) -> io::Result<()> {
    for kind in IndexKind::ALL {
        disk.remove_file(&index_path(dir, base_offset, kind))?;
    }
    Ok(())
}
