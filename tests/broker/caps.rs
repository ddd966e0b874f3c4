//! Tests of the caps on what clients make the broker keep: each has a setting, metrics and a log line, and one client
//! cannot use it up for the others.

use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::share_fetch_request::FetchPartition;
use kafka_protocol::messages::*;

use crate::support::*;

const IDLE_IDS: &str = "transaction.idle.max.bytes";
const OPEN_TRANSACTIONS: &str = "transaction.open.max.bytes";
const SHARE_SESSIONS: &str = "group.share.max.share.sessions";
const SESSION_PARTITIONS: &str = "group.share.max.session.partitions";
const FETCH_SESSIONS: &str = "max.incremental.fetch.session.cache.slots";
const FETCH_SESSION_BYTES: &str = "max.incremental.fetch.session.cache.bytes";
const CONNECTIONS: &str = "max.connections";
const CONNECTIONS_PER_IP: &str = "max.connections.per.ip";
const SHARE_STATE: &str = "group.share.max.state.entries";
/// This is room for about 150 transactional ids.
const SMALL_BYTES: &str = "65536";
const INVALID_PRODUCER_ID_MAPPING: i16 = 49;
const FETCH_SESSION_ID_NOT_FOUND: i16 = 70;
const TIMEOUT_MS: i32 = 600_000;

