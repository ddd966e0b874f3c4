//! Authentication, authorization and quotas: who a client is, what the ACLs allow it to do, and how much it may use.

mod access;
mod acl_index;
mod acl_store;
mod acls;
mod authenticator;
mod binding;
mod credentials;
pub mod keys;
mod operation;
mod quota_limits;
mod quotas;
mod scram;
mod shared_cap;
mod token_bucket;
mod users;

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

pub use access::{Access, Denied};
pub use acl_store::AclStore;
pub use acls::Acls;
pub use authenticator::{AuthState, LoginError, Realm, SaslAuthenticator, SaslReply};
pub use binding::AclFilter;
pub use credentials::{CredentialUpdate, Credentials, SaltedPassword};
pub use operation::{Operation, Resource};
pub use quota_limits::{QuotaCache, QuotaType};
pub use quotas::{CLIENT_ID, IP, QuotaUpdate, Quotas, USER};
pub use scram::ScramClient;
pub use shared_cap::{Requester, SharedCap};
pub use token_bucket::{QuotaLimit, TokenBucket};
pub use users::{Users, read_password};

use crate::log::LogError;
use crate::metrics::Cap;
use crate::protocol::Str;

/// The longest name in an ACL, a credential or a quota.
const MAX_NAME_BYTES: usize = 1024;

/// Why a request about ACLs, SCRAM credentials or quotas failed.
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
    /// The value is the name of the setting whose limit is reached.
    #[error("The broker keeps as many of these as {0} allows. Delete some, or raise that setting.")]
    TooManyEntries(&'static str),
    #[error(transparent)]
    Storage(Arc<LogError>),
}

/// Checks that `cap` has room for one more entry, besides the `staged` ones that the request has added so far.
fn check_room(cap: &Cap, staged: usize, what: &str) -> Result<(), SecurityError> {
    if !cap.has_room_for(staged + 1) {
        cap.count_refusal(what);
        return Err(SecurityError::TooManyEntries(cap.setting));
    }
    Ok(())
}

/// Replaces every success in `results` with `error`. This is for changes that were valid but could not be written to
/// the metadata log. A change that was invalid keeps its own error.
fn fail_accepted_changes<T>(results: &mut [Result<T, SecurityError>], error: LogError) {
    let error = SecurityError::Storage(Arc::new(error));
    for result in results {
        if result.is_ok() {
            *result = Err(error.clone());
        }
    }
}

/// The user that a client is authenticated as. A principal is cheap to clone.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Principal(Str);

impl Principal {
    /// Returns the principal of a client that has not authenticated.
    pub fn anonymous() -> Self {
        Self::user(Str::from_static("ANONYMOUS"))
    }

    /// Returns the principal `User:<name>`. `name` must not be a slice of a request, or it would keep the whole request
    /// in memory.
    pub fn user(name: Str) -> Self {
        Self(name)
    }

    /// Returns the name without the `User:` prefix.
    pub fn name(&self) -> &Str {
        &self.0
    }
}

impl fmt::Display for Principal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "User:{}", self.0)
    }
}

/// Everything about a client that an ACL can match.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Subject {
    pub principal: Principal,
    pub host: IpAddr,
}
