//! A connection's replies, in the order of their requests.
//!
//! A reply passes two stages. First it is *pending*, until its ticket says that the request's writes are durable. Then
//! it is split into chunks, which wait for the socket.
//!
//! In a replica set the writes may never get onto enough nodes. A Produce then gets an error. No other response can be
//! changed afterwards, so its connection is closed, after which clients send their request again.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::os::fd::AsFd;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Buf;
use tokio::time::{Instant, timeout_at};

use super::Server;
use super::transport::Transport;
use crate::api::Reply;
use crate::disk::platform;
use crate::log::{LogManager, Ticket};
use crate::memory::{MemoryBudget, MemoryCharge, MemoryUse};
use crate::metrics::{CompletedRequest, RequestMetrics};
use crate::protocol::{Chunk, ErrorCode, Frame};

/// A connection is not read while this many of its requests wait for a sync.
const MAX_PENDING_REPLIES: usize = 1024;
/// A connection is not read while its requests that wait for a sync have this many bytes.
const MAX_PENDING_REQUEST_BYTES: usize = 32 << 20;
/// A connection is not read while it has this many bytes of replies to send.
const MAX_UNSENT_BYTES: usize = 256 << 10;
/// This much is not charged to the memory budget, so that the fields around a file range never get a consumer closed.
const UNCHARGED_BYTES: usize = 4 << 10;
/// The most chunks that one vectored write takes.
const MAX_CHUNKS_PER_WRITE: usize = 64;

/// A reply that waits for its ticket, or behind another reply that does.
struct PendingReply {
    reply: Reply,
    request_bytes: usize,
    /// When the handling of the request began.
    started_at: Instant,
}

impl PendingReply {
    /// Describes the request and its reply for the metrics.
    fn to_exchange(&self, now: Instant) -> CompletedRequest {
        let frame = self.reply.frame.as_ref();
        CompletedRequest {
            api_key: self.reply.api_key,
            received_bytes: self.request_bytes,
            sent_bytes: frame.map_or(0, Frame::len),
            error: frame.map_or(ErrorCode::NONE, |frame| frame.first_error),
            duration: now - self.started_at,
        }
    }
}

/// A future that completes when the round of `ticket` has ended, or at the deadline of the first pending reply.
struct TicketWait<'a> {
    ticket: Ticket,
    future: Pin<Box<dyn Future<Output = ()> + Send + 'a>>,
}

impl<'a> TicketWait<'a> {
    fn new(log_manager: &'a LogManager, ticket: Ticket, deadline: Option<Instant>) -> Self {
        let round = log_manager.wait_durable(ticket);
        let Some(deadline) = deadline else { return Self { ticket, future: Box::pin(round) } };
        let round_or_deadline = async move {
            let _ = timeout_at(deadline, round).await;
        };
        Self { ticket, future: Box::pin(round_or_deadline) }
    }
}

/// The replies that a connection has not yet sent.
pub(super) struct ResponseQueue<'a> {
    log_manager: &'a LogManager,
    traffic: Option<&'a RequestMetrics>,

    pending: VecDeque<PendingReply>,
    /// The total size of the requests in `pending`.
    pending_request_bytes: usize,
    /// The wait for the ticket of the first pending reply.
    ticket_wait: Option<TicketWait<'a>>,

    /// The parts of the replies that may be sent now.
    chunks: VecDeque<Chunk>,
    /// The size of all replies, in `pending` and in `chunks`.
    unsent_bytes: usize,
    /// The bytes of `chunks` that are in memory rather than in files.
    memory_bytes: usize,
    /// The highest `memory_bytes` since `chunks` was last empty. The connection is charged for this peak, because the
    /// chunks of a reply share one allocation, which is freed only when all of them are sent.
    peak_memory_bytes: usize,
    /// The number of `chunks` that keep a file open.
    file_chunks: usize,
    /// Whether the transport has accepted bytes that it has not yet written to the socket.
    needs_flush: bool,
    /// Whether the socket holds back partial packets.
    is_corked: bool,
    /// The room that was taken for large replies. It is kept until the queue is empty.
    large_charge: MemoryCharge,
    /// The charge for the rest of `peak_memory_bytes`.
    memory_charge: MemoryCharge,
    file_charge: MemoryCharge,
}

impl<'a> ResponseQueue<'a> {
    pub fn new(server: &'a Server) -> Self {
        Self {
            log_manager: &server.broker.log_manager,
            traffic: server.broker.traffic.as_ref(),
            pending: VecDeque::new(),
            pending_request_bytes: 0,
            ticket_wait: None,
            chunks: VecDeque::new(),
            unsent_bytes: 0,
            memory_bytes: 0,
            peak_memory_bytes: 0,
            file_chunks: 0,
            needs_flush: false,
            is_corked: false,
            large_charge: server.broker.clients.memory.empty_charge(MemoryUse::LargeResponses),
            memory_charge: server.broker.clients.memory.empty_charge(MemoryUse::Responses),
            file_charge: server.broker.clients.memory.empty_charge(MemoryUse::ResponseFiles),
        }
    }

