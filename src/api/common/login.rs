//! What a connection may send before it has logged in, and the steps of a SASL login.

use std::time::Instant;

use bytes::Bytes;

use super::{CloseReason, Peer, Reply};
use crate::broker::Broker;
use crate::protocol::messages::api_versions::ApiVersionsRequest;
use crate::protocol::messages::sasl_authenticate::SaslAuthenticateRequest;
use crate::protocol::messages::sasl_handshake::SaslHandshakeRequest;
use crate::protocol::{Frame, Message};
use crate::security::{AuthState, LoginError, Principal, SaslReply};

/// The log shows this much of a user name that failed to log in.
const MAX_LOGGED_USER_CHARS: usize = 100;

/// Checks that the connection may send this request now, and returns whom the request is from. The requests that need
/// no login need no rights either, so they run as the anonymous principal.
pub fn require_authenticated(state: AuthState, api_key: i16, api_name: &'static str) -> Result<Principal, CloseReason> {
    match state {
        AuthState::Authenticated(principal) => Ok(principal),
        AuthState::Unauthenticated if matches!(api_key, ApiVersionsRequest::KEY | SaslHandshakeRequest::KEY) => {
            Ok(Principal::anonymous())
        }
        AuthState::Exchanging { .. } if api_key == SaslAuthenticateRequest::KEY => Ok(Principal::anonymous()),
        AuthState::Expired if api_key == SaslHandshakeRequest::KEY => Ok(Principal::anonymous()),
        AuthState::Expired => Err(CloseReason::Expired),
        AuthState::Unauthenticated | AuthState::Exchanging { .. } => Err(CloseReason::NotLoggedIn(api_name)),
    }
}

/// Evaluates the client's next SASL token. A failed login takes the same time whatever its cause, so that the time
/// reveals nothing.
pub async fn evaluate_token(broker: &Broker, peer: &Peer, token: &[u8]) -> Result<SaslReply, LoginError> {
    let realm = peer.realm.as_ref().ok_or(LoginError::IllegalState)?.load_full();
    let began = Instant::now();
    let evaluate =
        |blocking| peer.authenticator.lock().evaluate_token(&realm, &broker.credentials, token, began, blocking);
    let result = broker.pools.login.try_inline_then_run(evaluate).await;

    let is_failed_login = result.as_ref().is_err_and(|error| !matches!(error, LoginError::IllegalState));
    if is_failed_login {
        tokio::time::sleep_until((began + broker.settings.security.failed_authentication_delay).into()).await;
    }
    result
}

/// Handles a token that follows SaslHandshake v0. Such a token is a frame without a request header, and only closing
/// the connection can tell the client of a failure.
pub async fn handle_bare_token(broker: &Broker, peer: &Peer, token: Bytes) -> Result<Reply, CloseReason> {
    let reply = evaluate_token(broker, peer, &token).await.map_err(close_reason)?;
    Ok(Reply::immediate(SaslAuthenticateRequest::KEY, Frame::from_bytes(&reply.token)))
}

/// Returns what the log says about a failed login.
pub fn close_reason(error: LoginError) -> CloseReason {
    let cause = match &error {
        LoginError::InvalidPlainCredentials { user } | LoginError::InvalidScramCredentials { user, .. } => {
            let user: String = user.chars().take(MAX_LOGGED_USER_CHARS).collect();
            format!("a wrong password, or no such user as {user:?}")
        }
        other => other.to_string(),
    };
    CloseReason::Login(cause)
}
