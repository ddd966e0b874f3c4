//! Committing, fetching, deleting and expiring offsets, and deleting groups.

use std::collections::{BTreeMap, BTreeSet};

use super::classic::{Classic, State};
use super::consumer::embedded;
use super::membership::check_group_id;
use super::migrate::CONSUMER;
use super::offsets::{self, Committed};
use super::step::Step;
use super::{Catalog, Env, Group, GroupError, Groups, Identity, Kind, Share, TopicInfo};
use crate::protocol::messages::consumer_protocol::ConsumerProtocolSubscription;
use crate::protocol::{LeaderEpoch, Offset, ProducerId, Str, owned};
use crate::topics::TopicRef;

/// Each record repeats its group's id, and one batch can have a record for each offset or member. This bounds the
/// id's length times their number.
pub(super) const MAX_KEY_BYTES: usize = 32 << 20;
/// Up to this length, the limit on partitions is the tighter one.
const SHORT_ID_BYTES: usize = 160;

pub struct Commit {
    pub topic: TopicRef,
    pub partition: i32,
    pub offset: Offset,
    pub leader_epoch: LeaderEpoch,
    pub metadata: Str,
}

#[derive(Default)]
pub struct CommitRequest {
    /// A generation below 0 comes from outside the group: from a tool, or a consumer that assigns itself.
    pub who: Identity,
    /// Whether the client knows of member epochs.
    pub knows_epochs: bool,
    /// With its epoch, for offsets that are part of a transaction.
    pub producer: Option<(ProducerId, i16)>,
    pub retention_ms: Option<i64>,
    pub commits: Vec<Commit>,
}

pub(super) type Outcomes = Vec<Result<(), GroupError>>;

fn find(catalog: &dyn Catalog, topic: &TopicRef, partition: i32) -> Result<TopicInfo, GroupError> {
    let topic = match topic {
        TopicRef::Name(name) => catalog.by_name(name).ok_or(GroupError::UnknownPartition)?,
        TopicRef::Id(id) => catalog.by_id(*id).ok_or(GroupError::UnknownTopicId)?,
    };
    if (0..topic.partitions).contains(&partition) { Ok(topic) } else { Err(GroupError::UnknownPartition) }
}

fn keeps_no_offsets(id: &str) -> GroupError {
    GroupError::NotFound(format!("Group {id} is a share group, which commits no offsets."))
}

