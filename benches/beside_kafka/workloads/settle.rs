//! Measures how long a large group takes to become stable: 1,000 members of the consumer protocol join, and share
//! 10,000 partitions.
//!
//! The members send their heartbeats in turn and without a pause, so the time depends on the broker's work and not on
//! its heartbeat interval.

use std::time::Instant;

use anyhow::{Result, ensure};
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, GroupId};

use crate::client::{Client, TIMEOUT, TIMEOUT_MS, check_code};
use crate::coordinator::{self, GROUPS};
use crate::figure::Figure;
use crate::topic::Topic;
use crate::trial::Trial;

const MEMBERS: usize = 1000;
const PARTITIONS: usize = 10_000;
/// The median time of this many groups is reported. The first group also warms the JVM.
const GROUPS_FORMED: usize = 5;

/// In a heartbeat, this value says that the rebalance timeout is the same as before.
const REBALANCE_TIMEOUT_UNCHANGED: i32 = -1;

/// Runs the `settle` workload.
pub fn run(trial: &mut Trial) -> Result<Vec<Figure>> {
    let topic = trial.create_topic(PARTITIONS as i32)?;
    let mut times = Vec::new();
    for index in 0..GROUPS_FORMED {
        let group = coordinator::new_group_id(&topic, index)?;
        trial.apply_durability(GROUPS.topic)?;
        let ((), cost) = trial.measure(|| form_group(&group, &topic))?;
        times.push(Figure::cost("time to settle", cost.elapsed.as_secs_f64(), "s"));
    }
    let median = Figure::median(times).expect("at least one group is formed");
    Ok(vec![median])
}

/// Sends heartbeats until every member owns an equal share of the partitions.
fn form_group(group: &GroupId, topic: &Topic) -> Result<()> {
    let mut members: Vec<_> = (0..MEMBERS).map(|index| Member::new(group, topic, index)).collect();
    let mut client = Client::connect()?;

    let started = Instant::now();
    while !members.iter().all(Member::owns_equal_share) {
        ensure!(started.elapsed() < TIMEOUT, "the group does not settle");
        for member in &mut members {
            member.heartbeat(&mut client)?;
        }
    }

    let mut owned: Vec<_> = members.iter().flat_map(Member::owned_partitions).collect();
    owned.sort_unstable();
    ensure!(owned.into_iter().eq(0..PARTITIONS as i32), "a partition has two owners");
    Ok(())
}

/// A member of the group, which takes each assignment at once.
struct Member {
    /// The request also holds all of the member's state: its epoch and the partitions that it owns.
    next_heartbeat: ConsumerGroupHeartbeatRequest,
}

impl Member {
    /// Returns a member whose first heartbeat joins the group.
    fn new(group: &GroupId, topic: &Topic, index: usize) -> Self {
        let next_heartbeat = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(group.clone())
            .with_member_id(format!("member-{index}").into())
            .with_rebalance_timeout_ms(TIMEOUT_MS)
            .with_subscribed_topic_names(Some(vec![topic.name.clone()]))
            .with_topic_partitions(Some(Vec::new()));
        Self { next_heartbeat }
    }

    fn heartbeat(&mut self, client: &mut Client) -> Result<()> {
        let request = &mut self.next_heartbeat;
        let reply = client.call(request)?;
        check_code(reply.error_code)?;

        request.member_epoch = reply.member_epoch;
        // Only the heartbeat that joins carries the timeout and the subscription.
        request.rebalance_timeout_ms = REBALANCE_TIMEOUT_UNCHANGED;
        request.subscribed_topic_names = None;
        if let Some(assignment) = reply.assignment {
            let owned = assignment.topic_partitions.into_iter().map(|topic| {
                TopicPartitions::default().with_topic_id(topic.topic_id).with_partitions(topic.partitions)
            });
            request.topic_partitions = Some(owned.collect());
        }
        Ok(())
    }

    fn owned_partitions(&self) -> impl Iterator<Item = i32> {
        let topics = self.next_heartbeat.topic_partitions.as_deref().unwrap_or_default();
        topics.iter().flat_map(|topic| topic.partitions.iter().copied())
    }

    fn owns_equal_share(&self) -> bool {
        self.owned_partitions().count() == PARTITIONS / MEMBERS
    }
}
