//! The 61 bytes that begin every batch.

use bytes::{Buf, BufMut};

use super::{BatchError, Compression};
use crate::protocol::{LeaderEpoch, Offset, ProducerId};

pub const HEADER_BYTES: usize = 61;
/// The timestamp of a record that has none.
pub const NO_TIMESTAMP: i64 = -1;
/// The size of the first two fields, the base offset and the length. The length counts only the bytes after them.
pub(super) const PREFIX_BYTES: usize = 12;
/// The CRC covers the batch from this position on. The base offset, the length, the leader epoch, the magic byte and
/// the CRC itself lie before it.
pub const CRC_START: usize = 21;
/// Every message format has its magic byte at this position.
pub(super) const MAGIC_POSITION: usize = 16;
const MAGIC: u8 = 2;

/// The bits of the attributes that hold the id of the compression codec.
const CODEC_BITS: i16 = 0x07;

/// A batch's header, with the fields in their stored order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchHeader {
    pub base_offset: Offset,
    /// The size of the whole batch in bytes, including this header.
    pub size: u32,
    pub leader_epoch: LeaderEpoch,
    pub crc: u32,
    /// The compression codec and the flags, such as `TRANSACTIONAL`.
    pub attributes: i16,
    /// Compaction keeps this value even if it removes the last record.
    pub last_offset_delta: i32,
    pub base_timestamp: i64,
    pub max_timestamp: i64,
    pub producer_id: ProducerId,
    pub producer_epoch: i16,
    pub base_sequence: i32,
    /// The number of records.
    pub record_count: i32,
}

impl BatchHeader {
    /// The broker set `max_timestamp`, which counts as the timestamp of every record.
    pub const LOG_APPEND_TIME: i16 = 0x08;
    /// The batch is part of its producer's transaction.
    pub const TRANSACTIONAL: i16 = 0x10;
    /// The batch holds a control record, such as a transaction marker, and nothing for applications.
    pub const CONTROL: i16 = 0x20;
    /// The base timestamp is the time from which compaction may drop the batch's tombstones.
    pub const DELETE_HORIZON: i16 = 0x40;

    /// The header of a batch with no records and no producer.
    pub const EMPTY: Self = Self {
        base_offset: Offset(0),
        size: HEADER_BYTES as u32,
        leader_epoch: LeaderEpoch::NONE,
        crc: 0,
        attributes: 0,
        last_offset_delta: 0,
        base_timestamp: NO_TIMESTAMP,
        max_timestamp: NO_TIMESTAMP,
        producer_id: ProducerId::NONE,
        producer_epoch: -1,
        base_sequence: -1,
        record_count: 0,
    };

    /// Reads the header at the start of `bytes`.
    pub fn parse(bytes: &[u8]) -> Result<Self, BatchError> {
        match bytes.get(MAGIC_POSITION) {
            Some(&MAGIC) => {}
            // The check of the size below reports this.
            None => {}
            Some(0 | 1) => return Err(BatchError::Invalid("it has the message format from before Kafka 0.11")),
            Some(_) => return Err(BatchError::Corrupt("its magic byte is unknown")),
        }

        let mut fields = bytes.get(..HEADER_BYTES).ok_or(BatchError::Invalid("it is cut short"))?;
        let base_offset = Offset(fields.get_i64());
        let length = fields.get_i32();
        if length < (HEADER_BYTES - PREFIX_BYTES) as i32 {
            return Err(BatchError::Corrupt("its length is less than a header's"));
        }
        let leader_epoch = LeaderEpoch(fields.get_i32());
        let _magic = fields.get_u8();
        Ok(Self {
            base_offset,
            size: length as u32 + PREFIX_BYTES as u32,
            leader_epoch,
            crc: fields.get_u32(),
            attributes: fields.get_i16(),
            last_offset_delta: fields.get_i32(),
            base_timestamp: fields.get_i64(),
            max_timestamp: fields.get_i64(),
            producer_id: ProducerId(fields.get_i64()),
            producer_epoch: fields.get_i16(),
            base_sequence: fields.get_i32(),
            record_count: fields.get_i32(),
        })
    }

    pub fn to_bytes(self) -> [u8; HEADER_BYTES] {
        let mut bytes = [0; HEADER_BYTES];
        let mut fields = &mut bytes[..];
        fields.put_i64(self.base_offset.0);
        fields.put_u32(self.size - PREFIX_BYTES as u32);
        fields.put_i32(self.leader_epoch.0);
        fields.put_u8(MAGIC);
        fields.put_u32(self.crc);
        fields.put_i16(self.attributes);
        fields.put_i32(self.last_offset_delta);
        fields.put_i64(self.base_timestamp);
        fields.put_i64(self.max_timestamp);
        fields.put_i64(self.producer_id.0);
        fields.put_i16(self.producer_epoch);
        fields.put_i32(self.base_sequence);
        fields.put_i32(self.record_count);
        bytes
    }

    /// Returns the CRC of the header's fields from `CRC_START` on. Continued over the payload, it is the batch's CRC.
    pub fn crc_of_header(&self) -> u32 {
        crc32c::crc32c(&self.to_bytes()[CRC_START..])
    }

    /// Returns the timestamp that a consumer sees for a record of this batch.
    pub(super) fn record_timestamp(&self, timestamp_delta: i64) -> i64 {
        if self.has_flag(Self::LOG_APPEND_TIME) {
            self.max_timestamp
        } else {
            self.base_timestamp.wrapping_add(timestamp_delta)
        }
    }

    /// Returns whether the attributes have this flag.
    pub fn has_flag(&self, flag: i16) -> bool {
        self.attributes & flag != 0
    }

    /// Returns the time from which compaction may drop the batch's tombstones, if compaction has set one.
    pub fn delete_horizon(&self) -> Option<i64> {
        self.has_flag(Self::DELETE_HORIZON).then_some(self.base_timestamp)
    }

    pub fn codec(&self) -> Result<Compression, BatchError> {
        Compression::from_id(self.attributes & CODEC_BITS)
            .ok_or(BatchError::Invalid("its compression codec is unknown"))
    }

    pub(super) fn set_codec(&mut self, codec: Compression) {
        self.attributes = (self.attributes & !CODEC_BITS) | codec as i16;
    }

    pub fn last_offset(&self) -> Offset {
        self.base_offset + self.last_offset_delta.into()
    }

    /// Returns the offset that follows this batch.
    pub fn next_offset(&self) -> Offset {
        self.last_offset() + 1
    }

    /// Returns whether an idempotent or transactional producer wrote the batch.
    pub fn has_producer(&self) -> bool {
        self.producer_id > ProducerId::NONE
    }

    /// Returns the last record's sequence number. Sequence numbers wrap to 0 after the largest `i32`.
    pub fn last_sequence(&self) -> i32 {
        self.base_sequence.wrapping_add(self.last_offset_delta) & i32::MAX
    }
}
