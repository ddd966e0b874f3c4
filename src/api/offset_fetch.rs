//! OffsetFetch reads the committed offsets of groups. From v2 on, no list of topics means all topics. v7 can insist on
//! offsets that no open transaction may change, v8 asks about many groups, v9 asks as a member, and v10 names topics
//! by id.
//!
//! Every partition that is asked for is answered once, and its metadata is never null.

use std::collections::HashSet;

use super::common::{Context, HandlerOutcome, code_of, group_refusal};
use crate::groups::{Catalog, GroupError, Groups, is_of_deleted_topic};
use crate::protocol::messages::offset_fetch::*;
use crate::protocol::{ErrorCode, Offset, Str};
use crate::security::{Access, Operation, Resource};

/// Before this version the response has no error code of its own, so only the partitions can report a group's error.
const GROUP_ERROR_SINCE: i16 = 2;
const MANY_GROUPS_SINCE: i16 = 8;
const TOPIC_IDS_SINCE: i16 = 10;

/// A group that is named again is answered again only while the response is smaller than this.
const MAX_BYTES_FOR_REPEATS: usize = 4 << 20;

/// Reads committed offsets for one request, while the group coordinator is locked.
struct OffsetReader<'a> {
    version: i16,
    access: Access<'a>,
    groups: &'a Groups,
    catalog: &'a dyn Catalog,
    /// Whether a partition fails if an open transaction has an offset for it.
    require_stable: bool,
    is_mirror: bool,
}

pub(super) async fn handle(
    cx: &Context<'_>,
    access: Access<'_>,
    request: OffsetFetchRequest,
) -> HandlerOutcome<OffsetFetchResponse> {
    let version = cx.version();
    let require_stable = request.require_stable;
    let is_mirror = cx.broker.is_mirror();
    let requested_groups = if version >= MANY_GROUPS_SINCE { request.groups } else { vec![single_group(request)] };
    let coordinator = match cx.group_coordinator() {
        Ok(coordinator) => coordinator,
        Err(error) => return refuse(version, access, requested_groups, &error).into(),
    };

    cx.respond_from_groups(coordinator, |groups, env| {
        let reader = OffsetReader { version, access, groups, catalog: env.catalog, require_stable, is_mirror };
        response(version, reader.read_groups(requested_groups))
    })
    .await
}

fn response(version: i16, mut groups: Vec<OffsetFetchResponseGroup>) -> OffsetFetchResponse {
    if version < MANY_GROUPS_SINCE
        && let Some(only_group) = groups.pop()
    {
        return single_group_response(only_group);
    }
    OffsetFetchResponse { groups, ..Default::default() }
}

fn refuse(
    version: i16,
    access: Access<'_>,
    requested_groups: Vec<OffsetFetchRequestGroup>,
    error: &GroupError,
) -> OffsetFetchResponse {
    let groups = requested_groups.into_iter().map(|requested| {
        let error_code = group_refusal(access, Operation::Describe, &requested.group_id, error).code;
        failed_group(version, requested, error_code)
    });
    response(version, groups.collect())
}

fn failed_group(version: i16, requested: OffsetFetchRequestGroup, error_code: ErrorCode) -> OffsetFetchResponseGroup {
    let mut topics = Vec::new();
    if version < GROUP_ERROR_SINCE {
        topics = answer_each_partition_once(requested.topics.unwrap_or_default(), |_| {
            |index| without_offset(index, error_code)
        });
    }
    OffsetFetchResponseGroup { group_id: requested.group_id, topics, error_code }
}

/// Answers the requested partitions. `answers_for` is given each topic, and returns what answers its partitions.
fn answer_each_partition_once<Answer: Fn(i32) -> OffsetFetchResponsePartitions>(
    topics: Vec<OffsetFetchRequestTopics>,
    answers_for: impl Fn(&OffsetFetchRequestTopics) -> Answer,
) -> Vec<OffsetFetchResponseTopics> {
    let mut responses = Vec::with_capacity(topics.len());
    let mut answered = HashSet::new();
    for topic in topics {
        let answer = answers_for(&topic);
        let mut partitions = Vec::new();
        for index in topic.partition_indexes {
            if answered.insert((topic.name.clone(), topic.topic_id, index)) {
                partitions.push(answer(index));
            }
        }
        responses.push(OffsetFetchResponseTopics { name: topic.name, topic_id: topic.topic_id, partitions });
    }
    responses
}

