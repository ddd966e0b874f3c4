//! Makes appends durable, with as few syncs as possible.
//!
//! 1. An append asks the `scheduler` for a sync, and gets a `Ticket`.
//! 2. One thread runs the `group_commit` in rounds, each for all logs that have asked since the round before.
//! 3. A round copies small writes into the `redo` log and syncs that one file. It syncs large writes in their segments.
//! 4. From time to time, a `checkpoint` syncs all segments and describes them. That frees the redo log.

mod checkpoint;
mod checkpoint_format;
mod group_commit;
mod redo;
mod redo_index;
mod redo_truncation;
mod scheduler;

pub use checkpoint::Checkpoint;
pub use checkpoint_format::{
    BatchMetadata, CheckpointedLogs, CompactionProgress, EpochEntry, IndexSummary, LogCheckpoint, ProducerStateEntry,
    SegmentCheckpoint, SegmentSummary, decode_with_crc, encode_with_crc,
};
pub use group_commit::{run_group_commit, sync_threads_for};
pub use redo::{PendingRedoEntry, RedoEntry, RedoLog};
pub use redo_index::RedoIndex;
pub use redo_truncation::TRUNCATION_THREADS;
pub use scheduler::{CommitScheduler, Ticket};
