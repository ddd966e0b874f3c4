//! What a connection may send before it has logged in, and the steps of a login.

use std::time::Instant;

use bytes::Bytes;

use crate::api::{CloseReason, Peer, Reply};
use crate::broker::Broker;
use crate::protocol::messages::api_versions::ApiVersionsRequest;
use crate::protocol::messages::sasl_authenticate::SaslAuthenticateRequest;
use crate::protocol::messages::sasl_handshake::SaslHandshakeRequest;
use crate::protocol::{Frame, Message};
use crate::security::{AuthState, LoginError, Principal, SaslReply};

/// Whom the request is from, if it may be handled. Those that need no login need no rights either.
pub(in crate::api) fn require_authenticated(
    standing: AuthState,
    key: i16,
    api: &'static str,
) -> Result<Principal, CloseReason> {
    match (standing, key) {
        (AuthState::Authenticated(principal), _) => Ok(principal),
        (AuthState::Unauthenticated, ApiVersionsRequest::KEY)
        | (AuthState::Unauthenticated | AuthState::Expired, SaslHandshakeRequest::KEY)
        | (AuthState::Exchanging { .. }, SaslAuthenticateRequest::KEY) => Ok(Principal::anonymous()),
        (AuthState::Expired, _) => Err(CloseReason::Expired),
        _ => Err(CloseReason::NotLoggedIn(api)),
    }
}

/// A failure takes the same time, whatever it was.
pub(in crate::api) async fn step(broker: &Broker, peer: &Peer, token: &[u8]) -> Result<SaslReply, LoginError> {
    let (realm, began) = (peer.realm.as_ref().ok_or(LoginError::OutOfTurn)?.load_full(), Instant::now());
    let outcome =
        broker.pools.login.attempt(|on| peer.login.lock().step(&realm, &broker.credentials, token, began, on)).await;
    if outcome.as_ref().is_err_and(|error| !matches!(error, LoginError::OutOfTurn)) {
        tokio::time::sleep_until((began + broker.settings.security.failure_delay).into()).await;
    }
    outcome
}

/// After SaslHandshake v0, each token is a frame, and a failure can only be told by closing.
pub(in crate::api) async fn bare_token(broker: &Broker, peer: &Peer, token: Bytes) -> Result<Reply, CloseReason> {
    let answer = step(broker, peer, &token).await.map_err(failed)?;
    Ok(Reply::at_once(SaslAuthenticateRequest::KEY, Frame::of_bytes(&answer.token)))
}

pub(in crate::api) fn failed(error: LoginError) -> CloseReason {
    CloseReason::Login(match &error {
        LoginError::Plain { user } | LoginError::Scram { user, .. } => {
            let user: String = user.chars().take(100).collect();
            format!("a wrong password, or no such user as {user:?}")
        }
        other => other.to_string(),
    })
}
