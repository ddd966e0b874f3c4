//! Tests of a mirror whose source answers in unusual ways, or has changed while the mirror was away.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use bytes::{BufMut, Bytes};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::{ApiKey, FetchResponse, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion};

use crate::support::*;

const BOOTSTRAP_SERVERS: &str = "mirror.bootstrap.servers";

type FetchEdit = Arc<dyn Fn(&mut PartitionData) + Send + Sync>;

/// A source with the topic `t`, which a mirror reaches through a proxy that edits the fetch responses.
struct ProxiedSource {
    broker: EmbeddedBroker,
    proxy_address: SocketAddr,
}

impl ProxiedSource {
    fn start(edit: impl Fn(&mut PartitionData) + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy_address = listener.local_addr().unwrap();
        let broker = EmbeddedBroker::start(&[("advertised.listeners", &format!("PLAINTEXT://{proxy_address}"))]);
        broker.client().create_topic("t", 1, &[("retention.ms", "-1")]);

        let source_address = broker.address();
        let edit: FetchEdit = Arc::new(edit);
        thread::spawn(move || {
            for mirror in listener.incoming().flatten() {
                let edit = edit.clone();
                thread::spawn(move || relay(mirror, source_address, &edit));
            }
        });
        Self { broker, proxy_address }
    }
}

/// Passes requests and responses on until one side closes its connection.
fn relay(mut mirror: TcpStream, source_address: SocketAddr, edit: &FetchEdit) -> io::Result<()> {
    let mut source = TcpStream::connect(source_address)?;
    loop {
        let request = read_frame(&mut mirror)?;
        source.write_all(&length_prefixed(&request))?;
        let mut response = read_frame(&mut source)?;

        let api_key = i16::from_be_bytes([request[0], request[1]]);
        if api_key == ApiKey::Fetch as i16 {
            response = edit_fetch_response(response.into(), i16::from_be_bytes([request[2], request[3]]), edit);
        }
        mirror.write_all(&length_prefixed(&response))?;
    }
}

fn read_frame(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut size = [0; 4];
    stream.read_exact(&mut size)?;
    let mut frame = vec![0; u32::from_be_bytes(size) as usize];
    stream.read_exact(&mut frame)?;
    Ok(frame)
}

fn edit_fetch_response(mut frame: Bytes, version: i16, edit: &FetchEdit) -> Vec<u8> {
    let header_version = FetchResponse::header_version(version);
    let header = ResponseHeader::decode(&mut frame, header_version).unwrap();
    let mut response = FetchResponse::decode(&mut frame, version).unwrap();
    for partition in response.responses.iter_mut().flat_map(|topic| &mut topic.partitions) {
        edit(partition);
    }

    let mut edited = Vec::new();
    header.encode(&mut edited, header_version).unwrap();
    response.encode(&mut edited, version).unwrap();
    edited
}

/// Returns the base offset of the partition's first batch, if it has one.
fn first_offset(partition: &PartitionData) -> Option<i64> {
    Some(i64::from_be_bytes(*partition.records.as_ref()?.first_chunk()?))
}

fn start_mirror(source_address: SocketAddr) -> EmbeddedBroker {
    let address = source_address.to_string();
    EmbeddedBroker::start(&[HTTP_LISTENER, (BOOTSTRAP_SERVERS, &address), ("mirror.refresh.interval.ms", "20")])
}

#[track_caller]
fn wait_for_offsets(mirror: &EmbeddedBroker, start: i64, end: i64) {
    wait_until("the mirror has copied the offsets", || mirror.client().start_and_end_offsets("t") == (start, end));
}

#[test]
fn a_start_inside_a_batch_is_copied_although_the_first_responses_have_no_room_for_the_batch() {
    let responses = AtomicUsize::new(0);
    let source = ProxiedSource::start(move |partition| {
        if first_offset(partition).is_some() && responses.fetch_add(1, Ordering::Relaxed) < 3 {
            partition.records = Some(Bytes::new());
        }
    });
    let mut client = source.broker.client();
    client.append("t", &["purged", "purged"]);
    client.append("t", &["purged", "a"]);
    client.append("t", &["b"]);
    client.delete_records("t", 3);

    let mirror = start_mirror(source.proxy_address);
    wait_for_offsets(&mirror, 3, 5);
    assert_eq!(mirror.client().consume("t"), client.consume("t"));
}

