//! One member, and its way from what it has to its target.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use super::Subscription;
use crate::groups::MemberClient;
use crate::groups::assign::Partitions;
use crate::groups::membership::protocol_bytes;
use crate::protocol::messages::group_records::ClassicMemberMetadata;
use crate::protocol::{Str, TopicIdPartition};
use crate::settings::{Assignor, GroupSettings};

/// What a member says of itself.
#[derive(Clone, Default, PartialEq)]
pub struct Profile {
    pub instance_id: Option<Str>,
    pub rack: Option<Str>,
    pub client: MemberClient,
    pub rebalance_timeout_ms: i32,
    pub subscription: Arc<Subscription>,
    pub assignor: Option<Assignor>,
    /// For a member that speaks the classic protocol.
    pub classic: Option<ClassicMemberMetadata>,
}

impl Profile {
    pub fn session_timeout_ms(&self, settings: &GroupSettings) -> i32 {
        self.classic.as_ref().map_or(settings.consumer_session_timeout_ms, |classic| classic.session_timeout_ms)
    }

    pub(super) fn bytes(&self) -> usize {
        let names = [&self.instance_id, &self.rack].map(|name| name.as_deref().map_or(0, str::len));
        let protocols = self.classic.as_ref().map_or(0, |classic| protocol_bytes(&classic.supported_protocols));
        size_of::<Member>() + self.client.id.len() + names.iter().sum::<usize>() + protocols
    }
}

/// With Kafka's numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Progress {
    #[default]
    Stable = 0,
    /// It has partitions to give up.
    Revoking = 1,
    /// Partitions of its target are still held by others.
    Waiting = 2,
}

#[derive(Default)]
pub struct Member {
    pub profile: Profile,
    pub epoch: i32,
    pub previous_epoch: i32,
    pub progress: Progress,
    /// Each with the epoch at which the member got it.
    pub assigned: BTreeMap<TopicIdPartition, i32>,
    pub revoking: BTreeMap<TopicIdPartition, i32>,
    pub target: Partitions,
    pub expires_ms: i64,
    /// By when it must have given up its partitions, or for a classic member joined or synced.
    pub rebalance_ends_ms: Option<i64>,
}

impl Member {
    pub fn new(profile: Profile) -> Self {
        Self { profile, ..Self::default() }
    }

    pub fn holdings(&self) -> impl Iterator<Item = &TopicIdPartition> {
        self.assigned.keys().chain(self.revoking.keys())
    }

    /// Whether a commit under an earlier epoch is good for this partition: the member has had it ever since.
    pub fn has_held_since(&self, partition: &TopicIdPartition, epoch: i32) -> bool {
        self.assigned.get(partition).or(self.revoking.get(partition)).is_some_and(|since| *since <= epoch)
    }

    pub(super) fn missing(&self) -> impl Iterator<Item = &TopicIdPartition> {
        self.target.iter().filter(|partition| !self.assigned.contains_key(partition))
    }

    /// Takes the next step towards the target. `owned` is what the member says it has, if it says. True if it moved.
    pub(super) fn reconcile(
        &mut self,
        target_epoch: i32,
        owned: Option<&Partitions>,
        held: &mut HashSet<TopicIdPartition>,
    ) -> bool {
        let may_own = |partitions: &BTreeMap<TopicIdPartition, i32>| match owned {
            Some(owned) => partitions.keys().any(|partition| owned.contains(partition)),
            None => !partitions.is_empty(),
        };
        let blocked = match self.progress {
            Progress::Stable => self.epoch == target_epoch,
            Progress::Revoking => may_own(&self.revoking),
            Progress::Waiting => self.epoch == target_epoch && self.missing().all(|partition| held.contains(partition)),
        };
        if blocked {
            return false;
        }
        let surplus: BTreeMap<_, _> =
            self.assigned.extract_if(.., |partition, _| !self.target.contains(partition)).collect();
        std::mem::replace(&mut self.revoking, surplus).keys().for_each(|partition| _ = held.remove(partition));
        if may_own(&self.revoking) {
            (self.progress, self.previous_epoch) = (Progress::Revoking, self.epoch);
            return true;
        }
        std::mem::take(&mut self.revoking).keys().for_each(|partition| _ = held.remove(partition));
        let free: Vec<_> = self.missing().filter(|partition| held.insert(**partition)).copied().collect();
        self.assigned.extend(free.into_iter().map(|partition| (partition, target_epoch)));
        self.progress = if self.assigned.len() < self.target.len() { Progress::Waiting } else { Progress::Stable };
        (self.previous_epoch, self.epoch) = (self.epoch, target_epoch);
        true
    }
}
