//! Keeps track of which offsets of one log are in the store, and which are *holes* that have yet to be uploaded.
//!
//! Everything that has to go up is a hole: new records, extents that consolidation has given up, and a log that is
//! uploaded afresh. An upload that fails therefore keeps what it has achieved, and the next one fills the rest.
//!
//! # Compaction
//!
//! Uncompacted batches may follow any extents. But suppose that the store has a record, and compaction has since dropped
//! both that record and its tombstone, which was never uploaded. Adding the compacted batches would bring the record back
//! to life. So compacted batches are uploaded only if the whole log comes from the same generation. Otherwise the log is
//! uploaded afresh.

use std::ops::Range;
use std::sync::{Arc, Weak};

use super::manifest::{Extent, LogManifest};
use crate::log::{Log, LogAtCut};
use crate::protocol::Offset;

pub struct LogUpload {
    /// The extents that are in the store, in order. There may be holes between them.
    stored: LogManifest,
    origin: Origin,
    /// The generation of the log when its upload began, if this writer began it.
    generation: Option<u32>,
    needs_fresh_upload: bool,
    /// If the log has changed since the last restore point, the extents that end by this offset have not.
    unchanged_until: Option<Offset>,
}

/// Where the extents came from.
enum Origin {
    /// This writer has read them from this log, or has compared them with it.
    Log(Weak<Log>),
    EarlierWriter,
}

impl LogUpload {
    /// Returns the state of a log of which the store has nothing.
    pub fn new(log: &Arc<Log>) -> Self {
        let id = log.id();
        let name = log.name().into();
        Self {
            stored: LogManifest { topic_id: id.topic_id, partition: id.partition, name, ..LogManifest::default() },
            origin: Origin::Log(Arc::downgrade(log)),
            generation: None,
            needs_fresh_upload: false,
            unchanged_until: Some(Offset(0)),
        }
    }

    /// Returns the state of a log that an earlier writer has uploaded.
    pub fn inherit(stored: LogManifest) -> Self {
        Self {
            stored,
            origin: Origin::EarlierWriter,
            generation: None,
            needs_fresh_upload: false,
            unchanged_until: Some(Offset(0)),
        }
    }

    /// Drops the extents that are not part of the log at this cut.
    pub fn advance_to(&mut self, cut: &LogAtCut) {
        let is_same_log = match &self.origin {
            Origin::Log(log) => log.as_ptr() == Arc::as_ptr(&cut.log),
            Origin::EarlierWriter => self.keep_common_history(cut),
        };
        self.origin = Origin::Log(Arc::downgrade(&cut.log));

        // Uncompacted batches must not go before compacted ones, which may lack their tombstones.
        let grows_at_start = cut.offsets.start < self.stored.start_offset;
        if !is_same_log || self.needs_fresh_upload || (grows_at_start && self.stored.has_gaps) {
            self.start_afresh(cut);
        }

        if cut.offsets != (self.stored.start_offset..self.stored.end_offset) {
            self.stored.end_offset = cut.offsets.end;
            self.set_start_offset(cut.offsets.start);
        }
        if self.stored.extents.is_empty() {
            self.generation = Some(cut.generation);
            self.stored.compacted_until = cut.compacted_until;
            self.stored.has_gaps = false;
        }
    }

    /// Drops the extents whose records the log no longer has, as after a power cut or a forced election.
    /// Returns whether the other extents can be used.
    fn keep_common_history(&mut self, cut: &LogAtCut) -> bool {
        // The metadata log has no leader epochs, and its offsets differ from node to node.
        if cut.log.is_metadata_log() {
            return false;
        }
        let is_common = |extent: &Extent| {
            extent.next_offset <= cut.offsets.end
                && cut.log.epoch_at(extent.next_offset.previous()) == extent.last_epoch
        };
        let count_before = self.stored.extents.len();
        while self.stored.extents.pop_if(|last| !is_common(last)).is_some() {}

        // Records that the log does not have may have made others obsolete.
        let has_diverged = self.stored.extents.len() < count_before;
        !(has_diverged && self.stored.has_gaps)
    }

