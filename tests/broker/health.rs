//! `/health` and `kbroker health`.

use std::net::{SocketAddr, TcpListener};
use std::process::Output;

use crate::support::*;

pub fn ask_program(protocol: &str, address: SocketAddr, more: &[&str]) -> Output {
    let listeners = format!("listeners={protocol}://{address}");
    program(&std::env::temp_dir(), &[&[&*listeners], more].concat()).arg("health").output().unwrap()
}

#[test]
fn both_tell_when_records_are_refused_and_when_they_are_taken_again() {
    let broker = Embedded::start(&[HTTP, ("log.disk.max.bytes", "2000000")]);
    let status = || (broker.web().get("/health").0, ask_program("PLAINTEXT", broker.address(), &[]).status.code());
    assert_eq!(status(), (200, Some(0)));
    let (mut client, value) = (broker.client(), format!("k={}", "x".repeat(20_000)));
    client.create("t", 1, &[("cleanup.policy", "compact"), ("min.compaction.lag.ms", "9999999")]);
    until("the cap is reached", || client.produce("t", 0, batch(&[&value], None)).err());
    assert_eq!(status(), (503, Some(1)));
    assert!(broker.web().get("/health").1.contains("log.disk.max.bytes is reached"));
    client.delete("t");
    until("there is room", || (status() == (200, Some(0))).then_some(()));
}

#[test]
fn neither_needs_a_login() {
    let broker = Embedded::start(&[HTTP, ("listeners", "SASL_PLAINTEXT://127.0.0.1:0")]);
    assert_eq!((broker.web().get("/health").0, broker.web().get("/").0), (200, 401));
    assert!(ask_program("SASL_PLAINTEXT", broker.address(), &[]).status.success());
}

#[test]
fn a_broker_that_is_not_there_is_not_healthy() {
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let output = ask_program("PLAINTEXT", address, &[]);
    assert!(output.status.code() == Some(1) && String::from_utf8_lossy(&output.stderr).contains("does not answer"));
}
