//! SaslAuthenticate, as Kafka answers it on a listener without SASL.

use super::Context;
use crate::protocol::ErrorCode;
use crate::protocol::messages::sasl_authenticate::*;

pub(super) async fn handle(_: &Context<'_>, _: SaslAuthenticateRequest) -> SaslAuthenticateResponse {
    let error_message = Some("This listener does not use SASL.".into());
    SaslAuthenticateResponse { error_code: ErrorCode::ILLEGAL_SASL_STATE, error_message, ..Default::default() }
}
