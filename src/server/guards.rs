//! Each listener's certificates and users, as they were last read from their files.

use std::collections::HashMap;
use std::sync::Arc;

use arc_swap::ArcSwap;

use super::tls::Tls;
use crate::security::keys::TlsError;
use crate::security::{Realm, Users};
use crate::settings::{Protection, SecuritySettings};

#[derive(Debug, thiserror::Error)]
pub enum GuardError {
    #[error("the listener {0} cannot use TLS: {1}")]
    Tls(String, TlsError),
    #[error(transparent)]
    Password(#[from] std::io::Error),
}

#[derive(Clone, Default)]
pub struct ListenerSecurity {
    pub tls: Option<Arc<ArcSwap<Tls>>>,
    pub realm: Option<Arc<ArcSwap<Realm>>>,
}

/// By the listeners' names.
pub struct Guards(HashMap<String, ListenerSecurity>);

impl Guards {
    /// Blocks.
    pub fn load(settings: &SecuritySettings) -> Result<Self, GuardError> {
        let users = Arc::new(Users::load(&settings.users)?);
        let guard = |(name, Protection { tls, sasl }): (&String, &Protection)| {
            let tls = tls.as_ref().map(Tls::load).transpose().map_err(|error| GuardError::Tls(name.clone(), error))?;
            let plain_users = Users::load(sasl.as_ref().map_or(&[], |sasl| &sasl.plain_users))?;
            let realm = sasl.clone().map(|settings| Realm { settings, users: users.clone(), plain_users });
            let (tls, realm) = (tls.map(ArcSwap::from_pointee), realm.map(ArcSwap::from_pointee));
            Ok((name.clone(), ListenerSecurity { tls: tls.map(Arc::new), realm: realm.map(Arc::new) }))
        };
        settings.listeners.iter().map(guard).collect::<Result<_, _>>().map(Self)
    }

    /// Reads all files again, for the handshakes and logins to come. If one fails, nothing changes. Blocks.
    pub fn reload(&self, settings: &SecuritySettings) -> Result<(), GuardError> {
        for (name, new) in Self::load(settings)?.0 {
            let old = self.of(&name);
            old.tls.zip(new.tls).inspect(|(old, new)| old.store(new.load_full()));
            old.realm.zip(new.realm).inspect(|(old, new)| old.store(new.load_full()));
        }
        Ok(())
    }

    pub fn of(&self, listener: &str) -> ListenerSecurity {
        self.0[listener].clone()
    }
}
