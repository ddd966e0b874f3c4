//! One of Kafka's logs, as Kafka's own recovery would find it.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::ImportError;
use super::batches::{BatchFile, Tail};
use crate::disk::Disk;
use crate::log::parse_offset_name;
use crate::protocol::Offset;
use crate::record::{Batch, BatchHeader};
use crate::settings::TopicSettings;

/// A batch, and where it was found.
pub(super) struct StoredBatch<'a> {
    pub batch: &'a Batch<'a>,
    pub segment_base: Offset,
    /// The number of bytes that the batch takes in its segment.
    pub stored_bytes: u64,
}

pub(super) struct KafkaLog {
    pub disk: Disk,
    pub dir: PathBuf,
    /// The names of all files in `dir`.
    pub names: Vec<String>,
    /// The size of the segments in bytes.
    pub size: u64,
    pub stopped_cleanly: bool,
    /// Kafka stores the log start offset only if it lies past the start of the first segment, or if the log is tiered.
    pub checkpointed_start: Offset,
    /// Kafka has synced everything before this offset.
    pub recovery_point: Offset,
    /// The file of each segment, by base offset.
    segments: BTreeMap<Offset, PathBuf>,
    topic_defaults: Arc<TopicSettings>,
}

impl KafkaLog {
    /// Lists the segments. Files that end in `.deleted` or `.cleaned` are not part of the log.
    pub fn open(disk: &Disk, dir: PathBuf, topic_defaults: Arc<TopicSettings>) -> Result<Self, ImportError> {
        let mut log = Self {
            disk: disk.clone(),
            names: disk.list(&dir)?,
            dir,
            size: 0,
            stopped_cleanly: false,
            checkpointed_start: Offset(0),
            recovery_point: Offset(0),
            segments: BTreeMap::new(),
            topic_defaults,
        };
        log.segments = log.files_with_extension("log");
        log.complete_swaps()?;
        for path in log.segments.values() {
            log.size += disk.stat(path)?.size;
        }
        Ok(log)
    }

    /// Opens a segment or a snapshot.
    pub fn open_file(&self, path: &Path) -> io::Result<BatchFile<'_>> {
        BatchFile::open(&self.disk, path, &self.topic_defaults)
    }

    /// Returns the files that are named by an offset and this extension.
    pub fn files_with_extension(&self, extension: &str) -> BTreeMap<Offset, PathBuf> {
        self.names.iter().filter_map(|name| Some((parse_offset_name(name, extension)?, self.dir.join(name)))).collect()
    }

    /// Puts each segment that compaction has finished in the place of the segments whose offsets it covers.
    ///
    /// Kafka renames new segments from `.cleaned` to `.swap`, the last one first, and only then removes the old ones.
    /// So a swap that has a `.cleaned` file at or before it is incomplete, and the old segments are all there.
    fn complete_swaps(&mut self) -> Result<(), ImportError> {
        let first_cleaned = self.files_with_extension("log.cleaned").into_keys().next().unwrap_or(Offset::MAX);
        for (base_offset, path) in self.files_with_extension("log.swap") {
            if base_offset >= first_cleaned {
                break;
            }
            let mut end_offset = base_offset;
            self.open_file(&path)?.visit(|batch, _| {
                end_offset = batch.header.next_offset();
                Ok(())
            })?;
            self.segments.retain(|other, _| !(base_offset..end_offset).contains(other));
            self.segments.insert(base_offset, path);
        }
        Ok(())
    }

    /// Returns the base offset of the first segment.
    pub fn base_offset(&self) -> Offset {
        self.segments.keys().next().copied().unwrap_or(self.checkpointed_start)
    }

    pub fn log_start_offset(&self) -> Offset {
        self.checkpointed_start.max(self.base_offset())
    }

    /// Checks and visits every batch, and returns the log end offset. A write that a crash has torn gets a notice.
    pub fn visit_batches(
        &self,
        notices: &mut Vec<String>,
        mut visit: impl FnMut(StoredBatch<'_>) -> Result<(), ImportError>,
    ) -> Result<Offset, ImportError> {
        let mut end_offset = Offset(0);
        let mut segments = self.segments.iter().peekable();
        while let Some((&segment_base, path)) = segments.next() {
            let next_base = segments.peek().map(|(next_base, _)| **next_base);
            end_offset = end_offset.max(segment_base);

            let tail = self.open_file(path)?.visit(|batch, stored_bytes| {
                check_order(path, &batch.header, end_offset, next_base)?;
                end_offset = batch.header.next_offset();
                visit(StoredBatch { batch, segment_base, stored_bytes })
            })?;

            let may_be_torn = !self.stopped_cleanly && next_base.is_none() && end_offset >= self.recovery_point;
            match tail {
                Tail::Nothing => {}
                Tail::Zeros if next_base.is_none_or(|next_base| next_base == end_offset) => {}
                Tail::Zeros => {
                    return Err(ImportError::damaged(path, format!("it has zeros from offset {end_offset}")));
                }
                Tail::Torn(problem) if may_be_torn => notices.push(format!(
                    "left behind: the torn end of {}, from offset {end_offset} on ({problem})",
                    path.display()
                )),
                Tail::Torn(problem) => return Err(ImportError::damaged(path, problem)),
            }
        }

        if end_offset < self.recovery_point {
            let problem =
                format!("it ends at offset {end_offset}, and Kafka had written up to {}", self.recovery_point);
            if self.stopped_cleanly {
                return Err(ImportError::damaged(&self.dir, problem));
            }
            // After a crash, the recovery point may be that of a log which Kafka has truncated or replaced since.
            notices.push(format!("{} may have lost records: {problem}", self.dir.display()));
        }
        Ok(end_offset.max(self.checkpointed_start))
    }
}

/// Checks a batch's offsets against its neighbours, since the CRC does not cover the base offset.
fn check_order(
    path: &Path,
    header: &BatchHeader,
    previous_end: Offset,
    next_segment_base: Option<Offset>,
) -> Result<(), ImportError> {
    let follows_previous = header.base_offset >= previous_end && header.last_offset_delta >= 0;
    let fits_segment = header.last_offset() < next_segment_base.unwrap_or(Offset::MAX);
    if follows_previous && fits_segment {
        return Ok(());
    }
    Err(ImportError::damaged(
        path,
        format!("the batch after offset {previous_end} claims offset {}", header.base_offset),
    ))
}
