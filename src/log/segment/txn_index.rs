//! Aborted transactions, which `read_committed` consumers are told of so that they can pass over their records.
//!
//! Each is an entry in the `.txnindex` of the segment that holds its marker.

use std::collections::HashMap;
use std::ops::{ControlFlow, Range};
use std::path::Path;

use bytes::{Buf, BufMut};

use super::reader::{Cursor, SCAN_WINDOW_BYTES};
use super::{ABORTS, LOG, file_path};
use crate::blocking::Blocking;
use crate::disk::Disk;
use crate::log::blocking_op::BlockingOp;
use crate::log::{Log, LogError};
use crate::protocol::{Offset, ProducerId};
use crate::record::{BatchHeader, TxnResult};

pub(in crate::log) const ENTRY_BYTES: usize = 34;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AbortedTxn {
    pub producer_id: ProducerId,
    pub first_offset: Offset,
    pub(in crate::log) marker: Offset,
    /// No transaction that ends later began before this offset.
    pub(in crate::log) stable: Offset,
}

impl AbortedTxn {
    /// Whatever a segment's index file holds, which may be nothing or noise.
    pub(in crate::log) fn read_unchecked(disk: &Disk, dir: &Path, base: Offset) -> Vec<Self> {
        let bytes = disk.read(&file_path(dir, base, ABORTS)).unwrap_or_default();
        let entries = bytes.as_chunks().0.iter().map(Self::from_bytes);
        entries.filter(|it| it.producer_id.0 >= 0 && (Offset(0)..it.marker).contains(&it.first_offset)).collect()
    }

    pub(in crate::log) fn to_bytes(self) -> [u8; ENTRY_BYTES] {
        let mut bytes = [0; ENTRY_BYTES];
        let mut after_version = &mut bytes[2..];
        for field in [self.producer_id.0, self.first_offset.0, self.marker.0, self.stable.0] {
            after_version.put_i64(field);
        }
        bytes
    }

    pub(in crate::log) fn from_bytes(bytes: &[u8; ENTRY_BYTES]) -> Self {
        let mut after_version = &bytes[2..];
        let [producer_id, first_offset, marker, stable] = [(); 4].map(|()| after_version.get_i64());
        Self {
            producer_id: ProducerId(producer_id),
            first_offset: Offset(first_offset),
            marker: Offset(marker),
            stable: Offset(stable),
        }
    }
}

impl Log {
    /// Those with records among these offsets, by their first offsets.
    pub(in crate::log) fn aborted(&self, offsets: Range<Offset>, on: Blocking) -> Result<Vec<AbortedTxn>, LogError> {
        let (mut found, mut from) = (Vec::new(), offsets.start);
        self.with_state(on, |state| {
            // Retention may have taken an index since the records were read.
            if state.segments.front().is_some_and(|oldest| from < oldest.base()) {
                return Err(LogError::OutOfRange {
                    offset: from,
                    start: state.log_start_offset,
                    end: state.log_end_offset,
                }
                .into());
            }
            for segment in state.segments.range(state.segment_index(from)..) {
                let flow = segment.visit_aborted(from, |aborted| {
                    found.extend(Some(aborted).filter(|it| it.first_offset < offsets.end));
                    if aborted.stable >= offsets.end { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
                });
                // Also when nothing that was open at the end of these offsets can have ended later.
                if flow.or(Err(BlockingOp::MapIndexes(segment.base())))?.is_break()
                    || segment.stable_at_end() >= offsets.end
                {
                    break;
                }
                from = segment.next_offset();
            }
            Ok(())
        })?;
        found.sort_unstable_by_key(|aborted| aborted.first_offset);
        Ok(found)
    }
}

/// What a stretch of the log says of one producer.
#[derive(Default)]
struct Trace {
    /// Of its transactional batches since its last marker.
    first_offset: Option<Offset>,
    has_marker: bool,
}

/// Finds where transactions began from the segments alone, for an index that has to be made anew.
#[derive(Default)]
pub(in crate::log) struct History {
    traces: HashMap<ProducerId, Trace>,
    /// The earlier segments that have not been read, with their sizes.
    unread: Vec<(Offset, u32)>,
}

impl History {
    pub fn before(log: &Log, base: Offset) -> Self {
        let state = log.state.lock();
        let earlier = state.segments.iter().take_while(|segment| segment.base() < base);
        Self { traces: HashMap::new(), unread: earlier.map(|segment| (segment.base(), segment.size())).collect() }
    }

    fn trace(&mut self, batch: &BatchHeader) {
        if batch.has(BatchHeader::TRANSACTIONAL) {
            let trace = self.traces.entry(batch.producer_id).or_default();
            match batch.has(BatchHeader::CONTROL) {
                true => *trace = Trace { first_offset: None, has_marker: true },
                false => _ = trace.first_offset.get_or_insert(batch.base_offset),
            }
        }
    }

    /// Takes the segment's next batch. Earlier segments are read only as far back as an abort needs.
    pub fn note(
        &mut self,
        log: &Log,
        batch: &BatchHeader,
        decision: Option<TxnResult>,
    ) -> Result<Option<AbortedTxn>, LogError> {
        let (producer_id, mut first_offset) = (batch.producer_id, None);
        if decision == Some(TxnResult::Abort) {
            while !self.traces.get(&producer_id).is_some_and(|trace| trace.has_marker) && self.read_earlier(log)? {}
            first_offset = self.traces.get(&producer_id).and_then(|trace| trace.first_offset);
        }
        self.trace(batch);
        // What else was open is not known, so the entry lets no search end early.
        Ok(first_offset.map(|first_offset| AbortedTxn {
            producer_id,
            first_offset,
            marker: batch.base_offset,
            stable: Offset(0),
        }))
    }

    fn read_earlier(&mut self, log: &Log) -> Result<bool, LogError> {
        let Some((base, size)) = self.unread.pop() else { return Ok(false) };
        let (file, mut earlier) = (log.manager.disk().open(&file_path(&log.dir(), base, LOG))?, Self::default());
        let walked = Cursor::new(&file, size.into(), SCAN_WINDOW_BYTES, Blocking::Allowed).seek(0, |_, batch| {
            earlier.trace(batch);
            false
        });
        // Damage there is mended when that segment is read; what came before it still counts.
        if let Err(error @ LogError::Io(_)) = walked {
            return Err(error);
        }
        for (producer_id, before) in earlier.traces {
            let trace = self.traces.entry(producer_id).or_default();
            if !trace.has_marker {
                *trace =
                    Trace { first_offset: before.first_offset.or(trace.first_offset), has_marker: before.has_marker };
            }
        }
        Ok(true)
    }
}
