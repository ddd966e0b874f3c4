//! The 61 bytes that begin every batch.

use bytes::{Buf, BufMut};

use super::{BatchError, Compression};
use crate::protocol::{LeaderEpoch, Offset, ProducerId};

pub const HEADER_BYTES: usize = 61;
pub const NO_TIMESTAMP: i64 = -1;
/// The base offset and the length, which the length does not count.
const PREFIX_BYTES: usize = 12;
/// The CRC covers neither of those, nor the leader epoch, the magic byte and itself.
pub const CRC_START: usize = 21;
const MAGIC_AT: usize = 16;
const MAGIC: u8 = 2;

const CODEC_BITS: i16 = 0x07;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchHeader {
    pub base_offset: Offset,
    /// Of the whole batch.
    pub size: u32,
    pub leader_epoch: LeaderEpoch,
    pub crc: u32,
    pub attributes: i16,
    pub last_offset_delta: i32,
    pub base_timestamp: i64,
    pub max_timestamp: i64,
    pub producer_id: ProducerId,
    pub producer_epoch: i16,
    pub base_sequence: i32,
    pub count: i32,
}

impl BatchHeader {
    pub const LOG_APPEND_TIME: i16 = 0x08;
    pub const TRANSACTIONAL: i16 = 0x10;
    pub const CONTROL: i16 = 0x20;
    /// The base timestamp is the time from which compaction may drop the batch's tombstones.
    pub const DELETE_HORIZON: i16 = 0x40;

    /// Of a batch with no records and no producer.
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
        count: 0,
    };

    /// Reads the header at the start of `bytes`.
    pub fn parse(bytes: &[u8]) -> Result<Self, BatchError> {
        match bytes.get(MAGIC_AT) {
            Some(&MAGIC) | None => {}
            Some(0 | 1) => return Err(BatchError::Invalid("it has the message format from before Kafka 0.11")),
            Some(_) => return Err(BatchError::Corrupt("its magic byte is unknown")),
        }
        let mut fields = bytes.get(..HEADER_BYTES).ok_or(BatchError::Invalid("it is cut short"))?;
        let (base_offset, length) = (Offset(fields.get_i64()), fields.get_i32());
        if length < (HEADER_BYTES - PREFIX_BYTES) as i32 {
            return Err(BatchError::Corrupt("its length is less than a header's"));
        }
        let (leader_epoch, _magic) = (LeaderEpoch(fields.get_i32()), fields.get_u8());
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
            count: fields.get_i32(),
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
        fields.put_i32(self.count);
        bytes
    }

    /// The CRC of the fields that it covers, to be continued over the payload.
    pub fn crc_of_header(&self) -> u32 {
        crc32c::crc32c(&self.to_bytes()[CRC_START..])
    }

    pub fn has(&self, flag: i16) -> bool {
        self.attributes & flag != 0
    }

    pub fn delete_horizon(&self) -> Option<i64> {
        self.has(Self::DELETE_HORIZON).then_some(self.base_timestamp)
    }

    pub fn codec(&self) -> Result<Compression, BatchError> {
        Compression::from_id(self.attributes & CODEC_BITS)
            .ok_or(BatchError::Invalid("its compression codec is unknown"))
    }

    pub(super) fn set_codec(&mut self, codec: Compression) {
        self.attributes = self.attributes & !CODEC_BITS | codec as i16;
    }

    pub fn last_offset(&self) -> Offset {
        self.base_offset + self.last_offset_delta.into()
    }

    pub fn next_offset(&self) -> Offset {
        self.last_offset() + 1
    }

    pub fn has_producer(&self) -> bool {
        self.producer_id > ProducerId::NONE
    }

    /// Sequence numbers wrap to 0 after the largest `i32`.
    pub fn last_sequence(&self) -> i32 {
        self.base_sequence.wrapping_add(self.last_offset_delta) & i32::MAX
    }
}
