//! Stores a classic group as one record in Kafka's format, and restores the group from that record.

use super::{ClassicGroup, ClassicGroupMember, ClassicGroupState};
use crate::groups::MemberClient;
use crate::groups::change::GroupChange;
use crate::protocol::Str;
use crate::protocol::messages::group_records::{ClassicProtocol, GroupMetadataKey, GroupMetadataValue, MemberMetadata};
use crate::record::KeyValue;

/// The group's record is written in this version of `GroupMetadataValue`.
const RECORD_VERSION: i16 = 3;

impl ClassicGroup {
    /// Adds the group's record to the change.
    pub fn store(&mut self, change: &mut GroupChange<'_>) {
        let members = self.members.iter().map(|(member_id, member)| MemberMetadata {
            member_id: member_id.clone(),
            group_instance_id: member.instance_id.clone(),
            client_id: member.client.id.clone(),
            client_host: member.client.host.clone(),
            rebalance_timeout: member.rebalance_timeout_ms,
            session_timeout: member.session_timeout_ms,
            subscription: member.metadata_for(self.protocol.as_ref()),
            assignment: member.assignment.clone(),
        });
        let key = GroupMetadataKey { group: change.group_id.clone() };
        let value = GroupMetadataValue {
            protocol_type: self.protocol_type.clone(),
            generation: self.generation,
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            current_state_timestamp: self.state_since_ms,
            members: members.collect(),
        };
        change.add_record(KeyValue::new(&key, &value, RECORD_VERSION));
        self.is_stored = true;
    }

    /// Returns the tombstone for the group's record, or `None` if the group has never been stored.
    pub fn tombstone(&self, group_id: &Str) -> Option<KeyValue> {
        self.is_stored.then(|| KeyValue::tombstone(&GroupMetadataKey { group: group_id.clone() }))
    }

    /// Returns the group as it was when it was last stored. Of each member's protocols, the record has only the one
    /// that was selected.
    pub fn from_record(record: GroupMetadataValue) -> Self {
        let protocol_name = record.protocol.clone().unwrap_or_default();
        let mut group = Self {
            state: if record.members.is_empty() { ClassicGroupState::Empty } else { ClassicGroupState::Stable },
            generation: record.generation,
            protocol_type: record.protocol_type,
            protocol: record.protocol,
            leader: record.leader,
            state_since_ms: record.current_state_timestamp,
            is_stored: true,
            ..Self::default()
        };

        for stored in record.members {
            let member = ClassicGroupMember {
                instance_id: stored.group_instance_id,
                client: MemberClient { id: stored.client_id, host: stored.client_host },
                session_timeout_ms: stored.session_timeout,
                rebalance_timeout_ms: stored.rebalance_timeout,
                protocols: vec![ClassicProtocol { name: protocol_name.clone(), metadata: stored.subscription }],
                assignment: stored.assignment,
                ..ClassicGroupMember::default()
            };
            group.insert_member(stored.member_id, member);
        }
        group
    }

    /// Gives every member of a restored or downgraded group a whole session in which to show up, and rebalances if the
    /// group cannot go on as it is.
    pub fn start_sessions(&mut self, change: &mut GroupChange<'_>) {
        for member in self.members.values_mut() {
            member.renew_session(change);
        }

        // A group that has members and no leader was stored in the middle of a rebalance.
        let was_rebalancing = self.has_members() && self.leader.is_none();
        let is_too_large = self.members.len() > change.settings.max_classic_size;
        if was_rebalancing || is_too_large {
            self.rebalance(change);
        }
    }
}
