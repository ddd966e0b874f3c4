//! Streams a compressed payload through a reused buffer, so that the memory it takes depends on the largest record and
//! not on the whole batch.

use std::cell::Cell;
use std::io::Read;

use flate2::bufread::MultiGzDecoder;
use zstd::zstd_safe::{DCtx, InBuffer, OutBuffer, ResetDirective};

use super::compress::{XERIAL_HEADER, XERIAL_MAGIC_BYTES};
use super::lz4_frame::decompress_lz4;
use super::{BatchError, Compression};

/// A streaming decoder writes this many bytes at a time.
pub(super) const STEP_BYTES: usize = 128 << 10;
/// A thread keeps its buffer and its zstd context for the next batch, unless they have grown beyond this size.
const MAX_REUSED_BYTES: usize = 3 << 20;
/// A zstd window up to this size is not counted against the limit. Levels up to 19 use no larger one.
const UNCOUNTED_WINDOW_BYTES: usize = 9 << 20;
/// In snappy, three bytes decompress to 64 at most.
const MAX_SNAPPY_RATIO: usize = 22;

pub(super) const BAD_STREAM: BatchError = BatchError::Invalid("its compressed data cannot be read");

thread_local! {
    static REUSED_BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
    static REUSED_ZSTD_CONTEXT: Cell<Option<DCtx<'static>>> = const { Cell::new(None) };
}

/// Consumes what it can of the decompressed bytes, and returns how many it left over at their end. The next call gets
/// the leftover bytes again, with more behind them.
type ConsumeFn<'a> = &'a mut dyn FnMut(&[u8]) -> Result<usize, BatchError>;

/// Receives a decoder's output and passes it on to the consumer. A decoder writes to `spare`, then calls `commit`.
pub(super) struct OutputBuffer<'a> {
    buffer: Vec<u8>,
    /// The consumer left this many bytes over. They lie at the start of `buffer`.
    leftover_bytes: usize,
    /// The number of bytes decompressed so far, which may not exceed `limit`.
    total_bytes: usize,
    limit: usize,
    consume: ConsumeFn<'a>,
}

impl OutputBuffer<'_> {
    pub fn total_bytes(&self) -> usize {
        self.total_bytes
    }

    /// Returns the `size` bytes after the leftover ones, and grows the buffer if it is too short for that.
    pub fn spare(&mut self, size: usize) -> &mut [u8] {
        let end = self.leftover_bytes + size;
        if self.buffer.len() < end {
            self.buffer.resize(end, 0);
        }
        &mut self.buffer[self.leftover_bytes..end]
    }

    /// Passes the leftover bytes and the first `size` spare ones to the consumer.
    pub fn commit(&mut self, size: usize) -> Result<(), BatchError> {
        self.check_limit(size)?;
        self.total_bytes += size;

        let end = self.leftover_bytes + size;
        self.leftover_bytes = (self.consume)(&self.buffer[..end])?;
        let consumed_bytes = end - self.leftover_bytes;
        if consumed_bytes > 0 {
            self.buffer.copy_within(consumed_bytes..end, 0);
        }
        Ok(())
    }

    fn check_limit(&self, additional_bytes: usize) -> Result<(), BatchError> {
        if self.total_bytes + additional_bytes > self.limit {
            return Err(BatchError::DecompressedTooLarge { limit: self.limit });
        }
        Ok(())
    }
}

/// Feeds the decompressed payload, at most `limit` bytes, to `consume`. Returns the number of bytes that `consume` left
/// over at the end.
pub(super) fn decompress(
    codec: Compression,
    payload: &[u8],
    limit: usize,
    consume: ConsumeFn<'_>,
) -> Result<usize, BatchError> {
    let mut output = OutputBuffer { buffer: REUSED_BUFFER.take(), leftover_bytes: 0, total_bytes: 0, limit, consume };
    let result = match codec {
        Compression::None => return (output.consume)(payload),
        Compression::Gzip => decompress_gzip(payload, &mut output),
        Compression::Snappy => decompress_snappy(payload, &mut output),
        Compression::Lz4 => decompress_lz4(payload, &mut output),
        Compression::Zstd => decompress_zstd(payload, &mut output),
    };

    if output.buffer.capacity() <= MAX_REUSED_BYTES {
        REUSED_BUFFER.set(output.buffer);
    }
    result?;
    Ok(output.leftover_bytes)
}

