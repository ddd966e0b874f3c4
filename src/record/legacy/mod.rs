//! Converts message formats 0 and 1, which Kafka wrote before 0.11, to batches of format 2.
//!
//! A log in these formats is a sequence of messages, each with an offset, a size and a CRC-32 of its own. A compressed
//! message is a wrapper: its value holds further messages, and its offset is that of the last of them. The inner
//! messages have absolute offsets in format 0, and relative ones in format 1. Only format 1 has timestamps.

#[cfg(test)]
mod tests;

use std::borrow::Cow;

use flate2::Crc;

use super::compress::Compressor;
use super::decompress::{MALFORMED_RECORD, PayloadStream};
use super::gate::DecompressionBudget;
use super::header::{MAGIC_POSITION, PREFIX_BYTES};
use super::lz4_frame::with_correct_header_checksum;
use super::rewrite::max_rewritten_bytes;
use super::varint::{varlong_size, write_varlong};
use super::view::NO_ATTRIBUTES;
use super::{Batch, BatchError, BatchHeader, Compression, ExceededLimit, NO_TIMESTAMP, WorkClass};
use crate::protocol::Offset;
use crate::settings::TopicSettings;

/// Consecutive messages without compression are gathered into batches of up to this size.
const MAX_GATHERED_BYTES: usize = 16 << 10;
/// The CRC, the magic byte, the attributes, and the lengths of the key and the value.
const FORMAT_0_OVERHEAD_BYTES: usize = 14;
const TIMESTAMP_BYTES: usize = 8;
const CODEC_BITS: u8 = 0x07;
const LOG_APPEND_TIME: u8 = 0x08;
/// The length of a key or a value that is null.
const NULL_LENGTH: i32 = -1;
/// The encoded headers of a record that has none: only their count.
const NO_HEADERS: &[u8] = &[0];

const WRONG_CRC: BatchError = BatchError::Corrupt("its CRC does not match its content");
const WRONG_OFFSETS: BatchError = BatchError::Invalid("the offsets of its messages are out of order");

/// A batch of format 2 that has the records of some old messages.
#[derive(Debug)]
pub struct ConvertedBatch {
    /// The batch has no leader epoch and no producer, as the old formats have neither.
    pub batch: Batch<'static>,
    /// The number of bytes that the old messages took.
    pub legacy_bytes: usize,
}

/// Returns whether `bytes` starts with a message of format 0 or 1.
pub fn starts_with_legacy_message(bytes: &[u8]) -> bool {
    matches!(bytes.get(MAGIC_POSITION), Some(0 | 1))
}

/// Converts the messages at the start of `bytes` to one batch: either one wrapper, or some messages without
/// compression. The records keep their offsets, timestamps and codec, and every CRC is checked.
///
/// Returns `None` if the first message is cut off, or if its offset is not below `end`.
pub fn convert_legacy_messages(
    bytes: &[u8],
    end: Offset,
    topic: &TopicSettings,
    class: WorkClass,
) -> Result<Option<ConvertedBatch>, BatchError> {
    let Some(first) = StoredMessage::parse(bytes)? else { return Ok(None) };
    if first.header.offset >= end {
        return Ok(None);
    }
    if first.header.codec != Compression::None {
        let batch = convert_wrapper(&first, topic, class)?;
        return Ok(Some(ConvertedBatch { batch, legacy_bytes: first.size }));
    }

    // An invalid message ends the batch, and the next call reports it.
    let mut legacy_bytes = first.size;
    let mut last_offset = first.header.offset;
    while let Ok(Some(next)) = StoredMessage::parse(&bytes[legacy_bytes..]) {
        let offset = next.header.offset;
        let is_in_range = last_offset < offset && offset < end && offset - first.header.offset < i32::MAX.into();
        if !is_in_range || !first.header.can_share_batch(&next.header) || legacy_bytes + next.size > MAX_GATHERED_BYTES
        {
            break;
        }
        legacy_bytes += next.size;
        last_offset = offset;
    }
    let (header, payload) = convert_message_set(&first.header, &bytes[..legacy_bytes], topic, class)?;
    Ok(Some(ConvertedBatch { batch: Batch::from_parts(header, payload.into()), legacy_bytes }))
}

fn convert_wrapper(
    wrapper: &StoredMessage<'_>,
    topic: &TopicSettings,
    class: WorkClass,
) -> Result<Batch<'static>, BatchError> {
    let outer = &wrapper.header;
    // In format 0, Kafka computed the checksum of the LZ4 frame's header over the wrong bytes.
    let compressed: Cow<'_, [u8]> = if outer.magic == 0 && outer.codec == Compression::Lz4 {
        with_correct_header_checksum(wrapper.value)?.into()
    } else {
        wrapper.value.into()
    };
    let (mut header, payload) = convert_message_set(outer, &compressed, topic, class)?;

    // Compaction keeps the relative offsets, so the first need not be 0.
    if header.last_offset() > outer.offset {
        return Err(WRONG_OFFSETS);
    }
    if outer.magic == 1 {
        header.base_offset = Offset(outer.offset.0 - i64::from(header.last_offset_delta));
    }
    Ok(Batch::from_parts(header, payload.into()))
}

