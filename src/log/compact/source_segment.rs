//! A segment that compaction reads. Compaction runs without the log's locks, so it works on a copy of the segment's
//! summary, and checks before each use that the log still has that segment.

use crate::log::segment::{LogSegments, MAX_SEGMENT_OFFSETS, Segment};
use crate::protocol::Offset;
use crate::settings::TopicSettings;

/// What compaction needs to know about a segment.
#[derive(Clone, Copy)]
pub struct SourceSegment {
    pub base_offset: Offset,
    pub next_offset: Offset,
    pub size: u32,
    pub last_stable_offset_at_end: Offset,
    oldest_ms: i64,
    newest_ms: i64,
}

impl SourceSegment {
    pub fn new(segment: &Segment) -> Self {
        Self {
            base_offset: segment.base_offset(),
            next_offset: segment.next_offset(),
            size: segment.size(),
            last_stable_offset_at_end: segment.last_stable_offset_at_end(),
            oldest_ms: segment.oldest_ms(),
            newest_ms: segment.newest_ms(),
        }
    }

    /// Returns whether `segment` is still the segment that this was copied from.
    pub fn matches(&self, segment: &Segment) -> bool {
        self.base_offset == segment.base_offset()
            && self.next_offset == segment.next_offset()
            && self.size == segment.size()
    }

    /// Returns this segment from the log's list, unless retention has deleted it or a repair has changed it.
    pub fn find_in<'a>(&self, segments: &'a LogSegments) -> Option<&'a Segment> {
        segments.get(self.base_offset).filter(|segment| self.matches(segment))
    }

    /// Returns whether one segment can hold the batches of both this segment and `next`.
    pub fn can_merge_with(&self, next: &Self, max_bytes: u32, settings: &TopicSettings) -> bool {
        if next.next_offset - self.base_offset >= MAX_SEGMENT_OFFSETS {
            return false;
        }
        if self.size == 0 {
            return true;
        }
        // Retention goes by a segment's newest record. Old records that were merged with new ones again and again would
        // never expire.
        let has_time_retention = settings.delete && settings.retention_ms.is_some();
        let spans_too_long = has_time_retention && next.newest_ms.saturating_sub(self.oldest_ms) > settings.segment_ms;
        let is_too_large = self.size.saturating_add(next.size) > max_bytes;
        !spans_too_long && !is_too_large
    }
}
