//! Settings that change while the broker runs.

use kafka_protocol::messages::{ApiVersionsRequest, ConsumerGroupHeartbeatRequest, ListConfigResourcesRequest};

use crate::support::*;

const TOPIC: Resource = (2, "t");
const CLUSTER: Resource = (4, "");
const BROKER: Resource = (4, "0");
const LOGGERS: Resource = (8, "0");
const GROUP: Resource = (32, "g");

fn takes_1000_bytes(client: &mut Client, topic: &str) -> bool {
    client.produce(topic, 0, batch(&[&"x".repeat(1000)], None)).inspect_err(|code| assert_eq!(*code, 10)).is_ok()
}

/// What a member that joins is told.
fn heartbeat_interval_ms(client: &mut Client, group: &str) -> i32 {
    let request = ConsumerGroupHeartbeatRequest::default()
        .with_group_id(text(group))
        .with_member_id(text("m"))
        .with_rebalance_timeout_ms(1000)
        .with_subscribed_topic_names(Some(vec![text("t")]))
        .with_topic_partitions(Some(Vec::new()));
    let response = client.call(1, &request);
    assert_eq!(response.error_code, 0);
    response.heartbeat_interval_ms
}

#[test]
fn a_new_default_reaches_old_and_new_topics_at_once_and_outlives_a_kill() {
    let (dir, given) = (tempfile::tempdir().unwrap(), ["message.max.bytes=5000"]);
    let broker = Process::start(dir.path(), &given);
    let mut client = broker.client();
    client.create("t", 1, &[]);
    client.create("own", 1, &[("max.message.bytes", "5000")]);
    client.set(CLUSTER, "message.max.bytes", "500");
    client.create("new", 1, &[]);
    assert_eq!(["t", "own", "new"].map(|topic| takes_1000_bytes(&mut client, topic)), [false, true, false]);
    client.set(BROKER, "message.max.bytes", "2000");
    assert!(takes_1000_bytes(&mut client, "t"));

    drop(broker);
    let broker = Process::start(dir.path(), &given);
    let mut client = broker.client();
    assert_eq!(client.setting(TOPIC, "max.message.bytes"), "2000 from broker");
    assert_eq!(client.setting(CLUSTER, "message.max.bytes"), "500 from cluster");
    client.unset(BROKER, "message.max.bytes");
    assert!(!takes_1000_bytes(&mut client, "t"));
    client.unset(CLUSTER, "message.max.bytes");
    assert_eq!(client.setting(TOPIC, "max.message.bytes"), "5000 from start");
}

#[test]
fn a_new_retention_applies_to_a_log_that_is_open() {
    let broker = Embedded::start(&[("log.retention.check.interval.ms", "10"), ("log.retention.hours", "1")]);
    let mut client = broker.client();
    client.create("t", 1, &[]);
    client.append("t", &["a"]);
    client.set(CLUSTER, "log.retention.ms", "1");
    until("the record expires", || (client.bounds("t") == (1, 1)).then_some(()));
}

#[test]
fn a_shorter_backoff_ends_the_cleaners_pause() {
    let broker = Embedded::start(&[("log.cleaner.backoff.ms", "3600000")]);
    let mut client = broker.client();
    let eager = [("cleanup.policy", "compact"), ("internal.segment.bytes", "100"), ("min.cleanable.dirty.ratio", "0")];
    client.create("t", 1, &eager);
    for record in ["k=1", "k=2", "last=3"] {
        client.append("t", &[record]);
    }
    client.set(BROKER, "log.cleaner.backoff.ms", "1");
    until("the first record is gone", || (client.fetch("t", 0).first().is_some_and(|it| it == "k=2")).then_some(()));
}

#[test]
fn limits_on_connections_bind_the_next_one() {
    let broker = Embedded::start(&[]);
    let mut admin = broker.client();
    for (name, value) in
        [("max.connections", "1"), ("max.connections.per.ip", "1"), ("max.connections.per.ip.overrides", "127.0.0.1:1")]
    {
        admin.set(BROKER, name, value);
        broker.client().expect_closed();
        admin.unset(BROKER, name);
        broker.client().call(3, &ApiVersionsRequest::default());
    }
}

