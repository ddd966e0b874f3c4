//! Splits the bytes that a connection receives into frames. A frame shares the read buffer, so a request is not copied
//! on its way to the handler.
//!
//! Small frames are read many at a time. A large frame is read only up to its end and the next size prefix, so the
//! next frame starts in a buffer that is all but empty.

use std::io;
use std::pin::pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use tokio::io::AsyncReadExt;

use super::buffer_pool::{self, ReadBuffer};
use super::request_memory::{MemoryCharge, RequestMemory};
use super::transport::Transport;

/// Every frame starts with its size, as an `i32`.
const PREFIX_BYTES: usize = 4;
/// A frame up to this size is small. This is also the size of a read while the first frame is small or of unknown size.
const SMALL_FRAME_BYTES: usize = 32 << 10;
/// A read is charged after it is done, so one read can exceed `queued.max.request.bytes` by this much.
const MAX_READ_BYTES: usize = 1 << 20;
/// So few bytes are cheap to hold and to copy. They are moved to free a buffer, or to reuse the buffer from its start.
const TRIVIAL_BYTES: usize = 4 << 10;

/// The first four bytes of an HTTP request. `PRI ` begins the preface of HTTP/2.
const HTTP_PREFIXES: [&[u8; PREFIX_BYTES]; 6] = [b"GET ", b"POST", b"HEAD", b"PUT ", b"OPTI", b"PRI "];
/// A TLS handshake record starts with its content type and the major version of the protocol.
const TLS_HANDSHAKE_PREFIX: [u8; 2] = [0x16, 0x03];

/// Why a size prefix is not acceptable. Each text follows "closed the connection from …:" in the log.
#[derive(Debug, thiserror::Error)]
pub(super) enum InvalidFrame {
    #[error("it spoke HTTP, and this port speaks the Kafka protocol")]
    Http,
    #[error("it began a TLS handshake, and this listener has no TLS")]
    Tls,
    #[error("it announced a request of {size} bytes, and socket.request.max.bytes is {limit}")]
    Size { size: i32, limit: usize },
    #[error("it announced a request of {size} bytes before its login, and sasl.server.max.receive.size is {limit}")]
    SizeBeforeLogin { size: i32, limit: usize },
}

/// The bytes that a connection has received and not yet handed to a handler.
pub(super) struct RequestReader<'a> {
    /// The unhandled bytes, which start with the size prefix of the first frame.
    buffer: BytesMut,
    /// The size of the buffer's whole allocation, including the frames that have been split off.
    allocated_bytes: usize,
    /// How much of the allocation is known to take up memory.
    resident_bytes: usize,
    /// The size of the previous frame with its prefix. The next frame is likely to be as large.
    last_frame_bytes: usize,
    max_frame_bytes: usize,
    /// Until the client has logged in, this limit replaces `max_frame_bytes`.
    pub max_frame_bytes_before_login: Option<usize>,
    charge: MemoryCharge<'a>,
    /// Whether the last read was put off because `queued.max.request.bytes` was used up.
    awaits_memory: bool,
}

