//! Streams a payload through a reused buffer, so that the memory it takes does not grow with its decompressed size.

use std::borrow::Cow;
use std::cell::Cell;
use std::io::Read;

use flate2::bufread::MultiGzDecoder;
use zstd::zstd_safe::{DCtx, InBuffer, OutBuffer, ResetDirective};

use super::compress::{XERIAL_HEADER, XERIAL_MAGIC_BYTES};
use super::gate::DecompressionBudget;
use super::lz4_frame::Lz4Decoder;
use super::varint::{MAX_VARINT_BYTES, read_varint};
use super::{Batch, BatchError, Compression};

/// A streaming decoder writes this many bytes at a time.
pub(super) const STEP_BYTES: usize = 128 << 10;
/// A thread keeps its buffer and its zstd context for the next batch, unless they have grown beyond this size.
const MAX_REUSED_BYTES: usize = 3 << 20;
/// In snappy, three bytes decompress to 64 at most.
const MAX_SNAPPY_RATIO: usize = 22;

pub(super) const BAD_STREAM: BatchError = BatchError::Invalid("its compressed data cannot be read");
pub(super) const MALFORMED_RECORD: BatchError = BatchError::Invalid("a record's lengths do not add up");

thread_local! {
    static REUSED_BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
    static REUSED_ZSTD_CONTEXT: Cell<Option<DCtx<'static>>> = const { Cell::new(None) };
}

/// The bytes of a batch's records without compression, which are decompressed as they are asked for.
pub(super) struct PayloadStream<'a> {
    /// This is `None` once the buffer has received all bytes.
    decoder: Option<Decoder<'a>>,
    buffer: OutputBuffer<'a>,
    /// The budget is the last field, so that the memory is freed before the next large batch gets its turn.
    budget: DecompressionBudget,
}

impl<'a> PayloadStream<'a> {
    #[inline]
    pub fn new(batch: &'a Batch<'_>, budget: DecompressionBudget) -> Result<Self, BatchError> {
        let payload: &[u8] = &batch.payload;
        let decoder = Decoder::new(batch.header.codec()?, payload)?;
        let buffer = match decoder {
            Some(_) => OutputBuffer { bytes: Cow::Owned(REUSED_BUFFER.take()), start: 0, end: 0 },
            None => OutputBuffer { bytes: Cow::Borrowed(payload), start: 0, end: payload.len() },
        };
        Ok(Self { decoder, buffer, budget })
    }

    /// Returns the size of the records without compression, as far as they have been decompressed.
    pub fn total_bytes(&self) -> usize {
        match self.buffer.bytes {
            Cow::Borrowed(payload) => payload.len(),
            Cow::Owned(_) => self.budget.total_bytes(),
        }
    }

    /// Returns the bytes that are decompressed and not yet taken.
    #[inline(always)]
    pub fn buffered(&self) -> &[u8] {
        &self.buffer.bytes[self.buffer.start..self.buffer.end]
    }

    /// Takes `size` of the buffered bytes.
    #[inline(always)]
    pub fn take(&mut self, size: usize) -> &[u8] {
        let start = self.buffer.start;
        self.buffer.start += size;
        debug_assert!(self.buffer.start <= self.buffer.end, "more bytes were taken than are buffered");
        &self.buffer.bytes[start..start + size]
    }

    /// Returns the next `size` bytes of a record without taking them.
    pub fn peek(&mut self, size: usize) -> Result<&[u8], BatchError> {
        self.fill(size)?;
        self.buffered().get(..size).ok_or(MALFORMED_RECORD)
    }

    /// Returns whether all bytes have been taken.
    pub fn is_at_end(&mut self) -> Result<bool, BatchError> {
        self.fill(1)?;
        Ok(self.buffered().is_empty())
    }

    /// Takes the next `size` bytes of a record and passes them to `receive` in parts, without holding all of them.
    pub fn take_in_parts(
        &mut self,
        mut size: usize,
        mut receive: impl FnMut(&[u8]) -> Result<(), BatchError>,
    ) -> Result<(), BatchError> {
        while size > 0 {
            self.peek(1)?;
            let part_bytes = size.min(self.buffered().len());
            receive(self.take(part_bytes))?;
            size -= part_bytes;
        }
        Ok(())
    }

