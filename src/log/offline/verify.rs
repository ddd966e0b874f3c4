//! Checks the logs of a data directory that no broker has open, and changes nothing.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::blocking::Blocking;
use crate::disk::{Disk, if_found};
use crate::log::commit::checkpoint::{self, IndexSummary, LogCheckpoint, SegmentCheckpoint};
use crate::log::compact::swap::Swap;
use crate::log::recovery::scanner::{Ending, Scanner};
use crate::log::segment::reader::Cursor;
use crate::log::segment::{INDEXES, LOG, bases_in, file_path};
use crate::log::{LogError, Loss};
use crate::protocol::{Offset, Str};

pub struct Finding {
    /// The name of the log.
    pub log: String,
    /// The base offset of the segment.
    pub segment: Offset,
    file: PathBuf,
    fault: Fault,
}

enum Fault {
    /// The offsets are empty if it is not known that any were there.
    Damaged {
        bytes: Range<u64>,
        offsets: Range<Offset>,
    },
    Missing(Range<Offset>),
    Index,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: ", self.file.display())?;
        match &self.fault {
            Fault::Damaged { bytes: Range { start, end }, offsets } if offsets.is_empty() => {
                write!(f, "bytes {start} to {end} are damaged, at offset {}", offsets.start)
            }
            Fault::Damaged { bytes: Range { start, end }, offsets } => {
                write!(f, "bytes {start} to {end} are damaged, with offsets {} to {}", offsets.start, offsets.end + -1)
            }
            Fault::Missing(offsets) => write!(f, "offsets {} to {} are missing", offsets.start, offsets.end + -1),
            Fault::Index => write!(f, "the index is missing or damaged"),
        }
    }
}

/// The segments of the checkpoint that have no file, and that neither retention nor compaction can have taken.
pub(in crate::log) fn missing_segments(
    dir: &Path,
    saved: &LogCheckpoint,
    bases: &[Offset],
    swaps: &[Swap],
    after_clean_stop: bool,
) -> impl Iterator<Item = Loss> {
    let is_missing = move |base: Offset| {
        bases.binary_search(&base).is_err_and(|at| at > 0 || bases.is_empty() || after_clean_stop)
            && !swaps.iter().any(|it| it.removes(base))
    };
    let missing =
        saved.segments.iter().map(|saved| &saved.summary).filter(move |it| it.size > 0 && is_missing(it.base));
    missing.map(|summary| Loss { file: file_path(dir, summary.base, LOG), offsets: summary.base..summary.next })
}

pub struct Inspection {
    disk: Disk,
    root: PathBuf,
    /// Empty unless it is known to describe the files as they should be.
    checkpoint: HashMap<Str, LogCheckpoint>,
    /// The logs' names, each with the names in its directory.
    logs: Vec<(String, Vec<String>)>,
}

impl Inspection {
    /// Of the directories with these names, and those that should be there.
    pub fn plan(disk: Disk, root: &Path, names: Vec<String>, after_clean_stop: bool) -> Result<Self, LogError> {
        let checkpoint = checkpoint::read(&disk, root)?.filter(|_| after_clean_stop).unwrap_or_default();
        let names: BTreeSet<_> = checkpoint.keys().map(Str::to_string).chain(names).collect();
        let list = |name: String| Ok((name.clone(), if_found(disk.list(&root.join(name)))?.unwrap_or_default()));
        let logs = names.into_iter().map(list).collect::<Result<_, LogError>>()?;
        Ok(Self { disk, root: root.into(), checkpoint, logs })
    }

    /// The number of segments, and their size.
    pub fn extent(&self) -> Result<(usize, u64), LogError> {
        let paths = |(log, names): &(String, Vec<String>)| {
            let dir = self.root.join(log);
            bases_in(names).into_iter().map(move |base| file_path(&dir, base, LOG))
        };
        let mut paths = self.logs.iter().flat_map(paths);
        paths.try_fold((0, 0), |(count, bytes), path| Ok((count + 1, bytes + self.disk.stat(&path)?.size)))
    }

