//! Binds the listeners' sockets, and works out the address that each socket advertises to clients.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};

use socket2::{Domain, Socket, Type};

use crate::protocol::Str;
use crate::settings::{HTTP, ListenerSettings, NetworkSettings};

/// The port number that asks the kernel for any free port.
const ANY_PORT: u16 = 0;
/// How often a listener with `ANY_PORT` tries to find a port that is free on all of its addresses.
const MAX_BIND_ATTEMPTS: usize = 10;

/// Why a listener could not be bound.
#[derive(Debug, thiserror::Error)]
pub enum ListenError {
    #[error("cannot listen on {address}: the port is in use; stop what holds it, or change {setting}")]
    InUse { address: SocketAddr, setting: &'static str },
    #[error("cannot listen on {address}: {error}")]
    Other { address: String, error: io::Error },
}

impl ListenError {
    fn other(listener: &ListenerSettings, error: io::Error) -> Self {
        let host = listener.host.as_deref().unwrap_or_default();
        Self::Other { address: format!("{host}:{}", listener.port), error }
    }
}

/// One bound socket of a listener. A listener has one for each IP address of its host.
#[derive(Clone, Debug)]
pub struct Endpoint {
    /// The listener's name.
    pub listener: Str,
    /// The address that the socket is bound to.
    pub address: SocketAddr,
    /// If this is `None`, each client is told the IP address that it connected to.
    advertised_host: Option<Str>,
    advertised_port: u16,
}

impl Endpoint {
    fn new(listener: &ListenerSettings, address: SocketAddr) -> Self {
        let advertised_host = match &listener.advertised {
            Some((host, _)) => host.as_deref(),
            None => listener.named_host(),
        };
        let advertised_port = match listener.advertised {
            Some((_, port)) if port != ANY_PORT => port,
            _ => address.port(),
        };
        Self {
            listener: Str::from(&listener.name),
            address,
            advertised_host: advertised_host.map(Str::from),
            advertised_port,
        }
    }

    /// Returns the host to advertise to a client that connected to `local_address`.
    pub(super) fn advertised_host(&self, local_address: SocketAddr) -> Str {
        match &self.advertised_host {
            Some(host) => host.clone(),
            None => local_address.ip().to_canonical().to_string().into(),
        }
    }

    /// Returns the host to advertise to every client, unless that depends on the address that the client reaches.
    pub fn fixed_advertised_host(&self) -> Option<&str> {
        self.advertised_host.as_deref()
    }

    pub fn advertised_port(&self) -> u16 {
        self.advertised_port
    }

    /// Returns whether a client that connected to `local_address` is sure to reach the advertised address too.
    pub(super) fn is_advertised_address(&self, local_address: SocketAddr) -> bool {
        let ip = local_address.ip().to_canonical();
        let advertised_host = self.advertised_host.as_deref();
        let is_same_host = advertised_host.is_none_or(|host| host == ip.to_string() || host == "localhost");
        let is_same_port = self.advertised_port == local_address.port();
        // On any address but loopback, the client may have come through a port that is forwarded from elsewhere.
        is_same_host && is_same_port && ip.is_loopback()
    }

    /// Describes the advertised address for a log line.
    pub fn describe_advertised_address(&self) -> String {
        match &self.advertised_host {
            Some(host) => format!("{host}:{}", self.advertised_port),
            None => "the address that a client reaches".into(),
        }
    }
}

/// Binds the sockets of all `listeners`. Clients can connect from now on, and wait until the server starts.
pub fn bind(
    listeners: &[ListenerSettings],
    network: &NetworkSettings,
) -> Result<Vec<(Endpoint, TcpListener)>, ListenError> {
    let mut sockets = Vec::new();
    for listener in listeners {
        sockets.extend(bind_with_retries(listener, network)?);
    }
    Ok(sockets)
}

/// Binds one listener. If the kernel chooses the port, the port that is free on the listener's first address may be
/// taken on its second, and then the listener starts over.
fn bind_with_retries(
    listener: &ListenerSettings,
    network: &NetworkSettings,
) -> Result<Vec<(Endpoint, TcpListener)>, ListenError> {
    let mut attempts = 1;
    loop {
        let result = bind_listener(listener, network);
        let may_retry = listener.port == ANY_PORT && attempts < MAX_BIND_ATTEMPTS;
        match result {
            Err(ListenError::InUse { .. }) if may_retry => attempts += 1,
            _ => return result,
        }
    }
}

/// Binds the listener's addresses, all to the same port. An address that the machine lacks is skipped, as long as
/// another can be bound.
fn bind_listener(
    listener: &ListenerSettings,
    network: &NetworkSettings,
) -> Result<Vec<(Endpoint, TcpListener)>, ListenError> {
    let host = listener.named_host();
    let ips = resolve(host).map_err(|error| ListenError::other(listener, error))?;

    let mut sockets = Vec::new();
    let mut port = listener.port;
    let mut last_error = io::Error::from(io::ErrorKind::AddrNotAvailable);
    for ip in ips {
        let address = SocketAddr::new(ip, port);
        match open_socket(address, network) {
            Ok((bound_address, socket)) => {
                port = bound_address.port();
                sockets.push((Endpoint::new(listener, bound_address), socket));
                if host.is_none() {
                    // One wildcard socket serves every interface.
                    break;
                }
            }
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
                let setting = if listener.name == HTTP { "http.listener" } else { "listeners" };
                return Err(ListenError::InUse { address, setting });
            }
            Err(error) => last_error = error,
        }
    }

    if sockets.is_empty() {
        return Err(ListenError::other(listener, last_error));
    }
    Ok(sockets)
}

/// Returns the IP addresses to bind for `host`, in the order in which to try them. `None` means every interface.
fn resolve(host: Option<&str>) -> io::Result<Vec<IpAddr>> {
    match host {
        // The IPv6 wildcard accepts IPv4 clients too. The IPv4 wildcard is the fallback for a machine without IPv6.
        None => Ok(vec![Ipv6Addr::UNSPECIFIED.into(), Ipv4Addr::UNSPECIFIED.into()]),
        Some("localhost") => Ok(vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]),
        Some(host) => {
            let mut ips: Vec<IpAddr> = (host, ANY_PORT).to_socket_addrs()?.map(|address| address.ip()).collect();
            ips.sort_unstable();
            ips.dedup();
            Ok(ips)
        }
    }
}

/// Opens a listening socket, and returns it together with the address that it was bound to.
fn open_socket(address: SocketAddr, network: &NetworkSettings) -> io::Result<(SocketAddr, TcpListener)> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.set_keepalive(true)?;
    socket.set_nonblocking(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(!address.ip().is_unspecified())?;
    }

    // Accepted sockets inherit these buffer sizes.
    if let Some(bytes) = network.send_buffer_bytes {
        socket.set_send_buffer_size(bytes)?;
    }
    if let Some(bytes) = network.receive_buffer_bytes {
        socket.set_recv_buffer_size(bytes)?;
    }

    socket.bind(&address.into())?;
    socket.listen(network.backlog)?;
    let socket = TcpListener::from(socket);
    Ok((socket.local_addr()?, socket))
}
