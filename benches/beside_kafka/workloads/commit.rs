//! Measures offset commits. Each connection commits the offset of one partition for a group of its own.

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::{GroupId, OffsetCommitRequest, OffsetFetchRequest};

use super::request_figures;
use crate::client::{self, Client, check_code};
use crate::coordinator::{self, GROUPS};
use crate::figure::Figure;
use crate::pipeline::{Pipeline, RequestSequence, Until};
use crate::topic::Topic;
use crate::trial::Trial;

const CONNECTIONS: usize = 16;
/// The committed offsets count up from 0, and start over when they reach this number.
const DISTINCT_OFFSETS: usize = 100;

/// Runs the `commit` workload.
pub fn run(trial: &mut Trial) -> Result<Vec<Figure>> {
    let topic = trial.create_topic(1)?;
    let committers = (0..CONNECTIONS).map(|index| Committer::new(&topic, coordinator::new_group_id(&topic, index)?));
    let mut pipeline = Pipeline::connect(committers)?;
    trial.apply_durability(GROUPS.topic)?;

    let until = Until::time(trial.duration);
    let (totals, cost) = trial.measure(|| pipeline.run(until))?;

    for (committer, answered) in pipeline.progress() {
        committer.verify_last_commit(answered)?;
    }
    Ok(request_figures(&totals, &cost))
}

struct Committer {
    group: GroupId,
    /// Each frame commits the offset that equals its index.
    frames: Vec<Vec<u8>>,
}

impl Committer {
    fn new(topic: &Topic, group: GroupId) -> Result<Self> {
        let mut frames = Vec::new();
        for offset in 0..DISTINCT_OFFSETS {
            let partition = OffsetCommitRequestPartition::default().with_committed_offset(offset as i64);
            let topic =
                OffsetCommitRequestTopic::default().with_name(topic.name.clone()).with_partitions(vec![partition]);
            let request = OffsetCommitRequest::default().with_group_id(group.clone()).with_topics(vec![topic]);
            frames.push(client::encode(&request)?);
        }
        Ok(Self { group, frames })
    }

    /// Fails unless the broker has stored the offset of the last of the `answered` commits.
    fn verify_last_commit(&self, answered: usize) -> Result<()> {
        let request = OffsetFetchRequest::default().with_group_id(self.group.clone()).with_topics(None);
        let mut reply = Client::connect()?.call(&request)?;
        let topic = reply.topics.pop().context("the group has no offsets")?;

        let stored = topic.partitions[0].committed_offset as usize;
        let last_committed = (answered - 1) % DISTINCT_OFFSETS;
        ensure!(stored == last_committed, "the last commit is not stored");
        Ok(())
    }
}

impl RequestSequence for Committer {
    fn request(&self, number: usize) -> &[u8] {
        &self.frames[number % DISTINCT_OFFSETS]
    }

    fn check(&self, _number: usize, reply: Bytes) -> Result<u64> {
        let reply = client::decode::<OffsetCommitRequest>(reply)?;
        let partition =
            reply.topics.first().and_then(|topic| topic.partitions.first()).context("no partition answered")?;
        check_code(partition.error_code)?;
        Ok(0)
    }
}
