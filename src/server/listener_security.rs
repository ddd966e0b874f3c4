//! Each listener's certificates and users, as they were last read from their files.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use arc_swap::ArcSwap;

use super::tls::TlsServer;
use crate::security::keys::TlsError;
use crate::security::{Realm, Users};
use crate::settings::{ListenerSecuritySettings, SecuritySettings};

/// Why the key stores or the password files could not be loaded.
#[derive(Debug, thiserror::Error)]
pub enum ListenerSecurityError {
    #[error("the listener {listener} cannot use TLS: {error}")]
    Tls { listener: String, error: TlsError },
    #[error(transparent)]
    PasswordFile(#[from] io::Error),
}

/// The TLS configuration and the users of one listener. Every clone sees the result of a reload.
#[derive(Clone, Default)]
pub struct ListenerSecurity {
    /// This is `None` on a listener without TLS.
    pub tls: Option<Arc<ArcSwap<TlsServer>>>,
    /// This is `None` on a listener without SASL.
    pub realm: Option<Arc<ArcSwap<Realm>>>,
}

impl ListenerSecurity {
    /// Reads the files of one listener. `users` are the users that all listeners share.
    fn load(
        listener: &str,
        settings: &ListenerSecuritySettings,
        users: &Arc<Users>,
    ) -> Result<Self, ListenerSecurityError> {
        let mut security = Self::default();
        if let Some(tls_settings) = &settings.tls {
            let tls = TlsServer::load(tls_settings)
                .map_err(|error| ListenerSecurityError::Tls { listener: listener.to_owned(), error })?;
            security.tls = Some(Arc::new(ArcSwap::from_pointee(tls)));
        }
        if let Some(sasl_settings) = &settings.sasl {
            let plain_users = Users::load(&sasl_settings.plain_users)?;
            let realm = Realm { settings: sasl_settings.clone(), users: users.clone(), plain_users };
            security.realm = Some(Arc::new(ArcSwap::from_pointee(realm)));
        }
        Ok(security)
    }

    /// Makes this value and all its clones use the certificates and users of `reloaded`.
    fn replace_with(&self, reloaded: &Self) {
        if let Some(tls) = &self.tls
            && let Some(reloaded_tls) = &reloaded.tls
        {
            tls.store(reloaded_tls.load_full());
        }
        if let Some(realm) = &self.realm
            && let Some(reloaded_realm) = &reloaded.realm
        {
            realm.store(reloaded_realm.load_full());
        }
    }
}

/// The `ListenerSecurity` of every listener, by the listener's name.
pub struct SecurityByListener {
    listeners: HashMap<String, ListenerSecurity>,
}

impl SecurityByListener {
    /// Reads the key stores and password files of all listeners. This blocks on the disk.
    pub fn load(settings: &SecuritySettings) -> Result<Self, ListenerSecurityError> {
        let users = Arc::new(Users::load(&settings.users)?);
        let mut listeners = HashMap::new();
        for (name, listener_settings) in &settings.listeners {
            listeners.insert(name.clone(), ListenerSecurity::load(name, listener_settings, &users)?);
        }
        Ok(Self { listeners })
    }

    /// Reads all files again, for future handshakes and logins. If any file fails to load, nothing changes. This blocks
    /// on the disk.
    pub fn reload(&self, settings: &SecuritySettings) -> Result<(), ListenerSecurityError> {
        let reloaded = Self::load(settings)?;
        for (name, security) in &reloaded.listeners {
            self.listeners[name].replace_with(security);
        }
        Ok(())
    }

    /// Returns the certificates and users of `listener`, which must be a listener that the settings name.
    pub fn for_listener(&self, listener: &str) -> ListenerSecurity {
        self.listeners[listener].clone()
    }
}
