//! The calls on sockets that need `unsafe`. They are in this module so that all raw system calls are in one place.

use std::io;
use std::os::fd::AsRawFd;

/// Returns how many bytes were written and have not been acknowledged by the client, or 0 if the system does not say.
#[allow(unsafe_code)]
pub fn unacknowledged_bytes(socket: &impl AsRawFd) -> usize {
    let mut bytes: libc::c_int = 0;
    // SAFETY: The socket is open, and TIOCOUTQ writes one int to the address that it is given.
    let result = unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) };
    if result == 0 { bytes as usize } else { 0 }
}

/// Makes the socket count as readable only when it holds `bytes`, can take no more, or is closed. Linux also grows the
/// receive buffer to fit, unless the buffer has a fixed size.
#[allow(unsafe_code)]
pub fn set_receive_low_water_mark(socket: &impl AsRawFd, bytes: usize) -> io::Result<()> {
    let value = libc::c_int::try_from(bytes).unwrap_or(libc::c_int::MAX);
    let length = size_of_val(&value) as libc::socklen_t;
    // SAFETY: The socket is open, and the address and the length are those of `value`.
    let result = unsafe {
        libc::setsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_RCVLOWAT, (&raw const value).cast(), length)
    };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Fails with `WouldBlock` unless the socket is readable now. Tokio only knows whether it has been readable.
#[allow(unsafe_code)]
pub fn check_readable(socket: &impl AsRawFd) -> io::Result<()> {
    let mut entry = libc::pollfd { fd: socket.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    // SAFETY: The address is that of one `pollfd`, and the timeout of 0 keeps the call from blocking.
    let ready_count = unsafe { libc::poll(&raw mut entry, 1, 0) };
    if ready_count == 0 { Err(io::ErrorKind::WouldBlock.into()) } else { Ok(()) }
}
