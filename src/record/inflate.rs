//! Streams a compressed payload through a reused buffer, so that memory follows the largest record, not the batch.

use std::cell::Cell;
use std::hash::Hasher;
use std::io::Read;

use flate2::bufread::MultiGzDecoder;
use lz4_flex::block::DecompressError;
use twox_hash::XxHash32;
use zstd::zstd_safe::{DCtx, InBuffer, OutBuffer, ResetDirective};

use super::compress::{XERIAL_HEADER, XERIAL_MAGIC_BYTES};
use super::{BatchError, Compression};

const STEP_BYTES: usize = 128 << 10;
/// A thread keeps a buffer or a zstd context up to this size for the next batch.
const KEPT_BYTES: usize = 3 << 20;
/// A zstd window up to this size is not counted against the limit. Levels up to 19 have no larger one.
const FREE_WINDOW_BYTES: usize = 9 << 20;
const BAD_STREAM: BatchError = BatchError::Invalid("its compressed data cannot be read");

thread_local! {
    static BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
    static ZSTD: Cell<Option<DCtx<'static>>> = const { Cell::new(None) };
}

/// Takes what it can of the bytes, and gives the number that it wants to see again with more behind them.
type Consumer<'a> = &'a mut dyn FnMut(&[u8]) -> Result<usize, BatchError>;

struct Sink<'a> {
    buffer: Vec<u8>,
    filled: usize,
    total: usize,
    limit: usize,
    consumer: Consumer<'a>,
}

impl Sink<'_> {
    fn room(&mut self, size: usize) -> &mut [u8] {
        if self.buffer.len() < self.filled + size {
            self.buffer.resize(self.filled + size, 0);
        }
        &mut self.buffer[self.filled..self.filled + size]
    }

    fn check(&self, more: usize) -> Result<(), BatchError> {
        if self.total + more > self.limit { Err(BatchError::InflatesTooFar { limit: self.limit }) } else { Ok(()) }
    }

    /// Passes on the first `size` bytes of the last `room`.
    fn commit(&mut self, size: usize) -> Result<(), BatchError> {
        self.check(size)?;
        self.total += size;
        let end = self.filled + size;
        self.filled = (self.consumer)(&self.buffer[..end])?;
        if self.filled < end {
            self.buffer.copy_within(end - self.filled..end, 0);
        }
        Ok(())
    }
}

/// Feeds the inflated payload to `consumer`. Gives the number of bytes that it left over at the end.
pub(super) fn inflate(
    codec: Compression,
    payload: &[u8],
    limit: usize,
    consumer: Consumer<'_>,
) -> Result<usize, BatchError> {
    let mut sink = Sink { buffer: BUFFER.take(), filled: 0, total: 0, limit, consumer };
    let result = match codec {
        Compression::None => return (sink.consumer)(payload),
        Compression::Gzip => gzip(payload, &mut sink),
        Compression::Snappy => snappy(payload, &mut sink),
        Compression::Lz4 => lz4(payload, &mut sink),
        Compression::Zstd => zstd(payload, &mut sink),
    };
    if sink.buffer.capacity() <= KEPT_BYTES {
        BUFFER.set(sink.buffer);
    }
    result.map(|()| sink.filled)
}

fn gzip(payload: &[u8], sink: &mut Sink<'_>) -> Result<(), BatchError> {
    let mut decoder = MultiGzDecoder::new(payload);
    loop {
        match decoder.read(sink.room(STEP_BYTES)).or(Err(BAD_STREAM))? {
            0 => return Ok(()),
            size => sink.commit(size)?,
        }
    }
}

fn zstd(payload: &[u8], sink: &mut Sink<'_>) -> Result<(), BatchError> {
    let mut context = ZSTD.take().or_else(DCtx::try_create).ok_or(BAD_STREAM)?;
    context.reset(ResetDirective::SessionOnly).or(Err(BAD_STREAM))?;
    let mut input = InBuffer::around(payload);
    loop {
        let mut output = OutBuffer::around(sink.room(STEP_BYTES));
        let frame_ended = context.decompress_stream(&mut output, &mut input).or(Err(BAD_STREAM))? == 0;
        let size = output.pos();
        sink.commit(size)?;
        // The window is a second copy of what was inflated, beside the record that is being gathered.
        if sink.filled + sink.total.min(context.sizeof()).saturating_sub(FREE_WINDOW_BYTES) > sink.limit {
            return Err(BatchError::InflatesTooFar { limit: sink.limit });
        }
        match input.pos() == payload.len() {
            true if frame_ended => break,
            true if size < STEP_BYTES => return Err(BAD_STREAM),
            _ => {}
        }
    }
    ZSTD.set(Some(context).filter(|context| context.sizeof() <= KEPT_BYTES));
    Ok(())
}

