//! SCRAM credentials. What is kept is the two keys of RFC 5802, with which nobody can log in.

use std::collections::BTreeMap;

use bytes::Bytes;
use parking_lot::RwLock;

use super::{MAX_ENTRIES, MAX_NAME_BYTES, SecurityError, scram};
use crate::metadata::{Credential, MetadataLog, MetadataRecord};
use crate::protocol::{Str, owned};
use crate::settings::Mechanism;

const SHA_256: i8 = Mechanism::ScramSha256 as i8;
const SHA_512: i8 = Mechanism::ScramSha512 as i8;
/// Kafka's bounds.
const MIN_ITERATIONS: i32 = 4096;
const MAX_ITERATIONS: i32 = 16_384;
const MAX_SALT_BYTES: usize = 1024;

pub struct CredentialUpdate {
    pub user: Str,
    pub mechanism: i8,
    /// `None` removes the credential.
    pub secret: Option<SaltedPassword>,
}

pub struct SaltedPassword {
    pub iterations: i32,
    pub salt: Bytes,
    pub salted_password: Bytes,
}

pub struct Credentials {
    metadata: MetadataLog,
    all: RwLock<BTreeMap<(Str, i8), Credential>>,
}

impl Credentials {
    pub fn new(metadata: MetadataLog, all: BTreeMap<(Str, i8), Credential>) -> Self {
        Self { metadata, all: RwLock::new(all) }
    }

    pub fn users(&self) -> Vec<Str> {
        let mut users: Vec<_> = self.all.read().keys().map(|(user, _)| user.clone()).collect();
        users.dedup();
        users
    }

    pub(super) fn get(&self, user: &Str, mechanism: Mechanism) -> Option<Credential> {
        self.all.read().get(&(user.clone(), mechanism as i8)).cloned()
    }

    /// A user's mechanisms, each with its iterations.
    pub fn describe(&self, user: &Str) -> Vec<(i8, i32)> {
        let all = self.all.read();
        let found = all.range((user.clone(), i8::MIN)..=(user.clone(), i8::MAX));
        found.map(|((_, mechanism), credential)| (*mechanism, credential.iterations)).collect()
    }

    /// Each user is named once. Blocks, and only one caller may be in here.
    pub fn alter(&self, updates: &[CredentialUpdate]) -> Vec<Result<(), SecurityError>> {
        let mut room = MAX_ENTRIES.saturating_sub(self.all.read().len());
        let mut changes = Vec::new();
        let mut plan = |update: &CredentialUpdate| {
            let credential = update.credential()?;
            let key = (owned(&update.user), update.mechanism);
            match (self.all.read().contains_key(&key), &credential) {
                (false, None) => return Err(SecurityError::NoCredential),
                (false, Some(_)) => room = room.checked_sub(1).ok_or(SecurityError::Full("SCRAM credentials"))?,
                (true, _) => {}
            }
            changes.push((key, credential));
            Ok(())
        };
        let outcomes = updates.iter().map(&mut plan).collect();
        let change = |((user, mechanism), credential)| MetadataRecord::Credential(user, mechanism, credential);
        let stored = self.metadata.commit(changes.iter().cloned().map(change));
        if stored.is_ok() {
            let mut all = self.all.write();
            for (key, credential) in changes {
                match credential {
                    Some(credential) => all.insert(key, credential),
                    None => all.remove(&key),
                };
            }
        }
        SecurityError::unless_stored(outcomes, stored)
    }
}

impl CredentialUpdate {
    fn credential(&self) -> Result<Option<Credential>, SecurityError> {
        let unacceptable = |why| Err(SecurityError::UnacceptableCredential(why));
        match (self.user.len(), self.mechanism) {
            (0, _) => return unacceptable("Username must not be empty"),
            (length, _) if length > MAX_NAME_BYTES => return unacceptable("Username is too long"),
            (_, SHA_256 | SHA_512) => {}
            _ => return Err(SecurityError::UnknownMechanism),
        }
        let Some(SaltedPassword { iterations, salt, salted_password }) = &self.secret else { return Ok(None) };
        match *iterations {
            ..MIN_ITERATIONS => return unacceptable("Too few iterations"),
            MIN_ITERATIONS..=MAX_ITERATIONS if salt.len() > MAX_SALT_BYTES => return unacceptable("Salt is too long"),
            MIN_ITERATIONS..=MAX_ITERATIONS => {}
            _ => return unacceptable("Too many iterations"),
        }
        let mechanism = if self.mechanism == SHA_256 { Mechanism::ScramSha256 } else { Mechanism::ScramSha512 };
        Ok(Some(scram::credential(mechanism, salted_password, salt, *iterations)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_keys_are_those_of_rfc_5802() {
        let secret = SaltedPassword { iterations: 4096, salt: "salt".into(), salted_password: "salted".into() };
        let update = CredentialUpdate { user: "user".into(), mechanism: SHA_256, secret: Some(secret) };
        let credential = update.credential().unwrap().unwrap();
        // From Python's hmac and hashlib.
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
