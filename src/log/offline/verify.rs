//! Checks every segment and index of a data directory that no broker has open.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use super::finding::{FileFault, Finding};
use crate::disk::{Disk, if_found};
use crate::log::commit::{CheckpointedLogs, IndexSummary, LogCheckpoint, RedoEntry, RedoIndex, SegmentCheckpoint};
use crate::log::listing::LogDirListing;
use crate::log::read::visit_keyed_records;
use crate::log::recovery::{ExpectedEnd, SegmentScanner};
use crate::log::segment::{Gaps, IndexKind, MAX_SEGMENT_OFFSETS, SegmentReader, crc_of_prefix, index_path, log_path};
use crate::log::state::LogOffsetMetadata;
use crate::log::{Checkpoint, LogError};
use crate::protocol::{Offset, Str, TopicIdPartition};

/// A check of a data directory whose logs have been listed, but not yet read.
pub struct Inspection {
    disk: Disk,
    root: PathBuf,
    has_checkpoint: bool,
    redo_index: RedoIndex,
    logs: Vec<InspectedLog>,
}

struct InspectedLog {
    name: String,
    listing: LogDirListing,
    /// This is empty if the checkpoint does not describe the log.
    checkpoint: LogCheckpoint,
    /// After a clean stop, the checkpoint describes the files exactly. After any other, they may have moved on.
    after_clean_stop: bool,
    /// The id under which the redo log knows the log. This is `None` after a clean stop, and for a deleted topic.
    id: Option<TopicIdPartition>,
}

impl Inspection {
    /// Lists the log directories with these names, and any others that are expected.
    ///
    /// After a clean stop, `live_logs` is `None` and the checkpoint says which logs there are. After any other stop,
    /// topics may have come and gone since the checkpoint, so `live_logs` has the id of each log by its name.
    pub fn plan(
        disk: Disk,
        root: &Path,
        names: Vec<String>,
        live_logs: Option<HashMap<String, TopicIdPartition>>,
    ) -> Result<Self, LogError> {
        let checkpoints = CheckpointedLogs::read(&disk, root)?;
        let has_checkpoint = checkpoints.is_some();
        let mut checkpoints = checkpoints.unwrap_or_default().by_name;

        let after_clean_stop = live_logs.is_none();
        let live_logs = live_logs.unwrap_or_default();
        if !after_clean_stop {
            checkpoints.retain(|name, log| live_logs.get(&**name).is_some_and(|id| id.topic_id == log.topic_id));
        }

        let mut names = BTreeSet::from_iter(names);
        names.extend(checkpoints.keys().map(Str::to_string));
        names.extend(live_logs.keys().cloned());
        let mut logs = Vec::new();
        for name in names {
            let listing = LogDirListing::read(&disk, root.join(&name))?;
            let checkpoint = checkpoints.remove(name.as_str()).unwrap_or_default();
            let id = live_logs.get(&name).copied();
            logs.push(InspectedLog { name, listing, checkpoint, after_clean_stop, id });
        }

        let redo_index = RedoIndex::load(&disk, root)?;
        Ok(Self { disk, root: root.into(), has_checkpoint, redo_index, logs })
    }

    /// Visits the key and the value of each record in the valid batches of the log in `dir`. Anything else is skipped,
    /// and left for `run` to report. This blocks on the disk.
    pub fn visit_valid_records(
        disk: &Disk,
        dir: PathBuf,
        mut visit: impl FnMut(&[u8], Option<&[u8]>) -> Option<()>,
    ) -> Result<(), LogError> {
        let listing = LogDirListing::read(disk, dir)?;
        for &base_offset in &listing.base_offsets {
            let file = disk.open(&log_path(&listing.dir, base_offset))?;
            let size = file.size()?;
            let expected_end = ExpectedEnd::from_listing(&listing, base_offset, base_offset, Gaps::Allowed);
            let offsets = base_offset..base_offset + MAX_SEGMENT_OFFSETS;
            let mut scanner = SegmentScanner::new(&file, size, offsets, expected_end);
            let mut reader = SegmentReader::for_scan(&file, size);

            let mut position = 0;
            while position < size {
                if let Some(batch) = scanner.next_batch(position, Gaps::Allowed)? {
                    visit_keyed_records(&reader.batch(position)?, &mut visit);
                    position = batch.end();
                } else {
                    position = scanner.skip_damage(position)?.map_or(size, |next_valid| next_valid.position);
                }
            }
        }
        Ok(())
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
        let mut findings = self.check_checkpoint_and_redo_log()?;
        for log in &self.logs {
            findings.extend(log.find_missing_segments());
            let mut ends = Vec::new();
            for &base_offset in &log.listing.base_offsets {
                ends.push(log.check_batches(&self.disk, base_offset, &mut findings, &mut progress)?);
                if let Some(checkpoint) = log.exact_description(base_offset) {
                    findings.extend(log.check_indexes(&self.disk, checkpoint)?);
                }
            }

            if !self.has_checkpoint {
                findings.extend(log.find_gaps(&ends));
            } else if let Some(id) = log.id {
                findings.extend(log.find_missing_writes(id, &ends, &self.redo_index)?);
            }
        }
        Ok(findings)
    }

