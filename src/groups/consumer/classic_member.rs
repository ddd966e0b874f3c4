//! Serves the members of a consumer group that speak the classic protocol. A group has such members while its clients
//! move from one protocol to the other.
//!
//! Each classic member is led through a rebalance of its own. Its generation is its member epoch, no member is the
//! leader, and SyncGroup returns the assignment that the broker has computed.

use std::sync::Arc;

use super::{ConsumerGroup, ConsumerGroupMember, ConsumerMemberMetadata, MemberState};
use crate::groups::change::GroupChange;
use crate::groups::consumer_protocol::{
    CONSUMER_PROTOCOL_TYPE, encode_assignment, owned_partitions, preferred_subscription,
};
use crate::groups::partitions::PartitionSet;
use crate::groups::subscription::Subscription;
use crate::groups::{Catalog, GroupError, ItemResults, JoinGroup, MemberIdentity, SyncGroup};
use crate::protocol::Str;
use crate::protocol::messages::group_records::ClassicMemberMetadata;
use crate::protocol::messages::join_group::JoinGroupResponse;
use crate::protocol::messages::sync_group::SyncGroupResponse;

impl ConsumerMemberMetadata {
    /// Returns the metadata of a classic member, and the partitions that the member says it owns. Returns `None` if the
    /// request's preferred protocol does not hold a subscription.
    pub fn from_classic_join(catalog: &dyn Catalog, request: JoinGroup) -> Option<(Self, PartitionSet)> {
        let embedded = preferred_subscription(&request.protocols)?;
        let owned = owned_partitions(catalog, &embedded);

        let subscription =
            Subscription { topic_names: embedded.topics.into_iter().collect(), regex: None, subject: request.subject };
        let metadata = Self {
            instance_id: request.instance_id,
            rack: embedded.rack_id.filter(|rack| !rack.is_empty()),
            client: request.client,
            rebalance_timeout_ms: request.rebalance_timeout_ms,
            subscription: Arc::new(subscription),
            assignor: None,
            classic: Some(ClassicMemberMetadata {
                session_timeout_ms: request.session_timeout_ms,
                supported_protocols: request.protocols,
            }),
        };
        Some((metadata, owned))
    }

    /// Returns the name of the protocol that a classic member prefers. The member is told that this one was selected.
    fn preferred_protocol_name(&self) -> Option<Str> {
        self.classic_protocols().first().map(|protocol| protocol.name.clone())
    }
}

impl ConsumerGroup {
    /// Serves JoinGroup. The member waits for nobody, so the response is ready at once.
    pub fn classic_join(
        &mut self,
        change: &mut GroupChange<'_>,
        request: JoinGroup,
    ) -> Result<JoinGroupResponse, GroupError> {
        self.check_classic_protocols(&request)?;

        let mut member_id = request.member_id.clone();
        let mut replaced_member_id = None;
        if member_id.is_empty() {
            member_id = change.new_classic_member_id(request.member_id_prefix());
            if request.must_rejoin_with_member_id() {
                return Err(GroupError::MemberIdRequired(member_id));
            }
            replaced_member_id = self.static_member_id(request.instance_id.as_ref()).cloned();
        } else if request.instance_id.is_some() {
            self.validate_member(&member_id, request.instance_id.as_ref())?;
        }

        let (metadata, owned) = ConsumerMemberMetadata::from_classic_join(change.catalog, request)
            .ok_or(GroupError::InconsistentProtocol)?;
        let protocol_name = metadata.preferred_protocol_name();
        self.join_member(change, &member_id, metadata, replaced_member_id)?;
        self.reconcile_member(change, &member_id, Some(&owned))?;

        // The member has to send SyncGroup within its rebalance timeout.
        let member = self.members.get_mut(&member_id).ok_or(GroupError::UnknownMember)?;
        member.start_rebalance_timeout(change);
        Ok(JoinGroupResponse {
            member_id,
            generation_id: member.epoch,
            protocol_type: Some(Str::from_static(CONSUMER_PROTOCOL_TYPE)),
            protocol_name,
            ..Default::default()
        })
    }

