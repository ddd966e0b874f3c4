//! The users that the settings name, with their passwords.

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::sync::{Arc, LazyLock, OnceLock};

use subtle::ConstantTimeEq;

use super::scram;
use crate::blocking::Blocking;
use crate::disk::Disk;
use crate::metadata::Credential;
use crate::protocol::Uuid;
use crate::settings::{Mechanism, Password, User};

/// A generated salt has the same alphabet and length as the salts that Kafka's tools make.
const SALT_ALPHABET: &[u8] = b"0123456789abcdefghijklmnopqrstuvwxyz";
const SALT_BYTES: usize = 25;

/// One user from the settings. Each SCRAM credential is derived from the password at the first login that needs it.
pub(super) struct Account {
    name: String,
    password: String,
    scram_sha_256: OnceLock<Credential>,
    scram_sha_512: OnceLock<Credential>,
}

impl Account {
    fn load(user: &User) -> io::Result<Self> {
        let password = read_password(user)?;
        Ok(Self { name: user.name.clone(), password, scram_sha_256: OnceLock::new(), scram_sha_512: OnceLock::new() })
    }

    /// Returns the user's SCRAM credential. Returns `None` if it has yet to be derived and blocking is forbidden.
    pub fn credential(&self, mechanism: Mechanism, blocking: Blocking) -> Option<&Credential> {
        let cached = match mechanism {
            Mechanism::ScramSha512 => &self.scram_sha_512,
            _ => &self.scram_sha_256,
        };
        if blocking == Blocking::Forbidden {
            return cached.get();
        }
        Some(cached.get_or_init(|| {
            let salt = generated_salt(&self.name, mechanism);
            scram::derive_credential(mechanism, &self.password, &salt, scram::DEFAULT_ITERATIONS)
        }))
    }
}

/// A set of users from the settings.
#[derive(Default)]
pub struct Users {
    by_name: HashMap<String, Arc<Account>>,
}

impl Users {
    /// Loads `users`, and reads their password files. This blocks on the disk.
    pub fn load(users: &[User]) -> io::Result<Self> {
        let mut by_name = HashMap::new();
        for user in users {
            by_name.insert(user.name.clone(), Arc::new(Account::load(user)?));
        }
        Ok(Self { by_name })
    }

    pub(super) fn get(&self, name: &str) -> Option<&Arc<Account>> {
        self.by_name.get(name)
    }

    /// Returns whether there is a user with this name and password.
    ///
    /// The check takes the same time for a wrong password, a password of another length, and an unknown user.
    pub(super) fn verify_password(&self, name: &str, password: &str) -> bool {
        let account = self.get(name);
        let expected_password = account.map_or("", |account| &account.password);

        // The hashes are compared rather than the passwords, because hashes have equal lengths.
        let expected_hash = scram::hash(Mechanism::ScramSha256, expected_password.as_bytes());
        let given_hash = scram::hash(Mechanism::ScramSha256, password.as_bytes());
        let is_same_password = bool::from(expected_hash.ct_eq(&given_hash));
        is_same_password & account.is_some()
    }
}

/// Returns the salt for a user who has no stored SCRAM credential.
///
/// A name gets the same salt at every login, whether or not the user exists, so the salt does not reveal who exists.
pub(super) fn generated_salt(name: &str, mechanism: Mechanism) -> Vec<u8> {
    static PROCESS_KEY: LazyLock<Uuid> = LazyLock::new(Uuid::new_v4);

    let random_bytes = scram::hmac(mechanism, PROCESS_KEY.as_bytes(), name.as_bytes());
    let to_character = |byte: &u8| SALT_ALPHABET[usize::from(*byte) % SALT_ALPHABET.len()];
    random_bytes.iter().take(SALT_BYTES).map(to_character).collect()
}

/// Returns the user's password. This blocks on the disk if the password is in a file.
pub fn read_password(user: &User) -> io::Result<String> {
    match &user.password {
        Password::Inline(secret) => Ok(secret.0.clone()),
        Password::File(path) => read_password_file(path, &user.name),
    }
}

/// Reads the password of `user_name` from a file that must have one line of text.
fn read_password_file(path: &Path, user_name: &str) -> io::Result<String> {
    let disk = Disk::default();
    let bytes = disk.read(path)?;
    disk.warn_if_public(path);

    let (text, _encoding, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    let line = text.trim_end_matches(['\r', '\n']);
    if is_malformed || line.is_empty() || line.contains(['\n', '\0']) {
        let message = format!("{} must have one line of text, the password of {user_name:?}", path.display());
        return Err(io::Error::other(message));
    }
    Ok(line.to_owned())
}
