//! The library's way to a broker inside a test.

use std::collections::HashSet;

use kbroker::{Broker, Config};

use crate::support::*;

#[test]
fn many_run_side_by_side_and_leave_nothing_behind() {
    let brokers = Vec::from_iter((0..20).map(|_| Broker::start(&Config::temporary().unwrap()).unwrap()));
    for broker in &brokers {
        let mut client = Client::connect(broker.address());
        client.create("t", 1, &[]);
        assert_eq!(client.append("t", &["a"]), 0);
    }
    let places: HashSet<_> = brokers.iter().map(|broker| broker.data_dir().to_owned()).collect();
    assert!(places.len() == 20 && places.iter().all(|dir| dir.join("t-0").exists()));
    drop(brokers);
    assert!(places.iter().all(|dir| !dir.exists()));
}

#[tokio::test]
async fn one_starts_and_stops_inside_async_code() {
    let broker = Broker::start(&Config::temporary().unwrap()).unwrap();
    assert_eq!((Client::connect(broker.address()).cluster().brokers.len(), broker.http_address()), (1, None));
    broker.stop().unwrap();
}
