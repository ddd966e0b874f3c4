//! A group of the consumer protocol (KIP-848): the broker assigns, and each member moves to its share on its own.
//!
//! The group's epoch rises when its members or their topics change. A *target* assignment is then computed for that
//! epoch. A member first gives up what is not in its target, then takes the epoch, and gets each new partition once no
//! other member holds it.

mod classic_member;
mod heartbeat;
mod member;
mod record;
mod subscription;
mod target;

use std::collections::{BTreeMap, HashMap, HashSet};

pub(super) use classic_member::{embedded, encode_assignment, partitions_named};
pub(super) use member::{Member, Profile, Progress};
pub(super) use record::Saved;
pub(super) use subscription::{Subscription, Subscriptions};
pub(super) use target::LARGE_GROUP;

use super::offsets::commit::MAX_KEY_BYTES;
use super::step::Step;
use super::{GroupError, MAX_MEMBERS, MemberIdentity};
use crate::protocol::{Str, TopicIdPartition};

/// The epoch of a static member that has left and means to return.
pub(super) const AWAY: i32 = -2;
/// About what a partition takes in a target, in an assignment and among those held.
pub(super) const PARTITION_BYTES: usize = 100;

#[derive(Default)]
pub(super) struct Consumer {
    pub epoch: i32,
    /// Of the target assignment.
    pub assignment_epoch: i32,
    /// Of the subscribed topics' ids and sizes, as of `epoch`.
    topics_hash: i64,
    /// Changed only through `add` and `take`, which keep the next three true.
    members: BTreeMap<Str, Member>,
    instances: HashMap<Str, Str>,
    pub subscriptions: Subscriptions,
    classic_members: usize,
    /// The partitions that a member has, or has yet to give up.
    held: HashSet<TopicIdPartition>,
    /// When the target was computed.
    assigned_ms: Option<i64>,
    /// When the last member left, by the wall clock.
    pub emptied_ms: i64,
}

impl Consumer {
    pub fn at_epoch(epoch: i32) -> Self {
        Self { epoch, assignment_epoch: epoch, ..Self::default() }
    }

    pub fn members(&self) -> &BTreeMap<Str, Member> {
        &self.members
    }

    pub fn has_members(&self) -> bool {
        !self.members.is_empty()
    }

    pub fn has_only_classic_members(&self) -> bool {
        self.has_members() && self.classic_members == self.members.len()
    }

