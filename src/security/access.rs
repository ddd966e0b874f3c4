//! Decides what one client may do. Every decision uses the ACLs of that moment, and takes no lock.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::operation::{ALL_OPERATION_BITS, NO_OPERATION_BITS, OperationBits};
use super::{Acls, Operation, Principal, Resource, Subject};
use crate::rate_limit::LogRateLimiter;
use crate::topics::{Topic, TopicError, TopicRef, Topics};

const MAX_LINES_PER_SECOND: usize = 20;
/// A principal or a resource name is cut to this length in the log.
const MAX_LOGGED_CHARS: usize = 256;

/// The type of the resource on which an operation was denied. The texts are those of Kafka's error codes.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum Denied {
    #[error("Topic authorization failed.")]
    Topic,
    #[error("Group authorization failed.")]
    Group,
    #[error("Cluster authorization failed.")]
    Cluster,
    #[error("Transactional Id authorization failed.")]
    TransactionalId,
}

/// Authorizes the operations of one request.
#[derive(Clone, Copy)]
pub struct Access<'a> {
    /// This is `None` if there is no authorizer.
    acls: Option<&'a Acls>,
    principal: &'a Principal,
    host: IpAddr,
    /// The name under which a denial of this request is logged.
    request_name: &'static str,
}

impl<'a> Access<'a> {
    /// Creates the authorization context of a request from `principal` at `host`. Without `acls`, all is allowed.
    pub fn new(acls: Option<&'a Acls>, principal: &'a Principal, host: IpAddr, request_name: &'static str) -> Self {
        Self { acls, principal, host: host.to_canonical(), request_name }
    }

    /// Returns the ACLs, or `None` if they do not restrict this client: there is no authorizer, or it is a super user.
    fn enforced_acls(&self) -> Option<&'a Acls> {
        let acls = self.acls?;
        let user: &str = self.principal.name();
        if acls.settings.super_users.contains(user) {
            return None;
        }
        Some(acls)
    }

    /// Returns the client's identity for later decisions on its behalf, or `None` if the client may do everything.
    pub fn subject(&self) -> Option<Subject> {
        self.enforced_acls()?;
        Some(Subject { principal: self.principal.clone(), host: self.host })
    }

    /// Returns whether the client is denied everything only because the ACLs have yet to reach this node.
    pub fn awaits_acls(&self) -> bool {
        self.enforced_acls().is_some_and(|acls| !acls.store.is_complete())
    }

    /// Returns a number that changes whenever a decision may have changed.
    pub fn version(&self) -> u64 {
        self.acls.map_or(0, Acls::version)
    }

    fn allowed_operations(&self, resource: Resource<'_>) -> OperationBits {
        let Some(acls) = self.enforced_acls() else {
            return ALL_OPERATION_BITS;
        };
        if !acls.store.is_complete() {
            return NO_OPERATION_BITS;
        }
        match acls.store.index.load().allowed_operations(self.principal.name(), self.host, resource) {
            Some(operations) => operations,
            None if acls.settings.allow_everyone_if_no_acl_found => ALL_OPERATION_BITS,
            None => NO_OPERATION_BITS,
        }
    }

    /// Returns the bit field that a reply reports as the `authorized_operations` of `resource`.
    pub fn authorized_operations(&self, resource: Resource<'_>) -> i32 {
        self.allowed_operations(resource) & resource.supported_operations()
    }

    /// Returns whether the operation is allowed, and logs nothing. This suits the filtering of a listing, and a
    /// permission for which there is an alternative.
    pub fn allows(&self, operation: Operation, resource: Resource<'_>) -> bool {
        operation.is_in(self.allowed_operations(resource))
    }

    /// Fails if the operation is not allowed, and logs the denial.
    pub fn check(&self, operation: Operation, resource: Resource<'_>) -> Result<(), Denied> {
        if self.allows(operation, resource) { Ok(()) } else { Err(self.deny(operation, resource)) }
    }

    /// Logs a denial, and returns its error.
    #[cold]
    fn deny(&self, operation: Operation, resource: Resource<'_>) -> Denied {
        let denied = match resource {
            Resource::Topic(_) => Denied::Topic,
            Resource::Group(_) => Denied::Group,
            Resource::Cluster => Denied::Cluster,
            Resource::TransactionalId(_) => Denied::TransactionalId,
        };
        if let Some(acls) = self.acls
            && acls.denial_log.allows()
        {
            let name = shorten_for_log(resource.name());
            let principal = shorten_for_log(&self.principal.to_string());
            let host = self.host;
            let request = self.request_name;
            tracing::info!("denied {operation:?} on {denied:?} {name:?} to {principal:?} from {host}, in {request}");
        }
        denied
    }

    /// Looks up a topic, and checks that `operation` is allowed on it. The inner result is that of the lookup.
    ///
    /// A name is checked whether or not the topic exists. An unknown id cannot be denied, because ACLs know only names.
    pub fn find_topic(
        &self,
        operation: Operation,
        topics: &Topics,
        topic: &TopicRef,
    ) -> Result<Result<Arc<Topic>, TopicError>, Denied> {
        let found = topics.find(topic);
        if let TopicRef::Name(name) = topic {
            self.check(operation, Resource::Topic(name))?;
        } else if let Ok(topic) = &found {
            self.check(operation, Resource::Topic(&topic.name))?;
        }
        Ok(found)
    }

    /// Returns whether there could be a topic on which the operation is allowed.
    pub fn allows_on_some_topic(&self, operation: Operation) -> bool {
        let Some(acls) = self.enforced_acls() else {
            return true;
        };
        // Only the wildcard matches the empty name, so the empty name stands for the topics that no ACL names.
        if self.allows(operation, Resource::Topic("")) {
            return true;
        }
        acls.store.is_complete()
            && acls.store.index.load().allows_on_some_topic(self.principal.name(), self.host, operation)
    }
}

fn shorten_for_log(text: &str) -> String {
    text.chars().take(MAX_LOGGED_CHARS).collect()
}

/// Keeps a client that retries from flooding the log with denials.
pub(super) struct DenialLog(LogRateLimiter);

impl Default for DenialLog {
    fn default() -> Self {
        Self(LogRateLimiter::new(MAX_LINES_PER_SECOND, Duration::from_secs(1)))
    }
}

impl DenialLog {
    /// Returns whether a denial may be logged now.
    fn allows(&self) -> bool {
        let allowance = self.0.count_line(Instant::now());
        if allowance.suppressed_before > 0 {
            tracing::info!("{} more denials were not logged", allowance.suppressed_before);
        }
        allowance.may_log
    }
}
