//! Checks the topics of a request that commits or deletes a group's offsets. Only the topics that the client may read
//! reach the coordinator.

use std::collections::BTreeMap;

use super::{ApiError, Context};
use crate::protocol::ErrorCode;
use crate::security::{Access, Operation, Resource};
use crate::topics::TopicRef;

/// The errors of the topics that are kept from the coordinator: those that are denied, and ids that no topic has.
pub struct TopicErrors {
    /// The key is the topic's position in the request.
    by_position: BTreeMap<usize, ErrorCode>,
    topic_count: usize,
}

impl TopicErrors {
    /// Checks each of a request's topics. `topic_ref` returns the name or the id of one.
    pub fn check<T>(cx: &Context<'_>, access: Access<'_>, topics: &[T], topic_ref: impl Fn(&T) -> TopicRef) -> Self {
        let mut by_position = BTreeMap::new();
        for (position, topic) in topics.iter().enumerate() {
            if let Err(error) = check_readable(cx, access, &topic_ref(topic)) {
                by_position.insert(position, error.code);
            }
        }
        Self { by_position, topic_count: topics.len() }
    }

    /// Returns whether the request has topics, and every one of them failed.
    pub fn all_failed(&self) -> bool {
        self.topic_count > 0 && self.by_position.len() == self.topic_count
    }

    /// Returns the topics that passed. `topics` must be the slice that was checked.
    pub fn passed<'a, T>(&'a self, topics: &'a [T]) -> impl Iterator<Item = &'a T> {
        topics
            .iter()
            .enumerate()
            .filter(|(position, _)| !self.by_position.contains_key(position))
            .map(|(_, topic)| topic)
    }

    /// Merges these errors with the coordinator's codes for the partitions of the topics that passed.
    ///
    /// Call the returned function once for each partition of the request, in order, with the position of the
    /// partition's topic. It returns the partition's error code.
    pub fn merge(self, coordinator_codes: impl IntoIterator<Item = ErrorCode>) -> impl FnMut(usize) -> ErrorCode {
        let mut coordinator_codes = coordinator_codes.into_iter();
        move |topic_position| match self.by_position.get(&topic_position) {
            Some(code) => *code,
            None => coordinator_codes.next().unwrap_or(ErrorCode::UNKNOWN_SERVER_ERROR),
        }
    }
}

/// Checks the right to read a topic. An unknown name passes, and is left to the coordinator.
fn check_readable(cx: &Context<'_>, access: Access<'_>, topic: &TopicRef) -> Result<(), ApiError> {
    match topic {
        TopicRef::Name(name) => access.check(Operation::Read, Resource::Topic(name))?,
        TopicRef::Id(_) => {
            let found = access.find_topic(Operation::Read, &cx.broker.topics, topic)?;
            found?;
        }
    }
    Ok(())
}