    /// Tells `progress` of the bytes that it reads.
    pub fn run(&self, mut progress: impl FnMut(u64)) -> Result<Vec<Finding>, LogError> {
        let (mut findings, unknown) = (Vec::new(), LogCheckpoint::default());
        for (log, names) in &self.logs {
            let (dir, saved) = (self.root.join(log), self.checkpoint.get(log.as_str()).unwrap_or(&unknown));
            let (bases, swaps) = (bases_in(names), Vec::from_iter(names.iter().filter_map(|name| Swap::parse(name))));
            let mut found = |segment, file, fault| findings.push(Finding { log: log.clone(), segment, file, fault });
            for Loss { file, offsets } in missing_segments(&dir, saved, &bases, &swaps, true) {
                found(offsets.start, file, Fault::Missing(offsets));
            }
            for (at, &base) in bases.iter().enumerate() {
                let described = saved.segments.binary_search_by_key(&base, |saved| saved.summary.base);
                let described = described.ok().map(|at| &saved.segments[at]);
                let path = file_path(&dir, base, LOG);
                let next = described.map(|described| described.summary.next);
                let has_gaps = described.is_none_or(|described| described.summary.has_gaps);
                let ending = Ending::before(&bases[at + 1..], &swaps, base, has_gaps);
                let ending = next.map_or(ending, |offset| Ending { offset, is_final: true, has_gaps });
                let faults = self.check_segment(&path, base, next, ending, &mut progress)?;
                faults.into_iter().for_each(|fault| found(base, path.clone(), fault));
                let indexes = described.map_or(Ok(Vec::new()), |described| self.bad_indexes(&dir, described))?;
                indexes.into_iter().for_each(|path| found(base, path, Fault::Index));
            }
        }
        Ok(findings)
    }

    fn check_segment(
        &self,
        path: &Path,
        base: Offset,
        known_end: Option<Offset>,
        ending: Ending,
        progress: &mut impl FnMut(u64),
    ) -> Result<Vec<Fault>, LogError> {
        let file = self.disk.open(path)?;
        let (size, mut position, mut next, mut faults) = (file.size()?, 0, base, Vec::new());
        let mut scanner = Scanner::new(&file, size, base..known_end.unwrap_or(base + (1 << 31)), ending);
        while position < size {
            let end = match scanner.take(position, true)? {
                Some(batch) => {
                    next = batch.next_offset();
                    position + u64::from(batch.size)
                }
                None => {
                    let claimed = scanner.claimed_end(position)?;
                    let (end, resumes_at) = scanner.end_of_damage(position)?;
                    let offsets = next..resumes_at.unwrap_or(if ending.is_final { ending.offset } else { claimed });
                    next = offsets.end;
                    faults.push(Fault::Damaged { bytes: position..end, offsets });
                    end
                }
            };
            progress(end - std::mem::replace(&mut position, end));
        }
        faults.extend(known_end.filter(|end| next < *end).map(|end| Fault::Missing(next..end)));
        Ok(faults)
    }

    fn bad_indexes(&self, dir: &Path, described: &SegmentCheckpoint) -> Result<Vec<PathBuf>, LogError> {
        let summaries = [&described.offset_index, &described.time_index, &described.abort_index];
        let mut bad = Vec::new();
        for (&IndexSummary { bytes, crc }, (extension, _)) in summaries.into_iter().zip(INDEXES) {
            let path = file_path(dir, described.summary.base, extension);
            let found = if_found(self.disk.open(&path))?
                .and_then(|file| Cursor::new(&file, bytes.into(), 0, Blocking::Allowed).crc(0, 0..bytes.into()).ok());
            bad.extend((bytes > 0 && found != Some(crc)).then_some(path));
        }
        Ok(bad)
    }
}
