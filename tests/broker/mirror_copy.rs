//! Tests of what a mirror copies besides records: ACLs, quotas, group settings, the offsets of groups, and deletions.

use std::net::SocketAddr;

use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::offset_delete_request::{OffsetDeleteRequestPartition, OffsetDeleteRequestTopic};
use kafka_protocol::messages::*;

use crate::support::acls::*;
use crate::support::*;

const BOOTSTRAP_SERVERS: &str = "mirror.bootstrap.servers";
const WITH_AUTHORIZER: (&str, &str) =
    ("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer");
const WITH_SUPER_USER: (&str, &str) = ("super.users", "User:ANONYMOUS");
const OPEN_WITHOUT_ACLS: (&str, &str) = ("allow.everyone.if.no.acl.found", "true");
const WORKERS: ConfigResource = ConfigResource::group(SHARE_GROUP);
const OFFSET_RESET: &str = "share.auto.offset.reset";
const ISOLATION: &str = "share.isolation.level";
const RATE: &str = "producer_byte_rate";
const UNSTABLE_OFFSET_COMMIT: i16 = 88;

/// Starts a source that keeps its port through restarts, and has the topic `t`.
fn start_source(settings: &[(&str, &str)]) -> EmbeddedBroker {
    let mut source = EmbeddedBroker::start(settings);
    source.set_for_restart("listeners", format!("PLAINTEXT://{}", source.address()));
    source.client().create_topic("t", 1, &[]);
    source
}

fn start_mirror(source: SocketAddr, settings: &[(&str, &str)]) -> EmbeddedBroker {
    let address = source.to_string();
    EmbeddedBroker::start(&[&[(BOOTSTRAP_SERVERS, &*address), ("mirror.refresh.interval.ms", "20")], settings].concat())
}

/// Runs `kbroker mirror status`, which has the mirror refresh. Checks its exit code, and returns what it printed.
#[track_caller]
fn status(mirror: &EmbeddedBroker, expected_code: i32) -> String {
    let listeners = format!("listeners=PLAINTEXT://{}", mirror.address());
    let output = kbroker_command(&std::env::temp_dir(), &[&listeners]).args(["mirror", "status"]).output().unwrap();
    let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_eq!(output.status.code(), Some(expected_code), "{printed}");
    printed
}

fn take_over(mirror: &mut EmbeddedBroker) {
    mirror.set_for_restart(BOOTSTRAP_SERVERS, "");
    mirror.restart();
}

fn allow_user(user: &str, topic: &str) -> create_acls_request::AclCreation {
    acl(ALLOW, READ, TOPIC, topic).with_principal(text(&format!("User:{user}")))
}

/// Returns the resource name of each ACL, sorted.
fn acl_resources(broker: &EmbeddedBroker) -> Vec<String> {
    let request = DescribeAclsRequest::default()
        .with_resource_type_filter(ANY)
        .with_resource_name_filter(None)
        .with_pattern_type_filter(ANY)
        .with_principal_filter(None)
        .with_host_filter(None)
        .with_operation(ANY)
        .with_permission_type(ANY);
    let response = broker.client().call(3, &request);
    assert_eq!(response.error_code, NONE);
    let mut names: Vec<_> = response.resources.iter().map(|resource| resource.resource_name.to_string()).collect();
    names.sort();
    names
}

/// Returns each quota as `user=rate`, sorted.
fn quotas(broker: &EmbeddedBroker) -> Vec<String> {
    let entries = broker.client().call(1, &DescribeClientQuotasRequest::default()).entries.unwrap();
    let describe = |entry: &describe_client_quotas_response::EntryData| {
        format!("{}={}", entry.entity[0].entity_name.as_deref().unwrap_or("default"), entry.values[0].value)
    };
    let mut quotas: Vec<_> = entries.iter().map(describe).collect();
    quotas.sort();
    quotas
}

fn group_ids(broker: &EmbeddedBroker) -> Vec<String> {
    let groups = broker.client().call(5, &ListGroupsRequest::default()).groups;
    let mut ids: Vec<_> = groups.iter().map(|group| group.group_id.to_string()).collect();
    ids.sort();
    ids
}

fn commit_in(client: &mut Client, group: &str, topic: &str) {
    let partitions = vec![OffsetCommitRequestPartition::default()];
    let topics = vec![OffsetCommitRequestTopic::default().with_name(text(topic)).with_partitions(partitions)];
    let response = client.call(8, &OffsetCommitRequest::default().with_group_id(text(group)).with_topics(topics));
    assert_eq!(response.topics[0].partitions[0].error_code, NONE);
}

