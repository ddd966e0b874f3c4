//! CreateAcls adds ACLs. v1 adds prefixed patterns.

use super::common::{ApiError, Context, code_and_message};
use crate::metadata::Acl;
use crate::protocol::messages::create_acls::*;

pub(super) async fn handle(cx: &Context<'_>, request: CreateAclsRequest) -> CreateAclsResponse {
    let Some(acls) = &cx.broker.acls else { return error_response(request, ApiError::no_authorizer()) };

    let new_acls: Vec<_> = request.creations.into_iter().map(new_acl).collect();
    let results = cx.broker.pools.metadata.run(|| acls.create(&new_acls)).await;

    let results = results.into_iter().map(|result| creation_result(result.map_err(ApiError::from))).collect();
    CreateAclsResponse { results, ..Default::default() }
}

fn new_acl(creation: AclCreation) -> Acl {
    Acl {
        resource_type: creation.resource_type,
        name: creation.resource_name,
        pattern_type: creation.resource_pattern_type,
        principal: creation.principal,
        host: creation.host,
        operation: creation.operation,
        permission: creation.permission_type,
    }
}

fn creation_result(result: Result<(), ApiError>) -> AclCreationResult {
    let (error_code, error_message) = code_and_message(&result);
    AclCreationResult { error_code, error_message }
}

pub(super) fn error_response(request: CreateAclsRequest, error: ApiError) -> CreateAclsResponse {
    CreateAclsResponse { results: vec![creation_result(Err(error)); request.creations.len()], ..Default::default() }
}
