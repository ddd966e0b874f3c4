//! Tests of what the broker logs about a batch that it refuses.

use std::io::Write;

use kafka_protocol::messages::ProduceResponse;
use rustix::process::Signal;

use crate::support::*;

#[test]
fn a_refusal_is_logged_with_its_partition_its_client_and_its_reason() {
    let dir = tempfile::tempdir().unwrap();
    let broker = BrokerProcess::start(dir.path(), &[]);
    let mut client = broker.client();
    let configs =
        [("max.message.bytes", "200"), ("cleanup.policy", "compact"), ("message.timestamp.before.max.ms", "3600000")];
    client.create_topic("t", 2, &configs);

    let mut corrupt = batch(&["a=1"], None).to_vec();
    *corrupt.last_mut().unwrap() ^= 1;
    let cases = [
        (batch(&[&"x".repeat(200)], None), "max.message.bytes (message.max.bytes) is 200"),
        (corrupt.into(), "its CRC does not match"),
        (with_payload(&batch(&["a=1"], None), Codec::Gzip, b"not gzip"), "its compressed data cannot be read"),
        (batch(&["keyless"], None), "see the topic's cleanup.policy"),
        (timed_batch(&[("a", "1", 5)]), "see the topic's message.timestamp.before.max.ms"),
        (timed_batch(&[("a", "1", i64::MAX)]), "see the topic's message.timestamp.after.max.ms"),
    ];
    for (refused, reason) in cases {
        assert!(client.produce("t", 1, refused).is_err(), "{reason}");
        let log = broker.read_log_until("refused a batch for t-1 from client \"test\" at 127.0.0.1:");
        assert_contains(&log, reason);
    }
}

#[test]
fn a_client_can_neither_forge_a_line_nor_flood_the_log() {
    const REFUSALS: usize = 300;

    let dir = tempfile::tempdir().unwrap();
    let broker = BrokerProcess::start(dir.path(), &[]);
    let mut client = broker.client();
    client.create_topic("t", 1, &[("max.message.bytes", "1")]);

    let mut frame = Client::frame(12, &Client::append_request("t", &["a"]));
    let client_id = find_text(&frame, "test").unwrap();
    frame[client_id..][..4].copy_from_slice(b"a\n\x1bb");
    for _ in 0..REFUSALS {
        client.stream.write_all(&frame).unwrap();
        client.receive::<ProduceResponse>(12);
    }

    broker.signal(Signal::TERM);
    let log = broker.read_log_to_end();
    assert_contains(&log, r#"from client "a\n\u{1b}b" at"#);
    assert_contains(&log, "further refused batches are not logged");
    assert!(log.matches("refused a batch").count() < REFUSALS / 3, "{log}");
}
