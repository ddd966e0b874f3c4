//! Opens the listeners' sockets, and knows what each tells clients about where the broker is.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};

use socket2::{Domain, Socket, Type};

use crate::protocol::Str;
use crate::settings::{HTTP, Listener, NetworkSettings};

#[derive(Debug, thiserror::Error)]
pub enum ListenError {
    #[error("cannot listen on {0}: the port is in use; stop what holds it, or change {1}")]
    InUse(SocketAddr, &'static str),
    #[error("cannot listen on {0}: {1}")]
    Other(String, io::Error),
}

/// One socket of a listener.
#[derive(Clone, Debug)]
pub struct Endpoint {
    pub listener: Str,
    pub address: SocketAddr,
    /// `None` for the address that the client reached.
    host: Option<Str>,
    port: u16,
}

impl Endpoint {
    pub(super) fn advertised(&self, reached: SocketAddr) -> (Str, u16) {
        (self.host.clone().unwrap_or_else(|| reached.ip().to_canonical().to_string().into()), self.port)
    }

    /// Whether a client that reached this address can reach the advertised one too, as far as can be told.
    pub(super) fn is_as_advertised(&self, reached: SocketAddr) -> bool {
        let (ip, host) = (reached.ip().to_canonical(), self.host.as_deref());
        let is_same = host.is_none_or(|host| host == ip.to_string() || host == "localhost");
        // Beyond loopback, a port may have been forwarded from anywhere.
        is_same && ip.is_loopback() && self.port == reached.port()
    }

    /// For the log.
    pub fn advertises(&self) -> String {
        self.host.as_ref().map_or("the address that a client reaches".into(), |host| format!("{host}:{}", self.port))
    }
}

/// Clients can connect from now on, and wait until the server starts.
pub fn bind(listeners: &[Listener], network: &NetworkSettings) -> Result<Vec<(Endpoint, TcpListener)>, ListenError> {
    let mut sockets = Vec::new();
    for listener in listeners {
        // A free port of one address may be taken on the listener's next.
        let attempts = if listener.port == 0 { 10 } else { 1 };
        let mut tries = std::iter::repeat_with(|| bind_listener(listener, network)).take(attempts - 1);
        let bound = tries.find(|result| !matches!(result, Err(ListenError::InUse(..))));
        sockets.extend(bound.unwrap_or_else(|| bind_listener(listener, network))?);
    }
    Ok(sockets)
}

fn bind_listener(listener: &Listener, network: &NetworkSettings) -> Result<Vec<(Endpoint, TcpListener)>, ListenError> {
    let host = listener.named_host();
    let failed = |error| {
        ListenError::Other(format!("{}:{}", listener.host.as_deref().unwrap_or_default(), listener.port), error)
    };
    let mut ips: Vec<IpAddr> = match host {
        // The first takes IPv4 too. The second is for a machine without IPv6.
        None => vec![Ipv6Addr::UNSPECIFIED.into(), Ipv4Addr::UNSPECIFIED.into()],
        Some("localhost") => vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()],
        Some(host) => (host, 0).to_socket_addrs().map_err(failed)?.map(|address| address.ip()).collect(),
    };
    if host.is_some() {
        ips.sort_unstable();
        ips.dedup();
    }
    let (mut sockets, mut port, mut last_error) = (Vec::new(), listener.port, io::ErrorKind::AddrNotAvailable.into());
    for ip in ips {
        match open(SocketAddr::new(ip, port), network) {
            Ok((address, socket)) => {
                port = address.port();
                let (told_host, told_port) = match &listener.advertised {
                    Some((host, port)) => (host.as_deref(), *port),
                    None => (host, 0),
                };
                let (name, told_port) = (Str::from(&listener.name), if told_port == 0 { port } else { told_port });
                sockets.push((
                    Endpoint { listener: name, address, host: told_host.map(Str::from), port: told_port },
                    socket,
                ));
                if host.is_none() {
                    break;
                }
            }
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
                let setting = if listener.name == HTTP { "http.listener" } else { "listeners" };
                return Err(ListenError::InUse(SocketAddr::new(ip, port), setting));
            }
            Err(error) => last_error = error,
        }
    }
    if sockets.is_empty() { Err(failed(last_error)) } else { Ok(sockets) }
}

/// Accepted sockets inherit the buffer sizes.
fn open(address: SocketAddr, network: &NetworkSettings) -> io::Result<(SocketAddr, TcpListener)> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.set_keepalive(true)?;
    socket.set_nonblocking(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(!address.ip().is_unspecified())?;
    }
    network.send_buffer_bytes.map_or(Ok(()), |size| socket.set_send_buffer_size(size))?;
    network.receive_buffer_bytes.map_or(Ok(()), |size| socket.set_recv_buffer_size(size))?;
    socket.bind(&address.into())?;
    socket.listen(network.backlog)?;
    let socket = TcpListener::from(socket);
    Ok((socket.local_addr()?, socket))
}
