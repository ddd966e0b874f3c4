//! The keys of the backup's objects. In each directory they sort by writer and then by sequence number, which is the
//! order in which they were made.
//!
//! ```text
//! writers/<writer>-<lineage>
//! snapshots/<writer>/<sequence>-<time>
//! increments/<writer>/<sequence>-<time>
//! data/<writer>/<sequence>-<index>
//! ```

use crate::log::{ObjectId, WriterId};

pub const WRITERS_DIR: &str = "writers";
pub const SNAPSHOTS_DIR: &str = "snapshots";
pub const INCREMENTS_DIR: &str = "increments";
pub const DATA_DIR: &str = "data";

/// A moment to which the backup can be restored. Points are ordered by when they were made, whatever the clocks said.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RestorePoint {
    pub writer: WriterId,
    pub sequence: u64,
    /// The point has nothing that happened after this time.
    pub time_ms: i64,
    pub is_snapshot: bool,
}

impl RestorePoint {
    /// Returns the key of the point's manifest.
    pub fn key(&self) -> String {
        let dir = if self.is_snapshot { SNAPSHOTS_DIR } else { INCREMENTS_DIR };
        format!("{}-{}", self.first_key_in(dir), self.time_ms)
    }

    /// Returns `None` if the key is not that of a manifest.
    pub fn from_key(key: &str) -> Option<Self> {
        let (dir, rest) = key.split_once('/')?;
        let (writer, name) = rest.split_once('/')?;
        let (sequence, time_ms) = name.split_once('-')?;
        let point = Self {
            writer: WriterId::parse(writer)?,
            sequence: sequence.parse().ok()?,
            time_ms: time_ms.parse().ok()?,
            is_snapshot: dir == SNAPSHOTS_DIR,
        };
        (point.key() == key).then_some(point)
    }

    /// Returns a key that sorts after the objects in `dir` that were made for earlier points, and before all others.
    pub(super) fn first_key_in(&self, dir: &str) -> String {
        format!("{dir}/{}/{:012}", self.writer, self.sequence)
    }

    /// Returns whether this is the increment that comes right after `previous`.
    pub(super) fn continues(&self, previous: &Self) -> bool {
        !self.is_snapshot && self.writer == previous.writer && self.sequence.checked_sub(1) == Some(previous.sequence)
    }
}

pub fn data_key(id: ObjectId) -> String {
    format!("{DATA_DIR}/{id}")
}

/// Returns the id of the data object that has this key.
pub fn parse_data_key(key: &str) -> Option<ObjectId> {
    ObjectId::parse(key.strip_prefix(DATA_DIR)?.strip_prefix('/')?)
}