    fn check_checkpoint_and_redo_log(&self) -> Result<Vec<Finding>, LogError> {
        if !self.has_checkpoint {
            let file = Checkpoint::path(&self.root);
            return Ok(vec![Finding { segment: None, file, fault: FileFault::DamagedCheckpoint }]);
        }

        let logs_by_id: HashMap<_, _> = self.logs.iter().filter_map(|log| Some((log.id?, log))).collect();
        // The id of the metadata log is all zeros, so padding would be taken for its entries.
        let is_needed = |entry: &RedoEntry| {
            !entry.log.topic_id.is_nil() && logs_by_id.get(&entry.log).is_some_and(|log| log.needs(entry))
        };
        let damaged_files = self.redo_index.find_damage(is_needed)?.into_iter();
        Ok(damaged_files
            .map(|(file, position)| Finding { segment: None, file, fault: FileFault::DamagedRedoLog { position } })
            .collect())
    }
}

impl InspectedLog {
    fn finding(&self, base_offset: Offset, file: PathBuf, fault: FileFault) -> Finding {
        Finding { segment: Some((self.name.clone(), base_offset)), file, fault }
    }

    /// Returns the checkpoint's description of a segment, if the segment cannot have changed since.
    fn exact_description(&self, base_offset: Offset) -> Option<&SegmentCheckpoint> {
        if self.after_clean_stop { self.checkpoint.segment(base_offset) } else { None }
    }

    /// Returns whether an entry of the redo log is about a write to one of the segments since the checkpoint.
    fn needs(&self, entry: &RedoEntry) -> bool {
        entry.end.offset > self.checkpoint.recovery_point
            && self.listing.base_offsets.binary_search(&entry.end.segment_base_offset).is_ok()
    }

    fn find_missing_segments(&self) -> Vec<Finding> {
        let losses = self.listing.missing_segments(&self.checkpoint, self.after_clean_stop);
        losses
            .into_iter()
            .map(|loss| self.finding(loss.offsets.start, loss.file, FileFault::MissingOffsets(loss.offsets)))
            .collect()
    }

    /// Returns the gaps between the segments, given where each segment ends.
    fn find_gaps(&self, ends: &[LogOffsetMetadata]) -> Vec<Finding> {
        let mut findings = Vec::new();
        for (end, &next_base_offset) in ends.iter().zip(self.listing.base_offsets.iter().skip(1)) {
            if end.offset < next_base_offset {
                let fault = FileFault::UnexplainedGap(end.offset..next_base_offset);
                findings.push(self.finding(end.segment_base_offset, self.listing.dir.clone(), fault));
            }
        }
        findings
    }

    /// Returns the offsets after the checkpoint that the redo log knows were durable, and that neither the segments nor
    /// the redo log hold. Compaction leaves no gaps there.
    fn find_missing_writes(
        &self,
        id: TopicIdPartition,
        ends: &[LogOffsetMetadata],
        redo_index: &RedoIndex,
    ) -> Result<Vec<Finding>, LogError> {
        let durable_end = redo_index.durable_end_offset(id);
        // A log without segments counts as one that ends at its start.
        let ends = if ends.is_empty() { &[LogOffsetMetadata::default()] } else { ends };

        let mut findings = Vec::new();
        for end in ends {
            let next_base_offset = self.listing.base_offsets_after(end.segment_base_offset).first();
            let required_end = next_base_offset.map_or(durable_end, |next| durable_end.min(*next));
            let missing = end.offset.max(self.checkpoint.recovery_point)..required_end;
            let has_file = !self.listing.base_offsets.is_empty();
            if missing.is_empty() || (has_file && redo_index.read_batches_at(id, *end)?.is_some()) {
                continue;
            }
            let fault = FileFault::MissingOffsets(missing);
            findings.push(self.finding(end.segment_base_offset, self.listing.dir.clone(), fault));
        }
        Ok(findings)
    }

    /// Reads a segment's `.log` file as recovery would, and adds to `findings` what recovery would have to remove.
    /// Returns where the segment ends.
    fn check_batches(
        &self,
        disk: &Disk,
        base_offset: Offset,
        findings: &mut Vec<Finding>,
        progress: &mut impl FnMut(u64),
    ) -> Result<LogOffsetMetadata, LogError> {
        let path = log_path(&self.listing.dir, base_offset);
        let file = disk.open(&path)?;
        let size = file.size()?;

        let summary = self.exact_description(base_offset).map(|segment| &segment.summary);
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
                faults.push(FileFault::DamagedBytes { bytes: start..position, offsets });
            }
            progress(position - start);
        }

        // Even after an unclean stop, only compaction can have made a segment shorter than it was at the checkpoint.
        if let Some(SegmentCheckpoint { summary, .. }) = self.checkpoint.segment(base_offset)
            && (self.after_clean_stop || !self.listing.is_replaced_by_swap(base_offset))
            && next_offset < summary.next_offset
        {
            faults.push(FileFault::MissingOffsets(next_offset..summary.next_offset));
        }
        findings.extend(faults.into_iter().map(|fault| self.finding(base_offset, path.clone(), fault)));
        Ok(LogOffsetMetadata { offset: next_offset, segment_base_offset: base_offset, position: size as u32 })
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
                findings.push(self.finding(base_offset, path, FileFault::DamagedIndex));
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
