//! A test of the request versions that Kafka 4.0 dropped.
//!
//! No client library at hand still writes these versions, so requests and responses are given in hex.

use std::io::Write;

use kafka_protocol::messages::ApiKey;

use crate::support::*;

/// An array with the one topic `t`.
const TOPIC: &str = "00000001 000174";
/// An array with the one topic `t`, which has an array with the one partition 0.
const PARTITION: &str = "00000001 000174 00000001 00000000";
/// The group id `g`.
const GROUP: &str = "000167";
const TIMEOUT_MS: &str = "00001000";
const NO_ERROR: &str = "0000";
const EMPTY_STRING: &str = "0000";
const NULL_STRING: &str = "ffff";
const EMPTY_ARRAY: &str = "00000000";

fn int64(value: i64) -> String {
    format!("{value:016x}")
}

fn string(value: &str) -> String {
    format!("{:04x} {}", value.len(), hex::encode(value))
}

/// Sends a request body on a new connection, and compares the response body. Spaces in the hex are ignored.
#[track_caller]
fn assert_response(broker: &EmbeddedBroker, key: ApiKey, version: u16, request: &str, expected: &str) {
    const CORRELATION_ID: &str = "00000001";
    const CORRELATION_ID_BYTES: usize = 4;

    let header = format!("{:04x}{version:04x}{CORRELATION_ID}{NULL_STRING}", key as i16);
    let frame = hex::decode(header + &request.replace(' ', "")).unwrap();
    let mut client = broker.client();
    client.stream.write_all(&length_prefixed(&frame)).unwrap();

    let response = client.receive_frame();
    assert_eq!(hex::encode(&response[CORRELATION_ID_BYTES..]), expected.replace(' ', ""), "{key:?} v{version}");
}

#[test]
fn the_versions_that_kafka_dropped_work() {
    let broker = EmbeddedBroker::start(&[]);

    // The topic gets one partition and one replica, and has no assignments and no configs.
    let request = format!("{TOPIC} 00000001 0001 {EMPTY_ARRAY} {EMPTY_ARRAY} {TIMEOUT_MS}");
    assert_response(&broker, ApiKey::CreateTopics, 0, &request, &format!("{TOPIC} {NO_ERROR}"));
    broker.client().append("t", &["a", "b"]);

    // A consumer (replica id -1) asks for at most one offset at the latest timestamp (-1).
    let request = format!("ffffffff {PARTITION} {} 00000001", int64(-1));
    let response = format!("{PARTITION} {NO_ERROR} 00000001 {}", int64(2));
    assert_response(&broker, ApiKey::ListOffsets, 0, &request, &response);

    let request = format!("{GROUP} {PARTITION} {} {EMPTY_STRING}", int64(1));
    assert_response(&broker, ApiKey::OffsetCommit, 0, &request, &format!("{PARTITION} {NO_ERROR}"));
    assert_eq!(broker.client().committed_offset("g"), Some(1));

    // Version 1 adds a generation (-1), a member id and a commit timestamp (-1).
    let request = format!("{GROUP} ffffffff {EMPTY_STRING} {PARTITION} {} {} {EMPTY_STRING}", int64(2), int64(-1));
    assert_response(&broker, ApiKey::OffsetCommit, 1, &request, &format!("{PARTITION} {NO_ERROR}"));

    let response = format!("{PARTITION} {} {EMPTY_STRING} {NO_ERROR}", int64(2));
    assert_response(&broker, ApiKey::OffsetFetch, 0, &format!("{GROUP} {PARTITION}"), &response);

    // The resource has the type 2 and the name `t`. The config's three flags are read-only, default and sensitive.
    let resource = "02 000174";
    let name = string("segment.ms");
    let config = format!("{name} {} 00 01 00", string("604800000"));
    let throttle_time_ms = "00000000";
    let request = format!("00000001 {resource} 00000001 {name}");
    let response = format!("{throttle_time_ms} 00000001 {NO_ERROR} {NULL_STRING} {resource} 00000001 {config}");
    assert_response(&broker, ApiKey::DescribeConfigs, 0, &request, &response);

    assert_response(&broker, ApiKey::DeleteTopics, 0, &format!("{TOPIC} {TIMEOUT_MS}"), &format!("{TOPIC} {NO_ERROR}"));
}
