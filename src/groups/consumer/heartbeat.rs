//! ConsumerGroupHeartbeat, by which a member joins, reports what it owns, learns its assignment, and leaves.

use std::sync::Arc;

use super::{ConsumerGroup, ConsumerGroupMember, ConsumerMemberMetadata, MemberState};
use crate::groups::change::GroupChange;
use crate::groups::error::reject_if;
use crate::groups::membership::{JOIN_EPOCH, LEAVE_EPOCH, STATIC_LEAVE_EPOCH, is_blank_id};
use crate::groups::partitions::PartitionSet;
use crate::groups::subscription::Subscription;
use crate::groups::{GroupError, MemberClient, MemberIdentity, group_by_topic};
use crate::protocol::messages::consumer_group_heartbeat::{
    Assignment, ConsumerGroupHeartbeatResponse, ResponseTopicPartitions,
};
use crate::protocol::{Str, uuid_text};
use crate::security::Subject;
use crate::settings::{Assignor, GroupSettings};

/// A ConsumerGroupHeartbeat request. Unless its comment says otherwise, a field that is `None` has not changed since
/// the member's last heartbeat.
#[derive(Clone, Default)]
pub struct ConsumerHeartbeat {
    pub identity: MemberIdentity,
    pub client: MemberClient,
    /// The client's principal and host. `None` means that no topic is hidden from the client.
    pub subject: Option<Subject>,
    pub rack: Option<Str>,
    pub rebalance_timeout_ms: Option<i32>,
    /// The names of the topics to which the member subscribes.
    pub subscribed_topic_names: Option<Vec<Str>>,
    /// The pattern to which the member subscribes. An empty pattern ends that subscription.
    pub subscribed_topic_regex: Option<Str>,
    /// The name of the server-side assignor that the member prefers.
    pub assignor: Option<Str>,
    /// The partitions that the member owns now.
    pub owned_partitions: Option<PartitionSet>,
}

impl ConsumerHeartbeat {
    fn member_epoch(&self) -> i32 {
        self.identity.generation
    }

    pub(in crate::groups) fn is_joining(&self) -> bool {
        self.member_epoch() == JOIN_EPOCH
    }

    pub(in crate::groups) fn is_leaving(&self) -> bool {
        matches!(self.member_epoch(), LEAVE_EPOCH | STATIC_LEAVE_EPOCH)
    }

    fn has_subscription(&self) -> bool {
        self.subscribed_topic_names.is_some() || self.subscribed_topic_regex.is_some()
    }

    /// Returns whether the request leaves nothing out as unchanged. A member sends such a request after an error, and
    /// the response then has to repeat the assignment.
    fn is_full_request(&self) -> bool {
        self.rebalance_timeout_ms.is_some() && self.has_subscription() && self.owned_partitions.is_some()
    }

    /// Checks all that can be checked without the group, except for the pattern.
    pub(in crate::groups) fn validate(&self, group_id: &str, settings: &GroupSettings) -> Result<(), GroupError> {
        if !settings.consumer_protocol_enabled {
            return Err(GroupError::Unsupported(
                "The consumer protocol is not in group.coordinator.rebalance.protocols.",
            ));
        }
        self.validate_fields(group_id)?;

        if let Some(name) = &self.assignor
            && !settings.assignors.iter().any(|assignor| assignor.name() == &**name)
        {
            let supported: Vec<_> = settings.assignors.iter().map(|assignor| assignor.name()).collect();
            return Err(GroupError::UnsupportedAssignor(name.clone(), supported.join(", ")));
        }
        Ok(())
    }

    fn validate_fields(&self, group_id: &str) -> Result<(), GroupError> {
        // A member that joins without an id asks the broker for one, as the first version of the request allows.
        reject_if(is_blank_id(&self.identity.member_id) && !self.is_joining(), "MemberId can't be empty.")?;
        reject_if(is_blank_id(group_id), "GroupId can't be empty.")?;
        reject_if(self.identity.instance_id.as_deref().is_some_and(is_blank_id), "InstanceId can't be empty.")?;
        reject_if(self.rack.as_deref().is_some_and(is_blank_id), "RackId can't be empty.")?;

        if self.is_joining() {
            reject_if(self.rebalance_timeout_ms.is_none(), "RebalanceTimeoutMs must be provided in first request.")?;
            let reports_no_partitions = self.owned_partitions.as_ref().is_some_and(|owned| owned.is_empty());
            reject_if(!reports_no_partitions, "TopicPartitions must be empty when (re-)joining.")?;
            reject_if(
                !self.has_subscription(),
                "Either SubscribedTopicNames or SubscribedTopicRegex must be non-null when (re-)joining.",
            )?;
        }
        if self.member_epoch() == STATIC_LEAVE_EPOCH {
            reject_if(self.identity.instance_id.is_none(), "InstanceId can't be null.")?;
        }
        reject_if(self.member_epoch() < STATIC_LEAVE_EPOCH, "MemberEpoch is invalid.")
    }

    /// Checks that the request has the member's epoch, or is a retry by a member that lost the last response.
    fn validate_epoch(&self, member: &ConsumerGroupMember) -> Result<(), GroupError> {
        if self.member_epoch() == member.epoch {
            return Ok(());
        }

        // The previous epoch is accepted only from a member that owns nothing outside its current assignment.
        let has_previous_epoch = self.member_epoch() == member.previous_epoch && member.epoch != STATIC_LEAVE_EPOCH;
        let owns_only_assigned = self
            .owned_partitions
            .as_ref()
            .is_some_and(|owned| owned.iter().all(|partition| member.assigned.contains_key(partition)));
        if has_previous_epoch && owns_only_assigned { Ok(()) } else { Err(GroupError::FencedEpoch) }
    }

