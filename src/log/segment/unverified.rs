//! Tracks the parts of a segment that have to be verified before they are sent to a consumer.
//!
//! A part is trusted only if this process wrote or verified it, and it has stayed in the page cache since.

use std::ops::Range;

/// The list grows to at most this many ranges. With readers at more places than this, some parts are verified twice.
const MAX_RANGES: usize = 16;

/// The unverified byte ranges of one segment.
#[derive(Default)]
pub struct UnverifiedRanges {
    /// The ranges are in rising order, and none is empty.
    ranges: Vec<Range<u32>>,
}

impl UnverifiedRanges {
    /// Returns the ranges for a segment of this size in which nothing is verified.
    pub fn whole_segment(size: u32) -> Self {
        if size == 0 {
            return Self::default();
        }
        let whole = 0..size;
        Self { ranges: vec![whole] }
    }

    /// Returns the first unverified position at or after `position`.
    pub fn first_from(&self, position: u32) -> Option<u32> {
        let range = self.ranges.iter().find(|range| range.end > position)?;
        Some(range.start.max(position))
    }

    /// Returns the position from which the rest of the segment is verified.
    pub fn end(&self) -> u32 {
        self.ranges.last().map_or(0, |range| range.end)
    }

    /// Takes `verified` out of the ranges, unless that would split them into too many.
    pub fn mark_verified(&mut self, verified: Range<u32>) {
        let parts_outside = |range: &Range<u32>| {
            let before = range.start..range.end.min(verified.start);
            let after = range.start.max(verified.end)..range.end;
            [before, after]
        };
        let remaining: Vec<_> = self.ranges.iter().flat_map(parts_outside).filter(|part| !part.is_empty()).collect();
        if remaining.len() <= MAX_RANGES {
            self.ranges = remaining;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_was_verified_counts_as_verified() {
        let mut unverified = UnverifiedRanges::whole_segment(100);
        unverified.mark_verified(20..30);
        unverified.mark_verified(0..10);
        unverified.mark_verified(25..60);

        assert_eq!(unverified.first_from(0), Some(10));
        assert_eq!(unverified.first_from(15), Some(15));
        assert_eq!(unverified.first_from(20), Some(60));
        assert_eq!(unverified.first_from(100), None);
    }
}
