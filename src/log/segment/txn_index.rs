//! The entries of a segment's `.txnindex` file: the aborted transactions whose markers are in that segment.
//!
//! A `read_committed` consumer is sent these entries, so that it can skip the records of aborted transactions.

use std::path::Path;

use bytes::{Buf, BufMut};

use super::{IndexKind, index_path};
use crate::disk::Disk;
use crate::protocol::{Offset, ProducerId};

/// Each entry starts with the version of its format, which is 0.
const VERSION_BYTES: usize = 2;

/// A transaction that was aborted in one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AbortedTxn {
    pub producer_id: ProducerId,
    /// The offset of the transaction's first record.
    pub first_offset: Offset,
    /// The offset of the abort marker.
    pub marker_offset: Offset,
    /// No transaction that ends after the marker began before this offset.
    pub last_stable_offset: Offset,
}

impl AbortedTxn {
    /// The size of an entry in the index file.
    pub const BYTES: usize = VERSION_BYTES + 4 * size_of::<i64>();

    /// Returns the plausible entries of an index file that may be missing or damaged. No checksum is compared.
    pub fn salvage_from_index(disk: &Disk, dir: &Path, base_offset: Offset) -> Vec<Self> {
        let bytes = disk.read(&index_path(dir, base_offset, IndexKind::Txn)).unwrap_or_default();
        let (entries, _remainder) = bytes.as_chunks();
        entries.iter().map(Self::from_bytes).filter(Self::is_plausible).collect()
    }

    fn is_plausible(&self) -> bool {
        self.producer_id > ProducerId::NONE && (Offset(0)..self.marker_offset).contains(&self.first_offset)
    }

    pub fn to_bytes(self) -> [u8; Self::BYTES] {
        let mut bytes = [0; Self::BYTES];
        let mut fields = &mut bytes[VERSION_BYTES..];
        fields.put_i64(self.producer_id.0);
        fields.put_i64(self.first_offset.0);
        fields.put_i64(self.marker_offset.0);
        fields.put_i64(self.last_stable_offset.0);
        bytes
    }

    pub fn from_bytes(bytes: &[u8; Self::BYTES]) -> Self {
        let mut fields = &bytes[VERSION_BYTES..];
        Self {
            producer_id: ProducerId(fields.get_i64()),
            first_offset: Offset(fields.get_i64()),
            marker_offset: Offset(fields.get_i64()),
            last_stable_offset: Offset(fields.get_i64()),
        }
    }
}
