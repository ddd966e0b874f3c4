//! DescribeAcls. v1 adds prefixed patterns; v0 finds only literal ones.

use super::{ApiError, Context};
use crate::metadata::Acl;
use crate::protocol::ErrorCode;
use crate::protocol::messages::describe_acls::*;
use crate::security::AclFilter;

pub(super) async fn handle(cx: &Context<'_>, request: DescribeAclsRequest) -> DescribeAclsResponse {
    let Some(acls) = &cx.broker.acls else {
        return refuse(
            request,
            ApiError::new(ErrorCode::SECURITY_DISABLED, "No Authorizer is configured on the broker"),
        );
    };
    let filter = AclFilter {
        resource_type: request.resource_type_filter,
        name: request.resource_name_filter.clone(),
        pattern_type: request.pattern_type_filter,
        principal: request.principal_filter.clone(),
        host: request.host_filter.clone(),
        operation: request.operation,
        permission: request.permission_type,
    };
    let same_pattern =
        |a: &Acl, b: &Acl| (a.resource_type, &a.name, a.pattern_type) == (b.resource_type, &b.name, b.pattern_type);
    let describe = || acls.find(&filter).map(|found| found.chunk_by(same_pattern).map(resource).collect());
    match cx.broker.pools.read.run(describe).await {
        Ok(resources) => DescribeAclsResponse { resources, error_message: None, ..Default::default() },
        Err(error) => refuse(request, error.into()),
    }
}

pub(super) fn refuse(_: DescribeAclsRequest, ApiError { code, message }: ApiError) -> DescribeAclsResponse {
    DescribeAclsResponse { error_code: code, error_message: Some(message), ..Default::default() }
}

fn resource(run: &[Acl]) -> DescribeAclsResource {
    let entry = |acl: &Acl| AclDescription {
        principal: acl.principal.clone(),
        host: acl.host.clone(),
        operation: acl.operation,
        permission_type: acl.permission,
    };
    let Acl { resource_type, name, pattern_type, .. } = run[0].clone();
    DescribeAclsResource { resource_type, resource_name: name, pattern_type, acls: run.iter().map(entry).collect() }
}
