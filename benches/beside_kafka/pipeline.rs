//! The load generator: one thread that keeps five requests in flight on each of several connections.
//!
//! It shares the machine with the broker, so it encodes nothing while it runs, sends all the requests that are due on
//! a connection in one call, and checks replies in the buffer they were read into.

use std::io::{ErrorKind, IoSlice};
use std::time::{Duration, Instant};
use std::{array, mem};

use anyhow::{Context, Result, bail, ensure};
use bytes::{Bytes, BytesMut};
use mio::{Events, Interest, Poll, Token};

use crate::client::{LENGTH_BYTES, PATIENCE};
use crate::link::{Link, Transport};

/// The Java producer's default.
const IN_FLIGHT: usize = 5;
const MIN_READ_BYTES: usize = 64 * 1024;

/// What one connection sends and expects. Its requests are numbered from 0.
pub trait Conversation {
    /// The whole frame, encoded beforehand.
    fn request(&self, number: usize) -> &[u8];

    /// Fails unless this is the right reply. Returns how many bytes of record batches the exchange moved.
    fn check(&self, number: usize, reply: Bytes) -> Result<u64>;
}

/// When to stop sending. Requests in flight are still awaited, and count.
#[derive(Clone, Copy)]
pub enum Until {
    /// Each connection has sent this many since it was opened.
    Requests(usize),
    /// Either bound is reached.
    Spent { time: Duration, bytes: u64 },
}

#[derive(Default)]
pub struct Totals {
    pub requests: u64,
    pub bytes: u64,
}

pub struct Pipeline<C> {
    poll: Poll,
    connections: Vec<Connection<C>>,
}

impl<C: Conversation> Pipeline<C> {
    pub fn connect(conversations: impl IntoIterator<Item = Result<C>>) -> Result<Self> {
        Self::connect_over(Transport::Plain, conversations)
    }

    pub fn connect_over(transport: Transport, conversations: impl IntoIterator<Item = Result<C>>) -> Result<Self> {
        let poll = Poll::new()?;
        let mut connections = Vec::new();
        for (index, conversation) in conversations.into_iter().enumerate() {
            let mut connection = Connection::open(conversation?, transport)?;
            poll.registry().register(
                connection.link.socket(),
                Token(index),
                Interest::READABLE | Interest::WRITABLE,
            )?;
            connections.push(connection);
        }
        Ok(Self { poll, connections })
    }

    pub fn run(&mut self, until: Until) -> Result<Totals> {
        let started = Instant::now();
        let mut totals = Totals::default();
        let mut events = Events::with_capacity(self.connections.len());
        let mut request_limit = match until {
            Until::Requests(count) => count,
            Until::Spent { .. } => usize::MAX,
        };
        for connection in &mut self.connections {
            connection.send(request_limit)?;
        }
        while self.connections.iter().any(|connection| connection.answered < connection.due) {
            match self.poll.poll(&mut events, Some(PATIENCE)) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                outcome => outcome?,
            }
            ensure!(!events.is_empty(), "the broker has not answered for {PATIENCE:?}");
            if matches!(until, Until::Spent { time, bytes } if started.elapsed() >= time || totals.bytes >= bytes) {
                request_limit = 0;
            }
            for event in &events {
                let connection = &mut self.connections[event.token().0];
                if event.is_readable() {
                    connection.receive(&mut totals)?;
                }
                ensure!(!event.is_read_closed(), "the broker closed a connection");
                connection.send(request_limit)?;
            }
        }
        Ok(totals)
    }

    /// Each conversation, and how many of its requests have been answered.
    pub fn progress(&self) -> impl Iterator<Item = (&C, usize)> {
        self.connections.iter().map(|connection| (&connection.conversation, connection.answered))
    }
}

/// The counts are of requests: `answered <= sent <= due <= answered + IN_FLIGHT`.
struct Connection<C> {
    conversation: C,
    link: Link,
    due: usize,
    sent: usize,
    answered: usize,
    /// How much of the next request the link has already taken.
    partly_sent_bytes: usize,
    /// Always opens with the start of a reply.
    inbox: BytesMut,
    inbox_bytes: usize,
}

impl<C: Conversation> Connection<C> {
    fn open(conversation: C, transport: Transport) -> Result<Self> {
        Ok(Self {
            conversation,
            link: Link::open(transport)?,
            due: 0,
            sent: 0,
            answered: 0,
            partly_sent_bytes: 0,
            inbox: BytesMut::new(),
            inbox_bytes: 0,
        })
    }

    /// Fills the window with requests numbered below `request_limit`, and writes until the socket is full.
    fn send(&mut self, request_limit: usize) -> Result<()> {
        self.due = self.due.max(request_limit.min(self.answered + IN_FLIGHT));
        while self.sent < self.due {
            let frames: [IoSlice; IN_FLIGHT] = array::from_fn(|index| {
                let skipped = if index == 0 { self.partly_sent_bytes } else { 0 };
                IoSlice::new(&self.conversation.request(self.sent + index)[skipped..])
            });
            match self.link.write_vectored(&frames[..self.due - self.sent]) {
                Ok(written) => self.partly_sent_bytes += written,
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => return Err(error).context("cannot send to the broker"),
            }
            while let Some(rest) = self.partly_sent_bytes.checked_sub(self.conversation.request(self.sent).len()) {
                self.partly_sent_bytes = rest;
                self.sent += 1;
            }
        }
        self.link.flush().context("cannot send to the broker")
    }

    /// Reads until the socket is empty.
    fn receive(&mut self, totals: &mut Totals) -> Result<()> {
        loop {
            // A read stops just after a large reply, so that little of the next has to move to the front.
            let reply_bytes = frame_bytes(&self.inbox[..self.inbox_bytes]).unwrap_or(0);
            let end = MIN_READ_BYTES.max(reply_bytes + LENGTH_BYTES);
            if self.inbox.len() < end {
                self.inbox.resize(end, 0);
            }
            match self.link.read(&mut self.inbox[self.inbox_bytes..end]) {
                Ok(0) => bail!("the broker closed a connection"),
                Ok(read) => self.inbox_bytes += read,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                Err(error) => return Err(error).context("cannot read from the broker"),
            }
            let socket_is_empty = self.inbox_bytes < end;
            self.check_replies(totals)?;
            if socket_is_empty {
                return Ok(());
            }
        }
    }

    /// Checks the whole replies in the inbox, and removes them.
    fn check_replies(&mut self, totals: &mut Totals) -> Result<()> {
        let inbox = mem::take(&mut self.inbox).freeze();
        let mut unread = 0..self.inbox_bytes;
        while let Some(length) = frame_bytes(&inbox[unread.clone()]).filter(|&length| length <= unread.len()) {
            ensure!(self.answered < self.sent, "the broker sent more replies than it had requests");
            let reply = inbox.slice(unread.start + LENGTH_BYTES..unread.start + length);
            totals.bytes += self.conversation.check(self.answered, reply)?;
            totals.requests += 1;
            self.answered += 1;
            unread.start += length;
        }
        // No reply is still borrowed, so this takes the buffer back without a copy.
        self.inbox = inbox.into();
        self.inbox_bytes = unread.len();
        if unread.start > 0 {
            self.inbox.copy_within(unread, 0);
        }
        Ok(())
    }
}

/// The size of the frame that `bytes` opens with, once its length has arrived.
fn frame_bytes(bytes: &[u8]) -> Option<usize> {
    bytes.first_chunk().map(|&length| LENGTH_BYTES + u32::from_be_bytes(length) as usize)
}
