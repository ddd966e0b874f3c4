//! DeleteAcls deletes the ACLs that match filters. Each filter is applied to the ACLs as they were before the request.
//! v1 adds prefixed patterns.

use super::common::{ApiError, Context, code_and_message};
use crate::metadata::Acl;
use crate::protocol::ErrorCode;
use crate::protocol::messages::delete_acls::*;
use crate::security::AclFilter;

pub(super) async fn handle(cx: &Context<'_>, request: DeleteAclsRequest) -> DeleteAclsResponse {
    let Some(acls) = &cx.broker.acls else { return error_response(request, ApiError::no_authorizer()) };

    let filters: Vec<_> = request.filters.into_iter().map(acl_filter).collect();
    let results = cx.broker.pools.metadata.run(|| acls.delete(&filters)).await;

    let filter_results = results.into_iter().map(|result| filter_result(result.map_err(ApiError::from))).collect();
    DeleteAclsResponse { filter_results, ..Default::default() }
}

fn acl_filter(filter: DeleteAclsFilter) -> AclFilter {
    AclFilter {
        resource_type: filter.resource_type_filter,
        name: filter.resource_name_filter,
        pattern_type: filter.pattern_type_filter,
        principal: filter.principal_filter,
        host: filter.host_filter,
        operation: filter.operation,
        permission: filter.permission_type,
    }
}

fn filter_result(deleted: Result<Vec<Acl>, ApiError>) -> DeleteAclsFilterResult {
    let (error_code, error_message) = code_and_message(&deleted);
    let matching_acls = deleted.unwrap_or_default().into_iter().map(matching_acl).collect();
    DeleteAclsFilterResult { error_code, error_message, matching_acls }
}

fn matching_acl(acl: Acl) -> DeleteAclsMatchingAcl {
    DeleteAclsMatchingAcl {
        error_code: ErrorCode::NONE,
        error_message: None,
        resource_type: acl.resource_type,
        resource_name: acl.name,
        pattern_type: acl.pattern_type,
        principal: acl.principal,
        host: acl.host,
        operation: acl.operation,
        permission_type: acl.permission,
    }
}

pub(super) fn error_response(request: DeleteAclsRequest, error: ApiError) -> DeleteAclsResponse {
    DeleteAclsResponse { filter_results: vec![filter_result(Err(error)); request.filters.len()], ..Default::default() }
}
