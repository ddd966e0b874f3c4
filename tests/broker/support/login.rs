//! The client's side of SASL.

use std::io::{Read, Write};

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest};
use ring::{digest, hmac, pbkdf2};

use super::{Client, text};

/// A SCRAM-SHA-256 login.
pub struct Scram<'a> {
    pub user: &'a str,
    pub password: &'a str,
    pub extensions: &'a str,
    /// What is sent as the nonce, given the client's and the whole.
    pub nonce: fn(&str, &str) -> String,
}

impl<'a> Scram<'a> {
    const NONCE: &'static str = "fyko+d2l";

    pub fn new(user: &'a str, password: &'a str) -> Self {
        Self { user, password, extensions: "", nonce: |_, whole| whole.into() }
    }

    fn bare(&self) -> String {
        format!("n={},r={}{}", self.user, Self::NONCE, self.extensions)
    }

    pub fn first(&self) -> Vec<u8> {
        format!("n,,{}", self.bare()).into()
    }

    /// The client's last message, and the one that the server has to answer with.
    pub fn last(&self, challenge: &[u8]) -> (Vec<u8>, Vec<u8>) {
        let challenge = str::from_utf8(challenge).unwrap();
        let [nonce, salt, iterations] = Vec::from_iter(challenge.split(',').map(|it| &it[2..])).try_into().unwrap();
        let (salt, mut salted) = (BASE64.decode(salt).unwrap(), [0; 32]);
        pbkdf2::derive(
            pbkdf2::PBKDF2_HMAC_SHA256,
            iterations.parse().unwrap(),
            &salt,
            self.password.as_ref(),
            &mut salted,
        );
        let sign = |key: &[u8], text: &str| hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), text.as_ref());
        let answer = format!("c=biws,r={}", (self.nonce)(Self::NONCE, nonce));
        let (transcript, key) = (format!("{},{challenge},{answer}", self.bare()), sign(&salted, "Client Key"));
        let signature = sign(digest::digest(&digest::SHA256, key.as_ref()).as_ref(), &transcript);
        let proof = Vec::from_iter(key.as_ref().iter().zip(signature.as_ref()).map(|(a, b)| a ^ b));
        let verifier = sign(sign(&salted, "Server Key").as_ref(), &transcript);
        (format!("{answer},p={}", BASE64.encode(proof)).into(), format!("v={}", BASE64.encode(verifier)).into())
    }
}

impl<S: Read + Write> Client<S> {
    /// Gives the error code.
    pub fn handshake(&mut self, version: i16, mechanism: &str) -> i16 {
        self.call(version, &SaslHandshakeRequest::default().with_mechanism(text(mechanism))).error_code
    }

    pub fn authenticate(&mut self, token: Vec<u8>) -> SaslAuthenticateResponse {
        self.call(2, &SaslAuthenticateRequest::default().with_auth_bytes(token.into()))
    }

    pub fn log_in(&mut self, user: &str, password: &str) -> SaslAuthenticateResponse {
        assert_eq!(self.handshake(1, "PLAIN"), 0);
        self.authenticate(format!("\0{user}\0{password}").into())
    }

    /// Gives the server's challenge too.
    pub fn log_in_by_scram(&mut self, scram: &Scram<'_>) -> (String, SaslAuthenticateResponse) {
        assert_eq!(self.handshake(1, "SCRAM-SHA-256"), 0);
        let challenge = self.authenticate(scram.first()).auth_bytes;
        let (last, verifier) = scram.last(&challenge);
        let response = self.authenticate(last);
        assert!(response.error_code != 0 || response.auth_bytes == verifier);
        (String::from_utf8(challenge.into()).unwrap(), response)
    }
}
