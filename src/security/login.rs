//! Who is on a connection: at once on a listener without SASL, and otherwise after a login, which may have to be renewed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::scram::{self, Challenge, Hello};
use super::users::{Account, Users, salt_of};
use super::{Credentials, Principal};
use crate::blocking::{Blocking, WouldBlock};
use crate::metadata::Credential;
use crate::protocol::{Str, owned};
use crate::settings::{Mechanism, SaslSettings};

/// What a listener with SASL checks logins against, besides the stored SCRAM credentials.
pub struct Realm {
    pub settings: SaslSettings,
    /// With every mechanism.
    pub users: Arc<Users>,
    pub plain_users: Users,
}

impl Realm {
    /// For a password that comes as it is, from a user of any kind. Blocks.
    pub fn admits(&self, stored: &Credentials, user: &str, password: &str) -> bool {
        let fits =
            |mechanism| stored.get(&owned(user), mechanism).is_some_and(|it| scram::is_of(mechanism, &it, password));
        let is_listed = self.plain_users.has(user, password) | self.users.has(user, password);
        !password.is_empty() && (is_listed || fits(Mechanism::ScramSha256) || fits(Mechanism::ScramSha512))
    }
}

/// The texts are those that Kafka's clients print. None tells an unknown user from a wrong password.
#[derive(Debug, thiserror::Error)]
pub enum LoginError {
    #[error("Authentication failed: Invalid username or password")]
    Plain { user: Str },
    #[error("Authentication failed during authentication due to invalid credentials with SASL mechanism {mechanism}")]
    Scram { mechanism: Mechanism, user: Str },
    #[error("Authentication failed: {0}")]
    Refused(&'static str),
    #[error("the SASL mechanism is not enabled")]
    UnknownMechanism,
    #[error("a SASL request came at the wrong time")]
    OutOfTurn,
    #[error("a worker thread may not derive keys")]
    Deferred,
}

impl WouldBlock for LoginError {
    fn would_block(&self) -> bool {
        matches!(self, Self::Deferred)
    }
}

enum Secret {
    Stored(Credential),
    Configured(Arc<Account>),
    /// The exchange goes on as for any user, and fails at its end.
    Unknown,
}

struct Exchange {
    mechanism: Mechanism,
    lifetime: Option<Duration>,
    /// Whether the tokens come in frames of their own, and not in requests.
    is_bare: bool,
    challenge: Option<(Challenge, Secret)>,
}

struct Session {
    principal: Principal,
    mechanism: Option<Mechanism>,
    expires: Option<Instant>,
}

pub struct SaslAuthenticator {
    session: Option<Session>,
    exchange: Option<Box<Exchange>>,
}

/// What a connection may send next.
pub enum AuthState {
    Authenticated(Principal),
    /// Only a new login is left.
    Expired,
    Unauthenticated,
    Exchanging {
        is_bare: bool,
    },
}

pub struct SaslReply {
    pub token: Vec<u8>,
    /// Of the session, once the login is complete and if it has to be renewed.
    pub lifetime: Option<Duration>,
}

impl SaslAuthenticator {
    pub fn required() -> Self {
        Self { session: None, exchange: None }
    }

    pub fn as_principal(principal: Principal) -> Self {
        Self { session: Some(Session { principal, mechanism: None, expires: None }), exchange: None }
    }

    pub fn has_ever_succeeded(&self) -> bool {
        self.session.is_some()
    }

    pub fn standing(&self, now: impl FnOnce() -> Instant) -> AuthState {
        match (&self.exchange, &self.session) {
            (Some(exchange), _) => AuthState::Exchanging { is_bare: exchange.is_bare },
            (None, None) => AuthState::Unauthenticated,
            (None, Some(session)) if session.expires.is_some_and(|expires| expires <= now()) => AuthState::Expired,
            (None, Some(session)) => AuthState::Authenticated(session.principal.clone()),
        }
    }

