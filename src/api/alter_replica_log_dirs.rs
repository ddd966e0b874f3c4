//! AlterReplicaLogDirs. The only move that can be made is to where the partition is.

use std::collections::BTreeMap;
use std::path::Path;

use super::{ApiError, Context};
use crate::protocol::messages::alter_replica_log_dirs::*;
use crate::protocol::{ErrorCode, Str};

pub(super) async fn handle(cx: &Context<'_>, request: AlterReplicaLogDirsRequest) -> AlterReplicaLogDirsResponse {
    // Of two moves of a partition, the later counts.
    let mut moves = BTreeMap::<Str, BTreeMap<i32, bool>>::new();
    for dir in request.dirs {
        let here = Path::new(&*dir.path) == cx.broker.log_manager.root();
        for AlterReplicaLogDirTopic { name, partitions } in dir.topics {
            moves.entry(name).or_default().extend(partitions.into_iter().map(|index| (index, here)));
        }
    }
    let topic = |(topic_name, moves): (Str, BTreeMap<i32, bool>)| {
        let partition = |(partition_index, here)| {
            let error_code = match here {
                true => ApiError::fields(&cx.check_partition(&topic_name, partition_index)).0,
                false => ErrorCode::LOG_DIR_NOT_FOUND,
            };
            AlterReplicaLogDirPartitionResult { partition_index, error_code }
        };
        AlterReplicaLogDirTopicResult { partitions: moves.into_iter().map(partition).collect(), topic_name }
    };
    AlterReplicaLogDirsResponse { results: moves.into_iter().map(topic).collect(), ..Default::default() }
}

pub(super) fn refuse(request: AlterReplicaLogDirsRequest, refusal: ApiError) -> AlterReplicaLogDirsResponse {
    let partition = |partition_index| AlterReplicaLogDirPartitionResult { partition_index, error_code: refusal.code };
    let topic = |AlterReplicaLogDirTopic { name, partitions }| AlterReplicaLogDirTopicResult {
        topic_name: name,
        partitions: partitions.into_iter().map(partition).collect(),
    };
    let results = request.dirs.into_iter().flat_map(|dir| dir.topics).map(topic).collect();
    AlterReplicaLogDirsResponse { results, ..Default::default() }
}
