//! Compaction as clients see it, and changes to a topic's settings.

use std::path::Path;

use kafka_protocol::messages::IncrementalAlterConfigsRequest;
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};

use crate::support::*;

const TOPIC: i8 = 2;

/// Gives the error code.
fn set(client: &mut Client, kind: i8, name: &str, settings: &[(&str, &str)]) -> i16 {
    let setting =
        |(name, value): &(&str, &str)| AlterableConfig::default().with_name(text(name)).with_value(Some(text(value)));
    let resource = AlterConfigsResource::default().with_resource_type(kind).with_resource_name(text(name));
    let resources = vec![resource.with_configs(settings.iter().map(setting).collect())];
    client.call(1, &IncrementalAlterConfigsRequest::default().with_resources(resources)).responses[0].error_code
}

fn bytes_in(dir: &Path) -> u64 {
    dir.read_dir().unwrap().flatten().filter_map(|entry| entry.metadata().ok()).map(|file| file.len()).sum()
}

#[test]
fn a_quiet_topic_that_is_altered_to_compact_is_compacted_and_stays_so_after_a_restart() {
    let mut broker = Embedded::start(&[("log.cleaner.backoff.ms", "5")]);
    let mut client = broker.client();
    client.create("t", 1, &[]);
    for values in [&["a=1", "b=1"][..], &["keyless"], &["a=2"]] {
        client.append("t", values);
    }
    assert_eq!(set(&mut client, TOPIC, "t", &[("cleanup.policy", "compact"), ("max.compaction.lag.ms", "1")]), 0);
    until("the topic is compacted", || (client.fetch("t", 0) == ["b=1", "a=2"]).then_some(()));
    broker.restart(|_| {});
    let mut client = broker.client();
    client.append("t", &["b=2"]);
    until("it is compacted again", || (client.fetch("t", 0) == ["a=2", "b=2"]).then_some(()));
    assert_eq!(client.bounds("t"), (0, 5));
}

#[test]
fn the_metadata_log_stays_small_whatever_the_cleaner_and_topics_are_told() {
    let mut broker =
        Embedded::start(&[("log.cleaner.enable", "false"), ("log.cleaner.min.compaction.lag.ms", "86400000")]);
    let (mut client, long) = (broker.client(), format!("{:030000}", 1000));
    client.create("kept", 1, &[]);
    for round in 0..30 {
        let name = format!("gone-{round}");
        client.create(&name, 1, &[("retention.ms", &long)]);
        client.delete(&name);
        assert_eq!(set(&mut client, TOPIC, "kept", &[("max.message.bytes", &long)]), 0);
    }
    until("the metadata log has shrunk", || (bytes_in(&broker.path("metadata")) < 1200 << 10).then_some(()));
    broker.restart(|_| {});
    let mut client = broker.client();
    assert_eq!(client.cluster().topics.len(), 1);
    assert_eq!(client.produce("kept", 0, batch(&[&long], None)), Err(10));
}

#[test]
fn a_stop_does_not_wait_for_a_slow_compaction() {
    let mut broker = Embedded::start(&[("log.cleaner.backoff.ms", "5"), ("log.cleaner.io.max.bytes.per.second", "1")]);
    let (mut client, large) = (broker.client(), format!("a={:050000}", 0));
    client.create("t", 1, &[("cleanup.policy", "compact"), ("max.compaction.lag.ms", "1")]);
    let before = std::fs::read(broker.path("checkpoint")).unwrap();
    client.append("t", &[&large, &large]);
    until("compaction begins", || (std::fs::read(broker.path("checkpoint")).unwrap() != before).then_some(()));
    broker.restart(|_| {});
    assert_eq!(broker.client().fetch("t", 0).len(), 2);
}

#[test]
fn the_offsets_topic_stays_small_however_many_commits_are_made() {
    let mut broker = Embedded::start(&[("log.durability", "page-cache")]);
    let (mut client, group) = (broker.client(), "g".repeat(10_000));
    client.create("t", 1, &[]);
    (0..1000).for_each(|offset| crate::groups::commit(&mut client, &group, offset));
    until("the topic has shrunk", || (bytes_in(&broker.path("__consumer_offsets-0")) < 1200 << 10).then_some(()));
    broker.restart(|_| {});
    assert_eq!(crate::groups::committed(&mut broker.client(), &group), Some(999));
}
