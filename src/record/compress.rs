//! The codecs, and compression in the framings that every client reads.

use std::io::{self, Write};

use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};

use crate::settings::TopicSettings;

/// Snappy as Java frames it: a magic number and two version numbers, then blocks with their sizes.
pub(super) const XERIAL_HEADER: &[u8; 16] = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";
pub(super) const XERIAL_MAGIC_BYTES: usize = 8;
const XERIAL_BLOCK_BYTES: usize = 32 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

impl Compression {
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    pub fn from_id(id: i16) -> Option<Self> {
        Self::ALL.get(id as usize).copied()
    }

    /// Compresses at the topic's level for this codec.
    pub fn compress(self, records: Vec<u8>, settings: &TopicSettings) -> io::Result<Vec<u8>> {
        match self {
            Self::None => Ok(records),
            Self::Gzip => {
                let level = u32::try_from(settings.gzip_level).map(flate2::Compression::new).unwrap_or_default();
                let mut encoder = flate2::write::GzEncoder::new(Vec::new(), level);
                encoder.write_all(&records)?;
                encoder.finish()
            }
            Self::Snappy => {
                let (mut out, mut encoder) = (XERIAL_HEADER.to_vec(), snap::raw::Encoder::new());
                for block in records.chunks(XERIAL_BLOCK_BYTES) {
                    let block = encoder.compress_vec(block)?;
                    out.extend_from_slice(&(block.len() as u32).to_be_bytes());
                    out.extend_from_slice(&block);
                }
                Ok(out)
            }
            Self::Lz4 => {
                let frame = FrameInfo::new().block_size(BlockSize::Max64KB).block_mode(BlockMode::Independent);
                let mut encoder = FrameEncoder::with_frame_info(frame, Vec::new());
                encoder.write_all(&records)?;
                Ok(encoder.finish()?)
            }
            Self::Zstd => zstd::bulk::compress(&records, settings.zstd_level),
        }
    }
}
