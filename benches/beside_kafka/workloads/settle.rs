//! A large group forms: 1,000 members of the consumer protocol join, and share 10,000 partitions.
//!
//! They send their heartbeats in turn and without a pause, so the time is the broker's and not that of its intervals.

use anyhow::{Result, ensure};
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, GroupId};

use crate::client::{Client, PATIENCE, PATIENCE_MS, check_code};
use crate::coordinator::{self, GROUPS};
use crate::figure::Figure;
use crate::topic::Topic;
use crate::trial::Trial;

const MEMBERS: usize = 1000;
const PARTITIONS: usize = 10_000;
/// The first of them also warms the JVM.
const GROUPS_FORMED: usize = 5;

pub fn run(trial: &mut Trial) -> Result<Vec<Figure>> {
    let (topic, mut times) = (trial.topic(PARTITIONS as i32)?, Vec::new());
    for index in 0..GROUPS_FORMED {
        let group = coordinator::new_group(&topic, index)?;
        trial.apply_mode(GROUPS.topic)?;
        let ((), cost) = trial.measure(|| form(&group, &topic))?;
        times.push(Figure::cost("time to settle", cost.elapsed.as_secs_f64(), "s"));
    }
    Ok(Figure::median(times).into_iter().collect())
}

fn form(group: &GroupId, topic: &Topic) -> Result<()> {
    let joining = |index| {
        ConsumerGroupHeartbeatRequest::default()
            .with_group_id(group.clone())
            .with_member_id(format!("member-{index}").into())
            .with_rebalance_timeout_ms(PATIENCE_MS)
            .with_subscribed_topic_names(Some(vec![topic.name.clone()]))
            .with_topic_partitions(Some(Vec::new()))
    };
    let (mut members, mut client): (Vec<_>, _) = ((0..MEMBERS).map(joining).collect(), Client::connect()?);
    let started = std::time::Instant::now();
    while !members.iter().all(|member| owned(member).count() == PARTITIONS / MEMBERS) {
        ensure!(started.elapsed() < PATIENCE, "the group does not settle");
        for member in &mut members {
            let reply = client.call(member)?;
            check_code(reply.error_code)?;
            (member.member_epoch, member.rebalance_timeout_ms, member.subscribed_topic_names) =
                (reply.member_epoch, -1, None);
            if let Some(assignment) = reply.assignment {
                let topics = assignment.topic_partitions.into_iter();
                let topics = topics
                    .map(|it| TopicPartitions::default().with_topic_id(it.topic_id).with_partitions(it.partitions));
                member.topic_partitions = Some(topics.collect());
            }
        }
    }
    let mut all: Vec<_> = members.iter().flat_map(owned).collect();
    all.sort_unstable();
    ensure!(all.into_iter().eq(0..PARTITIONS as i32), "a partition has two owners");
    Ok(())
}

fn owned(member: &ConsumerGroupHeartbeatRequest) -> impl Iterator<Item = i32> {
    member.topic_partitions.iter().flatten().flat_map(|topic| topic.partitions.iter().copied())
}
