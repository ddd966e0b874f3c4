//! What a connection needs of the stream under it.

use std::io;
use std::os::fd::AsFd;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, Interest};
use tokio::net::TcpStream;

use crate::disk::FileRange;

pub(super) trait Transport: AsyncRead + AsyncWrite + Unpin + Send {
    /// How much can be read without waiting.
    fn arrived_bytes(&self) -> usize;

    /// Whether bytes that it has taken still need a flush.
    fn holds_unsent(&self) -> bool {
        false
    }

    /// Sends the start of the range and takes that off it. Gives the number of bytes.
    fn poll_send_file(&mut self, cx: &mut Context<'_>, range: &mut FileRange) -> Poll<io::Result<usize>>;
}

impl Transport for TcpStream {
    fn arrived_bytes(&self) -> usize {
        rustix::io::ioctl_fionread(self).map_or(0, |bytes| bytes as usize)
    }

    fn poll_send_file(&mut self, cx: &mut Context<'_>, range: &mut FileRange) -> Poll<io::Result<usize>> {
        loop {
            ready!(self.poll_write_ready(cx))?;
            match self.try_io(Interest::WRITABLE, || range.send(self.as_fd())) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                done => return Poll::Ready(done),
            }
        }
    }
}
