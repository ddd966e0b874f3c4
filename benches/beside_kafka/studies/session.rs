//! Measures the time of an incremental fetch when one of the session's partitions has a new record.
//!
//! This is a part of the `growth` study.

use std::time::Instant;

use anyhow::{Result, bail, ensure};
use bytes::Bytes;
use kafka_protocol::messages::FetchRequest;

use crate::batch::Batch;
use crate::broker::Broker;
use crate::client::{self, Client, check_code};
use crate::figure::{Figure, Percentile};
use crate::topic::Topic;
use crate::trial::wait_until_idle;
use crate::workloads::fetch;
use crate::workloads::produce::Producer;

const FETCHES: usize = 2000;

/// A fetch with this epoch opens a session. The incremental fetches count up from the next epoch.
const INITIAL_EPOCH: i32 = 0;
/// A broker answers with this id if it did not open a session.
const INVALID_SESSION_ID: i32 = 0;

/// Returns the median time of an incremental fetch in a session with the given number of partitions.
pub fn measure(broker: &Broker, partitions: i32) -> Result<Figure> {
    let topic = Topic::create(partitions, &[])?;
    let batch = Batch::small()?;
    let producer = Producer::new(&topic, 0..1, &batch)?;
    let mut produce_client = Client::connect()?;
    let mut fetch_client = Client::connect()?;
    let session_id = open_session(&mut fetch_client, &topic)?;
    wait_until_idle(broker)?;

    let mut samples = Vec::new();
    for (number, epoch) in (0..FETCHES).zip(INITIAL_EPOCH + 1..) {
        producer.append(&mut produce_client, number)?;
        let offset = batch.offset_after(number);
        let request =
            fetch::immediate_request(&topic, 0..1, offset).with_session_id(session_id).with_session_epoch(epoch);
        let frame = client::encode(&request)?;

        let sent_at = Instant::now();
        fetch_client.send(&frame)?;
        let reply = fetch_client.receive()?;
        samples.push(sent_at.elapsed());

        check_incremental_reply(reply, &batch, offset)?;
    }
    Ok(Figure::percentile("p50", &mut samples, Percentile::P50))
}

/// Opens a fetch session for all the topic's partitions, and returns the session's id.
fn open_session(client: &mut Client, topic: &Topic) -> Result<i32> {
    let request = fetch::immediate_request(topic, 0..topic.partitions, 0).with_session_epoch(INITIAL_EPOCH);
    let reply = client.call(&request)?;
    check_code(reply.error_code)?;
    ensure!(reply.session_id != INVALID_SESSION_ID, "the broker opened no fetch session");
    Ok(reply.session_id)
}

/// Fails unless the reply names exactly one partition, and holds `batch` at `offset`.
fn check_incremental_reply(reply: Bytes, batch: &Batch, offset: i64) -> Result<()> {
    let reply = client::decode::<FetchRequest>(reply)?;
    check_code(reply.error_code)?;
    let changed: Vec<_> = reply.responses.iter().flat_map(|topic| &topic.partitions).collect();
    let [partition] = changed[..] else { bail!("a fetch answered for {} partitions, not one", changed.len()) };
    check_code(partition.error_code)?;
    batch.count_copies(partition.records.as_deref().unwrap_or_default(), offset)?;
    Ok(())
}
