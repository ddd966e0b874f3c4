//! What one client may do. Every answer comes from the ACLs of that moment, and takes no lock.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Acls, Operation, Principal, Resource, Subject};
use crate::rate_limit::LogRateLimiter;
use crate::topics::{Topic, TopicError, TopicRef, Topics};

const LINES_PER_SECOND: usize = 20;
const LOGGED_CHARS: usize = 256;

/// By the type of resource. The texts are the ones that clients have for Kafka's error codes.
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

#[derive(Clone, Copy)]
pub struct Access<'a> {
    /// `None` if there is no authorizer.
    acls: Option<&'a Acls>,
    principal: &'a Principal,
    host: IpAddr,
    /// For the log.
    request: &'static str,
}

impl<'a> Access<'a> {
    pub fn new(acls: Option<&'a Acls>, principal: &'a Principal, host: IpAddr, request: &'static str) -> Self {
        Self { acls, principal, host: host.to_canonical(), request }
    }

    /// The ACLs, if they bind this client.
    fn binding(&self) -> Option<&'a Acls> {
        self.acls.filter(|acls| !acls.settings.super_users.contains(&**self.principal.name()))
    }

    /// For deciding later on this client's behalf. `None` if it may do everything.
    pub fn subject(&self) -> Option<Subject> {
        self.binding().map(|_| Subject { principal: self.principal.clone(), host: self.host })
    }

    /// Changes whenever an answer may have.
    pub fn version(&self) -> u64 {
        self.acls.map_or(0, Acls::version)
    }

    fn allowed(&self, resource: Resource<'_>) -> i32 {
        let Some(acls) = self.binding() else { return !0 };
        let unruled = if acls.settings.open_without_acls { !0 } else { 0 };
        acls.rules.load().allowed(self.principal.name(), self.host, resource).unwrap_or(unruled)
    }

    /// As replies report them.
    pub fn operations(&self, resource: Resource<'_>) -> i32 {
        self.allowed(resource) & resource.operations()
    }

    /// Logs nothing: for filtering a listing, and for a right that has an alternative.
    pub fn allows(&self, operation: Operation, resource: Resource<'_>) -> bool {
        self.allowed(resource) & operation.bit() != 0
    }

    /// Logs a denial.
    pub fn check(&self, operation: Operation, resource: Resource<'_>) -> Result<(), Denied> {
        if self.allows(operation, resource) { Ok(()) } else { Err(self.deny(operation, resource)) }
    }

    #[cold]
    fn deny(&self, operation: Operation, resource: Resource<'_>) -> Denied {
        let denied = match resource {
            Resource::Topic(_) => Denied::Topic,
            Resource::Group(_) => Denied::Group,
            Resource::Cluster => Denied::Cluster,
            Resource::TransactionalId(_) => Denied::TransactionalId,
        };
        if self.acls.is_some_and(|acls| acls.denials.allows()) {
            let short = |text: &str| text.chars().take(LOGGED_CHARS).collect::<String>();
            let (who, name, Self { host, request, .. }) =
                (short(&self.principal.to_string()), short(resource.key().1), self);
            tracing::info!("denied {operation:?} on {denied:?} {name:?} to {who:?} from {host}, in {request}");
        }
        denied
    }

    /// A name is denied whether or not a topic has it. An id that no topic has is not, since ACLs know only names.
    pub fn find_topic(
        &self,
        operation: Operation,
        topics: &Topics,
        topic: &TopicRef,
    ) -> Result<Result<Arc<Topic>, TopicError>, Denied> {
        let found = topics.find(topic);
        match (topic, &found) {
            (TopicRef::Name(name), _) => self.check(operation, Resource::Topic(name))?,
            (TopicRef::Id(_), Ok(topic)) => self.check(operation, Resource::Topic(&topic.name))?,
            (TopicRef::Id(_), Err(_)) => {}
        }
        Ok(found)
    }

    /// Whether there could be a topic on which the operation is allowed.
    pub fn allows_on_some_topic(&self, operation: Operation) -> bool {
        let (Some(acls), Some(subject)) = (self.acls, self.subject()) else { return true };
        // No pattern but the wildcard fits the empty name, so it stands for the topics that no ACL names.
        self.allows(operation, Resource::Topic("")) || acls.rules.load().allows_on_some_topic(&subject, operation)
    }
}

/// Keeps a client that retries from flooding the log with denials.
pub(super) struct DenialLog(LogRateLimiter);

impl Default for DenialLog {
    fn default() -> Self {
        Self(LogRateLimiter::new(LINES_PER_SECOND, Duration::from_secs(1)))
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
