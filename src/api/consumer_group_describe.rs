//! ConsumerGroupDescribe. v1 says which protocol each member speaks.

use super::{Context, Outcome, Refusal, dedup_by};
use crate::protocol::Str;
use crate::protocol::messages::consumer_group_describe::*;
use crate::security::Resource;

pub(super) async fn handle(
    cx: &Context<'_>,
    mut request: ConsumerGroupDescribeRequest,
) -> Outcome<ConsumerGroupDescribeResponse> {
    dedup_by(&mut request.group_ids, Str::clone);
    let authorized_operations = cx.authorized_operations(request.include_authorized_operations, Resource::Group);
    cx.ask_groups(|groups, env| {
        let describe = |group_id: Str| match groups.describe_consumer(env.catalog, &group_id).map_err(Refusal::from) {
            Ok(group) => DescribedGroup { authorized_operations, ..group },
            Err(Refusal { code, message }) => {
                DescribedGroup { error_code: code, error_message: Some(message), group_id, ..Default::default() }
            }
        };
        ConsumerGroupDescribeResponse {
            groups: request.group_ids.into_iter().map(describe).collect(),
            ..Default::default()
        }
    })
    .await
}
