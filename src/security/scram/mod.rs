//! SCRAM (RFC 5802), without channel binding. This file has the cryptography that the client and the server share.
//!
//! An exchange has four messages, and the code uses the RFC's names for them:
//!
//! ```text
//! client-first   n,,n=<user>,r=<client nonce>
//! server-first   r=<client nonce><server nonce>,s=<salt>,i=<iterations>
//! client-final   c=<GS2 header>,r=<both nonces>,p=<proof>
//! server-final   v=<server signature>
//! ```
//!
//! The `n,,` of the first message is the GS2 header, and the rest of that message is called *bare*.

mod client;
mod server;

use std::num::NonZeroU32;

pub use client::ScramClient;
use ring::{digest, hmac, pbkdf2};
pub(super) use server::{ClientFirst, ScramChallenge};
use subtle::ConstantTimeEq;

use crate::metadata::Credential;
use crate::protocol::Uuid;
use crate::settings::Mechanism;

/// The fewest iterations that Kafka accepts, which is also the number that its tools choose.
pub(super) const DEFAULT_ITERATIONS: NonZeroU32 = NonZeroU32::new(4096).unwrap();

fn hmac_algorithm(mechanism: Mechanism) -> hmac::Algorithm {
    match mechanism {
        Mechanism::ScramSha512 => hmac::HMAC_SHA512,
        _ => hmac::HMAC_SHA256,
    }
}

fn pbkdf2_algorithm(mechanism: Mechanism) -> pbkdf2::Algorithm {
    match mechanism {
        Mechanism::ScramSha512 => pbkdf2::PBKDF2_HMAC_SHA512,
        _ => pbkdf2::PBKDF2_HMAC_SHA256,
    }
}

/// Computes the RFC's `HMAC(key, message)`.
pub(super) fn hmac(mechanism: Mechanism, key: &[u8], message: &[u8]) -> Vec<u8> {
    let key = hmac::Key::new(hmac_algorithm(mechanism), key);
    hmac::sign(&key, message).as_ref().to_vec()
}

/// Computes the RFC's `H(message)`.
pub(super) fn hash(mechanism: Mechanism, message: &[u8]) -> Vec<u8> {
    digest::digest(hmac_algorithm(mechanism).digest_algorithm(), message).as_ref().to_vec()
}

/// Returns the bitwise XOR of two byte strings. The result is as long as the shorter one.
fn xor(left: &[u8], right: &[u8]) -> Vec<u8> {
    left.iter().zip(right).map(|(left, right)| left ^ right).collect()
}

/// Computes the RFC's `SaltedPassword`. This takes milliseconds, so it must not run on a worker thread.
fn salt_password(mechanism: Mechanism, password: &str, salt: &[u8], iterations: NonZeroU32) -> Vec<u8> {
    let output_bytes = hmac_algorithm(mechanism).digest_algorithm().output_len();
    let mut salted_password = vec![0; output_bytes];
    pbkdf2::derive(pbkdf2_algorithm(mechanism), iterations, salt, password.as_bytes(), &mut salted_password);
    salted_password
}

fn client_key(mechanism: Mechanism, salted_password: &[u8]) -> Vec<u8> {
    hmac(mechanism, salted_password, b"Client Key")
}

fn server_key(mechanism: Mechanism, salted_password: &[u8]) -> Vec<u8> {
    hmac(mechanism, salted_password, b"Server Key")
}

/// Returns the RFC's `AuthMessage`, which is the text that both sides sign.
fn auth_message(client_first_bare: &str, server_first: &str, client_final_without_proof: &str) -> String {
    format!("{client_first_bare},{server_first},{client_final_without_proof}")
}

fn random_nonce() -> String {
    Uuid::new_v4().simple().to_string()
}

/// Returns the credential that a server keeps for a password that is already salted.
pub(super) fn credential_from_salted_password(
    mechanism: Mechanism,
    salted_password: &[u8],
    salt: &[u8],
    iterations: i32,
) -> Credential {
    Credential {
        iterations,
        salt: salt.to_vec().into(),
        stored_key: hash(mechanism, &client_key(mechanism, salted_password)).into(),
        server_key: server_key(mechanism, salted_password).into(),
    }
}

/// Returns the credential that a server keeps for `password`. This takes milliseconds.
pub(super) fn derive_credential(
    mechanism: Mechanism,
    password: &str,
    salt: &[u8],
    iterations: NonZeroU32,
) -> Credential {
    let salted_password = salt_password(mechanism, password, salt, iterations);
    credential_from_salted_password(mechanism, &salted_password, salt, iterations.get() as i32)
}

/// Returns whether `credential` was derived from `password`. This takes milliseconds.
pub(super) fn verify_password(mechanism: Mechanism, credential: &Credential, password: &str) -> bool {
    let Some(iterations) = NonZeroU32::new(credential.iterations as u32) else {
        return false;
    };
    let derived = derive_credential(mechanism, password, &credential.salt, iterations);
    derived.stored_key.ct_eq(&credential.stored_key).into()
}