    /// Charges the replies to another budget from now on.
    pub fn move_to_budget(&mut self, budget: &Arc<MemoryBudget>) {
        self.large_charge = budget.empty_charge(MemoryUse::LargeResponses);
        self.memory_charge = budget.empty_charge(MemoryUse::Responses);
        self.file_charge = budget.empty_charge(MemoryUse::ResponseFiles);
    }

    /// Returns whether every reply has been written to the socket.
    pub fn is_empty(&self) -> bool {
        self.pending.is_empty() && self.chunks.is_empty() && !self.needs_flush
    }

    /// Returns whether the queue is waiting for a sync, and not for the client to read.
    pub fn awaits_disk(&self) -> bool {
        self.chunks.is_empty() && !self.needs_flush && !self.pending.is_empty()
    }

    /// Returns whether the queue has bytes that the socket has not taken.
    pub fn awaits_client(&self) -> bool {
        !self.chunks.is_empty() || self.needs_flush
    }

    /// Returns whether the queue is charged for anything.
    pub fn holds_memory(&self) -> bool {
        self.charges().iter().any(|charge| charge.amount() > 0)
    }

    /// Returns whether other requests wait for the memory or the files that the queue holds.
    pub fn is_wanted_by_others(&self) -> bool {
        self.charges().iter().any(|charge| charge.is_wanted())
    }

    fn charges(&self) -> [&MemoryCharge; 3] {
        [&self.large_charge, &self.memory_charge, &self.file_charge]
    }

    /// Returns whether the connection may take on another request.
    pub fn has_room(&self) -> bool {
        self.pending.len() < MAX_PENDING_REPLIES
            && self.pending_request_bytes < MAX_PENDING_REQUEST_BYTES
            && self.unsent_bytes < MAX_UNSENT_BYTES
            && !self.memory_charge.is_over_soft_limit()
    }

    /// Adds the reply to a request of `request_bytes`, whose handling began at `started_at`.
    pub fn push(&mut self, mut reply: Reply, request_bytes: usize, started_at: Instant) {
        if let Some(charge) = reply.large_response_charge.take() {
            self.large_charge.set(self.large_charge.amount() + charge.amount());
        }
        self.unsent_bytes += reply.frame.as_ref().map_or(0, Frame::len);
        self.pending_request_bytes += request_bytes;
        self.pending.push_back(PendingReply { reply, request_bytes, started_at });
    }

    /// Charges the memory budget for what the socket has not taken. This must be called before the connection waits.
    pub fn update_charges(&mut self) {
        self.memory_charge.set(self.peak_memory_bytes.saturating_sub(UNCHARGED_BYTES + self.large_charge.amount()));
        self.file_charge.set(self.file_chunks);
        if self.pending.is_empty() && self.chunks.is_empty() {
            self.large_charge.set(0);
        }
    }

    /// Takes one step toward sending the replies, and returns the number of bytes that the step sent.
    ///
    /// The result is `Pending` if no step is possible, which includes the case that the queue is empty.
    pub fn poll_send(&mut self, transport: &mut impl Transport, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        let pending_before = self.pending.len();
        self.queue_durable_replies(cx)?;
        let completed_a_reply = self.pending.len() < pending_before;

        // Each file range, and the bytes before it, would otherwise end a packet and wake the receiver.
        if self.file_chunks > 1 {
            self.set_corked(transport, true)?;
        }
        let sent_bytes = match self.chunks.front_mut() {
            Some(Chunk::File(range)) => ready!(transport.poll_send_file(cx, range))?,
            Some(Chunk::Bytes(_)) => ready!(self.poll_write_memory_chunks(transport, cx))?,
            // A reply without a frame, as to a produce with acks=0, is progress although it sends nothing.
            None if completed_a_reply => 0,
            None if self.needs_flush => {
                ready!(Pin::new(&mut *transport).poll_flush(cx))?;
                0
            }
            None => return Poll::Pending,
        };

        self.unsent_bytes -= sent_bytes;
        self.needs_flush = transport.needs_flush();
        self.remove_sent_chunks();
        if self.chunks.is_empty() {
            self.set_corked(transport, false)?;
        }
        Poll::Ready(Ok(sent_bytes))
    }

    fn set_corked(&mut self, transport: &impl Transport, is_corked: bool) -> io::Result<()> {
        if self.is_corked != is_corked {
            self.is_corked = is_corked;
            platform::set_corked(transport.socket().as_fd(), is_corked)?;
        }
        Ok(())
    }