    /// As in Kafka, only a session that expires can be renewed.
    pub fn begin(&mut self, realm: &Realm, mechanism: &str, is_bare: bool) -> Result<(), LoginError> {
        if self.exchange.is_some() || self.session.as_ref().is_some_and(|it| it.expires.is_none() || is_bare) {
            return Err(LoginError::OutOfTurn);
        }
        let enabled = realm.settings.mechanisms.iter().find(|(enabled, _)| enabled.name() == mechanism);
        let &(mechanism, lifetime) = enabled.ok_or(LoginError::UnknownMechanism)?;
        self.exchange = Some(Box::new(Exchange { mechanism, lifetime, is_bare, challenge: None }));
        Ok(())
    }

    /// Takes the client's next token. After a failure the connection has to end.
    pub fn step(
        &mut self,
        realm: &Realm,
        stored: &Credentials,
        token: &[u8],
        now: Instant,
        on: Blocking,
    ) -> Result<SaslReply, LoginError> {
        let exchange = self.exchange.as_mut().ok_or(LoginError::OutOfTurn)?;
        let (mechanism, lifetime) = (exchange.mechanism, exchange.lifetime);
        if self.session.as_ref().is_some_and(|session| session.mechanism != Some(mechanism)) {
            return Err(LoginError::Refused("Cannot change the SASL mechanism during re-authentication"));
        }
        let (user, token) = match &exchange.challenge {
            _ if mechanism == Mechanism::Plain => (plain(realm, token)?, Vec::new()),
            Some((challenge, secret)) => {
                (challenge.hello.user.clone(), verify(mechanism, challenge, secret, token, on)?)
            }
            None => {
                let (challenge, _) = exchange.challenge.insert(challenge(mechanism, realm, stored, token)?);
                return Ok(SaslReply { token: challenge.text.clone().into(), lifetime: None });
            }
        };
        if self.session.as_ref().is_some_and(|session| *session.principal.name() != user) {
            return Err(LoginError::Refused("Cannot change principals during re-authentication"));
        }
        let expires = lifetime.and_then(|lifetime| now.checked_add(lifetime));
        let session = Session { principal: Principal::user(user), mechanism: Some(mechanism), expires };
        *self = Self { session: Some(session), exchange: None };
        Ok(SaslReply { token, lifetime })
    }
}

/// RFC 4616: whom to act as, the user and the password, with a zero between them.
fn plain(realm: &Realm, token: &[u8]) -> Result<Str, LoginError> {
    let parts = str::from_utf8(token).ok().and_then(|text| Vec::from_iter(text.split('\0')).try_into().ok());
    let [acts_as, user, password]: [&str; 3] = parts.ok_or(LoginError::Refused("Invalid SASL/PLAIN response"))?;
    if !(realm.plain_users.has(user, password) | realm.users.has(user, password)) || password.is_empty() {
        return Err(LoginError::Plain { user: owned(user) });
    }
    if !acts_as.is_empty() && acts_as != user {
        return Err(LoginError::Refused("Client requested an authorization id that is different from username"));
    }
    Ok(owned(user))
}

/// A stored credential wins over a password in the settings.
fn challenge(
    mechanism: Mechanism,
    realm: &Realm,
    stored: &Credentials,
    token: &[u8],
) -> Result<(Challenge, Secret), LoginError> {
    let hello = Hello::parse(token).ok_or(LoginError::Refused("Invalid SCRAM client first message"))?;
    let (salt, account) = (salt_of(&hello.user, mechanism), realm.users.get(&hello.user).cloned());
    Ok(match stored.get(&hello.user, mechanism) {
        Some(credential) => (hello.challenge(&credential.salt, credential.iterations), Secret::Stored(credential)),
        None => (
            hello.challenge(&salt, scram::ITERATIONS.get() as i32),
            account.map_or(Secret::Unknown, Secret::Configured),
        ),
    })
}

fn verify(
    mechanism: Mechanism,
    challenge: &Challenge,
    secret: &Secret,
    token: &[u8],
    on: Blocking,
) -> Result<Vec<u8>, LoginError> {
    let credential = match secret {
        Secret::Stored(credential) => Some(credential),
        Secret::Configured(account) => {
            Some(account.credential(mechanism, on == Blocking::Allowed).ok_or(LoginError::Deferred)?)
        }
        Secret::Unknown => None,
    };
    let signature = credential.and_then(|credential| challenge.verify(mechanism, credential, token));
    signature.map(String::into_bytes).ok_or_else(|| LoginError::Scram { mechanism, user: challenge.hello.user.clone() })
}
