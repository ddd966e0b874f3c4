//! How a tiered segment is laid out in the store.
//!
//! A segment is divided into *blocks*, and a read downloads one whole block. Blocks lie back to back in the *parts*,
//! which are the objects `0`, `1` and so on in the segment's directory. The object `index` is put last, and lists the
//! blocks with their checksums. All numbers are big-endian.
//!
//! | Thing | Content |
//! |---|---|
//! | block | whole batches as the log had them, and then the aborted transactions that overlap them |
//! | aborted transaction | an entry as in Kafka's `.txnindex` file |
//! | index | `KBTS`, the version (u16), the base offset (i64), an entry for each block, and a CRC-32C of all that |
//! | entry | the offset after the block (i64), its largest timestamp (i64), and as u32 its part, its position, the size of its batches, its whole size and its CRC-32C |
//!
//! A segment can have millions of aborted transactions. They are in the blocks so that the index stays small.

use std::ops::Range;

use bytes::{Buf, BufMut, Bytes};

use super::SegmentError;
use crate::log::{AbortedTxn, ObjectId};
use crate::protocol::Offset;
use crate::record::{Batch, BatchHeader, HEADER_BYTES, NO_TIMESTAMP};

/// The directory of the store that holds all tiered segments.
pub const SEGMENTS_DIR: &str = "segments";
/// A block has at most this many bytes of batches, unless it is one larger batch. Consumers ask for this much of a
/// partition by default, so one fetch takes one block.
pub(super) const BLOCK_BYTES: usize = 1 << 20;

const MAGIC: [u8; 4] = *b"KBTS";
const VERSION: u16 = 1;
const INDEX_HEADER_BYTES: usize = MAGIC.len() + size_of::<u16>() + size_of::<i64>();
const ENTRY_BYTES: usize = 2 * size_of::<i64>() + 5 * size_of::<u32>();

/// Returns the directory that holds the objects of one segment, and nothing else.
fn segment_dir(id: ObjectId) -> String {
    format!("{SEGMENTS_DIR}/{id}")
}

pub(super) fn index_key(id: ObjectId) -> String {
    format!("{}/index", segment_dir(id))
}

pub(super) fn part_key(id: ObjectId, part: u32) -> String {
    format!("{}/{part}", segment_dir(id))
}

/// What the index says about one block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct BlockEntry {
    /// The offset at which the previous block ends. After a gap, the block's first batch is later.
    pub base_offset: Offset,
    pub next_offset: Offset,
    /// The largest timestamp of the batches that have records.
    pub max_timestamp: i64,
    pub part: u32,
    pub position: u32,
    /// The size of the block without its aborted transactions.
    pub batch_bytes: u32,
    pub size: u32,
    pub crc: u32,
}

impl BlockEntry {
    /// Returns where the block lies in its part.
    pub fn byte_range(&self) -> Range<u64> {
        let start = u64::from(self.position);
        start..start + u64::from(self.size)
    }
}

/// The blocks of one segment, in order. There is at least one.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct SegmentIndex {
    pub blocks: Vec<BlockEntry>,
}

impl SegmentIndex {
    /// Returns the offsets that the segment covers.
    pub fn offsets(&self) -> Range<Offset> {
        let start = self.blocks.first().map_or(Offset(0), |first| first.base_offset);
        let end = self.blocks.last().map_or(start, |last| last.next_offset);
        start..end
    }

    /// Returns the size of all batches. They come from one local segment, so the size fits.
    pub fn batch_bytes(&self) -> u32 {
        self.blocks.iter().fold(0, |sum, block| sum.saturating_add(block.batch_bytes))
    }

    pub fn max_timestamp(&self) -> i64 {
        self.blocks.iter().map(|block| block.max_timestamp).max().unwrap_or(NO_TIMESTAMP)
    }

    /// Returns the block that covers `offset`, and all blocks after it.
    pub fn blocks_from(&self, offset: Offset) -> &[BlockEntry] {
        let first = self.blocks.partition_point(|block| block.next_offset <= offset);
        &self.blocks[first..]
    }

    pub fn encode(&self) -> Bytes {
        let mut bytes = Vec::new();
        bytes.put_slice(&MAGIC);
        bytes.put_u16(VERSION);
        bytes.put_i64(self.offsets().start.0);
        for block in &self.blocks {
            bytes.put_i64(block.next_offset.0);
            bytes.put_i64(block.max_timestamp);
            bytes.put_u32(block.part);
            bytes.put_u32(block.position);
            bytes.put_u32(block.batch_bytes);
            bytes.put_u32(block.size);
            bytes.put_u32(block.crc);
        }
        bytes.put_u32(crc32c::crc32c(&bytes));
        bytes.into()
    }

