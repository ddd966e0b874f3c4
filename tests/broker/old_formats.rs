//! A test that the broker opens a data directory of every format, and finds everything in it.
//!
//! `formats/N` is what `write_data_directory` left when N was the current format. Those directories never change. Only a
//! broker with object storage writes format 2, so `backup::old_formats` tests that one.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;
use kafka_protocol::messages::*;
use rustix::process::Signal;

use crate::support::acls::{ALLOW, ANONYMOUS_IS_SUPER_USER, ANY, AUTHORIZER, READ, TOPIC, acl};
use crate::support::*;

/// With these settings nothing expires, however old the files are.
pub const OVERRIDES: [&str; 4] =
    [AUTHORIZER, ANONYMOUS_IS_SUPER_USER, "log.retention.ms=-1", "offsets.retention.minutes=2147483647"];

/// Stores every kind of state in `dir/data`. The directory is left as a power cut would leave it: with a checkpoint,
/// and with a record that only the redo log has.
fn write_data_directory(dir: &Path) {
    let broker = BrokerProcess::start(dir, &OVERRIDES);
    let mut client = broker.client();
    write_topics_and_transactions(&mut client);

    client.commit_offset("g", 2);
    client.set_config(ConfigResource::group(SHARE_GROUP), "share.auto.offset.reset", "earliest");
    let mut share_consumer = ShareConsumer::join(broker.client(), "first");
    share_consumer.acquire();
    share_consumer.acknowledge(&[(2, ACCEPT)]);

    client.set_config(ConfigResource::CLUSTER, "max.connections", "1234");
    write_security_metadata(&mut client);
    assert!(broker.stop_with(Signal::TERM).success());

    // Restoring the segment takes back the unsynced append, as a power cut would.
    let segment = dir.join("data/t-0").join(FIRST_SEGMENT);
    let broker = BrokerProcess::start(dir, &OVERRIDES);
    let synced_content = fs::read(&segment).unwrap();
    broker.client().append("t", &["redone"]);
    broker.stop_with(Signal::KILL);
    fs::write(segment, synced_content).unwrap();

    // This file only holds disk space, so it is not worth keeping in the repository.
    fs::remove_file(dir.join("data/reserve")).unwrap();
}

fn write_topics_and_transactions(client: &mut Client) {
    client.create_topic("t", 2, &[("max.message.bytes", "12345")]);
    client.append("t", &["deleted"]);
    client.append("t", &["a", "b", "c"]);
    assert_eq!(client.delete_records("t", 1), NONE);

    client.create_topic("gone", 1, &[]);
    client.delete_topic("gone");

    let mut producer = TransactionalProducer::init(client, TxnVersion::V2, 60_000);
    producer.produce(client, 1, "aborted").unwrap();
    assert_eq!(producer.abort(client), NONE);
    producer.produce(client, 1, "committed").unwrap();
    assert_eq!(producer.commit(client), NONE);
}

fn write_security_metadata(client: &mut Client) {
    client.create_acls([acl(ALLOW, READ, TOPIC, "t")]);
    client.set_quota("user", Some("app"), "producer_byte_rate", 1000.0);

    let credential = ScramCredentialUpsertion::default()
        .with_name(text("app"))
        .with_mechanism(SCRAM_SHA_256)
        .with_iterations(4096)
        .with_salt(vec![1; 16].into())
        .with_salted_password(vec![2; 32].into());
    let response = client.call(0, &AlterUserScramCredentialsRequest::default().with_upsertions(vec![credential]));
    assert_eq!(response.results[0].error_code, NONE);
}

/// Starts a broker in `dir`, and checks that it has everything that `write_data_directory` stored.
fn assert_nothing_is_lost(dir: &Path) {
    let broker = BrokerProcess::start(dir, &OVERRIDES);
    assert_has_everything(broker.addresses[0]);
}

/// Checks that the broker at this address has everything that `write_data_directory` stored.
pub fn assert_has_everything(address: SocketAddr) {
    let mut client = Client::connect(address);
    assert_eq!(client.start_and_end_offsets("t"), (1, 5));
    assert_eq!(client.consume("t"), ["a", "b", "c", "redone"]);
    assert_eq!(client.read_committed(1), ["committed"]);
    assert!(client.metadata().topics.iter().all(|topic| topic.name != Some(text("gone"))));

    let topic_config = client.describe_config(ConfigResource::topic("t"), "max.message.bytes");
    assert_eq!(topic_config, "12345 from DYNAMIC_TOPIC_CONFIG");
    let cluster_config = client.describe_config(ConfigResource::CLUSTER, "max.connections");
    assert_eq!(cluster_config, "1234 from DYNAMIC_DEFAULT_BROKER_CONFIG");

    assert_eq!(client.committed_offset("g"), Some(2));
    assert!(client.init_producer_id() > 0);
    assert_eq!(ShareConsumer::join(Client::connect(address), "second").acquire_offsets(), [1, 3, 4]);
    assert_has_security_metadata(&mut client);
}

fn assert_has_security_metadata(client: &mut Client) {
    let describe_all_acls = DescribeAclsRequest::default()
        .with_resource_type_filter(ANY)
        .with_pattern_type_filter(ANY)
        .with_resource_name_filter(None)
        .with_principal_filter(None)
        .with_host_filter(None)
        .with_operation(ANY)
        .with_permission_type(ANY);
    let resources = client.call(3, &describe_all_acls).resources;
    assert_eq!(&*resources[0].resource_name, "t");
    assert_eq!(resources[0].acls[0].operation, READ);

    let quotas = client.call(1, &DescribeClientQuotasRequest::default()).entries.unwrap();
    assert_eq!(quotas[0].values[0].value, 1000.0);

    let users = client.call(0, &DescribeUserScramCredentialsRequest::default().with_users(None)).results;
    assert_eq!(&*users[0].user, "app");
    assert_eq!(users[0].credential_infos[0].iterations, 4096);
}

/// Returns the path of the data directory that the repository keeps for a format version.
pub fn fixture_path(version: i64) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/broker/formats/{version}"))
}

#[test]
fn a_directory_of_each_format_opens_with_nothing_lost() {
    let new_dir = tempfile::tempdir().unwrap();
    write_data_directory(new_dir.path());
    let meta: toml::Table = fs::read_to_string(new_dir.path().join("data/meta.toml")).unwrap().parse().unwrap();
    let current_version = meta["format_version"].as_integer().unwrap();

    let current_fixture = fixture_path(current_version);
    if !current_fixture.exists() {
        let kept_dir = new_dir.keep();
        panic!("the format is new; commit {:?} as {current_fixture:?}", kept_dir.join("data"));
    }
    assert_nothing_is_lost(new_dir.path());

    for version in 1..=current_version {
        let old_dir = tempfile::tempdir().unwrap();
        copy_tree(&fixture_path(version), &old_dir.path().join("data"));
        assert_nothing_is_lost(old_dir.path());
    }
}
