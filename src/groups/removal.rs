//! Removing offsets and groups: on request, with their topics, and when they expire.

use std::collections::{BTreeMap, BTreeSet};

use super::classic::Classic;
use super::consumer::embedded;
use super::membership::check_group_id;
use super::migrate::CONSUMER;
use super::offsets::commit::{Outcomes, find, keeps_no_offsets};
use super::offsets::{self, CommittedOffset};
use super::step::Step;
use super::{Env, Group, GroupError, Groups, Kind, Share};
use crate::protocol::Str;
use crate::protocol::messages::consumer_protocol::ConsumerProtocolSubscription;
use crate::topics::TopicRef;

impl Groups {
    /// Gives an outcome for each partition.
    pub fn delete_offsets(
        &mut self,
        env: &Env<'_>,
        id: &Str,
        partitions: &[(Str, i32)],
    ) -> Result<Outcomes, GroupError> {
        check_group_id(id)?;
        self.change(env, id, |group, step| {
            if group.is_share() {
                return Err(keeps_no_offsets(id));
            }
            let subscribed = group.subscribed_topics(step).ok_or(GroupError::NotEmpty)?;
            let check = |(topic, index): &(Str, i32)| {
                find(step.catalog, &TopicRef::Name(topic.clone()), *index)?;
                if subscribed.contains(topic) { Err(GroupError::Subscribed) } else { Ok(()) }
            };
            let outcomes: Vec<_> = partitions.iter().map(check).collect();
            let doomed: BTreeSet<_> =
                partitions.iter().zip(&outcomes).filter(|(_, it)| it.is_ok()).map(|(it, _)| it.clone()).collect();
            group.remove_offsets(step, |topic, index, _| doomed.contains(&(topic.clone(), index)))?;
            Ok(outcomes)
        })
    }

    pub fn delete(&mut self, env: &Env<'_>, id: &Str) -> Result<(), GroupError> {
        self.change(
            env,
            id,
            |group, step| if group.has_members() { Err(GroupError::NotEmpty) } else { group.erase(step) },
        )
    }

    /// Removes the offsets of topics that were deleted, whether or not another has their name now.
    pub fn forget_deleted_topics(&mut self, env: &Env<'_>) {
        let is_gone = |topic: &Str, committed: &CommittedOffset| {
            env.catalog
                .by_name(topic)
                .is_none_or(|topic| !committed.topic_id.is_nil() && topic.id != committed.topic_id)
        };
        let affected =
            |group: &Group| group.offsets.with_pending().any(|(topic, _, committed)| is_gone(topic, committed));
        self.for_each(env, affected, |group, step| {
            group.remove_offsets(step, |topic, _, committed| is_gone(topic, committed))
        });
        self.unshare_deleted_topics(env);
    }

    /// Removes the offsets that nobody has used for `offsets.retention.minutes`, and empty groups that have none.
    pub fn expire_offsets(&mut self, env: &Env<'_>) {
        self.for_each(
            env,
            |_| true,
            |group, step| {
                let Some(subscribed) = group.subscribed_topics(step) else { return Ok(()) };
                let emptied_ms = match &group.kind {
                    _ if group.has_members() => 0,
                    Kind::Classic(classic) => classic.state_since_ms,
                    Kind::Consumer(consumer) => consumer.emptied_ms,
                    Kind::Share(_) => return Ok(()),
                };
                let (now_ms, retention_ms) = (step.now.wall_ms, step.settings.offsets_retention_ms);
                group.remove_offsets(step, |topic, _, committed| {
                    let by_default = committed.commit_timestamp.max(emptied_ms).saturating_add(retention_ms);
                    !subscribed.contains(topic)
                        && now_ms
                            >= if committed.expire_timestamp >= 0 { committed.expire_timestamp } else { by_default }
                })?;
                let invites = matches!(&group.kind, Kind::Classic(classic) if classic.has_invitations());
                if group.offsets.is_empty() && !group.has_members() && !invites { group.erase(step) } else { Ok(()) }
            },
        );
    }

    /// For upkeep, which is tried again another time if a write fails.
    pub(super) fn for_each(
        &mut self,
        env: &Env<'_>,
        wanted: impl Fn(&Group) -> bool,
        work: impl Fn(&mut Group, &mut Step<'_>) -> Result<(), GroupError>,
    ) {
        let ids: Vec<_> = self.groups.iter().filter(|(_, group)| wanted(group)).map(|(id, _)| id.clone()).collect();
        ids.iter().for_each(|id| _ = self.change(env, id, &work));
    }
}

impl Group {
    fn remove_offsets(
        &mut self,
        step: &Step<'_>,
        doomed: impl Fn(&Str, i32, &CommittedOffset) -> bool,
    ) -> Result<(), GroupError> {
        // A tombstone takes all of a partition's offsets, so one that is to stay saves the others.
        let mut verdicts = BTreeMap::new();
        for (topic, index, committed) in self.offsets.with_pending() {
            *verdicts.entry((topic, index)).or_insert(true) &= doomed(topic, index, committed);
        }
        let doomed: Vec<_> =
            verdicts.into_iter().filter(|(_, goes)| *goes).map(|((topic, index), _)| (topic.clone(), index)).collect();
        step.write(&Vec::from_iter(doomed.iter().map(|(topic, index)| offsets::entry(step.id, topic, *index, None))))?;
        doomed.iter().for_each(|(topic, index)| self.offsets.set(topic, *index, None));
        Ok(())
    }

    /// Leaves the group blank, so that it is forgotten.
    fn erase(&mut self, step: &Step<'_>) -> Result<(), GroupError> {
        let mut tombstones: Vec<_> =
            self.offsets.with_pending().map(|(topic, index, _)| offsets::entry(step.id, topic, index, None)).collect();
        match &self.kind {
            Kind::Classic(group) => tombstones.extend(group.tombstone(step.id)),
            Kind::Consumer(group) => tombstones.extend(group.tombstones(step.id)),
            Kind::Share(_) => tombstones.extend(Share::tombstones(step.id)),
        }
        step.write(&tombstones)?;
        (self.kind, self.offsets) = (Kind::Classic(Classic::default()), Default::default());
        Ok(())
    }

    /// `None` if the members' metadata cannot be read, so that any topic may be in use.
    fn subscribed_topics(&mut self, step: &Step<'_>) -> Option<BTreeSet<Str>> {
        match &mut self.kind {
            Kind::Consumer(group) => Some(group.subscriptions.topic_names(step.catalog)),
            Kind::Share(_) => None,
            Kind::Classic(group) if group.has_members() && group.protocol_type != CONSUMER => None,
            Kind::Classic(group) => {
                let topics = |member: &super::classic::Member| {
                    embedded::<ConsumerProtocolSubscription>(&member.protocols.first()?.metadata)
                };
                group.members().values().try_fold(BTreeSet::new(), |mut all, member| {
                    all.extend(topics(member)?.0.topics);
                    Some(all)
                })
            }
        }
    }
}
