//! DeleteAcls, as Kafka answers it without an authorizer.

use super::Context;
use crate::protocol::ErrorCode;
use crate::protocol::messages::delete_acls::*;

pub(super) async fn handle(_: &Context<'_>, request: DeleteAclsRequest) -> DeleteAclsResponse {
    let error_message = Some("No Authorizer is configured.".into());
    let result =
        DeleteAclsFilterResult { error_code: ErrorCode::SECURITY_DISABLED, error_message, ..Default::default() };
    DeleteAclsResponse { filter_results: vec![result; request.filters.len()], ..Default::default() }
}
