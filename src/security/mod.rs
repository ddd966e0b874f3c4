//! Who a client is, and what a request needs of it, in the terms of Kafka's ACLs; and what is kept about clients.

mod credentials;
mod login;
mod meter;
mod quotas;
mod scram;
mod users;

use std::fmt;
use std::sync::Arc;

pub use credentials::{CredentialUpdate, Credentials, Secret};
pub use login::{Answer, Login, LoginError, Realm, Standing};
pub use meter::{Bucket, Limit, Meter, Usage};
pub use quotas::{CLIENT_ID, IP, QuotaUpdate, Quotas, USER};
pub use users::Users;

use crate::log::LogError;
use crate::protocol::Str;

/// Of credentials, and of entities with quotas.
const MAX_ENTRIES: usize = 20_000;
const MAX_NAME_BYTES: usize = 1024;

#[derive(Clone, Debug, thiserror::Error)]
pub enum SecurityError {
    #[error("{0}")]
    InvalidQuota(String),
    #[error("{0}")]
    UnacceptableCredential(&'static str),
    #[error("Unknown SCRAM mechanism")]
    UnknownMechanism,
    #[error("Attempt to delete a user credential that does not exist")]
    NoCredential,
    #[error("The broker keeps at most {MAX_ENTRIES} {0}.")]
    Full(&'static str),
    #[error(transparent)]
    Storage(Arc<LogError>),
}

impl SecurityError {
    /// Fails the changes that were accepted, if they could not be written.
    fn unless_stored(outcomes: Vec<Result<(), Self>>, stored: Result<(), LogError>) -> Vec<Result<(), Self>> {
        let stored = stored.map_err(|error| Self::Storage(error.into()));
        outcomes.into_iter().map(|outcome| outcome.and(stored.clone())).collect()
    }
}

/// A user. Cheap to clone.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Principal(Str);

impl Principal {
    pub fn anonymous() -> Self {
        Self::user(Str::from_static("ANONYMOUS"))
    }

    /// The name is kept, so it must not be a slice of a request.
    pub fn user(name: Str) -> Self {
        Self(name)
    }

    pub fn name(&self) -> &Str {
        &self.0
    }
}

impl fmt::Display for Principal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "User:{}", self.0)
    }
}

/// With Kafka's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Read = 3,
    Write = 4,
    Create = 5,
    Delete = 6,
    Alter = 7,
    Describe = 8,
    ClusterAction = 9,
    DescribeConfigs = 10,
    AlterConfigs = 11,
    IdempotentWrite = 12,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    Cluster,
    Topic,
    Group,
    TransactionalId,
}

impl Resource {
    fn operations(self) -> &'static [Operation] {
        use Operation::*;
        match self {
            Self::Cluster => &[Create, Alter, Describe, ClusterAction, DescribeConfigs, AlterConfigs, IdempotentWrite],
            Self::Group => &[Read, Delete, Describe, DescribeConfigs, AlterConfigs],
            Self::TransactionalId => &[Write, Describe],
            Self::Topic => &[Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs],
        }
    }
}

impl Principal {
    /// What the principal may do to a resource of this kind, one bit for each operation. With no authorizer, anything.
    pub fn authorized_operations(&self, resource: Resource) -> i32 {
        resource.operations().iter().fold(0, |bits, operation| bits | 1 << *operation as i32)
    }
}
