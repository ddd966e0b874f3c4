//! Tests of batches that are small as they are sent, and huge once they are decompressed.

use std::io::Write;
use std::sync::LazyLock;

use bytes::Bytes;
use rustix::process::Signal;
use serde_json::json;
use tempfile::TempDir;

use crate::support::*;

const LARGE_VALUE_BYTES: usize = 70 << 20;
/// Snappy compresses by 21 to 1 at best, so only its batch needs more than the default.
const SNAPPY_MESSAGE_BYTES: &str = "message.max.bytes=4000000";
const KEEP_FOR_EVER: &str = "log.retention.ms=-1";

/// Three records, of which the second is large. The third has the key of the first.
static LARGE_BATCH: LazyLock<Bytes> = LazyLock::new(|| {
    let large_value = "x".repeat(LARGE_VALUE_BYTES);
    timed_batch(&[("a", "old", 10), ("b", &large_value, 20), ("a", "new", 30)])
});
static LARGE_ZSTD_BATCH: LazyLock<Bytes> = LazyLock::new(|| compress_batch(&LARGE_BATCH, Codec::Zstd));

fn start_broker(overrides: &[&str]) -> (TempDir, BrokerProcess) {
    let dir = tempfile::tempdir().unwrap();
    let broker = BrokerProcess::start(dir.path(), &[overrides, &[KEEP_FOR_EVER]].concat());
    (dir, broker)
}

/// Checks that the broker has never held the large record.
#[cfg(target_os = "linux")]
fn assert_stayed_small(broker: &BrokerProcess) {
    broker.assert_peak_memory_below_mib(48);
}

/// Returns the offset, the timestamp and the value's size of each record in the first batch of `t`.
fn first_zstd_batch(client: &mut Client) -> Vec<(i64, i64, usize)> {
    let mut response = client.call(12, &Client::fetch_request("t", 0..1, 0));
    let records = zstd_records(response.responses[0].partitions[0].records.take().unwrap());
    records.into_iter().map(|record| (record.offset, record.timestamp, record.value.unwrap().len())).collect()
}

#[test]
fn a_well_compressed_batch_is_accepted_under_every_codec() {
    let (_dir, broker) = start_broker(&[SNAPPY_MESSAGE_BYTES]);
    for codec in [Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd] {
        let topic = format!("{codec:?}");
        broker.client().create_topic(&topic, 1, &[]);
        assert_eq!(broker.client().produce(&topic, 0, compress_batch(&LARGE_BATCH, codec)), Ok(0), "{codec:?}");
    }
    #[cfg(target_os = "linux")]
    assert_stayed_small(&broker);
}

#[test]
fn searches_by_time_fill_one_large_window_at_a_time() {
    const HEADER_BYTES: usize = 61;
    const WINDOW_LOG_OF_64_MIB: u32 = 26;

    let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
    encoder.window_log(WINDOW_LOG_OF_64_MIB).unwrap();
    encoder.write_all(&LARGE_BATCH[HEADER_BYTES..]).unwrap();
    let sent = with_payload(&LARGE_BATCH, Codec::Zstd, &encoder.finish().unwrap());

    let (_dir, broker) = start_broker(&[]);
    broker.client().create_topic("t", 1, &[]);
    assert_eq!(broker.client().produce("t", 0, sent), Ok(0));
    std::thread::scope(|scope| {
        for _ in 0..8 {
            let mut client = broker.client();
            scope.spawn(move || assert_eq!(client.list_offset("t", 21).offset, 2));
        }
    });
    #[cfg(target_os = "linux")]
    broker.assert_peak_memory_below_mib(112);
}

#[test]
fn a_well_compressed_batch_is_recompressed_if_the_result_fits() {
    let (_dir, broker) = start_broker(&[]);
    let mut client = broker.client();
    let sent = compress_batch(&LARGE_BATCH, Codec::Gzip);

    client.create_topic("t", 1, &[("compression.type", "zstd")]);
    assert_eq!(client.produce("t", 0, sent.clone()), Ok(0));
    assert_eq!(first_zstd_batch(&mut client), [(0, 10, 3), (1, 20, LARGE_VALUE_BYTES), (2, 30, 3)]);

    client.create_topic("plain", 1, &[("compression.type", "uncompressed")]);
    assert_eq!(client.produce("plain", 0, sent), Err(MESSAGE_TOO_LARGE));
    broker.read_log_until("in the topic's compression.type, the record batch is larger than max.message.bytes");
    #[cfg(target_os = "linux")]
    assert_stayed_small(&broker);
}

