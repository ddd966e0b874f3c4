//! Checks every segment and index of a data directory that no broker has open.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::disk::{Disk, if_found};
use crate::log::LogError;
use crate::log::commit::{CheckpointedLogs, IndexSummary, LogCheckpoint, SegmentCheckpoint};
use crate::log::listing::LogDirListing;
use crate::log::recovery::{ExpectedEnd, SegmentScanner};
use crate::log::segment::{Gaps, IndexKind, MAX_SEGMENT_OFFSETS, crc_of_prefix, index_path, log_path};
use crate::protocol::{Offset, Str};

/// A fault in one file of a segment.
pub struct Finding {
    /// The name of the log.
    pub log: String,
    /// The base offset of the segment.
    pub base_offset: Offset,
    file: PathBuf,
    fault: SegmentFault,
}

enum SegmentFault {
    /// These bytes are not valid batches. `offsets` is empty if it is not known that they held any records.
    DamagedBytes {
        bytes: Range<u64>,
        offsets: Range<Offset>,
    },
    /// The checkpoint lists these offsets, but their file is missing or too short.
    MissingOffsets(Range<Offset>),
    DamagedIndex,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: ", self.file.display())?;
        match &self.fault {
            SegmentFault::DamagedBytes { bytes, offsets } => {
                write!(f, "bytes {} to {} are damaged, ", bytes.start, bytes.end)?;
                if offsets.is_empty() {
                    write!(f, "at offset {}", offsets.start)
                } else {
                    write!(f, "with offsets {} to {}", offsets.start, offsets.end.previous())
                }
            }
            SegmentFault::MissingOffsets(offsets) => {
                write!(f, "offsets {} to {} are missing", offsets.start, offsets.end.previous())
            }
            SegmentFault::DamagedIndex => write!(f, "the index is missing or damaged"),
        }
    }
}

/// A check of a data directory whose logs have been listed, but not yet read.
pub struct Inspection {
    disk: Disk,
    logs: Vec<InspectedLog>,
}

struct InspectedLog {
    name: String,
    listing: LogDirListing,
    /// This is empty unless the checkpoint is known to describe the files exactly.
    checkpoint: LogCheckpoint,
}

impl Inspection {
    /// Lists the log directories with these names, and any others that the checkpoint expects.
    pub fn plan(disk: Disk, root: &Path, names: Vec<String>, after_clean_stop: bool) -> Result<Self, LogError> {
        // After an unclean stop, the files may rightly differ from the checkpoint.
        let mut checkpoints = match CheckpointedLogs::read(&disk, root)? {
            Some(checkpoints) if after_clean_stop => checkpoints,
            _ => CheckpointedLogs::default(),
        };

        let names: BTreeSet<_> = checkpoints.by_name.keys().map(Str::to_string).chain(names).collect();
        let mut logs = Vec::new();
        for name in names {
            let listing = LogDirListing::read(&disk, root.join(&name))?;
            let checkpoint = checkpoints.by_name.remove(name.as_str()).unwrap_or_default();
            logs.push(InspectedLog { name, listing, checkpoint });
        }
        Ok(Self { disk, logs })
    }

    /// Returns the number of segments to check, and their size in bytes.
    pub fn segment_count_and_size(&self) -> Result<(usize, u64), LogError> {
        let mut count = 0;
        let mut bytes = 0;
        for InspectedLog { listing, .. } in &self.logs {
            for &base_offset in &listing.base_offsets {
                count += 1;
                bytes += self.disk.stat(&log_path(&listing.dir, base_offset))?.size;
            }
        }
        Ok((count, bytes))
    }

    /// Reads all logs and returns their faults. `progress` is called with the size of each piece that has been read.
    pub fn run(&self, mut progress: impl FnMut(u64)) -> Result<Vec<Finding>, LogError> {
        let mut findings = Vec::new();
        for log in &self.logs {
            findings.extend(log.find_missing_segments());
            for &base_offset in &log.listing.base_offsets {
                findings.extend(log.check_batches(&self.disk, base_offset, &mut progress)?);
                if let Some(checkpoint) = log.checkpoint.segment(base_offset) {
                    findings.extend(log.check_indexes(&self.disk, checkpoint)?);
                }
            }
        }
        Ok(findings)
    }
}

