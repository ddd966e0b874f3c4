//! Takes a log through compaction, in as many passes as its keys need.

use std::collections::HashSet;
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;

use super::draft::{Draft, Extent};
use super::keys::KeyMap;
use super::sieve::{Sieve, Verdict};
use super::{Interrupted, LogKind, Throttler};
use crate::blocking::Blocking;
use crate::log::Log;
use crate::log::commit::checkpoint::Compacted;
use crate::log::read::Span;
use crate::log::segment::reader::{Cursor, SCAN_WINDOW_BYTES};
use crate::log::state::LogState;
use crate::protocol::{Offset, ProducerId};
use crate::record::{Batch, BatchError};
use crate::settings::{CleanerSettings, TopicSettings};

/// A segment that needs no change is still merged with its neighbours while it has less than this share of
/// `segment.bytes`.
const SMALL_SHARE: u32 = 8;

struct Pass<'a> {
    log: &'a Log,
    sieve: Sieve,
    pace: &'a mut Throttler,
}

impl Log {
    /// Compacts the sealed segments that end by `until`.
    pub(super) fn compact(
        self: &Arc<Self>,
        until: Offset,
        settings: &CleanerSettings,
        pace: &mut Throttler,
        clock: impl Fn() -> i64,
    ) -> Result<(), Interrupted> {
        loop {
            pace.settle()?;
            let state = self.state.lock();
            if !state.settings.compact {
                return Ok(());
            }
            let (sources, from) =
                (state.compactable(until), state.compaction.done.clean_offset.max(state.log_start_offset));
            let end = sources.last().map_or(Offset(0), |last| last.next);
            let (topic, producers_last): (Arc<TopicSettings>, _) =
                (state.settings.clone(), state.producers.last_batches().collect());
            drop(state);

            let keys = KeyMap::new(usize::try_from(end - from).unwrap_or_default(), settings);
            let aborted = sources.first().map(|first| self.aborted(first.base..end, Blocking::Allowed)).transpose()?;
            let sieve = Sieve {
                aborted: aborted.into_iter().flatten().map(|it| ((it.producer_id, it.marker), it)).collect(),
                with_remains: HashSet::new(),
                marker_retention_ms: (self.kind == LogKind::User).then_some(topic.delete_retention_ms),
                settings: topic,
                now_ms: clock(),
                keys,
                end,
                producers_last,
                last_batch_end: end,
                next_horizon_ms: i64::MAX,
            };
            let mut pass = Pass { log: self, sieve, pace };
            let outcome = pass.learn_keys(&sources, from).and_then(|()| pass.rewrite(&sources));
            self.remove_drafts()?;
            outcome?;

            let (reached, next_horizon_ms) = (pass.sieve.end, pass.sieve.next_horizon_ms);
            let mut state = self.state.lock();
            let clean_offset = state.compaction.done.clean_offset.max(reached);
            state.compaction.done = Compacted { clean_offset, next_horizon_ms };
            // This brings on a checkpoint, which spares the next start a scan of the new segments.
            self.note_activity(&mut state, 0);
            drop(state);
            tracing::debug!(partition = self.name(), "compacted up to offset {reached}");
            if reached == end {
                return Ok(());
            }
        }
    }

