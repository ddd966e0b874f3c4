//! CreateAcls, as Kafka answers it without an authorizer.

use super::Context;
use crate::protocol::ErrorCode;
use crate::protocol::messages::create_acls::*;

pub(super) async fn handle(_: &Context<'_>, request: CreateAclsRequest) -> CreateAclsResponse {
    let error_message = Some("No Authorizer is configured.".into());
    let result = AclCreationResult { error_code: ErrorCode::SECURITY_DISABLED, error_message };
    CreateAclsResponse { results: vec![result; request.creations.len()], ..Default::default() }
}
