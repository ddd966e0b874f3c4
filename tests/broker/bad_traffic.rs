//! Tests of traffic that tries to exhaust the broker's memory, often from many connections at once.
//!
//! Each test runs a broker process of its own, so that the process's peak memory is the test's.

use std::io::Write;
use std::net::Shutdown;
use std::time::Duration;

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::*;
use rustix::process::Signal;

use crate::support::*;

/// The length of the size that precedes every frame.
const SIZE_BYTES: usize = 4;
const INVALID_RECORD: i16 = 87;
const SHORT_STALL_TIMEOUT: &str = "connections.max.stall.ms=200";

/// Runs `traffic` against a broker with the topic `t`. The broker must then still serve, and must have stayed small.
fn assert_withstands(overrides: &[&str], traffic: impl FnOnce(&BrokerProcess)) {
    let dir = tempfile::tempdir().unwrap();
    let broker = BrokerProcess::start(dir.path(), &[overrides, &["log.durability=page-cache"]].concat());
    broker.client().create_topic("t", 1, &[]);
    traffic(&broker);
    assert_serves(&broker);
    broker.assert_peak_memory_below_mib(128);
}

fn assert_serves(broker: &BrokerProcess) {
    let mut client = broker.client();
    let offset = client.append("t", &["a"]);
    assert_eq!(client.fetch("t", offset), ["a"]);
}

/// Runs `run_client` on `count` numbered connections at once, and checks that the broker serves others meanwhile.
fn run_clients_in_parallel(broker: &BrokerProcess, count: usize, run_client: impl Fn(usize, Client) + Sync) {
    std::thread::scope(|scope| {
        for (index, client) in broker.clients(count).into_iter().enumerate() {
            let run_client = &run_client;
            scope.spawn(move || run_client(index, client));
        }
        assert_serves(broker);
    });
}

/// Returns the frame of a Metadata v1 request for `count` topics with empty names.
fn metadata_frame_with_empty_names(count: u32) -> Vec<u8> {
    // The header has the API key 3, the version 1, the correlation id 0 and an empty client id.
    const HEADER: &[u8] = b"\0\x03\0\x01\0\0\0\0\0\0";

    let empty_names = vec![0; 2 * count as usize];
    length_prefixed(&[HEADER, &count.to_be_bytes(), &empty_names].concat())
}

/// Returns the frame of a FindCoordinator request for `count` keys of 30,000 bytes. The response repeats each key.
fn find_coordinator_frame_with_long_keys(count: usize) -> Vec<u8> {
    let keys = vec![text(&"k".repeat(30_000)); count];
    Client::frame(4, &FindCoordinatorRequest::default().with_coordinator_keys(keys))
}

/// Returns an ApiVersions request that is padded with zeros to the default `socket.request.max.bytes`.
fn frame_of_the_largest_size() -> Vec<u8> {
    const MAX_REQUEST_BYTES: usize = 100 << 20;

    let mut frame = Client::frame(0, &ApiVersionsRequest::default());
    frame.extend_from_slice(&vec![0; SIZE_BYTES + MAX_REQUEST_BYTES - frame.len()]);
    frame[..SIZE_BYTES].copy_from_slice(&(MAX_REQUEST_BYTES as u32).to_be_bytes());
    frame
}

/// Opens `count` connections, and sends on each as much of `bytes` as the broker and the socket take.
fn send_and_stall(broker: &BrokerProcess, count: usize, bytes: &[u8]) -> Vec<Client> {
    let mut clients = broker.clients(count);
    for client in &mut clients {
        client.stream.set_write_timeout(Some(Duration::from_millis(20))).unwrap();
        let _ = client.stream.write_all(bytes);
    }
    clients
}

