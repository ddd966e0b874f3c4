//! Framing, pipelining and the limits on connections.

use std::io::Write;
use std::net::Shutdown;

use kafka_protocol::messages::{ApiVersionsRequest, FetchResponse};

use crate::support::*;

#[test]
fn pipelined_requests_of_all_sizes_are_answered_in_order_however_their_bytes_arrive() {
    let broker = Embedded::start(&[("message.max.bytes", "4000000")]);
    let (mut client, mut random) = (broker.client(), fastrand::Rng::with_seed(1));
    client.create("t", 1, &[]);
    let sizes = (0..300).map(|n| if n == 150 { 3_000_000 } else { random.usize(..1 << 17) >> random.usize(..17) });
    let sent: Vec<_> = sizes.map(|size| "x".repeat(size)).collect();
    let frames = sent.iter().map(|value| Client::frame(12, &Client::produce_request("t", 0, batch(&[value], None))));
    let (bytes, mut stream) = (frames.collect::<Vec<_>>().concat(), client.stream.try_clone().unwrap());
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut rest = &bytes[..];
            while !rest.is_empty() {
                let most = 1 << random.usize(..18);
                stream.write_all(rest.split_off(..random.usize(1..=most).min(rest.len())).unwrap()).unwrap();
            }
        });
        (0..300).for_each(|offset| assert_eq!(client.produced(), Ok(offset)));
    });
    assert!(client.fetch("t", 0) == sent);
}

#[test]
fn a_request_sees_the_unacknowledged_produce_before_it() {
    let broker = Embedded::start(&[]);
    let mut client = broker.client();
    client.create("t", 1, &[]);
    for end in 1..50 {
        client.send(12, &Client::produce_request("t", 0, batch(&["a"], None)).with_acks(0));
        assert_eq!(client.bounds("t"), (0, end));
    }
}

#[test]
fn a_client_that_closes_its_side_still_gets_its_replies_and_its_long_poll_ends() {
    let broker = Embedded::start(&[]);
    let mut client = broker.client();
    client.create("t", 1, &[]);
    client.send(12, &Client::produce_request("t", 0, batch(&["a"], None)));
    client.send(12, &Client::fetch_request("t", 0..1, 1).with_min_bytes(1).with_max_wait_ms(i32::MAX));
    client.stream.shutdown(Shutdown::Write).unwrap();
    assert_eq!(client.produced(), Ok(0));
    assert!(values(&client.receive::<FetchResponse>(12)).is_empty());
    client.expect_closed();
}

#[test]
fn the_requests_before_a_bad_one_are_answered() {
    let broker = Embedded::start(&[]);
    let mut client = broker.client();
    client.create("t", 1, &[]);
    let good = Client::frame(12, &Client::produce_request("t", 0, batch(&["a"], None)));
    client.stream.write_all(&[&good[..], &(-5_i32).to_be_bytes()].concat()).unwrap();
    assert_eq!(client.produced(), Ok(0));
    client.expect_closed();
}

#[test]
fn the_log_says_why_a_connection_was_closed() {
    let dir = tempfile::tempdir().unwrap();
    let broker = Process::start(dir.path(), &["socket.request.max.bytes=1000", "connections.max.idle.ms=300"]);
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
        broker.log_until(reason);
    }
}

#[test]
fn a_connection_over_the_limit_is_closed_until_a_place_is_free() {
    for limit in ["max.connections", "max.connections.per.ip"] {
        let broker = Embedded::start(&[(limit, "1")]);
        let mut first = broker.client();
        first.cluster();
        broker.client().expect_closed();
        drop(first);
        until("a place is free", || {
            let mut client = broker.client();
            client.stream.write_all(&Client::frame(0, &ApiVersionsRequest::default())).ok()?;
            client.stream.peek(&mut [0]).ok().filter(|read| *read > 0)
        });
    }
}

#[test]
fn half_sent_requests_cannot_keep_the_memory_from_others() {
    let broker = Embedded::start(&[("queued.max.request.bytes", "100000")]);
    let request = Client::frame(12, &Client::produce_request("t", 0, batch(&[&"x".repeat(900_000)], None)));
    let mut hogs = [(); 3].map(|()| broker.client());
    hogs.iter_mut().for_each(|hog| hog.stream.write_all(&request[..150_000]).unwrap());
    let mut client = broker.client();
    client.create("t", 1, &[]);
    client.stream.write_all(&request).unwrap();
    assert_eq!(client.produced(), Ok(0));
}
