//! AlterReplicaLogDirs moves partitions between log directories. There is one directory, so the only valid move is to
//! where the partition is already.

use std::collections::BTreeMap;
use std::path::Path;

use super::common::{ApiError, Context, code_of};
use crate::protocol::messages::alter_replica_log_dirs::*;
use crate::protocol::{ErrorCode, Str};

/// Where the request wants a partition to be.
#[derive(Clone, Copy)]
enum MoveTarget {
    TheLogDir,
    UnknownDir,
}

pub(super) async fn handle(cx: &Context<'_>, request: AlterReplicaLogDirsRequest) -> AlterReplicaLogDirsResponse {
    // If a partition is moved twice, the later move counts.
    let mut moves = BTreeMap::<Str, BTreeMap<i32, MoveTarget>>::new();
    for dir in request.dirs {
        let is_log_dir = Path::new(&*dir.path) == cx.broker.log_manager.root();
        let target = if is_log_dir { MoveTarget::TheLogDir } else { MoveTarget::UnknownDir };
        for topic in dir.topics {
            moves.entry(topic.name).or_default().extend(topic.partitions.into_iter().map(|index| (index, target)));
        }
    }

    let results = moves.into_iter().map(|(topic, moves)| topic_result(cx, topic, moves)).collect();
    AlterReplicaLogDirsResponse { results, ..Default::default() }
}

fn topic_result(cx: &Context<'_>, topic_name: Str, moves: BTreeMap<i32, MoveTarget>) -> AlterReplicaLogDirTopicResult {
    let partitions = moves.into_iter().map(|(partition_index, target)| {
        let error_code = match target {
            MoveTarget::TheLogDir => code_of(cx.check_partition_exists(&topic_name, partition_index)),
            MoveTarget::UnknownDir => ErrorCode::LOG_DIR_NOT_FOUND,
        };
        AlterReplicaLogDirPartitionResult { partition_index, error_code }
    });
    AlterReplicaLogDirTopicResult { partitions: partitions.collect(), topic_name }
}

pub(super) fn error_response(request: AlterReplicaLogDirsRequest, error: ApiError) -> AlterReplicaLogDirsResponse {
    let partition_error =
        |partition_index| AlterReplicaLogDirPartitionResult { partition_index, error_code: error.code };
    let topics = request.dirs.into_iter().flat_map(|dir| dir.topics);
    let results = topics.map(|topic| AlterReplicaLogDirTopicResult {
        topic_name: topic.name,
        partitions: topic.partitions.into_iter().map(partition_error).collect(),
    });
    AlterReplicaLogDirsResponse { results: results.collect(), ..Default::default() }
}
