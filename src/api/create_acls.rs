//! CreateAcls. v1 adds prefixed patterns.

use super::{ApiError, Context};
use crate::metadata::Acl;
use crate::protocol::messages::create_acls::*;

pub(super) async fn handle(cx: &Context<'_>, request: CreateAclsRequest) -> CreateAclsResponse {
    let Some(acls) = &cx.broker.acls else { return refuse(request, ApiError::no_authorizer()) };
    let acl = |asked: AclCreation| Acl {
        resource_type: asked.resource_type,
        name: asked.resource_name,
        pattern_type: asked.resource_pattern_type,
        principal: asked.principal,
        host: asked.host,
        operation: asked.operation,
        permission: asked.permission_type,
    };
    let wanted: Vec<_> = request.creations.into_iter().map(acl).collect();
    let outcomes = cx.broker.pools.metadata.run(|| acls.create(&wanted)).await;
    let results = outcomes.into_iter().map(|outcome| result(outcome.map_err(ApiError::from))).collect();
    CreateAclsResponse { results, ..Default::default() }
}

pub(super) fn refuse(request: CreateAclsRequest, refusal: ApiError) -> CreateAclsResponse {
    CreateAclsResponse { results: vec![result(Err(refusal)); request.creations.len()], ..Default::default() }
}

fn result(outcome: Result<(), ApiError>) -> AclCreationResult {
    let (error_code, error_message) = ApiError::fields(&outcome);
    AclCreationResult { error_code, error_message }
}
