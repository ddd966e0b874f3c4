//! Small batches that inflate far, put together from pieces so that making them costs nothing.

use std::io::Write;

use bytes::Bytes;

use super::batch;

const PIECE_BYTES: usize = 64 << 10;

/// The start of a record of 64 MiB. Zeros make the rest.
fn opening() -> Vec<u8> {
    let varint =
        |value: u32| [0, 7, 14, 21].map(|shift| (value << 1 >> shift) as u8 & 0x7f | u8::from(shift < 21) << 7);
    [&varint(64 << 20)[..], &[0, 0, 0, 1], &varint((64 << 20) - 9)].concat()
}

/// One for each codec. That of zstd inflates to 256 MiB through a window of 128 MiB, and the others to 65 MiB.
pub fn bombs() -> [Bytes; 4] {
    let pieces = |mib: usize, piece: &dyn Fn(&[u8]) -> Vec<u8>| {
        [piece(&opening()), piece(&[0; PIECE_BYTES]).repeat((mib << 20) / PIECE_BYTES)].concat()
    };
    let gzip = pieces(65, &|bytes| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
        encoder.write_all(bytes).and_then(|()| encoder.finish()).unwrap()
    });
    let snappy = pieces(65, &|bytes| {
        let block = snap::raw::Encoder::new().compress_vec(bytes).unwrap();
        [&(block.len() as u32).to_be_bytes()[..], &block].concat()
    });
    let lz4 = pieces(65, &|bytes| {
        let block = lz4_flex::block::compress(bytes);
        [&(block.len() as u32).to_le_bytes()[..], &block].concat()
    });
    // A raw block, then runs of one byte.
    let zstd = pieces(256, &|bytes| {
        let (kind, content) = if bytes.len() == PIECE_BYTES { (2, &bytes[..1]) } else { (0, bytes) };
        [&((bytes.len() as u32) << 3 | kind).to_le_bytes()[..3], content].concat()
    });
    [
        sealed(1, &[&gzip]),
        sealed(2, &[b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01", &snappy]),
        sealed(3, &[b"\x04\x22\x4d\x18\x60\x40\x82", &lz4, &[0; 4]]),
        sealed(4, &[b"\x28\xb5\x2f\xfd\x00\x88", &zstd, &[1, 0, 0]]),
    ]
}

fn sealed(codec: u8, payload: &[&[u8]]) -> Bytes {
    let mut bytes = [&batch(&[""], None)[..61], &payload.concat()].concat();
    bytes[22] = codec;
    let (length, crc) = (bytes.len() as u32 - 12, crc32c::crc32c(&bytes[21..]));
    bytes[8..12].copy_from_slice(&length.to_be_bytes());
    bytes[17..21].copy_from_slice(&crc.to_be_bytes());
    bytes.into()
}
