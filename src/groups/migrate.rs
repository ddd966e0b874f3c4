//! Turns a group of one kind into the other. An empty group takes the kind of whoever joins it; a live one becomes a
//! consumer group with its first member of that protocol, and a classic group again without its last.

use std::collections::HashSet;

use super::assign::Partitions;
use super::classic::{self, Classic, State};
use super::consumer::{self, Consumer, Profile, Progress, embedded, encode_assignment, partitions_named};
use super::offsets::commit::MAX_KEY_BYTES;
use super::step::Step;
use super::{GroupError, JoinGroup, Kind};
use crate::protocol::Str;
use crate::protocol::messages::consumer_protocol::ConsumerProtocolAssignment;

/// The protocol type of consumers, the only one whose metadata the broker can read.
pub(super) const CONSUMER: &str = "consumer";

pub(super) fn vacate_for_classic(kind: &mut Kind, join: &JoinGroup, step: &mut Step<'_>) {
    if let Kind::Consumer(group) = kind
        && !group.has_members()
        && join.member_id.is_empty()
    {
        group.tombstones(step.id).into_iter().for_each(|entry| step.put(entry));
        let mut vacant = Classic::default();
        vacant.state_since_ms = group.emptied_ms;
        *kind = Kind::Classic(vacant);
    }
}

pub(super) fn upgrade(kind: &mut Kind, step: &mut Step<'_>) -> Result<(), GroupError> {
    let Kind::Classic(old) = kind else { return Ok(()) };
    let refuse = |why: &str| {
        GroupError::NotFound(format!("Cannot upgrade classic group {} to consumer group because {why}.", step.id))
    };
    if old.has_members() && !step.settings.upgrades {
        return Err(refuse("online upgrade is disabled"));
    }
    if old.has_members() && old.protocol_type != CONSUMER {
        return Err(refuse("the group does not use the consumer embedded protocol"));
    }
    if old.members().len() >= step.settings.max_consumer_size.min(MAX_KEY_BYTES / step.id.len().max(1)) {
        return Err(refuse("the group size exceeds the consumer group maximum size"));
    }
    let mut members = Vec::new();
    for (id, member) in old.members() {
        let (profile, owned) =
            profile(step, member).ok_or_else(|| refuse("the embedded consumer protocol is malformed"))?;
        let assigned = assigned(step, member).ok_or_else(|| refuse("an unsupported custom assignor is in use"))?;
        members.push((id.clone(), profile, assigned, owned));
    }

    let (epoch, mut held) = (old.generation.max(1), HashSet::new());
    let mut group = Consumer::at_epoch(epoch);
    members.iter_mut().for_each(|(_, _, assigned, _)| assigned.retain(|partition| held.insert(*partition)));
    for (id, profile, assigned, owned) in members {
        // A cooperative member keeps what was taken from it until it joins again.
        let revoking: Vec<_> = owned.into_iter().filter(|partition| held.insert(*partition)).collect();
        let member = consumer::Member {
            epoch,
            previous_epoch: epoch,
            progress: if revoking.is_empty() { Progress::Stable } else { Progress::Revoking },
            assigned: assigned.iter().map(|partition| (*partition, epoch)).collect(),
            revoking: revoking.into_iter().map(|partition| (partition, epoch)).collect(),
            target: assigned,
            ..consumer::Member::new(profile)
        };
        group.add(id, member);
    }
    old.dissolve(step);
    group.store_all(step);
    group.resume(step);
    *kind = Kind::Consumer(group);
    Ok(())
}

fn profile(step: &Step<'_>, member: &classic::Member) -> Option<(Profile, Partitions)> {
    let join = JoinGroup {
        instance_id: member.instance_id.clone(),
        client: member.client.clone(),
        session_timeout_ms: member.session_timeout_ms,
        rebalance_timeout_ms: member.rebalance_timeout_ms,
        protocols: member.protocols.clone(),
        ..JoinGroup::default()
    };
    Profile::of_classic(step.catalog, join)
}

/// `None` for an assignment that is malformed, or that carries data of its assignor, which would be lost.
fn assigned(step: &Step<'_>, member: &classic::Member) -> Option<Partitions> {
    if member.assignment.is_empty() {
        return Some(Partitions::new());
    }
    let (assignment, _) = embedded::<ConsumerProtocolAssignment>(&member.assignment)?;
    let topics = assignment.assigned_partitions.iter().map(|assigned| (&assigned.topic, &assigned.partitions));
    assignment.user_data.as_ref().is_none_or(|data| data.is_empty()).then(|| partitions_named(step.catalog, topics))
}

pub(super) fn downgrade_if_due(kind: &mut Kind, step: &mut Step<'_>) {
    let Kind::Consumer(old) = kind else { return };
    if !old.has_only_classic_members()
        || !step.settings.downgrades
        || old.members().len() > step.settings.max_classic_size
    {
        return;
    }
    let mut group = Classic::default();
    group.generation = old.members().values().map(|member| member.epoch).max().unwrap_or(0);
    (group.state, group.protocol_type) = (State::Stable, Str::from_static(CONSUMER));
    for (id, member) in old.members() {
        let profile = &member.profile;
        let converted = classic::Member {
            instance_id: profile.instance_id.clone(),
            client: profile.client.clone(),
            session_timeout_ms: profile.session_timeout_ms(step.settings),
            rebalance_timeout_ms: profile.rebalance_timeout_ms,
            protocols: profile.offers().to_vec(),
            assignment: encode_assignment(step.catalog, member.holdings(), profile.offers()),
            ..classic::Member::default()
        };
        group.add(id.clone(), converted);
    }
    group.protocol = group.choose_protocol();
    old.tombstones(step.id).into_iter().for_each(|entry| step.put(entry));
    // Unless all is settled it gets no leader, so it rebalances: now, and again if a restart comes in between.
    group.leader = old.members().keys().next().filter(|_| old.state() == "Stable").cloned();
    group.store(step);
    group.resume(step);
    *kind = Kind::Classic(group);
}
