//! Logins, and what is served without one.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::*;
use rustix::process::Signal;
use tempfile::TempDir;

use crate::support::*;

const FAILED: i16 = 58;
const SETTINGS: &str = r#"
    listener.name.sasl_plaintext.plain.sasl.jaas.config = 'PlainLoginModule required user_carol="carol-secret";'
    [[users]]
    name = "alice"
    password = "alice-secret"
    [[users]]
    name = "bob"
    password_file = "bob.password"
"#;

fn start(overrides: &[&str]) -> (TempDir, Process) {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("b.toml"), SETTINGS).unwrap();
    fs::write(dir.path().join("bob.password"), "\u{feff}bob-secret\r\n").unwrap();
    let mut command = program(dir.path(), &[&["listeners=SASL_PLAINTEXT://127.0.0.1:0"], overrides].concat());
    let broker = Process::spawn(command.args(["--config", "b.toml"]).env("RUST_LOG", "trace"));
    (dir, broker)
}

#[test]
fn no_request_but_those_of_the_login_is_served_before_it_or_during_it() {
    let (_dir, broker) = start(&[]);
    let served = broker.client().call(0, &ApiVersionsRequest::default()).api_keys;
    for api in served.iter().filter(|api| ![17, 18, 36].contains(&api.api_key)) {
        for during in [false, true] {
            let mut client = broker.client();
            assert!(!during || client.handshake(1, "PLAIN") == 0);
            // Enough zeros after the header to be a request of any kind.
            let header = [api.api_key, api.max_version].map(i16::to_be_bytes).concat();
            client.stream.write_all(&[&200_u32.to_be_bytes()[..], &header, &[0; 196]].concat()).unwrap();
            client.expect_closed();
        }
    }
    assert_eq!(broker.log_until("many connections are refused").matches("without a login").count(), 20);
}

#[test]
fn a_stranger_gets_little_room_and_little_time() {
    let (_dir, broker) = start(&["socket.connection.setup.timeout.ms=2000"]);
    let (mut member, mut silent, mut large) = (broker.client(), broker.client(), broker.client());
    member.log_in("alice", "alice-secret");
    large.stream.write_all(&20_000_u32.to_be_bytes()).unwrap();
    large.expect_closed();
    silent.expect_closed();
    assert!(broker.log_until("did not log in within").contains("20000 bytes before its login"));
    member.create("t", 1, &[]);
    assert_eq!(member.append("t", &[&"x".repeat(100_000)]), 0);
}

#[test]
fn listed_users_have_every_mechanism_and_those_of_jaas_have_plain() {
    let (_dir, broker) = start(&[]);
    for (user, by_scram) in [("alice", 0), ("bob", 0), ("carol", FAILED)] {
        let password = format!("{user}-secret");
        assert_eq!(broker.client().log_in(user, &password).error_code, 0);
        assert_eq!(broker.client().log_in_by_scram(&Scram::new(user, &password)).1.error_code, by_scram);
    }
}

#[test]
fn an_unknown_user_fails_as_a_wrong_password_does() {
    let (_dir, broker) = start(&[]);
    let attempt = |user| {
        let (mut plain, mut scram) = (broker.client(), broker.client());
        let (by_plain, (challenge, by_scram)) =
            (plain.log_in(user, "guess"), scram.log_in_by_scram(&Scram::new(user, "guess")));
        [plain, scram].iter_mut().for_each(Client::expect_closed);
        (challenge.split_once(",s=").unwrap().1.to_owned(), by_plain, by_scram)
    };
    let [known, unknown, again] = ["alice", "nobody", "nobody"].map(attempt);
    assert_eq!((known.1.error_code, known.2.error_code), (FAILED, FAILED));
    assert_eq!((known.0.len(), &known.1, &known.2), (unknown.0.len(), &unknown.1, &unknown.2));
    assert_eq!(unknown, again);
}

#[test]
fn scram_takes_extensions_and_old_librdkafkas_nonce_but_no_other() {
    let (_dir, broker) = start(&[]);
    let code = |scram| broker.client().log_in_by_scram(&scram).1.error_code;
    let alice = || Scram::new("alice", "alice-secret");
    assert_eq!(code(Scram { extensions: ",tokenauth=false,trace=1", ..alice() }), 0);
    assert_eq!(code(Scram { nonce: |own, whole| format!("{own}{whole}"), ..alice() }), 0);
    assert_eq!(code(Scram { nonce: |_, whole| format!("x{whole}"), ..alice() }), FAILED);
    assert_eq!(code(Scram { nonce: |own, whole| format!("{own}{own}{whole}"), ..alice() }), FAILED);
    assert_eq!(code(Scram { nonce: |own, _| own.into(), ..alice() }), FAILED);
}