impl Groups {
    /// Gives an outcome for each commit.
    pub fn commit(&mut self, env: &Env<'_>, id: &Str, request: &CommitRequest) -> Outcomes {
        let topics: Vec<_> =
            request.commits.iter().map(|commit| find(env.catalog, &commit.topic, commit.partition)).collect();
        let known =
            || topics.iter().zip(&request.commits).filter_map(|(topic, commit)| Some((topic.as_ref().ok()?, commit)));
        let max_metadata_bytes = self.settings.max_metadata_bytes;
        let fits = |commit: &Commit| commit.metadata.len() <= max_metadata_bytes;
        let store = |group: &mut Group, step: &mut Step<'_>| {
            group.check_committer(step, request, known().map(|(topic, commit)| (topic.id, commit.partition)))?;
            let stored = |(topic, commit): (&TopicInfo, &Commit)| {
                (
                    topic.name.clone(),
                    commit.partition,
                    Committed {
                        offset: commit.offset,
                        leader_epoch: commit.leader_epoch,
                        metadata: owned(&commit.metadata),
                        commit_timestamp: step.now.wall_ms,
                        expire_timestamp: request.retention_ms.map_or(-1, |ms| step.now.wall_ms.saturating_add(ms)),
                        topic_id: topic.id,
                    },
                )
            };
            let stored: Vec<_> = known().filter(|(_, commit)| fits(commit)).map(stored).collect();
            group.store_offsets(step, request.producer, stored)
        };
        let result = match self.get(id) {
            Err(missing) if request.who.generation >= 0 && request.knows_epochs => Err(missing),
            Err(_) if request.who.generation >= 0 => Err(GroupError::IllegalGeneration),
            _ => self.create_or_change(env, id, store),
        };
        if let Some((producer, _)) = request.producer.filter(|_| result.is_ok()) {
            self.note_pending(producer, id);
        }
        let outcome = |(topic, commit): (&Result<_, GroupError>, &Commit)| {
            topic.as_ref().map_err(Clone::clone).and(result.clone())?;
            if fits(commit) { Ok(()) } else { Err(GroupError::MetadataTooLarge) }
        };
        topics.iter().zip(&request.commits).map(outcome).collect()
    }

    /// Checks a member of a consumer group that asks for offsets. Anybody else may ask without saying who it is.
    pub fn check_fetcher(&self, id: &str, member_id: Option<&Str>, epoch: i32) -> Result<(), GroupError> {
        let Ok(Group { kind: Kind::Consumer(group), .. }) = self.get(id) else { return Ok(()) };
        if member_id.is_none_or(|id| id.is_empty()) && epoch < 0 {
            return Ok(());
        }
        match member_id.and_then(|id| group.members().get(id)).ok_or(GroupError::UnknownMember)? {
            member if member.epoch == epoch => Ok(()),
            member if member.profile.classic.is_some() => Err(GroupError::IllegalGeneration),
            _ => Err(GroupError::StaleEpoch),
        }
    }

    pub fn committed(&self, id: &str, topic: &str, partition: i32) -> Option<&Committed> {
        self.groups.get(id)?.offsets.get(topic, partition)
    }

    /// By topic and partition.
    pub fn all_committed(&self, id: &str) -> impl Iterator<Item = (&Str, i32, &Committed)> {
        self.groups.get(id).into_iter().flat_map(|group| group.offsets.iter())
    }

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
        let is_gone = |topic: &Str, committed: &Committed| {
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
    fn check_committer(
        &mut self,
        step: &mut Step<'_>,
        request: &CommitRequest,
        mut partitions: impl Iterator<Item = super::assign::Partition>,
    ) -> Result<(), GroupError> {
        let (who, is_empty, in_transaction) = (&request.who, !self.has_members(), request.producer.is_some());
        match &mut self.kind {
            Kind::Share(_) => Err(keeps_no_offsets(step.id)),
            _ if who.generation < 0 && is_empty => Ok(()),
            // Older transactional producers know nothing of the consumer whose offsets they commit.
            _ if in_transaction && who.generation < 0 && who.member_id.is_empty() && who.instance_id.is_none() => {
                Ok(())
            }
            Kind::Classic(group) => {
                group.touch(step, who)?;
                // The member is about to get other partitions.
                if group.state == State::CompletingRebalance && !in_transaction {
                    Err(GroupError::Rebalancing)
                } else {
                    Ok(())
                }
            }
            Kind::Consumer(group) => {
                let member = group.find(&Identity { instance_id: None, ..who.clone() })?;
                let is_classic = member.profile.classic.is_some();
                if !is_classic && !request.knows_epochs && !in_transaction {
                    return Err(GroupError::Unsupported(
                        "Members of the consumer protocol must use OffsetCommit v9 or later.",
                    ));
                }
                let lags_harmlessly =
                    who.generation < member.epoch && partitions.all(|it| member.has_held_since(&it, who.generation));
                match who.generation == member.epoch || lags_harmlessly {
                    true => Ok(()),
                    false if is_classic || !request.knows_epochs => Err(GroupError::IllegalGeneration),
                    false => Err(GroupError::StaleEpoch),
                }
            }
        }
    }

    pub(super) fn store_offsets(
        &mut self,
        step: &mut Step<'_>,
        producer: Option<(ProducerId, i16)>,
        stored: Vec<(Str, i32, Committed)>,
    ) -> Result<(), GroupError> {
        let held = if step.id.len() > SHORT_ID_BYTES { self.offsets.with_pending().count() } else { 0 };
        let new = stored.iter().filter(|(topic, index, _)| self.offsets.get(topic, *index).is_none()).count();
        if step.id.len() * stored.len().max(if new > 0 { held + new } else { 0 }) > MAX_KEY_BYTES {
            return Err(GroupError::Full);
        }
        for (topic, index, committed) in &stored {
            step.reserve(
                self.offsets.get(topic, *index).filter(|_| producer.is_none()).map_or(0, offsets::bytes_of),
                offsets::bytes_of(committed),
            )?;
        }
        step.write_as(
            producer,
            &Vec::from_iter(stored.iter().map(|(topic, index, it)| offsets::entry(step.id, topic, *index, Some(it)))),
        )?;
        stored.into_iter().for_each(|(topic, index, committed)| match producer {
            Some((producer, _)) => self.offsets.set_pending(producer, &topic, index, committed),
            None => self.offsets.set(&topic, index, Some(committed)),
        });
        Ok(())
    }

    fn remove_offsets(
        &mut self,
        step: &Step<'_>,
        doomed: impl Fn(&Str, i32, &Committed) -> bool,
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
