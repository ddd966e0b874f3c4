//! A share group (KIP-932): who is in it, and which partitions each takes records from. What became of the records is
//! kept apart, in `shares`.
//!
//! Members may have the same partitions, so a new assignment holds at once and nobody waits for another. Nothing is
//! lost if they have to join again, so they are not stored.

pub(super) mod requests;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::assign::{Partitions, Subscriber, assign, by_topic, flatten};
use super::consumer::{LARGE_GROUP, PARTITION_BYTES, Subscription, Subscriptions};
use super::step::Step;
use super::{Catalog, GroupError, MemberClient};
use crate::protocol::messages::group_records::*;
use crate::protocol::messages::share_group_heartbeat::{Assignment, ShareGroupHeartbeatResponse, TopicPartitions};
use crate::protocol::{Str, TopicIdPartition};
use crate::record::KeyValue;
use crate::settings::Assignor;

const JOINING: i32 = 0;
const LEAVING: i32 = -1;

/// What is `None` has not changed.
pub struct ShareHeartbeat {
    pub member_id: Str,
    pub epoch: i32,
    pub client: MemberClient,
    pub rack: Option<Str>,
    pub topics: Option<Vec<Str>>,
}

#[derive(Default)]
pub(super) struct Member {
    pub client: MemberClient,
    pub rack: Option<Str>,
    pub subscription: Arc<Subscription>,
    pub epoch: i32,
    previous_epoch: i32,
    pub assigned: Partitions,
    /// Whether it has yet to be told of `assigned`.
    is_untold: bool,
    expires_ms: i64,
}

#[derive(Default)]
pub(super) struct Share {
    pub epoch: i32,
    pub assignment_epoch: i32,
    assigned_ms: i64,
    topics_hash: i64,
    pub members: BTreeMap<Str, Member>,
    subscriptions: Subscriptions,
    /// Those that have been assigned or given an offset. The group has state in no others.
    pub partitions: Partitions,
}

impl ShareHeartbeat {
    pub(super) fn check(&self, group: &str) -> Result<(), GroupError> {
        let blank = |text: &str| text.trim().is_empty();
        let faults = [
            (blank(&self.member_id), "MemberId can't be empty."),
            (blank(group), "GroupId can't be empty."),
            (self.rack.as_deref().is_some_and(blank), "RackId can't be empty."),
            (
                self.is_joining() && self.topics.as_ref().is_none_or(Vec::is_empty),
                "SubscribedTopicNames must be set in first request.",
            ),
            (self.epoch < LEAVING, "MemberEpoch is invalid."),
        ];
        faults.into_iter().find(|(found, _)| *found).map_or(Ok(()), |(_, fault)| Err(GroupError::InvalidRequest(fault)))
    }

    pub(super) fn is_joining(&self) -> bool {
        self.epoch == JOINING
    }
}

impl Member {
    fn bytes(&self) -> usize {
        size_of::<Self>() + self.client.id.len() + self.rack.as_deref().map_or(0, str::len)
    }
}

impl Share {
    pub fn restore(saved: &ShareGroupMetadataValue, state: Option<ShareGroupStatePartitionMetadataValue>) -> Self {
        let topics = state.unwrap_or_default().initialized_topics;
        let partitions = topics.iter().flat_map(|topic| flatten(topic.topic_id, &topic.partitions)).collect();
        Self { epoch: saved.epoch, assignment_epoch: saved.epoch, partitions, ..Self::default() }
    }

