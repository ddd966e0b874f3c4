//! SaslHandshake chooses the mechanism of a SASL login. After v0 the tokens follow as bare frames, and after v1 they
//! follow in SaslAuthenticate requests.

use super::common::{Context, HandlerOutcome, login};
use crate::protocol::ErrorCode;
use crate::protocol::messages::sasl_handshake::*;
use crate::security::LoginError;

pub(super) async fn handle(cx: &Context<'_>, request: SaslHandshakeRequest) -> HandlerOutcome<SaslHandshakeResponse> {
    let Some(realm) = &cx.peer.realm else { return illegal_state().into() };
    let realm = realm.load_full();
    let mechanisms = realm.settings.mechanisms.iter().map(|(mechanism, _)| mechanism.name().into()).collect();

    let has_bare_tokens = cx.version() == 0;
    match cx.peer.authenticator.lock().begin_exchange(&realm, &request.mechanism, has_bare_tokens) {
        Ok(()) => SaslHandshakeResponse { error_code: ErrorCode::NONE, mechanisms }.into(),
        Err(LoginError::IllegalState) => illegal_state().into(),
        Err(error) => {
            let response = SaslHandshakeResponse { error_code: ErrorCode::UNSUPPORTED_SASL_MECHANISM, mechanisms };
            HandlerOutcome::RespondAndClose(response, login::close_reason(error))
        }
    }
}

fn illegal_state() -> SaslHandshakeResponse {
    SaslHandshakeResponse { error_code: ErrorCode::ILLEGAL_SASL_STATE, mechanisms: Vec::new() }
}
