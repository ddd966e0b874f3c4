//! One connection, from its first byte to its end, in one task.
//!
//! Requests are handled one after the other, and replies leave in the same order. Only the waits for the disk overlap.
//! All frames that have arrived are handled before anything is sent, so pipelined requests share their system calls.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, Sleep, sleep, timeout};
use tokio_util::sync::WaitForCancellationFuture;

use super::Server;
use super::inbox::{BadFrame, Inbox};
use super::outbox::Outbox;
use super::transport::Transport;
use crate::api::{self, CloseReason, Peer, Then};

/// A connection that has had the worker for this long lets others run.
const TURN: Duration = Duration::from_millis(1);
/// How often a connection that holds a part of a request is looked at. While memory is short, it has to have sent
/// `MIN_PROGRESS_BYTES` since the last look, and more if the others are waiting for it.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);
const MIN_PROGRESS_BYTES: usize = 64 << 10;
const MIN_PROGRESS_BYTES_WITH_PASS: usize = 4 << 20;
/// In any case, a request that has begun must not stand still for longer.
const MAX_STANDSTILL: Duration = Duration::from_secs(60);
/// While replies hold too much, a client that takes nothing of its own for this long is closed.
const MAX_UNREAD: Duration = Duration::from_secs(3);
/// How long a connection that was just in use is kept for its client to close it.
const LINGER: Duration = Duration::from_millis(250);
/// Stands in for "never".
const A_YEAR: Duration = Duration::from_secs(365 * 86_400);

