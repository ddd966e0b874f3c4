//! The group's epoch, and the target assignment that follows it.

use super::{Consumer, PARTITION_BYTES, Progress};
use crate::groups::GroupError;
use crate::groups::assign::{Partitions, Subscriber, assign};
use crate::groups::step::Step;
use crate::protocol::Str;
use crate::settings::{Assignor, GroupSettings};

/// A larger group is assigned at most once in `group.consumer.assignment.interval.ms`, or the work for a wave of
/// joins would grow with its square. A smaller one never waits.
pub const LARGE_GROUP: usize = 100;

impl Consumer {
    pub(super) fn next_epoch(&mut self, step: &mut Step<'_>) {
        (self.epoch, self.topics_hash) = (self.epoch.saturating_add(1), self.subscriptions.resolve(step.catalog));
        self.store_epoch(step);
    }

    /// Notices topics that have appeared, grown or gone.
    pub(super) fn follow_topics(&mut self, step: &mut Step<'_>) {
        if self.subscriptions.resolve(step.catalog) != self.topics_hash {
            self.next_epoch(step);
        }
    }

    /// The one that most members ask for, and otherwise the broker's first.
    pub fn assignor(&self, settings: &GroupSettings) -> Assignor {
        let votes =
            |assignor: &&Assignor| self.members.values().filter(|it| it.profile.assignor == Some(**assignor)).count();
        settings.assignors.iter().rev().max_by_key(votes).copied().unwrap_or(Assignor::Uniform)
    }

    fn update_target(&mut self, step: &mut Step<'_>) -> Result<(), GroupError> {
        let too_soon = |last_ms| step.now.steady_ms - last_ms < step.settings.assignment_interval_ms;
        if self.epoch == self.assignment_epoch
            || (self.members.len() > LARGE_GROUP && self.assigned_ms.is_some_and(too_soon))
        {
            return Ok(());
        }
        let (subscriptions, place_of) = self.subscriptions.for_assignor();
        // Static members come first, by their instance ids, so that under `range` a restart moves nothing.
        let mut members: Vec<_> = self.members.iter().collect();
        members.sort_by_key(|(_, member)| (member.profile.instance_id.is_none(), &member.profile.instance_id));
        let subscribers = members.iter().map(|(_, member)| Subscriber {
            subscription: place_of(&member.profile.subscription),
            current: &member.target,
        });
        let targets = assign(self.assignor(step.settings), &subscriptions, &subscribers.collect::<Vec<_>>());
        let before: usize = members.iter().map(|(_, member)| member.target.len()).sum();
        step.reserve(before * PARTITION_BYTES, targets.iter().map(Vec::len).sum::<usize>() * PARTITION_BYTES)?;

        let differs =
            |target: &Vec<_>, old: &Partitions| target.len() != old.len() || !target.iter().all(|it| old.contains(it));
        let changed = members.into_iter().zip(targets).filter(|((_, member), target)| differs(target, &member.target));
        for (id, target) in changed.map(|((id, _), target)| (id.clone(), target)).collect::<Vec<_>>() {
            if let Some(member) = self.members.get_mut(&id) {
                member.target = target.into_iter().collect();
                member.store_target(step, &id);
            }
        }
        (self.assignment_epoch, self.assigned_ms) = (self.epoch, Some(step.now.steady_ms));
        self.store_assignment_epoch(step);
        Ok(())
    }

    /// Brings the target up to date, and moves the member towards it. True if the member has to be told of a change.
    pub(super) fn advance(
        &mut self,
        step: &mut Step<'_>,
        id: &Str,
        owned: Option<&Partitions>,
    ) -> Result<bool, GroupError> {
        self.follow_topics(step);
        self.update_target(step)?;
        let member = self.members.get_mut(id).ok_or(GroupError::UnknownMember)?;
        member.expires_ms = step.deadline_in(member.profile.session_timeout_ms(step.settings));
        // A target that has to wait for its update may be from before the member's rights were known.
        if let Some(viewer) =
            member.profile.subscription.viewer.as_ref().filter(|_| self.epoch != self.assignment_epoch)
            && member
                .target
                .iter()
                .filter_map(|partition| step.catalog.by_id(partition.topic_id))
                .any(|it| !step.catalog.may_describe(&it.name, viewer))
        {
            return Ok(false);
        }
        let before = (member.epoch != self.assignment_epoch || member.progress != Progress::Stable)
            .then(|| member.assigned.clone());
        if !member.reconcile(self.assignment_epoch, owned, &mut self.held) {
            return Ok(false);
        }
        let revoking = member.progress == Progress::Revoking;
        member.rebalance_ends_ms = revoking.then(|| step.deadline_in(member.profile.rebalance_timeout_ms));
        member.store_assignment(step, id);
        Ok(before.is_some_and(|before| !before.keys().eq(member.assigned.keys())))
    }
}
