//! SaslAuthenticate carries one token of a SASL login. v1 tells the client when it has to log in again.

use super::common::{Context, HandlerOutcome, login};
use crate::protocol::ErrorCode;
use crate::protocol::messages::sasl_authenticate::*;
use crate::security::{LoginError, SaslReply};

/// This session lifetime means that the client never has to log in again.
const UNLIMITED_LIFETIME: i64 = 0;

pub(super) async fn handle(
    cx: &Context<'_>,
    request: SaslAuthenticateRequest,
) -> HandlerOutcome<SaslAuthenticateResponse> {
    match login::evaluate_token(cx.broker, cx.peer, &request.auth_bytes).await {
        Ok(reply) => success(reply).into(),
        Err(error @ LoginError::IllegalState) => failure(ErrorCode::ILLEGAL_SASL_STATE, &error).into(),
        Err(error) => {
            let response = failure(ErrorCode::SASL_AUTHENTICATION_FAILED, &error);
            HandlerOutcome::RespondAndClose(response, login::close_reason(error))
        }
    }
}

fn success(reply: SaslReply) -> SaslAuthenticateResponse {
    let session_lifetime_ms = reply.session_lifetime.map_or(UNLIMITED_LIFETIME, |lifetime| lifetime.as_millis() as i64);
    SaslAuthenticateResponse { auth_bytes: reply.token.into(), session_lifetime_ms, ..Default::default() }
}

fn failure(error_code: ErrorCode, error: &LoginError) -> SaslAuthenticateResponse {
    SaslAuthenticateResponse { error_code, error_message: Some(error.to_string().into()), ..Default::default() }
}
