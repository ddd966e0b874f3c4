//! Lets the rest of a request gather in its socket while the memory for requests is used up.
//!
//! A request that has arrived in full needs memory only for a moment. One whose client has stopped never arrives, and
//! so takes nothing from the others.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::Interest;
use tokio::time::{Instant, Sleep, sleep};

use super::socket;
use super::transport::Transport;
use crate::memory::MemoryWaiter;

/// No more than this of a request is left to gather in a socket.
pub(super) const MAX_GATHERED_BYTES: usize = 2 << 20;
/// A socket that reports that it can take no more is believed once it has taken nothing for this long. It reports the
/// same until its client has learnt that the buffer has grown.
const FULL_SOCKET_DELAY: Duration = Duration::from_millis(50);
/// How often such a socket is checked meanwhile.
const RECHECK_INTERVAL: Duration = Duration::from_millis(5);

/// How a wait for the rest of a request has ended.
pub(super) enum Arrival {
    Complete,
    /// The rest is more than the socket holds.
    SocketIsFull,
    ClientHasClosed,
}

/// The wait for the rest of one request.
pub(super) struct ArrivalWait {
    readable_bytes: usize,
    /// When `readable_bytes` was last seen to change.
    changed_at: Instant,
    recheck_timer: Pin<Box<Sleep>>,
    _waiter: MemoryWaiter,
}

impl ArrivalWait {
    /// Begins to wait for `missing_bytes`. Nothing may be read from the transport until `end` is called.
    pub fn begin(transport: &impl Transport, missing_bytes: usize, waiter: MemoryWaiter) -> io::Result<Self> {
        let stream = transport.socket();
        let readable_bytes = transport.readable_bytes();
        let buffered_bytes = readable_bytes.saturating_sub(socket::unread_bytes(stream));
        let awaited_bytes = missing_bytes.min(MAX_GATHERED_BYTES + 1).saturating_sub(buffered_bytes).max(1);

        // The first call only grows the buffer, with room to spare for the kernel's overhead.
        socket::set_receive_low_water_mark(stream, 2 * awaited_bytes)?;
        socket::set_receive_low_water_mark(stream, awaited_bytes)?;
        socket::announce_receive_window(stream);
        Ok(Self {
            readable_bytes,
            changed_at: Instant::now(),
            recheck_timer: Box::pin(sleep(RECHECK_INTERVAL)),
            _waiter: waiter,
        })
    }

    /// Becomes ready when waiting longer would bring no more of the request.
    pub fn poll(
        &mut self,
        transport: &impl Transport,
        missing_bytes: usize,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<Arrival>> {
        let stream = transport.socket();
        loop {
            let readable_bytes = transport.readable_bytes();
            if readable_bytes >= missing_bytes.min(MAX_GATHERED_BYTES + 1) {
                let is_complete = missing_bytes <= MAX_GATHERED_BYTES;
                return Poll::Ready(Ok(if is_complete { Arrival::Complete } else { Arrival::SocketIsFull }));
            }

            ready!(stream.poll_read_ready(cx))?;
            if stream.try_io(Interest::READABLE, || socket::check_readable(stream)).is_err() {
                // `try_io` has cleared the readiness, so the next round waits.
                continue;
            }
            // The last bytes of a request can arrive together with the end of the stream, so they are counted after it.
            let is_closed = socket::is_closed_by_client(stream);
            if transport.readable_bytes() != readable_bytes {
                continue;
            }
            if is_closed {
                return Poll::Ready(Ok(Arrival::ClientHasClosed));
            }

            let now = Instant::now();
            if readable_bytes != self.readable_bytes {
                self.readable_bytes = readable_bytes;
                self.changed_at = now;
            } else if now - self.changed_at >= FULL_SOCKET_DELAY {
                return Poll::Ready(Ok(Arrival::SocketIsFull));
            }
            self.recheck_timer.as_mut().reset(now + RECHECK_INTERVAL);
            ready!(self.recheck_timer.as_mut().poll(cx));
        }
    }

    /// Makes the socket readable from its first byte again.
    pub fn end(self, transport: &impl Transport) -> io::Result<()> {
        socket::set_receive_low_water_mark(transport.socket(), 1)
    }
}
