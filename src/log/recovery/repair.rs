//! Removes from a segment what is not a valid batch, and puts fillers in its place.
//!
//! The removed bytes are first *quarantined*: copied into a `*.damaged` file beside the segment. That file and its name
//! are made durable before the segment changes, so no crash during a repair can destroy those bytes.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::disk::{Disk, File, WritePriority, is_disk_full};
use crate::log::segment::{SCAN_WINDOW_BYTES, log_path, remove_indexes};
use crate::log::{Log, Loss};
use crate::protocol::Offset;
use crate::record::{Batch, now_ms};

/// The end of a quarantine file's name. Neither recovery nor Kafka takes such a file for a segment.
pub const QUARANTINE_SUFFIX: &str = ".damaged";
/// The end of the name if the bytes lay past the acknowledged end, so that no acknowledged record was lost with them.
pub const TORN_SUFFIX: &str = ".torn.damaged";
/// The end of the name if the bytes are sound batches, which a mirror or a standby has truncated.
pub const TRUNCATED_SUFFIX: &str = ".truncated.damaged";

/// Bytes to remove from a segment, and the batches that take their place.
pub struct Hole {
    pub bytes: Range<u64>,
    pub fillers: Vec<Batch<'static>>,
    /// Whether the bytes lie past the acknowledged end.
    pub is_torn: bool,
}

/// Repairs the holes, which are in order, and reports the lost offsets. Returns the repaired file, which the caller has
/// to sync together with its name.
pub fn repair_file(log: &Log, file: File, holes: &[Hole]) -> io::Result<File> {
    // A recreated marker counts too. It may be an abort in the place of a commit, and the other nodes have the original.
    let replaces_acknowledged_batches = holes.iter().any(|hole| !hole.is_torn && !hole.fillers.is_empty());
    if replaces_acknowledged_batches {
        log.record_damage()?;
        log.manager.replica.report_repair();
    }

    let mut repair = FileRepair { log, size: file.size()?, file, holes, created_files: Vec::new() };
    repair.quarantine_holes()?;
    log.disk().sync_dir(&log.dir())?;

    let repaired = match holes {
        [hole] if hole.bytes.end == repair.size => repair.replace_tail(hole)?,
        _ => repair.replace_file()?,
    };
    for offsets in lost_offsets(holes) {
        log.manager.report_loss(Loss { file: repaired.path().into(), offsets });
    }
    Ok(repaired)
}

/// Takes a whole segment out of the log, because it lies past the log's end.
pub fn quarantine_segment(log: &Log, base_offset: Offset) -> io::Result<()> {
    let disk = log.disk();
    let dir = log.dir();
    let path = log_path(&dir, base_offset);
    remove_indexes(disk, &dir, base_offset)?;
    if disk.stat(&path)?.size == 0 {
        return disk.remove_file(&path);
    }
    let new_path = quarantine_path(&path, 0, TORN_SUFFIX);
    tracing::warn!("{} lies past the end of the log; moved to {}", path.display(), new_path.display());
    disk.rename(&path, &new_path)
}

struct FileRepair<'a> {
    log: &'a Log,
    file: File,
    size: u64,
    holes: &'a [Hole],
    /// The files that this repair has created, and has to remove if it fails.
    created_files: Vec<PathBuf>,
}