    /// Under Kafka's names.
    pub fn state(&self) -> &'static str {
        let settled = |member: &Member| member.progress == Progress::Stable && member.epoch == self.assignment_epoch;
        match self.members.values().all(settled) {
            _ if !self.has_members() => "Empty",
            _ if self.epoch > self.assignment_epoch => "Assigning",
            true => "Stable",
            false => "Reconciling",
        }
    }

    pub fn bytes(&self) -> usize {
        let member =
            |(id, member): (&Str, &Member)| id.len() + member.profile.bytes() + member.target.len() * PARTITION_BYTES;
        self.members.iter().map(member).sum::<usize>() + self.subscriptions.bytes()
    }

    pub fn add(&mut self, id: Str, mut member: Member) {
        self.enlist(&id, &mut member.profile);
        self.held.extend(member.holdings());
        self.members.insert(id, member);
    }

    fn take(&mut self, id: &str) -> Option<Member> {
        let member = self.members.remove(id)?;
        self.delist(&member.profile);
        member.holdings().for_each(|partition| _ = self.held.remove(partition));
        Some(member)
    }

    fn enlist(&mut self, id: &Str, profile: &mut Profile) {
        self.instances.extend(profile.instance_id.clone().map(|instance| (instance, id.clone())));
        profile.subscription = self.subscriptions.add(&profile.subscription);
        self.classic_members += usize::from(profile.classic.is_some());
    }

    fn delist(&mut self, profile: &Profile) {
        profile.instance_id.as_ref().map(|instance| self.instances.remove(instance));
        self.subscriptions.remove(&profile.subscription);
        self.classic_members -= usize::from(profile.classic.is_some());
    }

    /// The member that a request names. With an instance id, that has to be the member's.
    pub fn find(&mut self, who: &MemberIdentity) -> Result<&mut Member, GroupError> {
        match who.instance_id.as_ref().map(|instance| self.instances.get(instance)) {
            Some(Some(holder)) if *holder != who.member_id => Err(GroupError::FencedInstance),
            Some(None) => Err(GroupError::UnknownMember),
            _ => self.members.get_mut(&who.member_id).ok_or(GroupError::UnknownMember),
        }
    }

    /// Puts a member that joins in its place: its own, that of its static predecessor, or a new one.
    fn seat(
        &mut self,
        step: &mut Step<'_>,
        id: &Str,
        profile: Profile,
        predecessor: Option<Str>,
    ) -> Result<(), GroupError> {
        if let Some(old_id) = predecessor.filter(|old_id| old_id != id) {
            self.dismiss(step, id, "it took over an instance id");
            if let Some(old) = self.take(&old_id) {
                Self::forget_member(step, &old_id);
                // The partitions pass to the successor, whose process owns none yet.
                let member = Member {
                    epoch: 0,
                    previous_epoch: 0,
                    progress: Progress::Stable,
                    revoking: BTreeMap::new(),
                    ..old
                };
                member.store_all(step, id);
                self.add(id.clone(), member);
            }
        }
        if self.members.contains_key(id) {
            return self.update(step, id, profile);
        }
        let limit = step.settings.max_consumer_size.min(MAX_MEMBERS).min(MAX_KEY_BYTES / step.id.len().max(1));
        if self.members.len() >= limit {
            return Err(GroupError::MaxSize(limit));
        }
        step.reserve(0, id.len() + profile.bytes() + self.subscriptions.cost_of(&profile.subscription))?;
        let member =
            Member { expires_ms: step.deadline_in(profile.session_timeout_ms(step.settings)), ..Member::new(profile) };
        member.store_all(step, id);
        self.add(id.clone(), member);
        tracing::info!(group = ?step.id, "member {id:?} joined");
        self.next_epoch(step);
        Ok(())
    }

    /// Gives a member what it says of itself now.
    fn update(&mut self, step: &mut Step<'_>, id: &Str, mut profile: Profile) -> Result<(), GroupError> {
        let old = self.members.get(id).ok_or(GroupError::UnknownMember)?.profile.clone();
        if old == profile {
            return Ok(());
        }
        step.reserve(old.bytes(), profile.bytes() + self.subscriptions.cost_of(&profile.subscription))?;
        let reassign = old.subscription != profile.subscription || old.assignor != profile.assignor;
        // In this order, a subscription that stays is not resolved again.
        self.enlist(id, &mut profile);
        self.delist(&Profile {
            instance_id: old.instance_id.clone().filter(|it| Some(it) != profile.instance_id.as_ref()),
            ..old
        });
        profile.store(step, id);
        self.members.entry(id.clone()).and_modify(|member| member.profile = profile);
        if reassign {
            self.next_epoch(step);
        }
        Ok(())
    }

    fn dismiss(&mut self, step: &mut Step<'_>, id: &Str, reason: &str) {
        if self.take(id).is_some() {
            tracing::info!(group = ?step.id, "removed member {id:?}: {reason}");
            Self::forget_member(step, id);
            self.emptied_ms = step.now.wall_ms;
            self.next_epoch(step);
        }
    }

    pub fn on_time(&mut self, step: &mut Step<'_>) {
        let mut overdue = |(id, member): (&Str, &Member)| match member.rebalance_ends_ms {
            _ if step.has_passed(member.expires_ms) => Some((id.clone(), "its session timed out")),
            Some(end) if step.has_passed(end) => Some((id.clone(), "it did not finish rebalancing in time")),
            _ => None,
        };
        for (id, reason) in self.members.iter().filter_map(&mut overdue).collect::<Vec<_>>() {
            self.dismiss(step, &id, reason);
        }
    }

    /// Gives every member a whole session to show up.
    pub fn resume(&mut self, step: &mut Step<'_>) {
        // Its records do not say when the last member left, and offsets must not expire early.
        self.emptied_ms = step.now.wall_ms;
        for member in self.members.values_mut() {
            member.expires_ms = step.deadline_in(member.profile.session_timeout_ms(step.settings));
            member.rebalance_ends_ms =
                (!member.revoking.is_empty()).then(|| step.deadline_in(member.profile.rebalance_timeout_ms));
        }
    }
}
