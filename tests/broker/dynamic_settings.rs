//! Tests of configs that change while the broker runs.

use kafka_protocol::messages::{ApiVersionsRequest, ConsumerGroupHeartbeatRequest, ListConfigResourcesRequest};

use crate::support::*;

const TOPIC: ConfigResource = ConfigResource::topic("t");
const GROUP: ConfigResource = ConfigResource::group("g");
const CLUSTER: ConfigResource = ConfigResource::CLUSTER;
const BROKER: ConfigResource = ConfigResource::BROKER;
const LOGGERS: ConfigResource = ConfigResource::LOGGERS;

/// Returns whether the topic accepts a value of 1000 bytes. The only error allowed is `MESSAGE_TOO_LARGE`.
fn accepts_1000_bytes(client: &mut Client, topic: &str) -> bool {
    let result = client.try_append(topic, &[&"x".repeat(1000)]);
    if let Err(code) = result {
        assert_eq!(code, MESSAGE_TOO_LARGE);
    }
    result.is_ok()
}

/// Joins a consumer group, and returns the heartbeat interval that the new member is given.
fn heartbeat_interval_ms(client: &mut Client, group: &str) -> i32 {
    let request = ConsumerGroupHeartbeatRequest::default()
        .with_group_id(text(group))
        .with_member_id(text("m"))
        .with_rebalance_timeout_ms(1000)
        .with_subscribed_topic_names(Some(vec![text("t")]))
        .with_topic_partitions(Some(Vec::new()));
    let response = client.call(1, &request);
    assert_eq!(response.error_code, NONE);
    response.heartbeat_interval_ms
}

#[test]
fn a_new_default_reaches_old_and_new_topics_at_once_and_survives_a_kill() {
    let dir = tempfile::tempdir().unwrap();
    let static_config = ["message.max.bytes=5000"];
    let broker = BrokerProcess::start(dir.path(), &static_config);
    let mut client = broker.client();
    client.create_topic("t", 1, &[]);
    client.create_topic("own", 1, &[("max.message.bytes", "5000")]);

    // The cluster default applies to every topic without a config of its own.
    client.set_config(CLUSTER, "message.max.bytes", "500");
    client.create_topic("new", 1, &[]);
    assert!(!accepts_1000_bytes(&mut client, "t"));
    assert!(accepts_1000_bytes(&mut client, "own"));
    assert!(!accepts_1000_bytes(&mut client, "new"));

    // The broker's config wins over the cluster default.
    client.set_config(BROKER, "message.max.bytes", "2000");
    assert!(accepts_1000_bytes(&mut client, "t"));

    broker.kill();
    let broker = BrokerProcess::start(dir.path(), &static_config);
    let mut client = broker.client();
    assert_eq!(client.describe_config(TOPIC, "max.message.bytes"), "2000 from DYNAMIC_BROKER_CONFIG");
    assert_eq!(client.describe_config(CLUSTER, "message.max.bytes"), "500 from DYNAMIC_DEFAULT_BROKER_CONFIG");

    // Deleting a config uncovers the next source.
    client.delete_config(BROKER, "message.max.bytes");
    assert!(!accepts_1000_bytes(&mut client, "t"));
    client.delete_config(CLUSTER, "message.max.bytes");
    assert_eq!(client.describe_config(TOPIC, "max.message.bytes"), "5000 from STATIC_BROKER_CONFIG");
}

#[test]
fn a_new_retention_applies_to_a_log_that_is_open() {
    let broker = EmbeddedBroker::start(&[("log.retention.check.interval.ms", "10"), ("log.retention.hours", "1")]);
    let mut client = broker.client();
    client.create_topic("t", 1, &[]);
    client.append("t", &["a"]);
    client.set_config(CLUSTER, "log.retention.ms", "1");
    wait_until("the record expires", || client.start_and_end_offsets("t") == (1, 1));
}

#[test]
fn a_shorter_backoff_ends_the_cleaners_pause() {
    let broker = EmbeddedBroker::start(&[("log.cleaner.backoff.ms", "3600000")]);
    let mut client = broker.client();
    let configs =
        [("cleanup.policy", "compact"), ("internal.segment.bytes", "100"), ("min.cleanable.dirty.ratio", "0")];
    client.create_topic("t", 1, &configs);
    for value in ["k=1", "k=2", "last=3"] {
        client.append("t", &[value]);
    }

    client.set_config(BROKER, "log.cleaner.backoff.ms", "1");
    wait_until("the first record is gone", || client.fetch("t", 0).first().is_some_and(|value| value == "k=2"));
}

#[test]
fn a_new_connection_limit_applies_to_the_next_connection() {
    let broker = EmbeddedBroker::start(&[]);
    let mut admin = broker.client();
    let limits = [
        ("max.connections", "1"),
        ("max.connections.per.ip", "1"),
        ("max.connections.per.ip.overrides", "127.0.0.1:1"),
    ];
    for (name, value) in limits {
        admin.set_config(BROKER, name, value);
        broker.client().expect_closed();
        admin.delete_config(BROKER, name);
        broker.client().call(3, &ApiVersionsRequest::default());
    }
}

