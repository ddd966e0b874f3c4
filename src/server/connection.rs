//! Serves one connection, from its first byte to its end, in one task.
//!
//! Requests are handled one after the other, and replies leave in the same order. Only the waits for the disk overlap.
//! All frames that have arrived are handled before anything is sent, so pipelined requests share their system calls.

use std::convert::Infallible;
use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, Sleep, sleep, timeout};
use tokio_util::sync::WaitForCancellationFuture;

use super::request_memory::ReadMemory;
use super::request_reader::{InvalidFrame, RequestReader};
use super::response_queue::ResponseQueue;
use super::transport::Transport;
use super::{Server, socket};
use crate::api::{self, AfterReply, CloseReason, Peer, Reply};
use crate::memory::{MemoryBudget, MemoryUse};
use crate::protocol::Message;
use crate::replication::messages::StartReplicationRequest;

/// A connection that has kept its worker thread for this long yields to other tasks.
const TIME_SLICE: Duration = Duration::from_millis(1);
/// How often a connection is checked while it holds a part of a request or unsent replies.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);
/// While response memory is short, a client with more than this in its socket is behind, and its next request waits.
const MAX_UNACKNOWLEDGED_BYTES: usize = 4 << 10;
/// How often a request that waits for its client to catch up is checked. The socket does not signal that.
const CATCH_UP_INTERVAL: Duration = Duration::from_millis(50);
/// How long a connection that was just in use is kept open, so that its client can close it first.
const LINGER: Duration = Duration::from_millis(250);
/// The timer is set at least this far ahead after it has fired.
const MIN_TIMER_DELAY: Duration = Duration::from_millis(1);
/// A year stands in for "never", because a larger duration could overflow an `Instant`.
const NEVER: Duration = Duration::from_secs(365 * 86_400);

/// Why a connection ends. Each text follows "the connection from …" in the log.
#[derive(Debug, thiserror::Error)]
enum DisconnectReason {
    #[error("the client closed it, or the broker is stopping")]
    Closed,
    #[error("{0}")]
    Io(io::Error),
    #[error("it was idle for connections.max.idle.ms")]
    Idle,
    #[error("it sent no more of its request for connections.max.stall.ms, while others waited for its memory")]
    NotSending,
    #[error("it did not take its reply for connections.max.stall.ms, while others waited for its memory")]
    NotReading,
    #[error("the system has no memory for its request; give the broker more, or lower socket.request.max.bytes")]
    OutOfMemory,
    #[error(transparent)]
    InvalidFrame(#[from] InvalidFrame),
    #[error(transparent)]
    ClosedByHandler(#[from] CloseReason),
}

impl From<io::Error> for DisconnectReason {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::OutOfMemory { Self::OutOfMemory } else { Self::Io(error) }
    }
}

/// What the kernel holds for a socket. A client on a slow link changes this long before the broker can read or write.
#[derive(Default, PartialEq)]
struct SocketQueues {
    unread_bytes: usize,
    unacknowledged_bytes: usize,
}

/// The state of one client connection.
pub(super) struct Connection<'a, T> {
    server: &'a Server,
    peer: &'a Peer,
    transport: T,
    requests: RequestReader<'a>,
    responses: ResponseQueue<'a>,
    /// Whether the connection carries a standby's session, and is therefore not charged to the clients' memory budget.
    is_replicating: bool,
    /// This future completes when `peer.closing` is cancelled. It is `None` once nothing more is to be read.
    close_signal: Option<Pin<Box<WaitForCancellationFuture<'a>>>>,

    /// The one timer for all of the connection's timeouts.
    timer: Pin<Box<Sleep>>,
    /// When the connection last received, sent or handled something, or was last seen waiting for the broker.
    last_active: Instant,
    /// When the task last came back from waiting.
    time_slice_start: Instant,
    /// What the socket held when the timer last fired.
    socket_queues: SocketQueues,
    /// Whether a request is ready, and waits only for the client to read what its socket holds.
    awaits_catch_up: bool,
    /// Why the connection has to end, if that was found while a handler or a throttle was waiting.
    failure: Option<DisconnectReason>,
}

impl<'a, T: Transport> Connection<'a, T> {
    pub fn new(server: &'a Server, peer: &'a Peer, transport: T) -> Self {
        Self {
            server,
            peer,
            transport,
            requests: RequestReader::new(
                &server.broker.clients.memory,
                server.broker.settings.network.max_request_bytes,
            ),
            responses: ResponseQueue::new(server),
            is_replicating: false,
            close_signal: Some(Box::pin(peer.closing.cancelled())),
            timer: Box::pin(sleep(NEVER)),
            last_active: Instant::now(),
            time_slice_start: Instant::now(),
            socket_queues: SocketQueues::default(),
            awaits_catch_up: false,
            failure: None,
        }
    }