/// Converts a sequence of messages, which has the codec and the timestamp type of `outer`. Returns a batch's header,
/// whose base offset is the first message's as it is stored, and the batch's payload.
fn convert_message_set(
    outer: &MessageHeader,
    message_set: &[u8],
    topic: &TopicSettings,
    class: WorkClass,
) -> Result<(BatchHeader, Vec<u8>), BatchError> {
    let mut header = BatchHeader::EMPTY;
    header.set_codec(outer.codec);
    let source = Batch { header, payload: message_set.into() };
    let mut stream = PayloadStream::new(&source, DecompressionBudget::for_stored_batch(class))?;
    let mut writer = RecordWriter {
        compressor: Compressor::new(outer.codec, topic),
        max_bytes: max_rewritten_bytes(message_set.len()),
        fields: Vec::new(),
    };

    while !stream.is_at_end()? {
        let mut reader = MessageReader { stream: &mut stream, crc: Crc::new() };
        let message = reader.read_header()?;
        if message.magic != outer.magic || message.codec != Compression::None {
            return Err(BatchError::Invalid("a message inside it is compressed, or has another format"));
        }

        let timestamp = outer.log_append_time().unwrap_or(message.timestamp);
        add_to_header(&mut header, message.offset, timestamp)?;
        let timestamp_delta = timestamp.wrapping_sub(header.base_timestamp);
        writer.copy_record(reader, &message, header.last_offset_delta, timestamp_delta)?;
    }

    if header.record_count == 0 {
        return Err(BatchError::Invalid("it is compressed and holds no message"));
    }
    if outer.log_append_time().is_some() {
        header.attributes |= BatchHeader::LOG_APPEND_TIME;
    }
    Ok((header, writer.compressor.finish()?))
}

/// Makes `header` count one more record, which is the batch's last.
fn add_to_header(header: &mut BatchHeader, offset: Offset, timestamp: i64) -> Result<(), BatchError> {
    if header.record_count == 0 {
        header.base_offset = offset;
        header.base_timestamp = timestamp;
    } else if offset <= header.last_offset() {
        return Err(WRONG_OFFSETS);
    }
    header.last_offset_delta = i32::try_from(offset - header.base_offset).or(Err(WRONG_OFFSETS))?;
    header.max_timestamp = header.max_timestamp.max(timestamp);
    header.record_count = header.record_count.checked_add(1).ok_or(WRONG_OFFSETS)?;
    Ok(())
}

/// The fields of a message that come before its key.
struct MessageHeader {
    offset: Offset,
    crc: u32,
    magic: u8,
    codec: Compression,
    has_log_append_time: bool,
    timestamp: i64,
    /// The size of the key and the value together, without their lengths.
    content_bytes: usize,
}

impl MessageHeader {
    /// Returns the timestamp if the broker set it. That of a wrapper counts for all messages inside.
    fn log_append_time(&self) -> Option<i64> {
        self.has_log_append_time.then_some(self.timestamp)
    }

    /// A batch has only one log append time, so messages with different ones cannot share it.
    fn can_share_batch(&self, other: &Self) -> bool {
        self.magic == other.magic && self.codec == other.codec && self.log_append_time() == other.log_append_time()
    }
}

/// A message that lies directly in a log, and whose CRC is right.
struct StoredMessage<'a> {
    header: MessageHeader,
    value: &'a [u8],
    /// The size of the message with its offset and its size field.
    size: usize,
}

impl<'a> StoredMessage<'a> {
    /// Parses the message at the start of `bytes`. Returns `None` if it is cut off.
    fn parse(bytes: &'a [u8]) -> Result<Option<Self>, BatchError> {
        let Some(&[.., a, b, c, d]) = bytes.first_chunk::<PREFIX_BYTES>() else { return Ok(None) };
        let length = usize::try_from(i32::from_be_bytes([a, b, c, d])).or(Err(MALFORMED_RECORD))?;
        let size = PREFIX_BYTES + length;
        let Some(bytes) = bytes.get(..size) else { return Ok(None) };

        let source = Batch { header: BatchHeader::EMPTY, payload: bytes.into() };
        let mut stream = PayloadStream::new(&source, DecompressionBudget::for_stored_batch(WorkClass::Inline))?;
        let mut reader = MessageReader { stream: &mut stream, crc: Crc::new() };
        let header = reader.read_header()?;
        let key_bytes = byte_count(reader.read_key_length(&header)?);
        reader.read_in_parts(key_bytes, |_| Ok(()))?;
        let value_bytes = header.content_bytes - key_bytes;
        reader.read_value_length(value_bytes)?;
        reader.read_in_parts(value_bytes, |_| Ok(()))?;
        reader.check_crc(&header)?;

        Ok(Some(Self { header, value: &bytes[size - value_bytes..], size }))
    }
}

/// Reads the fields of one message in their order, and computes its CRC on the way.
struct MessageReader<'a, 'b> {
    stream: &'a mut PayloadStream<'b>,
    crc: Crc,
}