    /// Visits the segment's batches until `visit` breaks, and gives what that ended with.
    fn visit_batches(
        &self,
        source: &Extent,
        pace: &mut Throttler,
        mut visit: impl FnMut(Batch<'_>, &mut Throttler) -> Result<ControlFlow<()>, Fault>,
    ) -> Result<ControlFlow<()>, Interrupted> {
        let span = self.with_state(Blocking::Allowed, |state| {
            let segment = state.segments.get(state.segments.partition_point(|found| found.base() < source.base));
            segment.filter(|found| source.describes(found)).map(|found| Span::of(state, found, source.base)).transpose()
        })?;
        let span = span.ok_or(Interrupted::Overtaken)?;
        let (mut cursor, mut position) = (Cursor::new(&span.file, span.end, SCAN_WINDOW_BYTES, Blocking::Allowed), 0);
        let mut next = span.base;
        while position < span.end {
            // No CRC covers a batch's offset, and a wrong one must not be copied or make others obsolete.
            let header = cursor.header(position)?;
            let end = position + u64::from(header.size);
            let bound = if end < span.end { cursor.header(end)?.base_offset } else { span.next };
            if header.base_offset < next || header.next_offset() > bound {
                return Err(cursor.damaged(position).into());
            }
            next = header.next_offset();
            let batch = cursor.batch(position)?;
            let size = batch.header.size;
            pace.spend(size)?;
            match visit(batch, pace) {
                Ok(Continue(())) => position += u64::from(size),
                Ok(Break(())) => return Ok(Break(())),
                Err(Fault::Unreadable) => return Err(cursor.damaged(position).into()),
                Err(Fault::Other(cause)) => return Err(cause),
            }
        }
        Ok(Continue(()))
    }
}

/// What can go wrong with one batch.
enum Fault {
    Unreadable,
    Other(Interrupted),
}

impl From<BatchError> for Fault {
    fn from(_: BatchError) -> Self {
        Self::Unreadable
    }
}

impl LogState {
    /// The high watermark's segment is left out too, since the mark holds a position in it.
    fn compactable(&self, until: Offset) -> Vec<Extent> {
        let until = until.min(self.compaction.recovery_point);
        let segments = self.segments.iter().map(Extent::of);
        segments.take_while(|segment| segment.next <= until && segment.base < self.high_watermark.segment).collect()
    }
}

impl Pass<'_> {
    fn learn_keys(&mut self, sources: &[Extent], from: Offset) -> Result<(), Interrupted> {
        for source in sources.iter().filter(|source| source.next > from) {
            let flow = self.log.visit_batches(source, self.pace, |batch, _| {
                self.sieve.learn(&batch, from)?;
                Ok(if batch.header.next_offset() < self.sieve.end { Continue(()) } else { Break(()) })
            })?;
            if flow.is_break() {
                break;
            }
        }
        Ok(())
    }

    fn rewrite(&mut self, sources: &[Extent]) -> Result<(), Interrupted> {
        let settings = self.sieve.settings.clone();
        let max_bytes = self.log.manager.segment_bytes(&settings);
        let is_small = |source: &Extent| source.size < max_bytes / SMALL_SHARE;
        let mut rest = &sources[..sources.partition_point(|source| source.base < self.sieve.end)];
        while let Some(first) = rest.split_off_first() {
            let merges = is_small(first)
                && rest.first().is_some_and(|next| is_small(next) && first.takes(next, max_bytes, &settings));
            if !merges && let Some(with_remains) = self.unchanged(first)? {
                self.sieve.with_remains = with_remains;
                continue;
            }
            let mut draft = Draft::begin(self.log, first.base, settings.index_interval_bytes)?;
            self.sift(first, &mut draft)?;
            while let Some(next) = rest.first()
                && draft.extent().takes(next, max_bytes, &settings)
                && (draft.extent().size == 0 || is_small(next) || self.unchanged(next)?.is_none())
            {
                self.sift(next, &mut draft)?;
                rest = &rest[1..];
            }
            draft.install()?;
        }
        Ok(())
    }

    /// `None` if the segment would change. Otherwise what the sieve would know after it, which it does not yet.
    fn unchanged(&mut self, source: &Extent) -> Result<Option<HashSet<ProducerId>>, Interrupted> {
        let before = self.sieve.with_remains.clone();
        let flow = self.log.visit_batches(source, self.pace, |batch, _| {
            Ok(if matches!(self.sieve.judge(&batch)?, Verdict::Keep) { Continue(()) } else { Break(()) })
        })?;
        Ok(Some(std::mem::replace(&mut self.sieve.with_remains, before)).filter(|_| flow.is_continue()))
    }

    fn sift(&mut self, source: &Extent, draft: &mut Draft<'_>) -> Result<(), Interrupted> {
        draft.replaces.push(*source);
        let copy = |batch: Batch<'_>, pace: &mut Throttler| {
            if let Some(left) = self.sieve.sift(batch)? {
                let aborted = self.sieve.aborted.get(&(left.header.producer_id, left.header.base_offset));
                draft
                    .push(&left, aborted.copied())
                    .and_then(|()| pace.spend(left.header.size))
                    .map_err(Fault::Other)?;
            }
            Ok(Continue(()))
        };
        self.log.visit_batches(source, self.pace, copy).map(drop)
    }
}
