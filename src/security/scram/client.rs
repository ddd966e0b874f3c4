//! The client's side of a SCRAM exchange, with which a mirror logs in to its source.

use std::num::NonZeroU32;

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;

use super::{DEFAULT_ITERATIONS, auth_message, client_key, hash, hmac, random_nonce, salt_password, server_key, xor};
use crate::settings::Mechanism;

/// This header says that the client uses no channel binding and acts as no other user.
const GS2_HEADER: &str = "n,,";
/// The most iterations that the client performs. This is far more than any broker asks for.
const MAX_ITERATIONS: NonZeroU32 = NonZeroU32::new(1 << 20).unwrap();

/// The client's state in one exchange.
pub struct ScramClient {
    client_first_bare: String,
    client_nonce: String,
}

/// The last two messages of an exchange.
pub struct FinalMessages {
    /// The message that the client sends.
    pub client_final: String,
    /// The answer of a server that also knows the password.
    pub expected_server_final: String,
}

impl ScramClient {
    /// Starts an exchange for `user`.
    pub fn new(user: &str) -> Self {
        let escaped_user = user.replace('=', "=3D").replace(',', "=2C");
        let client_nonce = random_nonce();
        Self { client_first_bare: format!("n={escaped_user},r={client_nonce}"), client_nonce }
    }

    /// Returns the message that opens the exchange.
    pub fn client_first(&self) -> String {
        format!("{GS2_HEADER}{}", self.client_first_bare)
    }

    /// Answers the server's challenge, or returns `None` if the challenge is not valid. This takes milliseconds.
    pub fn answer(&self, mechanism: Mechanism, password: &str, server_first: &[u8]) -> Option<FinalMessages> {
        let server_first = str::from_utf8(server_first).ok()?;
        let field = |prefix| server_first.split(',').find_map(|field| field.strip_prefix(prefix));
        let combined_nonce = field("r=")?;
        let salt = BASE64.decode(field("s=")?).ok()?;
        let iterations: NonZeroU32 = field("i=")?.parse().ok()?;
        if !combined_nonce.starts_with(&self.client_nonce) {
            return None;
        }
        if !(DEFAULT_ITERATIONS..=MAX_ITERATIONS).contains(&iterations) {
            return None;
        }

        let salted_password = salt_password(mechanism, password, &salt, iterations);
        let client_key = client_key(mechanism, &salted_password);
        let stored_key = hash(mechanism, &client_key);
        let server_key = server_key(mechanism, &salted_password);

        let without_proof = format!("c={},r={combined_nonce}", BASE64.encode(GS2_HEADER));
        let auth_message = auth_message(&self.client_first_bare, server_first, &without_proof);
        let client_signature = hmac(mechanism, &stored_key, auth_message.as_bytes());
        let server_signature = hmac(mechanism, &server_key, auth_message.as_bytes());
        let proof = xor(&client_key, &client_signature);

        Some(FinalMessages {
            client_final: format!("{without_proof},p={}", BASE64.encode(proof)),
            expected_server_final: format!("v={}", BASE64.encode(server_signature)),
        })
    }
}