    /// Handles requests until the connection ends, and then closes it.
    pub async fn serve(mut self) {
        let Err(reason) = self.handle_requests().await;
        self.log_disconnect(&reason);
        match reason {
            DisconnectReason::NotSending | DisconnectReason::NotReading => self.server.broker.clients.stalled.add(1),
            DisconnectReason::OutOfMemory => self.server.broker.clients.out_of_memory.add(1),
            _ => {}
        }

        if matches!(reason, DisconnectReason::ClosedByHandler(_) | DisconnectReason::InvalidFrame(_)) {
            // The requests before the bad one are still answered. With nothing left to read, `poll_next_frame` ends
            // once their replies are sent or a timeout passes.
            self.close_signal = None;
            self.discard_requests();
            let _ = poll_fn(|cx| self.poll_next_frame(cx)).await;
        }

        // The buffers and their charges are released now, because closing the socket can take a while.
        self.discard_requests();
        self.responses = ResponseQueue::new(self.server);
        self.close_transport().await;
    }

    fn log_disconnect(&self, reason: &DisconnectReason) {
        let address = self.peer.info.address;
        if matches!(reason, DisconnectReason::Closed | DisconnectReason::Io(_)) {
            tracing::debug!("the connection from {address} ended: {reason}");
            return;
        }
        if !self.server.connection_log.allows(Instant::now().into_std()) {
            return;
        }
        match reason {
            DisconnectReason::Idle => tracing::info!("closed the connection from {address}: {reason}"),
            _ => tracing::warn!("closed the connection from {address}: {reason}"),
        }
    }

    /// Drops the received bytes that have not been handled, and releases their memory.
    fn discard_requests(&mut self) {
        self.requests = RequestReader::new(&self.server.broker.clients.memory, 0);
    }

    async fn close_transport(&mut self) {
        // The shutdown needs a timeout because under TLS it has an alert to send.
        let is_shut_down = matches!(timeout(LINGER, self.transport.shutdown()).await, Ok(Ok(())));
        if is_shut_down && self.last_active.elapsed() < LINGER {
            // Bytes that arrive at a closed socket reset the connection, which destroys the replies that are still in
            // flight. So the socket stays open for a moment, and what arrives is discarded.
            let _ = timeout(LINGER, tokio::io::copy(&mut self.transport, &mut tokio::io::sink())).await;
        }
    }

    /// Handles one request after the other. This returns only with the reason to end the connection.
    async fn handle_requests(&mut self) -> Result<Infallible, DisconnectReason> {
        loop {
            self.requests.max_frame_bytes_before_login = self.peer.max_request_bytes_before_login();
            let frame = self.next_frame().await?;
            let request_bytes = frame.len();
            // The last activity was the arrival of this request, or the end of what the request had to wait for.
            let started_at = self.last_active;

            // A handler is never cancelled, so that it cannot leave a change half made.
            let mut handler = pin!(api::handle(&self.server.broker, self.peer, frame));
            let mut reply = poll_fn(|cx| {
                let reply = handler.as_mut().poll(cx);
                if reply.is_pending() {
                    self.drive_io_while_waiting(cx);
                }
                reply
            })
            .await?;
            self.check_failure()?;

            let next_step = std::mem::replace(&mut reply.after, AfterReply::Continue);
            self.complete_request(reply, request_bytes, started_at);
            match next_step {
                AfterReply::Continue => {}
                AfterReply::Throttle(throttle_time) => Box::pin(self.throttle(throttle_time)).await?,
                AfterReply::Close(reason) => return Err(DisconnectReason::ClosedByHandler(*reason)),
            }

            let time_slice_is_over = self.last_active - self.time_slice_start > TIME_SLICE;
            if time_slice_is_over && matches!(self.requests.peek_frame(), Ok(Some(_))) {
                self.yield_worker().await?;
            }
        }
    }

    /// Waits for the next request that may be handled. If the task has to wait, a new time slice starts.
    fn next_frame(&mut self) -> impl Future<Output = Result<Bytes, DisconnectReason>> {
        let mut has_waited = false;
        poll_fn(move |cx| {
            if has_waited {
                self.time_slice_start = Instant::now();
            }
            has_waited = true;
            self.poll_next_frame(cx)
        })
    }

    /// Releases the memory of a request that has been handled, and queues its reply.
    fn complete_request(&mut self, reply: Reply, request_bytes: usize, started_at: Instant) {
        self.requests.release_memory();
        if reply.api_key == StartReplicationRequest::KEY && self.peer.replication_session.lock().is_some() {
            self.leave_memory_budget_of_clients();
        }
        self.responses.push(reply, request_bytes, started_at);
        self.last_active = Instant::now();
    }

