//! The faults that `kbroker verify` reports.

use std::fmt;
use std::ops::Range;
use std::path::PathBuf;

use crate::protocol::Offset;

/// A fault in one file of a data directory.
pub struct Finding {
    /// The name of the log and the base offset of the segment, unless the file belongs to all logs.
    pub segment: Option<(String, Offset)>,
    pub(super) file: PathBuf,
    pub(super) fault: FileFault,
}

pub(super) enum FileFault {
    /// These bytes are not valid batches. `offsets` is empty if it is not known that they held any records.
    DamagedBytes {
        bytes: Range<u64>,
        offsets: Range<Offset>,
    },
    /// The checkpoint or the redo log lists these offsets, but their file is missing or too short.
    MissingOffsets(Range<Offset>),
    /// These offsets lie between two segments, and no checkpoint tells whether compaction has removed them.
    UnexplainedGap(Range<Offset>),
    DamagedIndex,
    DamagedCheckpoint,
    /// The redo log has entries after this position, at which recovery would stop reading it.
    DamagedRedoLog {
        position: u64,
    },
}

impl Finding {
    /// Returns whether records may be missing after the repair. Only an index can be rebuilt in full.
    pub fn may_cost_records(&self) -> bool {
        !matches!(self.fault, FileFault::DamagedIndex)
    }

    /// Returns whether the fault is in a file that says how far the logs had come. Records can then be missing without
    /// a trace.
    pub fn may_hide_losses(&self) -> bool {
        matches!(self.fault, FileFault::DamagedCheckpoint | FileFault::DamagedRedoLog { .. })
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: ", self.file.display())?;
        match &self.fault {
            FileFault::DamagedBytes { bytes, offsets } => {
                write!(f, "bytes {} to {} are damaged, ", bytes.start, bytes.end)?;
                if offsets.is_empty() {
                    write!(f, "at offset {}", offsets.start)
                } else {
                    write!(f, "with offsets {} to {}", offsets.start, offsets.end.previous())
                }
            }
            FileFault::MissingOffsets(offsets) => {
                write!(f, "offsets {} to {} are missing", offsets.start, offsets.end.previous())
            }
            FileFault::UnexplainedGap(offsets) => {
                let last = offsets.end.previous();
                write!(f, "offsets {} to {last} are missing, unless compaction has removed them", offsets.start)
            }
            FileFault::DamagedIndex => write!(f, "the index is missing or damaged"),
            FileFault::DamagedCheckpoint => {
                write!(f, "the checkpoint is missing or damaged, so segments may be missing unnoticed")
            }
            FileFault::DamagedRedoLog { position } => write!(f, "the redo log is damaged or torn from byte {position}"),
        }
    }
}