    /// Turns pending replies into chunks, up to the first reply whose ticket is not durable. The task is woken when
    /// that ticket completes.
    fn queue_durable_replies(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        // The clock is read once for all replies, and only if metrics are kept.
        let mut now = None;
        while let Some(first) = self.pending.front() {
            let deadline = first.reply.produce.as_ref().map(|produce| first.started_at + produce.timeout());
            if self.poll_round(first.reply.ticket, deadline, cx).is_pending() {
                break;
            }
            let Some(mut durable) = self.pending.pop_front() else { break };
            self.pending_request_bytes -= durable.request_bytes;
            if !self.log_manager.is_durable(durable.reply.ticket) {
                self.report_uncommitted(&mut durable.reply)?;
            }

            if let Some(traffic) = self.traffic {
                let now = *now.get_or_insert_with(Instant::now);
                traffic.observe(&durable.to_exchange(now));
            }
            if let Some(frame) = durable.reply.frame {
                frame.into_chunks(|chunk| self.push_chunk(chunk));
            }
        }
        Ok(())
    }

    /// Becomes ready when the round of `ticket` has ended, or at the `deadline`.
    fn poll_round(&mut self, ticket: Ticket, deadline: Option<Instant>, cx: &mut Context<'_>) -> Poll<()> {
        let ticket = ticket.without_min_in_sync();
        if !self.log_manager.is_durable(ticket) {
            let wait = match &mut self.ticket_wait {
                Some(wait) if wait.ticket == ticket => wait,
                slot => slot.insert(TicketWait::new(self.log_manager, ticket, deadline)),
            };
            ready!(wait.future.as_mut().poll(cx));
        }
        self.ticket_wait = None;
        Poll::Ready(())
    }

    /// Makes the reply, whose wait has ended although its ticket is not complete, report that. Fails if it cannot.
    #[cold]
    fn report_uncommitted(&mut self, reply: &mut Reply) -> io::Result<()> {
        let uncommitted = || io::Error::other("its request wrote something, and then too few nodes were in sync");
        let produce = reply.produce.as_ref().ok_or_else(uncommitted)?;
        let frame = reply.frame.take().ok_or_else(uncommitted)?;

        self.unsent_bytes -= frame.len();
        let frame = if self.log_manager.is_durable(reply.ticket.without_min_in_sync()) {
            produce.fail_below_min_in_sync(frame, self.log_manager)
        } else {
            produce.time_out(frame)
        };
        let frame = frame.ok_or_else(uncommitted)?;
        self.unsent_bytes += frame.len();
        reply.frame = Some(frame);
        Ok(())
    }

    fn push_chunk(&mut self, chunk: Chunk) {
        match &chunk {
            Chunk::Bytes(bytes) => self.memory_bytes += bytes.len(),
            Chunk::File(_) => self.file_chunks += 1,
        }
        self.peak_memory_bytes = self.peak_memory_bytes.max(self.memory_bytes);
        self.chunks.push_back(chunk);
    }

    /// Removes the chunks that have been sent in full, and ends the charges once no chunk is left.
    fn remove_sent_chunks(&mut self) {
        while let Some(sent) = self.chunks.pop_front_if(|chunk| chunk.is_empty()) {
            if matches!(sent, Chunk::File(_)) {
                self.file_chunks -= 1;
            }
        }
        if self.chunks.is_empty() {
            self.chunks.shrink_to(MAX_CHUNKS_PER_WRITE);
            self.peak_memory_bytes = 0;
            self.update_charges();
        }
    }

    /// Sends the chunks before the first file range with one vectored write, and advances them past the bytes sent.
    fn poll_write_memory_chunks(
        &mut self,
        transport: &mut impl Transport,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<usize>> {
        let mut slices = [IoSlice::new(&[]); MAX_CHUNKS_PER_WRITE];
        let mut slice_count = 0;
        for chunk in self.chunks.iter().take(MAX_CHUNKS_PER_WRITE) {
            let Chunk::Bytes(bytes) = chunk else { break };
            slices[slice_count] = IoSlice::new(bytes);
            slice_count += 1;
        }

        let sent_bytes = ready!(Pin::new(transport).poll_write_vectored(cx, &slices[..slice_count]))?;
        if sent_bytes == 0 {
            return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
        }

        self.memory_bytes -= sent_bytes;
        let mut remaining_bytes = sent_bytes;
        for chunk in self.chunks.range_mut(..slice_count) {
            if let Chunk::Bytes(bytes) = chunk {
                let sent_of_chunk = remaining_bytes.min(bytes.len());
                bytes.advance(sent_of_chunk);
                remaining_bytes -= sent_of_chunk;
            }
        }
        Poll::Ready(Ok(sent_bytes))
    }
}
