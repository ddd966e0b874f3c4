//! Asks the kernel what a socket holds, so that a request can wait there instead of in the broker's memory.

use std::io;
use std::os::fd::AsRawFd;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use tokio::io::Interest;
use tokio::net::TcpStream;

/// Returns how many bytes have arrived and have not been read.
pub(super) fn unread_bytes(socket: &TcpStream) -> usize {
    rustix::io::ioctl_fionread(socket).map_or(0, |bytes| bytes as usize)
}

/// Returns how many bytes were written and have not been acknowledged by the client, or 0 if the system does not say.
#[allow(unsafe_code)]
pub(super) fn unacknowledged_bytes(socket: &TcpStream) -> usize {
    let mut bytes: libc::c_int = 0;
    // SAFETY: The socket is open, and TIOCOUTQ writes one int to the address that it is given.
    let result = unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) };
    if result == 0 { bytes as usize } else { 0 }
}

/// Makes the socket count as readable only when it holds `bytes`, can take no more, or is closed. Linux also grows the
/// receive buffer to fit, unless the buffer has a fixed size.
#[allow(unsafe_code)]
pub(super) fn set_receive_low_water_mark(socket: &TcpStream, bytes: usize) -> io::Result<()> {
    let value = libc::c_int::try_from(bytes).unwrap_or(libc::c_int::MAX);
    let length = size_of_val(&value) as libc::socklen_t;
    // SAFETY: The socket is open, and the address and the length are those of `value`.
    let result = unsafe {
        libc::setsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_RCVLOWAT, (&raw const value).cast(), length)
    };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Tells the client that a receive buffer which was full has grown. The kernel does that after any read, even one that
/// takes nothing out of the buffer.
pub(super) fn announce_receive_window(socket: &TcpStream) {
    // An error is reported by the next real read.
    let _ = rustix::net::recv(socket, &mut [0_u8; 1], rustix::net::RecvFlags::PEEK);
}

/// Fails with `WouldBlock` unless the socket is readable now. Tokio only knows whether it has been readable.
#[allow(unsafe_code)]
pub(super) fn check_readable(socket: &TcpStream) -> io::Result<()> {
    let mut entry = libc::pollfd { fd: socket.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    // SAFETY: The address is that of one `pollfd`, and the timeout of 0 keeps the call from blocking.
    let ready_count = unsafe { libc::poll(&raw mut entry, 1, 0) };
    if ready_count == 0 { Err(io::ErrorKind::WouldBlock.into()) } else { Ok(()) }
}

/// Returns whether the client has closed its side of the connection, even if bytes from before that are unread.
pub(super) fn is_closed_by_client(socket: &TcpStream) -> bool {
    let readiness = pin!(socket.ready(Interest::READABLE)).poll(&mut Context::from_waker(Waker::noop()));
    matches!(readiness, Poll::Ready(Ok(readiness)) if readiness.is_read_closed())
}
