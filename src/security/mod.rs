//! Who a client is, and what a request needs of it, in the terms of Kafka's ACLs; and what is kept about clients.

mod access;
mod acls;
mod binding;
mod credentials;
pub mod keys;
mod login;
mod meter;
mod quotas;
mod rights;
mod rules;
mod scram;
mod users;

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

pub use access::{Access, Denied};
pub use acls::Acls;
pub use binding::AclFilter;
pub use credentials::{CredentialUpdate, Credentials, SaltedPassword};
pub use login::{AuthState, LoginError, Realm, SaslAuthenticator, SaslReply};
pub use meter::{Bucket, Limit, Meter, Usage};
pub use quotas::{CLIENT_ID, IP, QuotaUpdate, Quotas, USER};
pub use rights::{Operation, Resource};
pub use scram::Greeting;
pub use users::Users;

use crate::log::LogError;
use crate::protocol::Str;

/// Of ACLs, of credentials, and of entities with quotas.
const MAX_ENTRIES: usize = 20_000;
const MAX_NAME_BYTES: usize = 1024;

#[derive(Clone, Debug, thiserror::Error)]
pub enum SecurityError {
    #[error("{0}")]
    InvalidQuota(String),
    #[error("{0}")]
    InvalidAcl(String),
    #[error("The request has too many filters; send fewer at a time.")]
    TooManyFilters,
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
    fn unless_stored<T>(outcomes: Vec<Result<T, Self>>, stored: Result<(), LogError>) -> Vec<Result<T, Self>> {
        let stored = stored.map_err(|error| Self::Storage(error.into()));
        outcomes.into_iter().map(|outcome| outcome.and_then(|done| stored.clone().map(|()| done))).collect()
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

/// All that ACLs know of a client.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Subject {
    pub principal: Principal,
    pub host: IpAddr,
}
