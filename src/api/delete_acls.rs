//! DeleteAcls. v1 adds prefixed patterns. Each filter is applied to the ACLs as they were before the request.

use super::{ApiError, Context};
use crate::metadata::Acl;
use crate::protocol::ErrorCode;
use crate::protocol::messages::delete_acls::*;
use crate::security::AclFilter;

pub(super) async fn handle(cx: &Context<'_>, request: DeleteAclsRequest) -> DeleteAclsResponse {
    let Some(acls) = &cx.broker.acls else { return refuse(request, ApiError::no_authorizer()) };
    let filter = |asked: DeleteAclsFilter| AclFilter {
        resource_type: asked.resource_type_filter,
        name: asked.resource_name_filter,
        pattern_type: asked.pattern_type_filter,
        principal: asked.principal_filter,
        host: asked.host_filter,
        operation: asked.operation,
        permission: asked.permission_type,
    };
    let filters: Vec<_> = request.filters.into_iter().map(filter).collect();
    let outcomes = cx.broker.pools.metadata.run(|| acls.delete(&filters)).await;
    let filter_results = outcomes.into_iter().map(|outcome| result(outcome.map_err(ApiError::from))).collect();
    DeleteAclsResponse { filter_results, ..Default::default() }
}

pub(super) fn refuse(request: DeleteAclsRequest, refusal: ApiError) -> DeleteAclsResponse {
    DeleteAclsResponse { filter_results: vec![result(Err(refusal)); request.filters.len()], ..Default::default() }
}

fn result(outcome: Result<Vec<Acl>, ApiError>) -> DeleteAclsFilterResult {
    let (error_code, error_message) = ApiError::fields(&outcome);
    let deleted = |acl: Acl| DeleteAclsMatchingAcl {
        error_code: ErrorCode::NONE,
        error_message: None,
        resource_type: acl.resource_type,
        resource_name: acl.name,
        pattern_type: acl.pattern_type,
        principal: acl.principal,
        host: acl.host,
        operation: acl.operation,
        permission_type: acl.permission,
    };
    let matching_acls = outcome.into_iter().flatten().map(deleted).collect();
    DeleteAclsFilterResult { error_code, error_message, matching_acls }
}