/// Returns the value of `kbroker_cap_<family>` for a setting.
fn cap_metric(broker: &EmbeddedBroker, family: &str, setting: &str) -> usize {
    broker.http().metric(&format!(r#"kbroker_cap_{family}{{setting="{setting}"}}"#)).unwrap() as usize
}

fn init(client: &mut Client, id: &str) -> InitProducerIdResponse {
    let request =
        InitProducerIdRequest::default().with_transactional_id(Some(text(id))).with_transaction_timeout_ms(TIMEOUT_MS);
    let response = client.call(4, &request);
    assert_eq!(response.error_code, NONE, "{id}");
    response
}

/// Opens a transaction in partition 0 of `t`, and returns the error code.
fn begin(client: &mut Client, id: &str, producer: &InitProducerIdResponse) -> i16 {
    let request = AddPartitionsToTxnRequest::default()
        .with_v3_and_below_transactional_id(text(id))
        .with_v3_and_below_producer_id(producer.producer_id)
        .with_v3_and_below_producer_epoch(producer.producer_epoch)
        .with_v3_and_below_topics(vec![
            AddPartitionsToTxnTopic::default().with_name(text("t")).with_partitions(vec![0]),
        ]);
    client.call(3, &request).results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code
}

fn commit(client: &mut Client, id: &str, producer: &InitProducerIdResponse) -> i16 {
    let request = EndTxnRequest::default()
        .with_transactional_id(text(id))
        .with_producer_id(producer.producer_id)
        .with_producer_epoch(producer.producer_epoch)
        .with_committed(true);
    client.call(3, &request).error_code
}

fn start_with_topic(setting: &str, limit: &str, partitions: i32) -> EmbeddedBroker {
    let broker = EmbeddedBroker::start(&[HTTP_LISTENER, ("log.durability", "page-cache"), (setting, limit)]);
    broker.client().create_topic("t", partitions, &[]);
    broker
}

#[test]
fn a_job_that_takes_ever_new_transactional_ids_loses_only_its_own_idle_ones() {
    let mut broker = start_with_topic(IDLE_IDS, SMALL_BYTES, 1);
    let mut client = broker.client();
    let paused = init(&mut client, "paused");
    let oldest = init(&mut client, "sink-0");
    let open = init(&mut client, "sink-1");
    assert_eq!(begin(&mut client, "sink-1", &open), NONE);

    for checkpoint in 2..400 {
        let id = format!("sink-{checkpoint}");
        let producer = init(&mut client, &id);
        assert_eq!(begin(&mut client, &id, &producer), NONE);
        assert_eq!(commit(&mut client, &id, &producer), NONE);
    }
    assert!(cap_metric(&broker, "evictions_total", IDLE_IDS) > 200);
    assert!(cap_metric(&broker, "used", IDLE_IDS) < cap_metric(&broker, "limit", IDLE_IDS) + 1000);

    broker.restart();
    let mut client = broker.client();
    assert_eq!(commit(&mut client, "sink-1", &open), NONE);
    assert_eq!(begin(&mut client, "paused", &paused), NONE);

    // The producer of a dropped id sees what it would see after the id's expiry.
    assert_eq!(begin(&mut client, "sink-0", &oldest), INVALID_PRODUCER_ID_MAPPING);
    assert_ne!(init(&mut client, "sink-0").producer_id, oldest.producer_id);
}

#[test]
fn of_unrelated_transactional_ids_the_least_recently_used_are_dropped() {
    let broker = start_with_topic(IDLE_IDS, SMALL_BYTES, 1);
    let mut client = broker.client();
    let ids: Vec<_> = ('a'..='z').flat_map(|first| ('a'..='j').map(move |second| format!("{first}{second}"))).collect();
    let producers: Vec<_> = ids.iter().map(|id| init(&mut client, id)).collect();

    let codes: Vec<_> = ids.iter().zip(&producers).map(|(id, producer)| begin(&mut client, id, producer)).collect();
    assert_eq!(codes[..50], [INVALID_PRODUCER_ID_MAPPING; 50]);
    assert_eq!(codes[160..], [NONE; 100]);
}

#[test]
fn a_job_that_leaves_its_transactions_open_leaves_room_for_other_producers() {
    let broker = start_with_topic(OPEN_TRANSACTIONS, SMALL_BYTES, 1);
    let mut client = broker.client();
    let refusal = (0..1000).find_map(|number| {
        let id = format!("leak-{number}");
        let producer = init(&mut client, &id);
        Some(begin(&mut client, &id, &producer)).filter(|code| *code != NONE)
    });
    assert_eq!(refusal, Some(POLICY_VIOLATION));
    assert_eq!(cap_metric(&broker, "refusals_total", OPEN_TRANSACTIONS), 1);

    let used_before = cap_metric(&broker, "used", OPEN_TRANSACTIONS);
    let other = init(&mut client, "other");
    assert_eq!(begin(&mut client, "other", &other), NONE);
    assert_eq!(commit(&mut client, "other", &other), NONE);
    assert_eq!(cap_metric(&broker, "used", OPEN_TRANSACTIONS), used_before);
}

/// Opens a session for this member on the consumer's connection, and returns the error code.
fn open_session(consumer: &mut ShareConsumer, member_id: &str) -> i16 {
    consumer.client.call(1, &consumer.request.clone().with_member_id(Some(text(member_id)))).error_code
}

fn ask_for_partitions(consumer: &mut ShareConsumer, count: i32) {
    let partitions = (0..count).map(|index| FetchPartition::default().with_partition_index(index));
    consumer.request.topics[0].partitions = partitions.collect();
}

#[test]
fn connections_with_many_share_sessions_leave_room_for_other_consumers() {
    let broker = start_with_topic(SHARE_SESSIONS, "100", 1);
    let mut greedy = ["a", "b", "c"].map(|name| ShareConsumer::join(broker.client(), name));
    for (connection, consumer) in greedy.iter_mut().enumerate() {
        let codes: Vec<_> = (0..100).map(|number| open_session(consumer, &format!("{connection}-{number}"))).collect();
        assert_eq!(codes[0], NONE);
        assert_eq!(codes[99], SHARE_SESSION_LIMIT_REACHED);
    }
    assert_eq!(cap_metric(&broker, "used", SHARE_SESSIONS), 92);

    let mut other = ShareConsumer::join(broker.client(), "other");
    assert_eq!(open_session(&mut other, "other"), NONE);
    drop(greedy);
    wait_until("only one session is left", || cap_metric(&broker, "used", SHARE_SESSIONS) == 1);
    assert_eq!(cap_metric(&broker, "used", SESSION_PARTITIONS), 1);
}

#[test]
fn a_connection_with_large_share_sessions_leaves_room_for_other_consumers() {
    let broker = start_with_topic(SESSION_PARTITIONS, "1000", 100);
    let mut greedy = ShareConsumer::join(broker.client(), "greedy");
    ask_for_partitions(&mut greedy, 100);
    let opened = (0..10).take_while(|number| open_session(&mut greedy, &number.to_string()) == NONE).count();
    assert_eq!(opened, 9);

    let mut other = ShareConsumer::join(broker.client(), "other");
    ask_for_partitions(&mut other, 80);
    assert_eq!(open_session(&mut other, "other"), NONE);
}

#[test]
fn a_share_group_with_much_state_leaves_room_for_other_groups() {
    let broker = start_with_topic(SHARE_STATE, "200", 60);
    let mut greedy = ShareConsumer::join(broker.client(), "greedy");
    ask_for_partitions(&mut greedy, 60);
    let response = greedy.client.call(1, &greedy.request.clone().with_max_records(1));
    let refused = response.responses[0].partitions.iter().filter(|partition| partition.error_code == POLICY_VIOLATION);
    assert_eq!(refused.count(), 15);
    assert_eq!(cap_metric(&broker, "used", SHARE_STATE), 180);

    let mut other = ShareConsumer::join(broker.client(), "other");
    let join_other_group = ShareGroupHeartbeatRequest::default()
        .with_group_id(text("others"))
        .with_member_id(text("other"))
        .with_subscribed_topic_names(Some(vec![text("t")]));
    assert_eq!(other.client.call(1, &join_other_group).error_code, NONE);
    other.request.group_id = Some(text("others"));
    other.acquire();
    broker.client().append("t", &["a"]);
    assert_eq!(other.acquire_offsets(), [0]);
}

#[test]
fn a_share_fetch_for_no_bytes_acquires_nothing_and_does_not_wait() {
    let broker = start_with_topic(SHARE_SESSIONS, "10", 1);
    let mut consumer = ShareConsumer::join(broker.client(), "first");
    consumer.acquire();
    broker.client().append("t", &["a"]);

    consumer.request.max_bytes = 0;
    consumer.send_long_poll();
    assert_eq!(consumer.receive_deliveries(), []);
    consumer.request.max_bytes = 1;
    assert_eq!(consumer.acquire(), [Delivery { offset: 0, count: 1 }]);
}

#[test]
fn a_consumer_that_finds_no_room_for_a_fetch_session_fetches_without_one() {
    for (setting, limit) in [(FETCH_SESSIONS, "1"), (FETCH_SESSION_BYTES, "5000")] {
        let broker = start_with_topic(setting, limit, 100);
        let open_session = |partitions| Client::fetch_request("t", 0..partitions, 0).with_session_epoch(0);
        assert_ne!(broker.client().call(12, &open_session(1)).session_id, 0);

        let response = broker.client().call(12, &open_session(100));
        assert_eq!(response.session_id, 0);
        assert_eq!(response.responses[0].partitions.len(), 100);
        assert_eq!(cap_metric(&broker, "refusals_total", setting), 1);
    }
}

/// Connects from a loopback address other than the usual one. Only Linux has such an address by default.
#[cfg(target_os = "linux")]
fn client_from_other_address(broker: &EmbeddedBroker) -> Client {
    use std::net::{Ipv4Addr, SocketAddr, TcpStream};

    use socket2::{Domain, Socket, Type};

    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.bind(&SocketAddr::from((Ipv4Addr::new(127, 0, 0, 2), 0)).into()).unwrap();
    socket.connect(&broker.address().into()).unwrap();
    socket.set_read_timeout(Some(TIMEOUT)).unwrap();
    Client { stream: TcpStream::from(socket) }
}

/// Opens fetch sessions of one partition until one is refused, and returns how many were opened.
#[cfg(target_os = "linux")]
fn open_fetch_sessions_until_refused(client: &mut Client) -> usize {
    let request = Client::fetch_request("t", 0..1, 0).with_session_epoch(0);
    (0..1000).take_while(|_| client.call(12, &request).session_id != 0).count()
}

#[test]
#[cfg(target_os = "linux")]
fn a_client_with_many_fetch_sessions_leaves_room_for_other_consumers() {
    for (setting, limit) in [(FETCH_SESSIONS, 100), (FETCH_SESSION_BYTES, 50_000)] {
        let broker = start_with_topic(setting, &limit.to_string(), 1);
        open_fetch_sessions_until_refused(&mut broker.client());
        let percent_used = 100 * cap_metric(&broker, "used", setting) / limit;
        assert!((89..=90).contains(&percent_used), "{percent_used}% of {setting}");
        assert!(open_fetch_sessions_until_refused(&mut broker.client()) > 0);

        // New connections from the same address do not get the rest.
        while open_fetch_sessions_until_refused(&mut broker.client()) > 0 {}
        assert!(open_fetch_sessions_until_refused(&mut client_from_other_address(&broker)) > 0);
    }
}

#[test]
fn a_fetch_session_that_outgrows_its_share_is_dropped() {
    let broker = start_with_topic(FETCH_SESSION_BYTES, "50000", 1);
    let mut client = broker.client();
    let session_id = client.call(12, &Client::fetch_request("t", 0..1, 0).with_session_epoch(0)).session_id;
    let partitions_that_fit = 50_000 / cap_metric(&broker, "used", FETCH_SESSION_BYTES) as i32;

    let grow = Client::fetch_request("t", 0..partitions_that_fit, 0).with_session_id(session_id);
    assert_eq!(client.call(12, &grow.clone().with_session_epoch(1)).error_code, NONE);
    assert_eq!(client.call(12, &grow.with_session_epoch(2)).error_code, FETCH_SESSION_ID_NOT_FOUND);
    assert_eq!(cap_metric(&broker, "evictions_total", FETCH_SESSION_BYTES), 1);
    assert_eq!(cap_metric(&broker, "used", FETCH_SESSION_BYTES), 0);
    assert_eq!(cap_metric(&broker, "used", FETCH_SESSIONS), 0);
}

/// Opens connections until one is refused, and returns those that were accepted.
fn connect_until_refused(connect: impl Fn() -> Client) -> Vec<Client> {
    let try_connect = |_| {
        let mut client = connect();
        client.is_accepted().then_some(client)
    };
    (0..200).map_while(try_connect).collect()
}

#[test]
#[cfg(target_os = "linux")]
fn an_address_with_many_connections_leaves_room_for_other_addresses() {
    let broker = EmbeddedBroker::start(&[HTTP_LISTENER, (CONNECTIONS, "100")]);
    let greedy = connect_until_refused(|| broker.client());
    assert_eq!(greedy.len(), 95);
    let others = connect_until_refused(|| client_from_other_address(&broker));
    assert_eq!(others.len(), 5);

    assert_eq!(cap_metric(&broker, "limit", CONNECTIONS), 100);
    assert_eq!(cap_metric(&broker, "used", CONNECTIONS), 100);
    assert_eq!(cap_metric(&broker, "refusals_total", CONNECTIONS), 2);
    assert_eq!(cap_metric(&broker, "used", CONNECTIONS_PER_IP), 95);
    drop(greedy);
    wait_until("only the other address is connected", || cap_metric(&broker, "used", CONNECTIONS_PER_IP) == 5);
    assert_eq!(cap_metric(&broker, "used", CONNECTIONS), 5);
}

#[test]
fn an_address_with_a_limit_of_its_own_may_take_every_connection() {
    for own_limit in [(CONNECTIONS_PER_IP, "40"), ("max.connections.per.ip.overrides", "127.0.0.1:40")] {
        let broker = EmbeddedBroker::start(&[(CONNECTIONS, "40"), own_limit]);
        assert_eq!(connect_until_refused(|| broker.client()).len(), 40);
    }
}

#[test]
fn a_connection_that_is_refused_for_the_sake_of_other_addresses_is_logged_with_the_cure() {
    let dir = tempfile::tempdir().unwrap();
    let broker = BrokerProcess::start(dir.path(), &["max.connections=20"]);
    assert_eq!(connect_until_refused(|| broker.client()).len(), 19);
    broker.read_log_until("kept for other addresses; raise max.connections, or set max.connections.per.ip");
}

#[test]
fn the_caps_on_connections_follow_their_settings() {
    let broker = EmbeddedBroker::start(&[HTTP_LISTENER]);
    let mut admin = broker.client();
    admin.set_config(ConfigResource::BROKER, CONNECTIONS, "50");
    admin.set_config(ConfigResource::BROKER, CONNECTIONS_PER_IP, "1");
    assert_eq!(cap_metric(&broker, "limit", CONNECTIONS), 50);
    assert_eq!(cap_metric(&broker, "limit", CONNECTIONS_PER_IP), 1);

    broker.client().expect_closed();
    assert_eq!(cap_metric(&broker, "refusals_total", CONNECTIONS_PER_IP), 1);
}

#[test]
fn named_settings_are_described_in_the_order_asked() {
    let broker = start_with_topic("max.partitions", "10", 1);
    let keys = ["segment.ms", "cleanup.policy", "no.such", "segment.ms", "retention.ms"];
    let resource = DescribeConfigsResource::default()
        .with_resource_type(ConfigResource::TOPIC_TYPE)
        .with_resource_name(text("t"))
        .with_configuration_keys(Some(keys.map(text).to_vec()));
    let response = broker.client().call(4, &DescribeConfigsRequest::default().with_resources(vec![resource]));

    let names: Vec<_> = response.results[0].configs.iter().map(|config| &*config.name).collect();
    assert_eq!(names, ["segment.ms", "cleanup.policy", "retention.ms"]);
}

#[test]
fn partitions_are_counted_against_their_cap() {
    let broker = start_with_topic("max.partitions", "10", 4);
    let mut client = broker.client();
    assert_eq!(client.try_create_partitions("t", 11), POLICY_VIOLATION);
    assert_eq!(cap_metric(&broker, "refusals_total", "max.partitions"), 1);
    assert_eq!(cap_metric(&broker, "used", "max.partitions"), 4);
    client.delete_topic("t");
    assert_eq!(cap_metric(&broker, "used", "max.partitions"), 0);
}

#[test]
fn a_refused_topic_is_logged_with_its_reason_but_not_without_end() {
    let dir = tempfile::tempdir().unwrap();
    let broker = BrokerProcess::start(dir.path(), &["max.partitions=5", "num.partitions=6"]);
    let mut client = broker.client();
    client.create_topic("t", 1, &[]);
    assert_eq!(client.try_create_topic("t", 1, &[]), TOPIC_ALREADY_EXISTS);
    assert_eq!(client.try_create_partitions("t", 6), POLICY_VIOLATION);
    let by_name = metadata_request::MetadataRequestTopic::default().with_name(Some(text("asked")));
    client.call(12, &MetadataRequest::default().with_topics(Some(vec![by_name])).with_allow_auto_topic_creation(true));

    let replicated = CreatableTopic::default().with_name(text("r")).with_num_partitions(1).with_replication_factor(3);
    for _ in 0..100 {
        client.call(7, &CreateTopicsRequest::default().with_topics(vec![replicated.clone()]));
    }
    client.create_topic("last", 1, &[]);

    let log = broker.read_log_until("created topic last");
    assert_contains(&log, "refused 5 partitions for topic t: 1 of max.partitions=5 are in use");
    assert_contains(&log, r#"refused to add partitions to topic "t" for 127.0.0.1"#);
    assert_contains(&log, r#"refused to auto-create topic "asked""#);
    assert_not_contains(&log, "TOPIC_ALREADY_EXISTS");
    assert_eq!(log.matches("replication factor of 3 cannot be reached").count(), 18);
}

#[test]
fn what_administrators_store_is_capped_by_settings() {
    let caps = ["max.acls", "max.scram.credentials", "max.quota.entities", "max.configured.groups"];
    let mut settings = caps.map(|setting| (setting, "1")).to_vec();
    settings.extend([acls::AUTHORIZER, acls::ANONYMOUS_IS_SUPER_USER].map(|line| line.split_once('=').unwrap()));
    settings.push(HTTP_LISTENER);
    let mut broker = EmbeddedBroker::start(&settings);
    let mut client = broker.client();
    let names = ["a", "b"];

    let new_acls = names.map(|name| acls::acl(acls::ALLOW, acls::READ, acls::TOPIC, name));
    assert_eq!(client.try_create_acls(new_acls.clone()), [NONE, POLICY_VIOLATION]);
    for (name, code) in names.into_iter().zip([NONE, POLICY_VIOLATION]) {
        let reset = [("share.auto.offset.reset", Some("earliest"))];
        assert_eq!(client.try_alter_configs(ConfigResource::group(name), &reset), code);

        let credential = alter_user_scram_credentials_request::ScramCredentialUpsertion::default()
            .with_name(text(name))
            .with_mechanism(SCRAM_SHA_512)
            .with_iterations(5000);
        let request = AlterUserScramCredentialsRequest::default().with_upsertions(vec![credential]);
        assert_eq!(client.call(0, &request).results[0].error_code, code);
    }
    client.set_quota("user", Some("a"), "producer_byte_rate", 1e9);

    // A limit that is raised while the broker runs takes effect at once.
    client.set_config(ConfigResource::BROKER, "max.acls", "2");
    assert_eq!(client.try_create_acls(new_acls), [NONE, NONE]);

    broker.set_for_restart("allow.everyone.if.no.acl.found", true);
    broker.restart();
    assert_eq!(caps.map(|setting| cap_metric(&broker, "used", setting)), [2, 1, 1, 1]);
    assert_eq!(caps.map(|setting| cap_metric(&broker, "limit", setting)), [2, 1, 1, 1]);
}
