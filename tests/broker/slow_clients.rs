//! Tests that the memory budget slows clients down, and closes only those that stall while others wait.

use std::io::{Read, Write};
use std::process::Command;
use std::thread;
use std::time::Duration;

use kafka_protocol::messages::*;

use crate::support::*;

/// A slow link carries one piece of a frame in this time.
const LINK_INTERVAL: Duration = Duration::from_millis(50);
const SHORT_STALL_TIMEOUT: (&str, &str) = ("connections.max.stall.ms", "1500");
/// With this timeout, a test fails if it depends on a stalled client being closed.
const ENDLESS_STALL_TIMEOUT: (&str, &str) = ("connections.max.stall.ms", "3600000");
const HTTP: (&str, &str) = ("http.listener", "127.0.0.1:0");
const STALLED_CONNECTIONS: &str = "kbroker_connections_stalled_total";

fn start_with_topic(settings: &[(&str, &str)]) -> EmbeddedBroker {
    let broker = EmbeddedBroker::start(&[settings, &[HTTP, ("log.durability", "page-cache")]].concat());
    broker.client().create_topic("t", 1, &[]);
    broker
}

fn produce_frame(value_bytes: usize) -> Vec<u8> {
    Client::frame(12, &Client::append_request("t", &[&"x".repeat(value_bytes)]))
}

/// Returns a request whose response has about 30,000 bytes for each of `count` keys.
fn request_for_large_response(count: usize) -> FindCoordinatorRequest {
    FindCoordinatorRequest::default().with_coordinator_keys(vec![text(&"k".repeat(30_000)); count])
}

fn budget_metric(broker: &EmbeddedBroker, family: &str, memory_use: &str) -> f64 {
    broker.http().metric(&format!("kbroker_memory_budget_{family}{{use=\"{memory_use}\"}}")).unwrap()
}

/// Opens a connection, and sends as much of `bytes` as its socket takes.
fn stall_after(broker: &EmbeddedBroker, bytes: &[u8]) -> Client {
    let mut client = broker.client();
    client.call(0, &ApiVersionsRequest::default());
    client.stream.set_write_timeout(Some(Duration::from_millis(100))).unwrap();
    let _ = client.stream.write_all(bytes);
    client
}

#[test]
fn steady_producers_on_slow_links_are_served_for_longer_than_the_stall_timeout() {
    let broker = start_with_topic(&[SHORT_STALL_TIMEOUT, ("queued.max.request.bytes", "200000")]);
    let frame = produce_frame(500_000);
    thread::scope(|scope| {
        for _ in 0..10 {
            scope.spawn(|| {
                let mut client = broker.client();
                for piece in frame.chunks(8000) {
                    client.stream.write_all(piece).unwrap();
                    thread::sleep(LINK_INTERVAL);
                }
                assert!(client.receive_produce().is_ok());
            });
        }
    });
    assert_eq!(broker.client().high_watermark("t"), 10);
    assert!(budget_metric(&broker, "shortages_total", "queued_requests") > 0.0);
    assert_eq!(broker.http().metric(STALLED_CONNECTIONS), Some(0.0));
}

#[test]
fn partly_received_requests_that_together_exceed_every_limit_all_finish() {
    for receive_buffer_bytes in ["-1", "65536"] {
        let broker = start_with_topic(&[
            ENDLESS_STALL_TIMEOUT,
            ("queued.max.request.bytes", "1000000"),
            ("socket.request.max.bytes", "10000000"),
            ("message.max.bytes", "10000000"),
            ("socket.receive.buffer.bytes", receive_buffer_bytes),
        ]);
        let frames = [produce_frame(6_000_000), produce_frame(900_000), produce_frame(20_000)];
        thread::scope(|scope| {
            for frame in frames.iter().cycle().take(24) {
                let mut client = broker.client();
                scope.spawn(move || {
                    client.stream.write_all(frame).unwrap();
                    assert!(client.receive_produce().is_ok());
                });
            }
        });
        assert_eq!(broker.client().high_watermark("t"), 24);
    }
}

