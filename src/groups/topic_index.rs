//! Knows which groups keep something for each topic, so that the deletion of a topic visits no other group.

use std::collections::{BTreeSet, HashMap};

use super::{Group, GroupKind};
use crate::protocol::{Str, owned};
use crate::topics::TopicRef;

/// The ids of the groups that have offsets under a topic's name, or share-partitions under a topic's id.
#[derive(Default)]
pub(super) struct GroupsByTopic {
    group_ids: HashMap<TopicRef, BTreeSet<Str>>,
}

impl GroupsByTopic {
    /// Enters for each of the topics whether the group keeps anything for it now.
    pub fn update(&mut self, group_id: &Str, group: &Group, topics: Vec<TopicRef>) {
        let mut owned_group_id = None;
        for topic in topics {
            if group.has_state_for(&topic) {
                let group_id = owned_group_id.get_or_insert_with(|| owned(group_id));
                self.group_ids.entry(topic).or_default().insert(group_id.clone());
            } else if let Some(group_ids) = self.group_ids.get_mut(&topic) {
                group_ids.remove(group_id);
                if group_ids.is_empty() {
                    self.group_ids.remove(&topic);
                }
            }
        }
    }

    pub fn group_ids(&self, topic: &TopicRef) -> impl Iterator<Item = &Str> {
        self.group_ids.get(topic).into_iter().flatten()
    }

    /// Returns the topics for which any group keeps something.
    pub fn topics(&self) -> Vec<TopicRef> {
        self.group_ids.keys().cloned().collect()
    }
}

impl Group {
    fn has_state_for(&self, topic: &TopicRef) -> bool {
        match (topic, &self.kind) {
            (TopicRef::Name(name), _) => self.offsets.has_topic(name),
            (TopicRef::Id(id), GroupKind::Share(share)) => share.initialized_partitions_of(*id).next().is_some(),
            (TopicRef::Id(_), _) => false,
        }
    }

    /// Returns the topics for which the group keeps offsets or share-partitions.
    pub(super) fn topics_with_state(&self) -> Vec<TopicRef> {
        let mut topics: Vec<TopicRef> = self.offsets.topic_names().cloned().map(TopicRef::Name).collect();
        if let GroupKind::Share(share) = &self.kind {
            topics.extend(share.initialized_topic_ids().into_iter().map(TopicRef::Id));
        }
        topics
    }
}
