//! SaslHandshake, as Kafka answers it on a listener without SASL.

use super::Context;
use crate::protocol::ErrorCode;
use crate::protocol::messages::sasl_handshake::*;

pub(super) async fn handle(_: &Context<'_>, _: SaslHandshakeRequest) -> SaslHandshakeResponse {
    SaslHandshakeResponse { error_code: ErrorCode::ILLEGAL_SASL_STATE, mechanisms: Vec::new() }
}
