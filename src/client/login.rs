//! The client's side of SASL.

use bytes::Bytes;
use tokio::task::block_in_place;

use super::{ClientConnection, ClientError};
use crate::protocol::ErrorCode;
use crate::protocol::messages::sasl_authenticate::*;
use crate::protocol::messages::sasl_handshake::*;
use crate::security::Greeting;
use crate::settings::{ClientLogin, Mechanism};

impl ClientConnection {
    pub(super) async fn log_in(
        &mut self,
        ClientLogin { mechanism, user, password }: &ClientLogin,
    ) -> Result<(), ClientError> {
        let answer: SaslHandshakeResponse =
            self.call(1..=1, &SaslHandshakeRequest { mechanism: mechanism.name().into() }).await?;
        if answer.error_code != ErrorCode::NONE {
            return Err(ClientError::Login(format!("the listener has no {mechanism}, but {:?}", answer.mechanisms)));
        }
        if *mechanism == Mechanism::Plain {
            return self.send_token(format!("\0{user}\0{}", password.0)).await.map(drop);
        }
        let greeting = Greeting::new(user);
        let challenge = self.send_token(greeting.message()).await?;
        let answer = block_in_place(|| greeting.answer(*mechanism, &password.0, &challenge));
        let (proof, signature) = answer.ok_or(ClientError::Login("the broker's challenge is malformed".into()))?;
        match self.send_token(proof).await?.split(|byte| *byte == b',').next() == Some(signature.as_bytes()) {
            true => Ok(()),
            false => Err(ClientError::Login("the broker does not know the password".into())),
        }
    }

    async fn send_token(&mut self, token: String) -> Result<Bytes, ClientError> {
        let answer: SaslAuthenticateResponse =
            self.call(1..=2, &SaslAuthenticateRequest { auth_bytes: token.into() }).await?;
        match answer.error_code {
            ErrorCode::NONE => Ok(answer.auth_bytes),
            _ => Err(ClientError::Login(format!("{:?}", &*answer.error_message.unwrap_or_default()))),
        }
    }
}