#[test]
fn a_stored_config_that_has_become_invalid_does_not_stop_the_start() {
    let dir = tempfile::tempdir().unwrap();
    let broker = BrokerProcess::start(dir.path(), &[]);
    broker.client().set_config(BROKER, "log.cleaner.min.compaction.lag.ms", "9");
    broker.client().set_config(BROKER, "message.max.bytes", "500");
    broker.kill();

    // The stored minimum lag now exceeds the maximum. Only that config is ignored.
    let broker = BrokerProcess::start(dir.path(), &["log.cleaner.max.compaction.lag.ms=5"]);
    assert_contains(&broker.start_log, "log.cleaner.min.compaction.lag.ms is left out");
    assert_eq!(broker.client().describe_config(BROKER, "log.cleaner.min.compaction.lag.ms"), "0 from DEFAULT_CONFIG");
    assert_eq!(broker.client().describe_config(BROKER, "message.max.bytes"), "500 from DYNAMIC_BROKER_CONFIG");
}

#[test]
fn a_group_gets_its_own_heartbeat_interval_and_keeps_it() {
    const INTERVAL: &str = "consumer.heartbeat.interval.ms";

    let mut broker = EmbeddedBroker::start(&[]);
    let mut client = broker.client();
    assert_eq!(client.try_alter_configs(GROUP, &[(INTERVAL, Some("1"))]), INVALID_CONFIG);
    client.set_config(GROUP, INTERVAL, "7000");
    assert_eq!(heartbeat_interval_ms(&mut client, "g"), 7000);
    assert_eq!(heartbeat_interval_ms(&mut client, "other"), 5000);

    broker.restart();
    let mut client = broker.client();
    let list_groups = ListConfigResourcesRequest::default().with_resource_types(vec![ConfigResource::GROUP_TYPE]);
    assert_eq!(&*client.call(1, &list_groups).config_resources[0].resource_name, "g");
    assert_eq!(heartbeat_interval_ms(&mut client, "g"), 7000);
    assert_eq!(heartbeat_interval_ms(&mut client, "other"), 5000);

    client.delete_config(GROUP, INTERVAL);
    assert_eq!(heartbeat_interval_ms(&mut client, "g"), 5000);
    assert_eq!(heartbeat_interval_ms(&mut client, "other"), 5000);
    assert_eq!(client.call(1, &list_groups).config_resources, []);
}

#[test]
fn no_record_is_lost_or_hidden_while_a_topics_durability_changes() {
    const PIPELINED_REQUESTS: i64 = 4;

    let mut broker = EmbeddedBroker::start(&[]);
    let mut admin = broker.client();
    let mut producer = broker.client();
    admin.create_topic("t", 1, &[]);
    assert_eq!(admin.describe_config(TOPIC, "durability"), "fsync from DEFAULT_CONFIG");

    let mut end_offset = 0;
    std::thread::scope(|scope| {
        let admin_thread = scope.spawn(|| {
            for _ in 0..20 {
                admin.set_config(TOPIC, "durability", "fsync");
                admin.set_config(TOPIC, "durability", "page-cache");
            }
        });
        while !admin_thread.is_finished() {
            for _ in 0..PIPELINED_REQUESTS {
                producer.send(12, &Client::append_request("t", &["a"]));
            }
            for _ in 0..PIPELINED_REQUESTS {
                assert_eq!(producer.receive_produce(), Ok(end_offset));
                end_offset += 1;
            }
            assert_eq!(producer.start_and_end_offsets("t"), (0, end_offset));
        }
    });

    broker.restart();
    assert_eq!(broker.client().describe_config(TOPIC, "durability"), "page-cache from DYNAMIC_TOPIC_CONFIG");
    assert_eq!(broker.client().start_and_end_offsets("t"), (0, end_offset));
}

#[test]
fn a_loggers_level_changes_what_the_program_prints() {
    let dir = tempfile::tempdir().unwrap();
    let broker = BrokerProcess::start(dir.path(), &[]);
    let mut client = broker.client();

    // At first, requests are logged and new topics are not.
    client.set_config(LOGGERS, "root", "ERROR");
    client.set_config(LOGGERS, "kbroker.api", "TRACE");
    client.create_topic("unheard", 1, &[]);
    assert_eq!(client.describe_config(LOGGERS, "kbroker.topics"), "ERROR from DYNAMIC_BROKER_LOGGER_CONFIG");

    // Then new topics are logged and requests are not.
    client.delete_config(LOGGERS, "kbroker.api");
    client.set_config(LOGGERS, "kbroker", "INFO");
    client.metadata();
    client.create_topic("heard", 1, &[]);

    let log = broker.read_log_until("created topic heard");
    assert_contains(&log, "CreateTopics v7");
    assert_not_contains(&log, "unheard");
    assert_not_contains(&log, "Metadata v12");

    assert_eq!(client.try_alter_configs(LOGGERS, &[("nobody", Some("INFO"))]), INVALID_CONFIG);
    assert_eq!(client.try_alter_configs(LOGGERS, &[("root", Some("LOUD"))]), INVALID_CONFIG);
    assert_eq!(client.try_alter_configs(LOGGERS, &[("root", None)]), INVALID_REQUEST);
}

#[test]
fn the_transaction_coordinator_logs_under_its_own_logger() {
    let dir = tempfile::tempdir().unwrap();
    let broker = BrokerProcess::start(dir.path(), &["transaction.abort.timed.out.transaction.cleanup.interval.ms=10"]);
    let mut client = broker.client();
    client.create_topic("t", 1, &[]);
    client.set_config(LOGGERS, "root", "OFF");
    client.set_config(LOGGERS, "kbroker.transactions", "WARN");

    let mut producer = TransactionalProducer::init(&mut client, TxnVersion::V2, 1);
    producer.produce(&mut client, 0, "never committed").unwrap();

    assert_contains(&broker.read_log_until("has run out of time"), "aborting the transaction of");
}
