//! Tests of ACLs: when they take effect, what they hide, and what is logged. Every client is `User:ANONYMOUS`.

use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::*;
use rustix::process::Signal;
use tempfile::TempDir;
use uuid::Uuid;

use crate::support::acls::*;
use crate::support::*;

/// Starts a broker whose topics have one record each. Clients may change ACLs, but have no access to the topics.
fn start_with_topics(topics: &[&str]) -> (BrokerProcess, TempDir) {
    start_with_authorizer(&[], |admin| {
        for topic in topics {
            admin.create_topic(topic, 1, &[]);
            admin.append(topic, &["a"]);
        }
        admin.create_acls([acl(ALLOW, ALTER, CLUSTER, "kafka-cluster")]);
    })
}

fn partition_errors(response: &FetchResponse) -> Vec<i16> {
    response.responses.iter().flat_map(|topic| &topic.partitions).map(|partition| partition.error_code).collect()
}

/// Returns the topics that a successful heartbeat assigns, or `None` if the assignment has not changed.
fn assigned_topics(response: &ConsumerGroupHeartbeatResponse) -> Option<Vec<Uuid>> {
    assert_eq!(response.error_code, NONE);
    let assignment = response.assignment.as_ref()?;
    Some(assignment.topic_partitions.iter().map(|topic| topic.topic_id).collect())
}

#[test]
fn acl_changes_apply_to_open_connections_and_survive_a_kill() {
    let (broker, dir) = start_with_topics(&["t", "u"]);
    let mut admin = broker.client();
    let mut client = broker.client();
    assert_eq!(client.try_append("t", &["b"]), Err(TOPIC_AUTHORIZATION_FAILED));

    admin.create_acls([acl(ALLOW, WRITE, TOPIC, "t"), acl(ALLOW, WRITE, TOPIC, "u")]);
    assert_eq!(client.try_append("t", &["b"]), Ok(1));
    assert_eq!(client.try_append("u", &["b"]), Ok(1));

    assert_eq!(admin.delete_acls(all_acls_of(TOPIC).with_resource_name_filter(Some(text("u")))), 1);
    assert_eq!(client.try_append("u", &["b"]), Err(TOPIC_AUTHORIZATION_FAILED));

    broker.kill();
    let broker = BrokerProcess::start(dir.path(), &[AUTHORIZER]);
    assert_eq!(broker.client().try_append("t", &["b"]), Ok(2));
    assert_eq!(broker.client().try_append("u", &["b"]), Err(TOPIC_AUTHORIZATION_FAILED));

    // A broker that has ACLs but does not enforce them says so.
    broker.kill();
    let broker = BrokerProcess::start(dir.path(), &[]);
    assert_contains(&broker.start_log, "there are ACLs, but authorizer.class.name is not set");
}

#[test]
fn a_fetch_session_and_a_long_poll_lose_read_access_at_once() {
    let (broker, _dir) = start_with_topics(&["t"]);
    let mut admin = broker.client();
    let mut session_client = broker.client();
    let mut polling_client = broker.client();
    admin.create_acls([acl(ALLOW, READ, TOPIC, "t"), acl(ALLOW, WRITE, TOPIC, "t")]);

    // Both clients begin at the end of the log while they may still read it.
    let fetch_at_end = || Client::fetch_request("t", 0..1, 1);
    polling_client.send(12, &fetch_at_end().with_min_bytes(1).with_max_wait_ms(60_000));
    let session_id = session_client.call(12, &fetch_at_end().with_session_epoch(0)).session_id;
    let mut incremental_fetch =
        |epoch| session_client.call(12, &FetchRequest::default().with_session_id(session_id).with_session_epoch(epoch));
    assert!(partition_errors(&incremental_fetch(1)).is_empty());

    admin.create_acls([acl(DENY, READ, TOPIC, "t")]);
    assert_eq!(partition_errors(&incremental_fetch(2)), [TOPIC_AUTHORIZATION_FAILED]);
    admin.append("t", &["b"]);
    assert_eq!(partition_errors(&polling_client.receive(12)), [TOPIC_AUTHORIZATION_FAILED]);

    // The session resumes once the denial is deleted.
    assert_eq!(admin.delete_acls(all_acls_of(TOPIC).with_permission_type(DENY)), 1);
    assert_eq!(values(&incremental_fetch(3)), ["b"]);
}

