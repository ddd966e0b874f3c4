//! The records of settings that were changed at run time, other than a topic's. One holds all that its owner has.

use super::TopicOverride;
use crate::protocol::schema::*;
use crate::settings::{Overrides, Scope};

messages! {
    pub message BrokerSettingsKey [0..=0] key[10] {
        cluster_default: bool [0..];
    }
    pub message GroupSettingsKey [0..=0] key[11] {
        group: Str [0..];
    }
    pub message SettingsValue [0..=0] flexible[0..] {
        overrides: Vec<TopicOverride> [0..];
    }
}

pub enum Owner {
    Node(Scope),
    Group(String),
}

pub(super) fn encode(owner: Owner, own: &Overrides) -> (Vec<u8>, Option<Vec<u8>>) {
    let key = match owner {
        Owner::Node(scope) => BrokerSettingsKey { cluster_default: scope == Scope::Cluster }.to_key(),
        Owner::Group(group) => GroupSettingsKey { group: group.into() }.to_key(),
    };
    let overrides = own.iter().map(|(name, value)| TopicOverride { name: name.into(), value: value.into() }).collect();
    (key, (!own.is_empty()).then(|| SettingsValue { overrides }.to_value(0)))
}

pub(super) fn decode_owner(key: &[u8]) -> Option<Owner> {
    Some(match BrokerSettingsKey::from_key(key) {
        Some(key) => Owner::Node(if key.cluster_default { Scope::Cluster } else { Scope::Broker }),
        None => Owner::Group(GroupSettingsKey::from_key(key)?.group.to_string()),
    })
}

pub(super) fn decode_values(value: Option<&[u8]>) -> Option<Overrides> {
    let SettingsValue { overrides } = Message::from_optional(value)?.unwrap_or_default();
    Some(overrides.iter().map(|item| (item.name.to_string(), item.value.to_string())).collect())
}
