//! Puts a cleaned segment in the place of the segments that it was made from, so that a crash at any step loses
//! nothing.
//!
//! A swap runs in stages, and the log's directory is synced after each:
//!
//! 1. Create the *swap marker*, an empty file whose name gives the range of offsets that is replaced.
//! 2. Rename the cleaned segment's files over those of the first old segment. The rename of the `.log` file is the
//!    commit point.
//! 3. Remove the other old segments, one stage for each.
//!
//! The marker stays until a checkpoint describes the cleaned segment. It tells recovery that the checkpoint may
//! describe an older file under the first segment's name, and that the segments which the first one overlaps are
//! leftovers.
//!
//! # A crash
//!
//! Segments 0, 100 and 200 are compacted into one, and the last record that stays has offset 180. The marker is
//! `0-300.swap`.
//!
//! - After a crash before the commit point, segment 0 is the old file and ends at 100. It overlaps nothing, so all
//!   three old segments stay, and recovery removes the cleaned segment.
//! - After a crash just past the commit point, segment 0 is the cleaned file and ends at 181. It overlaps segment 100,
//!   so recovery removes that one. Segment 200 stays, which does no harm: it holds only obsolete records, and the next
//!   compaction drops them again.

use std::io;
use std::path::{Path, PathBuf};

use super::source_segment::SourceSegment;
use super::{CLEANED_DIR_NAME, CompactionError};
use crate::disk::{Disk, File};
use crate::log::Log;
use crate::log::segment::{IndexKind, LogSegments, Segment, index_path, log_path, parse_offset_name};
use crate::protocol::Offset;

const MARKER_EXTENSION: &str = "swap";
/// Old files of at least this size are freed only after the file lock is released, up to `MAX_HELD_FILES` of them.
const LARGE_FILE_BYTES: u32 = 4 << 20;
const MAX_HELD_FILES: usize = 32;

/// The range of offsets in which a cleaned segment replaces the old segments.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Swap {
    /// The base offset of both the cleaned segment and the first old segment.
    pub base_offset: Offset,
    /// The offset after the last old segment.
    pub end_offset: Offset,
}

/// One change to a log's directory.
pub enum SwapStep {
    Create(PathBuf),
    Rename { from: PathBuf, to: PathBuf },
    Remove(PathBuf),
}

impl SwapStep {
    pub fn apply(&self, disk: &Disk) -> io::Result<()> {
        match self {
            Self::Create(path) => {
                disk.open_or_create(path)?;
                Ok(())
            }
            Self::Rename { from, to } => disk.rename(from, to),
            Self::Remove(path) => disk.remove_file(path),
        }
    }
}

impl Swap {
    pub fn marker_path(&self, dir: &Path) -> PathBuf {
        dir.join(format!("{:020}-{:020}.{MARKER_EXTENSION}", self.base_offset, self.end_offset))
    }

    /// Returns the swap if `name` is that of a marker.
    pub fn parse_marker_name(name: &str) -> Option<Self> {
        let (base_offset, rest) = name.split_once('-')?;
        let base_offset = Offset(base_offset.parse().ok()?);
        let end_offset = parse_offset_name(rest, MARKER_EXTENSION)?;
        Some(Self { base_offset, end_offset })
    }

    /// Returns whether the segment with this base offset is one of the old segments after the first.
    pub fn removes(&self, base_offset: Offset) -> bool {
        self.base_offset < base_offset && base_offset < self.end_offset
    }

    /// Returns the stages of the swap. Within one stage, the steps may become durable in any order.
    ///
    /// The `removed_segments` go one by one, oldest first, so that no crash can keep a record and lose the tombstone or
    /// the abort marker that cancels it.
    pub fn stages(&self, dir: &Path, removed_segments: &[Offset], has_txn_index: bool) -> Vec<Vec<SwapStep>> {
        let mut stages = vec![vec![SwapStep::Create(self.marker_path(dir))], self.rename_steps(dir, has_txn_index)];
        for &base_offset in removed_segments {
            let mut steps = Vec::from(IndexKind::ALL.map(|kind| SwapStep::Remove(index_path(dir, base_offset, kind))));
            steps.push(SwapStep::Remove(log_path(dir, base_offset)));
            stages.push(steps);
        }
        stages
    }