#[test]
fn a_resource_is_open_to_everyone_only_until_an_acl_matches_it() {
    let (broker, _dir) = start_with_authorizer(&[ALLOW_IF_NO_ACL], |admin| admin.create_topic("logs", 1, &[]));
    let mut client = broker.client();
    assert_eq!(client.try_append("logs", &["b"]), Ok(0));

    // An ACL for another user and another operation is enough to close the topic.
    let bob_may_read = acl(ALLOW, READ, TOPIC, "lo").with_principal(text("User:bob"));
    client.create_acls([bob_may_read.with_resource_pattern_type(PREFIXED)]);
    assert_eq!(client.try_append("logs", &["b"]), Err(TOPIC_AUTHORIZATION_FAILED));

    // Only an ACL for the client's own host opens the topic again.
    client.create_acls([acl(ALLOW, WRITE, TOPIC, "*").with_host(text("127.0.0.2"))]);
    assert_eq!(client.try_append("logs", &["b"]), Err(TOPIC_AUTHORIZATION_FAILED));
    client.create_acls([acl(ALLOW, WRITE, TOPIC, "*").with_host(text("127.0.0.1")).with_principal(text("User:*"))]);
    assert_eq!(client.try_append("logs", &["b"]), Ok(1));
}

#[test]
fn listings_show_only_what_may_be_described_and_auto_creation_needs_create() {
    let (broker, _dir) = start_with_topics(&["hidden", "t"]);
    let mut client = broker.client();
    client.create_acls([
        acl(ALLOW, DESCRIBE, TOPIC, "t"),
        acl(ALLOW, DESCRIBE, TOPIC, "new"),
        acl(ALLOW, DESCRIBE_CONFIGS, CLUSTER, "kafka-cluster"),
    ]);

    let request = ListConfigResourcesRequest::default().with_resource_types(vec![ConfigResource::TOPIC_TYPE]);
    let resources = client.call(1, &request).config_resources;
    let resource_names: Vec<_> = resources.iter().map(|resource| &*resource.resource_name).collect();
    assert_eq!(resource_names, ["t"]);
    let topic_names: Vec<_> = client.metadata().topics.into_iter().map(|topic| topic.name).collect();
    assert_eq!(topic_names, [Some(text("t"))]);

    // A hidden topic cannot be told from one that does not exist.
    assert_eq!(client.topic_metadata("hidden").with_name(None), client.topic_metadata("absent").with_name(None));

    let new_topic = MetadataRequestTopic::default().with_name(Some(text("new")));
    let auto_create = MetadataRequest::default().with_topics(Some(vec![new_topic]));
    assert_eq!(client.call(12, &auto_create).topics[0].error_code, TOPIC_AUTHORIZATION_FAILED);
    client.create_acls([acl(ALLOW, CREATE, TOPIC, "new")]);
    assert_eq!(client.call(12, &auto_create).topics[0].partitions.len(), 1);
}

