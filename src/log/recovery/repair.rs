//! Takes out of a segment what is not a sound batch. Nothing is thrown away: it is saved beside the segment.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::disk::{File, WritePriority, if_found, is_full};
use crate::log::segment::reader::SCAN_WINDOW_BYTES;
use crate::log::segment::{LOG, file_path, remove_indexes};
use crate::log::{AbortedTxn, Log};
use crate::protocol::Offset;
use crate::record::{Batch, BatchHeader, NO_TIMESTAMP, TxnMarker, TxnResult, now_ms};

pub(in crate::log) const ASIDE: &str = ".damaged";
const MAX_LOSSES_KEPT: usize = 10_000;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the records at offsets {} to {} of {} are lost", offsets.start, offsets.end + -1, file.display())]
pub struct Loss {
    pub file: PathBuf,
    pub offsets: Range<Offset>,
}

/// Bytes to take out, and what goes in their place.
pub(in crate::log) struct Hole {
    pub bytes: Range<u64>,
    pub fillers: Vec<Batch<'static>>,
}

/// A name that neither recovery nor Kafka takes for a segment.
fn aside_path(file: &Path, position: u64) -> PathBuf {
    file.with_added_extension(format!("{position}-{}{ASIDE}", now_ms()))
}

impl Log {
    /// Whether anything that was taken out of the log still lies beside it.
    pub fn has_been_mended(&self) -> io::Result<bool> {
        Ok(if_found(self.manager.disk().list(&self.dir()))?
            .unwrap_or_default()
            .iter()
            .any(|name| name.ends_with(ASIDE)))
    }

    /// What goes in the place of lost offsets. Empty batches keep them from being used again, and consumers step over
    /// those. The markers of `aborts` are made anew, or their transactions' records would count as committed.
    pub(in crate::log) fn fillers(&self, lost: Range<Offset>, aborts: &[AbortedTxn]) -> Vec<Batch<'static>> {
        let (state, mut fillers, mut next) = (self.state.lock(), Vec::new(), lost.start);
        let placed = |base_offset, Batch { header, payload }| {
            Batch::sealed(BatchHeader { base_offset, leader_epoch: state.epochs.at(base_offset), ..header }, payload)
        };
        let empty = |offsets: Range<Offset>| {
            let last_offset_delta = i32::try_from(offsets.end - offsets.start - 1).ok().filter(|delta| *delta >= 0)?;
            let header = BatchHeader { last_offset_delta, ..BatchHeader::EMPTY };
            Some(placed(offsets.start, Batch { header, payload: Vec::new().into() }))
        };
        for &AbortedTxn { producer_id, marker: offset, .. } in aborts {
            if (next..lost.end).contains(&offset) {
                let producer_epoch = state.producers.epoch(producer_id).unwrap_or(0);
                let marker =
                    TxnMarker { producer_id, producer_epoch, decision: TxnResult::Abort, coordinator_epoch: 0 };
                fillers.extend(empty(next..offset).into_iter().chain([placed(offset, marker.to_batch(NO_TIMESTAMP))]));
                next = offset + 1;
            }
        }
        fillers.extend(empty(next..lost.end));
        fillers
    }

    /// Mends the holes, which are in order. Gives the file as it is then, which the caller has to sync with its name.
    pub(in crate::log) fn mend(&self, mut file: File, holes: &[Hole]) -> io::Result<File> {
        let (disk, size) = (self.manager.disk(), file.size()?);
        let (mut saved, draft_path) = (Vec::new(), file.path().with_added_extension("tmp"));
        // Each fetch tries again, and what the failures left would eat up the reserve.
        let undo = |paths: &[PathBuf], error| paths.iter().try_for_each(|path| disk.remove_file(path)).and(Err(error));
        for hole in holes {
            self.save(&file, hole, size).map(|path| saved.extend(path)).or_else(|error| undo(&saved, error))?;
        }
        disk.sync_dir(&self.dir())?;
        let fill = |file: &File, hole: &Hole, position| {
            hole.fillers.iter().try_fold(position, |position, Batch { header, payload }| {
                file.write_at([&header.to_bytes(), payload], position).map(|()| position + u64::from(header.size))
            })
        };
        if let [tail] = holes
            && tail.bytes.end == size
        {
            file.truncate(tail.bytes.start)?;
            fill(&file, tail, tail.bytes.start)?;
        } else {
            let (mut from, mut written) = (0, 0);
            let mut rewrite = || {
                let draft = disk.create(&draft_path)?;
                for hole in holes {
                    copy(&file, from..hole.bytes.start, &draft, written)?;
                    (written, from) = (fill(&draft, hole, written + hole.bytes.start - from)?, hole.bytes.end);
                }
                copy(&file, from..size, &draft, written)?;
                draft.sync()
            };
            saved.push(draft_path.clone());
            rewrite().or_else(|error| undo(&saved, error))?;
            // Once it has the name, the log must not go on with the old file.
            disk.rename(&draft_path, file.path())?;
            self.state.lock().unsynced.note_new_file(false);
            file = disk.open(file.path()).inspect_err(|error| disk.fail(error))?;
        }
        for filler in holes.iter().flat_map(|hole| &hole.fillers).map(|it| it.header).filter(|it| it.count == 0) {
            self.report_loss(Loss { file: file.path().into(), offsets: filler.base_offset..filler.next_offset() });
        }
        Ok(file)
    }

    fn save(&self, file: &File, hole: &Hole, size: u64) -> io::Result<Option<PathBuf>> {
        let (disk, Range { start, end }) = (self.manager.disk(), hole.bytes.clone());
        if start == end {
            return Ok(None);
        }
        let saved = disk.create(&aside_path(file.path(), start))?;
        let what = format!("bytes {start} to {end} of {} are no sound batches", file.path().display());
        if let Err(error) = copy(file, start..end, &saved, 0) {
            disk.remove_file(saved.path())?;
            // A tail that nobody was promised must not keep the broker from starting on a full disk.
            if !is_full(&error) || !hole.fillers.is_empty() || end < size {
                return Err(error);
            }
            tracing::warn!("{what}, and are cut off; the disk has no room to save them");
            return Ok(None);
        }
        tracing::warn!("{what}; moved to {}", saved.path().display());
        saved.sync().map(|()| Some(saved.path().into()))
    }

    pub(in crate::log) fn report_loss(&self, loss: Loss) {
        tracing::error!("{loss}");
        let mut losses = self.manager.losses.lock();
        if losses.len() < MAX_LOSSES_KEPT {
            losses.push(loss);
        }
    }

    /// For a segment that lies past the log's end.
    pub(in crate::log) fn set_segment_aside(&self, base: Offset) -> io::Result<()> {
        let (disk, dir) = (self.manager.disk(), self.dir());
        let path = file_path(&dir, base, LOG);
        remove_indexes(disk, &dir, base)?;
        if disk.stat(&path)?.size == 0 {
            return disk.remove_file(&path);
        }
        let aside = aside_path(&path, 0);
        tracing::warn!("{} lies past the end of the log; moved to {}", path.display(), aside.display());
        disk.rename(&path, &aside)
    }
}

fn copy(from: &File, range: Range<u64>, to: &File, position: u64) -> io::Result<()> {
    let mut buffer = vec![0; SCAN_WINDOW_BYTES];
    range.clone().step_by(SCAN_WINDOW_BYTES).try_for_each(|at| {
        let part = &mut buffer[..SCAN_WINDOW_BYTES.min((range.end - at) as usize)];
        from.read_at(part, at)?;
        to.write_claiming(WritePriority::Coordinator, [part], position + at - range.start)
    })
}