    /// Decodes the index of the segment `id`.
    pub fn decode(id: ObjectId, bytes: &[u8]) -> Result<Self, SegmentError> {
        let damaged = || SegmentError::Damaged { key: index_key(id) };
        let (mut fields, crc) = bytes.split_last_chunk().ok_or_else(damaged)?;
        let is_intact = crc32c::crc32c(fields) == u32::from_be_bytes(*crc);
        if !is_intact || fields.len() < INDEX_HEADER_BYTES || !fields.starts_with(&MAGIC) {
            return Err(damaged());
        }

        fields.advance(MAGIC.len());
        let version = fields.get_u16();
        if version != VERSION {
            return Err(SegmentError::UnknownVersion { key: index_key(id), version });
        }
        let mut base_offset = Offset(fields.get_i64());
        if fields.is_empty() || !fields.len().is_multiple_of(ENTRY_BYTES) {
            return Err(damaged());
        }

        let mut blocks = Vec::with_capacity(fields.len() / ENTRY_BYTES);
        while fields.has_remaining() {
            let block = BlockEntry {
                base_offset,
                next_offset: Offset(fields.get_i64()),
                max_timestamp: fields.get_i64(),
                part: fields.get_u32(),
                position: fields.get_u32(),
                batch_bytes: fields.get_u32(),
                size: fields.get_u32(),
                crc: fields.get_u32(),
            };
            if block.next_offset <= block.base_offset || block.batch_bytes > block.size {
                return Err(damaged());
            }
            base_offset = block.next_offset;
            blocks.push(block);
        }
        Ok(Self { blocks })
    }
}

/// A block whose checksum is right.
pub(super) struct Block {
    pub entry: BlockEntry,
    bytes: Bytes,
}

/// The header of a batch, and where the batch lies in its block.
pub(super) struct BatchInBlock {
    pub header: BatchHeader,
    pub bytes: Range<usize>,
}

impl Block {
    /// Checks the bytes that were downloaded for `entry` of the segment `id`.
    pub fn decode(id: ObjectId, entry: BlockEntry, bytes: Bytes) -> Result<Self, SegmentError> {
        let is_intact = bytes.len() == entry.size as usize && crc32c::crc32c(&bytes) == entry.crc;
        let block = Self { entry, bytes };
        if is_intact && block.has_only_whole_batches() {
            Ok(block)
        } else {
            Err(SegmentError::Damaged { key: part_key(id, entry.part) })
        }
    }

    fn has_only_whole_batches(&self) -> bool {
        let end = self.batches().last().map_or(0, |last| last.bytes.end);
        end == self.entry.batch_bytes as usize
    }

    pub fn batches(&self) -> impl Iterator<Item = BatchInBlock> {
        let batches = &self.bytes[..self.entry.batch_bytes as usize];
        let mut position = 0;
        std::iter::from_fn(move || {
            let header = BatchHeader::parse(batches.get(position..)?).ok()?;
            let bytes = position..position + header.size as usize;
            position = bytes.end;
            Some(BatchInBlock { header, bytes })
        })
    }

    /// Returns one of `batches` with its records.
    pub fn batch(&self, batch: &BatchInBlock) -> Batch<'_> {
        let payload = &self.bytes[batch.bytes.start + HEADER_BYTES..batch.bytes.end];
        Batch { header: batch.header, payload: payload.into() }
    }

    /// Returns some of the block's bytes for a response. A response is charged only for its own size, so it shares the
    /// block's memory only if it has most of the block.
    pub fn bytes_for_response(&self, range: Range<usize>) -> Bytes {
        let is_most_of_block = range.len() >= self.bytes.len() / 4 * 3;
        if is_most_of_block { self.bytes.slice(range) } else { Bytes::copy_from_slice(&self.bytes[range]) }
    }

    /// Returns the aborted transactions that may have records within `offsets`, sorted by their first offsets.
    pub fn aborted_txns(&self, offsets: Range<Offset>) -> Vec<AbortedTxn> {
        let (entries, _remainder) = self.bytes[self.entry.batch_bytes as usize..].as_chunks();
        let overlaps = |txn: &AbortedTxn| txn.first_offset < offsets.end && txn.marker_offset >= offsets.start;
        entries.iter().map(AbortedTxn::from_bytes).filter(overlaps).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::log::WriterId;

    const ID: ObjectId = ObjectId { writer: WriterId { number: 1, id: 2 }, sequence: 3, index: 4 };
    /// An index as version 1 has it, without its checksum.
    const STORED: &str = "4b425453 0001 0000000000000005 \
        0000000000000009 0000000000000064 00000000 00000000 00000046 00000068 0000abcd";

    fn with_crc(hex: &str) -> Vec<u8> {
        let mut bytes = hex::decode(hex.replace(' ', "")).unwrap();
        bytes.put_u32(crc32c::crc32c(&bytes));
        bytes
    }

    #[test]
    fn an_index_of_version_1_is_read_and_written_unchanged() {
        let block = BlockEntry {
            base_offset: Offset(5),
            next_offset: Offset(9),
            max_timestamp: 100,
            part: 0,
            position: 0,
            batch_bytes: 70,
            size: 104,
            crc: 0xabcd,
        };
        let index = SegmentIndex { blocks: vec![block] };
        assert_eq!(SegmentIndex::decode(ID, &with_crc(STORED)).unwrap(), index);
        assert_eq!(index.encode(), with_crc(STORED));
    }

    #[test]
    fn every_changed_byte_and_every_cut_of_an_index_is_damage() {
        let stored = with_crc(STORED);
        for position in 0..stored.len() {
            let mut changed = stored.clone();
            changed[position] ^= 1;
            assert!(matches!(SegmentIndex::decode(ID, &changed), Err(SegmentError::Damaged { .. })));
            assert!(matches!(SegmentIndex::decode(ID, &stored[..position]), Err(SegmentError::Damaged { .. })));
        }
    }

    #[test]
    fn an_index_of_a_later_version_is_not_called_damaged() {
        let later = with_crc(&STORED.replacen(" 0001 ", " 0002 ", 1));
        assert!(matches!(SegmentIndex::decode(ID, &later), Err(SegmentError::UnknownVersion { version: 2, .. })));
    }
}
