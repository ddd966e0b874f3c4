//! The TLS settings of a listener. This module only names the key and certificate files, and the server reads them.

use std::path::PathBuf;

use super::principal_mapping::PrincipalMapper;
use super::{ListenerView, Secret};
use crate::settings::error::SettingsError;
use crate::settings::value::Value;

const CLIENT_AUTH: &str = "ssl.client.auth";
const ENABLED_PROTOCOLS: &str = "ssl.enabled.protocols";
const PRINCIPAL_MAPPING_RULES: &str = "ssl.principal.mapping.rules";
const SUPPORTED_VERSIONS: [&str; 2] = ["TLSv1.2", "TLSv1.3"];

/// Whether a listener asks clients for a certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientAuth {
    None,
    /// The listener asks for a certificate, and also accepts a client that has none.
    Requested,
    Required,
}

impl ClientAuth {
    pub(super) fn read(view: &ListenerView<'_>) -> Self {
        match view.value(CLIENT_AUTH).text() {
            "required" => Self::Required,
            "requested" => Self::Requested,
            _ => Self::None,
        }
    }

    /// As in Kafka, a SASL listener ignores the broker-wide `ssl.client.auth`, and follows only its own.
    pub(super) fn read_for_sasl_listener(view: &ListenerView<'_>, notices: &mut Vec<String>) -> Self {
        let client_auth = Self::read(view);
        if client_auth == Self::None || view.overrides(CLIENT_AUTH) {
            return client_auth;
        }

        let listener = view.listener;
        let own_setting = format!("listener.name.{}.{CLIENT_AUTH}", listener.to_lowercase());
        let problem = format!("does not bind the SASL listener {listener}, as in Kafka; {own_setting} does.");
        notices.push(view.layers.notice(CLIENT_AUTH, problem));
        Self::None
    }
}

/// A source of keys or certificates, with the name of its setting for error messages.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KeyMaterial {
    /// The setting names a file.
    File { setting: &'static str, path: PathBuf },
    /// The setting holds PEM, or else the path of a file. Text that is not PEM may still be a mangled key, so the text
    /// is never shown.
    Inline { setting: &'static str, text: Secret },
}

impl KeyMaterial {
    /// Returns the file that a setting names, or `None` if the value is empty.
    pub(super) fn file(setting: &'static str, value: &Value) -> Option<Self> {
        Some(Self::File { setting, path: value.non_empty_text()?.into() })
    }

    /// Returns the text that a setting holds, or `None` if the value is empty.
    pub(super) fn inline(setting: &'static str, value: &Value) -> Option<Self> {
        Some(Self::Inline { setting, text: Secret(value.non_empty_text()?) })
    }
}

/// The TLS settings of one listener.
#[derive(Clone, Debug)]
pub struct TlsSettings {
    /// The key store: the broker's key and certificate chain, in one source or in several. It is never empty.
    pub key_store: Vec<KeyMaterial>,
    /// The passwords to try on the key store and on the key.
    pub key_store_passwords: Vec<Secret>,
    /// The trust store: the CAs that sign the certificates of clients.
    pub trust_store: Vec<KeyMaterial>,
    pub trust_store_password: Option<Secret>,
    pub client_auth: ClientAuth,
    /// Whether TLS 1.2 and TLS 1.3 are enabled, in that order. At least one is.
    pub versions: [bool; 2],
    /// The names of the enabled cipher suites. An empty list enables all.
    pub cipher_suites: Vec<String>,
    pub(super) principal_mapper: PrincipalMapper,
}

impl TlsSettings {
    pub(super) fn read(
        view: &ListenerView<'_>,
        client_auth: ClientAuth,
        notices: &mut Vec<String>,
    ) -> Result<Self, SettingsError> {
        let file = |name| KeyMaterial::file(name, &view.value(name));
        let inline = |name| KeyMaterial::inline(name, &view.value(name));
        let password = |name| view.value(name).non_empty_text().map(Secret);

        let key_store =
            [inline("ssl.keystore.key"), inline("ssl.keystore.certificate.chain"), file("ssl.keystore.location")];
        let key_store: Vec<_> = key_store.into_iter().flatten().collect();
        if key_store.is_empty() {
            let needed = "ssl.keystore.location: a PEM or PKCS#12 file with its key and certificate.";
            return Err(view.missing_setting_error(needed));
        }

        let trust_store = [inline("ssl.truststore.certificates"), file("ssl.truststore.location")];
        let trust_store: Vec<_> = trust_store.into_iter().flatten().collect();
        if client_auth != ClientAuth::None && trust_store.is_empty() {
            let needed = "ssl.truststore.location: a file with the CAs that sign its clients' certificates.";
            return Err(view.missing_setting_error(needed));
        }

        let versions = read_enabled_versions(view, notices)?;
        let principal_mapper = PrincipalMapper::parse(view.value(PRINCIPAL_MAPPING_RULES).text())
            .map_err(|problem| view.error(PRINCIPAL_MAPPING_RULES, problem))?;

        Ok(Self {
            key_store,
            key_store_passwords: ["ssl.key.password", "ssl.keystore.password"]
                .into_iter()
                .filter_map(password)
                .collect(),
            trust_store,
            trust_store_password: password("ssl.truststore.password"),
            client_auth,
            versions,
            cipher_suites: view.value("ssl.cipher.suites").items().to_vec(),
            principal_mapper,
        })
    }

    /// Returns the user name for a client certificate with this subject, or `None` if no mapping rule matches.
    pub fn map_subject_to_user(&self, subject: &str) -> Option<String> {
        self.principal_mapper.map(subject)
    }
}

/// Returns whether each of `SUPPORTED_VERSIONS` is enabled. An empty `ssl.enabled.protocols` enables both.
fn read_enabled_versions(view: &ListenerView<'_>, notices: &mut Vec<String>) -> Result<[bool; 2], SettingsError> {
    let protocols = view.value(ENABLED_PROTOCOLS);
    let enabled = SUPPORTED_VERSIONS.map(|version| protocols.items().is_empty() || protocols.has_item(version));
    if !enabled.contains(&true) {
        return Err(view.error(ENABLED_PROTOCOLS, "has neither TLSv1.2 nor TLSv1.3, and kbroker has no other."));
    }

    let names_unsupported_version = protocols.items().iter().any(|name| !SUPPORTED_VERSIONS.contains(&name.as_str()));
    if names_unsupported_version {
        let problem = "has versions other than TLSv1.2 and TLSv1.3, which are not served.";
        notices.push(view.error(ENABLED_PROTOCOLS, problem).to_string());
    }
    Ok(enabled)
}
