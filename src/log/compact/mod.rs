//! Compaction: of the records with the same key, only the last one stays.
//!
//! The `Cleaner` examines the logs that have changed, and a `CompactionPlan` says whether a log is due. A
//! `CompactionPass` then puts the last offset of each key into an `OffsetMap`, as many keys as fit, and goes through
//! the segments from the oldest on. The `RecordFilter` says what stays of each batch, a `CleanedSegment` collects that,
//! and a `Swap` puts the cleaned segment in the place of the old ones.
//!
//! Three rules keep this safe:
//!
//! - Only sealed segments below a durable recovery point are compacted. Past that point, recovery would take a gap for
//!   the log's end.
//! - Each swap is durable before the next one begins. So a tombstone gets its delete horizon only once the older
//!   records of its key are gone for good, and no crash can bring them back.
//! - At most one compaction runs on a log. It holds the log's file lock only to open, create and swap files.

mod cleaned_segment;
mod cleaner;
mod offset_map;
mod pass;
mod plan;
mod record_filter;
mod source_segment;
mod swap;
mod throttler;

use std::io;

pub use cleaned_segment::CLEANED_DIR_NAME;
pub use cleaner::{Cleaner, CleanerQueue};
pub use swap::Swap;
pub use throttler::Throttler;
#[cfg(test)]
pub use throttler::ThrottlerHandle;

use super::LogError;
use super::commit::CompactionProgress;
use crate::protocol::Offset;

/// What a log keeps in memory for compaction.
#[derive(Default)]
pub struct CompactionState {
    pub progress: CompactionProgress,
    /// The recovery point of the last checkpoint that this process has made durable.
    pub recovery_point: Offset,
    /// The swaps whose marker files are still on the disk.
    pub swaps_with_markers: Vec<Swap>,
    /// Whether the log is in its cleaner's queue.
    pub is_queued: bool,
    /// How many `CompactionHold`s there are.
    pub holds: u32,
}

/// Why a compaction ended early. The swaps that it has completed stay in place.
#[derive(Debug, thiserror::Error)]
enum CompactionError {
    #[error("the broker is stopping")]
    Stopping,
    #[error("a segment was deleted or repaired in the meantime")]
    SegmentChanged,
    #[error(transparent)]
    Failed(#[from] LogError),
}

impl From<io::Error> for CompactionError {
    fn from(error: io::Error) -> Self {
        Self::Failed(error.into())
    }
}
