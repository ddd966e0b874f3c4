//! Tests of SASL logins, and of what is served without one.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::*;
use rustix::process::Signal;
use tempfile::TempDir;

use crate::support::*;

const SASL_LISTENER: &str = "listeners=SASL_PLAINTEXT://127.0.0.1:0";
const USERS: &str = r#"
    listener.name.sasl_plaintext.plain.sasl.jaas.config = 'PlainLoginModule required user_carol="carol-secret";'
    [[users]]
    name = "alice"
    password = "alice-secret"
    [[users]]
    name = "bob"
    password_file = "bob.password"
"#;

/// Starts a broker that has a SASL listener and the `USERS`, and logs at the trace level.
fn start_with_users(overrides: &[&str]) -> (TempDir, BrokerProcess) {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("b.toml"), USERS).unwrap();
    // The byte order mark and the line end are not part of the password.
    fs::write(dir.path().join("bob.password"), "\u{feff}bob-secret\r\n").unwrap();

    let mut command = kbroker_command(dir.path(), &[&[SASL_LISTENER], overrides].concat());
    let broker = BrokerProcess::spawn(command.args(["--config", "b.toml"]).env("RUST_LOG", "trace"));
    (dir, broker)
}

#[test]
fn only_the_requests_of_the_login_are_served_before_it_or_during_it() {
    let (_dir, broker) = start_with_users(&[]);
    let login_keys = [ApiKey::SaslHandshake, ApiKey::ApiVersions, ApiKey::SaslAuthenticate].map(|key| key as i16);
    for api in broker.client().call(0, &ApiVersionsRequest::default()).api_keys {
        if login_keys.contains(&api.api_key) {
            continue;
        }

        // There are enough zeros after the key and the version to make a request of any kind.
        let request = [&api.api_key.to_be_bytes()[..], &api.max_version.to_be_bytes(), &[0; 196]].concat();
        for after_handshake in [false, true] {
            let mut client = broker.client();
            if after_handshake {
                assert_eq!(client.sasl_handshake(1, "PLAIN"), NONE);
            }
            client.stream.write_all(&length_prefixed(&request)).unwrap();
            client.expect_closed();
        }
    }

    // Only the first refusals are logged one by one.
    assert_eq!(broker.read_log_until("many connections are refused").matches("without a login").count(), 20);
}

#[test]
fn an_unauthenticated_connection_gets_little_memory_and_little_time() {
    let (_dir, broker) = start_with_users(&["socket.connection.setup.timeout.ms=2000"]);
    let mut authenticated = broker.client();
    let mut silent = broker.client();
    let mut oversized = broker.client();
    authenticated.log_in("alice", "alice-secret");

    oversized.stream.write_all(&20_000_u32.to_be_bytes()).unwrap();
    oversized.expect_closed();
    silent.expect_closed();
    assert_contains(&broker.read_log_until("did not log in within"), "20000 bytes before its login");

    // Neither limit applies after a login.
    authenticated.create_topic("t", 1, &[]);
    assert_eq!(authenticated.append("t", &[&"x".repeat(100_000)]), 0);
}

#[test]
fn listed_users_have_every_mechanism_and_jaas_users_have_only_plain() {
    let (_dir, broker) = start_with_users(&[]);
    for (user, scram_error) in [("alice", NONE), ("bob", NONE), ("carol", SASL_AUTHENTICATION_FAILED)] {
        let password = format!("{user}-secret");
        assert_eq!(broker.client().log_in(user, &password).error_code, NONE);
        let scram_login = broker.client().log_in_with_scram(&ScramClient::new(user, &password));
        assert_eq!(scram_login.response.error_code, scram_error);
    }
}

/// All that a client can observe when it tries a wrong password with PLAIN and with SCRAM.
#[derive(Debug, PartialEq)]
struct FailedLogins {
    plain_response: SaslAuthenticateResponse,
    scram_response: SaslAuthenticateResponse,
    /// The SCRAM challenge without its random nonce.
    salt_and_iterations: String,
}

