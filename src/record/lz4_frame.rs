//! Reads the LZ4 frame format.
//!
//! `lz4_flex` has a frame reader too, but that allocates for each frame and copies each block twice. Like Java
//! consumers, this reader accepts only frames of independent blocks without a dictionary.

use std::hash::Hasher;

use lz4_flex::block::DecompressError;
use twox_hash::XxHash32;

use super::BatchError;
use super::decompress::{BAD_STREAM, OutputBuffer, STEP_BYTES, take_array, take_bytes};

const MAGIC: u32 = 0x184d_2204;

// The bits of the descriptor's first byte.
const VERSION_1: u8 = 0x40;
const INDEPENDENT_BLOCKS: u8 = 0x20;
const HAS_BLOCK_CHECKSUMS: u8 = 0x10;
const HAS_CONTENT_SIZE: u8 = 0x08;
const HAS_CONTENT_CHECKSUM: u8 = 0x04;

/// This bit of a block's size field says that the block is stored without compression.
const UNCOMPRESSED_BLOCK: u32 = 1 << 31;
/// This value of the size field ends the blocks.
const END_MARK: u32 = 0;
const CHECKSUM_SEED: u32 = 0;

/// What the start of a frame says about the rest.
struct FrameDescriptor {
    has_block_checksums: bool,
    has_content_checksum: bool,
    /// The decompressed size of the whole frame, if it declares one.
    content_bytes: Option<u64>,
    max_block_bytes: usize,
}

/// Decompresses a payload that must be exactly one frame, block by block.
pub(super) struct Lz4Decoder<'a> {
    rest: &'a [u8],
    frame: FrameDescriptor,
    content_hash: Option<XxHash32>,
    /// Go clients declare blocks of 4 MiB whatever they put in them, so the buffer grows only when a block needs it.
    buffer_bytes: usize,
}

impl<'a> Lz4Decoder<'a> {
    pub fn new(payload: &'a [u8]) -> Result<Self, BatchError> {
        let mut rest = payload;
        let frame = read_frame_header(&mut rest)?;
        let content_hash = frame.has_content_checksum.then(|| XxHash32::with_seed(CHECKSUM_SEED));
        let buffer_bytes = STEP_BYTES.min(frame.max_block_bytes);
        Ok(Self { rest, frame, content_hash, buffer_bytes })
    }

    /// Writes the next block to the spare part of `output` and returns its size, or `None` at the frame's end. The
    /// earlier blocks had `total_bytes`.
    pub fn decode(&mut self, output: &mut OutputBuffer<'_>, total_bytes: usize) -> Result<Option<usize>, BatchError> {
        let size_field = take_u32(&mut self.rest)?;
        if size_field == END_MARK {
            self.check_frame_end(total_bytes)?;
            return Ok(None);
        }
        let block = take_bytes(&mut self.rest, (size_field & !UNCOMPRESSED_BLOCK) as usize)?;
        if block.len() > self.frame.max_block_bytes {
            return Err(BAD_STREAM);
        }
        if self.frame.has_block_checksums && take_u32(&mut self.rest)? != XxHash32::oneshot(CHECKSUM_SEED, block) {
            return Err(BAD_STREAM);
        }

        let size = if size_field & UNCOMPRESSED_BLOCK != 0 {
            output.spare(block.len()).copy_from_slice(block);
            block.len()
        } else {
            decompress_block(block, output, &mut self.buffer_bytes, self.frame.max_block_bytes)?
        };
        if let Some(hash) = &mut self.content_hash {
            hash.write(output.spare(size));
        }
        Ok(Some(size))
    }

    fn check_frame_end(&mut self, total_bytes: usize) -> Result<(), BatchError> {
        if let Some(hash) = &self.content_hash
            && take_u32(&mut self.rest)? != hash.finish_32()
        {
            return Err(BAD_STREAM);
        }
        if self.frame.content_bytes.is_some_and(|declared| declared != total_bytes as u64) {
            return Err(BAD_STREAM);
        }
        if !self.rest.is_empty() {
            return Err(BAD_STREAM);
        }
        Ok(())
    }
}

/// Reads the magic number, the descriptor and the descriptor's checksum.
fn read_frame_header(rest: &mut &[u8]) -> Result<FrameDescriptor, BatchError> {
    if take_u32(rest)? != MAGIC {
        return Err(BAD_STREAM);
    }

    let descriptor_start = *rest;
    let [flags, block_size_code] = take_array(rest)?;
    let optional_flags = HAS_BLOCK_CHECKSUMS | HAS_CONTENT_SIZE | HAS_CONTENT_CHECKSUM;
    if flags & !optional_flags != VERSION_1 | INDEPENDENT_BLOCKS {
        return Err(BAD_STREAM);
    }
    let max_block_bytes = match block_size_code {
        0x40 => 64 << 10,
        0x50 => 256 << 10,
        0x60 => 1 << 20,
        0x70 => 4 << 20,
        _ => return Err(BAD_STREAM),
    };
    let content_bytes = if flags & HAS_CONTENT_SIZE != 0 { Some(u64::from_le_bytes(take_array(rest)?)) } else { None };

    let descriptor = &descriptor_start[..descriptor_start.len() - rest.len()];
    let [checksum] = take_array(rest)?;
    if checksum != descriptor_checksum(descriptor) {
        return Err(BAD_STREAM);
    }

    Ok(FrameDescriptor {
        has_block_checksums: flags & HAS_BLOCK_CHECKSUMS != 0,
        has_content_checksum: flags & HAS_CONTENT_CHECKSUM != 0,
        content_bytes,
        max_block_bytes,
    })
}

/// The checksum is the second byte of the descriptor's hash.
fn descriptor_checksum(descriptor: &[u8]) -> u8 {
    (XxHash32::oneshot(CHECKSUM_SEED, descriptor) >> 8) as u8
}

/// Returns a copy of `frame` in which the descriptor has the right checksum, whatever it had before.
pub(super) fn with_correct_header_checksum(frame: &[u8]) -> Result<Vec<u8>, BatchError> {
    let mut rest = frame;
    let magic = take_bytes(&mut rest, size_of_val(&MAGIC))?;
    let has_content_size = rest.first().is_some_and(|flags| flags & HAS_CONTENT_SIZE != 0);
    // The descriptor has the flags and the block size, and may have the content size.
    let descriptor_bytes = if has_content_size { 2 + size_of::<u64>() } else { 2 };
    let descriptor = take_bytes(&mut rest, descriptor_bytes)?;
    let [_stored_checksum] = take_array(&mut rest)?;
    Ok([magic, descriptor, &[descriptor_checksum(descriptor)], rest].concat())
}

/// Decompresses a block into the output's spare bytes and returns its size. A block does not declare that size, so
/// `buffer_bytes` is doubled until the block fits, and stays so for the following blocks.
fn decompress_block(
    block: &[u8],
    output: &mut OutputBuffer<'_>,
    buffer_bytes: &mut usize,
    max_block_bytes: usize,
) -> Result<usize, BatchError> {
    loop {
        match lz4_flex::block::decompress_into(block, output.spare(*buffer_bytes)) {
            Ok(size) => return Ok(size),
            Err(DecompressError::OutputTooSmall { .. }) if *buffer_bytes < max_block_bytes => *buffer_bytes *= 2,
            Err(_) => return Err(BAD_STREAM),
        }
    }
}

fn take_u32(rest: &mut &[u8]) -> Result<u32, BatchError> {
    take_array(rest).map(u32::from_le_bytes)
}
