//! The parts of a segment that have to be checked before they are sent: all but what this process wrote or checked,
//! and has had in the page cache since.

use std::ops::Range;

/// With more readers at different places than this, some parts are checked again.
const MAX_PARTS: usize = 16;

/// By position.
#[derive(Default)]
pub(in crate::log) struct Unchecked(Vec<Range<u32>>);

impl Unchecked {
    pub fn all(size: u32) -> Self {
        Self(Some(0..size).into_iter().filter(|all| !all.is_empty()).collect())
    }

    /// The first position from `position` on that is not checked.
    pub fn first_from(&self, position: u32) -> Option<u32> {
        self.0.iter().find(|part| part.end > position).map(|part| part.start.max(position))
    }

    /// All from here on is checked.
    pub fn end(&self) -> u32 {
        self.0.last().map_or(0, |part| part.end)
    }

    pub fn remove(&mut self, checked: Range<u32>) {
        let around =
            |part: &Range<u32>| [part.start..part.end.min(checked.start), part.start.max(checked.end)..part.end];
        let left: Vec<_> = self.0.iter().flat_map(around).filter(|part| !part.is_empty()).collect();
        if left.len() <= MAX_PARTS {
            self.0 = left;
        }
    }
}

#[test]
fn only_what_was_checked_counts_as_checked() {
    let mut unchecked = Unchecked::all(100);
    [20..30, 0..10, 25..60].into_iter().for_each(|range| unchecked.remove(range));
    assert_eq!([0, 15, 20, 100].map(|from| unchecked.first_from(from)), [Some(10), Some(15), Some(60), None]);
}
