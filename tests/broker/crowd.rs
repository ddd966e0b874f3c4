//! Many connections, few descriptors, and topics that come and go.

use std::io::Write;

use kafka_protocol::messages::{ApiVersionsRequest, ApiVersionsResponse, FetchResponse};
use rustix::process::{Resource as Limit, Rlimit, getrlimit, setrlimit};

use crate::support::*;

#[test]
fn five_thousand_idle_connections_and_five_hundred_long_polls_fit_in_48_mib() {
    let maximum = getrlimit(Limit::Nofile).maximum;
    setrlimit(Limit::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let dir = tempfile::tempdir().unwrap();
    // The broker has to raise its limit to take them.
    let broker = Process::with_descriptors(dir.path(), (256, 10_240), &[]);
    let mut clients = broker.clients(5500);
    clients[500].create("t", 1, &[]);
    let poll = Client::fetch_request("t", 0..1, 0).with_min_bytes(1).with_max_wait_ms(i32::MAX);
    clients[..500].iter_mut().for_each(|client| client.send(12, &poll));
    clients[500].append("t", &["a"]);
    clients[..500].iter_mut().for_each(|client| assert_eq!(values(&client.receive::<FetchResponse>(12)), ["a"]));
    broker.assert_peak_below(48);
}

#[test]
fn running_out_of_descriptors_refuses_connections_and_harms_no_log() {
    let dir = tempfile::tempdir().unwrap();
    let start = || Process::with_descriptors(dir.path(), (128, 128), &["socket.send.buffer.bytes=100000"]);
    let (broker, value) = (start(), "x".repeat(66_000));
    let mut client = broker.client();
    client.create("t", 150, &[]);
    let write = |client: &mut Client, offset| {
        (0..150).for_each(|partition| assert_eq!(client.produce("t", partition, batch(&[&value], None)), Ok(offset)));
    };
    write(&mut client, 0);

    // Each that gets in asks for files of its own, and reads nothing.
    let admitted = |index: i32| {
        let mut client = broker.client();
        client.stream.write_all(&Client::frame(0, &ApiVersionsRequest::default())).ok()?;
        client.stream.peek(&mut [0]).ok().filter(|read| *read > 0)?;
        client.receive::<ApiVersionsResponse>(0);
        client.send(12, &Client::fetch_request("t", index % 150..150, 0));
        client.stream.peek(&mut [0]).ok().map(|_| client)
    };
    let mut crowd: Vec<_> = (0..100).filter_map(admitted).collect();
    crowd.extend((0..40).map(|_| broker.client()));
    write(&mut client, 1);
    drop((crowd, broker));

    let broker = start();
    let _seated = broker.clients(40);
    let mut client = broker.client();
    let _flood: Vec<_> = (0..40).map(|_| broker.client()).collect();
    broker.log_until("raise `ulimit -n`");
    for partition in 0..150 {
        let fetched = client.call(12, &Client::fetch_request("t", partition..partition + 1, 0));
        assert!(values(&fetched) == [&*value; 2]);
    }
}

#[test]
fn topics_that_come_and_go_under_traffic_leave_nothing_behind() {
    let dir = tempfile::tempdir().unwrap();
    let broker = Process::start(dir.path(), &["auto.create.topics.enable=false", "log.durability=page-cache"]);
    let churn = |rounds: usize| {
        let name = |round: usize| format!("churn{}", round % 3);
        std::thread::scope(|scope| {
            let mut client = broker.client();
            let rounds = scope.spawn(move || {
                for name in (0..rounds).map(name) {
                    client.create(&name, 50, &[]);
                    (0..2).for_each(|index| assert!(client.produce(&name, index, batch(&["a"], Some((1, 0)))).is_ok()));
                    client.delete(&name);
                }
            });
            let mut client = broker.client();
            for name in (0..).map(name).take_while(|_| !rounds.is_finished()) {
                let _ = client.produce(&name, 2, batch(&["b"], None));
                client.call(12, &Client::fetch_request(&name, 0..4, 0).with_min_bytes(1 << 20).with_max_wait_ms(1));
            }
        });
        until("the files are gone", || {
            let mut names = std::fs::read_dir(dir.path().join("data")).unwrap().map(|entry| entry.unwrap().file_name());
            names.all(|name| !name.to_string_lossy().contains("churn")).then_some(())
        });
        until("no file of theirs is open", || (!broker.descriptors().concat().contains("churn")).then_some(()));
    };
    churn(30);
    let (descriptors, kib) = (broker.descriptors().len(), broker.anonymous_kib());
    churn(200);
    until("the descriptors are back", || (broker.descriptors().len() <= descriptors).then_some(()));
    // This allows 300 bytes for each partition, which is less than an empty one takes.
    assert!(broker.anonymous_kib() < kib + 3000, "from {kib} to {} KiB", broker.anonymous_kib());
}
