//! Committing and fetching offsets.

use super::CommittedOffset;
use crate::groups::classic::State;
use crate::groups::step::Step;
use crate::groups::{Catalog, Env, Group, GroupError, Groups, Kind, MemberIdentity, TopicInfo};
use crate::protocol::{LeaderEpoch, Offset, ProducerIdAndEpoch, Str, TopicIdPartition, owned};
use crate::topics::TopicRef;

/// Each record repeats its group's id, and one batch can have a record for each offset or member. This bounds the
/// id's length times their number.
pub(in crate::groups) const MAX_KEY_BYTES: usize = 32 << 20;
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
    pub who: MemberIdentity,
    /// Whether the client knows of member epochs.
    pub knows_epochs: bool,
    /// With its epoch, for offsets that are part of a transaction.
    pub producer: Option<ProducerIdAndEpoch>,
    pub retention_ms: Option<i64>,
    pub commits: Vec<Commit>,
}

pub(in crate::groups) type Outcomes = Vec<Result<(), GroupError>>;

pub(in crate::groups) fn find(
    catalog: &dyn Catalog,
    topic: &TopicRef,
    partition: i32,
) -> Result<TopicInfo, GroupError> {
    let topic = match topic {
        TopicRef::Name(name) => catalog.by_name(name).ok_or(GroupError::UnknownPartition)?,
        TopicRef::Id(id) => catalog.by_id(*id).ok_or(GroupError::UnknownTopicId)?,
    };
    if (0..topic.partitions).contains(&partition) { Ok(topic) } else { Err(GroupError::UnknownPartition) }
}

pub(in crate::groups) fn keeps_no_offsets(id: &str) -> GroupError {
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
            group.check_committer(
                step,
                request,
                known().map(|(topic, commit)| TopicIdPartition::new(topic.id, commit.partition)),
            )?;
            let stored = |(topic, commit): (&TopicInfo, &Commit)| {
                (
                    topic.name.clone(),
                    commit.partition,
                    CommittedOffset {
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
        if let Some(ProducerIdAndEpoch { id: producer, .. }) = request.producer.filter(|_| result.is_ok()) {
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

    pub fn committed(&self, id: &str, topic: &str, partition: i32) -> Option<&CommittedOffset> {
        self.groups.get(id)?.offsets.get(topic, partition)
    }

    /// By topic and partition.
    pub fn all_committed(&self, id: &str) -> impl Iterator<Item = (&Str, i32, &CommittedOffset)> {
        self.groups.get(id).into_iter().flat_map(|group| group.offsets.iter())
    }
}

impl Group {
    fn check_committer(
        &mut self,
        step: &mut Step<'_>,
        request: &CommitRequest,
        mut partitions: impl Iterator<Item = TopicIdPartition>,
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
                let member = group.find(&MemberIdentity { instance_id: None, ..who.clone() })?;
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

    pub(in crate::groups) fn store_offsets(
        &mut self,
        step: &mut Step<'_>,
        producer: Option<ProducerIdAndEpoch>,
        stored: Vec<(Str, i32, CommittedOffset)>,
    ) -> Result<(), GroupError> {
        let held = if step.id.len() > SHORT_ID_BYTES { self.offsets.with_pending().count() } else { 0 };
        let new = stored.iter().filter(|(topic, index, _)| self.offsets.get(topic, *index).is_none()).count();
        if step.id.len() * stored.len().max(if new > 0 { held + new } else { 0 }) > MAX_KEY_BYTES {
            return Err(GroupError::Full);
        }
        for (topic, index, committed) in &stored {
            step.reserve(
                self.offsets.get(topic, *index).filter(|_| producer.is_none()).map_or(0, super::bytes_of),
                super::bytes_of(committed),
            )?;
        }
        step.write_as(
            producer,
            &Vec::from_iter(stored.iter().map(|(topic, index, it)| super::entry(step.id, topic, *index, Some(it)))),
        )?;
        stored.into_iter().for_each(|(topic, index, committed)| match producer {
            Some(ProducerIdAndEpoch { id: producer, .. }) => {
                self.offsets.set_pending(producer, &topic, index, committed)
            }
            None => self.offsets.set(&topic, index, Some(committed)),
        });
        Ok(())
    }
}