#[test]
fn a_stored_value_that_no_longer_fits_does_not_stop_the_start() {
    let dir = tempfile::tempdir().unwrap();
    let broker = Process::start(dir.path(), &[]);
    broker.client().set(BROKER, "log.cleaner.min.compaction.lag.ms", "9");
    broker.client().set(BROKER, "message.max.bytes", "500");
    drop(broker);
    let broker = Process::start(dir.path(), &["log.cleaner.max.compaction.lag.ms=5"]);
    assert!(broker.start_log.contains("log.cleaner.min.compaction.lag.ms is left out"), "{}", broker.start_log);
    assert_eq!(broker.client().setting(BROKER, "log.cleaner.min.compaction.lag.ms"), "0 from default");
    assert_eq!(broker.client().setting(BROKER, "message.max.bytes"), "500 from broker");
}

#[test]
fn a_group_gets_its_own_heartbeat_interval_and_keeps_it() {
    let mut broker = Embedded::start(&[]);
    let intervals = |client: &mut Client| ["g", "other"].map(|group| heartbeat_interval_ms(client, group));
    let mut client = broker.client();
    assert_eq!(client.try_alter(GROUP, "consumer.heartbeat.interval.ms", Some("1")), 40);
    client.set(GROUP, "consumer.heartbeat.interval.ms", "7000");
    assert_eq!(intervals(&mut client), [7000, 5000]);

    broker.restart(|_| {});
    let mut client = broker.client();
    let request = ListConfigResourcesRequest::default().with_resource_types(vec![GROUP.0]);
    assert_eq!(&*client.call(1, &request).config_resources[0].resource_name, "g");
    assert_eq!(intervals(&mut client), [7000, 5000]);
    client.unset(GROUP, "consumer.heartbeat.interval.ms");
    assert_eq!((intervals(&mut client), client.call(1, &request).config_resources), ([5000, 5000], Vec::new()));
}

#[test]
fn no_record_is_lost_or_hidden_while_a_topics_durability_flips() {
    let mut broker = Embedded::start(&[]);
    let (mut admin, mut producer) = (broker.client(), broker.client());
    admin.create("t", 1, &[]);
    assert_eq!(admin.setting(TOPIC, "durability"), "fsync from default");
    let mut end = 0;
    std::thread::scope(|scope| {
        let flips = ["fsync", "page-cache"].into_iter().cycle().take(40);
        let flipping = scope.spawn(|| flips.for_each(|durability| admin.set(TOPIC, "durability", durability)));
        while !flipping.is_finished() {
            (0..4).for_each(|_| producer.send(12, &Client::produce_request("t", 0, batch(&["a"], None))));
            (end..end + 4).for_each(|offset| assert_eq!(producer.produced(), Ok(offset)));
            end += 4;
            assert_eq!(producer.bounds("t"), (0, end));
        }
    });
    broker.restart(|_| {});
    assert_eq!(broker.client().setting(TOPIC, "durability"), "page-cache from topic");
    assert_eq!(broker.client().bounds("t"), (0, end));
}

#[test]
fn a_modules_log_level_changes_what_the_program_prints() {
    let dir = tempfile::tempdir().unwrap();
    let broker = Process::start(dir.path(), &[]);
    let mut client = broker.client();
    client.set(LOGGERS, "root", "ERROR");
    client.set(LOGGERS, "kbroker.api", "TRACE");
    client.create("unheard", 1, &[]);
    assert_eq!(client.setting(LOGGERS, "kbroker.topics"), "ERROR from logger");
    client.unset(LOGGERS, "kbroker.api");
    client.set(LOGGERS, "kbroker", "INFO");
    client.cluster();
    client.create("heard", 1, &[]);
    let log = broker.log_until("created topic heard");
    assert!(log.contains("CreateTopics v7") && !log.contains("unheard") && !log.contains("Metadata v12"), "{log}");

    let refused = [("nobody", Some("INFO")), ("root", Some("LOUD")), ("root", None)];
    assert_eq!(refused.map(|(logger, level)| client.try_alter(LOGGERS, logger, level)), [40, 40, 42]);
}
