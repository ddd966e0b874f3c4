//! The compression codecs, and compression in the framings that every client can read.

use std::io::{self, Write};

use flate2::write::GzEncoder;
use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};
use zstd::zstd_safe::CParameter;

use super::BatchError;
use crate::settings::TopicSettings;

/// Java's snappy library (xerial) starts a stream with a magic number and two version numbers. Blocks follow, each
/// after its size.
pub(super) const XERIAL_HEADER: &[u8; 16] = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";
pub(super) const XERIAL_MAGIC_BYTES: usize = 8;
const XERIAL_BLOCK_BYTES: usize = 32 << 10;

/// A `Compressor` compresses up to this many bytes in one call, and streams more.
const MAX_PENDING_BYTES: usize = 4 << 20;
/// Above this level, zstd would take hundreds of megabytes for a stream.
const MAX_SMALL_ZSTD_LEVEL: i32 = 9;
/// These sizes of the window and the tables keep the higher levels to about 20 MiB.
const SMALL_ZSTD_TABLES: [CParameter; 3] =
    [CParameter::WindowLog(22), CParameter::HashLog(21), CParameter::ChainLog(21)];
/// This keeps zstd's table of distant matches to 8 MiB.
const DISTANT_MATCH_HASH_LOG: u32 = 20;

pub(super) const CANNOT_COMPRESS: BatchError = BatchError::Invalid("it cannot be compressed");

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
            // With the size known, zstd takes smaller tables and writes the size into the frame.
            Self::Zstd => zstd::bulk::compress(&records, settings.zstd_level),
            Self::Gzip | Self::Snappy | Self::Lz4 => {
                let mut encoder = StreamEncoder::new(self, settings)?;
                encoder.write(&records)?;
                encoder.finish()
            }
        }
    }
}

/// Compresses encoded records that arrive in parts, and holds at most `MAX_PENDING_BYTES` of them.
pub(super) struct Compressor<'a> {
    codec: Compression,
    settings: &'a TopicSettings,
    pending: Vec<u8>,
    /// The encoder is created when `pending` first overflows, unless the constructor was given a window.
    encoder: Option<StreamEncoder>,
}

impl<'a> Compressor<'a> {
    pub fn new(codec: Compression, settings: &'a TopicSettings) -> Self {
        Self { codec, settings, pending: Vec::new(), encoder: None }
    }

    /// Returns a zstd compressor that finds repetitions up to 2 ^ `window_log` bytes apart, and holds as many bytes.
    pub fn with_zstd_window(window_log: u32, settings: &'a TopicSettings) -> Result<Self, BatchError> {
        let encoder = long_zstd_encoder(settings.zstd_level, window_log).or(Err(CANNOT_COMPRESS))?;
        Ok(Self { encoder: Some(StreamEncoder::Zstd(encoder)), ..Self::new(Compression::Zstd, settings) })
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<(), BatchError> {
        if self.pending.len() + bytes.len() <= MAX_PENDING_BYTES {
            self.pending.extend_from_slice(bytes);
            return Ok(());
        }
        self.encode_pending_and(bytes).or(Err(CANNOT_COMPRESS))
    }

    /// Returns the size of the compressed bytes so far.
    pub fn output_bytes(&self) -> usize {
        self.encoder.as_ref().map_or(0, |encoder| encoder.output().len())
    }

    /// Returns the compressed bytes.
    pub fn finish(self) -> Result<Vec<u8>, BatchError> {
        let result = match self.encoder {
            Some(mut encoder) => encoder.write(&self.pending).and_then(|()| encoder.finish()),
            None => self.codec.compress(self.pending, self.settings),
        };
        result.or(Err(CANNOT_COMPRESS))
    }

    fn encode_pending_and(&mut self, bytes: &[u8]) -> io::Result<()> {
        let encoder = match &mut self.encoder {
            Some(encoder) => encoder,
            None => self.encoder.insert(StreamEncoder::new(self.codec, self.settings)?),
        };
        encoder.write(&self.pending)?;
        self.pending.clear();
        encoder.write(bytes)
    }
}

enum StreamEncoder {
    None(Vec<u8>),
    Gzip(Box<GzEncoder<Vec<u8>>>),
    Snappy(Vec<u8>),
    Lz4(Box<FrameEncoder<Vec<u8>>>),
    Zstd(zstd::Encoder<'static, Vec<u8>>),
}

impl StreamEncoder {
    fn new(codec: Compression, settings: &TopicSettings) -> io::Result<Self> {
        Ok(match codec {
            Compression::None => Self::None(Vec::new()),
            Compression::Gzip => {
                // A negative level asks for the default.
                let level = u32::try_from(settings.gzip_level).map(flate2::Compression::new).unwrap_or_default();
                Self::Gzip(Box::new(GzEncoder::new(Vec::new(), level)))
            }
            Compression::Snappy => Self::Snappy(XERIAL_HEADER.to_vec()),
            Compression::Lz4 => {
                let frame = FrameInfo::new().block_size(BlockSize::Max64KB).block_mode(BlockMode::Independent);
                Self::Lz4(Box::new(FrameEncoder::with_frame_info(frame, Vec::new())))
            }
            Compression::Zstd => Self::Zstd(zstd_encoder(settings.zstd_level)?),
        })
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::None(output) => output.write_all(bytes),
            Self::Gzip(encoder) => encoder.write_all(bytes),
            Self::Snappy(output) => append_snappy_blocks(output, bytes),
            Self::Lz4(encoder) => encoder.write_all(bytes),
            Self::Zstd(encoder) => encoder.write_all(bytes),
        }
    }

    fn output(&self) -> &[u8] {
        match self {
            Self::None(output) | Self::Snappy(output) => output,
            Self::Gzip(encoder) => encoder.get_ref(),
            Self::Lz4(encoder) => encoder.get_ref(),
            Self::Zstd(encoder) => encoder.get_ref(),
        }
    }

    fn finish(self) -> io::Result<Vec<u8>> {
        match self {
            Self::None(output) | Self::Snappy(output) => Ok(output),
            Self::Gzip(encoder) => encoder.finish(),
            Self::Lz4(encoder) => Ok(encoder.finish()?),
            Self::Zstd(encoder) => encoder.finish(),
        }
    }
}

fn zstd_encoder(level: i32) -> io::Result<zstd::Encoder<'static, Vec<u8>>> {
    let mut encoder = zstd::Encoder::new(Vec::new(), level)?;
    if level > MAX_SMALL_ZSTD_LEVEL {
        for parameter in SMALL_ZSTD_TABLES {
            encoder.set_parameter(parameter)?;
        }
    }
    Ok(encoder)
}

fn long_zstd_encoder(level: i32, window_log: u32) -> io::Result<zstd::Encoder<'static, Vec<u8>>> {
    let mut encoder = zstd_encoder(level)?;
    encoder.set_parameter(CParameter::WindowLog(window_log))?;
    encoder.set_parameter(CParameter::EnableLongDistanceMatching(true))?;
    encoder.set_parameter(CParameter::LdmHashLog(DISTANT_MATCH_HASH_LOG))?;
    Ok(encoder)
}

fn append_snappy_blocks(stream: &mut Vec<u8>, records: &[u8]) -> io::Result<()> {
    let mut encoder = snap::raw::Encoder::new();
    for block in records.chunks(XERIAL_BLOCK_BYTES) {
        let compressed = encoder.compress_vec(block)?;
        stream.extend_from_slice(&(compressed.len() as u32).to_be_bytes());
        stream.extend_from_slice(&compressed);
    }
    Ok(())
}
