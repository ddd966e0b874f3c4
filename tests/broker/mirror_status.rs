//! Tests of what `kbroker mirror status`, the metrics, the console and the health check say about a mirror.

use std::net::SocketAddr;

use kafka_protocol::messages::AlterUserScramCredentialsRequest;
use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;
use rustix::process::Signal;

use crate::support::acls::*;
use crate::support::*;

const LAG: &str = "kbroker_mirror_lag";
const CAUGHT_UP: &str = "kbroker_mirror_caught_up";
const OFTEN: &str = "20";
/// With this refresh interval, only a check makes the mirror refresh a second time.
const HARDLY_EVER: &str = "3600000";

fn start_mirror(source: SocketAddr, refresh_interval_ms: &str) -> EmbeddedBroker {
    let address = source.to_string();
    EmbeddedBroker::start(&[
        HTTP_LISTENER,
        ("mirror.bootstrap.servers", &address),
        ("mirror.refresh.interval.ms", refresh_interval_ms),
    ])
}

/// Runs `kbroker mirror status`, checks its exit code, and returns all that it printed.
#[track_caller]
fn status(broker: &EmbeddedBroker, expected_code: i32) -> String {
    let listeners = format!("listeners=PLAINTEXT://{}", broker.address());
    let output = kbroker_command(&std::env::temp_dir(), &[&listeners]).args(["mirror", "status"]).output().unwrap();
    let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_eq!(output.status.code(), Some(expected_code), "{printed}");
    printed
}

#[track_caller]
fn assert_lag_is_unknown(mirror: &EmbeddedBroker) {
    assert_eq!(mirror.http().metric(LAG), None);
    assert_eq!(mirror.http().metric(CAUGHT_UP), Some(0.0));
    assert!(mirror.http().json("/api/overview")["mirror"]["lag"].is_null());
}

#[test]
fn partitions_that_a_quota_keeps_out_of_every_fetch_response_count_as_behind() {
    let source = EmbeddedBroker::start(&[]);
    let mut client = source.client();
    client.create_topic("t", 8, &[]);
    client.set_quota("client-id", Some("kbroker-mirror"), "consumer_byte_rate", 1000.0);
    let value = "x".repeat(500_000);
    for partition in 0..8 {
        for _ in 0..6 {
            client.try_append_to("t", partition, &[&value]).unwrap();
        }
    }

    let mirror = start_mirror(source.address(), OFTEN);
    assert_contains(&status(&mirror, 1), "offsets behind, in 8 of 8 partitions");

    let copied = |partition| {
        let response = mirror.client().call(12, &Client::fetch_request("t", partition..partition + 1, 0));
        response.responses[0].partitions[0].high_watermark
    };
    wait_until("the lag is all that is missing", || {
        let missing = 48 - (0..8).map(copied).sum::<i64>();
        missing > 0 && mirror.http().metric(LAG) == Some(missing as f64)
    });
    assert_eq!(mirror.http().metric(CAUGHT_UP), Some(0.0));
}

#[test]
fn topics_and_groups_that_are_hidden_from_the_mirror_keep_the_copy_from_being_complete() {
    let (source, _dir) = start_with_authorizer(&[], |admin| {
        admin.create_topic("t", 1, &[]);
        admin.create_topic("secret", 1, &[]);
        admin.append("t", &["a"]);
        admin.commit_offset("private", 1);
        admin.create_acls([
            acl(ALLOW, READ, TOPIC, "t"),
            acl(ALLOW, DESCRIBE_CONFIGS, TOPIC, "*"),
            acl(ALLOW, ALTER, CLUSTER, "kafka-cluster"),
            acl(ALLOW, DESCRIBE_CONFIGS, CLUSTER, "kafka-cluster"),
        ]);
    });
    let mut admin = source.client();
    let mirror = start_mirror(source.addresses[0], OFTEN);

    let printed = status(&mirror, 1);
    assert_contains(&printed, "topic \"secret\" is hidden from the mirror's user");
    assert_contains(&printed, "\"private\"");
    assert_lag_is_unknown(&mirror);
    assert_eq!(mirror.http().metric("kbroker_mirror_topic_lag{topic=\"t\"}"), Some(0.0));
    assert_contains(&mirror.http().json("/api/overview")["mirror"]["notCopied"].to_string(), "secret");
    assert_contains(&mirror.http().json("/health")["warnings"].to_string(), "lag is not known");

    admin.create_acls([
        acl(ALLOW, READ, TOPIC, "*"),
        acl(ALLOW, DESCRIBE, GROUP, "*"),
        acl(ALLOW, DESCRIBE_CONFIGS, GROUP, "*"),
    ]);
    status(&mirror, 0);
    assert_eq!(mirror.client().committed_offset("private"), Some(1));

    // Without this right, the source would hide topics and groups without a sign.
    admin.create_acls([acl(DENY, DESCRIBE, CLUSTER, "kafka-cluster")]);
    assert_contains(&status(&mirror, 1), "cannot tell whether topics or groups are hidden");
}

