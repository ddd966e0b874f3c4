//! Generates load from one thread, which keeps five requests in flight on each of several connections.
//!
//! The thread shares the machine with the broker, so it encodes nothing while it runs, sends all the requests that are
//! due on a connection in one call, and checks replies in the buffer they were read into.

use std::io::{ErrorKind, IoSlice};
use std::time::{Duration, Instant};
use std::{array, mem};

use anyhow::{Context, Result, bail, ensure};
use bytes::{Bytes, BytesMut};
use mio::{Events, Interest, Poll, Token};

use crate::client::{LENGTH_BYTES, TIMEOUT};
use crate::transport::{NonBlockingStream, Transport};

/// This is the Java producer's default for `max.in.flight.requests.per.connection`.
const MAX_IN_FLIGHT: usize = 5;
const MIN_READ_BYTES: usize = 64 * 1024;

/// The requests that one connection sends, numbered from 0, and the replies that it expects.
pub trait RequestSequence {
    /// Returns the whole frame of a request. The frame must have been encoded beforehand.
    fn request(&self, number: usize) -> &[u8];

    /// Fails unless `reply` is right for the request. Returns how many bytes of record batches the two carried.
    fn check(&self, number: usize, reply: Bytes) -> Result<u64>;
}

/// Says when to stop sending. Requests that are in flight by then are still awaited and counted.
#[derive(Clone, Copy)]
pub enum Until {
    /// Each connection has sent this many requests since it was opened.
    Requests(usize),
    /// The run has lasted for `time`, or has carried `bytes` of record batches.
    TimeOrBytes { time: Duration, bytes: u64 },
}

impl Until {
    /// Returns a limit on time alone.
    pub fn time(time: Duration) -> Self {
        Self::TimeOrBytes { time, bytes: u64::MAX }
    }
}

/// The requests that were answered in one run, and the bytes of record batches that they carried.
#[derive(Default)]
pub struct Totals {
    pub requests: u64,
    pub bytes: u64,
}

/// A set of connections, each with its own sequence of requests.
pub struct Pipeline<S> {
    poll: Poll,
    /// A connection's index is its token in `poll`.
    connections: Vec<Connection<S>>,
}

impl<S: RequestSequence> Pipeline<S> {
    /// Opens a plaintext connection for each sequence.
    pub fn connect(sequences: impl IntoIterator<Item = Result<S>>) -> Result<Self> {
        Self::connect_over(Transport::Plain, sequences)
    }

    /// Opens a connection of the given kind for each sequence.
    pub fn connect_over(transport: Transport, sequences: impl IntoIterator<Item = Result<S>>) -> Result<Self> {
        let poll = Poll::new()?;
        let mut connections = Vec::new();
        for (index, sequence) in sequences.into_iter().enumerate() {
            let mut connection = Connection::open(sequence?, transport)?;
            let interest = Interest::READABLE | Interest::WRITABLE;
            poll.registry().register(connection.stream.socket(), Token(index), interest)?;
            connections.push(connection);
        }
        Ok(Self { poll, connections })
    }

    /// Sends requests and checks their replies until the limit is reached. A later call continues each sequence.
    pub fn run(&mut self, until: Until) -> Result<Totals> {
        let started = Instant::now();
        let mut totals = Totals::default();
        let mut events = Events::with_capacity(self.connections.len());
        let mut request_limit = match until {
            Until::Requests(count) => count,
            Until::TimeOrBytes { .. } => usize::MAX,
        };
        for connection in &mut self.connections {
            connection.send(request_limit)?;
        }

        while self.connections.iter().any(Connection::awaits_reply) {
            match self.poll.poll(&mut events, Some(TIMEOUT)) {
                Ok(()) => {}
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(error) => return Err(error.into()),
            }
            ensure!(!events.is_empty(), "the broker has not answered for {TIMEOUT:?}");

            if let Until::TimeOrBytes { time, bytes } = until
                && (started.elapsed() >= time || totals.bytes >= bytes)
            {
                // No further request becomes due, and the loop ends with the last reply.
                request_limit = 0;
            }

            for event in &events {
                let Token(index) = event.token();
                let connection = &mut self.connections[index];
                if event.is_readable() {
                    connection.receive(&mut totals)?;
                }
                ensure!(!event.is_read_closed(), "the broker closed a connection");
                connection.send(request_limit)?;
            }
        }
        Ok(totals)
    }

    /// Returns each sequence, with the number of its requests that have been answered.
    pub fn progress(&self) -> impl Iterator<Item = (&S, usize)> {
        self.connections.iter().map(|connection| (&connection.sequence, connection.answered))
    }
}

