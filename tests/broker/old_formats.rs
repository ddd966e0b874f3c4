//! A data directory of every format opens whole.
//!
//! `formats/N` is what `fill` left when N was the current format. Those directories are never written again.

use std::fs;
use std::path::{Path, PathBuf};

use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;
use kafka_protocol::messages::*;
use rustix::process::Signal;

use crate::acls::{ALLOW, AUTHORIZER, READ, SUPER_USER, TOPIC, acl, grant};
use crate::groups::{commit, committed};
use crate::quotas::set_quota;
use crate::shares::{ACCEPT, GROUP, Worker};
use crate::support::*;

/// Nothing may expire, however old the files are.
const SETTINGS: [&str; 4] = [AUTHORIZER, SUPER_USER, "log.retention.ms=-1", "offsets.retention.minutes=2147483647"];
const BROKER: Resource = (4, "");

/// Leaves `dir/data` as a power cut would: with a checkpoint, and a record that only the redo log has.
fn fill(dir: &Path) {
    let broker = Process::start(dir, &SETTINGS);
    let mut client = broker.client();
    client.create("t", 2, &[("max.message.bytes", "12345")]);
    client.append("t", &["deleted"]);
    client.append("t", &["a", "b", "c"]);
    assert_eq!(client.delete_records("t", 1), 0);
    client.create("gone", 1, &[]);
    client.delete("gone");
    let mut producer = Transactional::init(&mut client, true, 60_000);
    for (value, commit) in [("aborted", false), ("committed", true)] {
        producer.write(&mut client, 1, value).unwrap();
        assert_eq!(producer.end(&mut client, commit), 0);
    }
    commit(&mut client, "g", 2);
    client.set(GROUP, "share.auto.offset.reset", "earliest");
    let mut worker = Worker::join(broker.client(), "first");
    worker.take();
    worker.acknowledge(&[(2, ACCEPT)]);
    client.set(BROKER, "max.connections", "1234");
    grant(&mut client, [acl(ALLOW, READ, TOPIC, "t")]);
    set_quota(&mut client, &[("user", Some("app"))], "producer_byte_rate", Some(1000.0));
    let user = ScramCredentialUpsertion::default().with_name(text("app")).with_mechanism(1).with_iterations(4096);
    let user = user.with_salt(vec![1; 16].into()).with_salted_password(vec![2; 32].into());
    let added = client.call(0, &AlterUserScramCredentialsRequest::default().with_upsertions(vec![user]));
    assert_eq!(added.results[0].error_code, 0);
    assert!(broker.end(Signal::TERM).success());

    let segment = dir.join(format!("data/t-0/{:020}.log", 0));
    let (broker, synced) = (Process::start(dir, &SETTINGS), fs::read(&segment).unwrap());
    broker.client().append("t", &["redone"]);
    broker.end(Signal::KILL);
    fs::write(segment, synced).unwrap();
    fs::remove_file(dir.join("data/reserve")).unwrap();
}

fn assert_whole(dir: &Path) {
    let broker = Process::start(dir, &SETTINGS);
    let mut client = broker.client();
    assert_eq!((client.bounds("t"), client.consume("t").concat()), ((1, 5), "abcredone".into()));
    assert_eq!(read_committed(&mut client, 1), ["committed"]);
    assert!(client.cluster().topics.iter().all(|topic| topic.name != Some(text("gone"))));
    assert_eq!(client.setting((2, "t"), "max.message.bytes"), "12345 from topic");
    assert_eq!(client.setting(BROKER, "max.connections"), "1234 from cluster");
    assert_eq!(committed(&mut client, "g"), Some(2));
    assert!(client.producer_id() > 0);
    let delivered = Worker::join(broker.client(), "second").take();
    assert_eq!(Vec::from_iter(delivered.into_iter().map(|(offset, _)| offset)), [1, 3, 4]);

    let any = DescribeAclsRequest::default().with_resource_type_filter(1).with_pattern_type_filter(1);
    let any = any.with_resource_name_filter(None).with_principal_filter(None).with_host_filter(None);
    let acls = client.call(3, &any.with_operation(1).with_permission_type(1)).resources;
    assert_eq!((&*acls[0].resource_name, acls[0].acls[0].operation), ("t", READ));
    let quotas = client.call(1, &DescribeClientQuotasRequest::default()).entries.unwrap();
    assert_eq!(quotas[0].values[0].value, 1000.0);
    let users = client.call(0, &DescribeUserScramCredentialsRequest::default().with_users(None)).results;
    assert_eq!((&*users[0].user, users[0].credential_infos[0].iterations), ("app", 4096));
}

fn kept(version: i64) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/broker/formats/{version}"))
}

fn copy_tree(from: &Path, to: &Path) {
    if from.is_file() {
        fs::copy(from, to).unwrap();
        return;
    }
    fs::create_dir(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        copy_tree(&entry.path(), &to.join(entry.file_name()));
    }
}

#[test]
fn a_directory_of_each_format_opens_whole() {
    let new = tempfile::tempdir().unwrap();
    fill(new.path());
    let meta: toml::Table = fs::read_to_string(new.path().join("data/meta.toml")).unwrap().parse().unwrap();
    let current = meta["format_version"].as_integer().unwrap();
    assert!(kept(current).exists(), "the format is new; commit {:?} as {:?}", new.keep().join("data"), kept(current));
    assert_whole(new.path());
    for version in 1..=current {
        let old = tempfile::tempdir().unwrap();
        copy_tree(&kept(version), &old.path().join("data"));
        assert_whole(old.path());
    }
}
