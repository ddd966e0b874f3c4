//! Memory for a crowd: connections that have made one request and fallen silent, and fetches that wait.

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

const IDLE: usize = 5000;
const POLLING: usize = 500;
/// Well within the time for which a fetch waits.
const LONGEST_WAIT: Duration = Duration::from_secs(30);

pub fn run(trial: &mut Trial) -> Result<Vec<Figure>> {
    let (topic, batch, time) = (trial.topic(1)?, Batch::plain(1, 100)?, trial.time);
    let (producer, poll) = (Producer::new(&topic, 0..1, &batch)?, fetch::request(&topic, 0, 0)?);
    trial.measure(|| {
        let mut clients = connect(IDLE + POLLING)?;
        clients[..POLLING].iter_mut().try_for_each(|client| client.send(&poll))?;
        sleep(time.min(LONGEST_WAIT));
        producer.append(&mut clients[POLLING], 0)?;
        let woken = |client: &mut Client| batch.count_copies(&fetch::records(client.receive()?)?, 0).map(drop);
        clients[..POLLING].iter_mut().try_for_each(woken)
    })?;
    Ok(Vec::new())
}

/// Each is answered before the next connects, so that none waits for a place in the listener's queue.
pub fn connect(count: usize) -> Result<Vec<Client>> {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })?;
    let greeted = |_| {
        let mut client = Client::connect()?;
        client.call(&MetadataRequest::default().with_topics(Some(Vec::new())))?;
        Ok(client)
    };
    (0..count).map(greeted).collect()
}
