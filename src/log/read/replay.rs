//! Reading a whole log, as the broker does with those that hold its own state.

use super::Span;
use crate::blocking::Blocking;
use crate::log::segment::reader::{Cursor, SCAN_WINDOW_BYTES};
use crate::log::state::LogState;
use crate::log::{Log, LogError};
use crate::record::{Batch, BatchHeader};

impl Log {
    /// Visits the key and value of every visible record. `visit` gives `None` for one that it cannot read. Blocks.
    pub fn replay_keyed(
        &self,
        mut visit: impl FnMut(&BatchHeader, &[u8], Option<&[u8]>) -> Option<()>,
    ) -> Result<(), LogError> {
        self.replay(|batch| {
            let mut readable = true;
            let walked = batch.for_each(|record| {
                readable &= record.key.and_then(|key| visit(&batch.header, key, record.value)).is_some()
            });
            let unreadable = || LogError::Unreadable { log: self.name().into(), offset: batch.header.base_offset };
            (readable && walked.is_ok()).then_some(()).ok_or_else(unreadable)
        })
    }

    /// Visits every visible batch in order. Blocks.
    pub fn replay<E: From<LogError>>(&self, mut visit: impl FnMut(&Batch<'_>) -> Result<(), E>) -> Result<(), E> {
        let mut offset = self.offset_snapshot().log_start_offset;
        self.mending(Blocking::Allowed, || {
            loop {
                let span = |state: &mut LogState| {
                    state.visible_segment(offset).map(|it| Span::of(state, it, offset)).transpose()
                };
                let Some(span) = self.with_state(Blocking::Allowed, span)? else { return Ok(Ok(())) };
                let (mut cursor, mut position) =
                    (Cursor::new(&span.file, span.end, SCAN_WINDOW_BYTES, Blocking::Allowed), span.from);
                // All of it first, since only the next batch shows that one has a damaged offset.
                cursor.check(position..span.end, span.base..span.next, span.has_gaps)?;
                while position < span.end {
                    let batch = cursor.batch(position)?;
                    position += u64::from(batch.header.size);
                    if batch.header.last_offset() >= offset {
                        offset = batch.header.next_offset().min(span.next);
                        if let Err(error) = visit(&batch) {
                            return Ok(Err(error));
                        }
                    }
                }
                offset = span.next;
            }
        })?
    }
}