impl InspectedLog {
    fn finding(&self, base_offset: Offset, file: PathBuf, fault: SegmentFault) -> Finding {
        Finding { log: self.name.clone(), base_offset, file, fault }
    }

    fn find_missing_segments(&self) -> Vec<Finding> {
        // Only the checkpoint of a clean stop is used at all.
        let after_clean_stop = true;
        let losses = self.listing.missing_segments(&self.checkpoint, after_clean_stop);
        losses
            .into_iter()
            .map(|loss| self.finding(loss.offsets.start, loss.file, SegmentFault::MissingOffsets(loss.offsets)))
            .collect()
    }

    /// Reads a segment's `.log` file as recovery would, and reports what recovery would have to remove.
    fn check_batches(
        &self,
        disk: &Disk,
        base_offset: Offset,
        progress: &mut impl FnMut(u64),
    ) -> Result<Vec<Finding>, LogError> {
        let path = log_path(&self.listing.dir, base_offset);
        let file = disk.open(&path)?;
        let size = file.size()?;

        let summary = self.checkpoint.segment(base_offset).map(|segment| &segment.summary);
        let expected_end = match summary {
            Some(summary) => ExpectedEnd::exactly(summary.next_offset, Gaps::allowed_if(summary.has_gaps)),
            None => ExpectedEnd::from_listing(&self.listing, base_offset, base_offset, Gaps::Allowed),
        };
        let offset_limit = summary.map_or(base_offset + MAX_SEGMENT_OFFSETS, |summary| summary.next_offset);
        let mut scanner = SegmentScanner::new(&file, size, base_offset..offset_limit, expected_end);

        let mut faults = Vec::new();
        let mut position = 0;
        let mut next_offset = base_offset;
        while position < size {
            let start = position;
            if let Some(batch) = scanner.next_batch(start, Gaps::Allowed)? {
                position = batch.end();
                next_offset = batch.header.next_offset();
            } else {
                let first_lost_offset = next_offset;
                let claimed_end_offset = scanner.claimed_end_offset(start)?;
                if let Some(next_valid) = scanner.skip_damage(start)? {
                    position = next_valid.position;
                    next_offset = next_valid.header.base_offset;
                } else {
                    position = size;
                    next_offset = if expected_end.is_final { expected_end.offset } else { claimed_end_offset };
                }
                let offsets = first_lost_offset..next_offset;
                faults.push(SegmentFault::DamagedBytes { bytes: start..position, offsets });
            }
            progress(position - start);
        }

        if let Some(summary) = summary
            && next_offset < summary.next_offset
        {
            faults.push(SegmentFault::MissingOffsets(next_offset..summary.next_offset));
        }
        Ok(faults.into_iter().map(|fault| self.finding(base_offset, path.clone(), fault)).collect())
    }

    /// Compares a segment's index files with their checksums.
    fn check_indexes(&self, disk: &Disk, segment: &SegmentCheckpoint) -> Result<Vec<Finding>, LogError> {
        let base_offset = segment.summary.base_offset;
        let indexes = [
            (IndexKind::Offset, &segment.offset_index),
            (IndexKind::Time, &segment.time_index),
            (IndexKind::Txn, &segment.txn_index),
        ];
        let mut findings = Vec::new();
        for (kind, summary) in indexes {
            let path = index_path(&self.listing.dir, base_offset, kind);
            if !is_index_intact(disk, &path, summary)? {
                findings.push(self.finding(base_offset, path, SegmentFault::DamagedIndex));
            }
        }
        Ok(findings)
    }
}

fn is_index_intact(disk: &Disk, path: &Path, summary: &IndexSummary) -> Result<bool, LogError> {
    let file = if_found(disk.open(path))?;
    // An index without entries needs no file.
    if summary.bytes == 0 {
        return Ok(true);
    }
    Ok(file.is_some_and(|file| crc_of_prefix(&file, summary.bytes.into()) == Some(summary.crc)))
}
