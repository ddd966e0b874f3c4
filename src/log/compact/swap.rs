//! Puts a draft in the place of the segments that it was made from, so that a crash at any step loses nothing.
//!
//! A *marker*, an empty file that names their range of offsets, is made durable first. Then the draft takes the name of
//! the first segment, which is the step that counts, and the others are removed. For recovery, a marker means that the
//! checkpoint's description of the first segment may be of an older file, and that segments which it overlaps are
//! left over. One that it does not overlap had only obsolete records, and does no harm. The marker stays until a
//! checkpoint describes the new segment.

use std::io;
use std::path::{Path, PathBuf};

use super::Interrupted;
use super::draft::Extent;
use crate::disk::{Disk, File};
use crate::log::Log;
use crate::log::segment::{ABORTS, INDEXES, LOG, Segment, file_path, parse_name, remove_indexes};
use crate::protocol::Offset;

/// The directory for drafts, inside the log's.
pub const DRAFTS: &str = "compacting";
const MARKER: &str = "swap";
/// Replaced files from this size on, up to this many, are freed only after the lock is let go.
const LARGE_BYTES: u32 = 4 << 20;
const MAX_HELD_FILES: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Swap {
    pub base: Offset,
    /// The offset after the last segment that is replaced.
    pub until: Offset,
}

pub enum Step {
    Create(PathBuf),
    Rename(PathBuf, PathBuf),
    Remove(PathBuf),
}

impl Step {
    pub fn take(&self, disk: &Disk) -> io::Result<()> {
        match self {
            Self::Create(path) => disk.open_or_create(path).map(drop),
            Self::Rename(from, to) => disk.rename(from, to),
            Self::Remove(path) => disk.remove_file(path),
        }
    }
}

impl Swap {
    fn marker(&self, dir: &Path) -> PathBuf {
        dir.join(format!("{:020}-{:020}.{MARKER}", self.base.0, self.until.0))
    }

    pub fn parse(name: &str) -> Option<Self> {
        let (base, rest) = name.split_once('-')?;
        Some(Self { base: Offset(base.parse().ok()?), until: parse_name(rest, MARKER)? })
    }

    /// Whether the segment with this base offset is one of those after the first.
    pub fn removes(&self, base: Offset) -> bool {
        self.base < base && base < self.until
    }

    /// The directory is synced after each stage. Within one, steps may become durable in any order.
    ///
    /// The other segments go one by one, oldest first, so that no record outlasts the marker or tombstone that ends it.
    pub fn stages(&self, dir: &Path, others: &[Offset], has_aborts: bool) -> Vec<Vec<Step>> {
        let files = |dir: &Path, base| {
            [INDEXES[0].0, INDEXES[1].0, ABORTS, LOG].map(|extension| file_path(dir, base, extension))
        };
        let is_made = |path: &Path| has_aborts || path.extension().is_none_or(|extension| extension != ABORTS);
        let renames = files(&dir.join(DRAFTS), self.base).into_iter().zip(files(dir, self.base));
        let replace = renames.map(|(from, to)| if is_made(&from) { Step::Rename(from, to) } else { Step::Remove(to) });
        let removals = others.iter().map(|base| files(dir, *base).map(Step::Remove).into());
        [vec![Step::Create(self.marker(dir))], replace.collect()].into_iter().chain(removals).collect()
    }
}

impl Log {
    pub(super) fn swap(&self, new: Segment, old: &[Extent]) -> Result<(), Interrupted> {
        let chores = self.begin_chores()?;
        let (disk, dir) = (self.manager.disk(), self.dir());
        let swap = Swap { base: new.base(), until: old.last().map_or(new.base(), |last| last.next) };
        let places = {
            let mut state = self.state.lock();
            let first = state.segments.partition_point(|segment| segment.base() < swap.base);
            let is_there = |(at, old): (usize, &Extent)| state.segments.get(at).is_some_and(|now| old.describes(now));
            if !(first..).zip(old).all(is_there) {
                return Err(Interrupted::Overtaken);
            }
            state.compaction.swaps.push(swap);
            first..first + old.len()
        };
        let large = old.iter().filter(|old| old.size >= LARGE_BYTES).take(MAX_HELD_FILES);
        let last_handles: Vec<_> = large.map(|old| disk.open(&file_path(&dir, old.base, LOG))).collect();

        let run =
            |steps: &Vec<Step>| steps.iter().try_for_each(|step| step.take(disk)).and_then(|()| disk.sync_dir(&dir));
        let others: Vec<_> = old.iter().skip(1).map(|old| old.base).collect();
        let stages = swap.stages(&dir, &others, new.has_aborts());
        run(&stages[0])?;
        // Only recovery can tell how far a failed swap came.
        stages[1..].iter().try_for_each(run).inspect_err(|error| disk.fail(error))?;

        self.manager.stats.compacted_bytes.add(old.iter().map(|old| u64::from(old.size)).sum());
        self.manager.stats.kept_bytes.add(new.size().into());
        let mut state = self.state.lock();
        let replaced: Vec<_> = state.segments.drain(places.clone()).collect();
        state.segments.insert(places.start, new);
        state.relink_segments();
        state.compaction.generation = state.compaction.generation.wrapping_add(1);
        drop((state, chores, replaced));
        last_handles.into_iter().flatten().for_each(File::free_gently);
        Ok(())
    }

    /// Takes note of a durable checkpoint, which saw the log at this generation.
    pub(in crate::log) fn note_checkpoint(&self, recovery_point: Offset, generation: u32) -> io::Result<()> {
        let Ok(_chores) = self.begin_chores() else { return Ok(()) };
        let described = {
            let compaction = &mut self.state.lock().compaction;
            compaction.recovery_point = recovery_point;
            if compaction.generation == generation { std::mem::take(&mut compaction.swaps) } else { Vec::new() }
        };
        described.iter().try_for_each(|swap| self.manager.disk().remove_file(&swap.marker(&self.dir())))
    }

    /// For recovery: removes the drafts, and gives the swaps that have markers among these names.
    pub(in crate::log) fn find_swaps(&self, names: &[String]) -> io::Result<Vec<Swap>> {
        let (disk, dir) = (self.manager.disk(), self.dir());
        let swaps: Vec<_> = names.iter().filter_map(|name| Swap::parse(name)).collect();
        // A power cut may keep the indexes of a segment whose removal it lets stand.
        let indexed =
            names.iter().filter_map(|name| INDEXES.iter().find_map(|(extension, _)| parse_name(name, extension)));
        for base in indexed.filter(|base| swaps.iter().any(|swap| swap.removes(*base))) {
            if !disk.exists(&file_path(&dir, base, LOG))? {
                remove_indexes(disk, &dir, base)?;
            }
        }
        if names.iter().any(|name| name == DRAFTS) {
            disk.remove_dir(&dir.join(DRAFTS))?;
        }
        self.state.lock().compaction.swaps.clone_from(&swaps);
        Ok(swaps)
    }

    /// For recovery: removes a segment whose live records an earlier one has taken over, once that is durable.
    pub(in crate::log) fn remove_leftover(&self, base: Offset) -> io::Result<()> {
        let (disk, dir) = (self.manager.disk(), self.dir());
        self.state.lock().unsynced.note_new_file(false);
        remove_indexes(disk, &dir, base)?;
        disk.remove_file(&file_path(&dir, base, LOG))
    }
}