#[derive(Debug, thiserror::Error)]
enum End {
    #[error("the client closed it, or the broker is stopping")]
    Closed,
    #[error("{0}")]
    Broken(#[from] io::Error),
    #[error("it was idle for connections.max.idle.ms")]
    Idle,
    #[error("it sent a part of a request and then nothing for {} seconds", MAX_STANDSTILL.as_secs())]
    Stalled,
    #[error("it held a part of a request and was slow, while queued.max.request.bytes was used up")]
    TooSlow,
    #[error("it did not take its reply, while unsent replies held too much memory or too many files")]
    NotReading,
    #[error(transparent)]
    BadFrame(#[from] BadFrame),
    #[error(transparent)]
    Hangup(#[from] CloseReason),
}

pub(super) struct Connection<'a, T> {
    server: &'a Server,
    peer: &'a Peer,
    transport: T,
    inbox: Inbox<'a>,
    outbox: Outbox<'a>,
    /// `None` once nothing more is to be read.
    open: Option<Pin<Box<WaitForCancellationFuture<'a>>>>,
    timer: Pin<Box<Sleep>>,
    last_active: Instant,
    last_sent: Instant,
    /// When the task last came back from waiting.
    turn_start: Instant,
    /// Received since the timer last fired, and whether part of a request was held then.
    progress_bytes: usize,
    was_holding: bool,
}

impl<'a, T: Transport> Connection<'a, T> {
    pub fn new(server: &'a Server, peer: &'a Peer, transport: T) -> Self {
        Self {
            server,
            peer,
            transport,
            inbox: Inbox::new(&server.budget, server.broker.settings.network.max_request_bytes),
            outbox: Outbox::new(server),
            open: Some(Box::pin(peer.closing.cancelled())),
            timer: Box::pin(sleep(A_YEAR)),
            last_active: Instant::now(),
            last_sent: Instant::now(),
            turn_start: Instant::now(),
            progress_bytes: 0,
            was_holding: false,
        }
    }

    pub async fn serve(mut self) {
        let Err(end) = self.handle_requests().await;
        let address = self.peer.info.address;
        match end {
            End::Closed | End::Broken(_) => tracing::debug!("the connection from {address} ended: {end}"),
            _ if !self.server.connection_log.allows(Instant::now().into_std()) => {}
            End::Idle => tracing::info!("closed the connection from {address}: {end}"),
            _ => tracing::warn!("closed the connection from {address}: {end}"),
        }
        if let End::Hangup(_) | End::BadFrame(_) = end {
            // The requests before the bad one are still answered.
            self.open = None;
            self.inbox = Inbox::new(&self.server.budget, 0);
            let _ = poll_fn(|cx| self.poll_frame(cx)).await;
        }
        self.inbox = Inbox::new(&self.server.budget, 0);
        self.outbox = Outbox::new(self.server);
        // Under TLS, a shutdown has something to send.
        if matches!(timeout(LINGER, self.transport.shutdown()).await, Ok(Ok(()))) && self.last_active.elapsed() < LINGER
        {
            // Bytes that arrive at a closed socket reset it, and with it the replies that are still on their way.
            let _ = timeout(LINGER, tokio::io::copy(&mut self.transport, &mut tokio::io::sink())).await;
        }
    }

    async fn handle_requests(&mut self) -> Result<std::convert::Infallible, End> {
        loop {
            let mut resumed = false;
            self.inbox.limit_before_login = self.peer.limit_before_login();
            let frame = poll_fn(|cx| {
                if std::mem::replace(&mut resumed, true) {
                    self.turn_start = Instant::now();
                }
                self.poll_frame(cx)
            });
            let frame = frame.await?;
            // The last thing that happened was its arrival, or the end of what it had to wait for.
            let (request_bytes, began) = (frame.len(), self.last_active);
            let mut handling = pin!(api::handle(&self.server.broker, self.peer, frame));
            // A handler is never cancelled, so that it cannot leave a change half made.
            let reply = poll_fn(|cx| {
                let reply = handling.as_mut().poll(cx);
                if reply.is_pending() {
                    self.attend_meanwhile(cx);
                }
                reply
            });
            let mut reply = reply.await?;
            let then = std::mem::replace(&mut reply.then, Then::GoOn);
            self.inbox.release();
            self.outbox.push(reply, request_bytes, began);
            (self.last_active, self.was_holding) = (Instant::now(), false);
            if self.outbox.share.is_empty() {
                self.last_sent = self.last_active;
            }
            match then {
                Then::GoOn => {}
                Then::Rest(time) => Box::pin(self.rest(time)).await,
                Then::HangUp(why) => return Err(End::Hangup(*why)),
            }
            if self.last_active - self.turn_start > TURN && matches!(self.inbox.peek(), Ok(Some(_))) {
                // A large reply must not wait uncounted.
                if !self.outbox.has_room() {
                    poll_fn(|cx| Poll::Ready(self.send_and_park(cx))).await?;
                }
                tokio::task::yield_now().await;
                self.turn_start = Instant::now();
            }
        }
    }

    /// Sends the replies, and handles no request meanwhile.
    async fn rest(&mut self, time: Duration) {
        let mut over = pin!(timeout(time, self.peer.closing.cancelled()));
        self.peer.turn.release_for_long_poll();
        poll_fn(|cx| {
            self.attend_meanwhile(cx);
            over.as_mut().poll(cx).map(drop)
        })
        .await;
        self.last_active = Instant::now();
    }

    /// Sends and receives until the next request may be handled.
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Bytes, End>> {
        loop {
            let whole = self.inbox.peek()?.map(|frame| (frame.len(), api::may_overlap(frame)));
            if let Some((frame_bytes, overlaps)) = whole
                && (self.outbox.is_empty() || (overlaps && self.outbox.has_room()))
            {
                return Poll::Ready(Ok(self.inbox.take(frame_bytes)));
            }
            if self.outbox.poll_send(&mut self.transport, cx)?.is_ready() {
                self.last_active = Instant::now();
                self.last_sent = self.last_active;
            } else if whole.is_none() && self.outbox.has_room() && self.poll_receive(cx)?.is_ready() {
                continue;
            } else if self.open.is_none() && self.outbox.is_empty() {
                return Poll::Ready(Err(End::Closed));
            } else {
                self.park_replies()?;
                if self.poll_timer(cx)?.is_pending() {
                    self.inbox.park();
                    return Poll::Pending;
                }
            }
        }
    }

    fn park_replies(&mut self) -> Result<(), End> {
        self.outbox.park();
        if self.outbox.share.is_too_much() { Err(End::NotReading) } else { Ok(()) }
    }

    fn send_and_park(&mut self, cx: &mut Context<'_>) -> Result<(), End> {
        while self.outbox.poll_send(&mut self.transport, cx)?.is_ready() {
            self.last_sent = Instant::now();
        }
        self.park_replies()
    }

    fn poll_receive(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Some(closing) = &mut self.open else { return Poll::Pending };
        let received = match closing.as_mut().poll(cx) {
            Poll::Ready(()) => 0,
            Poll::Pending => std::task::ready!(self.inbox.poll_fill(&mut self.transport, cx))?,
        };
        if received == 0 {
            self.open = None;
            self.peer.closing.cancel();
            return Poll::Ready(Ok(()));
        }
        (self.progress_bytes, self.last_active) = (self.progress_bytes.saturating_add(received), Instant::now());
        Poll::Ready(Ok(()))
    }

    /// While a handler waits: sends what is ready, and ends a long poll whose client has gone.
    fn attend_meanwhile(&mut self, cx: &mut Context<'_>) {
        let mut broken = matches!(self.send_and_park(cx), Err(End::Broken(_)));
        if !self.peer.turn.has_stepped_aside() {
            self.inbox.hold();
        } else {
            // A request that may wait for long must not keep others from being read.
            self.inbox.release();
            while !broken
                && self.inbox.can_read_ahead()
                && let Poll::Ready(received) = self.poll_receive(cx)
            {
                broken = received.is_err();
            }
            self.inbox.park();
        }
        if broken {
            self.peer.closing.cancel();
        }
    }

    /// The timer is moved only when it fires or has to fire sooner, which keeps it off the path of a request.
    fn poll_timer(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), End>> {
        let idle_limit = self.server.broker.settings.network.idle_timeout.map_or(A_YEAR, |limit| limit.min(A_YEAR));
        let holding = !self.inbox.is_empty();
        let watched = holding || !self.outbox.share.is_empty();
        let due = |from: Instant| from + if watched { PROGRESS_INTERVAL.min(idle_limit) } else { idle_limit };
        let latest = due(Instant::now());
        if latest < self.timer.deadline() {
            self.timer.as_mut().reset(latest);
        }
        std::task::ready!(self.timer.as_mut().poll(cx));

        let now = Instant::now();
        let brokers_turn = self.inbox.held_back || self.outbox.awaits_disk();
        if brokers_turn {
            self.last_active = now;
        }
        let due_bytes = if self.inbox.has_pass() { MIN_PROGRESS_BYTES_WITH_PASS } else { MIN_PROGRESS_BYTES };
        let slow = std::mem::take(&mut self.progress_bytes) < due_bytes;
        let held_throughout = std::mem::replace(&mut self.was_holding, holding && !brokers_turn) && self.was_holding;
        let quiet = now - self.last_active;
        let next = due(if watched { now } else { self.last_active });
        self.timer.as_mut().reset(next.max(now + Duration::from_millis(1)));
        Poll::Ready(if held_throughout && slow && self.server.budget.is_overdrawn() {
            Err(End::TooSlow)
        } else if now - self.last_sent >= MAX_UNREAD && self.outbox.share.is_tight() {
            Err(End::NotReading)
        } else if holding && self.outbox.is_empty() && quiet >= MAX_STANDSTILL {
            Err(End::Stalled)
        } else if quiet >= idle_limit && !brokers_turn {
            Err(End::Idle)
        } else {
            Ok(())
        })
    }
}
