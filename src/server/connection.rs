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

use super::Server;
use super::request_reader::{InvalidFrame, RequestReader};
use super::response_queue::ResponseQueue;
use super::transport::Transport;
use crate::api::{self, AfterReply, CloseReason, Peer, Reply};

/// A connection that has kept its worker thread for this long yields to other tasks.
const TIME_SLICE: Duration = Duration::from_millis(1);
/// How often a connection is checked while it holds a part of a request or unsent replies.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);
/// While request memory is short, a client with a partial request has to send this much in each `PROGRESS_INTERVAL`.
const MIN_PROGRESS_BYTES: usize = 64 << 10;
/// The connection that is exempt from the memory limit has to send more, because the others are waiting for it.
const MIN_PROGRESS_BYTES_IF_EXEMPT: usize = 4 << 20;
/// Even if memory is plentiful, a client that stops in the middle of a request is closed after this long.
const STALLED_REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
/// While response memory is short, a client that reads none of its replies for this long is closed.
const UNREAD_REPLY_TIMEOUT: Duration = Duration::from_secs(3);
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
    Io(#[from] io::Error),
    #[error("it was idle for connections.max.idle.ms")]
    Idle,
    #[error("it sent a part of a request and then nothing for {} seconds", STALLED_REQUEST_TIMEOUT.as_secs())]
    Stalled,
    #[error("it held a part of a request and was slow, while queued.max.request.bytes was used up")]
    TooSlow,
    #[error("it did not take its reply, while unsent replies held too much memory or too many files")]
    NotReading,
    #[error(transparent)]
    InvalidFrame(#[from] InvalidFrame),
    #[error(transparent)]
    ClosedByHandler(#[from] CloseReason),
}

/// The state of one client connection.
pub(super) struct Connection<'a, T> {
    server: &'a Server,
    peer: &'a Peer,
    transport: T,
    requests: RequestReader<'a>,
    responses: ResponseQueue<'a>,
    /// This future completes when `peer.closing` is cancelled. It is `None` once nothing more is to be read.
    close_signal: Option<Pin<Box<WaitForCancellationFuture<'a>>>>,

    /// The one timer for all of the connection's timeouts.
    timer: Pin<Box<Sleep>>,
    /// When the connection last received, sent or handled something, or was last seen waiting for the broker.
    last_active: Instant,
    /// When the client last read some of its replies, or last had none that were charged to response memory.
    last_sent: Instant,
    /// When the task last came back from waiting.
    time_slice_start: Instant,
    /// The bytes that were received since the timer last fired.
    progress_bytes: usize,
    /// Whether the client owed the rest of a request when the timer last fired, and has completed no request since.
    owed_request_at_last_check: bool,
}

impl<'a, T: Transport> Connection<'a, T> {
    pub fn new(server: &'a Server, peer: &'a Peer, transport: T) -> Self {
        Self {
            server,
            peer,
            transport,
            requests: RequestReader::new(&server.request_memory, server.broker.settings.network.max_request_bytes),
            responses: ResponseQueue::new(server),
            close_signal: Some(Box::pin(peer.closing.cancelled())),
            timer: Box::pin(sleep(NEVER)),
            last_active: Instant::now(),
            last_sent: Instant::now(),
            time_slice_start: Instant::now(),
            progress_bytes: 0,
            owed_request_at_last_check: false,
        }
    }

    /// Handles requests until the connection ends, and then closes it.
    pub async fn serve(mut self) {
        let Err(reason) = self.handle_requests().await;
        self.log_disconnect(&reason);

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
        self.requests = RequestReader::new(&self.server.request_memory, 0);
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

            let next_step = std::mem::replace(&mut reply.after, AfterReply::Continue);
            self.complete_request(reply, request_bytes, started_at);
            match next_step {
                AfterReply::Continue => {}
                AfterReply::Throttle(throttle_time) => Box::pin(self.throttle(throttle_time)).await,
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
        self.responses.push(reply, request_bytes, started_at);
        self.last_active = Instant::now();
        self.owed_request_at_last_check = false;
        if self.responses.reservation.is_empty() {
            // The client is not behind with its replies, so its time to read this one starts now.
            self.last_sent = self.last_active;
        }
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
    async fn throttle(&mut self, throttle_time: Duration) {
        let mut throttle_end = pin!(timeout(throttle_time, self.peer.closing.cancelled()));
        self.peer.large_request_permit.release_for_long_poll();
        // The wait ends in the same way whether the time is over or the connection is closing.
        let _ = poll_fn(|cx| {
            self.drive_io_while_waiting(cx);
            throttle_end.as_mut().poll(cx)
        })
        .await;
        self.last_active = Instant::now();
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
                return Poll::Ready(Ok(self.requests.take_frame(frame_bytes)));
            }

            if self.responses.poll_send(&mut self.transport, cx)?.is_ready() {
                self.last_active = Instant::now();
                self.last_sent = self.last_active;
                continue;
            }

            let should_read = !has_whole_frame && self.responses.has_room();
            if should_read && self.poll_receive(cx)?.is_ready() {
                continue;
            }

            if self.close_signal.is_none() && self.responses.is_empty() {
                return Poll::Ready(Err(DisconnectReason::Closed));
            }

            // Nothing can be done now, so the connection waits.
            self.charge_unsent_replies()?;
            if self.poll_timeouts(cx)?.is_pending() {
                self.requests.prepare_to_wait();
                return Poll::Pending;
            }
        }
    }

    /// Returns whether `frame` may be handled now. Most requests wait until all earlier replies are sent.
    fn may_handle_now(&self, frame: &[u8]) -> bool {
        self.responses.is_empty() || (api::may_overlap(frame) && self.responses.has_room())
    }

    /// Charges the unsent replies to response memory, and fails if there is no room for them.
    fn charge_unsent_replies(&mut self) -> Result<(), DisconnectReason> {
        self.responses.update_reservation();
        if self.responses.reservation.is_over_hard_limit() {
            return Err(DisconnectReason::NotReading);
        }
        Ok(())
    }

    /// Sends as much as the socket takes without waiting, and charges the rest to response memory.
    fn send_ready_replies(&mut self, cx: &mut Context<'_>) -> Result<(), DisconnectReason> {
        while self.responses.poll_send(&mut self.transport, cx)?.is_ready() {
            self.last_sent = Instant::now();
        }
        self.charge_unsent_replies()
    }

    /// Becomes ready when bytes were received, or when reading has just ended. After that end it stays pending.
    fn poll_receive(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Some(close_signal) = &mut self.close_signal else {
            return Poll::Pending;
        };
        if close_signal.as_mut().poll(cx).is_ready() {
            self.stop_reading();
            return Poll::Ready(Ok(()));
        }

        let received_bytes = ready!(self.requests.poll_read(&mut self.transport, cx))?;
        if received_bytes == 0 {
            self.stop_reading();
        } else {
            self.progress_bytes = self.progress_bytes.saturating_add(received_bytes);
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
        let mut io_failed = matches!(self.send_ready_replies(cx), Err(DisconnectReason::Io(_)));

        let is_long_poll = self.peer.large_request_permit.is_long_polling();
        if is_long_poll {
            // A request that may wait for long must not keep other connections from being read.
            self.requests.release_memory();
            // Only a read shows that the client has closed the connection.
            while !io_failed
                && self.requests.can_read_ahead()
                && let Poll::Ready(result) = self.poll_receive(cx)
            {
                io_failed = result.is_err();
            }
            self.requests.prepare_to_wait();
        } else {
            self.requests.charge_memory();
        }

        if io_failed {
            self.peer.closing.cancel();
        }
    }

    /// Becomes ready each time the timer fires, with an error if the connection has run into one of its timeouts.
    ///
    /// The timer is moved only when it has fired or has to fire sooner, which keeps it off the path of a request.
    fn poll_timeouts(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), DisconnectReason>> {
        let idle_timeout = self.idle_timeout();
        let holds_memory = !self.requests.is_empty() || !self.responses.reservation.is_empty();
        let check_interval = if holds_memory { PROGRESS_INTERVAL.min(idle_timeout) } else { idle_timeout };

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

    /// Fails if the client is too slow or idle, and starts the next interval in which its progress is measured.
    fn check_timeouts(&mut self, now: Instant) -> Result<(), DisconnectReason> {
        // Time that the connection spends waiting for memory or for the disk is not held against the client.
        let waits_for_broker = self.requests.awaits_memory() || self.responses.awaits_disk();
        if waits_for_broker {
            self.last_active = now;
        }
        let inactive_time = now - self.last_active;

        let has_unhandled_bytes = !self.requests.is_empty();
        let owes_request = has_unhandled_bytes && !waits_for_broker;
        let owed_request_throughout = self.owed_request_at_last_check && owes_request;
        self.owed_request_at_last_check = owes_request;

        let min_progress_bytes =
            if self.requests.is_exempt() { MIN_PROGRESS_BYTES_IF_EXEMPT } else { MIN_PROGRESS_BYTES };
        let sent_too_little = self.progress_bytes < min_progress_bytes;
        self.progress_bytes = 0;

        if owed_request_throughout && sent_too_little && self.server.request_memory.is_over_limit() {
            return Err(DisconnectReason::TooSlow);
        }
        if now - self.last_sent >= UNREAD_REPLY_TIMEOUT && self.responses.reservation.is_over_soft_limit() {
            return Err(DisconnectReason::NotReading);
        }
        if has_unhandled_bytes && self.responses.is_empty() && inactive_time >= STALLED_REQUEST_TIMEOUT {
            return Err(DisconnectReason::Stalled);
        }
        if inactive_time >= self.idle_timeout() && !waits_for_broker {
            return Err(DisconnectReason::Idle);
        }
        Ok(())
    }

    /// Returns `connections.max.idle.ms`, or `NEVER` if that is unlimited or longer.
    fn idle_timeout(&self) -> Duration {
        self.server.broker.settings.network.idle_timeout.unwrap_or(NEVER).min(NEVER)
    }
}
