//! The client's side of SASL.

use bytes::Bytes;
use tokio::task::block_in_place;

use super::{ClientConnection, ClientError};
use crate::protocol::ErrorCode;
use crate::protocol::messages::sasl_authenticate::{SaslAuthenticateRequest, SaslAuthenticateResponse};
use crate::protocol::messages::sasl_handshake::{SaslHandshakeRequest, SaslHandshakeResponse};
use crate::security::ScramClient;
use crate::settings::{ClientLogin, Mechanism};

impl ClientConnection {
    /// Agrees on the mechanism with the broker, and authenticates with it.
    pub(super) async fn log_in(&mut self, login: &ClientLogin) -> Result<(), ClientError> {
        let mechanism = login.mechanism;
        let request = SaslHandshakeRequest { mechanism: mechanism.name().into() };
        let response: SaslHandshakeResponse = self.call(1..=1, &request).await?;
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
        let response: SaslAuthenticateResponse = self.call(1..=2, &request).await?;
        if response.error_code != ErrorCode::NONE {
            let message = response.error_message.as_deref().unwrap_or_default();
            return Err(ClientError::Login(format!("{message:?}")));
        }
        Ok(response.auth_bytes)
    }
}