    /// Checks that the request comes from a consumer that has a protocol in common with all classic members. They need
    /// such a protocol when only they are left and the group is downgraded.
    fn check_classic_protocols(&self, request: &JoinGroup) -> Result<(), GroupError> {
        if request.protocol_type != CONSUMER_PROTOCOL_TYPE {
            return Err(GroupError::InconsistentProtocol);
        }
        if !request.protocols.iter().any(|protocol| self.is_supported_by_all_classic_members(&protocol.name)) {
            return Err(GroupError::InconsistentProtocol);
        }
        Ok(())
    }

    fn is_supported_by_all_classic_members(&self, protocol_name: &Str) -> bool {
        self.members
            .values()
            .filter(|member| member.metadata.uses_classic_protocol())
            .all(|member| member.metadata.classic_protocols().iter().any(|protocol| protocol.name == *protocol_name))
    }

    /// Checks that a request comes from a classic member at its member epoch, and renews that member's session.
    fn validate_and_renew_classic_session(
        &mut self,
        change: &mut GroupChange<'_>,
        identity: &MemberIdentity,
    ) -> Result<&mut ConsumerGroupMember, GroupError> {
        let member = self.validate_member(&identity.member_id, identity.instance_id.as_ref())?;
        if !member.metadata.uses_classic_protocol() {
            return Err(GroupError::UnknownMember);
        }
        if member.epoch != identity.generation {
            return Err(GroupError::IllegalGeneration);
        }
        member.renew_session(change);
        Ok(member)
    }

    /// Serves SyncGroup, and returns the member's current assignment.
    pub fn classic_sync(
        &mut self,
        change: &mut GroupChange<'_>,
        request: &SyncGroup,
    ) -> Result<SyncGroupResponse, GroupError> {
        let assignment_epoch = self.assignment_epoch;
        let member = self.validate_and_renew_classic_session(change, &request.identity)?;
        let protocol_name = member.metadata.preferred_protocol_name();
        request.check_protocol(CONSUMER_PROTOCOL_TYPE, protocol_name.as_ref())?;

        // A member behind the target has to join again, unless it has partitions to revoke. It learns which those are
        // from this response.
        if member.epoch < assignment_epoch && member.state != MemberState::UnrevokedPartitions {
            return Err(GroupError::RebalanceInProgress);
        }

        member.rebalance_deadline_ms = None;
        Ok(SyncGroupResponse {
            protocol_type: Some(Str::from_static(CONSUMER_PROTOCOL_TYPE)),
            protocol_name,
            assignment: encode_assignment(change.catalog, member.assigned.keys(), member.metadata.classic_protocols()),
            ..Default::default()
        })
    }

    /// Serves Heartbeat. A classic member is reconciled only when it joins, so it is told to join again whenever there
    /// is a step for it to take.
    pub fn classic_heartbeat(
        &mut self,
        change: &mut GroupChange<'_>,
        identity: &MemberIdentity,
    ) -> Result<(), GroupError> {
        self.validate_and_renew_classic_session(change, identity)?;
        self.bump_epoch_if_topics_changed(change);

        let member = self.members.get_mut(&identity.member_id).ok_or(GroupError::UnknownMember)?;
        let must_rejoin = member.epoch < self.epoch
            || match member.state {
                MemberState::Stable => false,
                MemberState::UnrevokedPartitions => true,
                MemberState::UnreleasedPartitions => {
                    member.missing_partitions().all(|partition| !self.owned_partitions.contains(partition))
                }
            };
        if !must_rejoin {
            return Ok(());
        }

        if member.rebalance_deadline_ms.is_none() {
            member.start_rebalance_timeout(change);
        }
        Err(GroupError::RebalanceInProgress)
    }

    /// Serves LeaveGroup, and returns a result for each member. Administrators remove members of either protocol with
    /// this request.
    pub fn classic_leave(&mut self, change: &mut GroupChange<'_>, leaving: &[MemberIdentity]) -> ItemResults {
        let mut results = Vec::with_capacity(leaving.len());
        for identity in leaving {
            results.push(self.remove_leaving_member(change, identity));
        }
        results
    }

    fn remove_leaving_member(
        &mut self,
        change: &mut GroupChange<'_>,
        identity: &MemberIdentity,
    ) -> Result<(), GroupError> {
        let member_id = match self.static_member_id(identity.instance_id.as_ref()) {
            Some(static_member_id) if identity.member_id.is_empty() => static_member_id.clone(),
            _ => identity.member_id.clone(),
        };
        self.validate_member(&member_id, identity.instance_id.as_ref())?;
        self.remove_member(change, &member_id, "it left");
        Ok(())
    }
}
