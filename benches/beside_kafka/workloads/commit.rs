//! Offset commits: each connection commits one partition for a group of its own.

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::{GroupId, OffsetCommitRequest, OffsetFetchRequest};

use super::per_request;
use crate::client::{self, Client, check_code};
use crate::coordinator::{self, GROUPS};
use crate::figure::Figure;
use crate::pipeline::{Conversation, Pipeline, Until};
use crate::topic::Topic;
use crate::trial::Trial;

const CONNECTIONS: usize = 16;
/// The offsets that are committed go round from 0 to this.
const OFFSETS: usize = 100;

pub fn run(trial: &mut Trial) -> Result<Vec<Figure>> {
    let topic = trial.topic(1)?;
    let committers = (0..CONNECTIONS).map(|index| Committer::new(&topic, coordinator::new_group(&topic, index)?));
    let mut pipeline = Pipeline::connect(committers)?;
    trial.apply_mode(GROUPS.topic)?;

    let until = Until::Spent { time: trial.time, bytes: u64::MAX };
    let measured = trial.measure(|| pipeline.run(until))?;

    for (committer, answered) in pipeline.progress() {
        let request = OffsetFetchRequest::default().with_group_id(committer.group.clone()).with_topics(None);
        let stored = Client::connect()?.call(&request)?.topics.pop().context("the group has no offsets")?;
        ensure!(
            stored.partitions[0].committed_offset as usize == (answered - 1) % OFFSETS,
            "the last commit is not stored"
        );
    }
    Ok(per_request(measured))
}

struct Committer {
    group: GroupId,
    frames: Vec<Vec<u8>>,
}

impl Committer {
    fn new(topic: &Topic, group: GroupId) -> Result<Self> {
        let frame = |offset| {
            let partitions = vec![OffsetCommitRequestPartition::default().with_committed_offset(offset as i64)];
            let topics =
                vec![OffsetCommitRequestTopic::default().with_name(topic.name.clone()).with_partitions(partitions)];
            client::encode(&OffsetCommitRequest::default().with_group_id(group.clone()).with_topics(topics))
        };
        Ok(Self { frames: (0..OFFSETS).map(frame).collect::<Result<_>>()?, group })
    }
}

impl Conversation for Committer {
    fn request(&self, number: usize) -> &[u8] {
        &self.frames[number % OFFSETS]
    }

    fn check(&self, _: usize, reply: Bytes) -> Result<u64> {
        let reply = client::decode::<OffsetCommitRequest>(reply)?;
        let partition =
            reply.topics.first().and_then(|topic| topic.partitions.first()).context("no partition answered")?;
        check_code(partition.error_code).map(|()| 0)
    }
}
