//! `range`: each topic is cut into consecutive runs, in the order of the subscribers. Topics of the same size are then
//! cut alike, so that a member can join them by partition.

use super::Pool;
use crate::protocol::TopicIdPartition;

pub(super) fn assign(pools: Vec<Pool<'_>>, subscribers: usize) -> Vec<Vec<TopicIdPartition>> {
    let mut assigned = vec![Vec::new(); subscribers];
    for Pool { topics, members } in pools {
        for topic in topics {
            let (each, extra) = (topic.partitions as usize / members.len(), topic.partitions as usize % members.len());
            let mut partitions = (0..topic.partitions).map(|index| TopicIdPartition::new(topic.id, index));
            for (rank, member) in members.iter().enumerate().take(topic.partitions as usize) {
                assigned[*member].extend(partitions.by_ref().take(each + usize::from(rank < extra)));
            }
        }
    }
    assigned
}