    /// Every write waits for the standbys, so the memory that clients hold must not keep a session from being served.
    fn leave_memory_budget_of_clients(&mut self) {
        let clients_memory = &self.server.broker.clients.memory;
        let budget = self.server.replication_memory.get_or_init(|| MemoryBudget::new(*clients_memory.limits()));
        self.requests.memory = ReadMemory::new(budget);
        self.responses.move_to_budget(budget);
        self.is_replicating = true;
    }

    fn check_failure(&mut self) -> Result<(), DisconnectReason> {
        self.failure.take().map_or(Ok(()), Err)
    }

    /// Lets other tasks run, and starts a new time slice.
    async fn yield_worker(&mut self) -> Result<(), DisconnectReason> {
        // A large reply must not wait without being charged to response memory.
        if !self.responses.has_room() {
            poll_fn(|cx| Poll::Ready(self.send_ready_replies(cx))).await?;
        }
        tokio::task::yield_now().await;
        self.time_slice_start = Instant::now();
        Ok(())
    }

    /// Handles no request for `throttle_time`, because the client is over a quota. Replies are still sent.
    async fn throttle(&mut self, throttle_time: Duration) -> Result<(), DisconnectReason> {
        let mut throttle_end = pin!(timeout(throttle_time, self.peer.closing.cancelled()));
        self.peer.request_memory.release_for_long_poll();
        // The wait ends in the same way whether the time is over or the connection is closing.
        let _ = poll_fn(|cx| {
            self.drive_io_while_waiting(cx);
            throttle_end.as_mut().poll(cx)
        })
        .await;
        self.last_active = Instant::now();
        self.check_failure()
    }

    /// Sends and receives until the next request may be handled, and returns the frame of that request.
    fn poll_next_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Bytes, DisconnectReason>> {
        loop {
            let frame = self.requests.peek_frame()?;
            let has_whole_frame = frame.is_some();
            if let Some(frame) = frame
                && self.may_handle_now(frame)
            {
                let frame_bytes = frame.len();
                self.awaits_catch_up = false;
                return Poll::Ready(Ok(self.requests.take_frame(frame_bytes)));
            }

            if self.responses.poll_send(&mut self.transport, cx)?.is_ready() {
                self.last_active = Instant::now();
                continue;
            }

            let should_read = !has_whole_frame && self.responses.has_room();
            if should_read && self.poll_receive(!self.responses.awaits_client(), cx)?.is_ready() {
                continue;
            }

            if self.close_signal.is_none() && self.responses.is_empty() {
                return Poll::Ready(Err(DisconnectReason::Closed));
            }

            // Nothing can be done now, so the connection waits.
            self.responses.update_charges();
            self.awaits_catch_up = has_whole_frame && self.responses.is_empty();
            if self.poll_timeouts(cx)?.is_pending() {
                self.requests.prepare_to_wait();
                return Poll::Pending;
            }
        }
    }

    /// Returns whether `frame` may be handled now. Most requests wait until all earlier replies are sent.
    fn may_handle_now(&self, frame: &[u8]) -> bool {
        if api::may_overlap(frame) {
            return self.responses.is_empty() || self.responses.has_room();
        }
        self.responses.is_empty() && (self.is_replicating || !self.should_let_client_catch_up())
    }

    /// Returns whether response memory is short, and another reply would likely have to wait in it.
    fn should_let_client_catch_up(&self) -> bool {
        let memory = &self.server.broker.clients.memory;
        let is_short =
            memory.is_over_soft_limit(MemoryUse::Responses) || memory.is_over_soft_limit(MemoryUse::ResponseFiles);
        is_short && socket::unacknowledged_bytes(self.transport.socket()) > MAX_UNACKNOWLEDGED_BYTES
    }

    /// Sends as much as the socket takes without waiting, and charges the rest to the memory budget.
    fn send_ready_replies(&mut self, cx: &mut Context<'_>) -> Result<(), DisconnectReason> {
        while self.responses.poll_send(&mut self.transport, cx)?.is_ready() {
            self.last_active = Instant::now();
        }
        self.responses.update_charges();
        Ok(())
    }

    /// Becomes ready when bytes were received, or when reading has just ended. After that end it stays pending.
    fn poll_receive(&mut self, can_handle_at_once: bool, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Some(close_signal) = &mut self.close_signal else {
            return Poll::Pending;
        };
        if close_signal.as_mut().poll(cx).is_ready() {
            self.stop_reading();
            return Poll::Ready(Ok(()));
        }

        let received_bytes = ready!(self.requests.poll_read(&mut self.transport, can_handle_at_once, cx))?;
        if received_bytes == 0 {
            self.stop_reading();
        } else {
            self.last_active = Instant::now();
        }
        Poll::Ready(Ok(()))
    }

