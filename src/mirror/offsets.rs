//! Copies the groups' committed offsets, each no further than its partition has been copied.

use std::collections::HashSet;

use regex_lite::Regex;

use super::source::{Address, Cluster, View};
use super::{MirrorError, Shared};
use crate::broker::Broker;
use crate::groups::Commit;
use crate::protocol::messages::list_groups::*;
use crate::protocol::messages::offset_fetch::*;
use crate::protocol::{ErrorCode, LeaderEpoch, Offset, Uuid};
use crate::topics::TopicRef;

const GROUPS_PER_REQUEST: usize = 100;

/// A broker that fails keeps no other's groups back.
pub(super) async fn copy(
    shared: &Shared,
    cluster: &mut Cluster,
    view: &View,
    pattern: &Regex,
) -> Result<(), MirrorError> {
    let (followed, mut outcome) = (view.matching(pattern).map(|topic| topic.topic_id).collect(), Ok(()));
    for coordinator in view.brokers.values() {
        outcome = outcome.and(copy_from(shared, cluster, coordinator, &followed).await);
    }
    outcome
}

type Followed = HashSet<Uuid>;

/// Each broker lists the groups that it coordinates.
async fn copy_from(
    shared: &Shared,
    cluster: &mut Cluster,
    coordinator: &Address,
    followed: &Followed,
) -> Result<(), MirrorError> {
    let mut listed =
        cluster.ask::<_, ListGroupsResponse>(coordinator, 3..=5, &ListGroupsRequest::default()).await?.groups;
    for group in listed.extract_if(.., |group| group.group_type.eq_ignore_ascii_case("share")) {
        shared.report.once(format!("the share group {:?} is not copied", &*group.group_id));
    }
    for groups in listed.chunks(GROUPS_PER_REQUEST) {
        let all_of = |group: &ListedGroup| OffsetFetchRequestGroup {
            group_id: group.group_id.clone(),
            topics: None,
            ..Default::default()
        };
        let request = OffsetFetchRequest { groups: groups.iter().map(all_of).collect(), ..Default::default() };
        for group in cluster.ask::<_, OffsetFetchResponse>(coordinator, 8..=9, &request).await?.groups {
            // Under the groups' lock, so that no partition is cut back between its end being read and the write.
            let copy = shared.broker.groups().with_groups(|groups, env| {
                let commits = group.topics.iter().flat_map(|topic| commits(&shared.broker, followed, topic));
                groups.copy_offsets(env, &group.group_id, commits.collect())
            });
            if let (_, Err(error)) = copy.await {
                shared.report.once(format!("offsets of group {:?} are not copied: {error}", &*group.group_id));
            }
        }
    }
    Ok(())
}

fn commits(broker: &Broker, followed: &Followed, found: &OffsetFetchResponseTopics) -> Vec<Commit> {
    let Some(topic) = broker.topics.named(&found.name).ok().filter(|topic| followed.contains(&topic.id)) else {
        return Vec::new();
    };
    let commit = |it: &OffsetFetchResponsePartitions| {
        let offset =
            it.committed_offset.min(topic.partition(it.partition_index).ok()?.offset_snapshot().high_watermark);
        (it.error_code == ErrorCode::NONE && offset >= Offset(0)).then(|| Commit {
            topic: TopicRef::Name(topic.name.clone()),
            partition: it.partition_index,
            offset,
            leader_epoch: if offset == it.committed_offset { it.committed_leader_epoch } else { LeaderEpoch::NONE },
            metadata: it.metadata.clone().unwrap_or_default(),
        })
    };
    found.partitions.iter().filter_map(commit).collect()
}
