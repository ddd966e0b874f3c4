//! Splits the bytes that a connection receives into frames. A frame shares the read buffer, so a request is not copied
//! on its way to the handler.
//!
//! Small frames are read many at a time. A large frame is read only up to its end and the next size prefix, so the
//! next frame starts in a buffer that is all but empty. The buffer grows with the bytes that arrive, not with the size
//! that the client has announced.

use std::collections::TryReserveError;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use tokio::io::AsyncReadExt;

use super::buffer_pool::{self, MAX_POOLED_BUFFER_BYTES, ReadBuffer};
use super::request_memory::{PartialRequest, ReadMemory};
use super::transport::Transport;
use crate::memory::MemoryBudget;
use crate::protocol::Message;
use crate::protocol::messages::produce::ProduceRequest;

/// Every frame starts with its size, as an `i32`.
const PREFIX_BYTES: usize = 4;
/// The size is followed by the API key, as an `i16`.
const PREFIX_AND_KEY_BYTES: usize = PREFIX_BYTES + 2;
/// A buffer is allocated for at most this many times the bytes that have arrived.
const GROWTH_FACTOR: usize = 2;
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
    /// The size of the frame that is being handled, if that frame has an allocation to itself.
    frame_only_bytes: usize,
    /// The size of the previous frame with its prefix. The next frame is likely to be as large.
    last_frame_bytes: usize,
    max_frame_bytes: usize,
    /// Until the client has logged in, this limit replaces `max_frame_bytes`.
    pub max_frame_bytes_before_login: Option<usize>,
    pub memory: ReadMemory<'a>,
}