fn decompress_gzip(payload: &[u8], output: &mut OutputBuffer<'_>) -> Result<(), BatchError> {
    let mut decoder = MultiGzDecoder::new(payload);
    loop {
        let size = decoder.read(output.spare(STEP_BYTES)).or(Err(BAD_STREAM))?;
        if size == 0 {
            return Ok(());
        }
        output.commit(size)?;
    }
}

fn decompress_zstd(payload: &[u8], output: &mut OutputBuffer<'_>) -> Result<(), BatchError> {
    let mut context = REUSED_ZSTD_CONTEXT.take().or_else(DCtx::try_create).ok_or(BAD_STREAM)?;
    context.reset(ResetDirective::SessionOnly).or(Err(BAD_STREAM))?;

    let mut input = InBuffer::around(payload);
    loop {
        let mut step = OutBuffer::around(output.spare(STEP_BYTES));
        let frame_ended = context.decompress_stream(&mut step, &mut input).or(Err(BAD_STREAM))? == 0;
        let size = step.pos();
        output.commit(size)?;

        // The context's window is a second copy of the output, beside the incomplete record in the buffer.
        let window_bytes = output.total_bytes.min(context.sizeof());
        let counted_bytes = output.leftover_bytes + window_bytes.saturating_sub(UNCOUNTED_WINDOW_BYTES);
        if counted_bytes > output.limit {
            return Err(BatchError::DecompressedTooLarge { limit: output.limit });
        }

        let input_ended = input.pos() == payload.len();
        if input_ended && frame_ended {
            break;
        }
        // A decoder that did not fill the step has no output left, so the frame is cut short.
        if input_ended && size < STEP_BYTES {
            return Err(BAD_STREAM);
        }
    }

    if context.sizeof() <= MAX_REUSED_BYTES {
        REUSED_ZSTD_CONTEXT.set(Some(context));
    }
    Ok(())
}

/// Accepts both forms of snappy: Java clients send blocks in xerial's framing, and librdkafka sends one bare block.
fn decompress_snappy(payload: &[u8], output: &mut OutputBuffer<'_>) -> Result<(), BatchError> {
    let magic = &XERIAL_HEADER[..XERIAL_MAGIC_BYTES];
    if !payload.starts_with(magic) {
        return decompress_snappy_block(payload, output);
    }

    let mut rest = payload;
    while !rest.is_empty() {
        // Streams may be concatenated, so a header can come before any block.
        if rest.starts_with(magic) {
            take_bytes(&mut rest, XERIAL_HEADER.len())?;
            continue;
        }
        let block_bytes = u32::from_be_bytes(take_array(&mut rest)?);
        let block = take_bytes(&mut rest, block_bytes as usize)?;
        decompress_snappy_block(block, output)?;
    }
    Ok(())
}

fn decompress_snappy_block(block: &[u8], output: &mut OutputBuffer<'_>) -> Result<(), BatchError> {
    // The size that the block declares is checked before any memory is allocated for it.
    let size = snap::raw::decompress_len(block).or(Err(BAD_STREAM))?;
    if size / MAX_SNAPPY_RATIO > block.len() {
        return Err(BAD_STREAM);
    }
    output.check_limit(size)?;

    snap::raw::Decoder::new().decompress(block, output.spare(size)).or(Err(BAD_STREAM))?;
    output.commit(size)
}

/// Removes `size` bytes from the start of `rest` and returns them.
pub(super) fn take_bytes<'a>(rest: &mut &'a [u8], size: usize) -> Result<&'a [u8], BatchError> {
    rest.split_off(..size).ok_or(BAD_STREAM)
}

/// Removes `N` bytes from the start of `rest` and returns them.
pub(super) fn take_array<const N: usize>(rest: &mut &[u8]) -> Result<[u8; N], BatchError> {
    take_bytes(rest, N)?.try_into().or(Err(BAD_STREAM))
}
