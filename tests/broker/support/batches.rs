//! Batches whose keys, timestamps and codec a test chooses.

use std::io::Write;
use std::ops::Range;

use bytes::{Bytes, BytesMut};
use kafka_protocol::records::{
    Compression, Record, RecordBatchDecoder, RecordBatchEncoder, RecordEncodeOptions, TimestampType,
};

use super::length_prefixed;

const HEADER_BYTES: usize = 61;

/// A codec, with the id that it has in a batch's attributes.
#[derive(Clone, Copy, Debug)]
pub enum Codec {
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

/// Encodes an uncompressed batch of records, each given as its key, its value and its timestamp.
pub fn timed_batch(records: &[(&str, &str, i64)]) -> Bytes {
    let record = |(&(key, value, timestamp), offset_delta): (&(&str, &str, i64), i32)| Record {
        transactional: false,
        control: false,
        delete_horizon: false,
        partition_leader_epoch: -1,
        producer_id: -1,
        producer_epoch: -1,
        timestamp_type: TimestampType::Creation,
        offset: offset_delta.into(),
        sequence: offset_delta - 1,
        timestamp,
        key: Some(Bytes::copy_from_slice(key.as_bytes())),
        value: Some(Bytes::copy_from_slice(value.as_bytes())),
        headers: Default::default(),
    };
    let records: Vec<_> = records.iter().zip(0..).map(record).collect();

    let options = RecordEncodeOptions { version: 2, compression: Compression::None };
    let mut bytes = BytesMut::new();
    RecordBatchEncoder::encode(&mut bytes, &records, &options).unwrap();
    bytes.freeze()
}

/// Compresses the records of an uncompressed batch, in the framing of Java clients.
pub fn compress_batch(batch: &[u8], codec: Codec) -> Bytes {
    const XERIAL_HEADER: &[u8] = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";
    const XERIAL_BLOCK_BYTES: usize = 32 << 10;

    let records = &batch[HEADER_BYTES..];
    let payload = match codec {
        Codec::Gzip => {
            let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
            encoder.write_all(records).unwrap();
            encoder.finish().unwrap()
        }
        Codec::Snappy => {
            let mut payload = XERIAL_HEADER.to_vec();
            for block in records.chunks(XERIAL_BLOCK_BYTES) {
                payload.extend(length_prefixed(&snap::raw::Encoder::new().compress_vec(block).unwrap()));
            }
            payload
        }
        Codec::Lz4 => {
            let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
            encoder.write_all(records).unwrap();
            encoder.finish().unwrap()
        }
        Codec::Zstd => zstd::encode_all(records, 1).unwrap(),
    };
    with_payload(batch, codec, &payload)
}

/// Puts the header of `batch` before `payload`, and sets the codec, the length and the CRC.
pub fn with_payload(batch: &[u8], codec: Codec, payload: &[u8]) -> Bytes {
    const LENGTH_FIELD: Range<usize> = 8..12;
    const CRC_FIELD: Range<usize> = 17..21;
    const ATTRIBUTES_LOW_BYTE: usize = 22;
    const CODEC_MASK: u8 = 0b111;

    let mut bytes = [&batch[..HEADER_BYTES], payload].concat();
    bytes[ATTRIBUTES_LOW_BYTE] &= !CODEC_MASK;
    bytes[ATTRIBUTES_LOW_BYTE] |= codec as u8;

    let length = (bytes.len() - LENGTH_FIELD.end) as u32;
    bytes[LENGTH_FIELD].copy_from_slice(&length.to_be_bytes());
    let crc = crc32c::crc32c(&bytes[CRC_FIELD.end..]);
    bytes[CRC_FIELD].copy_from_slice(&crc.to_be_bytes());
    bytes.into()
}

/// Decodes the records of the first batch in `bytes`, which must be compressed with zstd.
pub fn zstd_records(mut bytes: Bytes) -> Vec<Record> {
    let decompress = |payload: &mut Bytes, _: Compression| Ok(Bytes::from(zstd::decode_all(&payload[..])?));
    RecordBatchDecoder::decode_with_custom_compression(&mut bytes, Some(decompress)).unwrap().records
}
