//! The time of an incremental fetch when one of the session's partitions has a new record.

use std::time::Instant;

use anyhow::{Result, bail, ensure};
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};

use crate::batch::Batch;
use crate::broker::Broker;
use crate::client::{self, Client, check_code};
use crate::figure::Figure;
use crate::topic::Topic;
use crate::trial::settle;
use crate::workloads::produce::Producer;

const FETCHES: usize = 2000;

pub fn measure(broker: &Broker, subscribed: i32) -> Result<Figure> {
    let (topic, batch) = (Topic::create(subscribed, &[])?, Batch::plain(1, 100)?);
    let producer = Producer::new(&topic, 0..1, &batch)?;
    let (mut producing, mut consuming) = (Client::connect()?, Client::connect()?);
    let opened = consuming.call(&request(&topic, subscribed, 0).with_session_epoch(0))?;
    check_code(opened.error_code)?;
    ensure!(opened.session_id != 0, "the broker opened no fetch session");
    settle(broker)?;

    let mut samples = Vec::new();
    for (number, epoch) in (0..FETCHES).zip(1..) {
        producer.append(&mut producing, number)?;
        let offset = batch.offset_after(number);
        let frame =
            client::encode(&request(&topic, 1, offset).with_session_id(opened.session_id).with_session_epoch(epoch))?;
        let sent = Instant::now();
        consuming.send(&frame)?;
        let reply = consuming.receive()?;
        samples.push(sent.elapsed());

        let reply = client::decode::<FetchRequest>(reply)?;
        check_code(reply.error_code)?;
        let changed: Vec<_> = reply.responses.iter().flat_map(|topic| &topic.partitions).collect();
        let [partition] = changed[..] else { bail!("a fetch answered for {} partitions, not one", changed.len()) };
        check_code(partition.error_code)?;
        batch.count_copies(partition.records.as_deref().unwrap_or_default(), offset)?;
    }
    Ok(Figure::percentile("p50", &mut samples, 500))
}

/// Names the topic's first partitions, and does not wait.
fn request(topic: &Topic, partitions: i32, offset: i64) -> FetchRequest {
    let partition = |index| {
        FetchPartition::default().with_partition(index).with_fetch_offset(offset).with_partition_max_bytes(1 << 20)
    };
    let topic = FetchTopic::default().with_topic_id(topic.id).with_partitions((0..partitions).map(partition).collect());
    FetchRequest::default().with_topics(vec![topic])
}
