//! Tests of the data that the web console gets, and of who may ask. `tests/interop` drives its pages in a browser.

use std::fs;
use std::net::TcpStream;

use kbroker::Config;
use serde_json::{Value, json};

use crate::support::acls::{ALLOW, READ, TOPIC, acl};
use crate::support::*;

/// Returns an array with the value at a JSON pointer in each row of a page, or null for a row that has none.
fn column(page: &Value, pointer: &str) -> Value {
    page["rows"].as_array().unwrap().iter().map(|row| row.pointer(pointer).cloned().unwrap_or_default()).collect()
}

#[test]
fn the_console_answers_only_under_its_own_host_names_and_changes_nothing() {
    let broker = EmbeddedBroker::start(&[HTTP_LISTENER, ("http.allowed.hosts", "Broker.example")]);
    let cases = [("localhost:1", 200), ("[::1]:1", 200), ("broker.example", 200), ("evil.example", 403), ("", 403)];
    for (host, status) in cases {
        let http = HttpClient { host: host.into(), ..broker.http() };
        for path in ["/", "/metrics", "/api/topics"] {
            assert_eq!(http.request(path).status, status, "{host} {path}");
        }
    }

    assert_eq!(HttpClient { method: "POST", ..broker.http() }.request("/api/topics").status, 405);
    assert_eq!(broker.http().request("/../Cargo.toml").status, 404);
    assert_eq!(broker.http().request("/api/partitions?topic=none").status, 404);
    assert_eq!(broker.http().request("/api/topics?page=x").status, 400);
}

#[test]
fn idle_connections_keep_nobody_out() {
    let broker = EmbeddedBroker::start(&[HTTP_LISTENER]);
    let _idle_connections: Vec<_> = (0..200).map(|_| TcpStream::connect(broker.http().address).unwrap()).collect();
    assert_eq!(broker.http().request("/health").status, 200);
}

#[test]
fn records_are_read_from_any_start_in_pages_and_searched() {
    let broker = EmbeddedBroker::start(&[HTTP_LISTENER]);
    let mut client = broker.client();
    client.create_topic("t", 2, &[]);
    let values: Vec<_> = (0..120).map(|number| format!("Value {number}")).collect();
    client.append("t", &Vec::from_iter(values.iter().map(String::as_str)));
    let browse = |query: &str| broker.http().json(&format!("/api/records?topic=t&{query}"));
    let page_after = |page: &Value| browse(&format!("cursor={}", page["cursor"].as_str().unwrap()));

    // A page has 50 records, and shows the newest by default.
    assert_eq!(column(&browse(""), "/value/text"), json!(values[70..]));
    assert_eq!(column(&browse("time=0"), "/value/text"), json!(values[..50]));
    let first_page = browse("offset=30");
    let second_page = page_after(&first_page);
    assert_eq!(first_page["left"], json!(40));
    assert_eq!(column(&second_page, "/value/text"), json!(values[80..]));

    // A search ignores case. This one finds the values 11 and 110 to 119.
    assert_eq!(column(&browse("offset=0&search=vALUE+11"), "/offset").as_array().unwrap().len(), 11);

    // The last cursor leads to new records. A binary value is shown in hex, and a long one is truncated.
    client.try_append_to("t", 1, &["k=\u{1}", &"é".repeat(5000)]).unwrap();
    let third_page = page_after(&second_page);
    assert_eq!(column(&third_page, "/value/hex"), json!(["6b3d01", null]));
    assert_eq!(column(&third_page, "/value/isCut"), json!([false, true]));
    assert_eq!(column(&browse("partition=1&offset=1&single=1"), "/value/isCut"), json!([false]));
}

#[test]
fn with_logins_each_user_sees_what_the_acls_allow() {
    const SETTINGS: &str = "
        authorizer.class.name = 'org.apache.kafka.metadata.authorizer.StandardAuthorizer'
        super.users = 'User:admin'
        [[users]]
        name = 'admin'
        password = 'a'
        [[users]]
        name = 'bob'
        password = 'b:c'
    ";
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(file.path(), SETTINGS).unwrap();
    let config = Config::temporary()
        .unwrap()
        .file(file.path())
        .set("http.listener", "127.0.0.1:0")
        .set("listeners", "SASL_PLAINTEXT://127.0.0.1:0");
    let broker = EmbeddedBroker::from_config(config);

    let mut admin = broker.client();
    admin.log_in("admin", "a");
    admin.create_topic("t", 1, &[]);
    admin.create_topic("secret", 1, &[]);
    admin.commit_offset("secret-group", 0);
    admin.create_acls([acl(ALLOW, READ, TOPIC, "t").with_principal(text("User:bob"))]);

    // Nothing is shown without valid credentials.
    let http_as = |credentials| HttpClient { credentials, ..broker.http() };
    for credentials in [None, Some("bob:b"), Some("eve:"), Some("ANONYMOUS:")] {
        for path in ["/", "/metrics", "/api/topics"] {
            assert_eq!(http_as(credentials).request(path).status, 401, "{credentials:?} {path}");
        }
    }

    // Bob sees the one topic that his ACL allows, and nothing else.
    let bob = http_as(Some("bob:b:c"));
    assert_eq!(column(&bob.json("/api/topics"), "/name"), json!(["t"]));
    assert_eq!(bob.request("/api/records?topic=t").status, 200);
    assert_eq!(bob.json("/api/groups")["total"], json!(0));
    for view in [
        "records?topic=secret",
        "partitions?topic=none",
        "settings?topic=t",
        "group?group=secret-group",
        "members?group=g",
        "clients",
        "overview",
    ] {
        assert_eq!(bob.request(&format!("/api/{view}")).status, 403, "{view}");
    }
    let metrics = bob.request("/metrics").body;
    assert_contains(&metrics, "topic=\"t\"");
    assert_not_contains(&metrics, "secret");
    assert_not_contains(&metrics, "kbroker_requests");

    assert_eq!(column(&http_as(Some("admin:a")).json("/api/clients"), "/user"), json!(["admin"]));
}