impl FileRepair<'_> {
    fn disk(&self) -> &Disk {
        self.log.disk()
    }

    fn quarantine_holes(&mut self) -> io::Result<()> {
        for hole in self.holes {
            if let Err(error) = self.quarantine_hole(hole) {
                self.remove_created_files()?;
                return Err(error);
            }
        }
        Ok(())
    }

    fn quarantine_hole(&mut self, hole: &Hole) -> io::Result<()> {
        let Range { start, end } = hole.bytes;
        if start == end {
            return Ok(());
        }
        let suffix = if hole.is_torn { TORN_SUFFIX } else { QUARANTINE_SUFFIX };
        let copy = self.disk().create(&quarantine_path(self.file.path(), start, suffix))?;
        let problem = format!("bytes {start} to {end} of {} are no sound batches", self.file.path().display());

        if let Err(error) = copy_range(&self.file, start..end, &copy, 0) {
            self.disk().remove_file(copy.path())?;
            // A torn write that nobody was promised must not keep the broker from starting on a full disk.
            let is_torn_tail = hole.fillers.is_empty() && end >= self.size;
            if is_torn_tail && is_disk_full(&error) {
                tracing::warn!("{problem}, and are cut off; the disk has no room to save them");
                return Ok(());
            }
            return Err(error);
        }

        tracing::warn!("{problem}; moved to {}", copy.path().display());
        copy.sync()?;
        self.created_files.push(copy.path().into());
        Ok(())
    }

    /// Repairs a single hole at the end of the file in place.
    fn replace_tail(self, hole: &Hole) -> io::Result<File> {
        self.file.truncate(hole.bytes.start)?;
        write_fillers(&self.file, hole, hole.bytes.start)?;
        Ok(self.file)
    }

    /// Writes a repaired copy of the file, and renames it over the original.
    fn replace_file(mut self) -> io::Result<File> {
        let temp_path = self.file.path().with_added_extension("tmp");
        self.created_files.push(temp_path.clone());
        if let Err(error) = self.write_repaired_copy(&temp_path) {
            self.remove_created_files()?;
            return Err(error);
        }

        let path = self.file.path();
        self.disk().rename(&temp_path, path)?;
        self.log.state.lock().flush.mark_dir_changed();
        // The old file has lost its name. If the new one cannot be opened, the log must not continue with the old one.
        self.disk().open(path).inspect_err(|error| self.disk().fail(error))
    }

    fn write_repaired_copy(&self, path: &Path) -> io::Result<()> {
        let copy = self.disk().create(path)?;
        let mut read_position = 0;
        let mut write_position = 0;
        for hole in self.holes {
            copy_range(&self.file, read_position..hole.bytes.start, &copy, write_position)?;
            write_position += hole.bytes.start - read_position;
            write_position = write_fillers(&copy, hole, write_position)?;
            read_position = hole.bytes.end;
        }
        copy_range(&self.file, read_position..self.size, &copy, write_position)?;
        copy.sync()
    }

    /// Cleans up after a failure. Each fetch tries the repair again, so leftovers would soon use up the disk's reserve.
    fn remove_created_files(&self) -> io::Result<()> {
        for path in &self.created_files {
            self.disk().remove_file(path)?;
        }
        Ok(())
    }
}

/// Writes the hole's fillers at `position`, and returns the position after them.
fn write_fillers(file: &File, hole: &Hole, mut position: u64) -> io::Result<u64> {
    for filler in &hole.fillers {
        file.write_at([&filler.header.to_bytes(), &filler.payload], position)?;
        position += u64::from(filler.header.size);
    }
    Ok(position)
}

/// Returns the offsets that may have been acknowledged, and that only empty batches will cover after the repair.
fn lost_offsets(holes: &[Hole]) -> Vec<Range<Offset>> {
    let fillers = holes.iter().filter(|hole| !hole.is_torn).flat_map(|hole| &hole.fillers);
    let empty_fillers = fillers.filter(|filler| filler.header.record_count == 0);
    empty_fillers.map(|filler| filler.header.base_offset..filler.header.next_offset()).collect()
}

/// Returns a new name for bytes that lay at `position` of a segment.
pub fn quarantine_path(segment_path: &Path, position: u64, suffix: &str) -> PathBuf {
    quarantine_path_at(segment_path, position, now_ms(), suffix)
}

/// Returns the name for bytes that lay at `position` of a segment until this time.
pub fn quarantine_path_at(segment_path: &Path, position: u64, time_ms: i64, suffix: &str) -> PathBuf {
    segment_path.with_added_extension(format!("{position}-{time_ms}{suffix}"))
}

/// Returns the time in `name`, if that is the name of a quarantine file with this suffix.
pub fn quarantine_time_ms(name: &str, suffix: &str) -> Option<i64> {
    let (_, time_ms) = name.strip_suffix(suffix)?.rsplit_once('-')?;
    time_ms.parse().ok()
}

/// Copies a range of `source` to `target_position` of `target`.
pub fn copy_range(source: &File, range: Range<u64>, target: &File, target_position: u64) -> io::Result<()> {
    let mut buffer = vec![0; SCAN_WINDOW_BYTES];
    for position in range.clone().step_by(SCAN_WINDOW_BYTES) {
        let chunk = &mut buffer[..SCAN_WINDOW_BYTES.min((range.end - position) as usize)];
        source.read_at(chunk, position)?;
        target.write_with_priority(WritePriority::Coordinator, [chunk], target_position + position - range.start)?;
    }
    Ok(())
}
