//! Cuts what a connection receives into frames, which share the read buffer: nothing is copied on the way to a handler.
//!
//! Small frames are read many at a time. A large one is read up to its end, so the next starts in an empty buffer.

use std::io;
use std::pin::pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use tokio::io::AsyncReadExt;

use super::budget::{Budget, Charge};
use super::buffers;
use super::transport::Transport;

const PREFIX_BYTES: usize = 4;
/// One read when the frame's size is not known, or is at most this.
const SMALL_BYTES: usize = 32 << 10;
/// A read is charged afterwards, so it can overdraw the budget by this much.
const MAX_READ_BYTES: usize = 1 << 20;
/// Up to this much is moved out of a buffer, to free it or to start at its beginning again.
const SCRAP_BYTES: usize = 4 << 10;

#[derive(Debug, thiserror::Error)]
pub(super) enum BadFrame {
    #[error("it spoke HTTP, and this port speaks the Kafka protocol")]
    Http,
    #[error("it began a TLS handshake, and this listener has no TLS")]
    Tls,
    #[error("it announced a request of {size} bytes, and socket.request.max.bytes is {limit}")]
    Size { size: i32, limit: usize },
    #[error("it announced a request of {size} bytes before its login, and sasl.server.max.receive.size is {limit}")]
    SizeBeforeLogin { size: i32, limit: usize },
}

pub(super) struct Inbox<'a> {
    buffer: BytesMut,
    /// Of the whole allocation, from which frames have been split off.
    capacity: usize,
    /// How much of that is known to take memory.
    resident: usize,
    /// The next frame is likely to be as large as the last.
    last_frame_bytes: usize,
    max_frame_bytes: usize,
    pub limit_before_login: Option<usize>,
    charge: Charge<'a>,
    /// Whether the last read did not happen for lack of budget.
    pub held_back: bool,
}

impl<'a> Inbox<'a> {
    pub fn new(budget: &'a Budget, max_frame_bytes: usize) -> Self {
        let (buffer, charge) = (BytesMut::new(), Charge::new(budget));
        Self {
            buffer,
            capacity: 0,
            resident: 0,
            last_frame_bytes: 0,
            max_frame_bytes,
            limit_before_login: None,
            charge,
            held_back: false,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.buffer.is_empty()
    }

    /// Whether it is being read past the budget, while others may wait for it to end.
    pub fn has_pass(&self) -> bool {
        self.charge.has_pass
    }

    /// Whether a little more may be read while an earlier request is still being handled.
    pub fn can_read_ahead(&self) -> bool {
        self.buffer.len() < SMALL_BYTES && self.announced().is_ok_and(|end| end.unwrap_or(0) <= SMALL_BYTES)
    }

    /// The size of the first frame with its prefix, once that has arrived.
    fn announced(&self) -> Result<Option<usize>, BadFrame> {
        let Some(prefix) = self.buffer.first_chunk() else { return Ok(None) };
        let (size, limit) = (i32::from_be_bytes(*prefix), self.limit_before_login.unwrap_or(self.max_frame_bytes));
        match (usize::try_from(size), prefix) {
            (Ok(size), _) if size <= limit => Ok(Some(PREFIX_BYTES + size)),
            (_, b"GET " | b"POST" | b"HEAD" | b"PUT " | b"OPTI" | b"PRI ") => Err(BadFrame::Http),
            (_, [0x16, 0x03, ..]) => Err(BadFrame::Tls),
            _ if self.limit_before_login.is_some() => Err(BadFrame::SizeBeforeLogin { size, limit }),
            _ => Err(BadFrame::Size { size, limit }),
        }
    }

    /// The first frame, if it is whole.
    pub fn peek(&self) -> Result<Option<&[u8]>, BadFrame> {
        Ok(self.announced()?.and_then(|end| self.buffer.get(PREFIX_BYTES..end)))
    }

    /// Takes the frame that `peek` showed. It stays charged until `release`.
    pub fn take(&mut self, frame_bytes: usize) -> Bytes {
        self.last_frame_bytes = PREFIX_BYTES + frame_bytes;
        self.buffer.advance(PREFIX_BYTES);
        self.buffer.split_to(frame_bytes).freeze()
    }

    /// To be called when a handler waits with its frame.
    pub fn hold(&mut self) {
        self.charge.set(self.resident);
    }

    pub fn release(&mut self) {
        self.charge.release();
    }

    /// To be called before the connection waits: gives back the buffer if little is in it, and is charged otherwise.
    pub fn park(&mut self) {
        if self.capacity > 0 && self.buffer.len() <= SCRAP_BYTES {
            self.move_to(BytesMut::new(), false);
        }
        self.charge.set(self.resident.max(self.buffer.len()));
    }

    fn move_to(&mut self, mut buffer: BytesMut, resident: bool) {
        let capacity = buffer.capacity();
        buffer.extend_from_slice(&self.buffer);
        buffers::give_back(std::mem::replace(&mut self.buffer, buffer), self.capacity);
        (self.capacity, self.resident) = (capacity, if resident { capacity } else { 0 });
    }

    /// How much may be read of a frame that lacks so much. While memory is short, bytes are left with the kernel.
    fn poll_allowance(&mut self, missing: Option<usize>, source: &impl Transport, cx: &mut Context<'_>) -> Poll<usize> {
        if !self.charge.is_limited() {
            return Poll::Ready(usize::MAX);
        }
        let Some(missing) = missing else { return Poll::Ready(PREFIX_BYTES - self.buffer.len()) };
        match source.arrived_bytes() {
            // It is the client that is late, and the read has the task woken when that changes.
            0 => Poll::Ready(1),
            arrived if arrived >= missing && (missing <= SCRAP_BYTES || self.charge.has_margin()) => {
                Poll::Ready(missing.max(1))
            }
            _ => self.charge.poll_allowed(cx).map(|()| usize::MAX),
        }
    }

    /// Reads more of a first frame that is not whole. Gives 0 when the client has closed its side.
    pub fn poll_fill(&mut self, source: &mut impl Transport, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        let (held, announced) = (self.buffer.len(), self.announced().ok().flatten());
        let large = announced.filter(|end| *end > SMALL_BYTES);
        let allowed = self.poll_allowance(announced.map(|end| end.saturating_sub(held)), source, cx);
        self.held_back = allowed.is_pending();
        let allowed = ready!(allowed);
        let wanted = large.map_or(SMALL_BYTES, |end| end + PREFIX_BYTES - held);
        if held <= SCRAP_BYTES && self.capacity > held {
            // This fails only while a frame still refers to the buffer.
            let _ = self.buffer.try_reclaim(self.capacity - held);
        }
        if self.capacity == 0 || !self.buffer.try_reclaim(wanted) {
            let expected = if announced.is_none() { self.last_frame_bytes + PREFIX_BYTES } else { 0 };
            let (buffer, resident) = buffers::take(expected.max(held + wanted));
            self.move_to(buffer, resident);
        }
        let read = ready!(
            pin!(source.read_buf(&mut (&mut self.buffer).limit(wanted.min(allowed).min(MAX_READ_BYTES)))).poll(cx)
        )?;
        self.resident = self.resident.max(self.buffer.len());
        if large.is_some() {
            self.charge.set(self.resident);
        }
        Poll::Ready(Ok(read))
    }
}
