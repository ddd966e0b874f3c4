//! librdkafka, through the rdkafka crate.

use rdkafka::admin::{AdminClient, AdminOptions, NewPartitions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::{Header, Headers, OwnedHeaders, OwnedMessage};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use crate::support::*;

pub fn client_config(broker: &Embedded, settings: &[(&str, &str)]) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", broker.address().to_string());
    config.extend(settings.iter().map(|(name, value)| (name.to_string(), value.to_string())));
    config
}

fn consumer(broker: &Embedded, topic: &str) -> BaseConsumer {
    let settings = [("group.id", "g"), ("enable.auto.commit", "false"), ("check.crcs", "true")];
    let (consumer, mut wanted): (BaseConsumer, _) =
        (client_config(broker, &settings).create().unwrap(), TopicPartitionList::new());
    wanted.add_partition_offset(topic, 0, Offset::Beginning).unwrap();
    consumer.assign(&wanted).unwrap();
    consumer
}

pub fn next(consumer: &BaseConsumer) -> OwnedMessage {
    consumer.poll(PATIENCE).expect("a record").unwrap().detach()
}

#[test]
fn an_idempotent_producers_records_come_back_in_order_under_every_codec() {
    let broker = Embedded::start(&[]);
    for (id, codec) in (0..).zip(["none", "gzip", "snappy", "lz4", "zstd"]) {
        let settings = [("compression.codec", codec), ("enable.idempotence", "true"), ("batch.num.messages", "100")];
        let producer: BaseProducer = client_config(&broker, &settings).create().unwrap();
        let value = |n: i64| format!("record {n} ").repeat(20);
        (0..1000).for_each(|n| producer.send(BaseRecord::<(), _>::to(codec).payload(&value(n))).unwrap());
        producer.flush(PATIENCE).unwrap();

        let consumer = consumer(&broker, codec);
        for n in 0..1000 {
            let record = next(&consumer);
            assert_eq!((record.offset(), record.payload()), (n, Some(value(n).as_bytes())));
        }
        let stored = std::fs::read(broker.path(&format!("{codec}-0/{:020}.log", 0))).unwrap();
        assert_eq!(stored[22] & 7, id, "the codec of the first stored batch");
    }
}

#[test]
fn keys_headers_nulls_and_times_survive_and_a_time_finds_its_record() {
    let broker = Embedded::start(&[]);
    let producer: BaseProducer = client_config(&broker, &[("compression.codec", "lz4")]).create().unwrap();
    let headers = OwnedHeaders::new().insert(Header { key: "h", value: None::<&str> });
    producer.send(BaseRecord::<str, str>::to("t").key("k").headers(headers).timestamp(1000)).unwrap();
    producer.send(BaseRecord::<str, str>::to("t").payload("").timestamp(2000)).unwrap();
    producer.flush(PATIENCE).unwrap();

    let consumer = consumer(&broker, "t");
    let (first, second) = (next(&consumer), next(&consumer));
    assert_eq!((first.key(), first.payload(), first.timestamp().to_millis()), (Some(&b"k"[..]), None, Some(1000)));
    assert_eq!(first.headers().map(|headers| (headers.get(0).key, headers.get(0).value)), Some(("h", None)));
    assert_eq!((second.key(), second.payload()), (None, Some(&b""[..])));
    let found = consumer.offsets_for_timestamp(1001, PATIENCE).unwrap();
    assert_eq!(found.elements()[0].offset(), Offset::Offset(1));
}

#[tokio::test]
async fn the_admin_client_creates_grows_and_deletes_a_topic() {
    let broker = Embedded::start(&[]);
    let (admin, options): (AdminClient<DefaultClientContext>, _) =
        (client_config(&broker, &[]).create().unwrap(), AdminOptions::new());
    let partitions = || {
        let metadata = admin.inner().fetch_metadata(None, PATIENCE).unwrap();
        Vec::from_iter(metadata.topics().iter().map(|topic| topic.partitions().len()))
    };
    admin.create_topics([&NewTopic::new("t", 2, TopicReplication::Fixed(1))], &options).await.unwrap();
    assert_eq!(partitions(), [2]);
    admin.create_partitions([&NewPartitions::new("t", 5)], &options).await.unwrap();
    assert_eq!(partitions(), [5]);
    admin.delete_topics(&["t"], &options).await.unwrap();
    assert!(partitions().is_empty());
}