    /// Takes the length with which a record starts. Returns `None` at the end of the payload.
    #[inline(always)]
    pub fn take_record_length(&mut self) -> Result<Option<usize>, BatchError> {
        if self.buffer.end - self.buffer.start < MAX_VARINT_BYTES {
            self.fill(MAX_VARINT_BYTES)?;
            if self.buffered().is_empty() {
                return Ok(None);
            }
        }

        let mut rest = self.buffered();
        let Some(length) = read_varint(&mut rest) else { return Err(MALFORMED_RECORD) };
        let Ok(length) = usize::try_from(length) else { return Err(MALFORMED_RECORD) };
        self.buffer.start = self.buffer.end - rest.len();
        Ok(Some(length))
    }

    /// Decompresses until `size` bytes are buffered, or until the payload ends.
    fn fill(&mut self, size: usize) -> Result<(), BatchError> {
        while self.buffer.end - self.buffer.start < size
            && let Some(decoder) = &mut self.decoder
        {
            self.buffer.discard_taken();
            match decoder.decode(&mut self.buffer, &mut self.budget)? {
                Some(decoded_bytes) => {
                    self.budget.add_output(decoded_bytes)?;
                    self.buffer.end += decoded_bytes;
                }
                None => self.decoder = None,
            }
        }
        Ok(())
    }
}

/// Holds a decoder's output, or borrows a payload that has no compression. The bytes not yet taken are `start..end`.
pub(super) struct OutputBuffer<'a> {
    bytes: Cow<'a, [u8]>,
    start: usize,
    end: usize,
}

impl OutputBuffer<'_> {
    /// Returns the `size` bytes to which a decoder writes next, and grows the buffer if it is too short for that.
    pub fn spare(&mut self, size: usize) -> &mut [u8] {
        let bytes = self.bytes.to_mut();
        let spare_end = self.end + size;
        if bytes.len() < spare_end {
            bytes.resize(spare_end, 0);
        }
        &mut bytes[self.end..spare_end]
    }

    fn discard_taken(&mut self) {
        if self.start > 0 {
            self.bytes.to_mut().copy_within(self.start..self.end, 0);
            self.end -= self.start;
            self.start = 0;
        }
    }
}

impl Drop for OutputBuffer<'_> {
    fn drop(&mut self) {
        if let Cow::Owned(bytes) = &mut self.bytes
            && bytes.capacity() <= MAX_REUSED_BYTES
        {
            REUSED_BUFFER.set(std::mem::take(bytes));
        }
    }
}