#[test]
fn all_kinds_of_bad_traffic_at_once_stay_under_192_mib() {
    let dir = tempfile::tempdir().unwrap();
    let broker = BrokerProcess::start(dir.path(), &["log.durability=page-cache"]);
    let mut client = broker.client();
    client.create_topic("t", 1, &[]);
    client.create_topic("bombs", 1, &[]);
    client.create_topic("empty", 2000, &[]);
    client.create_topic("wide", 70, &[]);
    for partition in 0..70 {
        assert_eq!(client.try_append_to("wide", partition, &[&"x".repeat(60_000)]), Ok(0));
    }

    // These clients hold what they have taken until the test ends.
    let parked_fetch = Client::fetch_request("empty", 0..2000, 0).with_min_bytes(1).with_max_wait_ms(600_000);
    let unread_fetches = Client::frame(12, &Client::fetch_request("wide", 0..70, 0)).repeat(8);
    let half_sent_produce = Client::frame(12, &Client::append_request("t", &[&"x".repeat(1_000_000)]));
    let _parked = send_and_stall(&broker, 40, &Client::frame(12, &parked_fetch));
    let _not_reading = send_and_stall(&broker, 50, &unread_fetches);
    let _not_reading_large = send_and_stall(&broker, 12, &find_coordinator_frame_with_long_keys(60));

    let largest_frame = frame_of_the_largest_size();
    let (most_of_frame, last_byte) = largest_frame.split_at(largest_frame.len() - 1);
    client.stream.write_all(most_of_frame).unwrap();
    let _half_sent = send_and_stall(&broker, 60, &half_sent_produce[..900_000]);

    let [.., zstd_bomb] = decompression_bombs();
    let bomb = Client::frame(12, &Client::produce_request("bombs", 0, zstd_bomb));
    let mut busy_clients = send_and_stall(&broker, 3, &bomb);
    let many_elements = metadata_frame_with_empty_names(250_000);
    for mut busy_client in broker.clients(2) {
        busy_client.stream.write_all(&many_elements).unwrap();
        busy_clients.push(busy_client);
    }
    assert_serves(&broker);

    client.stream.write_all(last_byte).unwrap();
    assert_eq!(client.receive::<ApiVersionsResponse>(0).error_code, NONE);
    for busy_client in &busy_clients {
        busy_client.expect_response_started();
    }
    assert!(broker.client().try_append("t", &[&"x".repeat(1_000_000)]).is_ok());
    broker.assert_peak_memory_below_mib(192);
}

#[test]
fn a_request_of_the_largest_size_that_fills_the_largest_window_stays_under_192_mib() {
    let dir = tempfile::tempdir().unwrap();
    let broker = BrokerProcess::start(dir.path(), &["log.durability=page-cache"]);
    let mut client = broker.client();
    client.create_topic("t", 2, &[]);

    let [.., zstd_bomb] = decompression_bombs();
    let mut request = Client::produce_request("t", 0, zstd_bomb);
    let mut filler = Client::produce_request("t", 1, vec![0; 99 << 20].into());
    request.topic_data.append(&mut filler.topic_data);
    let response = client.call(12, &request);
    // The broker finds the stray bytes behind the batch's one record once it has filled the window with that record.
    assert_eq!(response.responses[0].partition_responses[0].error_code, INVALID_RECORD);
    broker.assert_peak_memory_below_mib(192);
}

#[test]
fn frames_of_the_largest_size_are_read_one_at_a_time() {
    let frame = frame_of_the_largest_size();
    assert_withstands(&[], |broker| {
        run_clients_in_parallel(broker, 4, |_, mut client| {
            client.stream.write_all(&frame).unwrap();
            assert_eq!(client.receive::<ApiVersionsResponse>(0).error_code, NONE);
        });
    });
}

#[test]
fn a_request_that_is_truncated_anywhere_closes_only_its_connection() {
    let frame = Client::frame(12, &Client::append_request("t", &["cut"]));
    let request = &frame[SIZE_BYTES..];
    assert_withstands(&[], |broker| {
        for sent_bytes in 0..request.len() {
            // With the full size, the stream ends inside the frame. With the other, the frame ends inside the request.
            for declared_size in [request.len(), sent_bytes] {
                let truncated = [&(declared_size as u32).to_be_bytes(), &request[..sent_bytes]].concat();
                let mut client = broker.client();
                client.stream.write_all(&truncated).unwrap();
                // The shutdown fails if the broker has closed the connection already.
                let _ = client.stream.shutdown(Shutdown::Write);
                client.expect_closed();
            }
        }
        assert_eq!(broker.client().start_and_end_offsets("t"), (0, 0));
    });
}

#[test]
fn a_million_tiny_elements_are_refused_and_a_quarter_million_wait_their_turn() {
    let too_many = metadata_frame_with_empty_names(1_000_000);
    let allowed = metadata_frame_with_empty_names(250_000);
    assert_withstands(&[], |broker| {
        run_clients_in_parallel(broker, 12, |index, mut client| {
            if index % 2 == 0 {
                client.stream.write_all(&too_many).unwrap();
                client.expect_closed();
            } else {
                client.stream.write_all(&allowed).unwrap();
                assert_eq!(client.receive::<MetadataResponse>(1).topics.len(), 1);
            }
        });
    });
}

#[test]
fn only_records_may_fill_a_large_frame() {
    let frame = find_coordinator_frame_with_long_keys(3000);
    assert_withstands(&[], |broker| {
        let mut client = broker.client();
        client.stream.write_all(&frame).unwrap();
        client.expect_closed();
        broker.read_log_until("apart from records, add up to more than 16 MiB");

        // A frame with 20 MiB of records is decoded, and gets an answer.
        assert_eq!(broker.client().try_append("t", &[&"x".repeat(20 << 20)]), Err(MESSAGE_TOO_LARGE));
    });
}

