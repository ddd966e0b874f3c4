//! Consumers of each protocol, which do one step of it at a time as the Java client would.

use bytes::Bytes;
use tokio::sync::oneshot::error::TryRecvError;

use super::*;
use crate::groups::assign::{Partitions, by_topic};
use crate::groups::consumer::{embedded, encode_assignment, partitions_named};
use crate::protocol::Message;
use crate::protocol::messages::consumer_protocol::*;
use crate::protocol::messages::join_group::JoinGroupResponse;
use crate::protocol::messages::sync_group::SyncGroupResponse;

pub const TOPICS: [&str; 2] = ["t", "u"];

pub enum Phase {
    /// Of the classic protocol.
    MustJoin,
    Joining(Pending<JoinGroupResponse>),
    Syncing(Pending<SyncGroupResponse>),
    Stable,
    /// Of the consumer protocol: what it was last told to have, and whether its next heartbeat says everything.
    Beating {
        told: Partitions,
        full: bool,
    },
}

pub struct Simulated {
    pub who: MemberIdentity,
    pub owned: Partitions,
    pub phase: Phase,
    pub cooperative: bool,
}

/// `None` while there is no answer.
fn answer<T>(pending: &mut Pending<T>) -> Option<Result<T, GroupError>> {
    match pending.try_recv() {
        Ok(answer) => Some(answer),
        Err(TryRecvError::Closed) => Some(Err(GroupError::Unavailable)),
        Err(TryRecvError::Empty) => None,
    }
}

impl Simulated {
    /// With `mishap`, a classic member loses an answer, and another loses its answer and is slow to let go.
    pub fn step(&mut self, world: &mut World, mishap: bool) {
        let (groups, env) = (&mut world.groups, &world.outside.env());
        let phase = match &mut self.phase {
            Phase::Beating { .. } => return self.beat(groups, env, mishap),
            Phase::MustJoin => groups.join(env, &GROUP, self.join(env)).map(Phase::Joining),
            Phase::Joining(pending) => match answer(pending) {
                None => return,
                Some(_) if mishap => Err(GroupError::Unavailable),
                Some(joined) => {
                    joined.and_then(|joined| groups.sync(env, &GROUP, self.sync(env, joined))).map(Phase::Syncing)
                }
            },
            Phase::Syncing(pending) => match answer(pending) {
                None => return,
                Some(_) if mishap => Err(GroupError::Unavailable),
                Some(synced) => synced.map(|synced| self.adopt(env, &synced.assignment)),
            },
            Phase::Stable => match groups.classic_heartbeat(env, &GROUP, &self.who) {
                Ok(()) | Err(GroupError::Unavailable) => return,
                Err(error) => Err(error),
            },
        };
        self.phase = phase.unwrap_or_else(|error| {
            match error {
                GroupError::MemberIdRequired(id) => self.who.member_id = id,
                GroupError::UnknownMember | GroupError::FencedInstance => {
                    (self.who.member_id, self.owned) = Default::default()
                }
                GroupError::IllegalGeneration => self.owned.clear(),
                GroupError::Rebalancing | GroupError::Unavailable => {}
                other => panic!("{other}"),
            }
            Phase::MustJoin
        });
    }

    fn join(&mut self, env: &Env<'_>) -> JoinGroup {
        self.owned.retain(|_| self.cooperative);
        let topic = |(id, partitions)| Some(TopicPartition { topic: env.catalog.by_id(id)?.name, partitions });
        let owned_partitions = by_topic(&self.owned, topic).into_iter().flatten().collect();
        let subscription = ConsumerProtocolSubscription {
            topics: TOPICS.map(Str::from).into(),
            owned_partitions,
            ..Default::default()
        };
        JoinGroup {
            member_id: self.who.member_id.clone(),
            instance_id: self.who.instance_id.clone(),
            protocol_type: "consumer".into(),
            protocols: vec![ClassicProtocol { name: "p".into(), metadata: subscription.to_value(3).into() }],
            takes_id_first: true,
            can_skip_assignment: true,
            ..plain_join()
        }
    }

    /// A leader deals the partitions out in turn, and holds back those that another member still owns.
    fn sync(&mut self, env: &Env<'_>, mut joined: JoinGroupResponse) -> SyncGroup {
        (self.who.member_id, self.who.generation) = (joined.member_id, joined.generation_id);
        joined.members.sort_by_key(|member| (member.group_instance_id.clone(), member.member_id.clone()));
        let owned = |metadata: &Bytes| {
            let (subscription, _) = embedded::<ConsumerProtocolSubscription>(metadata).unwrap();
            partitions_named(env.catalog, subscription.owned_partitions.iter().map(|it| (&it.topic, &it.partitions)))
        };
        let owned: Vec<_> = joined.members.iter().map(|member| owned(&member.metadata)).collect();
        let all = super::simulation::all_partitions(env.catalog);
        let assignments = joined.members.iter().enumerate().map(|(rank, member)| {
            let share = all.iter().skip(rank).step_by(owned.len());
            let free =
                share.filter(|it| owned.iter().enumerate().all(|(other, has)| other == rank || !has.contains(it)));
            (member.member_id.clone(), encode_assignment(env.catalog, free, &[]))
        });
        SyncGroup { who: self.who.clone(), assignments: assignments.collect(), ..SyncGroup::default() }
    }

    fn adopt(&mut self, env: &Env<'_>, assignment: &Bytes) -> Phase {
        let assigned = embedded::<ConsumerProtocolAssignment>(assignment).unwrap_or_default().0.assigned_partitions;
        let assigned = partitions_named(env.catalog, assigned.iter().map(|it| (&it.topic, &it.partitions)));
        let let_go = !self.owned.is_subset(&assigned);
        self.owned = assigned;
        if let_go { Phase::MustJoin } else { Phase::Stable }
    }

    fn beat(&mut self, groups: &mut Groups, env: &Env<'_>, mishap: bool) {
        let Phase::Beating { told, full } = &mut self.phase else { return };
        self.owned.retain(|partition| mishap || told.contains(partition));
        let beat = Heartbeat {
            who: self.who.clone(),
            rebalance_timeout_ms: full.then_some(5000),
            regex: full.then(|| "[tu]".into()),
            owned: Some(self.owned.clone()),
            ..Heartbeat::default()
        };
        *full = true;
        match groups.heartbeat(env, &GROUP, beat) {
            _ if mishap => {}
            Ok(response) => {
                (self.who.generation, *full) = (response.member_epoch, false);
                if let Some(assignment) = response.assignment {
                    *told = assignment
                        .topic_partitions
                        .iter()
                        .flat_map(|it| flatten(it.topic_id, &it.partitions))
                        .collect();
                    self.owned.extend(told.iter());
                }
            }
            Err(GroupError::Unavailable | GroupError::UnreleasedInstance) => {}
            Err(
                GroupError::FencedEpoch
                | GroupError::UnknownMember
                | GroupError::FencedInstance
                | GroupError::NotFound(_),
            ) => {
                (self.who.generation, self.owned, *told) = Default::default();
            }
            Err(other) => panic!("{other}"),
        }
    }

    pub fn leave(self, world: &mut World) {
        let (groups, env) = (&mut world.groups, &world.outside.env());
        let generation = if self.who.instance_id.is_some() { -2 } else { -1 };
        // A client that is closing does not care for the answer.
        match self.phase {
            Phase::Beating { .. } => {
                _ = groups.heartbeat(
                    env,
                    &GROUP,
                    Heartbeat { who: MemberIdentity { generation, ..self.who }, ..Default::default() },
                )
            }
            _ => _ = groups.leave(env, &GROUP, &[self.who]),
        }
    }
}
