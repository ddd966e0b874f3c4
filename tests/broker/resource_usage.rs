//! Tests of memory and file descriptors under many connections, a low descriptor limit, and topics that come and go.

use std::fs;
use std::path::Path;

use kafka_protocol::messages::{ApiVersionsResponse, FetchRequest, FetchResponse};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::support::*;

#[test]
fn five_thousand_idle_connections_and_five_hundred_long_polls_fit_in_48_mib() {
    // The test's own process needs a descriptor for each connection too.
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();

    // The broker has to raise its soft limit to accept all connections.
    let dir = tempfile::tempdir().unwrap();
    let broker = BrokerProcess::start_with_descriptor_limits(dir.path(), 256, 10_240, &[]);
    let mut clients = broker.clients(5500);
    let (consumers, idle_clients) = clients.split_at_mut(500);
    let producer = &mut idle_clients[0];

    producer.create_topic("t", 1, &[]);
    for consumer in consumers.iter_mut() {
        consumer.send(12, &Client::long_poll_request("t", 0));
    }
    producer.append("t", &["a"]);
    for consumer in consumers {
        assert_eq!(values(&consumer.receive::<FetchResponse>(12)), ["a"]);
    }
    broker.assert_peak_memory_below_mib(48);
}

/// Connects a consumer that sends `request` and never reads the response. Returns `None` if the broker refuses it.
fn connect_stalled_consumer(broker: &BrokerProcess, request: &FetchRequest) -> Option<Client> {
    let mut client = broker.client();
    if !client.is_accepted() {
        return None;
    }
    client.receive::<ApiVersionsResponse>(0);

    client.send(12, request);
    client.stream.peek(&mut [0]).ok()?;
    Some(client)
}

#[test]
fn running_out_of_descriptors_refuses_connections_and_harms_no_log() {
    const PARTITIONS: i32 = 150;

    let dir = tempfile::tempdir().unwrap();
    let start =
        || BrokerProcess::start_with_descriptor_limits(dir.path(), 128, 128, &["socket.send.buffer.bytes=100000"]);
    let value = "x".repeat(66_000);
    let append_to_each_partition = |client: &mut Client, expected_offset| {
        for partition in 0..PARTITIONS {
            assert_eq!(client.try_append_to("t", partition, &[&value]), Ok(expected_offset));
        }
    };

    let broker = start();
    let mut client = broker.client();
    client.create_topic("t", PARTITIONS, &[]);
    append_to_each_partition(&mut client, 0);

    // Each consumer begins at another partition, so its pending response holds other files open.
    let mut other_clients = Vec::new();
    for first_partition in 0..100 {
        let request = Client::fetch_request("t", first_partition..PARTITIONS, 0);
        if let Some(consumer) = connect_stalled_consumer(&broker, &request) {
            other_clients.push(consumer);
        }
    }
    other_clients.extend((0..40).map(|_| broker.client()));
    append_to_each_partition(&mut client, 1);
    drop(other_clients);
    broker.kill();

    // After a restart, every record can be read while the broker refuses further connections.
    let broker = start();
    let _accepted_clients = broker.clients(40);
    let mut client = broker.client();
    let _excess_clients: Vec<_> = (0..40).map(|_| broker.client()).collect();
    broker.read_log_until("raise `ulimit -n`");
    for partition in 0..PARTITIONS {
        let response = client.call(12, &Client::fetch_request("t", partition..partition + 1, 0));
        assert!(values(&response) == [value.as_str(); 2]);
    }
}

fn churn_topic_name(round: usize) -> String {
    format!("churn{}", round % 3)
}

/// Creates, writes and deletes a topic of 50 partitions in each round, while another client uses the same names.
fn churn_topics(broker: &BrokerProcess, rounds: usize) {
    std::thread::scope(|scope| {
        let mut admin = broker.client();
        let admin_thread = scope.spawn(move || {
            for name in (0..rounds).map(churn_topic_name) {
                admin.create_topic(&name, 50, &[]);
                // An idempotent batch gives the partition producer state to free as well.
                for partition in 0..2 {
                    admin.produce(&name, partition, batch(&["a"], Some((1, 0)))).unwrap();
                }
                admin.delete_topic(&name);
            }
        });

        let mut client = broker.client();
        for name in (0..).map(churn_topic_name) {
            if admin_thread.is_finished() {
                break;
            }
            // The produce fails whenever the topic does not exist.
            let _ = client.try_append_to(&name, 2, &["b"]);
            client.call(12, &Client::fetch_request(&name, 0..4, 0).with_min_bytes(1 << 20).with_max_wait_ms(1));
        }
    });
}

fn wait_until_churned_topics_are_gone(broker: &BrokerProcess, data_dir: &Path) {
    wait_until("the topics' files are gone", || {
        let mut names = fs::read_dir(data_dir).unwrap().map(|entry| entry.unwrap().file_name());
        names.all(|name| !name.to_string_lossy().contains("churn"))
    });
    wait_until("the topics' files are closed", || !broker.open_descriptors().concat().contains("churn"));
}

#[test]
fn topics_that_come_and_go_under_traffic_leave_nothing_behind() {
    let dir = tempfile::tempdir().unwrap();
    let data_dir = dir.path().join("data");
    let broker = BrokerProcess::start(dir.path(), &["auto.create.topics.enable=false", "log.durability=page-cache"]);

    // The first rounds warm the broker up.
    churn_topics(&broker, 30);
    wait_until_churned_topics_are_gone(&broker, &data_dir);
    let descriptors_before = broker.open_descriptors().len();
    let kib_before = broker.anonymous_memory_kib();

    churn_topics(&broker, 200);
    wait_until_churned_topics_are_gone(&broker, &data_dir);
    wait_until("the descriptors are closed", || broker.open_descriptors().len() <= descriptors_before);

    // This allows 300 bytes for each partition, which is less than an empty one takes.
    let kib_after = broker.anonymous_memory_kib();
    assert!(kib_after < kib_before + 3000, "from {kib_before} to {kib_after} KiB");
}