    /// Ends all reading, and tells a request that is waiting to answer at once.
    fn stop_reading(&mut self) {
        self.close_signal = None;
        self.peer.closing.cancel();
    }

    /// Does the connection's I/O while a handler or a throttle waits. This sends the replies that are ready, and ends a
    /// long poll whose client has gone.
    fn drive_io_while_waiting(&mut self, cx: &mut Context<'_>) {
        if self.peer.request_memory.is_long_polling() {
            // A request that may wait for long must not keep other connections from being read.
            self.requests.release_memory();
        } else {
            self.requests.charge_memory();
        }

        if self.failure.is_none()
            && let Err(reason) = self.send_and_read_ahead(cx)
        {
            // The handler may be waiting for the very memory that the unsent replies hold.
            self.responses = ResponseQueue::new(self.server);
            self.failure = Some(reason);
            self.peer.closing.cancel();
        }

        if self.peer.request_memory.is_long_polling() {
            self.requests.prepare_to_wait();
        }
    }

    fn send_and_read_ahead(&mut self, cx: &mut Context<'_>) -> Result<(), DisconnectReason> {
        self.send_ready_replies(cx)?;
        while self.responses.holds_memory() && self.poll_timeouts(cx)?.is_ready() {}

        if self.peer.request_memory.is_long_polling() {
            // Only a read shows that the client has closed the connection.
            while self.requests.can_read_ahead() && self.poll_receive(false, cx)?.is_ready() {}
        }
        Ok(())
    }

    /// Becomes ready each time the timer fires, with an error if the connection has run into one of its timeouts.
    ///
    /// The timer is moved only when it has fired or has to fire sooner, which keeps it off the path of a request.
    fn poll_timeouts(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), DisconnectReason>> {
        let idle_timeout = self.idle_timeout();
        let holds_memory = !self.requests.is_empty() || self.responses.holds_memory();
        let progress_interval = if self.awaits_catch_up { CATCH_UP_INTERVAL } else { PROGRESS_INTERVAL };
        let check_interval =
            if holds_memory { progress_interval.min(self.stall_timeout()).min(idle_timeout) } else { idle_timeout };

        let latest_check = Instant::now() + check_interval;
        if latest_check < self.timer.deadline() {
            self.timer.as_mut().reset(latest_check);
        }
        ready!(self.timer.as_mut().poll(cx));

        let now = Instant::now();
        let result = self.check_timeouts(now);

        let interval_start = if holds_memory { now } else { self.last_active };
        let next_check = (interval_start + check_interval).max(now + MIN_TIMER_DELAY);
        self.timer.as_mut().reset(next_check);
        Poll::Ready(result)
    }

    /// Fails if the client is idle, or has made no progress for long while others wait for its memory.
    fn check_timeouts(&mut self, now: Instant) -> Result<(), DisconnectReason> {
        let socket_queues = SocketQueues {
            unread_bytes: socket::unread_bytes(self.transport.socket()),
            unacknowledged_bytes: socket::unacknowledged_bytes(self.transport.socket()),
        };
        let has_progressed = if self.responses.awaits_client() {
            socket_queues.unacknowledged_bytes != self.socket_queues.unacknowledged_bytes
        } else {
            !self.requests.is_empty() && socket_queues != self.socket_queues
        };
        self.socket_queues = socket_queues;

        // Time that the connection spends waiting for memory or for the disk is not held against the client.
        let awaits_memory = self.requests.memory.awaits_memory() && !self.responses.awaits_client();
        if has_progressed || awaits_memory || self.responses.awaits_disk() {
            self.last_active = now;
        }
        let inactive_time = now - self.last_active;

        if inactive_time >= self.stall_timeout() {
            let is_behind = self.responses.awaits_client() || self.awaits_catch_up;
            if self.responses.is_wanted_by_others() || self.requests.memory.is_wanted_by_others() {
                return Err(if is_behind { DisconnectReason::NotReading } else { DisconnectReason::NotSending });
            }
        }
        if inactive_time >= self.idle_timeout() {
            return Err(DisconnectReason::Idle);
        }
        Ok(())
    }

    fn stall_timeout(&self) -> Duration {
        self.server.broker.settings.network.stall_timeout
    }

    /// Returns `connections.max.idle.ms`, or `NEVER` if that is unlimited or longer.
    fn idle_timeout(&self) -> Duration {
        self.server.broker.settings.network.idle_timeout.unwrap_or(NEVER).min(NEVER)
    }
}
