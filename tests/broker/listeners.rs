//! Where the broker listens, and where it tells clients to find it.

use std::net::{Ipv6Addr, SocketAddr, TcpListener};

use crate::support::*;

fn advertised(address: SocketAddr) -> String {
    let broker = Client::connect(address).cluster().brokers.remove(0);
    format!("{}:{}", broker.host, broker.port)
}

#[test]
fn each_listener_answers_with_its_own_address_and_a_controller_listener_is_not_opened() {
    let dir = tempfile::tempdir().unwrap();
    let broker = Process::start(
        dir.path(),
        &[
            "listeners=INSIDE://127.0.0.1:0,OUTSIDE://127.0.0.1:0,CONTROLLER://127.0.0.1:0",
            "advertised.listeners=INSIDE://kafka:9092,OUTSIDE://localhost:29092",
            "listener.security.protocol.map=INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT",
            "controller.listener.names=CONTROLLER",
        ],
    );
    assert_eq!(Vec::from_iter(broker.addresses.iter().copied().map(advertised)), ["kafka:9092", "localhost:29092"]);
}

#[test]
fn a_wildcard_listener_answers_with_the_address_that_was_reached() {
    let port = |broker: &Embedded| broker.address().port();
    for listener in ["PLAINTEXT://:0", "PLAINTEXT://0.0.0.0:0"] {
        let broker = Embedded::start(&[("listeners", listener)]);
        assert_eq!(advertised(([127, 0, 0, 1], port(&broker)).into()), format!("127.0.0.1:{}", port(&broker)));
    }
}

#[test]
fn localhost_is_every_loopback_that_the_machine_has() {
    let dir = tempfile::tempdir().unwrap();
    let broker = Process::start(dir.path(), &["listeners=PLAINTEXT://localhost:0"]);
    let has_ipv6 = TcpListener::bind((Ipv6Addr::LOCALHOST, 0)).is_ok();
    assert_eq!(broker.addresses.len(), 1 + usize::from(has_ipv6));
    for address in &broker.addresses {
        assert!(address.ip().is_loopback());
        assert_eq!(advertised(*address), format!("localhost:{}", broker.addresses[0].port()));
    }
}
