//! DescribeAcls lists the ACLs that match a filter. v1 adds prefixed patterns, and v0 finds only literal ones.

use super::common::{ApiError, Context};
use crate::metadata::Acl;
use crate::protocol::ErrorCode;
use crate::protocol::messages::describe_acls::*;
use crate::security::AclFilter;

pub(super) async fn handle(cx: &Context<'_>, request: DescribeAclsRequest) -> DescribeAclsResponse {
    let Some(acls) = &cx.broker.acls else {
        let error = ApiError::new(ErrorCode::SECURITY_DISABLED, "No Authorizer is configured on the broker");
        return error_response(request, error);
    };

    let filter = acl_filter(&request);
    let describe =
        || acls.find(&filter).map(|found| found.chunk_by(have_same_pattern).map(describe_resource).collect());
    match cx.broker.pools.read.run(describe).await {
        Ok(resources) => DescribeAclsResponse { resources, error_message: None, ..Default::default() },
        Err(error) => error_response(request, error.into()),
    }
}

fn acl_filter(request: &DescribeAclsRequest) -> AclFilter {
    AclFilter {
        resource_type: request.resource_type_filter,
        name: request.resource_name_filter.clone(),
        pattern_type: request.pattern_type_filter,
        principal: request.principal_filter.clone(),
        host: request.host_filter.clone(),
        operation: request.operation,
        permission: request.permission_type,
    }
}

fn have_same_pattern(a: &Acl, b: &Acl) -> bool {
    a.resource_type == b.resource_type && a.name == b.name && a.pattern_type == b.pattern_type
}

/// Describes the ACLs of one resource pattern, of which there must be at least one.
fn describe_resource(acls: &[Acl]) -> DescribeAclsResource {
    let descriptions = acls.iter().map(|acl| AclDescription {
        principal: acl.principal.clone(),
        host: acl.host.clone(),
        operation: acl.operation,
        permission_type: acl.permission,
    });
    let first = &acls[0];
    DescribeAclsResource {
        resource_type: first.resource_type,
        resource_name: first.name.clone(),
        pattern_type: first.pattern_type,
        acls: descriptions.collect(),
    }
}

pub(super) fn error_response(_: DescribeAclsRequest, error: ApiError) -> DescribeAclsResponse {
    DescribeAclsResponse { error_code: error.code, error_message: Some(error.message), ..Default::default() }
}
