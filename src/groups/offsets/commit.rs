//! Commits offsets, for OffsetCommit and TxnOffsetCommit.

use super::{CommittedOffset, NO_EXPIRE_TIMESTAMP, NewOffset, offset_memory_bytes};
use crate::groups::change::GroupChange;
use crate::groups::classic::{ClassicGroup, ClassicGroupState};
use crate::groups::consumer::ConsumerGroup;
use crate::groups::{
    Catalog, CatalogTopic, Env, Group, GroupError, GroupKind, Groups, ItemResults, MAX_GROUP_ID_BYTES_PER_BATCH,
    MemberIdentity,
};
use crate::protocol::{LeaderEpoch, Offset, ProducerIdAndEpoch, Str, TopicIdPartition, TopicPartition, owned};
use crate::record::KeyValue;
use crate::topics::TopicRef;

/// With a group id up to this length, the broker's limit on partitions keeps a group's offsets within
/// `MAX_GROUP_ID_BYTES_PER_BATCH`, so they need not be counted.
const SHORT_GROUP_ID_BYTES: usize = 160;

/// The offset that a client commits for one partition.
pub struct PartitionCommit {
    pub topic: TopicRef,
    pub partition: i32,
    pub offset: Offset,
    pub leader_epoch: LeaderEpoch,
    pub metadata: Str,
}

/// An OffsetCommit or TxnOffsetCommit request.
#[derive(Default)]
pub struct CommitRequest {
    /// A negative generation comes from outside the group: from a tool, or from a consumer that assigns its own
    /// partitions.
    pub identity: MemberIdentity,
    /// Whether the request's version is recent enough for member epochs and their errors.
    pub supports_member_epoch: bool,
    /// This is set if the offsets are part of a transaction.
    pub producer: Option<ProducerIdAndEpoch>,
    /// The time for which an old client asks the offsets to be kept.
    pub retention_ms: Option<i64>,
    pub commits: Vec<PartitionCommit>,
}

impl CommitRequest {
    fn is_transactional(&self) -> bool {
        self.producer.is_some()
    }

    fn has_generation(&self) -> bool {
        self.identity.generation >= 0
    }

    /// Returns one of the request's commits as it is stored. `now_ms` is the wall-clock time.
    fn to_new_offset(&self, topic: &CatalogTopic, commit: &PartitionCommit, now_ms: i64) -> NewOffset {
        let expire_timestamp = match self.retention_ms {
            Some(retention_ms) => now_ms.saturating_add(retention_ms),
            None => NO_EXPIRE_TIMESTAMP,
        };
        let committed = CommittedOffset {
            offset: commit.offset,
            leader_epoch: commit.leader_epoch,
            metadata: owned(&commit.metadata),
            commit_timestamp: now_ms,
            expire_timestamp,
            topic_id: topic.id,
        };
        NewOffset { partition: TopicPartition::new(topic.name.clone(), commit.partition), committed }
    }
}

/// Checks that a partition exists, and returns its topic.
pub fn find_partition(catalog: &dyn Catalog, topic: &TopicRef, partition: i32) -> Result<CatalogTopic, GroupError> {
    let topic = match topic {
        TopicRef::Name(name) => catalog.by_name(name).ok_or(GroupError::UnknownPartition)?,
        TopicRef::Id(id) => catalog.by_id(*id).ok_or(GroupError::UnknownTopicId)?,
    };
    if !(0..topic.partition_count).contains(&partition) {
        return Err(GroupError::UnknownPartition);
    }
    Ok(topic)
}

/// One commit of a request, with the results of the checks that need no group.
struct CheckedCommit<'a> {
    commit: &'a PartitionCommit,
    /// This is an error if the partition does not exist.
    topic: Result<CatalogTopic, GroupError>,
    is_metadata_too_large: bool,
}

impl CheckedCommit<'_> {
    /// Returns the commit's partition, if that exists.
    fn partition(&self) -> Option<TopicIdPartition> {
        let topic = self.topic.as_ref().ok()?;
        Some(TopicIdPartition::new(topic.id, self.commit.partition))
    }

    /// Returns the result that the client gets for this commit. `group_result` applies to the request as a whole.
    fn into_result(self, group_result: &Result<(), GroupError>) -> Result<(), GroupError> {
        self.topic?;
        group_result.clone()?;
        if self.is_metadata_too_large {
            return Err(GroupError::MetadataTooLarge);
        }
        Ok(())
    }
}

impl Groups {
    /// Serves OffsetCommit or TxnOffsetCommit, and returns a result for each commit. A request from outside the group
    /// creates the group if need be.
    pub fn commit_offsets(&mut self, env: &Env<'_>, group_id: &Str, request: &CommitRequest) -> ItemResults {
        let commits: Vec<CheckedCommit<'_>> = request
            .commits
            .iter()
            .map(|commit| CheckedCommit {
                commit,
                topic: find_partition(env.catalog, &commit.topic, commit.partition),
                is_metadata_too_large: commit.metadata.len() > self.default_settings.max_metadata_bytes,
            })
            .collect();

        let group_result = self.commit_to_group(env, group_id, request, &commits);
        commits.into_iter().map(|commit| commit.into_result(&group_result)).collect()
    }

