//! Measures the broker's memory with many connections: some are idle after one request, and some wait in a fetch.

use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use kafka_protocol::messages::MetadataRequest;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::fetch;
use super::produce::Producer;
use crate::batch::Batch;
use crate::client::Client;
use crate::figure::Figure;
use crate::trial::Trial;

const IDLE_CONNECTIONS: usize = 5000;
const WAITING_FETCHES: usize = 500;
/// The connections are held for at most this long, which is well within the time for which a fetch waits.
const MAX_HOLD_TIME: Duration = Duration::from_secs(30);

/// Runs the `crowd` workload. Its only figure is the peak memory, which the trial adds to every workload.
pub fn run(trial: &mut Trial) -> Result<Vec<Figure>> {
    let topic = trial.create_topic(1)?;
    let batch = Batch::small()?;
    let producer = Producer::new(&topic, 0..1, &batch)?;
    let fetch_frame = fetch::request(&topic, 0, 0)?;
    let hold_time = trial.duration.min(MAX_HOLD_TIME);

    trial.measure(|| {
        let mut clients = connect(IDLE_CONNECTIONS + WAITING_FETCHES)?;
        let (consumers, idle) = clients.split_at_mut(WAITING_FETCHES);
        for consumer in consumers.iter_mut() {
            consumer.send(&fetch_frame)?;
        }
        sleep(hold_time);

        // One record completes all the fetches.
        producer.append(&mut idle[0], 0)?;
        for consumer in consumers {
            let records = fetch::decode_records(consumer.receive()?)?;
            batch.count_copies(&records, 0)?;
        }
        Ok(())
    })?;
    Ok(Vec::new())
}

/// Raises this process's limit on open files, and opens `count` connections.
///
/// Each connection has a request answered before the next connects, so that none waits in the listener's backlog.
pub fn connect(count: usize) -> Result<Vec<Client>> {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })?;

    let mut clients = Vec::new();
    for _ in 0..count {
        let mut client = Client::connect()?;
        client.call(&MetadataRequest::default().with_topics(Some(Vec::new())))?;
        clients.push(client);
    }
    Ok(clients)
}