fn committed_topics(broker: &EmbeddedBroker, group: &str) -> Vec<String> {
    let response = broker.client().call(7, &OffsetFetchRequest::default().with_group_id(text(group)).with_topics(None));
    response.topics.iter().map(|topic| topic.name.to_string()).collect()
}

fn delete_group(client: &mut Client, group: &str) {
    let response = client.call(2, &DeleteGroupsRequest::default().with_groups_names(vec![text(group)]));
    assert_eq!(response.results[0].error_code, NONE);
}

fn set_start_offset(client: &mut Client, offset: i64) {
    use alter_share_group_offsets_request::{
        AlterShareGroupOffsetsRequestPartition, AlterShareGroupOffsetsRequestTopic,
    };
    let partitions = vec![AlterShareGroupOffsetsRequestPartition::default().with_start_offset(offset)];
    let topic = AlterShareGroupOffsetsRequestTopic::default().with_topic_name(text("t")).with_partitions(partitions);
    let request = AlterShareGroupOffsetsRequest::default().with_group_id(text(SHARE_GROUP)).with_topics(vec![topic]);
    assert_eq!(client.call(0, &request).responses[0].partitions[0].error_code, NONE);
}

fn start_offset(broker: &EmbeddedBroker) -> Option<i64> {
    let group = describe_share_group_offsets_request::DescribeShareGroupOffsetsRequestGroup::default()
        .with_group_id(text(SHARE_GROUP))
        .with_topics(None);
    let response = broker.client().call(0, &DescribeShareGroupOffsetsRequest::default().with_groups(vec![group]));
    response.groups[0].topics.first().map(|topic| topic.partitions[0].start_offset)
}

#[test]
fn acls_quotas_and_group_settings_follow_the_source_and_the_mirrors_own_stay() {
    let source = start_source(&[WITH_AUTHORIZER, WITH_SUPER_USER]);
    let mut admin = source.client();
    admin.create_acls([allow_user("alice", "kept"), allow_user("bob", "revoked")]);
    admin.set_quota("user", Some("alice"), RATE, 1000.0);
    admin.set_quota("user", Some("bob"), RATE, 2000.0);
    admin.set_quota("user", None, RATE, 9e9);
    admin.set_config(WORKERS, OFFSET_RESET, "earliest");

    let mut mirror = start_mirror(source.address(), &[WITH_AUTHORIZER, WITH_SUPER_USER, ("mirror.topics", "t")]);
    status(&mirror, 0);
    assert_eq!(acl_resources(&mirror), ["kept", "revoked"]);
    assert_eq!(quotas(&mirror), ["alice=1000", "bob=2000", "default=9000000000"]);
    assert_eq!(mirror.client().describe_config(WORKERS, OFFSET_RESET), "earliest from DYNAMIC_GROUP_CONFIG");

    let mut operator = mirror.client();
    operator.create_acls([allow_user("operator", "own")]);
    operator.set_quota("user", Some("alice"), RATE, 7.0);
    operator.set_config(WORKERS, ISOLATION, "read_committed");

    // The mirror still knows its copies from the operator's after a restart.
    mirror.restart_with(|_| {
        admin.delete_acls(all_acls_of(TOPIC).with_resource_name_filter(Some(text("revoked"))));
        admin.set_quota("user", Some("alice"), RATE, 1001.0);
        admin.set_quota("user", Some("bob"), RATE, 2001.0);
        admin.remove_quota("user", None, RATE);
        admin.delete_config(WORKERS, OFFSET_RESET);
    });
    let printed = status(&mirror, 0);
    assert_eq!(acl_resources(&mirror), ["kept", "own"]);
    assert_eq!(quotas(&mirror), ["alice=7", "bob=2001"]);
    assert_eq!(mirror.client().describe_config(WORKERS, OFFSET_RESET), "latest from DEFAULT_CONFIG");
    assert_eq!(mirror.client().describe_config(WORKERS, ISOLATION), "read_committed from DYNAMIC_GROUP_CONFIG");
    for kind in ["ACLs", "quotas", "group settings"] {
        assert_contains(&printed, &format!("{kind} that were set on the mirror are kept"));
    }
}

#[test]
fn a_mirror_without_an_authorizer_stores_the_acls_and_says_that_it_does_not_enforce_them() {
    let source = start_source(&[WITH_AUTHORIZER, WITH_SUPER_USER]);
    source.client().create_acls([acl(ALLOW, WRITE, TOPIC, "t")]);
    let mut mirror = start_mirror(source.address(), &[]);
    assert_contains(&status(&mirror, 0), "ACLs are copied but not enforced");

    mirror.set_for_restart(WITH_AUTHORIZER.0, WITH_AUTHORIZER.1);
    take_over(&mut mirror);
    assert_eq!(mirror.client().try_append("t", &["a"]), Ok(0));
    assert_eq!(mirror.client().try_delete_topic("t"), TOPIC_AUTHORIZATION_FAILED);
}

