//! Converts a classic group to a consumer group, and back.
//!
//! An empty group takes the kind of the first member that joins it. A classic group with members is upgraded when the
//! first member of the consumer protocol joins, and is downgraded when the last such member has left.

use std::collections::HashSet;

use super::change::GroupChange;
use super::classic::{ClassicGroup, ClassicGroupMember, ClassicGroupState};
use super::consumer::{ConsumerGroup, ConsumerGroupMember, ConsumerGroupState, ConsumerMemberMetadata, MemberState};
use super::consumer_protocol::{CONSUMER_PROTOCOL_TYPE, assigned_partitions, decode_assignment, encode_assignment};
use super::partitions::PartitionSet;
use super::{Catalog, GroupError, GroupKind, JoinGroup, max_members_for_id};
use crate::protocol::{Str, TopicIdPartition};

/// Replaces a consumer group that has no members with an empty classic group. Any other group stays as it is.
pub(super) fn convert_empty_consumer_group(kind: &mut GroupKind, change: &mut GroupChange<'_>) {
    let GroupKind::Consumer(consumer) = kind else {
        return;
    };
    if consumer.has_members() {
        return;
    }

    change.add_records(consumer.tombstones(change.group_id));
    let mut classic = ClassicGroup::default();
    classic.state_since_ms = consumer.last_departure_ms;
    *kind = GroupKind::Classic(classic);
}

/// Replaces a classic group with a consumer group that has the same members and assignments. A group of another kind
/// stays as it is, and so does a classic group if this fails.
pub(super) fn upgrade_classic_group(kind: &mut GroupKind, change: &mut GroupChange<'_>) -> Result<(), GroupError> {
    let GroupKind::Classic(classic) = kind else {
        return Ok(());
    };
    check_upgrade(classic, change)?;
    let mut members = Vec::new();
    for (member_id, member) in classic.members() {
        members.push(UpgradingMember::decode(change, member_id, member)?);
    }

    // In a consumer group, a partition has at most one owner. The leader's assignments are not trusted to ensure that,
    // and they take precedence over the partitions that members still own from an earlier generation.
    let mut claimed = HashSet::new();
    for member in &mut members {
        member.assigned.retain(|partition| claimed.insert(*partition));
    }
    for member in &mut members {
        member.owned.retain(|partition| claimed.insert(*partition));
    }

    let epoch = classic.generation.max(1);
    let mut consumer = ConsumerGroup::at_epoch(epoch);
    for member in members {
        consumer.insert_member(member.member_id.clone(), member.into_consumer_member(epoch));
    }

    classic.dissolve(change);
    consumer.store_all(change);
    consumer.start_sessions(change);
    *kind = GroupKind::Consumer(consumer);
    Ok(())
}

fn check_upgrade(classic: &ClassicGroup, change: &GroupChange<'_>) -> Result<(), GroupError> {
    if classic.has_members() && !change.settings.upgrade_enabled {
        return Err(cannot_upgrade(change, "online upgrade is disabled"));
    }
    if classic.has_members() && classic.protocol_type != CONSUMER_PROTOCOL_TYPE {
        return Err(cannot_upgrade(change, "the group does not use the consumer embedded protocol"));
    }
    let max_members = change.settings.max_consumer_size.min(max_members_for_id(change.group_id));
    if classic.members().len() >= max_members {
        return Err(cannot_upgrade(change, "the group size exceeds the consumer group maximum size"));
    }
    Ok(())
}

fn cannot_upgrade(change: &GroupChange<'_>, reason: &str) -> GroupError {
    let group_id = change.group_id;
    GroupError::NotFound(format!("Cannot upgrade classic group {group_id} to consumer group because {reason}."))
}

/// A member of a classic group, with its subscription and its assignment decoded.
struct UpgradingMember {
    member_id: Str,
    metadata: ConsumerMemberMetadata,
    /// The partitions that the leader gave to the member.
    assigned: PartitionSet,
    /// The partitions that the member owned when it last joined.
    owned: PartitionSet,
}

