//! The transactions that hold back the last stable offset: those that are open, and those whose marker is not yet
//! visible, since a crash could still take it back.

use std::collections::{BTreeSet, VecDeque};

use crate::protocol::Offset;

#[derive(Default)]
pub(in crate::log) struct Unstable {
    /// By their first offsets.
    open: BTreeSet<Offset>,
    ending: BTreeSet<Offset>,
    /// The offset of the marker of each of `ending`, and its first offset.
    markers: VecDeque<(Offset, Offset)>,
}

impl Unstable {
    pub fn begin(&mut self, first_offset: Offset) {
        self.open.insert(first_offset);
    }

    pub fn end(&mut self, first_offset: Offset, marker: Offset) {
        self.open.remove(&first_offset);
        self.ending.insert(first_offset);
        self.markers.push_back((marker, first_offset));
    }

    pub fn reveal(&mut self, high_watermark: Offset) {
        while let Some((_, first_offset)) = self.markers.pop_front_if(|(marker, _)| *marker < high_watermark) {
            self.ending.remove(&first_offset);
        }
    }

    pub fn first_open(&self) -> Option<Offset> {
        self.open.first().copied()
    }

    pub fn first(&self) -> Option<Offset> {
        self.open.first().into_iter().chain(self.ending.first()).min().copied()
    }
}
