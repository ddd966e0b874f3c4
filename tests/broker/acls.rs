//! ACLs: when they take effect, what they hide, and what is logged. Every client is `User:ANONYMOUS`.

use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::*;
use rustix::process::Signal;
use tempfile::TempDir;

use crate::support::*;

pub const AUTHORIZER: &str = "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer";
pub const SUPER_USER: &str = "super.users=User:ANONYMOUS";
pub const OPEN: &str = "allow.everyone.if.no.acl.found=true";
pub const TOPIC: i8 = 2;
const GROUP: i8 = 3;
const CLUSTER: i8 = 4;
const TRANSACTIONAL_ID: i8 = 5;
pub const DENY: i8 = 2;
pub const ALLOW: i8 = 3;
pub const READ: i8 = 3;
const WRITE: i8 = 4;
const CREATE: i8 = 5;
const ALTER: i8 = 7;
const DESCRIBE: i8 = 8;
const DESCRIBE_CONFIGS: i8 = 10;
pub const TOPIC_DENIED: i16 = 29;
pub const GROUP_DENIED: i16 = 30;
pub const CLUSTER_DENIED: i16 = 31;
pub const ID_DENIED: i16 = 53;

/// A broker that was set up by a super user, and then restarted without one.
pub fn restricted(settings: &[&str], set_up: impl FnOnce(&mut Client)) -> (Process, TempDir) {
    let dir = tempfile::tempdir().unwrap();
    let broker = Process::start(dir.path(), &[AUTHORIZER, SUPER_USER]);
    set_up(&mut broker.client());
    assert!(broker.end(Signal::TERM).success());
    (Process::start(dir.path(), &[&[AUTHORIZER], settings].concat()), dir)
}

/// The client may change ACLs, and has no right to the topics, each of which has a record.
fn with_topics(topics: &[&str]) -> (Process, TempDir) {
    restricted(&[], |admin| {
        for topic in topics {
            admin.create(topic, 1, &[]);
            admin.append(topic, &["a"]);
        }
        grant(admin, [acl(ALLOW, ALTER, CLUSTER, "kafka-cluster")]);
    })
}

pub fn acl(permission: i8, operation: i8, resource_type: i8, name: &str) -> AclCreation {
    let acl = AclCreation::default().with_principal(text("User:ANONYMOUS")).with_host(text("*"));
    acl.with_permission_type(permission)
        .with_operation(operation)
        .with_resource_type(resource_type)
        .with_resource_name(text(name))
}

pub fn any_of(resource_type: i8) -> DeleteAclsFilter {
    let filter = DeleteAclsFilter::default().with_resource_type_filter(resource_type).with_resource_name_filter(None);
    filter
        .with_pattern_type_filter(1)
        .with_principal_filter(None)
        .with_host_filter(None)
        .with_operation(1)
        .with_permission_type(1)
}

fn try_grant(client: &mut Client, acls: impl IntoIterator<Item = AclCreation>) -> Vec<i16> {
    let response = client.call(3, &CreateAclsRequest::default().with_creations(Vec::from_iter(acls)));
    response.results.iter().map(|result| result.error_code).collect()
}

#[track_caller]
pub fn grant<const N: usize>(client: &mut Client, acls: [AclCreation; N]) {
    assert_eq!(try_grant(client, acls), [0; N]);
}

/// Gives how many there were.
fn revoke(client: &mut Client, filter: DeleteAclsFilter) -> usize {
    client.call(3, &DeleteAclsRequest::default().with_filters(vec![filter])).filter_results[0].matching_acls.len()
}

fn write(client: &mut Client, topic: &str) -> Result<i64, i16> {
    client.produce(topic, 0, batch(&["b"], None))
}

fn partition_errors(response: &FetchResponse) -> Vec<i16> {
    response.responses.iter().flat_map(|topic| &topic.partitions).map(|partition| partition.error_code).collect()
}