fn take<'a>(rest: &mut &'a [u8], size: usize) -> Result<&'a [u8], BatchError> {
    rest.split_off(..size).ok_or(BAD_STREAM)
}

fn take_word(rest: &mut &[u8]) -> Result<[u8; 4], BatchError> {
    take(rest, 4)?.try_into().or(Err(BAD_STREAM))
}

/// Java frames snappy blocks; librdkafka sends one bare block.
fn snappy(mut rest: &[u8], sink: &mut Sink<'_>) -> Result<(), BatchError> {
    let mut block = |block: &[u8]| {
        let size = snap::raw::decompress_len(block).or(Err(BAD_STREAM))?;
        // Three bytes inflate to 64 at most, so a greater claim is a lie and gets no memory.
        if size / 22 > block.len() {
            return Err(BAD_STREAM);
        }
        sink.check(size)?;
        snap::raw::Decoder::new().decompress(block, sink.room(size)).or(Err(BAD_STREAM))?;
        sink.commit(size)
    };
    let magic = &XERIAL_HEADER[..XERIAL_MAGIC_BYTES];
    if !rest.starts_with(magic) {
        return block(rest);
    }
    while !rest.is_empty() {
        if rest.starts_with(magic) {
            take(&mut rest, XERIAL_HEADER.len())?;
        } else {
            let size = u32::from_be_bytes(take_word(&mut rest)?);
            block(take(&mut rest, size as usize)?)?;
        }
    }
    Ok(())
}

/// Reads the frame here, since the crate's reader allocates for each frame and copies each block twice. Like Java
/// consumers, it takes only frames of independent blocks without a dictionary.
fn lz4(payload: &[u8], sink: &mut Sink<'_>) -> Result<(), BatchError> {
    const BLOCK_CHECKSUMS: u8 = 0x10;
    const CONTENT_SIZE: u8 = 0x08;
    const CONTENT_CHECKSUM: u8 = 0x04;
    const STORED: u32 = 1 << 31;
    let ensure = |holds: bool| if holds { Ok(()) } else { Err(BAD_STREAM) };

    let [0x04, 0x22, 0x4d, 0x18, flags, sizes @ (0x40 | 0x50 | 0x60 | 0x70), ..] = *payload else {
        return Err(BAD_STREAM);
    };
    ensure(flags & !(BLOCK_CHECKSUMS | CONTENT_SIZE | CONTENT_CHECKSUM) == 0x60)?;
    let mut rest = &payload[4..];
    let descriptor = take(&mut rest, if flags & CONTENT_SIZE != 0 { 10 } else { 2 })?;
    ensure(take(&mut rest, 1)? == [(XxHash32::oneshot(0, descriptor) >> 8) as u8])?;
    let max_block_bytes = 1 << (8 + 2 * (sizes >> 4));
    let mut content_hash = (flags & CONTENT_CHECKSUM != 0).then(|| XxHash32::with_seed(0));
    let mut guess = STEP_BYTES.min(max_block_bytes);

    while let word @ 1.. = u32::from_le_bytes(take_word(&mut rest)?) {
        let block = take(&mut rest, (word & !STORED) as usize)?;
        ensure(block.len() <= max_block_bytes)?;
        if flags & BLOCK_CHECKSUMS != 0 {
            ensure(take_word(&mut rest)? == XxHash32::oneshot(0, block).to_le_bytes())?;
        }
        let size = loop {
            if word & STORED != 0 {
                sink.room(block.len()).copy_from_slice(block);
                break block.len();
            }
            // Go clients declare blocks of 4 MiB whatever they put in them.
            match lz4_flex::block::decompress_into(block, sink.room(guess)) {
                Err(DecompressError::OutputTooSmall { .. }) if guess < max_block_bytes => guess *= 2,
                result => break result.or(Err(BAD_STREAM))?,
            }
        };
        if let Some(hash) = &mut content_hash {
            hash.write(sink.room(size));
        }
        sink.commit(size)?;
    }
    if let Some(hash) = content_hash {
        ensure(take_word(&mut rest)? == hash.finish_32().to_le_bytes())?;
    }
    ensure(flags & CONTENT_SIZE == 0 || descriptor[2..] == (sink.total as u64).to_le_bytes())?;
    ensure(rest.is_empty())
}
