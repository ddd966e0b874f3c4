//! OffsetDelete.

use super::common::group_member::code;
use super::common::readable::Readable;
use super::{ApiError, Context, Outcome};
use crate::protocol::messages::offset_delete::*;
use crate::security::Access;
use crate::topics::TopicRef;

pub(super) async fn handle(
    cx: &Context<'_>,
    access: Access<'_>,
    request: OffsetDeleteRequest,
) -> Outcome<OffsetDeleteResponse> {
    let readable = Readable::sift(cx, access, &request.topics, |topic| TopicRef::Name(topic.name.clone()));
    let partitions = readable
        .of(&request.topics)
        .flat_map(|topic| topic.partitions.iter().map(|it| (topic.name.clone(), it.partition_index)));
    let partitions: Vec<_> = partitions.collect();
    cx.ask_groups(|groups, env| {
        let mut code_at = match groups.delete_offsets(env, &request.group_id, &partitions) {
            Ok(outcomes) => readable.codes(outcomes.into_iter().map(code)),
            Err(error) => return refuse(request, error.into()),
        };
        let topics =
            request.topics.into_iter().enumerate().map(|(place, OffsetDeleteRequestTopic { name, partitions })| {
                let partitions = partitions.iter().map(|asked| OffsetDeleteResponsePartition {
                    partition_index: asked.partition_index,
                    error_code: code_at(place),
                });
                OffsetDeleteResponseTopic { name, partitions: partitions.collect() }
            });
        OffsetDeleteResponse { topics: topics.collect(), ..Default::default() }
    })
    .await
}

pub(super) fn refuse(_: OffsetDeleteRequest, refusal: ApiError) -> OffsetDeleteResponse {
    OffsetDeleteResponse { error_code: refusal.code, ..Default::default() }
}