#[test]
fn a_user_with_rights_on_only_some_topics_and_none_on_the_cluster_has_no_total_lag() {
    let (source, _dir) = start_with_authorizer(&[], |admin| {
        admin.create_topic("t", 1, &[]);
        admin.create_topic("secret", 1, &[]);
        admin.create_acls([acl(ALLOW, READ, TOPIC, "t"), acl(ALLOW, DESCRIBE_CONFIGS, TOPIC, "t")]);
    });
    let mirror = start_mirror(source.addresses[0], OFTEN);

    assert_contains(&status(&mirror, 1), "the mirror's user may describe only some");
    assert_lag_is_unknown(&mirror);
    assert_eq!(mirror.http().metric("kbroker_mirror_topic_lag{topic=\"t\"}"), Some(0.0));
}

#[test]
fn the_status_passes_only_once_the_latest_commits_topics_and_records_are_copied() {
    let source = EmbeddedBroker::start(&[]);
    let mut client = source.client();
    client.create_topic("t", 1, &[]);
    client.append("t", &["a", "b", "c"]);
    client.commit_offset("g", 2);

    // The first refresh comes before the records, and so cannot copy the commit.
    let mirror = start_mirror(source.address(), HARDLY_EVER);
    assert_contains(&status(&mirror, 0), "has caught up");
    assert_eq!(mirror.client().committed_offset("g"), Some(2));

    client.commit_offset("g", 3);
    client.create_topic("u", 1, &[]);
    client.append("u", &["new"]);
    status(&mirror, 0);
    assert_eq!(mirror.client().committed_offset("g"), Some(3));
    assert_eq!(mirror.client().consume("u"), ["new"]);
    assert_eq!(mirror.http().metric(CAUGHT_UP), Some(1.0));
}

#[test]
fn a_source_that_hangs_or_is_dead_shows_in_the_status_and_in_health() {
    let dir = tempfile::tempdir().unwrap();
    let source = BrokerProcess::start(dir.path(), &[]);
    source.client().create_topic("t", 1, &[]);
    source.client().append("t", &["a"]);
    let mirror = start_mirror(source.addresses[0], OFTEN);
    let assert_is_unhealthy = || {
        assert_lag_is_unknown(&mirror);
        assert_eq!(mirror.http().metric("kbroker_mirror_topic_lag{topic=\"t\"}"), None);
        assert_eq!(mirror.http().metric("kbroker_mirror_following"), Some(0.0));
        assert_eq!(mirror.http().request("/health").status, 503);
        assert_eq!(mirror.http().request("/health/live").status, 200);
        let health = run_health_command("PLAINTEXT", mirror.address(), &[]);
        assert_eq!(health.status.code(), Some(1));
        assert_contains(&String::from_utf8_lossy(&health.stderr), "source does not answer");
    };
    status(&mirror, 0);

    source.signal(Signal::STOP);
    assert_contains(&status(&mirror, 1), "the source does not answer");
    assert_is_unhealthy();

    source.signal(Signal::CONT);
    source.client().commit_offset("g", 1);
    status(&mirror, 0);
    assert_eq!(mirror.client().committed_offset("g"), Some(1));
    assert_eq!(mirror.http().request("/health").status, 200);

    let address = source.addresses[0];
    source.kill();
    assert_contains(&status(&mirror, 1), &format!("the source at {address}"));
    assert_is_unhealthy();
}

#[test]
fn the_status_lists_each_user_who_needs_a_password_without_failing() {
    const SCRAM_SHA_256: i8 = 1;
    let add_user = |broker: &EmbeddedBroker, name| {
        let upsertion = ScramCredentialUpsertion::default()
            .with_name(text(name))
            .with_mechanism(SCRAM_SHA_256)
            .with_iterations(4096)
            .with_salt(vec![1; 16].into())
            .with_salted_password(vec![2; 32].into());
        let request = AlterUserScramCredentialsRequest::default().with_upsertions(vec![upsertion]);
        assert_eq!(broker.client().call(0, &request).results[0].error_code, NONE);
    };
    let source = EmbeddedBroker::start(&[]);
    let mirror = start_mirror(source.address(), OFTEN);
    add_user(&source, "alice");
    add_user(&source, "bob");
    add_user(&mirror, "bob");

    let printed = status(&mirror, 0);
    assert_contains(&printed, "user \"alice\" needs a password");
    assert_not_contains(&printed, "bob");
    assert_contains(&status(&source, 1), "it is not a mirror");
}