    /// Moves the member's metadata out of the request. What the request leaves out is taken from `old`.
    fn take_metadata(&mut self, old: &ConsumerMemberMetadata) -> ConsumerMemberMetadata {
        ConsumerMemberMetadata {
            instance_id: self.identity.instance_id.clone().or_else(|| old.instance_id.clone()),
            rack: self.rack.take().or_else(|| old.rack.clone()),
            client: self.client.clone(),
            rebalance_timeout_ms: self.rebalance_timeout_ms.unwrap_or(old.rebalance_timeout_ms),
            subscription: self.take_subscription(&old.subscription),
            assignor: self.assignor.as_deref().and_then(Assignor::from_name).or(old.assignor),
            classic: None,
        }
    }

    /// Moves the subscription out of the request. What the request leaves out is taken from `old`.
    fn take_subscription(&mut self, old: &Arc<Subscription>) -> Arc<Subscription> {
        let has_new_subject = old.regex.is_some() && old.subject != self.subject;
        if !self.has_subscription() && !has_new_subject {
            return old.clone();
        }

        let topic_names = match self.subscribed_topic_names.take() {
            Some(names) => names.into_iter().collect(),
            None => old.topic_names.clone(),
        };
        let regex = self.subscribed_topic_regex.take().or_else(|| old.regex.clone()).filter(|regex| !regex.is_empty());
        // Topic names have been authorized with the request, so only a pattern needs the subject.
        let subject = if regex.is_some() { self.subject.take() } else { None };
        Arc::new(Subscription { topic_names, regex, subject })
    }
}

impl ConsumerGroup {
    /// Serves ConsumerGroupHeartbeat. The request must have been validated.
    pub fn heartbeat(
        &mut self,
        change: &mut GroupChange<'_>,
        mut request: ConsumerHeartbeat,
    ) -> Result<ConsumerGroupHeartbeatResponse, GroupError> {
        if request.is_leaving() {
            return self.leave(change, &request);
        }

        let is_full_request = request.is_full_request();
        let mut member_id = request.identity.member_id.clone();
        if request.is_joining() {
            if member_id.is_empty() {
                member_id = uuid_text(change.new_uuid()).into();
            }
            let replaced_member_id =
                self.static_member_to_replace(&member_id, request.identity.instance_id.as_ref())?;
            let metadata = request.take_metadata(&ConsumerMemberMetadata::default());
            self.join_member(change, &member_id, metadata, replaced_member_id)?;
        } else {
            let member = self.validate_member(&member_id, request.identity.instance_id.as_ref())?;
            request.validate_epoch(member)?;
            let metadata = request.take_metadata(&member.metadata);
            self.update_member(change, &member_id, metadata)?;
        }

        let has_new_assignment = self.reconcile_member(change, &member_id, request.owned_partitions.as_ref())?;

        let member = self.members.get(&member_id).ok_or(GroupError::UnknownMember)?;
        let assignment = if has_new_assignment || is_full_request { Some(assignment_of(member)) } else { None };
        Ok(ConsumerGroupHeartbeatResponse {
            member_id: Some(member_id),
            member_epoch: member.epoch,
            heartbeat_interval_ms: change.settings.consumer_heartbeat_interval_ms,
            assignment,
            ..Default::default()
        })
    }

    /// Returns the id of the member that has the joining member's instance id so far. Fails if that is another member
    /// which has not left.
    fn static_member_to_replace(&self, member_id: &Str, instance_id: Option<&Str>) -> Result<Option<Str>, GroupError> {
        let Some(old_member_id) = self.static_member_id(instance_id) else {
            return Ok(None);
        };
        let Some(old_member) = self.members.get(old_member_id) else {
            return Ok(None);
        };

        // A classic member has no way to say that it has left for a while, so it can always be replaced.
        let is_released = old_member.epoch == STATIC_LEAVE_EPOCH || old_member.metadata.uses_classic_protocol();
        if old_member_id != member_id && !is_released {
            return Err(GroupError::UnreleasedInstance);
        }
        Ok(Some(old_member_id.clone()))
    }

    /// Lets a member leave. A static member that means to return keeps its assignment until its session ends.
    fn leave(
        &mut self,
        change: &mut GroupChange<'_>,
        request: &ConsumerHeartbeat,
    ) -> Result<ConsumerGroupHeartbeatResponse, GroupError> {
        let member_id = &request.identity.member_id;
        self.validate_member(member_id, request.identity.instance_id.as_ref())?;

        if request.member_epoch() == LEAVE_EPOCH {
            self.remove_member(change, member_id, "it left");
        } else if let Some(member) = self.members.get_mut(member_id) {
            member.release_revoked_partitions(&mut self.owned_partitions);
            member.epoch = STATIC_LEAVE_EPOCH;
            member.state = MemberState::Stable;
            member.rebalance_deadline_ms = None;
            member.store_current_assignment(change, member_id);
        }

        Ok(ConsumerGroupHeartbeatResponse {
            member_id: Some(member_id.clone()),
            member_epoch: request.member_epoch(),
            ..Default::default()
        })
    }
}

fn assignment_of(member: &ConsumerGroupMember) -> Assignment {
    let topic_partitions = group_by_topic(member.assigned.keys(), |(topic_id, partitions)| ResponseTopicPartitions {
        topic_id,
        partitions,
    });
    Assignment { topic_partitions }
}