#[test]
fn a_regex_subscribes_only_to_topics_that_may_be_described() {
    let (broker, dir) = start_with_topics(&["t", "u"]);
    let mut client = broker.client();
    client.create_acls([acl(ALLOW, READ, GROUP, "g"), acl(ALLOW, READ, TOPIC, "t")]);
    let heartbeat = || ConsumerGroupHeartbeatRequest::default().with_group_id(text("g")).with_member_id(text("m"));
    let join = heartbeat()
        .with_subscribed_topic_regex(Some(text(".*")))
        .with_rebalance_timeout_ms(10_000)
        .with_topic_partitions(Some(Vec::new()));
    let joined = client.call(1, &join);
    assert_eq!(assigned_topics(&joined), Some(vec![client.topic_metadata("t").topic_id]));

    // A restart does not widen the subscription.
    broker.kill();
    let broker = BrokerProcess::start(dir.path(), &[AUTHORIZER]);
    let mut client = broker.client();
    let resumed = client.call(1, &heartbeat().with_member_epoch(joined.member_epoch));
    assert_eq!(assigned_topics(&resumed), None);

    // A new ACL adds its topic to the subscription.
    client.create_acls([acl(ALLOW, READ, TOPIC, "u")]);
    let widened = client.call(1, &heartbeat().with_member_epoch(resumed.member_epoch));
    assert_eq!(assigned_topics(&widened).unwrap().len(), 2);
}

#[test]
fn a_denied_produce_adds_nothing_to_its_transaction() {
    let (broker, _dir) = start_with_topics(&["t"]);
    let mut client = broker.client();
    client.create_acls([acl(ALLOW, WRITE, TRANSACTIONAL_ID, "tx")]);
    let mut producer = TransactionalProducer::init(&mut client, TxnVersion::V2, 60_000);
    assert_eq!(producer.produce(&mut client, 0, "x"), Err(TOPIC_AUTHORIZATION_FAILED));

    client.create_acls([acl(ALLOW, WRITE, TOPIC, "t"), acl(DENY, WRITE, TRANSACTIONAL_ID, "tx")]);
    assert_eq!(producer.produce(&mut client, 0, "x"), Err(TRANSACTIONAL_ID_AUTHORIZATION_FAILED));
    assert_eq!(client.transaction_state(), "Empty");
}

#[test]
fn denials_are_logged_escaped_and_rate_limited() {
    let (broker, _dir) = start_with_topics(&["unlisted"]);
    let mut client = broker.client();
    assert_eq!(client.metadata().topics, []);
    for _ in 0..500 {
        assert_eq!(client.try_append("a\nb", &["b"]), Err(TOPIC_AUTHORIZATION_FAILED));
    }

    broker.signal(Signal::TERM);
    let log = broker.read_log_to_end();
    let denial = r#"denied Write on Topic "a\nb" to "User:ANONYMOUS" from 127.0.0.1, in Produce"#;
    assert!((1..250).contains(&log.matches(denial).count()), "{log}");
    // Leaving a topic out of a listing is not a denial.
    assert_not_contains(&log, "unlisted");
}

#[test]
fn acls_are_bounded_in_size_and_number() {
    const MAX_ACLS: usize = 20_000;

    let dir = tempfile::tempdir().unwrap();
    let broker = BrokerProcess::start(dir.path(), &[AUTHORIZER, ANONYMOUS_IS_SUPER_USER]);
    let mut client = broker.client();
    assert_eq!(client.try_create_acls([acl(ALLOW, READ, GROUP, &"g".repeat(1025))]), [INVALID_REQUEST]);

    // The first ACL past the limit is refused. The last one repeats an existing ACL, so it needs no room.
    let group_numbers = (0..=MAX_ACLS).chain([0]);
    let codes = client.try_create_acls(group_numbers.map(|number| acl(ALLOW, READ, GROUP, &number.to_string())));
    assert_eq!(codes[MAX_ACLS - 1..], [NONE, POLICY_VIOLATION, NONE]);

    // The matches in one response are bounded too.
    let response = client.call(3, &DeleteAclsRequest::default().with_filters(vec![all_acls_of(GROUP); 3]));
    let codes: Vec<_> = response.filter_results.iter().map(|result| result.error_code).collect();
    let match_counts: Vec<_> = response.filter_results.iter().map(|result| result.matching_acls.len()).collect();
    assert_eq!(codes, [NONE, NONE, POLICY_VIOLATION]);
    assert_eq!(match_counts, [MAX_ACLS, MAX_ACLS, 0]);

    // The deletion has made room.
    client.create_acls([acl(ALLOW, READ, GROUP, "g")]);
}
