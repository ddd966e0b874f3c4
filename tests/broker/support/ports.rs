//! Ports for servers that must keep their address across restarts.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

/// The system gives none of these to a socket that asks for any port.
const PORTS: Range<u16> = 20_000..32_000;
/// Test processes that run at once begin their searches this many ports apart.
const PORTS_PER_PROCESS: usize = 500;

/// A TCP port on loopback that no other test takes, even while nothing listens on it.
pub struct ReservedPort {
    pub address: SocketAddr,
    /// Holding the UDP port of the same number tells every other test, in any process, that the port is taken.
    _reservation: UdpSocket,
}

impl ReservedPort {
    pub fn new() -> Self {
        static ATTEMPTS: AtomicUsize = AtomicUsize::new(0);

        let first_index = std::process::id() as usize * PORTS_PER_PROCESS;
        for _ in PORTS {
            let index = (first_index + ATTEMPTS.fetch_add(1, Ordering::Relaxed)) % PORTS.len();
            let address = SocketAddr::from((Ipv4Addr::LOCALHOST, PORTS.start + index as u16));
            if let Ok(reservation) = UdpSocket::bind(address)
                && TcpListener::bind(address).is_ok()
            {
                return Self { address, _reservation: reservation };
            }
        }
        panic!("no port in {PORTS:?} is free");
    }
}
