//! Tests of where the broker listens, and of the address that it advertises to clients.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};

use crate::support::*;

/// Returns the `host:port` in the Metadata response that a client gets when it connects to `address`.
fn advertised_at(address: SocketAddr) -> String {
    let broker = Client::connect(address).metadata().brokers.remove(0);
    format!("{}:{}", broker.host, broker.port)
}

#[test]
fn each_listener_advertises_its_own_address_and_a_controller_listener_is_not_opened() {
    let dir = tempfile::tempdir().unwrap();
    let broker = BrokerProcess::start(
        dir.path(),
        &[
            "listeners=INSIDE://127.0.0.1:0,OUTSIDE://127.0.0.1:0,CONTROLLER://127.0.0.1:0",
            "advertised.listeners=INSIDE://kafka:9092,OUTSIDE://localhost:29092",
            "listener.security.protocol.map=INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT",
            "controller.listener.names=CONTROLLER",
        ],
    );
    let advertised: Vec<_> = broker.addresses.iter().copied().map(advertised_at).collect();
    assert_eq!(advertised, ["kafka:9092", "localhost:29092"]);
}

#[test]
fn a_wildcard_listener_advertises_the_address_that_the_client_reached() {
    for listener in ["PLAINTEXT://:0", "PLAINTEXT://0.0.0.0:0"] {
        let broker = EmbeddedBroker::start(&[("listeners", listener)]);
        let port = broker.address().port();
        assert_eq!(advertised_at((Ipv4Addr::LOCALHOST, port).into()), format!("127.0.0.1:{port}"));
    }
}

#[test]
fn localhost_means_every_loopback_address_that_the_machine_has() {
    let dir = tempfile::tempdir().unwrap();
    let broker = BrokerProcess::start(dir.path(), &["listeners=PLAINTEXT://localhost:0"]);
    let has_ipv6 = TcpListener::bind((Ipv6Addr::LOCALHOST, 0)).is_ok();
    let loopback_count = if has_ipv6 { 2 } else { 1 };
    assert_eq!(broker.addresses.len(), loopback_count);

    let port = broker.addresses[0].port();
    for address in &broker.addresses {
        assert!(address.ip().is_loopback());
        assert_eq!(advertised_at(*address), format!("localhost:{port}"));
    }
}
