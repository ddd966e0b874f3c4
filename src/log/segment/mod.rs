//! Segments: the files that hold a log's batches, their indexes, and the ways to read them.
//!
//! A segment is named after its base offset. It has a `.log` file of batches and three indexes, all in Kafka's format.
//! Only the last segment of a log, the *active* one, is appended to. The others are *sealed*.

mod checked_batches;
mod files;
mod index;
mod index_tail;
mod list;
mod log_segment;
mod reader;
mod rewind;
mod txn_index;
mod unverified;

pub use checked_batches::{CheckedBatches, Gaps};
pub use files::{IndexKind, index_path, log_path, parse_index_name, parse_log_name, parse_offset_name, remove_indexes};
pub use list::LogSegments;
pub use log_segment::{MAX_SEGMENT_BYTES, MAX_SEGMENT_OFFSETS, Segment};
pub use reader::{LocatedBatch, SCAN_WINDOW_BYTES, SEEK_WINDOW_BYTES, SegmentReader, crc_of_prefix};
pub use txn_index::AbortedTxn;
pub use unverified::UnverifiedRanges;