#[test]
fn half_sent_requests_of_any_size_do_not_hold_up_an_ordinary_produce() {
    let broker = start_with_topic(&[ENDLESS_STALL_TIMEOUT, ("queued.max.request.bytes", "1000000")]);
    let mut stalled_clients = Vec::new();
    for (count, announced_bytes, sent_bytes) in
        [(3, 100 << 20, 3 << 20), (40, 1 << 20, 900_000), (60, 200_000, 199_999)]
    {
        let part = [&u32::to_be_bytes(announced_bytes)[..], &vec![0; sent_bytes]].concat();
        for _ in 0..count {
            stalled_clients.push(stall_after(&broker, &part));
        }
    }
    assert!(budget_metric(&broker, "waiting_requests", "queued_requests") > 0.0);

    for (offset, value_bytes) in [10, 200_000, 1_000_000].into_iter().enumerate() {
        assert_eq!(broker.client().append("t", &[&"x".repeat(value_bytes)]), offset as i64);
    }

    drop(stalled_clients);
    wait_until("the memory is free again", || budget_metric(&broker, "used", "queued_requests") == 0.0);
}

#[test]
fn a_stalled_request_is_closed_only_once_another_waits_for_its_memory() {
    let broker = start_with_topic(&[
        ("connections.max.stall.ms", "100"),
        ("queued.max.request.bytes", "100000"),
        ("socket.request.max.bytes", "10000000"),
        ("message.max.bytes", "10000000"),
    ]);
    let frame = produce_frame(8_000_000);
    let (first_part, rest) = frame.split_at(7_000_000);

    // The client pauses for several timeouts, with nobody else around.
    let mut client = broker.client();
    client.stream.write_all(first_part).unwrap();
    thread::sleep(10 * LINK_INTERVAL);
    client.stream.write_all(rest).unwrap();
    assert_eq!(client.receive_produce(), Ok(0));

    client.stream.write_all(first_part).unwrap();
    wait_until("the request has its promise", || budget_metric(&broker, "used", "announced_sizes") > 0.0);
    let mut other = broker.client();
    other.stream.write_all(&frame).unwrap();
    assert_eq!(other.receive_produce(), Ok(1));
    client.expect_closed();
    assert_eq!(broker.http().metric(STALLED_CONNECTIONS), Some(1.0));
}

#[test]
fn a_produce_does_not_wait_for_memory_while_it_holds_its_transactional_id() {
    const ANNOUNCED_BYTES: u32 = 100 << 20;
    const SENT_BYTES: usize = 99 << 20;

    let broker = start_with_topic(&[ENDLESS_STALL_TIMEOUT]);
    let large_value = "x".repeat(20 << 20);

    // This much of an unfinished request leaves no room to decompress a large batch.
    let mut stalled = broker.client();
    stalled.stream.write_all(&ANNOUNCED_BYTES.to_be_bytes()).unwrap();
    stalled.stream.write_all(&vec![0; SENT_BYTES]).unwrap();
    wait_until("the bytes have arrived", || budget_metric(&broker, "used", "large_requests") >= (98 << 20) as f64);

    let mut waiting = broker.client();
    waiting.send(12, &Client::produce_request("t", 0, compress_batch(&batch(&[&large_value], None), Codec::Zstd)));
    wait_until("the plain produce waits", || budget_metric(&broker, "waiting_requests", "large_decompression") == 1.0);

    let mut client = broker.client();
    let mut producer = TransactionalProducer::init(&mut client, TxnVersion::V2, 60_000);
    producer.codec = Some(Codec::Zstd);
    assert_eq!(producer.produce(&mut client, 0, &large_value), Ok(0));

    drop(stalled);
    assert_eq!(waiting.receive_produce(), Ok(1));
}

#[test]
fn clients_that_read_large_responses_steadily_all_get_them() {
    let broker = start_with_topic(&[SHORT_STALL_TIMEOUT, ("socket.send.buffer.bytes", "65536")]);
    let frame = Client::frame(4, &request_for_large_response(200));
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                let mut client = broker.client();
                client.stream.write_all(&frame).unwrap();
                let mut size = [0; 4];
                client.stream.read_exact(&mut size).unwrap();
                let mut response = vec![0; u32::from_be_bytes(size) as usize];
                for piece in response.chunks_mut(150_000) {
                    client.stream.read_exact(piece).unwrap();
                    thread::sleep(LINK_INTERVAL);
                }
                assert!(response.len() > 6_000_000);
            });
        }
    });
    assert!(budget_metric(&broker, "shortages_total", "large_responses") > 0.0);
}

