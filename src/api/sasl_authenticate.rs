//! SaslAuthenticate. v1 tells the client when it has to log in again.

use super::{Context, Outcome, common::login};
use crate::protocol::ErrorCode;
use crate::protocol::messages::sasl_authenticate::*;
use crate::security::LoginError;

pub(super) async fn handle(cx: &Context<'_>, request: SaslAuthenticateRequest) -> Outcome<SaslAuthenticateResponse> {
    let refusal = |error_code, error: &LoginError| SaslAuthenticateResponse {
        error_code,
        error_message: Some(error.to_string().into()),
        ..Default::default()
    };
    match login::step(cx.broker, cx.peer, &request.auth_bytes).await {
        Ok(answer) => {
            let session_lifetime_ms = answer.lifetime.map_or(0, |lifetime| lifetime.as_millis() as i64);
            SaslAuthenticateResponse { auth_bytes: answer.token.into(), session_lifetime_ms, ..Default::default() }
                .into()
        }
        Err(error @ LoginError::OutOfTurn) => refusal(ErrorCode::ILLEGAL_SASL_STATE, &error).into(),
        Err(error) => Outcome::Last(refusal(ErrorCode::SASL_AUTHENTICATION_FAILED, &error), login::failed(error)),
    }
}
