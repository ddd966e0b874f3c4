//! Tests of framing, pipelining and the limits on connections.

use std::io::Write;
use std::net::{Shutdown, TcpStream};

use kafka_protocol::messages::FetchResponse;

use crate::support::*;

/// Writes `bytes` in pieces whose sizes range from one byte to 128 KiB.
fn write_in_random_pieces(stream: &mut TcpStream, mut bytes: &[u8], random: &mut fastrand::Rng) {
    while !bytes.is_empty() {
        let max_size = 1 << random.usize(..18);
        let size = random.usize(1..=max_size).min(bytes.len());
        let (piece, rest) = bytes.split_at(size);
        stream.write_all(piece).unwrap();
        bytes = rest;
    }
}

#[test]
fn pipelined_requests_of_all_sizes_are_answered_in_order_however_their_bytes_arrive() {
    let broker = EmbeddedBroker::start(&[("message.max.bytes", "4000000")]);
    let mut client = broker.client();
    client.create_topic("t", 1, &[]);

    // The random shift spreads the sizes over all orders of magnitude.
    let mut random = fastrand::Rng::with_seed(1);
    let mut sent = Vec::new();
    let mut frames = Vec::new();
    for index in 0..300 {
        let size = if index == 150 { 3_000_000 } else { random.usize(..1 << 17) >> random.usize(..17) };
        let value = "x".repeat(size);
        frames.extend(Client::frame(12, &Client::append_request("t", &[&value])));
        sent.push(value);
    }

    let mut stream = client.stream.try_clone().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| write_in_random_pieces(&mut stream, &frames, &mut random));
        for offset in 0..300 {
            assert_eq!(client.receive_produce(), Ok(offset));
        }
    });
    assert!(client.fetch("t", 0) == sent);
}

#[test]
fn a_request_sees_an_earlier_produce_with_acks_0() {
    let broker = EmbeddedBroker::start(&[]);
    let mut client = broker.client();
    client.create_topic("t", 1, &[]);
    for high_watermark in 1..50 {
        client.send(12, &Client::append_request("t", &["a"]).with_acks(0));
        assert_eq!(client.start_and_end_offsets("t"), (0, high_watermark));
    }
}

#[test]
fn a_client_that_closes_its_side_still_gets_its_responses_and_its_long_poll_ends() {
    let broker = EmbeddedBroker::start(&[]);
    let mut client = broker.client();
    client.create_topic("t", 1, &[]);
    client.send(12, &Client::append_request("t", &["a"]));
    client.send(12, &Client::long_poll_request("t", 1));
    client.stream.shutdown(Shutdown::Write).unwrap();

    assert_eq!(client.receive_produce(), Ok(0));
    assert!(values(&client.receive::<FetchResponse>(12)).is_empty());
    client.expect_closed();
}

#[test]
fn the_requests_before_a_bad_one_are_answered() {
    let broker = EmbeddedBroker::start(&[]);
    let mut client = broker.client();
    client.create_topic("t", 1, &[]);
    let good_frame = Client::frame(12, &Client::append_request("t", &["a"]));
    let negative_size = (-5_i32).to_be_bytes();
    client.stream.write_all(&[&good_frame[..], &negative_size].concat()).unwrap();

    assert_eq!(client.receive_produce(), Ok(0));
    client.expect_closed();
}

#[test]
fn the_log_says_why_a_connection_was_closed() {
    let dir = tempfile::tempdir().unwrap();
    let broker = BrokerProcess::start(dir.path(), &["socket.request.max.bytes=1000", "connections.max.idle.ms=300"]);
    let cases: [(&[u8], &str); 7] = [
        (b"GET / HTTP/1.1\r\n\r\n", "it spoke HTTP"),
        (b"\x16\x03\x01\x02\x00", "it began a TLS handshake"),
        (b"\0\0\x10\0", "4096 bytes, and socket.request.max.bytes is 1000"),
        (b"\0\0\0\x02\0\x03", "header is malformed"),
        (
            b"\0\0\0\x0d\0\x00\0\x02\0\0\0\0\0\x03a\nb",
            r#"client "a\nb" sent Produce v2, and kbroker serves v3 to v13; upgrade the client"#,
        ),
        (b"\0\0\0\x0e\0\x03\0\x01\0\0\0\0\0\0\x7f\xff\xff\xff", "malformed Metadata v1"),
        (b"", "idle for connections.max.idle.ms"),
    ];
    for (bytes, reason) in cases {
        let mut client = broker.client();
        client.stream.write_all(bytes).unwrap();
        client.expect_closed();
        broker.read_log_until(reason);
    }
}

#[test]
fn connections_over_the_limit_are_closed_until_another_ends() {
    for limit in ["max.connections", "max.connections.per.ip"] {
        let broker = EmbeddedBroker::start(&[(limit, "1")]);
        let mut first = broker.client();
        first.metadata();
        broker.client().expect_closed();

        drop(first);
        wait_until("a new connection is accepted", || broker.client().is_accepted());
    }
}

#[test]
fn half_sent_requests_cannot_keep_request_memory_from_others() {
    let broker = EmbeddedBroker::start(&[("queued.max.request.bytes", "100000")]);
    let frame = Client::frame(12, &Client::append_request("t", &[&"x".repeat(900_000)]));
    let mut stalled_clients = [broker.client(), broker.client(), broker.client()];
    for stalled in &mut stalled_clients {
        stalled.stream.write_all(&frame[..150_000]).unwrap();
    }

    let mut client = broker.client();
    client.create_topic("t", 1, &[]);
    client.stream.write_all(&frame).unwrap();
    assert_eq!(client.receive_produce(), Ok(0));
}