fn guess_password(broker: &BrokerProcess, user: &str) -> FailedLogins {
    let mut plain_client = broker.client();
    let mut scram_client = broker.client();
    let plain_response = plain_client.log_in(user, "guess");
    let scram_login = scram_client.log_in_with_scram(&ScramClient::new(user, "guess"));
    plain_client.expect_closed();
    scram_client.expect_closed();

    let (_nonce, salt_and_iterations) = scram_login.server_first.split_once(",s=").unwrap();
    FailedLogins {
        plain_response,
        scram_response: scram_login.response,
        salt_and_iterations: salt_and_iterations.into(),
    }
}

#[test]
fn an_unknown_user_fails_as_a_wrong_password_does() {
    let (_dir, broker) = start_with_users(&[]);
    let known = guess_password(&broker, "alice");
    assert_eq!(known.plain_response.error_code, SASL_AUTHENTICATION_FAILED);
    assert_eq!(known.scram_response.error_code, SASL_AUTHENTICATION_FAILED);

    let unknown = guess_password(&broker, "nobody");
    assert_eq!(unknown.plain_response, known.plain_response);
    assert_eq!(unknown.scram_response, known.scram_response);
    assert_eq!(unknown.salt_and_iterations.len(), known.salt_and_iterations.len());

    // The made-up salt stays the same, as a real one does.
    assert_eq!(guess_password(&broker, "nobody"), unknown);
}

#[test]
fn scram_accepts_extensions_and_old_librdkafkas_nonce_but_no_other() {
    let (_dir, broker) = start_with_users(&[]);
    let alice = || ScramClient::new("alice", "alice-secret");
    let login_error = |scram| broker.client().log_in_with_scram(&scram).response.error_code;
    assert_eq!(login_error(ScramClient { extensions: ",tokenauth=false,trace=1", ..alice() }), NONE);

    // Old versions of librdkafka put their own nonce before the combined one.
    assert_eq!(login_error(ScramClient { final_nonce: |own, combined| format!("{own}{combined}"), ..alice() }), NONE);

    let wrong_nonces: [fn(&str, &str) -> String; 3] =
        [|_, combined| format!("x{combined}"), |own, combined| format!("{own}{own}{combined}"), |own, _| own.into()];
    for final_nonce in wrong_nonces {
        assert_eq!(login_error(ScramClient { final_nonce, ..alice() }), SASL_AUTHENTICATION_FAILED);
    }
}

#[test]
fn after_a_v0_handshake_tokens_are_sent_without_a_request_header() {
    let (_dir, broker) = start_with_users(&[]);
    let send_token = |client: &mut Client, token: &[u8]| client.stream.write_all(&length_prefixed(token)).unwrap();

    let mut client = broker.client();
    let scram = ScramClient::new("alice", "alice-secret");
    assert_eq!(client.sasl_handshake(0, "SCRAM-SHA-256"), NONE);
    send_token(&mut client, &scram.client_first());
    let messages = scram.final_messages(&client.receive_frame());
    send_token(&mut client, &messages.client_final);
    assert_eq!(client.receive_frame(), messages.server_final);
    assert_eq!(client.metadata().brokers.len(), 1);

    // Such a token has no place for an error code, so a failure only closes the connection.
    let mut client = broker.client();
    client.sasl_handshake(0, "PLAIN");
    send_token(&mut client, b"\0alice\0guess");
    client.expect_closed();
}

#[test]
fn a_session_is_reauthenticated_by_the_same_user_or_ends() {
    let (_dir, broker) = start_with_users(&["connections.max.reauth.ms=1000"]);
    let mut renewing = broker.client();
    let mut changing_user = broker.client();
    let mut expiring = broker.client();
    for client in [&mut renewing, &mut changing_user, &mut expiring] {
        assert_eq!(client.log_in("alice", "alice-secret").session_lifetime_ms, 1000);
    }

    assert_eq!(changing_user.log_in("bob", "bob-secret").error_code, SASL_AUTHENTICATION_FAILED);
    changing_user.expect_closed();

    wait_until("the session has ended", || {
        expiring.send(0, &ApiVersionsRequest::default());
        let is_answered = expiring.stream.peek(&mut [0]).is_ok_and(|read| read > 0);
        if is_answered {
            expiring.receive::<ApiVersionsResponse>(0);
        }
        !is_answered
    });

    // This session has expired by now too, but its next request is a login.
    assert_eq!(renewing.log_in("alice", "alice-secret").error_code, NONE);
    assert_eq!(renewing.metadata().brokers.len(), 1);
}