impl<'a> RequestReader<'a> {
    pub fn new(memory: &'a RequestMemory, max_frame_bytes: usize) -> Self {
        Self {
            buffer: BytesMut::new(),
            allocated_bytes: 0,
            resident_bytes: 0,
            last_frame_bytes: 0,
            max_frame_bytes,
            max_frame_bytes_before_login: None,
            charge: MemoryCharge::new(memory),
            awaits_memory: false,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.buffer.is_empty()
    }

    /// Returns whether the request is being read past the memory limit. Other connections may be waiting for its end.
    pub fn is_exempt(&self) -> bool {
        self.charge.is_exempt()
    }

    /// Returns whether the last read was put off because `queued.max.request.bytes` was used up.
    pub fn awaits_memory(&self) -> bool {
        self.awaits_memory
    }

    /// Returns whether a little more may be read while an earlier request is still being handled.
    pub fn can_read_ahead(&self) -> bool {
        if self.buffer.len() >= SMALL_FRAME_BYTES {
            return false;
        }
        match self.frame_end() {
            Ok(Some(frame_end)) => frame_end <= SMALL_FRAME_BYTES,
            Ok(None) => true,
            Err(_) => false,
        }
    }

    /// Returns the position at which the first frame ends, or `None` until its size prefix has arrived.
    fn frame_end(&self) -> Result<Option<usize>, InvalidFrame> {
        let Some(prefix) = self.buffer.first_chunk::<PREFIX_BYTES>() else {
            return Ok(None);
        };
        let size = i32::from_be_bytes(*prefix);
        let limit = self.max_frame_bytes_before_login.unwrap_or(self.max_frame_bytes);
        if let Ok(size) = usize::try_from(size)
            && size <= limit
        {
            return Ok(Some(PREFIX_BYTES + size));
        }

        // The size is out of range. The usual cause is a client that speaks another protocol.
        if HTTP_PREFIXES.contains(&prefix) {
            return Err(InvalidFrame::Http);
        }
        if prefix.starts_with(&TLS_HANDSHAKE_PREFIX) {
            return Err(InvalidFrame::Tls);
        }
        if self.max_frame_bytes_before_login.is_some() {
            return Err(InvalidFrame::SizeBeforeLogin { size, limit });
        }
        Err(InvalidFrame::Size { size, limit })
    }

    /// Returns the first frame without its prefix, if it has arrived in full.
    pub fn peek_frame(&self) -> Result<Option<&[u8]>, InvalidFrame> {
        let Some(frame_end) = self.frame_end()? else {
            return Ok(None);
        };
        Ok(self.buffer.get(PREFIX_BYTES..frame_end))
    }

    /// Removes the frame of `frame_bytes` that `peek_frame` returned. It stays charged until `release_memory`.
    pub fn take_frame(&mut self, frame_bytes: usize) -> Bytes {
        self.last_frame_bytes = PREFIX_BYTES + frame_bytes;
        self.buffer.advance(PREFIX_BYTES);
        self.buffer.split_to(frame_bytes).freeze()
    }

    /// Charges the connection for its buffer. This is called when a handler has to wait while it holds its frame.
    pub fn charge_memory(&mut self) {
        self.charge.set(self.resident_bytes);
    }

    /// Ends the charge for the request that was taken last.
    pub fn release_memory(&mut self) {
        self.charge.release();
    }

    /// Returns the buffer to the pool if it holds little, and charges the connection for the memory that it keeps. This
    /// must be called before the connection waits.
    pub fn prepare_to_wait(&mut self) {
        if self.allocated_bytes > 0 && self.buffer.len() <= TRIVIAL_BYTES {
            self.replace_buffer(ReadBuffer::default());
        }
        self.charge.set(self.resident_bytes.max(self.buffer.len()));
    }

    /// Copies the unhandled bytes to `replacement`, and returns the old buffer to the pool.
    fn replace_buffer(&mut self, replacement: ReadBuffer) {
        let ReadBuffer { bytes: mut new_buffer, is_resident } = replacement;
        let new_capacity = new_buffer.capacity();
        new_buffer.extend_from_slice(&self.buffer);

        let old_buffer = std::mem::replace(&mut self.buffer, new_buffer);
        buffer_pool::give_back(old_buffer, self.allocated_bytes);
        self.allocated_bytes = new_capacity;
        self.resident_bytes = if is_resident { new_capacity } else { 0 };
    }

    /// Reads more of the first frame, which must be incomplete. Returns the number of bytes read, which is 0 when the
    /// client has closed its side of the connection.
    pub fn poll_read(&mut self, transport: &mut impl Transport, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        // An invalid prefix is reported by `peek_frame`.
        let frame_end = self.frame_end().unwrap_or(None);

        let allowance = self.poll_read_allowance(frame_end, transport, cx);
        self.awaits_memory = allowance.is_pending();
        let allowed_bytes = ready!(allowance);

        let large_frame_end = frame_end.filter(|end| *end > SMALL_FRAME_BYTES);
        let wanted_bytes = match large_frame_end {
            Some(end) => end + PREFIX_BYTES - self.buffer.len(),
            None => SMALL_FRAME_BYTES,
        };
        self.reserve(wanted_bytes, frame_end);

        let max_bytes = wanted_bytes.min(allowed_bytes).min(MAX_READ_BYTES);
        let mut destination = (&mut self.buffer).limit(max_bytes);
        let read_bytes = ready!(pin!(transport.read_buf(&mut destination)).poll(cx))?;

        self.resident_bytes = self.resident_bytes.max(self.buffer.len());
        if large_frame_end.is_some() {
            self.charge.set(self.resident_bytes);
        }
        Poll::Ready(Ok(read_bytes))
    }

    /// Returns how many bytes the memory limit allows the next read to take. While memory is short, the rest stays in
    /// the kernel's socket buffer.
    fn poll_read_allowance(
        &mut self,
        frame_end: Option<usize>,
        transport: &impl Transport,
        cx: &mut Context<'_>,
    ) -> Poll<usize> {
        if !self.charge.is_limited() {
            return Poll::Ready(usize::MAX);
        }
        let Some(frame_end) = frame_end else {
            // The size prefix may always be read.
            return Poll::Ready(PREFIX_BYTES - self.buffer.len());
        };

        let readable_bytes = transport.readable_bytes();
        if readable_bytes == 0 {
            // The connection is waiting for its client, not for memory. A read of one byte registers the waker.
            return Poll::Ready(1);
        }

        let missing_bytes = frame_end.saturating_sub(self.buffer.len());
        let has_arrived_in_full = readable_bytes >= missing_bytes;
        if has_arrived_in_full && (missing_bytes <= TRIVIAL_BYTES || self.charge.is_within_margin()) {
            return Poll::Ready(missing_bytes.max(1));
        }

        ready!(self.charge.poll_may_read(cx));
        Poll::Ready(usize::MAX)
    }

    /// Makes room in the buffer for `wanted_bytes` more.
    fn reserve(&mut self, wanted_bytes: usize, frame_end: Option<usize>) {
        let buffered_bytes = self.buffer.len();
        if buffered_bytes <= TRIVIAL_BYTES && self.allocated_bytes > buffered_bytes {
            // This moves the few bytes to the start of the allocation. It fails only while a frame still refers to the
            // allocation, and then the space behind the bytes may be enough.
            let _ = self.buffer.try_reclaim(self.allocated_bytes - buffered_bytes);
        }
        if self.allocated_bytes > 0 && self.buffer.try_reclaim(wanted_bytes) {
            return;
        }

        let mut capacity = buffered_bytes + wanted_bytes;
        if frame_end.is_none() {
            capacity = capacity.max(self.last_frame_bytes + PREFIX_BYTES);
        }
        self.replace_buffer(buffer_pool::take(capacity));
    }
}
