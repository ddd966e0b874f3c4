//! Tracks who is on a connection.
//!
//! On a listener without SASL, the principal is known from the start. On a listener with SASL, the client has to log in
//! first, and has to re-authenticate if its session has a limited lifetime.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::scram::{self, ClientFirst, ScramChallenge};
use super::users::{Account, Users, generated_salt};
use super::{Credentials, Principal};
use crate::blocking::{Blocking, WouldBlock};
use crate::metadata::Credential;
use crate::protocol::{Str, owned};
use crate::settings::{Mechanism, SaslSettings};

/// The mechanisms and configured users of a listener with SASL. Stored SCRAM credentials are valid in addition.
pub struct Realm {
    pub settings: SaslSettings,
    /// The users who may log in with any mechanism.
    pub users: Arc<Users>,
    /// The users who may log in only with PLAIN.
    pub plain_users: Users,
}

impl Realm {
    /// Returns whether a password that was sent in the clear belongs to `user`, who may be configured or have a stored
    /// SCRAM credential. This blocks while it derives keys.
    pub fn verify_password(&self, credentials: &Credentials, user: &str, password: &str) -> bool {
        if self.verify_configured_password(user, password) {
            return true;
        }
        if password.is_empty() {
            return false;
        }

        let user = owned(user);
        [Mechanism::ScramSha256, Mechanism::ScramSha512].into_iter().any(|mechanism| {
            let credential = credentials.get(&user, mechanism);
            credential.is_some_and(|credential| scram::verify_password(mechanism, &credential, password))
        })
    }

    /// Returns whether the settings name `user` with this password. An empty password is never valid.
    fn verify_configured_password(&self, user: &str, password: &str) -> bool {
        // Both sets are always checked, so that the time does not reveal which set has the user.
        let is_plain_user = self.plain_users.verify_password(user, password);
        let is_shared_user = self.users.verify_password(user, password);
        (is_plain_user || is_shared_user) && !password.is_empty()
    }
}

/// Why a login failed.
///
/// The texts are those that Kafka's clients print. None of them tells an unknown user from a wrong password.
#[derive(Debug, thiserror::Error)]
pub enum LoginError {
    #[error("Authentication failed: Invalid username or password")]
    InvalidPlainCredentials { user: Str },
    #[error("Authentication failed during authentication due to invalid credentials with SASL mechanism {mechanism}")]
    InvalidScramCredentials { mechanism: Mechanism, user: Str },
    /// The client sent a malformed token, or asked for something that is not allowed.
    #[error("Authentication failed: {0}")]
    Refused(&'static str),
    #[error("the SASL mechanism is not enabled")]
    UnknownMechanism,
    #[error("a SASL request came at the wrong time")]
    IllegalState,
    /// The step changed nothing, and has to be repeated on a blocking pool.
    #[error("a worker thread may not derive keys")]
    WouldBlock,
}

impl WouldBlock for LoginError {
    fn would_block(&self) -> bool {
        matches!(self, Self::WouldBlock)
    }
}

/// Where the credential comes from against which a SCRAM proof is checked.
enum CredentialSource {
    Stored(Credential),
    Configured(Arc<Account>),
    /// There is no such user. The exchange goes on as for any user, and fails at its end.
    UnknownUser,
}

/// A SCRAM exchange in which the server has sent its challenge and waits for the client's proof.
struct PendingScram {
    challenge: ScramChallenge,
    credential_source: CredentialSource,
}

/// A login that has begun with a SaslHandshake and is not yet complete.
struct SaslExchange {
    mechanism: Mechanism,
    /// How long the session will last, or `None` if it will never expire.
    session_lifetime: Option<Duration>,
    /// Whether each token is a frame of its own, as after SaslHandshake v0, and not a SaslAuthenticate request.
    uses_raw_tokens: bool,
    pending_scram: Option<PendingScram>,
}

/// The result of the last successful login.
struct SaslSession {
    principal: Principal,
    /// This is `None` if the principal did not come from SASL.
    mechanism: Option<Mechanism>,
    expires_at: Option<Instant>,
}

/// The authentication state of one connection. During a re-authentication it has both a session and an exchange.
pub struct SaslAuthenticator {
    session: Option<SaslSession>,
    exchange: Option<Box<SaslExchange>>,
}

/// The state that decides which requests a connection may send next.
pub enum AuthState {
    Authenticated(Principal),
    /// The session has expired, so the client may only log in again.
    Expired,
    Unauthenticated,
    /// A login is in progress, so the client may only send its next token.
    Exchanging {
        /// Whether the token is a frame of its own, and not a SaslAuthenticate request.
        uses_raw_tokens: bool,
    },
}

/// The server's answer to one token.
pub struct SaslReply {
    pub token: Vec<u8>,
    /// The lifetime of the session. This is `None` until the login is complete, and for a session that never expires.
    pub session_lifetime: Option<Duration>,
}

impl SaslAuthenticator {
    /// Returns the state of a connection that has yet to log in.
    pub fn unauthenticated() -> Self {
        Self { session: None, exchange: None }
    }

