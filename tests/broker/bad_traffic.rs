//! Traffic that is out to take memory, from many connections at once. Each test has a process of its own, for its peak.

use std::io::Write;
use std::net::Shutdown;

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::*;
use rustix::process::Signal;

use crate::support::*;

const MESSAGE_TOO_LARGE: i16 = 10;
const POLICY_VIOLATION: i16 = 44;

/// Afterwards the broker still serves, and has stayed small.
fn endure(overrides: &[&str], traffic: impl FnOnce(&Process)) {
    let dir = tempfile::tempdir().unwrap();
    let broker = Process::start(dir.path(), &[overrides, &["log.durability=page-cache"]].concat());
    broker.client().create("t", 1, &[]);
    traffic(&broker);
    assert_serves(&broker);
    broker.assert_peak_below(128);
}

fn assert_serves(broker: &Process) {
    let mut client = broker.client();
    let offset = client.append("t", &["a"]);
    assert_eq!(client.fetch("t", offset), ["a"]);
}

fn at_once(broker: &Process, count: usize, each: impl Fn(usize, Client) + Sync) {
    std::thread::scope(|scope| {
        for (index, client) in broker.clients(count).into_iter().enumerate() {
            let each = &each;
            scope.spawn(move || each(index, client));
        }
        assert_serves(broker);
    });
}

/// Metadata v1 for so many topics with empty names.
fn nameless_topics(count: u32) -> Vec<u8> {
    let mut frame = [&(14 + 2 * count).to_be_bytes()[..], b"\0\x03\0\x01\0\0\0\0\0\0", &count.to_be_bytes()].concat();
    frame.resize(frame.len() + 2 * count as usize, 0);
    frame
}

#[test]
fn the_largest_frames_come_in_one_after_the_other() {
    let mut frame = Client::frame(0, &ApiVersionsRequest::default());
    frame.extend_from_slice(&vec![0; (100 << 20) + 4 - frame.len()]);
    frame[..4].copy_from_slice(&(100_u32 << 20).to_be_bytes());
    endure(&[], |broker| {
        at_once(broker, 4, |_, mut client| {
            client.stream.write_all(&frame).unwrap();
            assert_eq!(client.receive::<ApiVersionsResponse>(0).error_code, 0);
        });
    });
}

#[test]
fn a_request_that_is_cut_anywhere_ends_only_its_connection() {
    let frame = Client::frame(12, &Client::produce_request("t", 0, batch(&["cut"], None)));
    endure(&[], |broker| {
        for length in 0..frame.len() - 4 {
            // Once the stream ends early, and once the frame does.
            for size in [frame.len() - 4, length] {
                let mut client = broker.client();
                client.stream.write_all(&[&(size as u32).to_be_bytes(), &frame[4..4 + length]].concat()).unwrap();
                let _ = client.stream.shutdown(Shutdown::Write);
                client.expect_closed();
            }
        }
        assert_eq!(broker.client().bounds("t"), (0, 0));
    });
}

#[test]
fn a_million_tiny_elements_are_refused_and_a_quarter_of_that_waits_its_turn() {
    let frames = [1_000_000, 250_000].map(nameless_topics);
    endure(&[], |broker| {
        at_once(broker, 12, |index, mut client| {
            client.stream.write_all(&frames[index % 2]).unwrap();
            match index % 2 {
                0 => client.expect_closed(),
                _ => assert_eq!(client.receive::<MetadataResponse>(1).topics.len(), 1),
            }
        });
    });
}

#[test]
fn only_records_may_fill_a_large_frame() {
    let keys = vec![text(&"k".repeat(30_000)); 3000];
    let frame = Client::frame(4, &FindCoordinatorRequest::default().with_coordinator_keys(keys));
    endure(&[], |broker| {
        let mut client = broker.client();
        client.stream.write_all(&frame).unwrap();
        client.expect_closed();
        broker.log_until("apart from records, add up to more than 16 MiB");
        assert_eq!(broker.client().produce("t", 0, batch(&[&"x".repeat(20 << 20)], None)), Err(MESSAGE_TOO_LARGE));
    });
}

