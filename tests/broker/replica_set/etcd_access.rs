//! How a node connects to etcd: its endpoints, TLS and the login.

use std::io::{Read, Write};
use std::net::TcpListener;

use rustix::process::Signal;

use super::certificates::Authority;
use crate::support::*;

const LOGIN: [&str; 2] = ["replication.etcd.username=node", "replication.etcd.password=node-secret"];

/// Turns etcd's authentication on, with a user `node` who may use only the keys of the set `kbroker`.
fn enable_authentication(etcd: &Etcd, tls_flags: &[&str]) {
    let commands = [
        "user add root:root-secret",
        "role add root",
        "user grant-role root root",
        "user add node:node-secret",
        "role add kbroker",
        "role grant-permission kbroker --prefix readwrite /kbroker/kbroker/",
        "user grant-role node kbroker",
        "auth enable",
    ];
    for command in commands {
        etcd.control(&[tls_flags, &command.split(' ').collect::<Vec<_>>()].concat());
    }
}

/// Starts a new node with these further settings, and waits until it has logged `cause` as the reason for not joining.
#[track_caller]
fn expect_obstacle(set: &mut ReplicaSet, settings: &[&str], cause: &str) {
    let node = set.add_node();
    for setting in settings {
        node.set(setting);
    }
    node.launch();
    let line = node.wait_for_log(cause);
    assert_contains(&line, "cannot join the replica set: cannot use etcd");
    assert_not_contains(&node.log(), "secret");
    node.terminate();
}

/// Makes the leader of two nodes change, which takes a read, a watch and a swap.
#[track_caller]
fn assert_fails_over(set: &mut ReplicaSet) {
    let old_id = set.wait_for_in_sync(&[1, 2]);
    let old_epoch = set.node(old_id).status().epoch;
    set.node_mut(old_id).kill();
    assert!(set.leader().status().epoch > old_epoch);
}

#[test]
#[ignore = "needs etcd"]
fn endpoints_that_are_dead_frozen_or_not_etcd_are_passed_over() {
    let dead = ReservedPort::new();
    let frozen = TcpListener::bind("127.0.0.1:0").unwrap();
    let web_server = TcpListener::bind("127.0.0.1:0").unwrap();
    let web_url = format!("http://{}", web_server.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in web_server.incoming().map_while(Result::ok) {
            // The client may close the connection at any time, so errors are ignored.
            let _ = stream.read(&mut [0; 4096]);
            let _ = stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}");
            let _ = stream.read_to_end(&mut Vec::new());
        }
    });

    let etcd = Etcd::start(&[]);
    let https_url = format!("https://{}", etcd.address());
    let urls = format!("http://{},http://{},{web_url},{}", dead.address, frozen.local_addr().unwrap(), etcd.url());
    let mut set = ReplicaSet::new(etcd, &[&format!("replication.etcd.endpoints={urls}")]);
    set.add_node();
    set.add_node();
    set.start_all();
    assert_fails_over(&mut set);

    let endpoint = |url: &str| format!("replication.etcd.endpoints={url}");
    expect_obstacle(&mut set, &[&endpoint(&web_url)], "its answer is not etcd's");
    let kafka_url = format!("http://{}", set.leader().address());
    expect_obstacle(&mut set, &[&endpoint(&kafka_url)], "check the port");
    let authority = Authority::new();
    let trust_store = format!("replication.etcd.ssl.truststore.location={}", authority.trust_store());
    expect_obstacle(&mut set, &[&endpoint(&https_url), &trust_store], "whether etcd expects http:// or https://");
}

#[test]
#[ignore = "needs etcd"]
fn an_etcd_without_its_gateway_is_named_as_the_cause() {
    let mut set = ReplicaSet::new(Etcd::start(&["--enable-grpc-gateway=false"]), &[]);
    expect_obstacle(&mut set, &[], "enable-grpc-gateway");
}

#[test]
#[ignore = "needs etcd"]
fn writes_go_on_while_etcd_is_frozen_and_a_failover_works_afterwards() {
    let mut set = ReplicaSet::start(2, &[]);
    set.etcd.signal(Signal::STOP);
    set.node(1).wait_for_status("misses etcd", |status| !status.reaches_etcd);
    let mut client = set.node(1).client();
    client.create_topic("orders", 1, &[]);
    client.append("orders", &["a"]);

    set.etcd.signal(Signal::CONT);
    set.node(1).wait_for_status("reaches etcd", |status| status.reaches_etcd);
    assert_fails_over(&mut set);
    assert_eq!(set.leader().client().consume("orders"), ["a"]);
}