    /// Returns the state of a connection whose principal is known without SASL.
    pub fn authenticated_as(principal: Principal) -> Self {
        Self { session: Some(SaslSession { principal, mechanism: None, expires_at: None }), exchange: None }
    }

    /// Returns whether the connection has had a principal at any time, even if its session has expired since.
    pub fn has_ever_authenticated(&self) -> bool {
        self.session.is_some()
    }

    /// Returns the current state. `now` is called only if the session can expire, which spares most requests the clock.
    pub fn auth_state(&self, now: impl FnOnce() -> Instant) -> AuthState {
        if let Some(exchange) = &self.exchange {
            return AuthState::Exchanging { uses_raw_tokens: exchange.uses_raw_tokens };
        }
        let Some(session) = &self.session else {
            return AuthState::Unauthenticated;
        };
        if session.expires_at.is_some_and(|expires_at| expires_at <= now()) {
            return AuthState::Expired;
        }
        AuthState::Authenticated(session.principal.clone())
    }

    /// Begins a login with the mechanism that a SaslHandshake names.
    pub fn begin_exchange(
        &mut self,
        realm: &Realm,
        mechanism_name: &str,
        uses_raw_tokens: bool,
    ) -> Result<(), LoginError> {
        if self.exchange.is_some() {
            return Err(LoginError::IllegalState);
        }
        if let Some(session) = &self.session {
            // As in Kafka, only a session that expires can be renewed, and only with SaslAuthenticate requests.
            let may_reauthenticate = session.expires_at.is_some() && !uses_raw_tokens;
            if !may_reauthenticate {
                return Err(LoginError::IllegalState);
            }
        }

        let enabled = realm.settings.mechanisms.iter().find(|(mechanism, _)| mechanism.name() == mechanism_name);
        let Some(&(mechanism, session_lifetime)) = enabled else {
            return Err(LoginError::UnknownMechanism);
        };
        let exchange = SaslExchange { mechanism, session_lifetime, uses_raw_tokens, pending_scram: None };
        self.exchange = Some(Box::new(exchange));
        Ok(())
    }

    /// Evaluates the client's next token. After any error but `WouldBlock`, the caller has to close the connection.
    pub fn evaluate_token(
        &mut self,
        realm: &Realm,
        credentials: &Credentials,
        token: &[u8],
        now: Instant,
        blocking: Blocking,
    ) -> Result<SaslReply, LoginError> {
        let exchange = self.exchange.as_mut().ok_or(LoginError::IllegalState)?;
        let mechanism = exchange.mechanism;
        let lifetime = exchange.session_lifetime;
        if let Some(session) = &self.session
            && session.mechanism != Some(mechanism)
        {
            return Err(LoginError::Refused("Cannot change the SASL mechanism during re-authentication"));
        }

        if mechanism == Mechanism::Plain {
            let user = verify_plain_token(realm, token)?;
            self.start_session(user, mechanism, lifetime, now)?;
            return Ok(SaslReply { token: Vec::new(), session_lifetime: lifetime });
        }

        // SCRAM takes two tokens: the first is answered with a challenge, and the second holds the proof.
        let Some(pending_scram) = &exchange.pending_scram else {
            let pending_scram = PendingScram::start(mechanism, realm, credentials, token)?;
            let server_first = pending_scram.challenge.server_first.clone();
            exchange.pending_scram = Some(pending_scram);
            return Ok(SaslReply { token: server_first.into_bytes(), session_lifetime: None });
        };
        let server_final = pending_scram.verify(mechanism, token, blocking)?;
        let user = pending_scram.user().clone();
        self.start_session(user, mechanism, lifetime, now)?;
        Ok(SaslReply { token: server_final.into_bytes(), session_lifetime: lifetime })
    }