#[test]
fn consumers_that_work_between_polls_keep_their_connections_and_hold_up_nobody() {
    let broker = start_with_topic(&[ENDLESS_STALL_TIMEOUT, ("socket.send.buffer.bytes", "65536")]);
    let mut client = broker.client();
    let value = "x".repeat(60_000);
    client.create_topic("wide", 70, &[]);
    for partition in 0..70 {
        assert_eq!(client.try_append_to("wide", partition, &[&value]), Ok(0));
    }

    let request = Client::fetch_request("wide", 0..70, 0);
    let mut working_consumers = Vec::new();
    for _ in 0..30 {
        let mut consumer = broker.client();
        consumer.send(12, &request);
        consumer.expect_response_started();
        working_consumers.push(consumer);
    }
    assert!(budget_metric(&broker, "shortages_total", "responses") > 0.0);
    assert_eq!(values(&client.call(12, &request))[0], value);

    for consumer in &mut working_consumers {
        assert_eq!(values(&consumer.receive::<FetchResponse>(12))[0], value);
    }
    wait_until("the memory is free again", || budget_metric(&broker, "used", "responses") == 0.0);
}

#[test]
fn a_wide_fetch_that_has_no_room_to_wait_is_answered_at_once() {
    const PARTITIONS: i32 = 2000;

    let broker = start_with_topic(&[]);
    broker.client().create_topic("wide", PARTITIONS, &[]);
    let request = Client::fetch_request("wide", 0..PARTITIONS, 0).with_min_bytes(1).with_max_wait_ms(600_000);

    let mut parked_consumers = Vec::new();
    while budget_metric(&broker, "shortages_total", "parked_requests") == 0.0 {
        assert!(parked_consumers.len() < 100, "every fetch has found room");
        let parked_bytes = budget_metric(&broker, "used", "parked_requests");
        let mut consumer = broker.client();
        consumer.send(12, &request);
        parked_consumers.push(consumer);
        wait_until("the fetch waits or is answered", || {
            budget_metric(&broker, "used", "parked_requests") > parked_bytes
                || budget_metric(&broker, "shortages_total", "parked_requests") > 0.0
        });
    }
    assert!(budget_metric(&broker, "used", "parked_requests") <= f64::from(8 << 20));
    let response = parked_consumers.pop().unwrap().receive::<FetchResponse>(12);
    assert_eq!(response.responses[0].partitions.len(), PARTITIONS as usize);

    assert_eq!(broker.client().try_append_to("wide", 7, &["a"]), Ok(0));
    for consumer in &mut parked_consumers {
        assert_eq!(values(&consumer.receive::<FetchResponse>(12)), ["a"]);
    }
}

#[test]
fn an_announced_size_is_not_allocated_and_a_failed_allocation_closes_only_its_connection() {
    const ANNOUNCED_BYTES: u32 = 1 << 30;

    let dir = tempfile::tempdir().unwrap();
    let kbroker = kbroker_command(dir.path(), &["socket.request.max.bytes=2000000000"]);
    let mut command = Command::new("sh");
    command.current_dir(dir.path()).args(["-c", "ulimit -d 262144 && exec \"$@\"", "sh"]);
    let broker = BrokerProcess::spawn(command.arg(kbroker.get_program()).args(kbroker.get_args()));

    let mut clients = broker.clients(8);
    for client in &mut clients {
        client.stream.write_all(&[&ANNOUNCED_BYTES.to_be_bytes()[..], &[0; 8000]].concat()).unwrap();
    }

    let piece = vec![0; 1 << 20];
    let sent_pieces = (0..1000).take_while(|_| clients[0].stream.write_all(&piece).is_ok()).count();
    assert!((16..1000).contains(&sent_pieces), "closed after {sent_pieces} MiB");
    broker.read_log_until("the system has no memory for its request");
    assert_eq!(broker.client().metadata().brokers.len(), 1);
}
