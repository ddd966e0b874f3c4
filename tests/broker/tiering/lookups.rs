//! Tests of the searches by time and of the console, in tiered segments.

use serde_json::Value;

use super::*;

const MAX_TIMESTAMP: i64 = -3;

/// Returns the offset and the timestamp of the answer.
fn look_up(client: &mut Client, timestamp: i64) -> (i64, i64) {
    let answer = client.list_offset("t", timestamp);
    assert_eq!(answer.error_code, NONE);
    (answer.offset, answer.timestamp)
}

#[test]
fn a_search_by_time_is_exact_inside_compressed_batches_whatever_is_deleted() {
    let broker = TieredBroker::start();
    let mut client = broker.create_topic(1, 150);
    let timestamps = [10, 90, 20, 30, 70, 70, 40, 15, 60, 50, 65, 55];
    for batch in timestamps.chunks(3) {
        let records: Vec<_> = batch.iter().map(|timestamp| ("k", "v", *timestamp)).collect();
        client.produce("t", 0, compress_batch(&timed_batch(&records), Codec::Zstd)).unwrap();
    }
    wait_until_remote(&mut client, 0, 9);

    for log_start_offset in 0..timestamps.len() {
        assert_eq!(client.delete_records("t", log_start_offset as i64), NONE);
        let first_from = |wanted: i64| {
            let mut records = (0..).zip(timestamps).skip(log_start_offset);
            records.find(|(_, timestamp)| *timestamp >= wanted).unwrap_or((-1, -1))
        };
        for wanted in (0..=95).step_by(5) {
            assert_eq!(look_up(&mut client, wanted), first_from(wanted), "{wanted} from offset {log_start_offset}");
        }
        let max_timestamp = *timestamps[log_start_offset..].iter().max().unwrap();
        assert_eq!(look_up(&mut client, MAX_TIMESTAMP), first_from(max_timestamp), "from offset {log_start_offset}");
    }
}

#[test]
fn a_share_group_starts_by_duration_at_a_tiered_record() {
    let broker = TieredBroker::start();
    let mut client = broker.create_topic(1, ONE_BATCH_SEGMENTS);
    client.produce("t", 0, timed_batch(&[("k", "old", 1000)])).unwrap();
    client.append("t", &["recent"]);
    client.append("t", &["local"]);
    wait_until_remote(&mut client, 0, 2);

    client.set_config(ConfigResource::group(SHARE_GROUP), "share.auto.offset.reset", "by_duration:PT1H");
    let mut consumer = ShareConsumer::join(broker.client(), "member");
    consumer.send_long_poll();
    assert_eq!(consumer.receive_deliveries(), [Delivery { offset: 1, count: 1 }]);
}

#[test]
fn the_console_pages_through_tiered_records_and_searches_them() {
    let broker = TieredBroker::start();
    let mut client = broker.create_topic(1, 3000);
    for offset in 0..120 {
        client.produce("t", 0, timed_batch(&[("k", &format!("value {offset}"), 1000 + offset)])).unwrap();
    }
    wait_until_remote(&mut client, 0, 100);
    let browse = |query: &str| broker.http().json(&format!("/api/records?topic=t&{query}"));
    let offsets = |page: &Value| -> Vec<i64> {
        page["rows"].as_array().unwrap().iter().map(|row| row["offset"].as_i64().unwrap()).collect()
    };

    assert_eq!(offsets(&browse("")), Vec::from_iter(70..120));
    let first_page = browse("time=1030");
    assert_eq!(offsets(&first_page), Vec::from_iter(30..80));
    let second_page = browse(&format!("cursor={}", first_page["cursor"].as_str().unwrap()));
    assert_eq!(offsets(&second_page), Vec::from_iter(80..120));
    assert_eq!(offsets(&browse("offset=0&search=value+11")), Vec::from_iter([11].into_iter().chain(110..120)));
}