enum Decoder<'a> {
    Gzip(Box<MultiGzDecoder<&'a [u8]>>),
    Snappy(SnappyDecoder<'a>),
    Lz4(Lz4Decoder<'a>),
    Zstd(ZstdDecoder<'a>),
}

impl<'a> Decoder<'a> {
    /// Returns `None` if the payload needs no decoder.
    #[inline]
    fn new(codec: Compression, payload: &'a [u8]) -> Result<Option<Self>, BatchError> {
        Ok(match codec {
            Compression::None => None,
            // Compaction leaves batches without records, which have no compressed stream either.
            _ if payload.is_empty() => None,
            Compression::Gzip => Some(Self::Gzip(Box::new(MultiGzDecoder::new(payload)))),
            Compression::Snappy => Some(Self::Snappy(SnappyDecoder::new(payload))),
            Compression::Lz4 => Some(Self::Lz4(Lz4Decoder::new(payload)?)),
            Compression::Zstd => Some(Self::Zstd(ZstdDecoder::new(payload)?)),
        })
    }

    /// Writes the next bytes to the spare part of `output` and returns their number, or `None` at the payload's end.
    fn decode(
        &mut self,
        output: &mut OutputBuffer<'_>,
        budget: &mut DecompressionBudget,
    ) -> Result<Option<usize>, BatchError> {
        match self {
            Self::Gzip(decoder) => {
                let size = decoder.read(output.spare(STEP_BYTES)).or(Err(BAD_STREAM))?;
                Ok((size > 0).then_some(size))
            }
            Self::Snappy(decoder) => decoder.decode(output, budget),
            Self::Lz4(decoder) => decoder.decode(output, budget.total_bytes()),
            Self::Zstd(decoder) => decoder.decode(output, budget),
        }
    }
}

struct ZstdDecoder<'a> {
    /// This is `None` once the last frame has ended.
    context: Option<DCtx<'static>>,
    rest: &'a [u8],
}

impl<'a> ZstdDecoder<'a> {
    fn new(payload: &'a [u8]) -> Result<Self, BatchError> {
        let mut context = REUSED_ZSTD_CONTEXT.take().or_else(DCtx::try_create).ok_or(BAD_STREAM)?;
        context.reset(ResetDirective::SessionOnly).or(Err(BAD_STREAM))?;
        Ok(Self { context: Some(context), rest: payload })
    }

    fn decode(
        &mut self,
        output: &mut OutputBuffer<'_>,
        budget: &mut DecompressionBudget,
    ) -> Result<Option<usize>, BatchError> {
        let Some(context) = &mut self.context else { return Ok(None) };
        budget.hold_window(context.sizeof())?;

        let mut input = InBuffer::around(self.rest);
        let mut step = OutBuffer::around(output.spare(STEP_BYTES));
        let frame_ended = context.decompress_stream(&mut step, &mut input).or(Err(BAD_STREAM))? == 0;
        let size = step.pos();
        self.rest = &self.rest[input.pos()..];

        let input_ended = self.rest.is_empty();
        if input_ended && frame_ended {
            REUSED_ZSTD_CONTEXT.set(self.context.take().filter(|context| context.sizeof() <= MAX_REUSED_BYTES));
        } else if input_ended && size < STEP_BYTES {
            // A decoder that did not fill the step has no output left, so the frame is cut short.
            return Err(BAD_STREAM);
        }
        Ok(Some(size))
    }
}

/// Accepts both forms of snappy: Java clients send blocks in xerial's framing, and librdkafka sends one bare block.
struct SnappyDecoder<'a> {
    has_framing: bool,
    rest: &'a [u8],
}

impl<'a> SnappyDecoder<'a> {
    fn new(payload: &'a [u8]) -> Self {
        Self { has_framing: starts_with_xerial_header(payload), rest: payload }
    }

    fn decode(
        &mut self,
        output: &mut OutputBuffer<'_>,
        budget: &mut DecompressionBudget,
    ) -> Result<Option<usize>, BatchError> {
        let Some(block) = self.take_block()? else { return Ok(None) };

        // The size that the block declares is checked before any memory is allocated for it.
        let size = snap::raw::decompress_len(block).or(Err(BAD_STREAM))?;
        if size / MAX_SNAPPY_RATIO > block.len() {
            return Err(BAD_STREAM);
        }
        budget.hold_block(size)?;

        snap::raw::Decoder::new().decompress(block, output.spare(size)).or(Err(BAD_STREAM))?;
        Ok(Some(size))
    }

    fn take_block(&mut self) -> Result<Option<&'a [u8]>, BatchError> {
        // Streams may be concatenated, so a header can come before any block.
        while starts_with_xerial_header(self.rest) {
            take_bytes(&mut self.rest, XERIAL_HEADER.len())?;
        }
        if self.rest.is_empty() {
            return Ok(None);
        }
        let block_bytes =
            if self.has_framing { u32::from_be_bytes(take_array(&mut self.rest)?) as usize } else { self.rest.len() };
        take_bytes(&mut self.rest, block_bytes).map(Some)
    }
}

fn starts_with_xerial_header(bytes: &[u8]) -> bool {
    bytes.starts_with(&XERIAL_HEADER[..XERIAL_MAGIC_BYTES])
}

/// Removes `size` bytes from the start of `rest` and returns them.
pub(super) fn take_bytes<'a>(rest: &mut &'a [u8], size: usize) -> Result<&'a [u8], BatchError> {
    rest.split_off(..size).ok_or(BAD_STREAM)
}

/// Removes `N` bytes from the start of `rest` and returns them.
pub(super) fn take_array<const N: usize>(rest: &mut &[u8]) -> Result<[u8; N], BatchError> {
    take_bytes(rest, N)?.try_into().or(Err(BAD_STREAM))
}
