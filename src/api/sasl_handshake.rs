//! SaslHandshake. After v0 the tokens follow in frames of their own, and after v1 in SaslAuthenticate.

use super::{Context, Outcome, common::login};
use crate::protocol::ErrorCode;
use crate::protocol::messages::sasl_handshake::*;
use crate::security::LoginError;

pub(super) async fn handle(cx: &Context<'_>, request: SaslHandshakeRequest) -> Outcome<SaslHandshakeResponse> {
    let out_of_turn = SaslHandshakeResponse { error_code: ErrorCode::ILLEGAL_SASL_STATE, mechanisms: Vec::new() };
    let Some(realm) = cx.peer.realm.as_ref().map(|realm| realm.load_full()) else { return out_of_turn.into() };
    let mechanisms = realm.settings.mechanisms.iter().map(|(mechanism, _)| mechanism.name().into()).collect();
    match cx.peer.login.lock().begin(&realm, &request.mechanism, cx.version() == 0) {
        Ok(()) => SaslHandshakeResponse { error_code: ErrorCode::NONE, mechanisms }.into(),
        Err(LoginError::OutOfTurn) => out_of_turn.into(),
        Err(error) => Outcome::Last(
            SaslHandshakeResponse { error_code: ErrorCode::UNSUPPORTED_SASL_MECHANISM, mechanisms },
            login::failed(error),
        ),
    }
}