#[test]
fn after_the_first_handshake_tokens_are_bare() {
    let (_dir, broker) = start(&[]);
    let send = |client: &mut Client, token: &[u8]| {
        client.stream.write_all(&[&(token.len() as u32).to_be_bytes()[..], token].concat()).unwrap();
    };
    let exchange = |client: &mut Client, token: &[u8]| {
        let (_, mut size) = (send(client, token), [0; 4]);
        client.stream.read_exact(&mut size).unwrap();
        let mut answer = vec![0; u32::from_be_bytes(size) as usize];
        client.stream.read_exact(&mut answer).map(|()| answer).unwrap()
    };
    let (mut client, scram) = (broker.client(), Scram::new("alice", "alice-secret"));
    assert_eq!(client.handshake(0, "SCRAM-SHA-256"), 0);
    let (last, verifier) = scram.last(&exchange(&mut client, &scram.first()));
    assert_eq!((exchange(&mut client, &last), client.cluster().brokers.len()), (verifier, 1));
    let mut client = broker.client();
    client.handshake(0, "PLAIN");
    send(&mut client, b"\0alice\0guess");
    client.expect_closed();
}

#[test]
fn a_session_is_renewed_by_the_same_user_or_ends() {
    let (_dir, broker) = start(&["connections.max.reauth.ms=1000"]);
    let [mut renewing, mut changing, mut lapsing] = [(); 3].map(|()| broker.client());
    for client in [&mut renewing, &mut changing, &mut lapsing] {
        assert_eq!(client.log_in("alice", "alice-secret").session_lifetime_ms, 1000);
    }
    assert_eq!(changing.log_in("bob", "bob-secret").error_code, FAILED);
    changing.expect_closed();
    until("the session has ended", || {
        lapsing.send(0, &ApiVersionsRequest::default());
        match lapsing.stream.peek(&mut [0]) {
            Ok(1..) => Some(lapsing.receive::<ApiVersionsResponse>(0)).and(None),
            _ => Some(()),
        }
    });
    assert_eq!((renewing.log_in("alice", "alice-secret").error_code, renewing.cluster().brokers.len()), (0, 1));
}

#[test]
fn a_password_file_is_read_again_on_sighup() {
    let (dir, broker) = start(&[]);
    fs::write(dir.path().join("bob.password"), "new\n").unwrap();
    broker.signal(Signal::HUP);
    broker.log_until("password files again");
    assert_eq!(["bob-secret", "new"].map(|password| broker.client().log_in("bob", password).error_code), [FAILED, 0]);
}

#[test]
fn no_secret_is_shown_and_the_data_is_not_for_others() {
    let (dir, broker) = start(&[]);
    let mut client = broker.client();
    client.log_in("alice", "alice-secret");
    client.create("t", 1, &[]);
    broker.client().log_in("bob", "wrong-secret");
    let node = DescribeConfigsResource::default().with_resource_type(4).with_resource_name(text("0"));
    let request = DescribeConfigsRequest::default().with_resources(vec![node.with_configuration_keys(None)]);
    let described = client.call(4, &request.with_include_synonyms(true));
    let mut check = program(dir.path(), &["listeners=SASL_PLAINTEXT://127.0.0.1:0"]);
    let checked = String::from_utf8(check.args(["--config", "b.toml", "--check"]).output().unwrap().stdout).unwrap();
    for shown in [format!("{described:?}"), checked] {
        assert!(shown.contains("plain.sasl.jaas.config") && !shown.contains("-secret"), "{shown}");
    }
    assert!(!(broker.start_log.clone() + &broker.log_until("its login failed")).contains("-secret"));
    for file in ["redo.a", "metadata/00000000000000000000.log"] {
        assert_eq!(fs::metadata(dir.path().join("data").join(file)).unwrap().permissions().mode() & 0o007, 0);
    }
}

#[test]
fn an_open_listener_beyond_loopback_gets_a_warning() {
    let dir = tempfile::tempdir().unwrap();
    for (listener, warns) in
        [("PLAINTEXT://:0", true), ("PLAINTEXT://127.0.0.1:0", false), ("SASL_PLAINTEXT://:0", false)]
    {
        let broker = Process::start(dir.path(), &[&format!("listeners={listener}")]);
        assert_eq!(broker.start_log.contains("asks for no authentication"), warns, "{listener}");
    }
}