#[test]
fn a_well_compressed_batch_is_compacted_verified_and_exported() {
    let (dir, broker) = start_broker(&["log.cleaner.backoff.ms=5"]);
    let mut client = broker.client();
    client.create_topic("t", 1, &[("cleanup.policy", "compact"), ("max.compaction.lag.ms", "1")]);
    assert_eq!(client.produce("t", 0, LARGE_ZSTD_BATCH.clone()), Ok(0));

    wait_until("the first record is compacted away", || client.list_offset("t", 0).offset == 1);
    assert_eq!(first_zstd_batch(&mut client), [(1, 20, LARGE_VALUE_BYTES), (2, 30, 3)]);
    #[cfg(target_os = "linux")]
    assert_stayed_small(&broker);

    assert!(broker.stop_with(Signal::TERM).success());
    for arguments in [&["verify"][..], &["export", "--to", "out"]] {
        let output = kbroker_command(dir.path(), &[]).args(arguments).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }
}

#[test]
fn a_well_compressed_batch_is_mirrored_and_shown_in_the_console() {
    let source = EmbeddedBroker::start(&[("cluster.id", "source")]);
    source.client().create_topic("t", 1, &[("retention.ms", "-1")]);
    assert_eq!(source.client().produce("t", 0, LARGE_ZSTD_BATCH.clone()), Ok(0));

    // The mirror's own limit is for producers, and does not apply to what the source has accepted.
    let address = source.address().to_string();
    let settings = [HTTP_LISTENER, ("mirror.bootstrap.servers", &address), ("max.decompressed.batch.bytes", "1000")];
    let mirror = EmbeddedBroker::start(&settings);
    wait_until("the mirror has the batch", || mirror.client().list_offset("t", 21).offset == 2);

    let rows = mirror.http().json("/api/records?topic=t&offset=0")["rows"].take();
    assert_eq!(rows[1]["value"], json!({ "text": "x".repeat(4096), "size": LARGE_VALUE_BYTES, "isCut": true }));
    assert_eq!(rows[2]["value"]["text"], "new");
}

#[test]
fn the_limits_on_a_batch_and_on_a_record_refuse_what_exceeds_them() {
    const INVALID_RECORD: i16 = 87;

    let (_dir, broker) = start_broker(&["max.decompressed.batch.bytes=20000000"]);
    let mut client = broker.client();
    client.create_topic("t", 1, &[("max.decompressed.message.bytes", "3000000")]);
    let with_value = |bytes| compress_batch(&timed_batch(&[("a", &"x".repeat(bytes), 10)]), Codec::Zstd);

    assert_eq!(client.produce("t", 0, LARGE_ZSTD_BATCH.clone()), Err(MESSAGE_TOO_LARGE));
    broker.read_log_until("more than max.decompressed.batch.bytes, which is 20000000");
    assert_eq!(client.produce("t", 0, with_value(3_000_000)), Err(INVALID_RECORD));
    broker.read_log_until("more than max.decompressed.message.bytes");
    assert_eq!(client.produce("t", 0, with_value(2_999_900)), Ok(0));
}

#[test]
fn a_fetch_gets_past_a_large_batch_that_has_lost_its_last_record() {
    let (_dir, broker) = start_broker(&["log.cleaner.backoff.ms=5"]);
    let mut client = broker.client();

    // The first size takes ordinary work to decompress, and the second makes a large batch.
    for value_bytes in [3 << 20, 20 << 20] {
        let topic = value_bytes.to_string();
        client.create_topic(&topic, 1, &[("cleanup.policy", "compact"), ("max.compaction.lag.ms", "1")]);
        let large_value = "x".repeat(value_bytes);
        let sent = timed_batch(&[("a", "old", 10), ("b", &large_value, 20), ("c", "kept", 30), ("d", "old", 40)]);
        assert_eq!(client.produce(&topic, 0, compress_batch(&sent, Codec::Zstd)), Ok(0));
        let newer = timed_batch(&[("a", "new", 50), ("d", "new", 60)]);
        assert_eq!(client.produce(&topic, 0, compress_batch(&newer, Codec::Zstd)), Ok(4));
        wait_until("offset 3 is compacted away", || client.list_offset(&topic, 40).offset == 4);

        let mut fetch_one_batch = |offset| {
            let mut response = client.call(12, &Client::fetch_request(&topic, 0..1, offset).with_max_bytes(1));
            let records = zstd_records(response.responses[0].partitions[0].records.take().unwrap());
            records.iter().map(|record| record.offset).collect::<Vec<_>>()
        };
        assert_eq!(fetch_one_batch(2), [1, 2]);
        assert_eq!(fetch_one_batch(3), [4, 5]);
    }
}
