//! When a log is to be compacted, and how far. All of it is decided from memory.

use super::LogKind;
use crate::log::segment::Segment;
use crate::log::state::LogState;
use crate::protocol::Offset;

/// A log that the broker replays may have this much that is not compacted, or as much as is compacted if that is more.
const REPLAY_SLACK_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub(super) struct Need {
    /// The active segment, if it has to be sealed so that compaction can reach it.
    pub roll: Option<Offset>,
    /// The offset up to which the log is to be compacted now.
    pub compact: Option<Offset>,
    /// When time alone may change the answer.
    pub look_again_ms: Option<i64>,
}

impl LogState {
    /// No record from here on is dropped, or makes an older one obsolete.
    fn compaction_limit(&self) -> Offset {
        self.bounds().last_stable_offset
    }

    /// From when on a sealed segment may be compacted.
    fn ripe_ms(&self, segment: &Segment) -> i64 {
        match self.settings.min_compaction_lag_ms {
            lag @ 1.. if !self.is_compacted(segment) => segment.newest_ms().saturating_add(lag),
            _ => i64::MIN,
        }
    }

    fn is_compacted(&self, segment: &Segment) -> bool {
        segment.next_offset() <= self.compaction.done.clean_offset
    }

    pub(super) fn compaction_need(&self, audience: LogKind, now_ms: i64) -> Need {
        let Some(active) = self.segments.back().filter(|_| self.settings.compact) else { return Need::default() };
        let sealed = || self.segments.range(..self.segments.len() - 1);
        let is_ready =
            |segment: &&Segment| segment.next_offset() <= self.compaction_limit() && self.ripe_ms(segment) <= now_ms;
        let ready = || sealed().take_while(is_ready);
        let dirty = || ready().filter(|segment| !self.is_compacted(segment));
        let held_back = sealed().find(|segment| !is_ready(segment));

        let (ready_bytes, dirty_bytes) = (bytes(ready()), bytes(dirty()));
        let clean_bytes = ready_bytes - dirty_bytes;
        let slows_start = audience == LogKind::Internal
            && bytes(self.segments.iter()) - clean_bytes > clean_bytes.max(REPLAY_SLACK_BYTES);
        // While older segments have to wait, sealing this one at every look would only make many small ones.
        let worth_sealing = held_back.is_none() || u64::from(active.size()) >= REPLAY_SLACK_BYTES;

        let overdue_ms = |segment: &Segment| segment.oldest_ms().saturating_add(self.settings.max_compaction_lag_ms);
        let roll_ms = if active.size() > 0 { overdue_ms(active) } else { i64::MAX };
        let compact_ms = dirty().map(overdue_ms).fold(self.compaction.done.next_horizon_ms, i64::min);
        let roll = active.size() > 0 && (roll_ms <= now_ms || (slows_start && worth_sealing));
        let compact = compact_ms <= now_ms
            || dirty_bytes as f64 > ready_bytes as f64 * self.settings.min_cleanable_dirty_ratio
            || (slows_start && dirty_bytes > 0);
        let release_ms = held_back.map_or(i64::MAX, |segment| self.ripe_ms(segment).max(now_ms));
        Need {
            roll: roll.then(|| active.base()),
            compact: compact.then(|| ready().last().map_or(Offset(0), Segment::next_offset)),
            look_again_ms: Some(roll_ms.min(compact_ms).min(release_ms)).filter(|time| *time < i64::MAX),
        }
    }
}

fn bytes<'a>(segments: impl Iterator<Item = &'a Segment>) -> u64 {
    segments.map(|segment| u64::from(segment.size())).sum()
}
