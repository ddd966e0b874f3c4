//! Offsets that a mirror has from its source.

use crate::groups::{Commit, CommitRequest, CommittedOffset, Env, GroupError, Groups, MemberIdentity};
use crate::protocol::{LeaderEpoch, Offset, Str};
use crate::topics::TopicRef;

impl Groups {
    /// Stores those that differ. A group that has members here keeps its own.
    pub fn copy_offsets(&mut self, env: &Env<'_>, id: &Str, mut commits: Vec<Commit>) -> Result<(), GroupError> {
        commits.retain(|commit| {
            let TopicRef::Name(topic) = &commit.topic else { return true };
            let stored = self.committed(id, topic, commit.partition);
            stored.is_none_or(|it| (it.offset, &it.metadata) != (commit.offset, &commit.metadata))
        });
        if commits.is_empty() || self.get(id).is_ok_and(|group| group.has_members() || group.is_share()) {
            return Ok(());
        }
        let request = CommitRequest {
            who: MemberIdentity { generation: -1, ..MemberIdentity::default() },
            commits,
            ..CommitRequest::default()
        };
        self.commit(env, id, &request).into_iter().collect()
    }

    /// Moves each offset that lies past its partition's end to that end.
    pub fn pull_offsets_back(&mut self, env: &Env<'_>, end_of: impl Fn(&str, i32) -> Option<Offset>) {
        let pulled = |(topic, index, committed): (&Str, i32, &CommittedOffset)| {
            let offset = end_of(topic, index).filter(|end| *end < committed.offset)?;
            Some((
                topic.clone(),
                index,
                CommittedOffset { offset, leader_epoch: LeaderEpoch::NONE, ..committed.clone() },
            ))
        };
        self.for_each(
            env,
            |group| group.offsets.iter().filter_map(&pulled).next().is_some(),
            |group, step| group.store_offsets(step, None, group.offsets.iter().filter_map(&pulled).collect()),
        );
    }
}
