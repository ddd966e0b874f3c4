//! Tests of the two health checks: the `/health` route and the `kbroker health` command.

use std::net::TcpListener;

use crate::support::*;

/// What the two checks report.
#[derive(Debug, PartialEq)]
struct HealthChecks {
    http_status: u16,
    exit_code: Option<i32>,
}

const HEALTHY: HealthChecks = HealthChecks { http_status: 200, exit_code: Some(0) };
const UNHEALTHY: HealthChecks = HealthChecks { http_status: 503, exit_code: Some(1) };

fn run_checks(broker: &EmbeddedBroker) -> HealthChecks {
    HealthChecks {
        http_status: broker.http().request("/health").status,
        exit_code: run_health_command("PLAINTEXT", broker.address(), &[]).status.code(),
    }
}

#[test]
fn both_checks_fail_while_records_are_refused_and_then_recover() {
    let broker = EmbeddedBroker::start(&[HTTP_LISTENER, ("log.disk.max.bytes", "2000000")]);
    assert_eq!(run_checks(&broker), HEALTHY);

    // Nothing in this topic can be deleted or compacted to make room.
    let mut client = broker.client();
    client.create_topic("t", 1, &[("cleanup.policy", "compact"), ("min.compaction.lag.ms", "9999999")]);
    let value = format!("k={}", "x".repeat(20_000));
    wait_until("the disk limit is reached", || client.try_append("t", &[&value]).is_err());
    assert_eq!(run_checks(&broker), UNHEALTHY);
    assert_contains(&broker.http().request("/health").body, "log.disk.max.bytes is reached");

    client.delete_topic("t");
    wait_until("there is room", || run_checks(&broker) == HEALTHY);
}

#[test]
fn neither_check_deletes_a_record() {
    let broker = EmbeddedBroker::start(&[HTTP_LISTENER, ("log.disk.max.bytes", "2000000")]);
    let mut client = broker.client();
    client.create_topic("t", 1, &[("cleanup.policy", "compact"), ("min.compaction.lag.ms", "9999999")]);
    let value = format!("k={}", "x".repeat(20_000));
    wait_until("the disk limit is reached", || client.try_append("t", &[&value]).is_err());

    // From now on a producer could make room, so the broker is healthy. Only the producer does make room.
    client.set_config(ConfigResource::topic("t"), "cleanup.policy", "delete");
    wait_until("room can be made", || run_checks(&broker) == HEALTHY);
    assert_eq!(client.start_and_end_offsets("t").0, 0);

    client.append("t", &[&value]);
    assert!(client.start_and_end_offsets("t").0 > 0);
}

#[test]
fn neither_check_needs_a_login() {
    let broker = EmbeddedBroker::start(&[HTTP_LISTENER, ("listeners", "SASL_PLAINTEXT://127.0.0.1:0")]);
    assert_eq!(broker.http().request("/health").status, 200);
    assert_eq!(broker.http().request("/").status, 401);
    assert!(run_health_command("SASL_PLAINTEXT", broker.address(), &[]).status.success());
}

#[test]
fn a_broker_that_is_not_running_is_not_healthy() {
    // The listener is closed again at the end of this statement.
    let unused_address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let output = run_health_command("PLAINTEXT", unused_address, &[]);
    assert_eq!(output.status.code(), Some(1));
    assert_contains(&String::from_utf8_lossy(&output.stderr), "does not answer");
}
