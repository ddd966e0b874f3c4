//! Offsets, ids and names of partitions. They would be easy to mix up, so each has a type of its own.

use std::fmt;
use std::ops::{Add, Sub};

use base64::Engine;
use serde::{Deserialize, Serialize};
pub use uuid::Uuid;

use super::Str;

macro_rules! number {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub $inner);

        impl $name {
            /// The protocol uses this value to say that there is none.
            pub const NONE: Self = Self(-1);
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

number! {
    /// A record's place in its partition.
    Offset(i64)
}

number! {
    /// An idempotent or transactional producer.
    ProducerId(i64)
}

number! {
    /// A number that rises whenever a partition may have lost its tail, so that consumers can notice.
    LeaderEpoch(i32)
}

impl Offset {
    /// This lies past every record. It stands for an upper bound that does not apply.
    pub const MAX: Self = Self(i64::MAX);

    /// Returns the offset before this one, such as the last offset of a range that ends here.
    pub fn previous(self) -> Self {
        Self(self.0.saturating_sub(1))
    }
}

impl Add<i64> for Offset {
    type Output = Self;

    fn add(self, count: i64) -> Self {
        Self(self.0.saturating_add(count))
    }
}

impl Sub for Offset {
    type Output = i64;

    fn sub(self, earlier: Self) -> i64 {
        self.0.saturating_sub(earlier.0)
    }
}

/// A partition, named by the id of its topic. A topic that is deleted and created again has a new id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicIdPartition {
    pub topic_id: Uuid,
    pub partition: i32,
}

impl TopicIdPartition {
    pub fn new(topic_id: Uuid, partition: i32) -> Self {
        Self { topic_id, partition }
    }
}

/// A partition, named by the name of its topic. It is displayed as Kafka displays it, such as `songs-0`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicPartition {
    pub topic: Str,
    pub partition: i32,
}

impl TopicPartition {
    pub fn new(topic: Str, partition: i32) -> Self {
        Self { topic, partition }
    }
}

impl fmt::Display for TopicPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic, self.partition)
    }
}

/// An offset together with a leader epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OffsetAndEpoch {
    pub offset: Offset,
    pub epoch: LeaderEpoch,
}

/// One instance of a producer. A newer instance has the same id and a higher epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProducerIdAndEpoch {
    pub id: ProducerId,
    pub epoch: i16,
}

/// Returns an id as Kafka's tools print it.
pub fn uuid_text(id: Uuid) -> String {
    base64::engine::general_purpose::URL_SAFE_NO_PAD.encode(id)
}

/// Returns a random id. Kafka's tools would take one that is printed with a leading dash for an option.
pub fn new_id() -> Uuid {
    std::iter::repeat_with(Uuid::new_v4).find(|id| !uuid_text(*id).starts_with('-')).unwrap_or_default()
}