#[test]
fn acls_on_the_cluster_are_held_back_while_they_would_lock_the_operator_out() {
    let source = start_source(&[WITH_AUTHORIZER, WITH_SUPER_USER]);
    let for_admin = acl(ALLOW, ALTER, CLUSTER, "kafka-cluster").with_principal(text("User:admin"));
    source.client().create_acls([for_admin, allow_user("alice", "u")]);

    let mut mirror = start_mirror(source.address(), &[WITH_AUTHORIZER, OPEN_WITHOUT_ACLS]);
    assert_contains(&status(&mirror, 1), "set super.users on the mirror");
    assert_eq!(acl_resources(&mirror), ["u"]);

    mirror.set_for_restart(WITH_SUPER_USER.0, WITH_SUPER_USER.1);
    mirror.restart();
    status(&mirror, 0);
    assert_eq!(acl_resources(&mirror), ["kafka-cluster", "u"]);
}

#[test]
fn nothing_is_deleted_because_the_source_hides_it_or_has_lost_its_authorizer() {
    let mut source = start_source(&[WITH_AUTHORIZER, WITH_SUPER_USER]);
    let mut admin = source.client();
    admin.create_topic("u", 1, &[]);
    admin.create_acls([acl(ALLOW, READ, TOPIC, "t"), acl(ALLOW, DESCRIBE_CONFIGS, TOPIC, "t")]);
    admin.create_acls([acl(ALLOW, DESCRIBE, GROUP, "visible")]);
    admin.set_quota("user", Some("alice"), RATE, 1000.0);
    admin.set_config(WORKERS, OFFSET_RESET, "earliest");
    commit_in(&mut admin, "hidden", "t");
    commit_in(&mut admin, "visible", "u");
    set_start_offset(&mut admin, 0);
    let mirror = start_mirror(source.address(), &[WITH_AUTHORIZER, WITH_SUPER_USER]);
    status(&mirror, 0);

    let assert_all_is_kept = || {
        assert_eq!(acl_resources(&mirror), ["t", "visible"]);
        assert_eq!(quotas(&mirror), ["alice=1000"]);
        assert_eq!(mirror.client().describe_config(WORKERS, OFFSET_RESET), "earliest from DYNAMIC_GROUP_CONFIG");
        assert_eq!(committed_topics(&mirror, "hidden"), ["t"]);
        assert_eq!(committed_topics(&mirror, "visible"), ["u"]);
        assert_eq!(start_offset(&mirror), Some(0));
    };

    source.set_for_restart(WITH_SUPER_USER.0, "User:admin");
    source.restart();
    let printed = status(&mirror, 1);
    assert_contains(&printed, "ACLs are not copied, because the mirror's user lacks Describe on the cluster");
    assert_contains(&printed, "quotas are not copied");
    assert_contains(&printed, "group \"hidden\" are not copied, because the mirror's user lacks Describe on the group");
    assert_all_is_kept();

    source.set_for_restart(WITH_AUTHORIZER.0, "");
    source.restart();
    assert_contains(&status(&mirror, 0), "the source has no authorizer");
    assert_all_is_kept();
}

#[test]
fn deleted_groups_and_offsets_are_deleted_and_the_mirrors_own_groups_stay() {
    let source = start_source(&[]);
    let mut admin = source.client();
    admin.create_topic("u", 1, &[]);
    admin.create_topic("unwanted", 1, &[]);
    for (group, topic) in [("gone", "t"), ("later", "t"), ("g", "t"), ("g", "u"), ("other", "unwanted")] {
        commit_in(&mut admin, group, topic);
    }
    set_start_offset(&mut admin, 0);
    let mut mirror = start_mirror(source.address(), &[("mirror.topics", "t,u")]);
    status(&mirror, 0);
    commit_in(&mut mirror.client(), "own", "t");
    assert_eq!(group_ids(&mirror), ["g", "gone", "later", "own", SHARE_GROUP]);

    delete_group(&mut admin, "gone");
    let partitions = vec![OffsetDeleteRequestPartition::default()];
    let topics = vec![OffsetDeleteRequestTopic::default().with_name(text("u")).with_partitions(partitions)];
    assert_eq!(
        admin.call(0, &OffsetDeleteRequest::default().with_group_id(text("g")).with_topics(topics)).error_code,
        NONE
    );
    status(&mirror, 0);
    assert_eq!(group_ids(&mirror), ["g", "later", "own", SHARE_GROUP]);
    assert_eq!(committed_topics(&mirror, "g"), ["t"]);

    mirror.restart_with(|_| {
        delete_group(&mut admin, "later");
        delete_group(&mut admin, SHARE_GROUP);
    });
    status(&mirror, 0);
    assert_eq!(group_ids(&mirror), ["g", "own"]);
}