#[test]
fn a_batch_past_the_high_watermark_waits_for_a_later_response_and_is_no_error() {
    let is_lowered = Arc::new(AtomicBool::new(true));
    let responses = Arc::new(AtomicUsize::new(0));
    let source = ProxiedSource::start({
        let is_lowered = is_lowered.clone();
        let responses = responses.clone();
        move |partition| {
            if is_lowered.load(Ordering::Relaxed) {
                partition.high_watermark = 1;
                responses.fetch_add(1, Ordering::Relaxed);
            }
        }
    });
    source.broker.client().append("t", &["a"]);
    source.broker.client().append("t", &["b"]);

    // A partition with an error is fetched only twice a second, so it would not get this far in time.
    let mirror = start_mirror(source.proxy_address);
    wait_until("the batch was sent many times", || responses.load(Ordering::Relaxed) > 100);
    wait_for_offsets(&mirror, 0, 1);
    assert_not_contains(&mirror.http().json("/api/overview")["mirror"].to_string(), "past the source's");

    is_lowered.store(false, Ordering::Relaxed);
    wait_for_offsets(&mirror, 0, 2);
}

/// Returns a message of format 0 that has no key.
fn format_0_message(offset: i64, value: &str) -> Vec<u8> {
    let mut body = vec![0, 0];
    body.put_i32(-1);
    body.put_slice(&length_prefixed(value.as_bytes()));
    let mut crc = flate2::Crc::new();
    crc.update(&body);
    [&offset.to_be_bytes()[..], &length_prefixed(&[&crc.sum().to_be_bytes()[..], &body].concat())].concat()
}

#[test]
fn old_messages_before_and_between_batches_are_converted() {
    let source = ProxiedSource::start(|partition| {
        let at_offset = |offset: i64, value: &str| {
            let mut bytes = batch(&[value], None).to_vec();
            bytes[..8].copy_from_slice(&offset.to_be_bytes());
            bytes
        };
        let log = [format_0_message(0, "a"), format_0_message(1, "b"), at_offset(2, "c"), format_0_message(3, "d")];
        if let Some(offset) = first_offset(partition) {
            partition.records = Some(log[offset as usize..].concat().into());
        }
    });
    for _ in 0..4 {
        source.broker.client().append("t", &["replaced"]);
    }

    let mut mirror = start_mirror(source.proxy_address);
    wait_for_offsets(&mirror, 0, 4);
    mirror.restart();
    assert_eq!(mirror.client().consume("t"), ["a", "b", "c", "d"]);
}

#[test]
fn a_fetcher_that_waits_for_a_silent_source_is_replaced_when_its_partitions_change() {
    // The first response is held back for as long as the test holds the lock.
    let gate = Arc::new(Mutex::new(()));
    let has_held = Arc::new(AtomicBool::new(false));
    let _closed_gate = gate.lock().unwrap();
    let source = ProxiedSource::start({
        let gate = gate.clone();
        let has_held = has_held.clone();
        move |_| {
            if !has_held.swap(true, Ordering::Relaxed) {
                drop(gate.lock());
            }
        }
    });
    source.broker.client().append("t", &["a"]);
    let mirror = start_mirror(source.proxy_address);
    wait_until("a response is held back", || has_held.load(Ordering::Relaxed));

    // With five partitions, the fetcher of partition 0 gets a second one.
    assert_eq!(source.broker.client().try_create_partitions("t", 5), NONE);
    wait_for_offsets(&mirror, 0, 1);
}

/// Starts a source whose topic `t` is compacted at once, and keeps tombstones and markers for this long.
fn start_compacting_source(delete_retention_ms: &str) -> EmbeddedBroker {
    let source = EmbeddedBroker::start(&[("log.cleaner.backoff.ms", "10")]);
    let configs = [
        ("cleanup.policy", "compact"),
        ("delete.retention.ms", delete_retention_ms),
        ("internal.segment.bytes", "200"),
        ("min.cleanable.dirty.ratio", "0"),
    ];
    source.client().create_topic("t", 1, &configs);
    source
}