#[test]
fn changes_apply_to_open_connections_and_survive_a_kill() {
    let (broker, dir) = with_topics(&["t", "u"]);
    let (mut admin, mut client) = (broker.client(), broker.client());
    assert_eq!(write(&mut client, "t"), Err(TOPIC_DENIED));
    grant(&mut admin, [acl(ALLOW, WRITE, TOPIC, "t"), acl(ALLOW, WRITE, TOPIC, "u")]);
    assert_eq!([write(&mut client, "t"), write(&mut client, "u")], [Ok(1), Ok(1)]);
    assert_eq!(revoke(&mut admin, any_of(TOPIC).with_resource_name_filter(Some(text("u")))), 1);
    assert_eq!(write(&mut client, "u"), Err(TOPIC_DENIED));
    drop(broker);
    let broker = Process::start(dir.path(), &[AUTHORIZER]);
    assert_eq!(["t", "u"].map(|topic| write(&mut broker.client(), topic)), [Ok(2), Err(TOPIC_DENIED)]);
    drop(broker);
    assert!(Process::start(dir.path(), &[]).start_log.contains("there are ACLs, but authorizer.class.name is not set"));
}

#[test]
fn a_fetch_session_and_a_long_poll_lose_their_right_at_once() {
    let (broker, _dir) = with_topics(&["t"]);
    let (mut admin, mut session, mut poller) = (broker.client(), broker.client(), broker.client());
    grant(&mut admin, [acl(ALLOW, READ, TOPIC, "t"), acl(ALLOW, WRITE, TOPIC, "t")]);
    let at_end = || Client::fetch_request("t", 0..1, 1);
    poller.send(12, &at_end().with_min_bytes(1).with_max_wait_ms(60_000));
    let id = session.call(12, &at_end().with_session_epoch(0)).session_id;
    let mut next = |epoch| session.call(12, &FetchRequest::default().with_session_id(id).with_session_epoch(epoch));
    assert_eq!(partition_errors(&next(1)), [0; 0]);

    grant(&mut admin, [acl(DENY, READ, TOPIC, "t")]);
    assert_eq!(partition_errors(&next(2)), [TOPIC_DENIED]);
    admin.append("t", &["b"]);
    assert_eq!(partition_errors(&poller.receive(12)), [TOPIC_DENIED]);
    assert_eq!(revoke(&mut admin, any_of(TOPIC).with_permission_type(DENY)), 1);
    assert_eq!(values(&next(3)), ["b"]);
}

#[test]
fn a_resource_is_open_only_until_an_acl_is_about_it() {
    let (broker, _dir) = restricted(&[OPEN], |admin| admin.create("logs", 1, &[]));
    let mut client = broker.client();
    assert_eq!(write(&mut client, "logs"), Ok(0));
    grant(&mut client, [acl(ALLOW, READ, TOPIC, "lo").with_resource_pattern_type(4).with_principal(text("User:bob"))]);
    assert_eq!(write(&mut client, "logs"), Err(TOPIC_DENIED));
    grant(&mut client, [acl(ALLOW, WRITE, TOPIC, "*").with_host(text("127.0.0.2"))]);
    assert_eq!(write(&mut client, "logs"), Err(TOPIC_DENIED));
    grant(&mut client, [acl(ALLOW, WRITE, TOPIC, "*").with_host(text("127.0.0.1")).with_principal(text("User:*"))]);
    assert_eq!(write(&mut client, "logs"), Ok(1));
}

#[test]
fn listings_show_only_what_may_be_described_and_creation_needs_its_own_right() {
    let (broker, _dir) = with_topics(&["hidden", "t"]);
    let mut client = broker.client();
    let rights = [(DESCRIBE, TOPIC, "t"), (DESCRIBE, TOPIC, "new"), (DESCRIBE_CONFIGS, CLUSTER, "kafka-cluster")];
    grant(&mut client, rights.map(|(operation, kind, name)| acl(ALLOW, operation, kind, name)));
    let listed = client.call(1, &ListConfigResourcesRequest::default().with_resource_types(vec![TOPIC]));
    assert_eq!(Vec::from_iter(listed.config_resources.iter().map(|it| &*it.resource_name)), ["t"]);
    assert_eq!(Vec::from_iter(client.cluster().topics.into_iter().map(|topic| topic.name)), [Some(text("t"))]);
    assert_eq!(client.topic("hidden").with_name(None), client.topic("absent").with_name(None));

    let new = metadata_request::MetadataRequestTopic::default().with_name(Some(text("new")));
    let ask = MetadataRequest::default().with_topics(Some(vec![new]));
    assert_eq!(client.call(12, &ask).topics[0].error_code, TOPIC_DENIED);
    grant(&mut client, [acl(ALLOW, CREATE, TOPIC, "new")]);
    assert_eq!(client.call(12, &ask).topics[0].partitions.len(), 1);
}