impl MessageReader<'_, '_> {
    fn read_header(&mut self) -> Result<MessageHeader, BatchError> {
        let offset = Offset(i64::from_be_bytes(self.read_array()?));
        let length = usize::try_from(i32::from_be_bytes(self.read_array()?)).or(Err(MALFORMED_RECORD))?;
        let crc = u32::from_be_bytes(self.read_array()?);
        // The CRC covers only what follows it.
        self.crc.reset();
        if offset < Offset(0) || offset == Offset::MAX {
            return Err(WRONG_OFFSETS);
        }

        let [magic, attributes] = self.read_array()?;
        let (timestamp, overhead_bytes) = match magic {
            0 => (NO_TIMESTAMP, FORMAT_0_OVERHEAD_BYTES),
            1 => (i64::from_be_bytes(self.read_array()?), FORMAT_0_OVERHEAD_BYTES + TIMESTAMP_BYTES),
            _ => return Err(BatchError::Corrupt("its magic byte is unknown")),
        };
        let codec = Compression::from_id((attributes & CODEC_BITS).into());
        Ok(MessageHeader {
            offset,
            crc,
            magic,
            codec: codec.ok_or(BatchError::Invalid("its compression codec is unknown"))?,
            has_log_append_time: magic == 1 && attributes & LOG_APPEND_TIME != 0,
            timestamp,
            content_bytes: length.checked_sub(overhead_bytes).ok_or(MALFORMED_RECORD)?,
        })
    }

    fn read_key_length(&mut self, header: &MessageHeader) -> Result<i32, BatchError> {
        let length = i32::from_be_bytes(self.read_array()?);
        if length < NULL_LENGTH || byte_count(length) > header.content_bytes {
            return Err(MALFORMED_RECORD);
        }
        Ok(length)
    }

    /// Reads the value's length, which has to account for the rest of the message.
    fn read_value_length(&mut self, remaining_bytes: usize) -> Result<i32, BatchError> {
        let length = i32::from_be_bytes(self.read_array()?);
        if length < NULL_LENGTH || byte_count(length) != remaining_bytes {
            return Err(MALFORMED_RECORD);
        }
        Ok(length)
    }

    fn read_array<const N: usize>(&mut self) -> Result<[u8; N], BatchError> {
        self.stream.peek(N)?;
        let bytes = self.stream.take(N);
        self.crc.update(bytes);
        bytes.try_into().or(Err(MALFORMED_RECORD))
    }

    fn read_in_parts(
        &mut self,
        size: usize,
        mut receive: impl FnMut(&[u8]) -> Result<(), BatchError>,
    ) -> Result<(), BatchError> {
        self.stream.take_in_parts(size, |part| {
            self.crc.update(part);
            receive(part)
        })
    }

    fn check_crc(self, header: &MessageHeader) -> Result<(), BatchError> {
        if self.crc.sum() == header.crc { Ok(()) } else { Err(WRONG_CRC) }
    }
}

/// Returns the number of bytes in a key or a value of this length.
fn byte_count(length: i32) -> usize {
    length.max(0) as usize
}

/// Encodes and compresses records of format 2.
struct RecordWriter<'a> {
    compressor: Compressor<'a>,
    max_bytes: usize,
    /// This buffer is reused for the fields around each key and value.
    fields: Vec<u8>,
}

impl RecordWriter<'_> {
    /// Writes the key and the value that `reader` has next as a record. Neither is held whole.
    fn copy_record(
        &mut self,
        mut reader: MessageReader<'_, '_>,
        message: &MessageHeader,
        offset_delta: i32,
        timestamp_delta: i64,
    ) -> Result<(), BatchError> {
        let key_length = reader.read_key_length(message)?;
        let key_bytes = byte_count(key_length);
        let value_bytes = message.content_bytes - key_bytes;

        // The length of a null value takes one byte, as that of an empty value does.
        let numbers = [timestamp_delta, offset_delta.into(), key_length.into(), value_bytes as i64];
        let number_bytes: usize = numbers.into_iter().map(varlong_size).sum();
        let record_bytes = size_of_val(&NO_ATTRIBUTES) + number_bytes + message.content_bytes + NO_HEADERS.len();

        self.write_numbers(&[record_bytes as i64])?;
        self.write(&[NO_ATTRIBUTES])?;
        self.write_numbers(&[timestamp_delta, offset_delta.into(), key_length.into()])?;
        reader.read_in_parts(key_bytes, |part| self.write(part))?;
        self.write_numbers(&[reader.read_value_length(value_bytes)?.into()])?;
        reader.read_in_parts(value_bytes, |part| self.write(part))?;
        self.write(NO_HEADERS)?;
        reader.check_crc(message)
    }

    fn write_numbers(&mut self, numbers: &[i64]) -> Result<(), BatchError> {
        self.fields.clear();
        for number in numbers {
            write_varlong(&mut self.fields, *number);
        }
        self.compressor.write(&self.fields)
    }

    fn write(&mut self, bytes: &[u8]) -> Result<(), BatchError> {
        self.compressor.write(bytes)?;
        if self.compressor.output_bytes() > self.max_bytes {
            return Err(ExceededLimit::Compacted(self.max_bytes).into());
        }
        Ok(())
    }
}
