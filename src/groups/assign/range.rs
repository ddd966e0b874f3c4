//! The `range` assignor cuts each topic into consecutive ranges, in the order of the subscribers. Topics with the same
//! number of partitions are cut alike, so that a member can join their records partition by partition.

use super::TopicPool;
use crate::protocol::TopicIdPartition;

/// Returns the partitions of each subscriber.
pub(super) fn assign(pools: Vec<TopicPool<'_>>, subscriber_count: usize) -> Vec<Vec<TopicIdPartition>> {
    let mut assignments = vec![Vec::new(); subscriber_count];
    for TopicPool { topics, members } in pools {
        for topic in topics {
            let partition_count = topic.partition_count as usize;
            let min_range_len = partition_count / members.len();
            let members_with_extra = partition_count % members.len();

            // With more members than partitions, the remaining members get nothing and need not be visited.
            let mut unassigned = topic.partitions();
            for (position, &member) in members.iter().enumerate().take(partition_count) {
                let range_len = if position < members_with_extra { min_range_len + 1 } else { min_range_len };
                assignments[member].extend(unassigned.by_ref().take(range_len));
            }
        }
    }
    assignments
}