    /// Drops all extents, so that the log is uploaded as it is at this cut.
    pub fn start_afresh(&mut self, cut: &LogAtCut) {
        self.stored.extents = Vec::new();
        self.stored.compacted_until = cut.compacted_until;
        self.stored.has_gaps = false;
        self.generation = Some(cut.generation);
        self.needs_fresh_upload = false;
        self.mark_changed_from(Offset(0));
    }

    /// Has the log uploaded afresh at the next cut.
    pub fn request_fresh_upload(&mut self) {
        self.needs_fresh_upload = true;
    }

    pub fn set_start_offset(&mut self, offset: Offset) {
        self.stored.start_offset = offset.min(self.stored.end_offset);
        self.stored.drop_extents_before_start();
        self.mark_changed_from(Offset::MAX);
    }

    pub fn start_offset(&self) -> Offset {
        self.stored.start_offset
    }

    pub fn compacted_until(&self) -> Offset {
        self.stored.compacted_until
    }

    /// Returns whether compacted batches that were read in this generation may be added. If so, the caller adds them.
    pub fn accept_compacted(&mut self, generation: u32) -> bool {
        let is_same_generation = self.generation == Some(generation);
        if is_same_generation {
            self.stored.has_gaps = true;
        }
        is_same_generation
    }

    pub fn extents(&self) -> &[Extent] {
        &self.stored.extents
    }

    /// Returns the ranges of offsets that no extent covers, in order.
    pub fn holes(&self) -> Vec<Range<Offset>> {
        let mut holes = Vec::new();
        let mut covered_until = self.stored.start_offset;
        for extent in &self.stored.extents {
            if extent.base_offset > covered_until {
                holes.push(covered_until..extent.base_offset);
            }
            covered_until = extent.next_offset;
        }
        if covered_until < self.stored.end_offset {
            holes.push(covered_until..self.stored.end_offset);
        }
        holes
    }

    /// Adds an extent whose object is in the store.
    pub fn insert(&mut self, extent: Extent) {
        if extent.next_offset <= self.stored.start_offset {
            return;
        }
        self.mark_changed_from(extent.base_offset);
        let index = self.stored.extents.partition_point(|other| other.next_offset < extent.next_offset);
        self.stored.extents.insert(index, extent);
    }

    /// Turns the extents for which `should_remove` holds into holes. It is called for each extent in order.
    pub fn remove_extents(&mut self, mut should_remove: impl FnMut(&Extent) -> bool) {
        let removed: Vec<_> = self.stored.extents.extract_if(.., |extent| should_remove(extent)).collect();
        if let Some(first) = removed.first() {
            self.mark_changed_from(first.base_offset);
            self.stored.extents.shrink_to_fit();
        }
    }

    pub fn has_changed(&self) -> bool {
        self.unchanged_until.is_some()
    }

    /// Returns the log's part of the next manifest, or `None` if it has none, and begins to track the changes after it.
    pub fn take_manifest(&mut self, is_snapshot: bool) -> Option<LogManifest> {
        debug_assert!(self.holes().is_empty(), "{} has holes at a restore point", self.stored.name);
        let unchanged_until = self.unchanged_until.take();
        let kept_until = if is_snapshot { Offset(0) } else { unchanged_until? };

        let kept_count = self.stored.extents.partition_point(|extent| extent.next_offset <= kept_until);
        let extents = self.stored.extents[kept_count..].to_vec();
        Some(LogManifest { name: self.stored.name.clone(), kept_until, extents, ..self.stored })
    }

    fn mark_changed_from(&mut self, offset: Offset) {
        self.unchanged_until = Some(self.unchanged_until.map_or(offset, |earlier| earlier.min(offset)));
    }
}
