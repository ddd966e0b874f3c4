//! What the requests that change a group's offsets share: only topics that the client may read reach the coordinator.

use std::collections::BTreeMap;

use crate::api::{ApiError, Context};
use crate::protocol::ErrorCode;
use crate::security::{Access, Operation, Resource};
use crate::topics::TopicRef;

pub(in crate::api) struct Readable {
    /// By their places among the request's topics: those that are denied, and ids that no topic has.
    refused: BTreeMap<usize, ErrorCode>,
    pub is_all_refused: bool,
}

impl Readable {
    pub fn sift<T>(cx: &Context<'_>, access: Access<'_>, topics: &[T], named: impl Fn(&T) -> TopicRef) -> Self {
        let check = |topic| -> Result<(), ApiError> {
            match named(topic) {
                TopicRef::Name(name) => Ok(access.check(Operation::Read, Resource::Topic(&name))?),
                id => Ok(access.find_topic(Operation::Read, &cx.broker.topics, &id)?.map(drop)?),
            }
        };
        let refused: BTreeMap<_, _> =
            (0..).zip(topics).filter_map(|(place, topic)| Some((place, check(topic).err()?.code))).collect();
        Self { is_all_refused: refused.len() == topics.len().max(1), refused }
    }

    pub fn of<'a, T>(&'a self, topics: &'a [T]) -> impl Iterator<Item = &'a T> {
        (0..).zip(topics).filter(|(place, _)| !self.refused.contains_key(place)).map(|(_, topic)| topic)
    }

    /// From the codes of the readable partitions, gives that of each partition in turn, by the place of its topic.
    pub fn codes(self, readable: impl IntoIterator<Item = ErrorCode>) -> impl FnMut(usize) -> ErrorCode {
        let mut readable = readable.into_iter();
        move |place| {
            self.refused.get(&place).copied().or_else(|| readable.next()).unwrap_or(ErrorCode::UNKNOWN_SERVER_ERROR)
        }
    }
}
