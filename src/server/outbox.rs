//! A connection's replies, in the order of their requests: first waiting for their tickets, then for the socket.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Buf;
use tokio::time::Instant;

use super::Server;
use super::transport::Transport;
use crate::api::Reply;
use crate::fetch::Reservation;
use crate::log::{LogManager, Ticket};
use crate::metrics::{Exchange, Traffic};
use crate::protocol::{Chunk, Frame};

/// A connection is not read while it has this many requests waiting for a sync, or this many bytes of them,
const MAX_WAITING: usize = 1024;
const MAX_WAITING_BYTES: usize = 32 << 20;
/// or this many bytes of replies to send.
const MAX_UNSENT_BYTES: usize = 256 << 10;
/// This much is not charged to the backlog, so that the fields around a range of a file never get a consumer closed.
const FREE_BYTES: usize = 4 << 10;
const MAX_GATHERED: usize = 64;

type Wait<'a> = Pin<Box<dyn Future<Output = ()> + Send + 'a>>;

pub(super) struct Outbox<'a> {
    store: &'a LogManager,
    traffic: Option<&'a Traffic>,
    /// Each with the size of its request, and the time at which that was taken up.
    waiting: VecDeque<(Reply, usize, Instant)>,
    waiting_bytes: usize,
    /// The wait for the first ticket.
    wait: Option<(Ticket, Wait<'a>)>,
    chunks: VecDeque<Chunk>,
    unsent_bytes: usize,
    /// Of `chunks`. Their memory counts at its peak until all are sent, since the parts of a reply share it.
    copied_bytes: usize,
    peak_copied_bytes: usize,
    files: usize,
    /// Whether the transport holds bytes that it has taken.
    unflushed: bool,
    pub share: Reservation<'a>,
}

impl<'a> Outbox<'a> {
    pub fn new(server: &'a Server) -> Self {
        Self {
            store: &server.broker.log_manager,
            traffic: server.broker.traffic.as_ref(),
            waiting: VecDeque::new(),
            waiting_bytes: 0,
            wait: None,
            chunks: VecDeque::new(),
            unsent_bytes: 0,
            copied_bytes: 0,
            peak_copied_bytes: 0,
            files: 0,
            unflushed: false,
            share: server.backlog.share(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.chunks.is_empty() && !self.unflushed
    }

    /// Whether the next move is the disk's, not the client's.
    pub fn awaits_disk(&self) -> bool {
        self.chunks.is_empty() && !self.unflushed && !self.waiting.is_empty()
    }

    pub fn has_room(&self) -> bool {
        self.waiting.len() < MAX_WAITING
            && self.waiting_bytes < MAX_WAITING_BYTES
            && self.unsent_bytes < MAX_UNSENT_BYTES
    }

    pub fn push(&mut self, reply: Reply, request_bytes: usize, began: Instant) {
        self.unsent_bytes += reply.frame.as_ref().map_or(0, Frame::len);
        self.waiting_bytes += request_bytes;
        self.waiting.push_back((reply, request_bytes, began));
    }

    /// Moves on the replies whose tickets are complete, and has the task woken for the next.
    fn release(&mut self, cx: &mut Context<'_>) {
        let mut now = None;
        while let Some(ticket) = self.waiting.front().map(|(reply, ..)| reply.ticket) {
            if !self.store.is_durable(ticket) {
                self.wait.take_if(|(awaited, _)| *awaited != ticket);
                let (_, wait) = self.wait.get_or_insert_with(|| (ticket, Box::pin(self.store.wait_durable(ticket))));
                if wait.as_mut().poll(cx).is_pending() {
                    return;
                }
            }
            self.wait = None;
            if let Some((reply, received_bytes, began)) = self.waiting.pop_front() {
                self.waiting_bytes -= received_bytes;
                if let Some(traffic) = self.traffic {
                    let (sent_bytes, error) =
                        reply.frame.as_ref().map(|it| (it.len(), it.first_error)).unwrap_or_default();
                    let time = *now.get_or_insert_with(Instant::now) - began;
                    traffic.note(&Exchange { key: reply.key, received_bytes, sent_bytes, error, time });
                }
                reply.frame.into_iter().for_each(|frame| frame.into_chunks(|chunk| self.queue(chunk)));
            }
        }
    }

    fn queue(&mut self, chunk: Chunk) {
        match &chunk {
            Chunk::Bytes(bytes) => self.copied_bytes += bytes.len(),
            Chunk::File(_) => self.files += 1,
        }
        self.peak_copied_bytes = self.peak_copied_bytes.max(self.copied_bytes);
        self.chunks.push_back(chunk);
    }

    /// To be called before the connection waits: what the socket did not take is charged to the backlog.
    pub fn park(&mut self) {
        self.share.set(self.peak_copied_bytes.saturating_sub(FREE_BYTES), self.files);
    }

    /// Takes a step, if one can be taken, and gives the number of bytes that it sent.
    pub fn poll_send(&mut self, transport: &mut impl Transport, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        let waiting = self.waiting.len();
        self.release(cx);
        let sent = match self.chunks.front_mut() {
            None if self.waiting.len() < waiting => return Poll::Ready(Ok(0)),
            None if self.unflushed => ready!(Pin::new(&mut *transport).poll_flush(cx)).map(|()| 0)?,
            None => return Poll::Pending,
            Some(Chunk::File(range)) => ready!(transport.poll_send_file(cx, range))?,
            Some(Chunk::Bytes(_)) => ready!(self.poll_write_gathered(transport, cx))?,
        };
        (self.unsent_bytes, self.unflushed) = (self.unsent_bytes - sent, transport.holds_unsent());
        while let Some(done) = self.chunks.pop_front_if(|chunk| chunk.is_empty()) {
            self.files -= usize::from(matches!(done, Chunk::File(_)));
        }
        if self.chunks.is_empty() {
            self.chunks.shrink_to(MAX_GATHERED);
            self.peak_copied_bytes = 0;
            self.park();
        }
        Poll::Ready(Ok(sent))
    }

    fn poll_write_gathered(&mut self, transport: &mut impl Transport, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        let (mut slices, mut count) = ([IoSlice::new(&[]); MAX_GATHERED], 0);
        for (slice, chunk) in slices.iter_mut().zip(&self.chunks) {
            let Chunk::Bytes(bytes) = chunk else { break };
            (*slice, count) = (IoSlice::new(bytes), count + 1);
        }
        let sent = ready!(Pin::new(transport).poll_write_vectored(cx, &slices[..count]))?;
        self.copied_bytes -= sent;
        let mut left = sent;
        for chunk in self.chunks.range_mut(..count) {
            if let Chunk::Bytes(bytes) = chunk {
                let taken = left.min(bytes.len());
                bytes.advance(taken);
                left -= taken;
            }
        }
        Poll::Ready(if sent == 0 { Err(io::ErrorKind::WriteZero.into()) } else { Ok(sent) })
    }
}
