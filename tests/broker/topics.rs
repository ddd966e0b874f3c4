//! Topics under concurrent clients, their limits, and their retention.

use crate::support::*;

#[test]
fn of_many_clients_that_create_one_topic_exactly_one_succeeds_and_all_can_use_it_at_once() {
    let broker = Embedded::start(&[]);
    let create = || {
        let mut client = broker.client();
        let code = client.try_create("t", 1, &[]);
        until("the winner's topic shows", || (client.topic("t").error_code == 0).then_some(()));
        (code, client.append("t", &["a"]))
    };
    let results =
        std::thread::scope(|scope| [(); 8].map(|()| scope.spawn(create)).map(|thread| thread.join().unwrap()));
    let (mut codes, mut offsets): (Vec<_>, Vec<_>) = results.into_iter().unzip();
    codes.sort_unstable();
    offsets.sort_unstable();
    assert_eq!((codes, offsets), (vec![0, 36, 36, 36, 36, 36, 36, 36], Vec::from_iter(0..8)));
}

#[test]
fn max_partitions_counts_all_topics() {
    let broker = Embedded::start(&[("max.partitions", "10")]);
    let mut client = broker.client();
    assert_eq!([("a", 6), ("b", 5), ("b", 4)].map(|(name, count)| client.try_create(name, count, &[])), [0, 44, 0]);
    client.delete("a");
    assert_eq!(client.try_create("c", 6, &[]), 0);
}

#[test]
fn producers_go_on_while_their_topic_is_deleted_and_created_again() {
    let broker = Embedded::start(&[]);
    let mut admin = broker.client();
    std::thread::scope(|scope| {
        let churn = scope.spawn(|| {
            for _ in 0..30 {
                admin.create("t", 1, &[("internal.segment.bytes", "200")]);
                admin.append("t", &["b"]);
                admin.delete("t");
            }
        });
        let mut producer = broker.client();
        while !churn.is_finished() {
            assert!(matches!(producer.produce("t", 0, batch(&["a"], None)), Ok(_) | Err(3)));
        }
    });
    admin.create("t", 1, &[]);
    assert_eq!((admin.append("t", &["c"]), broker.path("unclaimed").exists()), (0, false));
}

#[test]
fn a_quiet_topic_expires_whole_and_goes_on_where_it_ended() {
    let broker = Embedded::start(&[("log.retention.check.interval.ms", "10")]);
    let mut client = broker.client();
    client.create("t", 1, &[("retention.ms", "1")]);
    client.append("t", &["a", "b"]);
    until("the records expire", || (client.bounds("t") == (2, 2)).then_some(()));
    assert_eq!(client.append("t", &["c"]), 2);
}