/// One connection of a pipeline. Its counts of requests obey `answered <= sent <= due <= answered + MAX_IN_FLIGHT`.
struct Connection<S> {
    sequence: S,
    stream: NonBlockingStream,
    /// How many requests have been sent, or will be sent as soon as the socket has room.
    due: usize,
    /// How many requests the stream has taken in full.
    sent: usize,
    answered: usize,
    /// How much of the next request the stream has already taken.
    partly_sent_bytes: usize,
    /// The bytes that have been read and not yet checked. The buffer always begins at the start of a reply.
    read_buffer: BytesMut,
    /// How much of `read_buffer` is filled.
    buffered_bytes: usize,
}

impl<S: RequestSequence> Connection<S> {
    fn open(sequence: S, transport: Transport) -> Result<Self> {
        Ok(Self {
            sequence,
            stream: NonBlockingStream::open(transport)?,
            due: 0,
            sent: 0,
            answered: 0,
            partly_sent_bytes: 0,
            read_buffer: BytesMut::new(),
            buffered_bytes: 0,
        })
    }

    fn awaits_reply(&self) -> bool {
        self.answered < self.due
    }

    /// Fills the window with requests numbered below `request_limit`, and writes until the socket is full.
    fn send(&mut self, request_limit: usize) -> Result<()> {
        let window_end = request_limit.min(self.answered + MAX_IN_FLIGHT);
        self.due = self.due.max(window_end);

        while self.sent < self.due {
            let frames: [IoSlice; MAX_IN_FLIGHT] = array::from_fn(|index| {
                let already_sent = if index == 0 { self.partly_sent_bytes } else { 0 };
                IoSlice::new(&self.sequence.request(self.sent + index)[already_sent..])
            });
            match self.stream.write_vectored(&frames[..self.due - self.sent]) {
                Ok(written) => self.advance_sent(written),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => return Err(error).context("cannot send to the broker"),
            }
        }
        self.stream.flush().context("cannot send to the broker")
    }

    /// Counts as sent the requests that a write of `written` bytes has completed.
    fn advance_sent(&mut self, written: usize) {
        self.partly_sent_bytes += written;
        while let Some(rest) = self.partly_sent_bytes.checked_sub(self.sequence.request(self.sent).len()) {
            self.partly_sent_bytes = rest;
            self.sent += 1;
        }
    }

    /// Reads and checks replies until the socket is empty.
    fn receive(&mut self, totals: &mut Totals) -> Result<()> {
        loop {
            // A read stops just after a large reply, so that little of the next reply has to move to the front.
            let reply_bytes = frame_size(&self.read_buffer[..self.buffered_bytes]).unwrap_or(0);
            let read_end = MIN_READ_BYTES.max(reply_bytes + LENGTH_BYTES);
            if self.read_buffer.len() < read_end {
                self.read_buffer.resize(read_end, 0);
            }

            match self.stream.read(&mut self.read_buffer[self.buffered_bytes..read_end]) {
                Ok(0) => bail!("the broker closed a connection"),
                Ok(read) => self.buffered_bytes += read,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                Err(error) => return Err(error).context("cannot read from the broker"),
            }
            let socket_is_empty = self.buffered_bytes < read_end;

            self.check_replies(totals)?;
            if socket_is_empty {
                return Ok(());
            }
        }
    }

    /// Checks the whole replies in the read buffer, and removes them from it.
    fn check_replies(&mut self, totals: &mut Totals) -> Result<()> {
        let buffer = mem::take(&mut self.read_buffer).freeze();
        let mut unchecked = 0..self.buffered_bytes;
        while let Some(size) = frame_size(&buffer[unchecked.clone()]) {
            if size > unchecked.len() {
                break;
            }
            ensure!(self.answered < self.sent, "the broker sent more replies than it had requests");
            let reply = buffer.slice(unchecked.start + LENGTH_BYTES..unchecked.start + size);
            totals.bytes += self.sequence.check(self.answered, reply)?;
            totals.requests += 1;
            self.answered += 1;
            unchecked.start += size;
        }

        // No reply is still borrowed, so this takes the buffer back without a copy.
        self.read_buffer = buffer.into();
        self.buffered_bytes = unchecked.len();
        if unchecked.start > 0 {
            self.read_buffer.copy_within(unchecked, 0);
        }
        Ok(())
    }
}

/// Returns the size of the frame at the start of `bytes`, or `None` if its length has not arrived yet.
fn frame_size(bytes: &[u8]) -> Option<usize> {
    let length = u32::from_be_bytes(*bytes.first_chunk()?);
    Some(LENGTH_BYTES + length as usize)
}
