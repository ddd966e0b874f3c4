//! The TLS settings and the login with which the broker connects to a server: the source of a mirror, another node of a
//! replica set, or etcd.

use super::jaas::JaasConfig;
use super::{KeyMaterial, Mechanism, Secret};
use crate::settings::table;
use crate::settings::value::Value;

/// The TLS settings for connecting to a server.
#[derive(Clone, Debug)]
pub struct ClientTls {
    /// The trust store. If it is empty, the system's CAs are trusted.
    pub trust_store: Vec<KeyMaterial>,
    /// The setting that names a trust store's file, for error messages.
    pub trust_store_setting: &'static str,
    /// The passwords to try on the trust store.
    pub trust_store_passwords: Vec<Secret>,
    /// The key store, with the client's key and certificate. If it is empty, the client presents no certificate.
    pub key_store: Vec<KeyMaterial>,
    /// The passwords to try on the key store and on the key.
    pub key_store_passwords: Vec<Secret>,
    /// Whether the server's certificate has to match the server's host name.
    pub verify_hostname: bool,
}

/// The SASL credentials for logging in at another broker.
#[derive(Clone, Debug)]
pub struct ClientLogin {
    pub mechanism: Mechanism,
    pub user: String,
    pub password: Secret,
}

impl ClientTls {
    /// Reads a Kafka client's `ssl.*` settings, which the table has under `prefix`. `value_of` looks up a full name.
    pub(in crate::settings) fn read(prefix: &str, value_of: impl Fn(&'static str) -> Value) -> Self {
        let full_name = |name: &str| {
            let definition = table::broker_setting(&format!("{prefix}{name}"));
            definition.expect("the table has each TLS setting under each prefix").name
        };
        let text = |name: &str| value_of(full_name(name)).non_empty_text();
        let file = |name| KeyMaterial::file(full_name(name), &value_of(full_name(name)));
        let inline = |name| KeyMaterial::inline(full_name(name), &value_of(full_name(name)));
        let passwords = |names: &[&str]| names.iter().filter_map(|name| text(name).map(Secret)).collect();

        let key_store =
            [inline("ssl.keystore.key"), inline("ssl.keystore.certificate.chain"), file("ssl.keystore.location")];
        let trust_store = [inline("ssl.truststore.certificates"), file("ssl.truststore.location")];
        let identification_algorithm = text("ssl.endpoint.identification.algorithm");
        Self {
            trust_store: trust_store.into_iter().flatten().collect(),
            trust_store_setting: full_name("ssl.truststore.location"),
            trust_store_passwords: passwords(&["ssl.truststore.password"]),
            key_store: key_store.into_iter().flatten().collect(),
            key_store_passwords: passwords(&["ssl.key.password", "ssl.keystore.password"]),
            verify_hostname: identification_algorithm.is_some_and(|algorithm| !algorithm.eq_ignore_ascii_case("none")),
        }
    }
}

impl ClientLogin {
    /// Returns the login in a module's `username` and `password`, or `None` if one of the two is missing.
    pub(super) fn from_jaas(mechanism: Mechanism, config: &JaasConfig) -> Option<Self> {
        let user = config.option("username")?.to_owned();
        let password = Secret(config.option("password")?.to_owned());
        Some(Self { mechanism, user, password })
    }
}
