//! Small batches that decompress to a huge size. Each repeats one compressed chunk, so building it takes no time.

use std::io::Write;

use bytes::Bytes;

use super::{Codec, batch, length_prefixed, with_payload};

const CHUNK_BYTES: usize = 64 << 10;
const RECORD_BYTES: u32 = 64 << 20;

/// Returns a batch for each of gzip, snappy, lz4 and zstd, in this order.
///
/// The zstd batch decompresses to 256 MiB through a window of 128 MiB. The others decompress to 65 MiB.
pub fn decompression_bombs() -> [Bytes; 4] {
    let one_record = batch(&[""], None);
    [
        with_payload(&one_record, Codec::Gzip, &gzip_payload()),
        with_payload(&one_record, Codec::Snappy, &snappy_payload()),
        with_payload(&one_record, Codec::Lz4, &lz4_payload()),
        with_payload(&one_record, Codec::Zstd, &zstd_payload()),
    ]
}

fn gzip_payload() -> Vec<u8> {
    compress_in_chunks(65, |chunk| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
        encoder.write_all(chunk).unwrap();
        encoder.finish().unwrap()
    })
}

fn snappy_payload() -> Vec<u8> {
    const XERIAL_HEADER: &[u8] = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";

    let blocks = compress_in_chunks(65, |chunk| {
        let block = snap::raw::Encoder::new().compress_vec(chunk).unwrap();
        length_prefixed(&block)
    });
    [XERIAL_HEADER, &blocks].concat()
}

fn lz4_payload() -> Vec<u8> {
    const FRAME_HEADER: &[u8] = b"\x04\x22\x4d\x18\x60\x40\x82";
    const END_MARK: &[u8] = &[0; 4];

    let blocks = compress_in_chunks(65, |chunk| {
        let block = lz4_flex::block::compress(chunk);
        [&(block.len() as u32).to_le_bytes()[..], &block].concat()
    });
    [FRAME_HEADER, &blocks, END_MARK].concat()
}

/// Returns a frame with one raw block for the record's header, and then run-length blocks of zeros.
fn zstd_payload() -> Vec<u8> {
    const FRAME_HEADER: &[u8] = b"\x28\xb5\x2f\xfd\x00\x88";
    const EMPTY_LAST_BLOCK: &[u8] = &[1, 0, 0];
    const RAW_BLOCK: u32 = 0;
    const RLE_BLOCK: u32 = 1;

    let block = |block_type: u32, size: usize, content: &[u8]| {
        let header = (size as u32) << 3 | block_type << 1;
        [&header.to_le_bytes()[..3], content].concat()
    };
    let blocks = compress_in_chunks(256, |chunk| {
        let is_zeros = chunk.len() == CHUNK_BYTES;
        if is_zeros { block(RLE_BLOCK, chunk.len(), &[0]) } else { block(RAW_BLOCK, chunk.len(), chunk) }
    });
    [FRAME_HEADER, &blocks, EMPTY_LAST_BLOCK].concat()
}

/// Returns a compressed record header, followed by compressed chunks that add up to `zeros_mib` of zeros.
fn compress_in_chunks(zeros_mib: usize, compress: impl Fn(&[u8]) -> Vec<u8>) -> Vec<u8> {
    let chunk_count = (zeros_mib << 20) / CHUNK_BYTES;
    [compress(&record_header()), compress(&[0; CHUNK_BYTES]).repeat(chunk_count)].concat()
}

/// Returns the start of a record of `RECORD_BYTES`, up to its value. Zeros make up the rest of the record.
fn record_header() -> Vec<u8> {
    // These are the attributes, the timestamp delta, the offset delta and the length of a null key.
    const FIELDS_BEFORE_VALUE: [u8; 4] = [0, 0, 0, 1];
    // The fields above, the value's length and the header count take this many bytes.
    const OVERHEAD_BYTES: u32 = 9;

    [four_byte_varint(RECORD_BYTES), FIELDS_BEFORE_VALUE, four_byte_varint(RECORD_BYTES - OVERHEAD_BYTES)].concat()
}

/// Encodes the low 28 bits of the zigzag form of `value` as a varint of exactly four bytes.
fn four_byte_varint(value: u32) -> [u8; 4] {
    const MORE_FOLLOWS: u8 = 0x80;

    let zigzag = value << 1;
    let seven_bits = |shift: u32| (zigzag >> shift) as u8 & 0x7f;
    [seven_bits(0) | MORE_FOLLOWS, seven_bits(7) | MORE_FOLLOWS, seven_bits(14) | MORE_FOLLOWS, seven_bits(21)]
}
