//! Decides when a log is compacted, and how far. The decision reads no file.

use crate::log::LogKind;
use crate::log::segment::Segment;
use crate::log::state::LogState;
use crate::protocol::Offset;

/// An internal log may have this many uncompacted bytes, or as many as it has compacted bytes if that is more.
const REPLAY_SLACK_BYTES: u64 = 1 << 20;
/// The time of something that is not going to happen.
const NEVER_MS: i64 = i64::MAX;

/// What the cleaner should do with a log now.
#[derive(Default)]
pub struct CompactionPlan {
    /// The base offset of the active segment, if it has to be sealed so that compaction can reach it.
    pub roll_segment: Option<Offset>,
    /// The offset up to which the log is to be compacted.
    pub compact_until: Option<Offset>,
    /// When the passing of time alone may change the plan.
    pub next_check_ms: Option<i64>,
}

impl CompactionPlan {
    pub fn new(state: &LogState, kind: LogKind, now_ms: i64) -> Self {
        if !state.settings.compact {
            return Self::default();
        }
        let Some(active) = state.segments.last() else { return Self::default() };
        let cleanable = CleanableSegments::find(state, now_ms);

        let uncompacted_bytes = state.segments.size() - cleanable.clean_bytes;
        let slows_down_start =
            kind == LogKind::Internal && uncompacted_bytes > cleanable.clean_bytes.max(REPLAY_SLACK_BYTES);

        // While older segments have to wait, a roll at every check would only produce many small segments.
        let is_worth_rolling = cleanable.held_back_until_ms.is_none() || u64::from(active.size()) >= REPLAY_SLACK_BYTES;
        let roll_deadline_ms = if active.is_empty() { NEVER_MS } else { max_lag_deadline_ms(state, active) };
        let should_roll = !active.is_empty() && (roll_deadline_ms <= now_ms || (slows_down_start && is_worth_rolling));

        let compact_deadline_ms = cleanable.deadline_ms.min(state.compaction.progress.earliest_delete_horizon_ms);
        let should_compact = compact_deadline_ms <= now_ms
            || cleanable.exceeds_dirty_ratio(state.settings.min_cleanable_dirty_ratio)
            || (slows_down_start && cleanable.dirty_bytes > 0);

        let next_check_ms =
            roll_deadline_ms.min(compact_deadline_ms).min(cleanable.held_back_until_ms.unwrap_or(NEVER_MS));
        Self {
            roll_segment: should_roll.then_some(active.base_offset()),
            compact_until: should_compact.then_some(cleanable.end_offset),
            next_check_ms: (next_check_ms < NEVER_MS).then_some(next_check_ms),
        }
    }
}

/// A summary of the sealed segments, from the oldest on, that may be compacted now.
struct CleanableSegments {
    /// The offset after the last of these segments.
    end_offset: Offset,
    /// The size of those segments that have been compacted before.
    clean_bytes: u64,
    /// The size of those segments that have not.
    dirty_bytes: u64,
    /// When the first dirty segment reaches `max.compaction.lag.ms`.
    deadline_ms: i64,
    /// If a sealed segment may not be compacted yet, the earliest time at which it may be.
    held_back_until_ms: Option<i64>,
}

impl CleanableSegments {
    fn find(state: &LogState, now_ms: i64) -> Self {
        let mut cleanable = Self {
            end_offset: Offset(0),
            clean_bytes: 0,
            dirty_bytes: 0,
            deadline_ms: NEVER_MS,
            held_back_until_ms: None,
        };
        // No record from the last stable offset on may be dropped, or may make an older record obsolete.
        let last_stable_offset = state.last_stable_offset();
        let min_lag_ms = state.settings.min_compaction_lag_ms;

        for segment in state.segments.sealed() {
            let is_clean = segment.next_offset() <= state.compaction.progress.first_dirty_offset;
            let old_enough_at_ms =
                if is_clean || min_lag_ms <= 0 { i64::MIN } else { segment.newest_ms().saturating_add(min_lag_ms) };
            if segment.next_offset() > last_stable_offset || old_enough_at_ms > now_ms {
                cleanable.held_back_until_ms = Some(old_enough_at_ms.max(now_ms));
                break;
            }

            cleanable.end_offset = segment.next_offset();
            if is_clean {
                cleanable.clean_bytes += u64::from(segment.size());
            } else {
                cleanable.dirty_bytes += u64::from(segment.size());
                cleanable.deadline_ms = cleanable.deadline_ms.min(max_lag_deadline_ms(state, segment));
            }
        }
        cleanable
    }

    fn exceeds_dirty_ratio(&self, ratio: f64) -> bool {
        self.dirty_bytes as f64 > (self.clean_bytes + self.dirty_bytes) as f64 * ratio
    }
}

/// Returns when the segment's first batch reaches `max.compaction.lag.ms`.
fn max_lag_deadline_ms(state: &LogState, segment: &Segment) -> i64 {
    segment.oldest_ms().saturating_add(state.settings.max_compaction_lag_ms)
}