impl<'a> RequestReader<'a> {
    pub fn new(budget: &'a Arc<MemoryBudget>, max_frame_bytes: usize) -> Self {
        Self {
            buffer: BytesMut::new(),
            allocated_bytes: 0,
            resident_bytes: 0,
            frame_only_bytes: 0,
            last_frame_bytes: 0,
            max_frame_bytes,
            max_frame_bytes_before_login: None,
            memory: ReadMemory::new(budget),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.buffer.is_empty()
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
        let frame = self.buffer.split_to(frame_bytes).freeze();

        self.memory.complete_request();
        if self.allocated_bytes > MAX_POOLED_BUFFER_BYTES {
            // The next request must not keep so large a buffer alive.
            self.replace_buffer(ReadBuffer::default());
            self.frame_only_bytes = frame_bytes;
        }
        frame
    }

    /// Charges the connection for its buffer. This is called when a handler has to wait while it holds its frame.
    pub fn charge_memory(&mut self) {
        self.memory.set(self.frame_only_bytes + self.held_bytes());
    }

    /// Ends the charge for the request that was taken last.
    pub fn release_memory(&mut self) {
        self.frame_only_bytes = 0;
        self.memory.release();
    }

    /// Returns the buffer to the pool if it holds little, and charges the connection for the memory that it keeps. This
    /// must be called before the connection waits.
    pub fn prepare_to_wait(&mut self) {
        if self.allocated_bytes > 0 && self.buffer.len() <= TRIVIAL_BYTES {
            self.replace_buffer(ReadBuffer::default());
        }
        self.memory.set(self.held_bytes());
    }

    /// Returns what the buffer is charged. Pages that were never written count for a part, since they can be limited too.
    fn held_bytes(&self) -> usize {
        self.resident_bytes.max(self.buffer.len()).max(self.allocated_bytes / (2 * GROWTH_FACTOR))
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
    ///
    /// `can_handle_at_once` tells whether the frame would be handled without a wait for this connection's client. Only
    /// then is it read past `queued.max.request.bytes`.
    pub fn poll_read(
        &mut self,
        transport: &mut impl Transport,
        can_handle_at_once: bool,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<usize>> {
        // An invalid prefix is reported by `peek_frame`.
        let frame_end = self.frame_end().unwrap_or(None);
        let allowed_bytes = ready!(self.poll_read_allowance(frame_end, can_handle_at_once, transport, cx))?;
        if allowed_bytes == 0 {
            return Poll::Ready(Ok(0));
        }

        let large_frame_end = frame_end.filter(|end| *end > SMALL_FRAME_BYTES);
        let wanted_bytes = match large_frame_end {
            Some(end) => end + PREFIX_BYTES - self.buffer.len(),
            None => SMALL_FRAME_BYTES,
        };
        self.reserve(wanted_bytes, frame_end, transport)?;

        let spare_bytes = self.buffer.capacity() - self.buffer.len();
        let max_bytes = wanted_bytes.min(allowed_bytes).min(spare_bytes).min(MAX_READ_BYTES);
        let mut destination = (&mut self.buffer).limit(max_bytes);
        let read_bytes = ready!(pin!(transport.read_buf(&mut destination)).poll(cx))?;

        self.resident_bytes = self.resident_bytes.max(self.buffer.len());
        if large_frame_end.is_some() {
            self.memory.set(self.held_bytes());
        }
        Poll::Ready(Ok(read_bytes))
    }

    /// Returns how many bytes the memory budget allows the next read to take. While memory is short, the rest stays in
    /// the kernel's socket buffer.
    fn poll_read_allowance(
        &mut self,
        frame_end: Option<usize>,
        can_handle_at_once: bool,
        transport: &impl Transport,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<usize>> {
        if self.memory.may_read_freely() {
            return Poll::Ready(Ok(usize::MAX));
        }
        let Some([_, _, _, _, api_key @ ..]) = self.buffer.first_chunk::<PREFIX_AND_KEY_BYTES>() else {
            return Poll::Ready(Ok(PREFIX_AND_KEY_BYTES - self.buffer.len()));
        };

        match frame_end {
            Some(total_bytes) if can_handle_at_once => {
                let request = PartialRequest {
                    total_bytes,
                    missing_bytes: total_bytes - self.buffer.len(),
                    is_produce: i16::from_be_bytes(*api_key) == ProduceRequest::KEY,
                };
                self.memory.poll_allowance(request, transport, cx)
            }
            // A read of one byte shows whether the client has closed the connection.
            _ if transport.readable_bytes() == 0 && self.buffer.len() < TRIVIAL_BYTES => Poll::Ready(Ok(1)),
            _ => Poll::Pending,
        }
    }

    /// Makes room in the buffer for `wanted_bytes` more, or for fewer if few have arrived.
    fn reserve(
        &mut self,
        wanted_bytes: usize,
        frame_end: Option<usize>,
        transport: &impl Transport,
    ) -> Result<(), TryReserveError> {
        let buffered_bytes = self.buffer.len();
        if buffered_bytes <= TRIVIAL_BYTES && self.allocated_bytes > buffered_bytes {
            // This moves the few bytes to the start of the allocation. It fails only while a frame still refers to the
            // allocation, and then the space behind the bytes may be enough.
            let _ = self.buffer.try_reclaim(self.allocated_bytes - buffered_bytes);
        }
        if self.allocated_bytes > 0 && self.buffer.try_reclaim(wanted_bytes) {
            return Ok(());
        }

        let needed_capacity = buffered_bytes + wanted_bytes;
        let likely_capacity = match frame_end {
            Some(_) => needed_capacity,
            None => needed_capacity.max(self.last_frame_bytes + PREFIX_BYTES),
        };
        if let Some(pooled) = buffer_pool::take_pooled(likely_capacity) {
            self.replace_buffer(pooled);
            return Ok(());
        }
        if wanted_bytes <= SMALL_FRAME_BYTES {
            return self.grow(needed_capacity);
        }

        let has_spare_room = self.buffer.capacity() - buffered_bytes >= TRIVIAL_BYTES;
        if self.allocated_bytes > 0 && has_spare_room {
            return Ok(());
        }
        let arrived_bytes = buffered_bytes + transport.readable_bytes();
        self.grow(needed_capacity.min(GROWTH_FACTOR * arrived_bytes))
    }

    /// Moves the unhandled bytes to a buffer with room for `capacity` bytes in all.
    fn grow(&mut self, capacity: usize) -> Result<(), TryReserveError> {
        if self.allocated_bytes > MAX_POOLED_BUFFER_BYTES {
            self.buffer = buffer_pool::grow(std::mem::take(&mut self.buffer), capacity)?;
            self.allocated_bytes = self.buffer.capacity();
        } else {
            self.replace_buffer(buffer_pool::take(capacity)?);
        }
        Ok(())
    }
}