    /// Checks that the client may commit to the group, and stores the commits that have passed their own checks.
    fn commit_to_group(
        &mut self,
        env: &Env<'_>,
        group_id: &Str,
        request: &CommitRequest,
        commits: &[CheckedCommit<'_>],
    ) -> Result<(), GroupError> {
        if request.has_generation() && !self.groups.contains_key(group_id) {
            let error = if request.supports_member_epoch {
                GroupError::group_not_found(group_id)
            } else {
                GroupError::IllegalGeneration
            };
            return Err(error);
        }

        self.create_or_change_group(env, group_id, |group, change| {
            group.validate_committer(change, request, commits)?;

            let mut new_offsets = Vec::with_capacity(commits.len());
            for checked in commits {
                if let Ok(topic) = &checked.topic
                    && !checked.is_metadata_too_large
                {
                    new_offsets.push(request.to_new_offset(topic, checked.commit, change.now.wall_ms));
                }
            }
            group.store_offsets(change, request.producer, new_offsets)
        })?;

        if let Some(producer) = request.producer {
            self.add_to_open_transaction(producer.id, group_id);
        }
        Ok(())
    }
}

impl Group {
    /// Checks that the sender of the request may commit offsets to this group.
    fn validate_committer(
        &mut self,
        change: &mut GroupChange<'_>,
        request: &CommitRequest,
        commits: &[CheckedCommit<'_>],
    ) -> Result<(), GroupError> {
        // Anybody may commit to a group without members. Older transactional producers may commit to any group, because
        // they know nothing of the consumer whose offsets they commit.
        let names_no_member = request.identity.member_id.is_empty() && request.identity.instance_id.is_none();
        let is_old_producer = request.is_transactional() && names_no_member;
        let needs_no_membership = !request.has_generation() && (!self.has_members() || is_old_producer);

        match &mut self.kind {
            GroupKind::Share(_) => Err(GroupError::share_group_has_no_offsets(change.group_id)),
            _ if needs_no_membership => Ok(()),
            GroupKind::Classic(classic) => validate_classic_committer(classic, change, request),
            GroupKind::Consumer(consumer) => validate_consumer_committer(consumer, request, commits),
        }
    }

    /// Writes the offsets, and then applies them. With a `producer`, they are pending until its transaction ends.
    pub(super) fn store_offsets(
        &mut self,
        change: &mut GroupChange<'_>,
        producer: Option<ProducerIdAndEpoch>,
        new_offsets: Vec<NewOffset>,
    ) -> Result<(), GroupError> {
        self.check_batch_size(change.group_id, &new_offsets)?;
        let mut growth = 0;
        for offset in &new_offsets {
            // A pending offset is kept beside the committed offset, so it replaces nothing yet.
            let replaced = if producer.is_some() { None } else { self.committed_offset(&offset.partition) };
            growth += offset_memory_bytes(&offset.committed).saturating_sub(replaced.map_or(0, offset_memory_bytes));
        }
        change.check_room_for_bytes(growth)?;

        let records: Vec<KeyValue> = new_offsets.iter().map(|offset| offset.to_record(change.group_id)).collect();
        change.write_now_as(producer, &records)?;

        for NewOffset { partition, committed } in new_offsets {
            if !self.offsets.has_topic(&partition.topic) {
                change.add_changed_topics([TopicRef::Name(partition.topic.clone())]);
            }
            match producer {
                Some(producer) => self.offsets.insert_pending(producer.id, &partition, committed),
                None => self.offsets.insert(&partition, committed),
            }
        }
        Ok(())
    }

    fn committed_offset(&self, partition: &TopicPartition) -> Option<&CommittedOffset> {
        self.offsets.get(&partition.topic, partition.partition)
    }

    /// Fails if a batch would repeat the group id too often. That can be the batch of this commit, or the batch of
    /// tombstones that will one day delete all of the group's offsets.
    fn check_batch_size(&self, group_id: &str, new_offsets: &[NewOffset]) -> Result<(), GroupError> {
        let mut largest_batch = new_offsets.len();

        let added_count =
            new_offsets.iter().filter(|offset| self.committed_offset(&offset.partition).is_none()).count();
        if added_count > 0 && group_id.len() > SHORT_GROUP_ID_BYTES {
            let tombstone_count = self.offsets.iter_with_pending().count() + added_count;
            largest_batch = largest_batch.max(tombstone_count);
        }

        if group_id.len() * largest_batch > MAX_GROUP_ID_BYTES_PER_BATCH {
            return Err(GroupError::CapacityExceeded("the offsets that a group with so long an id can have"));
        }
        Ok(())
    }
}

/// Checks a commit by a member of a classic group. The commit also renews the member's session.
fn validate_classic_committer(
    group: &mut ClassicGroup,
    change: &mut GroupChange<'_>,
    request: &CommitRequest,
) -> Result<(), GroupError> {
    group.validate_and_renew_session(change, &request.identity)?;
    // In this state, the member has the new generation and is about to get other partitions.
    if group.state == ClassicGroupState::CompletingRebalance && !request.is_transactional() {
        return Err(GroupError::RebalanceInProgress);
    }
    Ok(())
}

/// Checks a commit by a member of a consumer group. The request's instance id is not checked.
fn validate_consumer_committer(
    group: &ConsumerGroup,
    request: &CommitRequest,
    commits: &[CheckedCommit<'_>],
) -> Result<(), GroupError> {
    let member = group.members().get(&request.identity.member_id).ok_or(GroupError::UnknownMember)?;
    let is_classic_member = member.metadata.uses_classic_protocol();
    if !is_classic_member && !request.supports_member_epoch && !request.is_transactional() {
        return Err(GroupError::Unsupported("Members of the consumer protocol must use OffsetCommit v9 or later."));
    }

    let request_epoch = request.identity.generation;
    if request_epoch == member.epoch {
        return Ok(());
    }
    // An earlier epoch does no harm if the member has owned all of the partitions ever since.
    let mut partitions = commits.iter().filter_map(CheckedCommit::partition);
    if request_epoch < member.epoch && partitions.all(|partition| member.has_owned_since(&partition, request_epoch)) {
        return Ok(());
    }

    if is_classic_member || !request.supports_member_epoch {
        Err(GroupError::IllegalGeneration)
    } else {
        Err(GroupError::StaleEpoch)
    }
}