    /// Ends the exchange with a session for `user`, whose password has been verified.
    fn start_session(
        &mut self,
        user: Str,
        mechanism: Mechanism,
        lifetime: Option<Duration>,
        now: Instant,
    ) -> Result<(), LoginError> {
        if let Some(session) = &self.session
            && *session.principal.name() != user
        {
            return Err(LoginError::Refused("Cannot change principals during re-authentication"));
        }

        let expires_at = lifetime.and_then(|lifetime| now.checked_add(lifetime));
        self.session = Some(SaslSession { principal: Principal::user(user), mechanism: Some(mechanism), expires_at });
        self.exchange = None;
        Ok(())
    }
}

/// Checks a PLAIN token, and returns its user.
///
/// The token holds the authorization id, the user and the password, separated by NUL bytes (RFC 4616).
fn verify_plain_token(realm: &Realm, token: &[u8]) -> Result<Str, LoginError> {
    const MALFORMED: LoginError = LoginError::Refused("Invalid SASL/PLAIN response");
    let text = str::from_utf8(token).map_err(|_| MALFORMED)?;
    let fields: Vec<&str> = text.split('\0').collect();
    let [authorization_id, user, password] = fields[..] else {
        return Err(MALFORMED);
    };

    if !realm.verify_configured_password(user, password) {
        return Err(LoginError::InvalidPlainCredentials { user: owned(user) });
    }
    if !authorization_id.is_empty() && authorization_id != user {
        return Err(LoginError::Refused("Client requested an authorization id that is different from username"));
    }
    Ok(owned(user))
}

impl PendingScram {
    /// Parses the client-first message in `token`, and prepares the challenge. A stored credential takes precedence
    /// over a password in the settings.
    fn start(mechanism: Mechanism, realm: &Realm, credentials: &Credentials, token: &[u8]) -> Result<Self, LoginError> {
        let Some(client_first) = ClientFirst::parse(token) else {
            return Err(LoginError::Refused("Invalid SCRAM client first message"));
        };
        // These two steps run for every user, so that the time does not reveal who has a stored credential.
        let salt = generated_salt(&client_first.user, mechanism);
        let account = realm.users.get(&client_first.user).cloned();

        if let Some(credential) = credentials.get(&client_first.user, mechanism) {
            let challenge = client_first.challenge(&credential.salt, credential.iterations);
            return Ok(Self { challenge, credential_source: CredentialSource::Stored(credential) });
        }

        let challenge = client_first.challenge(&salt, scram::DEFAULT_ITERATIONS.get() as i32);
        let credential_source = match account {
            Some(account) => CredentialSource::Configured(account),
            None => CredentialSource::UnknownUser,
        };
        Ok(Self { challenge, credential_source })
    }

    fn user(&self) -> &Str {
        &self.challenge.client_first.user
    }

    /// Checks the client-final message in `token`, and returns the server-final message.
    fn verify(&self, mechanism: Mechanism, token: &[u8], blocking: Blocking) -> Result<String, LoginError> {
        let invalid_credentials = || LoginError::InvalidScramCredentials { mechanism, user: self.user().clone() };
        let credential = match &self.credential_source {
            CredentialSource::Stored(credential) => credential,
            CredentialSource::Configured(account) => {
                account.credential(mechanism, blocking).ok_or(LoginError::WouldBlock)?
            }
            CredentialSource::UnknownUser => return Err(invalid_credentials()),
        };
        self.challenge.verify(mechanism, credential, token).ok_or_else(invalid_credentials)
    }
}
