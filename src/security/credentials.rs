//! The SCRAM credentials that clients create with AlterUserScramCredentials.
//!
//! The broker keeps only the stored key and the server key of RFC 5802, which are not enough to log in.

use std::collections::BTreeMap;

use bytes::Bytes;
use parking_lot::RwLock;

use super::{MAX_NAME_BYTES, SecurityError, check_room, fail_accepted_changes, scram};
use crate::metadata::{Credential, CredentialChanges, MetadataDelta, MetadataLog};
use crate::protocol::{Str, owned};
use crate::settings::Mechanism;

const SHA_256_CODE: i8 = Mechanism::ScramSha256 as i8;
const SHA_512_CODE: i8 = Mechanism::ScramSha512 as i8;
/// Kafka has the same bounds on the number of iterations.
const MIN_ITERATIONS: i32 = 4096;
const MAX_ITERATIONS: i32 = 16_384;
const MAX_SALT_BYTES: usize = 1024;

/// A client's request to set or to delete one credential.
pub struct CredentialUpdate {
    pub user: Str,
    /// Kafka's code for the mechanism, which has not been validated.
    pub mechanism: i8,
    /// If this is `None`, the credential is deleted.
    pub secret: Option<SaltedPassword>,
}

/// A password that the client has salted, so that the broker never sees the password itself.
pub struct SaltedPassword {
    pub iterations: i32,
    pub salt: Bytes,
    pub salted_password: Bytes,
}

/// All stored SCRAM credentials.
pub struct Credentials {
    metadata: MetadataLog,
    /// The key is the user name and the code of the mechanism.
    stored: RwLock<BTreeMap<(Str, i8), Credential>>,
}

impl Credentials {
    /// Starts with the credentials that were loaded from `metadata`.
    pub fn new(metadata: MetadataLog, stored: BTreeMap<(Str, i8), Credential>) -> Self {
        metadata.caps.scram_credentials.set_used(stored.len());
        Self { metadata, stored: RwLock::new(stored) }
    }

    /// Returns the users that have a credential, in order and each once.
    pub fn users(&self) -> Vec<Str> {
        let mut users: Vec<_> = self.stored.read().keys().map(|(user, _)| user.clone()).collect();
        users.dedup();
        users
    }

    /// Returns all credentials, by user and mechanism.
    pub fn all(&self) -> BTreeMap<(Str, i8), Credential> {
        self.stored.read().clone()
    }

    pub(super) fn get(&self, user: &Str, mechanism: Mechanism) -> Option<Credential> {
        self.stored.read().get(&(user.clone(), mechanism as i8)).cloned()
    }

    /// Returns the mechanism code and the number of iterations of each credential of `user`.
    pub fn describe(&self, user: &Str) -> Vec<(i8, i32)> {
        let stored = self.stored.read();
        let of_user = stored.range((user.clone(), i8::MIN)..=(user.clone(), i8::MAX));
        of_user.map(|((_, mechanism), credential)| (*mechanism, credential.iterations)).collect()
    }

    /// Applies the valid `updates`, and returns a result for each update. No user may appear twice.
    ///
    /// This blocks on the disk. Only one caller at a time may be in this function.
    pub fn alter(&self, updates: &[CredentialUpdate]) -> Vec<Result<(), SecurityError>> {
        let mut new_entries = 0;
        let mut delta = MetadataDelta::default();
        let mut results = Vec::with_capacity(updates.len());
        for update in updates {
            match self.validate_update(update, &mut new_entries) {
                Ok(credential) => {
                    delta.credentials.insert((owned(&update.user), update.mechanism), credential);
                    results.push(Ok(()));
                }
                Err(error) => results.push(Err(error)),
            }
        }

        match self.metadata.commit(delta.records_without_topics()) {
            Ok(()) => self.apply(delta.credentials),
            Err(error) => fail_accepted_changes(&mut results, error),
        }
        results
    }

    /// Checks `update` against the stored credentials, and returns the credential to store, or `None` for a deletion.
    /// A new credential is counted in `new_entries`.
    fn validate_update(
        &self,
        update: &CredentialUpdate,
        new_entries: &mut usize,
    ) -> Result<Option<Credential>, SecurityError> {
        let credential = update.to_credential()?;

        let exists = self.stored.read().contains_key(&(update.user.clone(), update.mechanism));
        if !exists {
            if credential.is_none() {
                return Err(SecurityError::NoCredential);
            }
            check_room(&self.metadata.caps.scram_credentials, *new_entries, "a new SCRAM credential")?;
            *new_entries += 1;
        }
        Ok(credential)
    }

    /// Makes changes that are durable visible to logins.
    pub fn apply(&self, changes: CredentialChanges) {
        let mut stored = self.stored.write();
        for (key, credential) in changes {
            if let Some(credential) = credential {
                stored.insert(key, credential);
            } else {
                stored.remove(&key);
            }
        }
        self.metadata.caps.scram_credentials.set_used(stored.len());
    }
}

impl CredentialUpdate {
    /// Validates the fields, and returns the credential to store, or `None` for a deletion.
    fn to_credential(&self) -> Result<Option<Credential>, SecurityError> {
        if self.user.is_empty() {
            return Err(SecurityError::UnacceptableCredential("Username must not be empty"));
        }
        if self.user.len() > MAX_NAME_BYTES {
            return Err(SecurityError::UnacceptableCredential("Username is too long"));
        }
        let mechanism = match self.mechanism {
            SHA_256_CODE => Mechanism::ScramSha256,
            SHA_512_CODE => Mechanism::ScramSha512,
            _ => return Err(SecurityError::UnknownMechanism),
        };

        let Some(SaltedPassword { iterations, salt, salted_password }) = &self.secret else {
            return Ok(None);
        };
        if *iterations < MIN_ITERATIONS {
            return Err(SecurityError::UnacceptableCredential("Too few iterations"));
        }
        if *iterations > MAX_ITERATIONS {
            return Err(SecurityError::UnacceptableCredential("Too many iterations"));
        }
        if salt.len() > MAX_SALT_BYTES {
            return Err(SecurityError::UnacceptableCredential("Salt is too long"));
        }
        Ok(Some(scram::credential_from_salted_password(mechanism, salted_password, salt, *iterations)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_keys_are_those_of_rfc_5802() {
        let secret = SaltedPassword { iterations: 4096, salt: "salt".into(), salted_password: "salted".into() };
        let update = CredentialUpdate { user: "user".into(), mechanism: SHA_256_CODE, secret: Some(secret) };
        let credential = update.to_credential().unwrap().unwrap();

        // The expected keys were computed with Python's hmac and hashlib.
        assert_eq!(
            hex::encode(credential.stored_key),
            "a4324f74d5b895be92062738ff8c57185f6bce711d2135ede0bb017b918e2b8a"
        );
        assert_eq!(
            hex::encode(credential.server_key),
            "fee09732de6d5652037b9271b281578b2e1e71fed665e97356c3125b6499cf5a"
        );
    }
}
