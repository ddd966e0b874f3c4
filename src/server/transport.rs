//! What a connection needs from its byte stream, and how plain TCP provides it.

use std::io;
use std::os::fd::AsFd;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, Interest};
use tokio::net::TcpStream;

use super::socket;
use crate::disk::FileRange;

/// The byte stream of a connection, with or without TLS.
pub(super) trait Transport: AsyncRead + AsyncWrite + Unpin + Send {
    /// Returns the socket that carries the stream.
    fn socket(&self) -> &TcpStream;

    /// Returns how many bytes can be read without waiting. An estimate must not be too low.
    fn readable_bytes(&self) -> usize;

    /// Returns whether the transport has accepted bytes that it has not yet written to the socket.
    fn needs_flush(&self) -> bool {
        false
    }

    /// Sends bytes from the start of `range`, advances the range past them, and returns their number.
    fn poll_send_file(&mut self, cx: &mut Context<'_>, range: &mut FileRange) -> Poll<io::Result<usize>>;
}

impl Transport for TcpStream {
    fn socket(&self) -> &TcpStream {
        self
    }

    fn readable_bytes(&self) -> usize {
        socket::unread_bytes(self)
    }

    fn poll_send_file(&mut self, cx: &mut Context<'_>, range: &mut FileRange) -> Poll<io::Result<usize>> {
        loop {
            ready!(self.poll_write_ready(cx))?;
            match self.try_io(Interest::WRITABLE, || range.send(self.as_fd())) {
                // The socket was full after all. `try_io` has cleared its readiness, so the next poll waits.
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                result => return Poll::Ready(result),
            }
        }
    }
}
