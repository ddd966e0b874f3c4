//! The users that the settings name, with their passwords.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, LazyLock, OnceLock};

use subtle::ConstantTimeEq;

use super::scram;
use crate::disk::Disk;
use crate::metadata::Credential;
use crate::protocol::Uuid;
use crate::settings::{Mechanism, Password, User};

pub(super) struct Account {
    name: String,
    password: String,
    /// For each SCRAM mechanism, from the first login on.
    derived: [OnceLock<Credential>; 2],
}

#[derive(Default)]
pub struct Users(HashMap<String, Arc<Account>>);

/// The same for a name at every login, whether or not there is such a user, and like those that Kafka's tools make.
pub(super) fn salt_of(name: &str, mechanism: Mechanism) -> Vec<u8> {
    static KEY: LazyLock<Uuid> = LazyLock::new(Uuid::new_v4);
    let letter = |byte: &u8| b"0123456789abcdefghijklmnopqrstuvwxyz"[usize::from(byte % 36)];
    scram::sign(mechanism, KEY.as_bytes(), name.as_bytes()).iter().take(25).map(letter).collect()
}

impl Users {
    /// Reads the password files. Blocks.
    pub fn load(users: &[User]) -> io::Result<Self> {
        let account = |User { name, password }: &User| {
            let password = match password {
                Password::Given(secret) => secret.0.clone(),
                Password::File(path) => {
                    let bytes = Disk::default().read(path)?;
                    Disk::default().warn_if_public(path);
                    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
                    let line = text.trim_end_matches(['\r', '\n']);
                    if is_malformed || line.is_empty() || line.contains(['\n', '\0']) {
                        let problem =
                            format!("{} must have one line of text, the password of {name:?}", path.display());
                        return Err(io::Error::other(problem));
                    }
                    line.into()
                }
            };
            Ok((name.clone(), Arc::new(Account { name: name.clone(), password, derived: Default::default() })))
        };
        users.iter().map(account).collect::<io::Result<_>>().map(Self)
    }

    pub(super) fn get(&self, name: &str) -> Option<&Arc<Account>> {
        self.0.get(name)
    }

    /// Takes the same time for a wrong password, one of another length, and an unknown user.
    pub(super) fn has(&self, name: &str, password: &str) -> bool {
        let (account, hash) = (self.get(name), |text: &str| scram::hash(Mechanism::ScramSha256, text.as_bytes()));
        let is_same = hash(account.map_or("", |account| &account.password)).ct_eq(&hash(password));
        bool::from(is_same) & account.is_some()
    }
}

impl Account {
    /// `None` if that takes a key derivation, and `may_derive` is false.
    pub fn credential(&self, mechanism: Mechanism, may_derive: bool) -> Option<&Credential> {
        let slot = &self.derived[usize::from(mechanism == Mechanism::ScramSha512)];
        let derive = || scram::derive(mechanism, &self.password, &salt_of(&self.name, mechanism), scram::ITERATIONS);
        if may_derive { Some(slot.get_or_init(derive)) } else { slot.get() }
    }
}