impl UpgradingMember {
    fn decode(change: &GroupChange<'_>, member_id: &Str, member: &ClassicGroupMember) -> Result<Self, GroupError> {
        let last_join = JoinGroup {
            instance_id: member.instance_id.clone(),
            client: member.client.clone(),
            session_timeout_ms: member.session_timeout_ms,
            rebalance_timeout_ms: member.rebalance_timeout_ms,
            protocols: member.protocols.clone(),
            ..JoinGroup::default()
        };
        let Some((metadata, owned)) = ConsumerMemberMetadata::from_classic_join(change.catalog, last_join) else {
            return Err(cannot_upgrade(change, "the embedded consumer protocol is malformed"));
        };
        let Some(assigned) = decode_assigned_partitions(change.catalog, member) else {
            return Err(cannot_upgrade(change, "an unsupported custom assignor is in use"));
        };
        Ok(Self { member_id: member_id.clone(), metadata, assigned, owned })
    }

    /// Returns the member as a consumer group keeps it. By now, `owned` must hold only partitions that are assigned to
    /// nobody. A cooperative member keeps those until it joins again, so they are pending revocation.
    fn into_consumer_member(self, epoch: i32) -> ConsumerGroupMember {
        let with_epoch = |partition: &TopicIdPartition| (*partition, epoch);
        ConsumerGroupMember {
            epoch,
            previous_epoch: epoch,
            state: if self.owned.is_empty() { MemberState::Stable } else { MemberState::UnrevokedPartitions },
            assigned: self.assigned.iter().map(with_epoch).collect(),
            pending_revocation: self.owned.iter().map(with_epoch).collect(),
            target: self.assigned,
            ..ConsumerGroupMember::new(self.metadata)
        }
    }
}

/// Returns `None` if the assignment is malformed, or carries data of its assignor, which an upgrade would lose.
fn decode_assigned_partitions(catalog: &dyn Catalog, member: &ClassicGroupMember) -> Option<PartitionSet> {
    if member.assignment.is_empty() {
        return Some(PartitionSet::new());
    }
    let assignment = decode_assignment(&member.assignment)?;
    let has_user_data = assignment.user_data.as_ref().is_some_and(|data| !data.is_empty());
    if has_user_data {
        return None;
    }
    Some(assigned_partitions(catalog, &assignment))
}

/// Replaces a consumer group with a classic group if all of its members speak the classic protocol.
pub(super) fn maybe_downgrade(kind: &mut GroupKind, change: &mut GroupChange<'_>) {
    let GroupKind::Consumer(consumer) = kind else {
        return;
    };
    let fits_classic_group = consumer.members().len() <= change.settings.max_classic_size;
    let should_downgrade =
        consumer.has_only_classic_members() && change.settings.downgrade_enabled && fits_classic_group;
    if !should_downgrade {
        return;
    }

    let mut classic = ClassicGroup::default();
    classic.state = ClassicGroupState::Stable;
    classic.generation = consumer.members().values().map(|member| member.epoch).max().unwrap_or(0);
    classic.protocol_type = Str::from_static(CONSUMER_PROTOCOL_TYPE);
    for (member_id, member) in consumer.members() {
        classic.insert_member(member_id.clone(), to_classic_member(change, member));
    }
    classic.protocol = classic.select_protocol();
    // A group that was not stable gets no leader. That makes it rebalance now, and again if a restart comes first.
    if consumer.state() == ConsumerGroupState::Stable {
        classic.leader = consumer.members().keys().next().cloned();
    }

    change.add_records(consumer.tombstones(change.group_id));
    classic.store(change);
    classic.start_sessions(change);
    *kind = GroupKind::Classic(classic);
}

fn to_classic_member(change: &GroupChange<'_>, member: &ConsumerGroupMember) -> ClassicGroupMember {
    let metadata = &member.metadata;
    ClassicGroupMember {
        instance_id: metadata.instance_id.clone(),
        client: metadata.client.clone(),
        session_timeout_ms: metadata.session_timeout_ms(change.settings),
        rebalance_timeout_ms: metadata.rebalance_timeout_ms,
        protocols: metadata.classic_protocols().to_vec(),
        assignment: encode_assignment(change.catalog, member.owned_partitions(), metadata.classic_protocols()),
        ..ClassicGroupMember::default()
    }
}
