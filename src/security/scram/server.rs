//! The server's side of a SCRAM exchange.

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use subtle::ConstantTimeEq;

use super::{auth_message, hash, hmac, random_nonce, xor};
use crate::metadata::Credential;
use crate::protocol::Str;
use crate::settings::Mechanism;

/// A valid client-first message.
pub struct ClientFirst {
    pub user: Str,
    gs2_header: String,
    /// The message without its GS2 header.
    bare: String,
    client_nonce: String,
}

impl ClientFirst {
    /// Parses a client-first message. Returns `None` if it is malformed or asks for a feature that is not supported.
    pub fn parse(message: &[u8]) -> Option<Self> {
        let message = str::from_utf8(message).ok()?;
        let (channel_binding, rest) = message.split_once(',')?;
        let (authorization_id, bare) = rest.split_once(',')?;
        let gs2_header = &message[..message.len() - bare.len()];

        let mut fields = bare.split(',');
        let user = unescape_name(fields.next()?.strip_prefix("n=")?)?;
        let client_nonce = fields.next()?.strip_prefix("r=")?;
        if client_nonce.is_empty() {
            return None;
        }

        // With "n" the client has no channel binding, and with "y" it has but does not use it.
        if !matches!(channel_binding, "n" | "y") {
            return None;
        }
        // A client may not act as another user.
        if !authorization_id.is_empty() && unescape_name(authorization_id.strip_prefix("a=")?)? != user {
            return None;
        }
        // Extensions are ignored, except the one for delegation tokens, because a token's id is not a user name.
        for extension in fields {
            if !extension.contains('=') || extension.eq_ignore_ascii_case("tokenauth=true") {
                return None;
            }
        }

        Some(Self {
            user: user.into(),
            gs2_header: gs2_header.to_owned(),
            bare: bare.to_owned(),
            client_nonce: client_nonce.to_owned(),
        })
    }

    /// Answers this message with a challenge for a credential that has this salt and number of iterations.
    pub fn challenge(self, salt: &[u8], iterations: i32) -> ScramChallenge {
        self.challenge_with_nonce(&random_nonce(), salt, iterations)
    }

    fn challenge_with_nonce(self, server_nonce: &str, salt: &[u8], iterations: i32) -> ScramChallenge {
        let combined_nonce = format!("{}{server_nonce}", self.client_nonce);
        let server_first = format!("r={combined_nonce},s={},i={iterations}", BASE64.encode(salt));
        ScramChallenge { client_first: self, server_first, combined_nonce }
    }
}

/// The first two messages of an exchange, which the server needs to verify the third.
pub struct ScramChallenge {
    pub client_first: ClientFirst,
    pub server_first: String,
    combined_nonce: String,
}

impl ScramChallenge {
    /// Returns the server-final message if `client_final` proves that the client knows the password of `credential`.
    pub fn verify(&self, mechanism: Mechanism, credential: &Credential, client_final: &[u8]) -> Option<String> {
        let (without_proof, proof) = str::from_utf8(client_final).ok()?.rsplit_once(",p=")?;
        let proof = BASE64.decode(proof).ok()?;
        let mut fields = without_proof.split(',');
        let encoded_gs2_header = fields.next()?.strip_prefix("c=")?;
        let nonce = fields.next()?.strip_prefix("r=")?;

        // The proof is the client key XOR the client signature, and the stored key is the hash of the client key.
        let auth_message = auth_message(&self.client_first.bare, &self.server_first, without_proof);
        let client_signature = hmac(mechanism, &credential.stored_key, auth_message.as_bytes());
        let client_key = xor(&proof, &client_signature);
        let is_right_key = bool::from(hash(mechanism, &client_key).ct_eq(&credential.stored_key));
        if !is_right_key || proof.len() != client_signature.len() {
            return None;
        }
        if !self.is_expected_nonce(nonce) || encoded_gs2_header != BASE64.encode(&self.client_first.gs2_header) {
            return None;
        }

        let server_signature = hmac(mechanism, &credential.server_key, auth_message.as_bytes());
        Some(format!("v={}", BASE64.encode(server_signature)))
    }

    fn is_expected_nonce(&self, nonce: &str) -> bool {
        // librdkafka before 2.6.1 repeats its own nonce in front of the combined nonce.
        let without_repetition = nonce.strip_prefix(&self.client_first.client_nonce);
        nonce == self.combined_nonce || without_repetition == Some(&self.combined_nonce)
    }
}

/// Decodes a user name, in which `=2C` stands for a comma and `=3D` for an equals sign. Returns `None` if the name is
/// empty or has any other equals sign.
fn unescape_name(name: &str) -> Option<String> {
    let escape_count = name.matches("=2C").count() + name.matches("=3D").count();
    if name.is_empty() || name.matches('=').count() != escape_count {
        return None;
    }
    Some(name.replace("=2C", ",").replace("=3D", "="))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::security::scram::{DEFAULT_ITERATIONS, derive_credential};

    /// The values are those of the example in RFC 7677.
    #[test]
    fn only_the_right_proof_gets_the_servers_signature() {
        const SERVER_NONCE: &str = "%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
        let mechanism = Mechanism::ScramSha256;
        let salt = BASE64.decode("W22ZaJ0SNY7soEsUEjb6gQ==").unwrap();
        let client_first = ClientFirst::parse(b"n,,n=user,r=rOprNGfwEbeRWgbNEkqO").unwrap();
        let challenge = client_first.challenge_with_nonce(SERVER_NONCE, &salt, 4096);
        let client_final =
            format!("c=biws,r=rOprNGfwEbeRWgbNEkqO{SERVER_NONCE},p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=");

        let verify_against = |password| {
            let credential = derive_credential(mechanism, password, &salt, DEFAULT_ITERATIONS);
            challenge.verify(mechanism, &credential, client_final.as_bytes())
        };
        assert_eq!(verify_against("pencil").unwrap(), "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=");
        assert_eq!(verify_against("pen"), None);
    }

    #[test]
    fn a_first_message_may_have_extensions_and_escapes_but_no_other_identity() {
        let valid = ClientFirst::parse(b"n,a=a=2Cb=3D2C,n=a=2Cb=3D2C,r=x,trace=1").unwrap();
        assert_eq!(valid.user, "a,b=2C");

        let invalid =
            ["n,a=b,n=a,r=x", "p=tls-unique,,n=a,r=x", "n,,n=a=,r=x", "n,,n=a,r=", "n,,n=a,r=x,tokenauth=true"];
        for message in invalid {
            assert!(ClientFirst::parse(message.as_bytes()).is_none(), "{message}");
        }
    }
}