#[test]
fn a_pattern_subscribes_only_to_what_may_be_described() {
    let (broker, dir) = with_topics(&["t", "u"]);
    let mut client = broker.client();
    grant(&mut client, [acl(ALLOW, READ, GROUP, "g"), acl(ALLOW, READ, TOPIC, "t")]);
    let beat = ConsumerGroupHeartbeatRequest::default().with_group_id(text("g")).with_member_id(text("m"));
    let join = beat.clone().with_subscribed_topic_regex(Some(text(".*"))).with_rebalance_timeout_ms(10_000);
    let assigned = |response: &ConsumerGroupHeartbeatResponse| {
        assert_eq!(response.error_code, 0);
        response.assignment.as_ref().map(|it| Vec::from_iter(it.topic_partitions.iter().map(|topic| topic.topic_id)))
    };
    let joined = client.call(1, &join.with_topic_partitions(Some(Vec::new())));
    assert_eq!(assigned(&joined), Some(vec![client.topic("t").topic_id]));

    drop(broker);
    let broker = Process::start(dir.path(), &[AUTHORIZER]);
    let mut client = broker.client();
    let resumed = client.call(1, &beat.clone().with_member_epoch(joined.member_epoch));
    assert_eq!(assigned(&resumed), None);
    grant(&mut client, [acl(ALLOW, READ, TOPIC, "u")]);
    assert_eq!(assigned(&client.call(1, &beat.with_member_epoch(resumed.member_epoch))).unwrap().len(), 2);
}

#[test]
fn a_refused_write_adds_nothing_to_its_transaction() {
    let (broker, _dir) = with_topics(&["t"]);
    let mut client = broker.client();
    grant(&mut client, [acl(ALLOW, WRITE, TRANSACTIONAL_ID, "tx")]);
    let mut producer = Transactional::init(&mut client, true, 60_000);
    assert_eq!(producer.write(&mut client, 0, "x"), Err(TOPIC_DENIED));
    grant(&mut client, [acl(ALLOW, WRITE, TOPIC, "t"), acl(DENY, WRITE, TRANSACTIONAL_ID, "tx")]);
    assert_eq!(producer.write(&mut client, 0, "x"), Err(ID_DENIED));
    assert_eq!(Transactional::state(&mut client), "Empty");
}

#[test]
fn denials_are_logged_escaped_and_within_a_limit() {
    let (broker, _dir) = with_topics(&["unlisted"]);
    let mut client = broker.client();
    assert_eq!(client.cluster().topics, []);
    (0..500).for_each(|_| assert_eq!(write(&mut client, "a\nb"), Err(TOPIC_DENIED)));
    broker.signal(Signal::TERM);
    let log = broker.rest_of_log();
    let line = r#"denied Write on Topic "a\nb" to "User:ANONYMOUS" from 127.0.0.1, in Produce"#;
    assert!((1..250).contains(&log.matches(line).count()) && !log.contains("unlisted"), "{log}");
}

#[test]
fn acls_are_bounded_in_size_and_number() {
    let (invalid, policy) = (42, 44);
    let dir = tempfile::tempdir().unwrap();
    let broker = Process::start(dir.path(), &[AUTHORIZER, SUPER_USER]);
    let mut client = broker.client();
    assert_eq!(try_grant(&mut client, [acl(ALLOW, READ, GROUP, &"g".repeat(1025))]), [invalid]);
    let codes = try_grant(&mut client, (0..=20_000).chain([0]).map(|n| acl(ALLOW, READ, GROUP, &n.to_string())));
    assert_eq!(codes[19_999..], [0, policy, 0]);
    let response = client.call(3, &DeleteAclsRequest::default().with_filters(vec![any_of(GROUP); 3]));
    let results = response.filter_results.iter().map(|it| (it.error_code, it.matching_acls.len()));
    assert_eq!(Vec::from_iter(results), [(0, 20_000), (0, 20_000), (policy, 0)]);
    grant(&mut client, [acl(ALLOW, READ, GROUP, "g")]);
}