#[test]
#[ignore = "needs etcd"]
fn a_user_with_a_role_for_the_prefix_logs_in_again_whenever_its_token_is_void() {
    let mut set = ReplicaSet::start(2, &LOGIN);
    set.node(1).wait_for_log("etcd asks nobody for a password");
    enable_authentication(&set.etcd, &[]);
    let snapshot = set.etcd.take_snapshot();

    // Each login adds to etcd's log, so the tokens that the nodes get next lie beyond the end of the restored log.
    for _ in 0..10 {
        set.etcd.control(&["--user=root:root-secret", "put", "filler", "x"]);
    }
    // Deleting a user voids its tokens.
    set.etcd.control(&["--user=root:root-secret", "user", "delete", "node"]);
    set.node(2).wait_for_status("is locked out", |status| !status.reaches_etcd);
    set.etcd.control(&["--user=root:root-secret", "user", "add", "node:node-secret"]);
    set.etcd.control(&["--user=root:root-secret", "user", "grant-role", "node", "kbroker"]);
    set.node(2).wait_for_status("reaches etcd", |status| status.reaches_etcd);

    set.etcd.restore(&snapshot);
    assert_fails_over(&mut set);

    expect_obstacle(&mut set, &["replication.etcd.password=wrong-secret"], "correct replication.etcd.username and");
    expect_obstacle(&mut set, &["replication.name=other"], "needs a role with readwrite on the prefix");
    let no_login = ["replication.etcd.username=", "replication.etcd.password="];
    expect_obstacle(&mut set, &no_login, "set replication.etcd.username and replication.etcd.password");
}

#[test]
#[ignore = "needs etcd"]
fn a_standby_takes_over_from_a_leader_that_has_lost_etcd_and_the_other_standby() {
    let mut set = ReplicaSet::new(Etcd::start(&[]), &LOGIN);
    enable_authentication(&set.etcd, &[]);
    set.etcd.control(&["--user=root:root-secret", "user", "add", "first:node-secret"]);
    set.etcd.control(&["--user=root:root-secret", "user", "grant-role", "first", "kbroker"]);
    set.add_node().set("replication.etcd.username=first");
    set.add_node();
    set.add_node();
    set.start_all();

    set.etcd.control(&["--user=root:root-secret", "user", "delete", "first"]);
    set.node_mut(3).kill();
    set.node(2).wait_for_status("leads", |status| status.leader_id == Some(2));
    set.node(2).client().create_topic("orders", 1, &[]);
    assert_eq!(set.node(2).client().try_append("orders", &["a"]), Ok(0));
}

#[test]
#[ignore = "needs etcd"]
fn etcd_is_reached_over_tls_with_a_client_certificate_and_a_password() {
    let authority = Authority::new();
    let ca = authority.trust_store();
    let server = authority.key_store(Some("etcd"));
    let nameless = authority.key_store(None);
    let etcd =
        Etcd::start(&["--cert-file", &server, "--key-file", &server, "--trusted-ca-file", &ca, "--client-cert-auth"]);
    enable_authentication(&etcd, &["--cacert", &ca, "--cert", &nameless, "--key", &nameless]);

    let address = etcd.address();
    let trust_store = |path: &str| format!("replication.etcd.ssl.truststore.location={path}");
    let key_store = |path: &str| format!("replication.etcd.ssl.keystore.location={path}");
    let mut set = ReplicaSet::new(etcd, &[LOGIN[0], LOGIN[1], &trust_store(&ca), &key_store(&nameless)]);
    set.add_node();
    set.add_node();
    set.start_all();
    assert_fails_over(&mut set);

    let named = key_store(&authority.key_store(Some("node")));
    expect_obstacle(&mut set, &[&named], "use a certificate without one");
    let wants_certificate = "a client certificate that it trusts, in replication.etcd.ssl.keystore.location";
    expect_obstacle(&mut set, &[&key_store("")], wants_certificate);
    let stranger = Authority::new();
    let wrong_ca = trust_store(&stranger.trust_store());
    expect_obstacle(&mut set, &[&wrong_ca], "checked against replication.etcd.ssl.truststore.location");
    let by_name = format!("replication.etcd.endpoints=https://localhost:{}", address.port());
    expect_obstacle(&mut set, &[&by_name], "connect by a name that the server's certificate has");
    let without_tls = format!("replication.etcd.endpoints=http://{address}");
    expect_obstacle(&mut set, &[&without_tls, &trust_store(""), &key_store("")], "https://");
}

#[test]
fn the_check_opens_the_tls_files_for_etcd_and_for_the_other_nodes() {
    let authority = Authority::new();
    let key_store = format!("ssl.keystore.location={}", authority.key_store(None));
    let dir = tempfile::tempdir().unwrap();
    let check = |etcd_ca: &str, nodes_ca: &str| {
        let settings = [
            "node.id=1",
            "listeners=SSL://127.0.0.1:0",
            &key_store,
            "replication.etcd.endpoints=https://127.0.0.1:1",
            &format!("replication.etcd.ssl.truststore.location={etcd_ca}"),
            &format!("ssl.truststore.location={nodes_ca}"),
        ];
        let mut command = kbroker_command(dir.path(), &settings);
        command.arg("--check");
        command
    };

    let ca = authority.trust_store();
    assert!(check(&ca, &ca).output().unwrap().status.success());
    assert_contains(&failure_message(&mut check("missing-etcd.pem", &ca)), "missing-etcd.pem");
    assert_contains(&failure_message(&mut check(&ca, "missing-nodes.pem")), "missing-nodes.pem");
}