    fn rename_steps(&self, dir: &Path, has_txn_index: bool) -> Vec<SwapStep> {
        let cleaned_dir = dir.join(CLEANED_DIR_NAME);
        let mut steps = Vec::new();
        for kind in IndexKind::ALL {
            let to = index_path(dir, self.base_offset, kind);
            if kind == IndexKind::Txn && !has_txn_index {
                steps.push(SwapStep::Remove(to));
            } else {
                steps.push(SwapStep::Rename { from: index_path(&cleaned_dir, self.base_offset, kind), to });
            }
        }
        let from = log_path(&cleaned_dir, self.base_offset);
        steps.push(SwapStep::Rename { from, to: log_path(dir, self.base_offset) });
        steps
    }
}

/// Replaces `sources` with `cleaned`, whose `.log` file is durable, first on the disk and then in memory.
pub fn swap_segments(log: &Log, cleaned: Segment, sources: &[SourceSegment]) -> Result<(), CompactionError> {
    let file_lock = log.lock_files()?;
    let base_offset = cleaned.base_offset();
    let swap = Swap { base_offset, end_offset: sources.last().map_or(base_offset, |last| last.next_offset) };

    let mut state = log.state.lock();
    if !are_unchanged(sources, &state.segments, base_offset) {
        return Err(CompactionError::SegmentChanged);
    }
    state.compaction.swaps_with_markers.push(swap);
    drop(state);

    // Freeing a large file takes long, and happens when its last handle is closed. These handles outlive the lock.
    let last_handles = open_large_files(log, sources);
    swap_files(log, swap, &cleaned, sources)?;
    log.manager.stats.compacted_bytes.add(sources.iter().map(|source| u64::from(source.size)).sum());
    log.manager.stats.kept_bytes.add(cleaned.size().into());

    let mut state = log.state.lock();
    let old_segments = state.segments.replace(sources.len(), cleaned);
    state.invalidate_positions();
    drop(state);

    drop(file_lock);
    drop(old_segments);
    for file in last_handles {
        file.free_gradually();
    }
    Ok(())
}

/// Returns whether the log still has exactly these segments, in a row from `base_offset` on.
fn are_unchanged(sources: &[SourceSegment], segments: &LogSegments, base_offset: Offset) -> bool {
    let current = segments.starting_from(base_offset);
    current.len() >= sources.len() && sources.iter().zip(current).all(|(source, segment)| source.matches(segment))
}

fn open_large_files(log: &Log, sources: &[SourceSegment]) -> Vec<File> {
    let large_sources = sources.iter().filter(|source| source.size >= LARGE_FILE_BYTES).take(MAX_HELD_FILES);
    large_sources.filter_map(|source| log.disk().open(&log.segment_path(source.base_offset)).ok()).collect()
}

fn swap_files(log: &Log, swap: Swap, cleaned: &Segment, sources: &[SourceSegment]) -> io::Result<()> {
    let disk = log.disk();
    let dir = log.dir();
    let removed_segments: Vec<_> = sources.iter().skip(1).map(|source| source.base_offset).collect();

    for (stage, steps) in swap.stages(&dir, &removed_segments, cleaned.has_aborted_txns()).iter().enumerate() {
        if let Err(error) = run_stage(disk, &dir, steps) {
            // A marker alone changes nothing. After any later failure, only recovery can tell how far the swap came.
            let only_creates_marker = stage == 0;
            if !only_creates_marker {
                disk.fail(&error);
            }
            return Err(error);
        }
    }
    Ok(())
}

fn run_stage(disk: &Disk, dir: &Path, steps: &[SwapStep]) -> io::Result<()> {
    for step in steps {
        step.apply(disk)?;
    }
    disk.sync_dir(dir)
}