#[test]
fn a_share_group_resumes_at_its_first_unacknowledged_record() {
    let source = start_source(&[]);
    source.client().set_config(WORKERS, OFFSET_RESET, "earliest");
    source.client().append("t", &["a", "b", "c", "d"]);
    let mut consumer = ShareConsumer::join(source.client(), "m");
    assert_eq!(consumer.acquire_offsets(), [0, 1, 2, 3]);
    consumer.acknowledge(&[(0, ACCEPT), (2, ACCEPT)]);

    let mut mirror = start_mirror(source.address(), &[]);
    status(&mirror, 0);
    take_over(&mut mirror);
    assert_eq!(ShareConsumer::join(mirror.client(), "m").acquire_offsets(), [1, 2, 3]);
}

#[test]
fn a_share_group_that_was_begun_on_the_mirror_keeps_its_own_position() {
    let source = start_source(&[]);
    source.client().append("t", &["a", "b", "c"]);
    let mirror = start_mirror(source.address(), &[]);
    status(&mirror, 0);
    set_start_offset(&mut mirror.client(), 1);

    set_start_offset(&mut source.client(), 3);
    assert_contains(&status(&mirror, 0), "group \"workers\" has been used on the mirror");
    assert_eq!(start_offset(&mirror), Some(1));
}

#[test]
fn capped_offsets_are_reported_keep_consumers_waiting_and_rise_without_a_refresh() {
    // The mirror's user may describe the topic, but not read it yet.
    let (source, _dir) = start_with_authorizer(&[], |admin| {
        admin.create_topic("t", 1, &[]);
        admin.append("t", &["a", "b", "c"]);
        admin.commit_offset("g", 2);
        set_start_offset(admin, 2);
        admin.create_acls([
            acl(ALLOW, DESCRIBE, TOPIC, "t"),
            acl(ALLOW, DESCRIBE_CONFIGS, TOPIC, "t"),
            acl(ALLOW, DESCRIBE, GROUP, "*"),
            acl(ALLOW, ALTER, CLUSTER, "kafka-cluster"),
        ]);
    });
    let mirror = start_mirror(source.addresses[0], &[]);
    let printed = status(&mirror, 1);
    assert_contains(&printed, "offsets of group \"g\" are capped");
    assert_contains(&printed, "offsets of group \"workers\" are capped");

    let as_consumer =
        OffsetFetchRequest::default().with_group_id(text("g")).with_topics(None).with_require_stable(true);
    let fetch_as_consumer = || mirror.client().call(7, &as_consumer).topics[0].partitions[0].clone();
    assert_eq!(fetch_as_consumer().error_code, UNSTABLE_OFFSET_COMMIT);

    // From here on, no refresh learns the groups' offsets.
    let mut admin = source.client();
    assert_eq!(admin.delete_acls(all_acls_of(GROUP)), 1);
    admin.create_acls([acl(ALLOW, READ, TOPIC, "t")]);
    wait_until("the offsets have risen", || {
        fetch_as_consumer().committed_offset == 2 && start_offset(&mirror) == Some(2)
    });
}

#[test]
fn a_mirror_writes_nothing_while_nothing_changes() {
    let source = start_source(&[WITH_AUTHORIZER, WITH_SUPER_USER]);
    let mut admin = source.client();
    admin.append("t", &["a"]);
    admin.create_acls([allow_user("alice", "t")]);
    admin.set_quota("user", Some("alice"), "request_percentage", 12.3);
    admin.set_config(WORKERS, OFFSET_RESET, "earliest");
    // These offsets lie past the end of the log, and so stay capped.
    admin.commit_offset("g", 50);
    set_start_offset(&mut admin, 50);
    let mirror = start_mirror(source.address(), &[]);
    status(&mirror, 0);
    status(&mirror, 0);
    assert_eq!(start_offset(&mirror), Some(1));

    let written = || {
        let mut files = files_under(&mirror.path(""));
        files.retain(|path, _| path.ends_with(FIRST_SEGMENT) || path.extension().is_some_and(|kind| kind == "json"));
        files
    };
    let before = written();
    for _ in 0..3 {
        status(&mirror, 0);
    }
    assert!(before.len() >= 9, "{:?}", before.keys());
    assert!(written() == before);
}
