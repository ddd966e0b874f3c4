//! The compression codecs, and compression in the framings that every client can read.

use std::io::{self, Write};

use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};

use crate::settings::TopicSettings;

/// Java's snappy library (xerial) starts a stream with a magic number and two version numbers. Blocks follow, each
/// after its size.
pub(super) const XERIAL_HEADER: &[u8; 16] = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";
pub(super) const XERIAL_MAGIC_BYTES: usize = 8;
const XERIAL_BLOCK_BYTES: usize = 32 << 10;

/// A compression codec, with the id that it has in a batch's attributes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

impl Compression {
    /// Every codec, at the index that is its id.
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    pub fn from_id(id: i16) -> Option<Self> {
        Self::ALL.get(id as usize).copied()
    }

    /// Compresses encoded records at the topic's level for this codec.
    pub fn compress(self, records: Vec<u8>, settings: &TopicSettings) -> io::Result<Vec<u8>> {
        match self {
            Self::None => Ok(records),
            Self::Gzip => compress_gzip(&records, settings),
            Self::Snappy => compress_snappy(&records),
            Self::Lz4 => compress_lz4(&records),
            Self::Zstd => zstd::bulk::compress(&records, settings.zstd_level),
        }
    }
}

fn compress_gzip(records: &[u8], settings: &TopicSettings) -> io::Result<Vec<u8>> {
    // A negative level asks for the default.
    let level = u32::try_from(settings.gzip_level).map(flate2::Compression::new).unwrap_or_default();
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), level);
    encoder.write_all(records)?;
    encoder.finish()
}

fn compress_snappy(records: &[u8]) -> io::Result<Vec<u8>> {
    let mut stream = XERIAL_HEADER.to_vec();
    let mut encoder = snap::raw::Encoder::new();
    for block in records.chunks(XERIAL_BLOCK_BYTES) {
        let compressed = encoder.compress_vec(block)?;
        stream.extend_from_slice(&(compressed.len() as u32).to_be_bytes());
        stream.extend_from_slice(&compressed);
    }
    Ok(stream)
}

fn compress_lz4(records: &[u8]) -> io::Result<Vec<u8>> {
    let frame = FrameInfo::new().block_size(BlockSize::Max64KB).block_mode(BlockMode::Independent);
    let mut encoder = FrameEncoder::with_frame_info(frame, Vec::new());
    encoder.write_all(records)?;
    Ok(encoder.finish()?)
}