impl OffsetReader<'_> {
    fn read_groups(&self, requested_groups: Vec<OffsetFetchRequestGroup>) -> Vec<OffsetFetchResponseGroup> {
        let mut responses = Vec::new();
        let mut answered = HashSet::new();
        let mut response_bytes = 0;
        for requested in requested_groups {
            let is_repeat = !answered.insert(requested.group_id.clone());
            if is_repeat && response_bytes >= MAX_BYTES_FOR_REPEATS {
                continue;
            }
            let response = self.read_group(requested);
            response_bytes += estimated_bytes(&response);
            responses.push(response);
        }
        responses
    }

    fn read_group(&self, requested: OffsetFetchRequestGroup) -> OffsetFetchResponseGroup {
        let group_id = &requested.group_id;
        let error_code = match self.access.check(Operation::Describe, Resource::Group(group_id)) {
            Ok(()) => code_of(self.groups.validate_offset_fetch(
                group_id,
                requested.member_id.as_ref(),
                requested.member_epoch,
            )),
            Err(denied) => denied.into(),
        };
        if error_code != ErrorCode::NONE {
            return failed_group(self.version, requested, error_code);
        }

        let topics = match requested.topics {
            Some(topics) => self.read_requested_topics(group_id, topics),
            None => self.read_all_topics(group_id),
        };
        OffsetFetchResponseGroup { group_id: requested.group_id, topics, error_code }
    }

    fn read_requested_topics(
        &self,
        group_id: &Str,
        topics: Vec<OffsetFetchRequestTopics>,
    ) -> Vec<OffsetFetchResponseTopics> {
        answer_each_partition_once(topics, |topic| {
            let found_name = self.find_topic_name(topic);
            move |index| match &found_name {
                Ok(name) => self.read_partition(group_id, name, index),
                Err(code) => without_offset(index, *code),
            }
        })
    }

    /// Returns the name of a requested topic, if the client may describe the topic.
    fn find_topic_name(&self, topic: &OffsetFetchRequestTopics) -> Result<Str, ErrorCode> {
        let name = if self.version >= TOPIC_IDS_SINCE {
            self.catalog.by_id(topic.topic_id).ok_or(ErrorCode::UNKNOWN_TOPIC_ID)?.name
        } else {
            topic.name.clone()
        };
        self.access.check(Operation::Describe, Resource::Topic(&name))?;
        Ok(name)
    }

    /// Returns the group's offsets in all topics that exist and that the client may describe.
    fn read_all_topics(&self, group_id: &Str) -> Vec<OffsetFetchResponseTopics> {
        let committed: Vec<_> = self.groups.committed_offsets(group_id).collect();
        let mut responses = Vec::new();
        for of_one_topic in committed.chunk_by(|(topic, ..), (next_topic, ..)| topic == next_topic) {
            let (name, ..) = of_one_topic[0];
            let Some(topic) = self.catalog.by_name(name) else { continue };
            if !self.access.allows(Operation::Describe, Resource::Topic(&topic.name)) {
                continue;
            }
            let partitions = of_one_topic.iter().map(|(_, index, _)| self.read_partition(group_id, name, *index));
            let partitions = partitions.collect();
            responses.push(OffsetFetchResponseTopics { name: topic.name, topic_id: topic.id, partitions });
        }
        responses
    }

    fn read_partition(&self, group_id: &Str, topic: &Str, index: i32) -> OffsetFetchResponsePartitions {
        if self.require_stable && self.groups.has_pending_transactional_offsets(group_id, topic, index) {
            return without_offset(index, ErrorCode::UNSTABLE_OFFSET_COMMIT);
        }
        // A consumer that began at a capped offset would read again all that its group has read at the source.
        if self.require_stable && self.is_mirror && self.groups.offset_awaits_records(group_id, topic, index) {
            return without_offset(index, ErrorCode::UNSTABLE_OFFSET_COMMIT);
        }
        // The offsets of a deleted topic stay for as long as their removal cannot be written. A new topic of the same name
        // must not inherit them.
        let committed = self.groups.committed_offset(group_id, topic, index);
        let Some(committed) = committed.filter(|committed| !is_of_deleted_topic(self.catalog, topic, committed)) else {
            return without_offset(index, ErrorCode::NONE);
        };
        OffsetFetchResponsePartitions {
            partition_index: index,
            committed_offset: committed.offset,
            committed_leader_epoch: committed.leader_epoch,
            metadata: Some(committed.metadata.clone()),
            error_code: ErrorCode::NONE,
        }
    }
}

fn without_offset(partition_index: i32, error_code: ErrorCode) -> OffsetFetchResponsePartitions {
    OffsetFetchResponsePartitions { partition_index, committed_offset: Offset::NONE, error_code, ..Default::default() }
}

/// Returns about how much memory a group's part of the response takes.
fn estimated_bytes(group: &OffsetFetchResponseGroup) -> usize {
    let partitions = group.topics.iter().flat_map(|topic| &topic.partitions);
    partitions.map(|partition| size_of_val(partition) + partition.metadata.as_deref().map_or(0, str::len)).sum()
}

/// Converts a request from before v8 to the one group that it asks about.
fn single_group(request: OffsetFetchRequest) -> OffsetFetchRequestGroup {
    let convert = |topic: OffsetFetchRequestTopic| OffsetFetchRequestTopics {
        name: topic.name,
        partition_indexes: topic.partition_indexes,
        ..Default::default()
    };
    let topics = request.topics.map(|topics| topics.into_iter().map(convert).collect());
    OffsetFetchRequestGroup { group_id: request.group_id, topics, ..Default::default() }
}

/// Converts one group's offsets to a response from before v8.
fn single_group_response(group: OffsetFetchResponseGroup) -> OffsetFetchResponse {
    let convert = |partition: OffsetFetchResponsePartitions| OffsetFetchResponsePartition {
        partition_index: partition.partition_index,
        committed_offset: partition.committed_offset,
        committed_leader_epoch: partition.committed_leader_epoch,
        metadata: partition.metadata,
        error_code: partition.error_code,
    };
    let topics = group.topics.into_iter().map(|topic| OffsetFetchResponseTopic {
        name: topic.name,
        partitions: topic.partitions.into_iter().map(convert).collect(),
    });
    OffsetFetchResponse { error_code: group.error_code, topics: topics.collect(), ..Default::default() }
}
