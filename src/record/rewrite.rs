//! Copies a batch in another codec or without some of its records. The records are streamed from the decoder to the
//! encoder, so their size does not matter.

use super::compress::Compressor;
use super::decompress::PayloadStream;
use super::excerpt::FieldReader;
use super::gate::DecompressionBudget;
use super::varint::{varlong_size, write_varlong};
use super::view::NO_ATTRIBUTES;
use super::{Batch, BatchError, BatchHeader, Compression, ExceededLimit, WorkClass};
use crate::settings::TopicSettings;

/// A batch can grow although it loses records, because its producer may have compressed it better than the broker does.
/// It may grow to this size, or to `MAX_GROWTH` times its old size if that is more.
const MAX_REWRITTEN_BYTES: usize = 32 << 20;
const MAX_GROWTH: usize = 4;
/// A zstd batch that grows too much is tried again with windows of 64 MiB and 128 MiB. By default, zstd's decoder
/// refuses a larger one.
const LONG_ZSTD_WINDOW_LOGS: [u32; 2] = [26, 27];

/// Some of a batch's records, each known by its position in the batch. A record takes one bit.
#[derive(Default)]
pub struct RecordPositions {
    bits: Vec<u8>,
}

impl RecordPositions {
    pub fn insert(&mut self, position: usize) {
        let index = position / 8;
        if self.bits.len() <= index {
            self.bits.resize(index + 1, 0);
        }
        self.bits[index] |= 1 << (position % 8);
    }

    fn contains(&self, position: usize) -> bool {
        self.bits.get(position / 8).is_some_and(|bits| bits & (1 << (position % 8)) != 0)
    }
}

impl Batch<'_> {
    /// Returns the records of a validated batch in another codec, under `header`. They take `record_bytes` without
    /// compression. The copy is given up as soon as it exceeds `max.message.bytes`.
    pub(super) fn recompress(
        &self,
        mut header: BatchHeader,
        codec: Compression,
        record_bytes: usize,
        topic: &TopicSettings,
        class: WorkClass,
    ) -> Result<Batch<'static>, BatchError> {
        let mut stream = PayloadStream::new(self, DecompressionBudget::for_stored_batch(class))?;
        let mut compressor = Compressor::new(codec, topic);
        stream.take_in_parts(record_bytes, |part| {
            compressor.write(part)?;
            if compressor.output_bytes() > topic.max_message_bytes {
                return Err(ExceededLimit::Recompressed(topic.max_message_bytes).into());
            }
            Ok(())
        })?;

        header.set_codec(codec);
        Ok(Batch::from_parts(header, compressor.finish()?.into()))
    }

    /// Returns a stored batch without the `dropped` records, in the same codec and under `header`. The other records
    /// keep their offsets and timestamps. This waits for its turn if the batch is large.
    pub fn without_records(
        &self,
        dropped: &RecordPositions,
        header: BatchHeader,
        topic: &TopicSettings,
    ) -> Result<Batch<'static>, BatchError> {
        let codec = self.header.codec()?;
        let mut result = self.copy_kept_records(dropped, header, Compressor::new(codec, topic));
        for window_log in LONG_ZSTD_WINDOW_LOGS {
            let grew_too_much = matches!(result, Err(BatchError::DecompressedTooLarge(ExceededLimit::Compacted(_))));
            if grew_too_much && codec == Compression::Zstd {
                result = self.copy_kept_records(dropped, header, Compressor::with_zstd_window(window_log, topic)?);
            }
        }
        result
    }

    fn copy_kept_records(
        &self,
        dropped: &RecordPositions,
        mut header: BatchHeader,
        mut compressor: Compressor<'_>,
    ) -> Result<Batch<'static>, BatchError> {
        let max_bytes = max_rewritten_bytes(self.payload.len());
        let mut stream = PayloadStream::new(self, DecompressionBudget::for_stored_batch(WorkClass::Large))?;
        let mut write = |bytes: &[u8]| {
            compressor.write(bytes)?;
            if compressor.output_bytes() > max_bytes {
                return Err(ExceededLimit::Compacted(max_bytes).into());
            }
            Ok(())
        };

        header.record_count = 0;
        let mut position = 0;
        let mut record_start = Vec::new();
        while let Some(length) = stream.take_record_length()? {
            if dropped.contains(position) {
                stream.take_in_parts(length, |_| Ok(()))?;
            } else {
                let mut fields = FieldReader::new(&mut stream, length);
                let timestamp = self.header.record_timestamp(fields.read_timestamp_delta()?);
                let rest_bytes = fields.remaining_bytes;

                encode_record_start(&mut record_start, timestamp.wrapping_sub(header.base_timestamp), rest_bytes);
                write(&record_start)?;
                stream.take_in_parts(rest_bytes, &mut write)?;
                header.record_count += 1;
            }
            position += 1;
        }
        Ok(Batch::from_parts(header, compressor.finish()?.into()))
    }
}

/// Returns the size to which a payload of `old_bytes` may grow when it is compressed again.
pub(super) fn max_rewritten_bytes(old_bytes: usize) -> usize {
    MAX_REWRITTEN_BYTES.max(old_bytes.saturating_mul(MAX_GROWTH))
}

/// Sets `out` to a record's length, attributes and timestamp delta, after which the record has `rest_bytes` more.
fn encode_record_start(out: &mut Vec<u8>, timestamp_delta: i64, rest_bytes: usize) {
    let length = size_of_val(&NO_ATTRIBUTES) + varlong_size(timestamp_delta) + rest_bytes;
    out.clear();
    write_varlong(out, length as i64);
    out.push(NO_ATTRIBUTES);
    write_varlong(out, timestamp_delta);
}