/// Returns whether the source's log still has a control record at this offset.
fn has_marker_at(client: &mut Client, offset: i64) -> bool {
    let mut response = client.call(12, &Client::fetch_request("t", 0..1, offset));
    let mut records = response.responses.remove(0).partitions.remove(0).records.unwrap();
    let batches = kafka_protocol::records::RecordBatchDecoder::decode_all(&mut records).unwrap();
    batches.iter().flat_map(|batch| &batch.records).any(|record| record.control && record.offset == offset)
}

#[test]
fn a_mirror_that_missed_an_abort_marker_copies_the_partition_afresh() {
    let source = start_compacting_source("1");
    let mut client = source.client();
    let mut producer = TransactionalProducer::init(&mut client, TxnVersion::V1, 600_000);
    producer.produce(&mut client, 0, "ann=aborted").unwrap();
    let mut mirror = start_mirror(source.address());
    wait_for_offsets(&mirror, 0, 1);
    mirror.client().commit_offset("only-on-the-mirror", 1);

    // Without the abort marker, the producer's next commit marker would seem to end the first transaction.
    mirror.restart_with(|_| {
        assert_eq!(producer.abort(&mut client), NONE);
        client.wait_for_markers();
        producer.produce(&mut client, 0, "bob=committed").unwrap();
        assert_eq!(producer.commit(&mut client), NONE);
        client.wait_for_markers();
        wait_until("compaction has removed the abort marker", || {
            client.append("t", &["filler=x"]);
            !has_marker_at(&mut client, 1)
        });
    });

    wait_for_offsets(&mirror, 0, client.high_watermark("t"));
    let values = mirror.client().consume("t");
    assert!(values.contains(&"bob=committed".to_owned()), "{values:?}");
    assert!(!values.contains(&"ann=aborted".to_owned()), "{values:?}");
    wait_until("the group's offset is back", || mirror.client().committed_offset("only-on-the-mirror") == Some(1));
}

#[test]
fn a_mirror_that_was_away_for_less_than_the_delete_retention_keeps_its_copy() {
    let source = start_compacting_source(&i64::MAX.to_string());
    let mut client = source.client();
    client.append("t", &["first=0"]);
    let mut mirror = start_mirror(source.address());
    wait_for_offsets(&mirror, 0, 1);

    mirror.restart_with(|_| {
        for number in 1..20 {
            client.append("t", &[&format!("k={number}")]);
        }
        wait_until("the source is compacted", || client.consume("t").len() <= 4);
    });
    wait_for_offsets(&mirror, 0, 20);
    assert_has_saved_no_records(&mirror);
}

#[track_caller]
fn assert_has_saved_no_records(mirror: &EmbeddedBroker) {
    let names = std::fs::read_dir(mirror.path("t-0")).unwrap().map(|entry| entry.unwrap().file_name());
    let saved: Vec<_> = names.filter(|name| name.to_string_lossy().ends_with(".damaged")).collect();
    assert!(saved.is_empty(), "{saved:?}");
}

#[test]
fn a_producer_whose_batches_the_mirror_missed_can_go_on_after_a_takeover() {
    let source = EmbeddedBroker::start(&[]);
    let mut client = source.client();
    client.create_topic("t", 1, &[]);
    let producer_id = client.init_producer_id();
    client.produce("t", 0, batch(&["copied"], Some((producer_id, 0)))).unwrap();
    let mut mirror = start_mirror(source.address());
    wait_for_offsets(&mirror, 0, 1);

    mirror.restart_with(|_| {
        client.produce("t", 0, batch(&["missed"], Some((producer_id, 1)))).unwrap();
        client.delete_records("t", 2);
    });
    wait_for_offsets(&mirror, 2, 2);
    assert_has_saved_no_records(&mirror);

    mirror.set_for_restart(BOOTSTRAP_SERVERS, "");
    mirror.restart();
    assert_eq!(mirror.client().produce("t", 0, batch(&["next"], Some((producer_id, 2)))), Ok(2));
}
