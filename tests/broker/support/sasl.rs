//! The client's side of SASL.

use std::io::{Read, Write};

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest};
use ring::{digest, hmac, pbkdf2};

use super::{Client, NONE, text};

// These are the mechanism ids in AlterUserScramCredentials.
pub const SCRAM_SHA_256: i8 = 1;
pub const SCRAM_SHA_512: i8 = 2;

const CLIENT_NONCE: &str = "fyko+d2l";

/// The messages of a SCRAM-SHA-256 client, named as in RFC 5802.
pub struct ScramClient<'a> {
    pub user: &'a str,
    pub password: &'a str,
    /// Text to append to the client-first message, with its leading comma.
    pub extensions: &'a str,
    /// Returns the nonce of the client-final message, given the client's nonce and the server's combined nonce.
    pub final_nonce: fn(&str, &str) -> String,
}

/// The last round of a SCRAM exchange.
pub struct ScramFinalMessages {
    pub client_final: Vec<u8>,
    /// The answer that a server which knows the password must give.
    pub server_final: Vec<u8>,
}

/// What the server sent during a SCRAM login.
pub struct ScramLogin {
    /// The challenge, which holds the nonce, the salt and the iteration count.
    pub server_first: String,
    /// The response to the client-final message.
    pub response: SaslAuthenticateResponse,
}

impl<'a> ScramClient<'a> {
    /// Returns a client that follows the RFC and sends no extensions.
    pub fn new(user: &'a str, password: &'a str) -> Self {
        Self { user, password, extensions: "", final_nonce: |_, combined| combined.into() }
    }

    fn client_first_bare(&self) -> String {
        format!("n={},r={CLIENT_NONCE}{}", self.user, self.extensions)
    }

    /// Returns the message that opens the exchange.
    pub fn client_first(&self) -> Vec<u8> {
        format!("n,,{}", self.client_first_bare()).into()
    }

    /// Computes the client's answer to the server's challenge, and the reply that the server then owes.
    pub fn final_messages(&self, server_first: &[u8]) -> ScramFinalMessages {
        // The challenge has the form `r=NONCE,s=SALT,i=ITERATIONS`.
        let server_first = str::from_utf8(server_first).unwrap();
        let attributes: Vec<_> = server_first.split(',').map(|attribute| &attribute[2..]).collect();
        let [combined_nonce, salt, iterations] = attributes.try_into().unwrap();

        let salt = BASE64.decode(salt).unwrap();
        let iterations = iterations.parse().unwrap();
        let mut salted_password = [0; 32];
        pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, iterations, &salt, self.password.as_ref(), &mut salted_password);

        let without_proof = format!("c=biws,r={}", (self.final_nonce)(CLIENT_NONCE, combined_nonce));
        let auth_message = format!("{},{server_first},{without_proof}", self.client_first_bare());

        let client_key = hmac_sha256(&salted_password, "Client Key");
        let stored_key = digest::digest(&digest::SHA256, &client_key);
        let client_signature = hmac_sha256(stored_key.as_ref(), &auth_message);
        let proof: Vec<_> = client_key.iter().zip(&client_signature).map(|(key, signature)| key ^ signature).collect();

        let server_key = hmac_sha256(&salted_password, "Server Key");
        let server_signature = hmac_sha256(&server_key, &auth_message);
        ScramFinalMessages {
            client_final: format!("{without_proof},p={}", BASE64.encode(proof)).into(),
            server_final: format!("v={}", BASE64.encode(server_signature)).into(),
        }
    }
}

fn hmac_sha256(key: &[u8], message: &str) -> Vec<u8> {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), message.as_ref()).as_ref().to_vec()
}

impl<S: Read + Write> Client<S> {
    /// Sends SaslHandshake, and returns the error code.
    pub fn sasl_handshake(&mut self, version: i16, mechanism: &str) -> i16 {
        self.call(version, &SaslHandshakeRequest::default().with_mechanism(text(mechanism))).error_code
    }

    fn sasl_authenticate(&mut self, token: Vec<u8>) -> SaslAuthenticateResponse {
        self.call(2, &SaslAuthenticateRequest::default().with_auth_bytes(token.into()))
    }

    /// Logs in with the PLAIN mechanism, and returns the response whether or not the login succeeds.
    pub fn log_in(&mut self, user: &str, password: &str) -> SaslAuthenticateResponse {
        assert_eq!(self.sasl_handshake(1, "PLAIN"), NONE);
        self.sasl_authenticate(format!("\0{user}\0{password}").into())
    }

    /// Logs in with SCRAM-SHA-256. If the server accepts the login, its signature must be right.
    pub fn log_in_with_scram(&mut self, scram: &ScramClient<'_>) -> ScramLogin {
        assert_eq!(self.sasl_handshake(1, "SCRAM-SHA-256"), NONE);
        let server_first = self.sasl_authenticate(scram.client_first()).auth_bytes;
        let messages = scram.final_messages(&server_first);
        let response = self.sasl_authenticate(messages.client_final);
        if response.error_code == NONE {
            assert_eq!(response.auth_bytes, messages.server_final);
        }
        ScramLogin { server_first: String::from_utf8(server_first.into()).unwrap(), response }
    }
}
