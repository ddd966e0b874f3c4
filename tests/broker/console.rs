//! What the console is given, and who may ask. tests/interop drives its pages in a browser.

use std::fs;
use std::net::TcpStream;

use kbroker::Config;
use serde_json::{Value, json};

use crate::acls::{ALLOW, READ, TOPIC, acl, grant};
use crate::groups::commit;
use crate::support::*;

fn column(page: &Value, pointer: &str) -> Value {
    page["rows"].as_array().unwrap().iter().map(|row| row.pointer(pointer).cloned().unwrap_or_default()).collect()
}

#[test]
fn it_answers_only_under_its_own_names_and_changes_nothing() {
    let broker = Embedded::start(&[HTTP, ("http.allowed.hosts", "Broker.example")]);
    for (host, status) in
        [("localhost:1", 200), ("[::1]:1", 200), ("broker.example", 200), ("evil.example", 403), ("", 403)]
    {
        for path in ["/", "/metrics", "/api/topics"] {
            assert_eq!(Web { host: host.into(), ..broker.web() }.get(path).0, status, "{host} {path}");
        }
    }
    assert_eq!(Web { method: "POST", ..broker.web() }.get("/api/topics").0, 405);
    let paths = ["/../Cargo.toml", "/api/partitions?topic=none", "/api/topics?page=x"];
    assert_eq!(paths.map(|path| broker.web().get(path).0), [404, 404, 400]);
}

#[test]
fn idle_connections_keep_nobody_out() {
    let broker = Embedded::start(&[HTTP]);
    let _idle = Vec::from_iter((0..200).map(|_| TcpStream::connect(broker.web().address).unwrap()));
    assert_eq!(broker.web().get("/health").0, 200);
}

#[test]
fn records_are_read_from_any_start_in_pages_and_searched() {
    let broker = Embedded::start(&[HTTP]);
    let (mut client, web) = (broker.client(), broker.web());
    client.create("t", 2, &[]);
    let values: Vec<_> = (0..120).map(|number| format!("Value {number}")).collect();
    client.append("t", &Vec::from_iter(values.iter().map(String::as_str)));
    let browse = |query: &str| web.json(&format!("/api/records?topic=t&{query}"));
    assert_eq!(column(&browse(""), "/value/text"), json!(values[70..]));
    assert_eq!(column(&browse("time=0"), "/value/text"), json!(values[..50]));
    let first = browse("offset=30");
    let second = browse(&format!("cursor={}", first["cursor"].as_str().unwrap()));
    assert_eq!((&first["left"], column(&second, "/value/text")), (&json!(40), json!(values[80..])));
    assert_eq!(column(&browse("offset=0&search=vALUE+11"), "/offset").as_array().unwrap().len(), 11);

    client.produce("t", 1, batch(&["k=\u{1}", &"é".repeat(5000)], None)).unwrap();
    let tail = browse(&format!("cursor={}", second["cursor"].as_str().unwrap()));
    assert_eq!(
        (column(&tail, "/value/hex"), column(&tail, "/value/isCut")),
        (json!(["6b3d01", null]), json!([false, true]))
    );
    assert_eq!(column(&browse("partition=1&offset=1&single=1"), "/value/isCut"), json!([false]));
}

#[test]
fn with_logins_each_user_sees_what_the_acls_allow() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let settings = "authorizer.class.name = 'org.apache.kafka.metadata.authorizer.StandardAuthorizer'
        super.users = 'User:admin'\n[[users]]\nname = 'admin'\npassword = 'a'\n[[users]]\nname = 'bob'\npassword = 'b:c'";
    fs::write(file.path(), settings).unwrap();
    let config = Config::temporary().unwrap().file(file.path()).set(HTTP.0, HTTP.1);
    let broker = Embedded::of(config.set("listeners", "SASL_PLAINTEXT://127.0.0.1:0"));
    let mut admin = broker.client();
    admin.log_in("admin", "a");
    ["t", "secret"].iter().for_each(|topic| admin.create(topic, 1, &[]));
    commit(&mut admin, "secret-group", 0);
    grant(&mut admin, [acl(ALLOW, READ, TOPIC, "t").with_principal(text("User:bob"))]);

    let web = |login| Web { login, ..broker.web() };
    for login in [None, Some("bob:b"), Some("eve:"), Some("ANONYMOUS:")] {
        assert_eq!(["/", "/metrics", "/api/topics"].map(|path| web(login).get(path).0), [401; 3]);
    }
    let bob = web(Some("bob:b:c"));
    assert_eq!(column(&bob.json("/api/topics"), "/name"), json!(["t"]));
    assert_eq!((bob.get("/api/records?topic=t").0, &bob.json("/api/groups")["total"]), (200, &json!(0)));
    for view in [
        "records?topic=secret",
        "partitions?topic=none",
        "settings?topic=t",
        "group?group=secret-group",
        "members?group=g",
        "clients",
        "overview",
    ] {
        assert_eq!(bob.get(&format!("/api/{view}")).0, 403, "{view}");
    }
    let (_, metrics) = bob.get("/metrics");
    assert!(metrics.contains("topic=\"t\"") && !metrics.contains("secret") && !metrics.contains("kbroker_requests"));
    assert_eq!(column(&web(Some("admin:a")).json("/api/clients"), "/user"), json!(["admin"]));
}
