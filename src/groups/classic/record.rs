//! A classic group as one record in Kafka's format.

use super::{Classic, Member, State};
use crate::groups::MemberClient;
use crate::groups::step::Step;
use crate::protocol::Str;
use crate::protocol::messages::group_records::{ClassicProtocol, GroupMetadataKey, GroupMetadataValue, MemberMetadata};
use crate::record::KeyValue;

const VERSION: i16 = 3;

impl Classic {
    pub fn store(&mut self, step: &mut Step<'_>) {
        let member = |(id, member): (&Str, &Member)| MemberMetadata {
            member_id: id.clone(),
            group_instance_id: member.instance_id.clone(),
            client_id: member.client.id.clone(),
            client_host: member.client.host.clone(),
            rebalance_timeout: member.rebalance_timeout_ms,
            session_timeout: member.session_timeout_ms,
            subscription: member.metadata(self.protocol.as_ref()),
            assignment: member.assignment.clone(),
        };
        let value = GroupMetadataValue {
            protocol_type: self.protocol_type.clone(),
            generation: self.generation,
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            current_state_timestamp: self.state_since_ms,
            members: self.members.iter().map(member).collect(),
        };
        step.put(KeyValue::new(&GroupMetadataKey { group: step.id.clone() }, &value, VERSION));
        self.stored = true;
    }

    pub fn tombstone(&self, group: &Str) -> Option<KeyValue> {
        self.stored.then(|| KeyValue::tombstone(&GroupMetadataKey { group: group.clone() }))
    }

    /// The group as it was when last written. Only the protocol that was chosen is known of its members.
    pub fn restore(value: GroupMetadataValue) -> Self {
        let GroupMetadataValue { protocol_type, generation, protocol, leader, current_state_timestamp, members } =
            value;
        let state = if members.is_empty() { State::Empty } else { State::Stable };
        let (name, state_since_ms) = (protocol.clone().unwrap_or_default(), current_state_timestamp);
        let mut group = Self {
            state,
            generation,
            protocol_type,
            protocol,
            leader,
            state_since_ms,
            stored: true,
            ..Self::default()
        };
        for saved in members {
            let member = Member {
                instance_id: saved.group_instance_id,
                client: MemberClient { id: saved.client_id, host: saved.client_host },
                session_timeout_ms: saved.session_timeout,
                rebalance_timeout_ms: saved.rebalance_timeout,
                protocols: vec![ClassicProtocol { name: name.clone(), metadata: saved.subscription }],
                assignment: saved.assignment,
                ..Member::default()
            };
            group.add(saved.member_id, member);
        }
        group
    }

    /// Gives every member a whole session to show up. Members without a leader were written in mid-rebalance.
    pub fn resume(&mut self, step: &mut Step<'_>) {
        self.members.values_mut().for_each(|member| member.expires_ms = step.deadline_in(member.session_timeout_ms));
        if self.has_members() && (self.leader.is_none() || self.members.len() > step.settings.max_classic_size) {
            self.rebalance(step);
        }
    }
}
