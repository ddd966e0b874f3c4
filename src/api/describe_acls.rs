//! DescribeAcls, as Kafka answers it without an authorizer.

use super::Context;
use crate::protocol::ErrorCode;
use crate::protocol::messages::describe_acls::*;

pub(super) async fn handle(_: &Context<'_>, _: DescribeAclsRequest) -> DescribeAclsResponse {
    let error_message = Some("No Authorizer is configured on the broker".into());
    DescribeAclsResponse { error_code: ErrorCode::SECURITY_DISABLED, error_message, ..Default::default() }
}
