//! Tells a service manager such as systemd of the broker's state, through the socket that `NOTIFY_SOCKET` names.

use std::ffi::OsStr;
use std::io;
use std::os::unix::net::{SocketAddr, UnixDatagram};

pub(super) const READY: &str = "READY=1\n";
pub(super) const STOPPING: &str = "STOPPING=1\n";

/// Sends `state` to the service manager, if there is one.
pub(super) fn send(state: &str) -> io::Result<()> {
    let Some(socket_name) = std::env::var_os("NOTIFY_SOCKET") else { return Ok(()) };
    UnixDatagram::unbound()?.send_to_addr(state.as_bytes(), &parse_address(&socket_name)?)?;
    Ok(())
}

/// A name that begins with `@` is in Linux's abstract namespace, and any other name is a path.
fn parse_address(socket_name: &OsStr) -> io::Result<SocketAddr> {
    #[cfg(target_os = "linux")]
    if let Some(abstract_name) = socket_name.as_encoded_bytes().strip_prefix(b"@") {
        use std::os::linux::net::SocketAddrExt;
        return SocketAddr::from_abstract_name(abstract_name);
    }
    SocketAddr::from_pathname(socket_name)
}
