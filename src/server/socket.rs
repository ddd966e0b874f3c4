//! Asks the kernel what a socket holds, so that a request can wait there instead of in the broker's memory.

use std::pin::pin;
use std::task::{Context, Poll, Waker};

use tokio::io::Interest;
use tokio::net::TcpStream;

pub(super) use crate::disk::socket_calls::{check_readable, set_receive_low_water_mark, unacknowledged_bytes};

/// Returns how many bytes have arrived and have not been read.
pub(super) fn unread_bytes(socket: &TcpStream) -> usize {
    rustix::io::ioctl_fionread(socket).map_or(0, |bytes| bytes as usize)
}

/// Tells the client that a receive buffer which was full has grown. The kernel does that after any read, even one that
/// takes nothing out of the buffer.
pub(super) fn announce_receive_window(socket: &TcpStream) {
    // An error is reported by the next real read.
    let _ = rustix::net::recv(socket, &mut [0_u8; 1], rustix::net::RecvFlags::PEEK);
}

/// Returns whether the client has closed its side of the connection, even if bytes from before that are unread.
pub(super) fn is_closed_by_client(socket: &TcpStream) -> bool {
    let readiness = pin!(socket.ready(Interest::READABLE)).poll(&mut Context::from_waker(Waker::noop()));
    matches!(readiness, Poll::Ready(Ok(readiness)) if readiness.is_read_closed())
}
