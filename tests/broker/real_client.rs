//! Tests with librdkafka's producer, consumer and admin client, through the rdkafka crate.

use std::fs;

use rdkafka::admin::{AdminClient, AdminOptions, NewPartitions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::{Header, Headers, OwnedHeaders, OwnedMessage};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{Message, Offset, TopicPartitionList};

use crate::support::*;

/// Returns a consumer that is assigned partition 0 of `topic`, from its beginning.
fn assigned_consumer(broker: &EmbeddedBroker, topic: &str) -> BaseConsumer {
    let settings = [("group.id", "g"), ("enable.auto.commit", "false"), ("check.crcs", "true")];
    let consumer: BaseConsumer = broker.librdkafka_config(&settings).create().unwrap();
    let mut assignment = TopicPartitionList::new();
    assignment.add_partition_offset(topic, 0, Offset::Beginning).unwrap();
    consumer.assign(&assignment).unwrap();
    consumer
}

fn next_record(consumer: &BaseConsumer) -> OwnedMessage {
    consumer.poll(TIMEOUT).expect("a record").unwrap().detach()
}

/// Returns the codec id of the first batch that partition 0 of `topic` has on disk.
fn stored_codec_id(broker: &EmbeddedBroker, topic: &str) -> u8 {
    const ATTRIBUTES_LOW_BYTE: usize = 22;
    const CODEC_MASK: u8 = 0b111;

    let segment = fs::read(broker.path(&format!("{topic}-0/{FIRST_SEGMENT}"))).unwrap();
    segment[ATTRIBUTES_LOW_BYTE] & CODEC_MASK
}

#[test]
fn an_idempotent_producers_records_come_back_in_order_under_every_codec() {
    let broker = EmbeddedBroker::start(&[]);
    let value_at = |offset: i64| format!("record {offset} ").repeat(20);
    for (codec_id, codec) in (0..).zip(["none", "gzip", "snappy", "lz4", "zstd"]) {
        let topic = codec;
        let settings = [("compression.codec", codec), ("enable.idempotence", "true"), ("batch.num.messages", "100")];
        let producer: BaseProducer = broker.librdkafka_config(&settings).create().unwrap();
        for offset in 0..1000 {
            producer.send(BaseRecord::<(), _>::to(topic).payload(&value_at(offset))).unwrap();
        }
        producer.flush(TIMEOUT).unwrap();

        let consumer = assigned_consumer(&broker, topic);
        for offset in 0..1000 {
            let record = next_record(&consumer);
            assert_eq!(record.offset(), offset);
            assert_eq!(record.payload(), Some(value_at(offset).as_bytes()));
        }
        assert_eq!(stored_codec_id(&broker, topic), codec_id);
    }
}

#[test]
fn keys_headers_nulls_and_timestamps_survive_and_a_timestamp_finds_its_record() {
    let broker = EmbeddedBroker::start(&[]);
    let producer: BaseProducer = broker.librdkafka_config(&[("compression.codec", "lz4")]).create().unwrap();
    let headers = OwnedHeaders::new().insert(Header { key: "h", value: None::<&str> });
    producer.send(BaseRecord::<str, str>::to("t").key("k").headers(headers).timestamp(1000)).unwrap();
    producer.send(BaseRecord::<str, str>::to("t").payload("").timestamp(2000)).unwrap();
    producer.flush(TIMEOUT).unwrap();

    let consumer = assigned_consumer(&broker, "t");
    let first = next_record(&consumer);
    assert_eq!(first.key(), Some(&b"k"[..]));
    assert_eq!(first.payload(), None);
    assert_eq!(first.timestamp().to_millis(), Some(1000));
    let header = first.headers().unwrap().get(0);
    assert_eq!(header.key, "h");
    assert_eq!(header.value, None);

    let second = next_record(&consumer);
    assert_eq!(second.key(), None);
    assert_eq!(second.payload(), Some(&b""[..]));

    let offsets = consumer.offsets_for_timestamp(1001, TIMEOUT).unwrap();
    assert_eq!(offsets.elements()[0].offset(), Offset::Offset(1));
}

#[tokio::test]
async fn the_admin_client_creates_grows_and_deletes_a_topic() {
    let broker = EmbeddedBroker::start(&[]);
    let admin: AdminClient<DefaultClientContext> = broker.librdkafka_config(&[]).create().unwrap();
    let options = AdminOptions::new();
    let partition_counts = || {
        let metadata = admin.inner().fetch_metadata(None, TIMEOUT).unwrap();
        Vec::from_iter(metadata.topics().iter().map(|topic| topic.partitions().len()))
    };

    admin.create_topics([&NewTopic::new("t", 2, TopicReplication::Fixed(1))], &options).await.unwrap();
    assert_eq!(partition_counts(), [2]);
    admin.create_partitions([&NewPartitions::new("t", 5)], &options).await.unwrap();
    assert_eq!(partition_counts(), [5]);
    admin.delete_topics(&["t"], &options).await.unwrap();
    assert!(partition_counts().is_empty());
}
