//! Groups, their members and their lag.

use hyper::StatusCode;
use serde_json::{Value, json};

use super::routes::{Asked, Problem};
use crate::protocol::{Offset, Str};
use crate::security::{Operation, Resource};

/// Of one topic, for one member.
const MAX_LISTED_PARTITIONS: usize = 32;

pub(super) struct Position {
    pub topic: Str,
    pub partition: i32,
    pub offset: Offset,
    pub end: Offset,
    pub lag: i64,
}

pub(super) struct Group {
    pub id: Str,
    pub kind: Str,
    pub state: Str,
    pub members: usize,
    /// In the topics that may be seen.
    pub positions: Vec<Position>,
}

impl Asked<'_> {
    /// In order.
    pub(super) fn visible_groups(&self) -> Vec<Str> {
        let mut ids = self.broker.groups().inspect(|groups, _| groups.ids());
        ids.retain(|id| self.access.allows(Operation::Describe, Resource::Group(id)));
        ids.sort_unstable();
        ids
    }

    /// The coordinator is held for one group at a time.
    pub(super) fn group(&self, id: Str) -> Option<Group> {
        let found = self.broker.groups().inspect(|groups, _| groups.overview(&id))?;
        let position = |(topic, partition, offset): (Str, i32, Offset)| {
            let found =
                self.broker.topics.named(&topic).ok().filter(|_| offset >= Offset(0) && self.may_see(&topic))?;
            let end = found.partition(partition).ok()?.offset_snapshot().high_watermark;
            Some(Position { topic, partition, offset, end, lag: (end - offset).max(0) })
        };
        let shared = self.broker.shares().inspect_positions(&id).into_iter().filter_map(|(partition, share)| {
            position((partition.topic, partition.partition, share.start_offset))
                .map(|it| Position { lag: share.lag, ..it })
        });
        let positions = found.offsets.into_iter().filter_map(position).chain(shared).collect();
        Some(Group { id, kind: found.kind, state: found.state, members: found.members, positions })
    }

    fn named_group(&self) -> Result<&str, Problem> {
        let id = self.query.text("group");
        Ok(self.access.check(Operation::Describe, Resource::Group(id)).map(|()| id)?)
    }
}

fn summary(group: &Group) -> Value {
    let lag: i64 = group.positions.iter().map(|it| it.lag).sum();
    json!({ "id": *group.id, "kind": *group.kind, "state": *group.state, "members": group.members, "lag": lag })
}

pub(super) fn list(asked: &Asked<'_>) -> Result<Value, Problem> {
    let (mut ids, finds) = (asked.visible_groups(), asked.query.finder());
    ids.retain(|id| finds(id));
    let gone = |id: Str| json!({ "id": *id, "kind": "", "state": "Dead", "members": 0, "lag": 0 });
    asked.query.page(ids, |id| asked.group(id.clone()).map_or_else(|| gone(id), |group| summary(&group)))
}

/// Those with the most lag first.
pub(super) fn offsets(asked: &Asked<'_>) -> Result<Value, Problem> {
    let missing = || Problem(StatusCode::NOT_FOUND, "There is no such group.".into());
    let mut group = asked.group(asked.named_group()?.into()).ok_or_else(missing)?;
    let summary = summary(&group);
    group.positions.sort_by_key(|it| -it.lag);
    let mut page = asked.query.page(group.positions, |it| {
        json!({ "topic": *it.topic, "partition": it.partition, "offset": it.offset.0, "end": it.end.0, "lag": it.lag })
    })?;
    page["group"] = summary;
    Ok(page)
}

pub(super) fn members(asked: &Asked<'_>) -> Result<Value, Problem> {
    let id = asked.named_group()?;
    let members = asked.broker.groups().inspect(|groups, catalog| groups.members_of(catalog, id));
    asked.query.page(members, |member| {
        let topics = member.partitions.iter().filter(|(topic, _)| asked.may_see(topic)).map(|(topic, all)| {
            json!({ "topic": **topic, "count": all.len(), "first": all[..all.len().min(MAX_LISTED_PARTITIONS)] })
        });
        json!({ "id": *member.id, "client": *member.client.id, "host": *member.client.host, "topics": Vec::from_iter(topics) })
    })
}
