//! Reads keys and certificates from PEM and PKCS#12. The content decides the format, whatever `ssl.keystore.type` says.

mod encrypted;
mod identity;
mod pem;
mod provider;
mod version_1;

use std::fmt::Display;
use std::path::Path;

use p12_keystore::{KeyStore, KeyStoreEntry, Pkcs12ImportPolicy};
pub use provider::crypto_provider;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
pub use version_1::{RestatedCertificate, explain_version_error, readable_by_rustls};
use x509_parser::parse_x509_certificate;

use crate::disk::Disk;
use crate::settings::{KeyMaterial, Secret};

/// The first bytes of Java's own key store formats, which kbroker cannot read.
const JKS_MAGIC: [u8; 4] = [0xfe, 0xed, 0xfe, 0xed];
const JCEKS_MAGIC: [u8; 4] = [0xce, 0xce, 0xce, 0xce];

/// Why TLS cannot be set up, worded for the person who runs the broker. The message never contains a secret.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct TlsError(String);

impl TlsError {
    /// Creates an error with the text of `message`.
    pub fn new(message: impl Display) -> Self {
        Self(message.to_string())
    }
}

/// The private keys and certificates of a key store or a trust store, in the order in which they were read.
#[derive(Default)]
pub struct KeyStoreContents {
    keys: Vec<PrivateKeyDer<'static>>,
    pub certificates: Vec<CertificateDer<'static>>,
}

impl KeyStoreContents {
    /// Reads all `sources`, and tries each of `passwords` on whatever is encrypted. This blocks on the disk.
    pub fn read(sources: &[KeyMaterial], passwords: &[Secret]) -> Result<Self, TlsError> {
        let mut contents = Self::default();
        for source in sources {
            match source {
                KeyMaterial::Inline { setting, text } => contents.add_inline(setting, &text.0, passwords)?,
                KeyMaterial::File { setting, path } => contents.add_file(setting, path, passwords)?,
            }
        }
        Ok(contents)
    }

    /// Adds the value of a setting that holds either PEM text or the path of a file.
    fn add_inline(&mut self, setting: &str, value: &str, passwords: &[Secret]) -> Result<(), TlsError> {
        if pem::is_pem(value) {
            return self.add_pem(value, passwords).map_err(|problem| TlsError::new(format!("{setting} {problem}")));
        }

        let path = Path::new(value);
        if !Disk::default().exists(path).unwrap_or(false) {
            // The value may be a mangled key, so the message must not show it.
            return Err(TlsError::new(format!("{setting} is neither PEM nor the path of a file")));
        }
        self.add_file(setting, path, passwords)
    }

    /// Adds the file that `setting` names.
    fn add_file(&mut self, setting: &str, path: &Path, passwords: &[Secret]) -> Result<(), TlsError> {
        let disk = Disk::default();
        let bytes = disk.read(path).map_err(|error| TlsError::new(format!("{setting}: {error}")))?;

        let key_count_before = self.keys.len();
        self.add_file_bytes(&bytes, path, passwords)
            .map_err(|problem| TlsError::new(format!("{} {problem}", path.display())))?;

        let has_private_key = self.keys.len() > key_count_before;
        if has_private_key {
            disk.warn_if_public(path);
        }
        Ok(())
    }

    /// Detects the format of a file, and adds its contents. The error is worded to follow the file's name.
    fn add_file_bytes(&mut self, bytes: &[u8], path: &Path, passwords: &[Secret]) -> Result<(), String> {
        if bytes.starts_with(&JKS_MAGIC) || bytes.starts_with(&JCEKS_MAGIC) {
            let command = format!(
                "keytool -importkeystore -srckeystore '{}' -destkeystore '{}' -deststoretype PKCS12",
                path.display(),
                path.with_extension("p12").display()
            );
            return Err(format!("is a JKS store, which only Java reads; convert it with: {command}"));
        }

        let (text, ..) = encoding_rs::UTF_8.decode(bytes);
        if pem::is_pem(&text) {
            return self.add_pem(&text, passwords).map_err(String::from);
        }

        let is_der_certificate = parse_x509_certificate(bytes).is_ok();
        if is_der_certificate {
            self.add_certificate(bytes);
            return Ok(());
        }
        self.add_pkcs12(bytes, passwords)
    }

    /// Adds the keys and certificates of PEM text, and ignores its other sections.
    fn add_pem(&mut self, text: &str, passwords: &[Secret]) -> Result<(), &'static str> {
        for section in pem::parse(text)? {
            let der = section.contents;
            match section.label.as_str() {
                "CERTIFICATE" | "X509 CERTIFICATE" => self.certificates.push(der.into()),
                "PRIVATE KEY" => self.keys.push(PrivateKeyDer::Pkcs8(der.into())),
                "RSA PRIVATE KEY" => self.keys.push(PrivateKeyDer::Pkcs1(der.into())),
                "EC PRIVATE KEY" => self.keys.push(PrivateKeyDer::Sec1(der.into())),
                "ENCRYPTED PRIVATE KEY" => {
                    let decrypted = encrypted::decrypt(&der, passwords)?;
                    self.keys.push(PrivateKeyDer::Pkcs8(decrypted.into()));
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn add_pkcs12(&mut self, bytes: &[u8], passwords: &[Secret]) -> Result<(), String> {
        let store = open_pkcs12(bytes, passwords)?;
        for (_alias, entry) in store.entries() {
            match entry {
                KeyStoreEntry::PrivateKeyChain(chain) => {
                    self.keys.push(PrivateKeyDer::Pkcs8(chain.key().as_der().to_vec().into()));
                    for certificate in chain.certs() {
                        self.add_certificate(certificate.as_der());
                    }
                }
                KeyStoreEntry::Certificate(certificate) => self.add_certificate(certificate.as_der()),
                KeyStoreEntry::Secret(_) => {}
            }
        }
        Ok(())
    }

    fn add_certificate(&mut self, der: &[u8]) {
        self.certificates.push(der.to_vec().into());
    }
}

/// Opens a PKCS#12 store with the first of `passwords` that fits, or else with the empty password. The error is worded
/// to follow the file's name.
fn open_pkcs12(bytes: &[u8], passwords: &[Secret]) -> Result<KeyStore, String> {
    for password in passwords {
        if let Ok(store) = KeyStore::from_pkcs12(bytes, &password.0, Pkcs12ImportPolicy::Raw) {
            return Ok(store);
        }
    }
    KeyStore::from_pkcs12(bytes, "", Pkcs12ImportPolicy::Raw).map_err(|error| match error {
        p12_keystore::error::Error::DerError(_) => "is neither PEM nor PKCS#12".into(),
        other => format!("is not opened by the password of its store ({other})"),
    })
}
