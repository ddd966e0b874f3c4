//! OffsetFetch. From v2 no topics means all; v7 can insist on offsets that no open transaction may change;
//! v8 asks about many groups, v9 as a member, and v10 names topics by id.
//!
//! Every partition that is asked for is answered once, and metadata is never null.

use std::collections::HashSet;

use super::common::group_member::code;
use super::{Context, Outcome};
use crate::groups::{Catalog, CommittedOffset, Groups};
use crate::protocol::messages::offset_fetch::*;
use crate::protocol::{ErrorCode, Offset, Str};
use crate::security::{Access, Operation, Resource};

const IDS_FROM: i16 = 10;
/// A group that is named again is answered again only while the reply is smaller than this.
const MAX_REPEATED_BYTES: usize = 4 << 20;

pub(super) async fn handle(
    cx: &Context<'_>,
    access: Access<'_>,
    request: OffsetFetchRequest,
) -> Outcome<OffsetFetchResponse> {
    let mut asked = request.groups;
    if cx.version() < 8 {
        let topic = |OffsetFetchRequestTopic { name, partition_indexes }| OffsetFetchRequestTopics {
            name,
            partition_indexes,
            ..Default::default()
        };
        let topics = request.topics.map(|topics| topics.into_iter().map(topic).collect());
        asked.push(OffsetFetchRequestGroup { group_id: request.group_id, topics, ..Default::default() });
    }
    cx.ask_groups(|groups, env| {
        let (mut answers, mut seen, mut bytes) = (Vec::new(), HashSet::new(), 0);
        for asked in asked {
            if seen.insert(asked.group_id.clone()) || bytes < MAX_REPEATED_BYTES {
                let answer = answer(cx, access, groups, env.catalog, asked, request.require_stable);
                let partitions = answer.topics.iter().flat_map(|topic| &topic.partitions);
                bytes +=
                    partitions.map(|it| size_of_val(it) + it.metadata.as_deref().map_or(0, str::len)).sum::<usize>();
                answers.push(answer);
            }
        }
        match answers.pop_if(|_| cx.version() < 8) {
            Some(only) => OffsetFetchResponse {
                error_code: only.error_code,
                topics: only.topics.into_iter().map(old_shape).collect(),
                ..Default::default()
            },
            None => OffsetFetchResponse { groups: answers, ..Default::default() },
        }
    })
    .await
}

fn answer(
    cx: &Context<'_>,
    access: Access<'_>,
    groups: &Groups,
    catalog: &dyn Catalog,
    asked: OffsetFetchRequestGroup,
    stable: bool,
) -> OffsetFetchResponseGroup {
    let group_id = asked.group_id;
    let error_code = match access.check(Operation::Describe, Resource::Group(&group_id)) {
        Ok(()) => code(groups.check_fetcher(&group_id, asked.member_id.as_ref(), asked.member_epoch)),
        Err(denied) => denied.into(),
    };
    let look_up = |topic: &Str, index| match stable && groups.has_pending(&group_id, topic, index) {
        true => {
            OffsetFetchResponsePartitions { error_code: ErrorCode::UNSTABLE_OFFSET_COMMIT, ..partition(index, None) }
        }
        false => partition(index, groups.committed(&group_id, topic, index)),
    };
    let mut seen = HashSet::new();
    let named = |OffsetFetchRequestTopics { name, topic_id, partition_indexes }| {
        let found =
            if cx.version() >= IDS_FROM { catalog.by_id(topic_id).map(|topic| topic.name) } else { Some(name.clone()) };
        let found = match found {
            _ if error_code != ErrorCode::NONE => Err(error_code),
            Some(name) => {
                access.check(Operation::Describe, Resource::Topic(&name)).map_err(ErrorCode::from).and(Ok(name))
            }
            None => Err(ErrorCode::UNKNOWN_TOPIC_ID),
        };
        let new = partition_indexes.into_iter().filter(|index| seen.insert((name.clone(), topic_id, *index)));
        let partitions = new.map(|index| match &found {
            Ok(topic) => look_up(topic, index),
            Err(code) => OffsetFetchResponsePartitions { error_code: *code, ..partition(index, None) },
        });
        OffsetFetchResponseTopics { partitions: partitions.collect(), name, topic_id }
    };
    let topics = match asked.topics {
        // Before v2, only the partitions can tell of the group's error.
        _ if error_code != ErrorCode::NONE && (cx.version() >= 2 || asked.topics.is_none()) => Vec::new(),
        Some(topics) => topics.into_iter().map(named).collect(),
        None => {
            let all: Vec<_> = groups.all_committed(&group_id).collect();
            let topic = |run: &[(&Str, i32, &CommittedOffset)]| {
                let topic = catalog
                    .by_name(run[0].0)
                    .filter(|it| access.allows(Operation::Describe, Resource::Topic(&it.name)))?;
                let partitions = run.iter().map(|(name, index, _)| look_up(name, *index)).collect();
                Some(OffsetFetchResponseTopics { name: topic.name, topic_id: topic.id, partitions })
            };
            all.chunk_by(|a, b| a.0 == b.0).filter_map(topic).collect()
        }
    };
    OffsetFetchResponseGroup { group_id, topics, error_code }
}

fn partition(partition_index: i32, committed: Option<&CommittedOffset>) -> OffsetFetchResponsePartitions {
    let none = OffsetFetchResponsePartitions { partition_index, committed_offset: Offset::NONE, ..Default::default() };
    committed.map_or(none.clone(), |committed| OffsetFetchResponsePartitions {
        committed_offset: committed.offset,
        committed_leader_epoch: committed.leader_epoch,
        metadata: Some(committed.metadata.clone()),
        ..none
    })
}

fn old_shape(topic: OffsetFetchResponseTopics) -> OffsetFetchResponseTopic {
    let partitions = topic.partitions.into_iter().map(|found| OffsetFetchResponsePartition {
        partition_index: found.partition_index,
        committed_offset: found.committed_offset,
        committed_leader_epoch: found.committed_leader_epoch,
        metadata: found.metadata,
        error_code: found.error_code,
    });
    OffsetFetchResponseTopic { name: topic.name, partitions: partitions.collect() }
}