#[test]
fn a_password_file_is_read_again_on_sighup() {
    let (dir, broker) = start_with_users(&[]);
    fs::write(dir.path().join("bob.password"), "new\n").unwrap();
    broker.signal(Signal::HUP);
    broker.read_log_until("password files again");
    assert_eq!(broker.client().log_in("bob", "bob-secret").error_code, SASL_AUTHENTICATION_FAILED);
    assert_eq!(broker.client().log_in("bob", "new").error_code, NONE);
}

#[test]
fn no_secret_is_shown_and_other_users_cannot_read_the_data() {
    const PERMISSIONS_OF_OTHERS: u32 = 0o007;

    let (dir, broker) = start_with_users(&[]);
    let mut client = broker.client();
    client.log_in("alice", "alice-secret");
    client.create_topic("t", 1, &[]);
    broker.client().log_in("bob", "wrong-secret");

    // DescribeConfigs and `--check` name the JAAS setting, but hide its value.
    let all_broker_configs = DescribeConfigsResource::default()
        .with_resource_type(ConfigResource::BROKER_TYPE)
        .with_resource_name(text("0"))
        .with_configuration_keys(None);
    let request =
        DescribeConfigsRequest::default().with_resources(vec![all_broker_configs]).with_include_synonyms(true);
    let described = format!("{:?}", client.call(4, &request));
    let check = kbroker_command(dir.path(), &[SASL_LISTENER]).args(["--config", "b.toml", "--check"]).output().unwrap();
    for shown in [described, String::from_utf8(check.stdout).unwrap()] {
        assert_contains(&shown, "plain.sasl.jaas.config");
        assert_not_contains(&shown, "-secret");
    }

    // The trace log has no password either, right or wrong.
    let log = broker.start_log.clone() + &broker.read_log_until("its login failed");
    assert_not_contains(&log, "-secret");

    for file in ["redo.a", "metadata/00000000000000000000.log"] {
        let mode = fs::metadata(dir.path().join("data").join(file)).unwrap().permissions().mode();
        assert_eq!(mode & PERMISSIONS_OF_OTHERS, 0);
    }
}

#[test]
fn a_listener_beyond_loopback_without_authentication_gets_a_warning() {
    let dir = tempfile::tempdir().unwrap();
    let cases = [("PLAINTEXT://:0", true), ("PLAINTEXT://127.0.0.1:0", false), ("SASL_PLAINTEXT://:0", false)];
    for (listener, has_warning) in cases {
        let broker = BrokerProcess::start(dir.path(), &[&format!("listeners={listener}")]);
        assert_eq!(broker.start_log.contains("asks for no authentication"), has_warning, "{listener}");
    }
}

#[test]
fn a_mirror_logs_in_again_before_its_sessions_end() {
    let listeners = "listeners=PLAINTEXT://127.0.0.1:0,SASL_PLAINTEXT://127.0.0.1:0";
    let (dir, source) = start_with_users(&[listeners, "connections.max.reauth.ms=3000"]);
    source.client().create_topic("t", 1, &[]);
    let overrides = [
        "log.dirs=mirror",
        &format!("mirror.bootstrap.servers={}", source.addresses[1]),
        "mirror.security.protocol=SASL_PLAINTEXT",
        "mirror.sasl.mechanism=SCRAM-SHA-256",
        r#"mirror.sasl.jaas.config=ScramLoginModule required username="alice" password="alice-secret";"#,
    ];
    let mirror = BrokerProcess::start(dir.path(), &overrides);
    wait_until("the topic is copied", || !mirror.client().metadata().topics.is_empty());

    // Each of these sessions begins after the mirror's, and so ends after them.
    for _ in 0..2 {
        let mut expiring = Client::connect(source.addresses[1]);
        assert_eq!(expiring.log_in("alice", "alice-secret").error_code, NONE);
        wait_until("the session has ended", || {
            expiring.send(0, &ApiVersionsRequest::default());
            let is_answered = expiring.stream.peek(&mut [0]).is_ok_and(|read| read > 0);
            if is_answered {
                expiring.receive::<ApiVersionsResponse>(0);
            }
            !is_answered
        });
    }
    source.client().append("t", &["a"]);
    wait_until("the record is copied", || mirror.client().high_watermark("t") == 1);
    assert_not_contains(&mirror.read_available_log(), "closed the connection");
}
