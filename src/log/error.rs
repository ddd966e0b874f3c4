//! How an operation on a log can fail, and the report of records that are lost.

use std::io;
use std::ops::Range;
use std::path::PathBuf;

use super::{NotLeader, RemoteSegment};
use crate::blocking::WouldBlock;
use crate::protocol::{Offset, ProducerId};

/// Why an operation on a log failed.
#[derive(Debug, thiserror::Error)]
pub enum LogError {
    #[error("offset {offset} is outside the partition's range, {start} to {end}")]
    OutOfRange { offset: Offset, start: Offset, end: Offset },
    /// The offset is before the local log start offset. The caller has to read this segment from the object store.
    #[error("offsets {} to {} are only in the object store", .0.base_offset, .0.next_offset.previous())]
    Remote(Box<RemoteSegment>),
    #[error("producer {producer} sent sequence number {got}, where {expected} was next")]
    OutOfSequence { producer: ProducerId, expected: i32, got: i32 },
    #[error("producer {producer} sent epoch {got}, and has moved on to {current}")]
    StaleProducerEpoch { producer: ProducerId, current: i16, got: i16 },
    #[error("producer {0} has an open transaction, and sent a batch that is not part of it")]
    OutsideTransaction(ProducerId),
    #[error("the broker has no room to remember producer {0}; try again, or raise the limit that its log names")]
    TooManyProducers(ProducerId),
    #[error(transparent)]
    NotLeader(#[from] NotLeader),
    #[error(
        "The size of the current ISR : {in_sync} is insufficient to satisfy the min.isr requirement of {min_in_sync} \
         for partition {partition}"
    )]
    NotEnoughReplicas { partition: String, in_sync: usize, min_in_sync: usize },
    #[error("the topic was deleted")]
    Deleted,
    /// The file does not hold a valid batch at this position. `Log::with_repair` reacts to this error.
    #[error("{} is damaged at byte {position}", file.display())]
    Damaged { file: PathBuf, position: u64 },
    /// A record of an internal log is intact, but cannot be decoded.
    #[error("{log} has a record at offset {offset} that this version of kbroker cannot read")]
    Unreadable { log: String, offset: Offset },
    #[error(transparent)]
    Io(#[from] io::Error),
    /// Nothing was changed. The caller has to repeat the operation with `Blocking::Allowed`.
    #[error("a worker thread may not wait for the disk")]
    WouldBlock,
}

impl LogError {
    /// Returns whether the replica set refuses the operation for now. Nothing is broken then, and replication has logged
    /// the cause.
    pub fn is_refusal_of_set(&self) -> bool {
        matches!(self, Self::NotLeader(_) | Self::NotEnoughReplicas { .. })
    }
}

impl WouldBlock for LogError {
    fn would_block(&self) -> bool {
        matches!(self, Self::WouldBlock)
    }
}

/// Records that may have been acknowledged, and that damage or a missing file has destroyed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the records at offsets {} to {} of {} are lost", offsets.start, offsets.end.previous(), file.display())]
pub struct Loss {
    /// The segment that held the records.
    pub file: PathBuf,
    pub offsets: Range<Offset>,
}