#[test]
fn batches_that_decompress_too_far_are_refused_under_every_codec() {
    // Two clients send the zstd batch, which needs the largest window.
    let [gzip, snappy, lz4, zstd] = decompression_bombs();
    let batches = [gzip, snappy, lz4, zstd.clone(), zstd];
    assert_withstands(&["message.max.bytes=4000000", "max.decompressed.batch.bytes=67108864"], |broker| {
        run_clients_in_parallel(broker, batches.len(), |index, mut client| {
            assert_eq!(client.produce("t", 0, batches[index].clone()), Err(MESSAGE_TOO_LARGE), "batch {index}");
        });
    });
}

#[test]
fn two_billion_partitions_are_refused() {
    assert_withstands(&[], |broker| {
        let mut client = broker.client();
        assert_eq!(client.try_create_topic("wide", 2_000_000_000, &[]), POLICY_VIOLATION);
        assert_eq!(client.try_create_partitions("t", 2_000_000_000), POLICY_VIOLATION);
    });
}

#[test]
fn half_sent_small_requests_stay_within_queued_max_request_bytes() {
    let frame = Client::frame(12, &Client::append_request("t", &[&"x".repeat(32_000)]));
    assert_withstands(&["queued.max.request.bytes=1000000", SHORT_STALL_TIMEOUT], |broker| {
        let mut stalled_clients = broker.clients(800);
        for client in &mut stalled_clients {
            client.stream.write_all(&frame[..31_000]).unwrap();
        }
        assert_eq!(broker.client().append("t", &[&"x".repeat(40_000)]), 0);
        broker.read_log_until("it sent no more of its request");
        broker.assert_peak_memory_below_mib(16);
    });
}

#[test]
fn consumers_that_never_read_hold_little_memory_and_are_closed() {
    assert_withstands(&["socket.send.buffer.bytes=65536", SHORT_STALL_TIMEOUT], |broker| {
        let mut client = broker.client();
        let value = "x".repeat(60_000);
        client.create_topic("wide", 70, &[]);
        for partition in 0..70 {
            assert_eq!(client.try_append_to("wide", partition, &[&value]), Ok(0));
        }

        // Each consumer sends several fetches. With only one, the sockets might buffer just enough to bring the
        // pending responses under the limit.
        let request = Client::fetch_request("wide", 0..70, 0);
        let mut stalled_consumers = broker.clients(100);
        for consumer in &mut stalled_consumers {
            for _ in 0..8 {
                consumer.send(12, &request);
            }
        }
        for consumer in &stalled_consumers {
            consumer.expect_response_started();
        }

        // A consumer that does read makes progress meanwhile, and gets full responses once the others are closed.
        assert_eq!(values(&client.call(12, &request))[0], value);
        broker.read_log_until("it did not take its reply");
        wait_until("fetches are whole again", || values(&client.call(12, &request)).len() == 70);
    });
}

#[test]
fn huge_responses_that_nobody_reads_are_dropped() {
    let frame = find_coordinator_frame_with_long_keys(400);
    assert_withstands(&[SHORT_STALL_TIMEOUT], |broker| {
        let mut stalled_clients = broker.clients(12);
        for client in &mut stalled_clients {
            client.stream.write_all(&frame).unwrap();
        }
        for client in &stalled_clients {
            client.expect_response_started();
        }
        broker.read_log_until("it did not take its reply");
    });
}

#[test]
fn short_requests_for_huge_responses_take_turns() {
    let all_configs_of_group = |number| {
        DescribeConfigsResource::default()
            .with_resource_type(ConfigResource::GROUP_TYPE)
            .with_resource_name(text(&format!("g{number}")))
            .with_configuration_keys(None)
    };
    let request = DescribeConfigsRequest::default()
        .with_resources((0..8000).map(all_configs_of_group).collect())
        .with_include_documentation(true)
        .with_include_synonyms(true);
    let frame = Client::frame(4, &request);
    assert_withstands(&[], |broker| {
        run_clients_in_parallel(broker, 4, |_, mut client| {
            client.stream.write_all(&frame).unwrap();
            client.expect_response_started();
        });
    });
}

#[test]
fn a_flood_of_refused_connections_does_not_flood_the_log() {
    let dir = tempfile::tempdir().unwrap();
    let broker = BrokerProcess::start(dir.path(), &["max.connections=0"]);
    for _ in 0..500 {
        broker.client().expect_closed();
    }

    broker.signal(Signal::TERM);
    let log = broker.read_log_until("stopped");
    assert_contains(&log, "many connections are refused");
    assert!(log.lines().count() < 100, "{log}");
}