#[test]
fn batches_that_inflate_too_far_are_refused_under_every_codec() {
    let bombs = bombs();
    endure(&["message.max.bytes=4000000"], |broker| {
        at_once(broker, 5, |index, mut client| {
            assert_eq!(client.produce("t", 0, bombs[index.min(3)].clone()), Err(MESSAGE_TOO_LARGE), "codec {index}");
        });
    });
}

#[test]
fn two_billion_partitions_are_refused() {
    endure(&[], |broker| {
        let mut client = broker.client();
        assert_eq!(client.try_create("wide", 2_000_000_000, &[]), POLICY_VIOLATION);
        let topic = create_partitions_request::CreatePartitionsTopic::default().with_name(text("t"));
        let topics = vec![topic.with_count(2_000_000_000).with_assignments(None)];
        let grown = client.call(3, &CreatePartitionsRequest::default().with_topics(topics));
        assert_eq!(grown.results[0].error_code, POLICY_VIOLATION);
    });
}

#[test]
fn half_sent_small_requests_stay_within_the_budget() {
    let frame = Client::frame(12, &Client::produce_request("t", 0, batch(&[&"x".repeat(32_000)], None)));
    endure(&["queued.max.request.bytes=1000000"], |broker| {
        let mut hogs = broker.clients(800);
        hogs.iter_mut().for_each(|hog| hog.stream.write_all(&frame[..31_000]).unwrap());
        assert_eq!(broker.client().append("t", &[&"x".repeat(40_000)]), 0);
        broker.log_until("was slow, while queued.max.request.bytes was used up");
        broker.assert_peak_below(16);
    });
}

#[test]
fn consumers_that_never_read_hold_little_and_are_closed() {
    endure(&["socket.send.buffer.bytes=65536"], |broker| {
        let (mut client, value) = (broker.client(), "x".repeat(60_000));
        client.create("wide", 70, &[]);
        (0..70).for_each(|partition| assert_eq!(client.produce("wide", partition, batch(&[&value], None)), Ok(0)));
        let (request, mut deaf) = (Client::fetch_request("wide", 0..70, 0), broker.clients(100));
        // Several each, or the sockets may take just enough to bring the replies under the limit.
        for client in &mut deaf {
            (0..8).for_each(|_| client.send(12, &request));
        }
        deaf.iter().for_each(|client| assert_eq!(client.stream.peek(&mut [0]).unwrap(), 1));
        assert_eq!(values(&client.call(12, &request))[0], value);
        broker.log_until("it did not take its reply");
        until("fetches are whole again", || (values(&client.call(12, &request)).len() == 70).then_some(()));
    });
}

#[test]
fn huge_replies_that_nobody_reads_are_dropped() {
    let keys = vec![text(&"k".repeat(30_000)); 400];
    let frame = Client::frame(4, &FindCoordinatorRequest::default().with_coordinator_keys(keys));
    endure(&[], |broker| {
        let mut deaf = broker.clients(20);
        deaf.iter_mut().for_each(|client| client.stream.write_all(&frame).unwrap());
        deaf.iter().for_each(|client| assert_eq!(client.stream.peek(&mut [0]).unwrap(), 1));
        broker.log_until("it did not take its reply");
    });
}

#[test]
fn short_requests_for_huge_replies_take_turns() {
    let group =
        |n| DescribeConfigsResource::default().with_resource_type(32).with_resource_name(text(&format!("g{n}")));
    let resources = (0..8000).map(|n| group(n).with_configuration_keys(None)).collect();
    let request = DescribeConfigsRequest::default().with_resources(resources).with_include_documentation(true);
    let frame = Client::frame(4, &request.with_include_synonyms(true));
    endure(&[], |broker| {
        at_once(broker, 4, |_, mut client| {
            client.stream.write_all(&frame).unwrap();
            assert_eq!(client.stream.peek(&mut [0]).unwrap(), 1);
        });
    });
}

#[test]
fn a_flood_of_refused_connections_does_not_flood_the_log() {
    let dir = tempfile::tempdir().unwrap();
    let broker = Process::start(dir.path(), &["max.connections=0"]);
    (0..500).for_each(|_| broker.client().expect_closed());
    broker.signal(Signal::TERM);
    let log = broker.log_until("stopped");
    assert!(log.contains("many connections are refused") && log.lines().count() < 100, "{log}");
}
