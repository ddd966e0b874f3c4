//! Tests of the library API that runs a broker inside another program's tests.

use std::collections::HashSet;

use kbroker::{Broker, Config};

use crate::support::*;

#[test]
fn many_brokers_run_side_by_side_and_leave_nothing_behind() {
    let brokers: Vec<_> = (0..20).map(|_| Broker::start(&Config::temporary().unwrap()).unwrap()).collect();
    for broker in &brokers {
        let mut client = Client::connect(broker.address());
        client.create_topic("t", 1, &[]);
        assert_eq!(client.append("t", &["a"]), 0);
    }

    let data_dirs: HashSet<_> = brokers.iter().map(|broker| broker.data_dir().to_owned()).collect();
    assert_eq!(data_dirs.len(), 20);
    assert!(data_dirs.iter().all(|dir| dir.join("t-0").exists()));

    drop(brokers);
    assert!(data_dirs.iter().all(|dir| !dir.exists()));
}

#[tokio::test]
async fn a_broker_starts_and_stops_inside_async_code() {
    let broker = Broker::start(&Config::temporary().unwrap()).unwrap();
    assert_eq!(Client::connect(broker.address()).metadata().brokers.len(), 1);
    assert_eq!(broker.http_address(), None);
    broker.stop().unwrap();
}
