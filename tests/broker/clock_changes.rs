//! Tests that setting the wall clock neither keeps a transaction open nor aborts it early.
//!
//! The broker runs with a small library that shifts its wall clock. The C compiler that links Rust programs builds it.

use std::process::Command;

use kafka_protocol::messages::DescribeTransactionsRequest;
use tempfile::TempDir;

use crate::support::*;

/// This adds as many hours to the wall clock as the link `hours` in the working directory says.
const SHIFTED_CLOCK: &str = r#"
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>
int clock_gettime(clockid_t clock, struct timespec *now) {
    char hours[16] = {0};
    int result = syscall(SYS_clock_gettime, clock, now);
    if (clock == CLOCK_REALTIME && readlink("hours", hours, sizeof hours - 1) > 0) now->tv_sec += 3600 * atoi(hours);
    return result;
}
"#;
const HALF_AN_HOUR_MS: i64 = 1_800_000;

struct ShiftableClock {
    dir: TempDir,
}

impl ShiftableClock {
    fn build() -> Self {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join("clock.c"), SHIFTED_CLOCK).unwrap();
        let arguments = ["-shared", "-fPIC", "clock.c", "-o", "clock.so"];
        assert!(Command::new("cc").args(arguments).current_dir(dir.path()).status().unwrap().success());
        Self { dir }
    }

    fn start_broker(&self) -> BrokerProcess {
        let overrides = ["transaction.abort.timed.out.transaction.cleanup.interval.ms=20"];
        let mut command = kbroker_command(self.dir.path(), &overrides);
        BrokerProcess::spawn(command.env("LD_PRELOAD", self.dir.path().join("clock.so")))
    }

    fn shift_by_hours(&self, hours: i32) {
        std::os::unix::fs::symlink(hours.to_string(), self.dir.path().join("hours")).unwrap();
    }
}

fn open_transaction(client: &mut Client, timeout_ms: i32) -> TransactionalProducer {
    client.create_topic("t", 1, &[]);
    // Under version 1, the produce returns only when the transaction's record is durable.
    let mut producer = TransactionalProducer::init(client, TxnVersion::V1, timeout_ms);
    assert_eq!(producer.produce(client, 0, "a"), Ok(0));
    producer
}

fn start_time_ms(client: &mut Client) -> i64 {
    let request = DescribeTransactionsRequest::default().with_transactional_ids(vec![text("tx")]);
    client.call(0, &request).transaction_states[0].transaction_start_time_ms
}

#[test]
fn a_transaction_times_out_although_the_clock_was_set_back() {
    let clock = ShiftableClock::build();
    let broker = clock.start_broker();
    let mut client = broker.client();
    open_transaction(&mut client, 2000);

    clock.shift_by_hours(-1);
    wait_until("the transaction is aborted", || client.transaction_state() == "CompleteAbort");
}

#[test]
fn a_transaction_times_out_although_the_clock_was_set_back_while_the_broker_was_down() {
    let clock = ShiftableClock::build();
    let broker = clock.start_broker();
    open_transaction(&mut broker.client(), 2000);
    broker.kill();

    clock.shift_by_hours(-1);
    let broker = clock.start_broker();
    let mut client = broker.client();
    wait_until("the transaction is aborted", || client.transaction_state() == "CompleteAbort");
}

#[test]
fn a_young_transaction_survives_a_clock_that_is_set_forward_and_the_next_restart() {
    let clock = ShiftableClock::build();
    let broker = clock.start_broker();
    let mut client = broker.client();
    let mut producer = open_transaction(&mut client, 600_000);
    let started_ms = start_time_ms(&mut client);

    clock.shift_by_hours(1);
    wait_until("the start has followed the clock", || start_time_ms(&mut client) > started_ms + HALF_AN_HOUR_MS);
    broker.kill();

    let broker = clock.start_broker();
    let mut client = broker.client();
    assert!(start_time_ms(&mut client) > started_ms + HALF_AN_HOUR_MS);
    assert_eq!(producer.commit(&mut client), NONE);
    client.wait_for_markers();
    assert_eq!(client.read_committed(0), ["a"]);
}
