//! Gives out the ids of new tiered segments, for as long as the backup has the right to write to the store.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::log::{ObjectId, WriterId};

#[derive(Clone, Default)]
pub struct WriteLeases(Arc<Mutex<LeaseState>>);

#[derive(Default)]
struct LeaseState {
    /// The writer, and the sequence number of its next restore point. This is `None` while nothing may be written.
    position: Option<(WriterId, u64)>,
    next_index: u32,
    pending_ids: BTreeSet<ObjectId>,
}

/// A segment that is being uploaded. Garbage collection spares its objects, although no metadata record names it yet.
pub struct PendingSegment {
    leases: WriteLeases,
    id: ObjectId,
}

impl PendingSegment {
    pub fn id(&self) -> ObjectId {
        self.id
    }
}

impl Drop for PendingSegment {
    fn drop(&mut self) {
        self.leases.0.lock().pending_ids.remove(&self.id);
    }
}

impl WriteLeases {
    /// Returns a new id, or `None` if this broker may not write to the store now.
    pub fn begin_segment(&self) -> Option<PendingSegment> {
        let mut state = self.0.lock();
        let (writer, sequence) = state.position?;
        let id = ObjectId { writer, sequence, index: state.next_index };
        state.next_index = state.next_index.wrapping_add(1);
        state.pending_ids.insert(id);
        Some(PendingSegment { leases: self.clone(), id })
    }

    /// Lets segments be uploaded in the name of this writer, whose next restore point has this sequence number.
    pub fn grant(&self, writer: WriterId, sequence: u64) {
        self.0.lock().position = Some((writer, sequence));
    }

    pub fn revoke(&self) {
        self.0.lock().position = None;
    }

    pub fn pending_ids(&self) -> Vec<ObjectId> {
        self.0.lock().pending_ids.iter().copied().collect()
    }
}
