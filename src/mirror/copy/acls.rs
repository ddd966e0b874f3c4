//! Copies the ACLs, whether or not the mirror has an authorizer, and whatever `mirror.topics` says.

use std::ops::RangeInclusive;

use super::findings::Findings;
use super::merge::{Changes, ItemKind, Items, Merger, StoredItem};
use crate::broker::Broker;
use crate::metadata::Acl;
use crate::mirror::MirrorError;
use crate::mirror::source::SourceCluster;
use crate::protocol::ErrorCode;
use crate::protocol::messages::describe_acls::*;

const DESCRIBE_ACLS_VERSIONS: RangeInclusive<i16> = 1..=3;
/// In a filter, this code matches every value.
const ANY: i8 = 1;
const CLUSTER_RESOURCE: i8 = 4;
const DENY: i8 = 2;

pub(super) struct Acls;

impl ItemKind for Acls {
    type Key = Acl;
    type Value = ();
    const NAME: &str = "ACLs";
    const FILE_NAME: &str = "mirror-acls.json";

    fn to_stored(acl: &Acl, (): &()) -> StoredItem {
        vec![
            acl.resource_type.to_string(),
            acl.name.to_string(),
            acl.pattern_type.to_string(),
            acl.principal.to_string(),
            acl.host.to_string(),
            acl.operation.to_string(),
            acl.permission.to_string(),
        ]
    }

    fn describe(acl: &Acl) -> String {
        format!("an ACL for {:?} on {:?}", &*acl.principal, &*acl.name)
    }

    fn local_items(broker: &Broker) -> Items<Self> {
        broker.acl_store.all().into_iter().map(|acl| (acl, ())).collect()
    }

    fn apply(broker: &Broker, changes: Changes<Self>, findings: &mut Findings) {
        let changes = changes.into_iter().map(|(acl, value)| (acl, value.is_some())).collect();
        for (acl, error) in broker.acl_store.store_copies(&broker.metadata, changes) {
            findings.not_copied(format!("{} is not as at the source: {:?}", Self::describe(&acl), error.to_string()));
        }
    }
}

pub(super) async fn copy(
    broker: &Broker,
    source: &mut SourceCluster,
    merger: &mut Merger<Acls>,
    findings: &mut Findings,
) -> Result<(), MirrorError> {
    let request = DescribeAclsRequest {
        resource_type_filter: ANY,
        resource_name_filter: None,
        pattern_type_filter: ANY,
        principal_filter: None,
        host_filter: None,
        operation: ANY,
        permission_type: ANY,
    };
    let response: DescribeAclsResponse = source.call_any(DESCRIBE_ACLS_VERSIONS, &request).await?;
    if response.error_code != ErrorCode::NONE {
        report_refusal(broker, response.error_code, findings);
        return Ok(());
    }

    let source_acls: Items<Acls> = response.resources.iter().flat_map(acls_of).map(|acl| (acl, ())).collect();
    if broker.acls.is_some() {
        findings.caveat(
            "the source's super.users and allow.everyone.if.no.acl.found are not copied; \
             set them on the mirror if clients rely on them",
        );
    } else if !source_acls.is_empty() {
        findings.caveat(
            "the source's ACLs are copied but not enforced, because the mirror has no authorizer.class.name; \
             every client may do everything",
        );
    }

    // All ACLs on the cluster wait together, since those that allow must not take effect without those that deny.
    let holds_back_cluster_acls = could_lock_operator_out(broker, &source_acls);
    if holds_back_cluster_acls {
        findings.not_copied(
            "the source's ACLs on the cluster are not copied, because they could lock the operator out; \
             set super.users on the mirror",
        );
    }
    let is_to_copy = |acl: &Acl| !(holds_back_cluster_acls && acl.resource_type == CLUSTER_RESOURCE);
    merger.merge(broker, &source_acls, is_to_copy, findings).await;
    Ok(())
}

fn acls_of(resource: &DescribeAclsResource) -> impl Iterator<Item = Acl> {
    resource.acls.iter().map(|description| Acl {
        resource_type: resource.resource_type,
        name: resource.resource_name.clone(),
        pattern_type: resource.pattern_type,
        principal: description.principal.clone(),
        host: description.host.clone(),
        operation: description.operation,
        permission: description.permission_type,
    })
}

/// Reports why the source has listed no ACLs. Those that were copied before stay in force.
fn report_refusal(broker: &Broker, code: ErrorCode, findings: &mut Findings) {
    const LACKS_RIGHT: &str =
        "the source's ACLs are not copied, because the mirror's user lacks Describe on the cluster";
    let has_authorizer = broker.acls.is_some();
    match code {
        ErrorCode::SECURITY_DISABLED if has_authorizer => findings.caveat(
            "the source has no authorizer and the mirror has one, so clients may do only what the mirror's ACLs allow",
        ),
        ErrorCode::SECURITY_DISABLED => {}
        // Without the ACLs, the mirror's authorizer would refuse every application.
        ErrorCode::CLUSTER_AUTHORIZATION_FAILED if has_authorizer => findings.not_copied(LACKS_RIGHT),
        ErrorCode::CLUSTER_AUTHORIZATION_FAILED => findings.caveat(LACKS_RIGHT),
        _ => findings.not_copied(format!("the source answers {code:?} for its ACLs")),
    }
}

/// Returns whether copying the source's ACLs on the cluster could leave nobody who may change the mirror's ACLs.
fn could_lock_operator_out(broker: &Broker, source_acls: &Items<Acls>) -> bool {
    let Some(authorizer) = &broker.settings.authorizer else { return false };
    if !authorizer.super_users.is_empty() {
        return false;
    }

    let is_on_cluster = |acl: &Acl| acl.resource_type == CLUSTER_RESOURCE;
    let mut local_acls = broker.acl_store.all();
    local_acls.retain(is_on_cluster);
    let is_open_to_everyone = authorizer.allow_everyone_if_no_acl_found && local_acls.is_empty();
    let mut new_acls = source_acls.keys().filter(|acl| is_on_cluster(acl) && !local_acls.contains(acl));
    new_acls.any(|acl| is_open_to_everyone || acl.permission == DENY)
}
