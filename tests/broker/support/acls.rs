//! Building ACLs, and starting a broker that enforces them. Without a login, every client is `User:ANONYMOUS`.

use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::{CreateAclsRequest, DeleteAclsRequest};
use rustix::process::Signal;
use tempfile::TempDir;

use super::{BrokerProcess, Client, NONE, text};

// These are overrides for `BrokerProcess::start`.
pub const AUTHORIZER: &str = "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer";
pub const ANONYMOUS_IS_SUPER_USER: &str = "super.users=User:ANONYMOUS";
pub const ALLOW_IF_NO_ACL: &str = "allow.everyone.if.no.acl.found=true";

/// In a filter, this matches every resource type, pattern type, operation or permission type.
pub const ANY: i8 = 1;

// These are the resource types.
pub const TOPIC: i8 = 2;
pub const GROUP: i8 = 3;
pub const CLUSTER: i8 = 4;
pub const TRANSACTIONAL_ID: i8 = 5;

/// The pattern type that matches every name with a given prefix.
pub const PREFIXED: i8 = 4;

// These are the permission types.
pub const DENY: i8 = 2;
pub const ALLOW: i8 = 3;

// These are the operations.
pub const READ: i8 = 3;
pub const WRITE: i8 = 4;
pub const CREATE: i8 = 5;
pub const ALTER: i8 = 7;
pub const DESCRIBE: i8 = 8;
pub const DESCRIBE_CONFIGS: i8 = 10;

/// Runs `set_up` as a super user, then restarts the broker with `overrides` and without any super user.
pub fn start_with_authorizer(overrides: &[&str], set_up: impl FnOnce(&mut Client)) -> (BrokerProcess, TempDir) {
    let dir = tempfile::tempdir().unwrap();
    let broker = BrokerProcess::start(dir.path(), &[AUTHORIZER, ANONYMOUS_IS_SUPER_USER]);
    set_up(&mut broker.client());
    assert!(broker.stop_with(Signal::TERM).success());

    let broker = BrokerProcess::start(dir.path(), &[&[AUTHORIZER], overrides].concat());
    (broker, dir)
}

/// Returns an ACL for `User:ANONYMOUS` on any host, about the resource with exactly this name.
pub fn acl(permission: i8, operation: i8, resource_type: i8, name: &str) -> AclCreation {
    AclCreation::default()
        .with_principal(text("User:ANONYMOUS"))
        .with_host(text("*"))
        .with_permission_type(permission)
        .with_operation(operation)
        .with_resource_type(resource_type)
        .with_resource_name(text(name))
}

/// Returns a filter that matches every ACL about resources of this type.
pub fn all_acls_of(resource_type: i8) -> DeleteAclsFilter {
    DeleteAclsFilter::default()
        .with_resource_type_filter(resource_type)
        .with_resource_name_filter(None)
        .with_pattern_type_filter(ANY)
        .with_principal_filter(None)
        .with_host_filter(None)
        .with_operation(ANY)
        .with_permission_type(ANY)
}

impl Client {
    /// Sends CreateAcls, and returns the error code for each ACL.
    pub fn try_create_acls(&mut self, acls: impl IntoIterator<Item = AclCreation>) -> Vec<i16> {
        let response = self.call(3, &CreateAclsRequest::default().with_creations(Vec::from_iter(acls)));
        response.results.iter().map(|result| result.error_code).collect()
    }

    /// Creates ACLs, and fails on an error.
    #[track_caller]
    pub fn create_acls<const N: usize>(&mut self, acls: [AclCreation; N]) {
        assert_eq!(self.try_create_acls(acls), [NONE; N]);
    }

    /// Deletes the ACLs that match the filter, and returns how many there were.
    pub fn delete_acls(&mut self, filter: DeleteAclsFilter) -> usize {
        self.call(3, &DeleteAclsRequest::default().with_filters(vec![filter])).filter_results[0].matching_acls.len()
    }
}
