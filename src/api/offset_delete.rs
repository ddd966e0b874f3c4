//! OffsetDelete.

use super::group_member::code;
use super::{Context, Outcome, Refusal};
use crate::protocol::messages::offset_delete::*;

pub(super) async fn handle(cx: &Context<'_>, request: OffsetDeleteRequest) -> Outcome<OffsetDeleteResponse> {
    let partitions = request
        .topics
        .iter()
        .flat_map(|topic| topic.partitions.iter().map(|it| (topic.name.clone(), it.partition_index)));
    let partitions: Vec<_> = partitions.collect();
    cx.ask_groups(|groups, env| {
        let mut outcomes = match groups.delete_offsets(env, &request.group_id, &partitions) {
            Ok(outcomes) => outcomes.into_iter(),
            Err(error) => return OffsetDeleteResponse { error_code: Refusal::from(error).code, ..Default::default() },
        };
        let topics = request.topics.into_iter().map(|OffsetDeleteRequestTopic { name, partitions }| {
            let partitions = partitions.iter().zip(&mut outcomes).map(|(asked, outcome)| {
                OffsetDeleteResponsePartition { partition_index: asked.partition_index, error_code: code(outcome) }
            });
            OffsetDeleteResponseTopic { name, partitions: partitions.collect() }
        });
        OffsetDeleteResponse { topics: topics.collect(), ..Default::default() }
    })
    .await
}
