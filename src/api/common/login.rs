//! What a connection may send before it has logged in, and the steps of a login.

use std::time::Instant;

use bytes::Bytes;

use crate::api::{Hangup, Peer, Reply};
use crate::broker::Broker;
use crate::protocol::messages::api_versions::ApiVersionsRequest;
use crate::protocol::messages::sasl_authenticate::SaslAuthenticateRequest;
use crate::protocol::messages::sasl_handshake::SaslHandshakeRequest;
use crate::protocol::{Frame, Message};
use crate::security::{Answer, LoginError, Principal, Standing};

/// Whom the request is from, if it may be handled. Those that need no login need no rights either.
pub(in crate::api) fn admit(standing: Standing, key: i16, api: &'static str) -> Result<Principal, Hangup> {
    match (standing, key) {
        (Standing::In(principal), _) => Ok(principal),
        (Standing::Out, ApiVersionsRequest::KEY)
        | (Standing::Out | Standing::Expired, SaslHandshakeRequest::KEY)
        | (Standing::Exchanging { .. }, SaslAuthenticateRequest::KEY) => Ok(Principal::anonymous()),
        (Standing::Expired, _) => Err(Hangup::Expired),
        _ => Err(Hangup::NotLoggedIn(api)),
    }
}

/// A failure takes the same time, whatever it was.
pub(in crate::api) async fn step(broker: &Broker, peer: &Peer, token: &[u8]) -> Result<Answer, LoginError> {
    let (realm, began) = (peer.realm.as_ref().ok_or(LoginError::OutOfTurn)?.load_full(), Instant::now());
    let outcome =
        broker.lanes.login.attempt(|on| peer.login.lock().step(&realm, &broker.credentials, token, began, on)).await;
    if outcome.as_ref().is_err_and(|error| !matches!(error, LoginError::OutOfTurn)) {
        tokio::time::sleep_until((began + broker.settings.security.failure_delay).into()).await;
    }
    outcome
}

/// After SaslHandshake v0, each token is a frame, and a failure can only be told by closing.
pub(in crate::api) async fn bare_token(broker: &Broker, peer: &Peer, token: Bytes) -> Result<Reply, Hangup> {
    let answer = step(broker, peer, &token).await.map_err(failed)?;
    Ok(Reply::at_once(SaslAuthenticateRequest::KEY, Frame::of_bytes(&answer.token)))
}

pub(in crate::api) fn failed(error: LoginError) -> Hangup {
    Hangup::Login(match &error {
        LoginError::Plain { user } | LoginError::Scram { user, .. } => {
            let user: String = user.chars().take(100).collect();
            format!("a wrong password, or no such user as {user:?}")
        }
        other => other.to_string(),
    })
}