    pub fn state(&self) -> &'static str {
        if self.members.is_empty() { "Empty" } else { "Stable" }
    }

    pub fn bytes(&self) -> usize {
        let member =
            |(id, member): (&Str, &Member)| id.len() + member.bytes() + member.assigned.len() * PARTITION_BYTES;
        self.members.iter().map(member).sum::<usize>()
            + self.subscriptions.bytes()
            + self.partitions.len() * PARTITION_BYTES
    }

    pub fn heartbeat(
        &mut self,
        step: &mut Step<'_>,
        beat: ShareHeartbeat,
    ) -> Result<ShareGroupHeartbeatResponse, GroupError> {
        let (id, is_full) = (beat.member_id.clone(), beat.topics.is_some());
        let answer =
            ShareGroupHeartbeatResponse { member_id: Some(id.clone()), member_epoch: beat.epoch, ..Default::default() };
        match self.members.get(&id) {
            None if !beat.is_joining() => return Err(GroupError::UnknownMember),
            None if self.members.len() >= step.settings.share.max_members => {
                return Err(GroupError::MaxSize(self.members.len()));
            }
            Some(_) if beat.epoch == LEAVING => {
                self.dismiss(step, &id, "it left");
                return Ok(answer);
            }
            Some(member) if ![JOINING, member.epoch, member.previous_epoch].contains(&beat.epoch) => {
                return Err(GroupError::FencedEpoch);
            }
            _ => self.update(step, beat)?,
        }
        if self.subscriptions.resolve(step.catalog) != self.topics_hash {
            self.next_epoch(step);
        }
        self.reassign(step)?;
        let member = self.members.get_mut(&id).ok_or(GroupError::UnknownMember)?;
        if member.epoch != self.assignment_epoch {
            (member.previous_epoch, member.epoch) = (member.epoch, self.assignment_epoch);
        }
        let topic = |(topic_id, partitions)| TopicPartitions { topic_id, partitions };
        let is_told = std::mem::take(&mut member.is_untold) || is_full;
        Ok(ShareGroupHeartbeatResponse {
            member_epoch: member.epoch,
            heartbeat_interval_ms: step.settings.share.heartbeat_interval_ms,
            assignment: is_told.then(|| Assignment { topic_partitions: by_topic(&member.assigned, topic) }),
            ..answer
        })
    }

    /// Gives a member, which may be new, what it says of itself now.
    fn update(&mut self, step: &mut Step<'_>, beat: ShareHeartbeat) -> Result<(), GroupError> {
        let (id, old) = (&beat.member_id, self.members.get(&beat.member_id));
        let wanted =
            beat.topics.map(|names| Subscription { names: BTreeSet::from_iter(names), ..Subscription::default() });
        let wanted = wanted.filter(|wanted| old.is_none_or(|old| *old.subscription != *wanted));
        let rack = beat.rack.or_else(|| old?.rack.clone());
        let said = Member { client: beat.client, rack, ..Member::default() };
        let cost = said.bytes() + wanted.as_ref().map_or(0, |wanted| id.len() + self.subscriptions.cost_of(wanted));
        step.reserve(old.map_or(0, Member::bytes), cost)?;
        let is_new = old.is_none();
        let member = self.members.entry(id.clone()).or_default();
        (member.client, member.rack) = (said.client, said.rack);
        member.expires_ms = step.deadline_in(step.settings.share.session_timeout_ms);
        // It has lost the last answer.
        member.is_untold |= beat.epoch != member.epoch;
        if let Some(wanted) = wanted {
            let old = std::mem::replace(&mut member.subscription, self.subscriptions.add(&wanted.into()));
            if is_new {
                tracing::info!(group = ?step.id, "member {id:?} joined");
            } else {
                self.subscriptions.remove(&old);
            }
            self.next_epoch(step);
        }
        Ok(())
    }

    pub fn next_epoch(&mut self, step: &mut Step<'_>) {
        (self.epoch, self.topics_hash) = (self.epoch.saturating_add(1), self.subscriptions.resolve(step.catalog));
        let value = ShareGroupMetadataValue { epoch: self.epoch, metadata_hash: self.topics_hash };
        step.put(KeyValue::new(&ShareGroupMetadataKey { group_id: step.id.clone() }, &value, 0));
    }

    /// As `uniform` does. Then each member that is left without a partition joins those with the least company.
    fn reassign(&mut self, step: &mut Step<'_>) -> Result<(), GroupError> {
        let too_soon = step.now.steady_ms - self.assigned_ms < step.settings.share.assignment_interval_ms;
        if self.epoch == self.assignment_epoch || (self.members.len() > LARGE_GROUP && too_soon) {
            return Ok(());
        }
        let (subscriptions, place_of) = self.subscriptions.for_assignor();
        let subscribers = self
            .members
            .values()
            .map(|it| Subscriber { subscription: place_of(&it.subscription), current: &it.assigned });
        let subscribers: Vec<_> = subscribers.collect();
        let (mut shares, mut guests) =
            (assign(Assignor::Uniform, &subscriptions, &subscribers), HashMap::<TopicIdPartition, usize>::new());
        for (share, subscriber) in shares.iter_mut().zip(&subscribers).filter(|(share, _)| share.is_empty()) {
            let all = subscriptions[subscriber.subscription]
                .iter()
                .flat_map(|it| (0..it.partitions).map(|index| TopicIdPartition::new(it.id, index)));
            let chosen = all.min_by_key(|it| (guests.get(it).copied(), !subscriber.current.contains(it)));
            share.extend(chosen.inspect(|partition| *guests.entry(*partition).or_default() += 1));
        }
        let before: usize = subscribers.iter().map(|it| it.current.len()).sum();
        drop((subscribers, place_of));
        step.reserve(before * PARTITION_BYTES, shares.iter().map(Vec::len).sum::<usize>() * PARTITION_BYTES)?;
        self.take_on(step, shares.iter().flatten().copied())?;
        for (member, share) in self.members.values_mut().zip(shares) {
            let share = Partitions::from_iter(share);
            member.is_untold |= share != member.assigned;
            member.assigned = share;
        }
        (self.assignment_epoch, self.assigned_ms) = (self.epoch, step.now.steady_ms);
        Ok(())
    }

    pub fn take_on(
        &mut self,
        step: &mut Step<'_>,
        partitions: impl Iterator<Item = TopicIdPartition>,
    ) -> Result<(), GroupError> {
        let new: Partitions = partitions.filter(|partition| !self.partitions.contains(partition)).collect();
        if !new.is_empty() {
            step.reserve(0, new.len() * PARTITION_BYTES)?;
            self.partitions.extend(new);
            self.store_partitions(step);
        }
        Ok(())
    }

    pub fn give_up(&mut self, step: &mut Step<'_>, goes: impl Fn(&dyn Catalog, &TopicIdPartition) -> bool) {
        if self.partitions.extract_if(.., |partition| goes(step.catalog, partition)).count() > 0 {
            self.store_partitions(step);
        }
    }

    fn store_partitions(&self, step: &mut Step<'_>) {
        let topic = |(topic_id, partitions)| {
            Some(TopicPartitionsInfo { topic_id, topic_name: step.catalog.by_id(topic_id)?.name, partitions })
        };
        let initialized_topics = by_topic(&self.partitions, topic).into_iter().flatten().collect();
        let value = ShareGroupStatePartitionMetadataValue { initialized_topics, ..Default::default() };
        step.put(KeyValue::new(&ShareGroupStatePartitionMetadataKey { group_id: step.id.clone() }, &value, 0));
    }

    fn dismiss(&mut self, step: &mut Step<'_>, id: &Str, reason: &str) {
        if let Some(member) = self.members.remove(id) {
            tracing::info!(group = ?step.id, "removed member {id:?}: {reason}");
            self.subscriptions.remove(&member.subscription);
            self.next_epoch(step);
        }
    }

    pub fn on_time(&mut self, step: &mut Step<'_>) {
        let overdue =
            self.members.iter().filter(|(_, member)| step.has_passed(member.expires_ms)).map(|(id, _)| id.clone());
        Vec::from_iter(overdue).iter().for_each(|id| self.dismiss(step, id, "its session timed out"));
    }

    pub fn tombstones(group: &Str) -> [KeyValue; 2] {
        [
            KeyValue::tombstone(&ShareGroupStatePartitionMetadataKey { group_id: group.clone() }),
            KeyValue::tombstone(&ShareGroupMetadataKey { group_id: group.clone() }),
        ]
    }
}
