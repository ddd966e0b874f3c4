//! ShareGroupHeartbeat, by which a member joins a share group, learns its assignment, and leaves.

use std::sync::Arc;

use super::{ShareGroup, ShareGroupMember, member_memory_bytes};
use crate::groups::change::GroupChange;
use crate::groups::error::reject_if;
use crate::groups::membership::{JOIN_EPOCH, LEAVE_EPOCH, is_blank_id};
use crate::groups::subscription::Subscription;
use crate::groups::{GroupError, MemberClient, group_by_topic};
use crate::protocol::Str;
use crate::protocol::messages::share_group_heartbeat::{Assignment, ShareGroupHeartbeatResponse, TopicPartitions};

/// A ShareGroupHeartbeat request. A field that is `None` has not changed since the member's last heartbeat.
pub struct ShareHeartbeat {
    pub member_id: Str,
    /// The member epoch.
    pub member_epoch: i32,
    pub client: MemberClient,
    pub rack: Option<Str>,
    /// The names of the topics to which the member subscribes.
    pub subscribed_topic_names: Option<Vec<Str>>,
}

impl ShareHeartbeat {
    pub(super) fn is_joining(&self) -> bool {
        self.member_epoch == JOIN_EPOCH
    }

    /// Checks all that can be checked without the group.
    pub(super) fn validate(&self, group_id: &str) -> Result<(), GroupError> {
        reject_if(is_blank_id(&self.member_id), "MemberId can't be empty.")?;
        reject_if(is_blank_id(group_id), "GroupId can't be empty.")?;
        reject_if(self.rack.as_deref().is_some_and(is_blank_id), "RackId can't be empty.")?;
        if self.is_joining() {
            let has_topics = self.subscribed_topic_names.as_ref().is_some_and(|topics| !topics.is_empty());
            reject_if(!has_topics, "SubscribedTopicNames must be set in first request.")?;
        }
        reject_if(self.member_epoch < LEAVE_EPOCH, "MemberEpoch is invalid.")
    }
}

impl ShareGroup {
    /// Serves ShareGroupHeartbeat. The request must have been validated.
    pub(super) fn heartbeat(
        &mut self,
        change: &mut GroupChange<'_>,
        request: ShareHeartbeat,
    ) -> Result<ShareGroupHeartbeatResponse, GroupError> {
        self.validate_member(change, &request)?;
        let member_id = request.member_id.clone();
        if request.member_epoch == LEAVE_EPOCH {
            self.remove_member(change, &member_id, "it left");
            return Ok(ShareGroupHeartbeatResponse {
                member_id: Some(member_id),
                member_epoch: LEAVE_EPOCH,
                ..Default::default()
            });
        }

        let is_full_request = request.subscribed_topic_names.is_some();
        self.add_or_update_member(change, request)?;
        if self.subscriptions.resolve(change.catalog) != Some(self.metadata_hash) {
            self.bump_epoch(change);
        }
        if self.is_assignment_due(change) {
            self.update_assignment(change)?;
        }

        let member = self.members.get_mut(&member_id).ok_or(GroupError::UnknownMember)?;
        if member.epoch != self.assignment_epoch {
            member.previous_epoch = member.epoch;
            member.epoch = self.assignment_epoch;
        }
        let assignment =
            if member.must_send_assignment || is_full_request { Some(assignment_of(member)) } else { None };
        member.must_send_assignment = false;
        Ok(ShareGroupHeartbeatResponse {
            member_id: Some(member_id),
            member_epoch: member.epoch,
            heartbeat_interval_ms: change.settings.share.heartbeat_interval_ms,
            assignment,
            ..Default::default()
        })
    }

    /// Checks that the request comes from a member with an acceptable epoch, or from a new member for which the group
    /// has room.
    fn validate_member(&self, change: &GroupChange<'_>, request: &ShareHeartbeat) -> Result<(), GroupError> {
        if let Some(member) = self.members.get(&request.member_id) {
            let acceptable_epochs = [JOIN_EPOCH, LEAVE_EPOCH, member.epoch, member.previous_epoch];
            if !acceptable_epochs.contains(&request.member_epoch) {
                return Err(GroupError::FencedEpoch);
            }
            return Ok(());
        }

        if !request.is_joining() {
            return Err(GroupError::UnknownMember);
        }
        if self.members.len() >= change.settings.share.max_members {
            return Err(GroupError::MaxSizeReached(self.members.len()));
        }
        Ok(())
    }

    /// Takes over what the request says about the member, and renews the member's session. A new subscription bumps the
    /// group epoch.
    fn add_or_update_member(
        &mut self,
        change: &mut GroupChange<'_>,
        request: ShareHeartbeat,
    ) -> Result<(), GroupError> {
        let member_id = &request.member_id;
        let old_member = self.members.get(member_id);
        let is_new_member = old_member.is_none();
        let rack = request.rack.or_else(|| old_member?.rack.clone());
        let new_subscription = changed_subscription(request.subscribed_topic_names, old_member);

        let old_bytes = old_member.map_or(0, ShareGroupMember::memory_bytes);
        let mut new_bytes = member_memory_bytes(&request.client, rack.as_deref());
        if let Some(subscription) = &new_subscription {
            new_bytes += member_id.len() + self.subscriptions.bytes_to_add(subscription);
        }
        change.reserve_memory(old_bytes, new_bytes)?;

        let member = self.members.entry(member_id.clone()).or_default();
        member.client = request.client;
        member.rack = rack;
        member.session_deadline_ms = change.schedule_timeout(change.settings.share.session_timeout_ms);
        let has_lost_last_response = request.member_epoch != member.epoch;
        if has_lost_last_response {
            member.must_send_assignment = true;
        }

        if let Some(subscription) = new_subscription {
            let shared = self.subscriptions.add(&Arc::new(subscription));
            let old_subscription = std::mem::replace(&mut member.subscription, shared);
            if is_new_member {
                tracing::info!(group = ?change.group_id, "member {member_id:?} joined");
            } else {
                self.subscriptions.remove(&old_subscription);
            }
            self.bump_epoch(change);
        }
        Ok(())
    }
}

/// Returns the subscription to these topics, unless the request names none or the member has that subscription already.
fn changed_subscription(topics: Option<Vec<Str>>, member: Option<&ShareGroupMember>) -> Option<Subscription> {
    let subscription = Subscription { topic_names: topics?.into_iter().collect(), ..Subscription::default() };
    let is_unchanged = member.is_some_and(|member| *member.subscription == subscription);
    if is_unchanged { None } else { Some(subscription) }
}

fn assignment_of(member: &ShareGroupMember) -> Assignment {
    let topic_partitions =
        group_by_topic(&member.assigned, |(topic_id, partitions)| TopicPartitions { topic_id, partitions });
    Assignment { topic_partitions }
}
