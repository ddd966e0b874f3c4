//! The client's side of SASL.

use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio::task::block_in_place;

use super::{ClientConnection, ClientError};
use crate::protocol::ErrorCode;
use crate::protocol::messages::sasl_authenticate::{SaslAuthenticateRequest, SaslAuthenticateResponse};
use crate::protocol::messages::sasl_handshake::{SaslHandshakeRequest, SaslHandshakeResponse};
use crate::security::ScramClient;
use crate::settings::{ClientLogin, Mechanism};

/// The client logs in again when this much of a session has passed, so that no request arrives after the session's end.
const REAUTHENTICATION_PERCENT: u64 = 80;

impl ClientConnection {
    /// Logs in again if the session is about to end (KIP-368). A broker closes a connection whose session has ended at
    /// any other request.
    pub(super) async fn reauthenticate_if_due(&mut self) -> Result<(), ClientError> {
        if self.reauthenticate_at.is_some_and(|due| due <= Instant::now())
            && let Some(login) = self.options.login.clone()
        {
            // The future is boxed, so that it does not enlarge the future of every request.
            Box::pin(self.log_in(&login)).await?;
        }
        Ok(())
    }

    /// Agrees on the mechanism with the broker, and authenticates with it.
    pub(super) async fn log_in(&mut self, login: &ClientLogin) -> Result<(), ClientError> {
        let mechanism = login.mechanism;
        let request = SaslHandshakeRequest { mechanism: mechanism.name().into() };
        let response: SaslHandshakeResponse = self.send_and_receive(1..=1, &request).await?;
        if response.error_code != ErrorCode::NONE {
            return Err(ClientError::Login(format!("the listener has no {mechanism}, but {:?}", response.mechanisms)));
        }

        match mechanism {
            Mechanism::Plain => self.log_in_with_plain(login).await,
            Mechanism::ScramSha256 | Mechanism::ScramSha512 => self.log_in_with_scram(login).await,
        }
    }

    async fn log_in_with_plain(&mut self, login: &ClientLogin) -> Result<(), ClientError> {
        // The token holds an empty authorization id, the user and the password, separated by NUL bytes (RFC 4616).
        self.send_token(format!("\0{}\0{}", login.user, login.password.0)).await?;
        Ok(())
    }

    async fn log_in_with_scram(&mut self, login: &ClientLogin) -> Result<(), ClientError> {
        let scram = ScramClient::new(&login.user);
        let server_first = self.send_token(scram.client_first()).await?;

        let Some(messages) = block_in_place(|| scram.answer(login.mechanism, &login.password.0, &server_first)) else {
            return Err(ClientError::Login("the broker's challenge is malformed".into()));
        };
        let server_final = self.send_token(messages.client_final).await?;

        // Extensions may follow the broker's signature.
        let first_field = server_final.split(|byte| *byte == b',').next();
        if first_field != Some(messages.expected_server_final.as_bytes()) {
            return Err(ClientError::Login("the broker does not know the password".into()));
        }
        Ok(())
    }

    /// Sends `token` in a SaslAuthenticate request, and returns the broker's token.
    async fn send_token(&mut self, token: String) -> Result<Bytes, ClientError> {
        let request = SaslAuthenticateRequest { auth_bytes: token.into() };
        let sent_at = Instant::now();
        let response: SaslAuthenticateResponse = self.send_and_receive(1..=2, &request).await?;
        if response.error_code != ErrorCode::NONE {
            let message = response.error_message.as_deref().unwrap_or_default();
            return Err(ClientError::Login(format!("{message:?}")));
        }

        // The last response of a login tells the session's lifetime, in which 0 means that there is no limit.
        let lifetime_ms = u64::try_from(response.session_lifetime_ms).ok().filter(|lifetime_ms| *lifetime_ms > 0);
        self.reauthenticate_at = lifetime_ms.and_then(|lifetime_ms| {
            sent_at.checked_add(Duration::from_millis(lifetime_ms.saturating_mul(REAUTHENTICATION_PERCENT) / 100))
        });
        Ok(response.auth_bytes)
    }
}
