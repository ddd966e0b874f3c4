//! Keys and certificates from PEM and PKCS#12. The content tells the format, whatever `ssl.keystore.type` says.

mod encrypted;

use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use encrypted::decrypt;
use p12_keystore::{KeyStore, KeyStoreEntry, Pkcs12ImportPolicy};
use pkcs8::PrivateKeyInfoRef;
use pkcs8::der::{Decode, Encode};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use sec1::EcPrivateKey;
use x509_parser::parse_x509_certificate;

use crate::disk::Disk;
use crate::settings::{Material, Secret};

const BEGIN: &str = "-----BEGIN ";
/// Those of JKS and of JCEKS.
const JAVA_MAGIC: [[u8; 4]; 2] = [[0xfe, 0xed, 0xfe, 0xed], [0xce; 4]];

/// Worded for the person who runs the broker. It never holds a secret.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct TlsError(String);

pub fn plain(error: impl std::fmt::Display) -> TlsError {
    TlsError(error.to_string())
}

#[derive(Default)]
pub struct Contents {
    keys: Vec<PrivateKeyDer<'static>>,
    pub certificates: Vec<CertificateDer<'static>>,
}

impl Contents {
    pub fn read(sources: &[Material], passwords: &[Secret]) -> Result<Self, TlsError> {
        let (mut contents, disk) = (Self::default(), Disk::default());
        for source in sources {
            let (setting, path) = match source {
                Material::Inline { setting, text } if text.0.contains(BEGIN) => {
                    contents.add_pem(&text.0, passwords).map_err(|problem| plain(format!("{setting} {problem}")))?;
                    continue;
                }
                Material::Inline { setting, text } if !disk.exists(text.0.as_ref()).unwrap_or(false) => {
                    return Err(plain(format!("{setting} is neither PEM nor the path of a file")));
                }
                Material::Inline { setting, text } => (setting, Path::new(&text.0)),
                Material::File { setting, path } => (setting, path.as_path()),
            };
            let (bytes, keys) =
                (disk.read(path).map_err(|error| plain(format!("{setting}: {error}")))?, contents.keys.len());
            contents
                .add_file(&bytes, path, passwords)
                .map_err(|problem| plain(format!("{} {problem}", path.display())))?;
            if contents.keys.len() > keys {
                disk.warn_if_public(path);
            }
        }
        Ok(contents)
    }

    fn add_file(&mut self, bytes: &[u8], path: &Path, passwords: &[Secret]) -> Result<(), String> {
        let (text, ..) = encoding_rs::UTF_8.decode(bytes);
        if JAVA_MAGIC.iter().any(|magic| bytes.starts_with(magic)) {
            let (old, new) = (path.display(), path.with_extension("p12"));
            let command = format!(
                "keytool -importkeystore -srckeystore '{old}' -destkeystore '{}' -deststoretype PKCS12",
                new.display()
            );
            return Err(format!("is a JKS store, which only Java reads; convert it with: {command}"));
        } else if text.contains(BEGIN) {
            self.add_pem(&text, passwords)?;
        } else if parse_x509_certificate(bytes).is_ok() {
            self.certificates.push(bytes.to_vec().into());
        } else {
            self.add_pkcs12(bytes, passwords)?;
        }
        Ok(())
    }

    /// Lines may end in any way, or in blanks or a written `\n`, as settings files and variables leave them.
    fn add_pem(&mut self, text: &str, passwords: &[Secret]) -> Result<(), String> {
        for section in text.split(BEGIN).skip(1) {
            let parts =
                section.split_once("-----").and_then(|(label, rest)| Some((label, rest.split_once("-----END")?.0)));
            let (label, body) = parts.ok_or("has a PEM section without an end")?;
            if body.contains("Proc-Type:") {
                return Err("has a key in OpenSSL's old encryption; convert it with: openssl pkcs8 -topk8".into());
            }
            let body = body.replace("\\n", "").replace("\\r", "").replace(|c: char| c.is_whitespace() || c == '\\', "");
            let der = BASE64.decode(body).or(Err("has a PEM section that is not Base64"))?;
            match label {
                "CERTIFICATE" | "X509 CERTIFICATE" => self.certificates.push(der.into()),
                "PRIVATE KEY" => self.keys.push(PrivateKeyDer::Pkcs8(der.into())),
                "RSA PRIVATE KEY" => self.keys.push(PrivateKeyDer::Pkcs1(der.into())),
                "EC PRIVATE KEY" => self.keys.push(PrivateKeyDer::Sec1(der.into())),
                "ENCRYPTED PRIVATE KEY" => self.keys.push(PrivateKeyDer::Pkcs8(decrypt(&der, passwords)?.into())),
                _ => {}
            }
        }
        Ok(())
    }

    fn add_pkcs12(&mut self, bytes: &[u8], passwords: &[Secret]) -> Result<(), String> {
        let open = |password: &str| KeyStore::from_pkcs12(bytes, password, Pkcs12ImportPolicy::Raw);
        let store = passwords.iter().find_map(|password| open(&password.0).ok()).map_or_else(|| open(""), Ok);
        let store = store.map_err(|error| match error {
            p12_keystore::error::Error::DerError(_) => "is neither PEM nor PKCS#12".into(),
            other => format!("is not opened by the password of its store ({other})"),
        })?;
        for (_, entry) in store.entries() {
            match entry {
                KeyStoreEntry::PrivateKeyChain(chain) => {
                    self.keys.push(PrivateKeyDer::Pkcs8(chain.key().as_der().to_vec().into()));
                    self.certificates.extend(chain.certs().iter().map(|it| it.as_der().to_vec().into()));
                }
                KeyStoreEntry::Certificate(certificate) => self.certificates.push(certificate.as_der().to_vec().into()),
                KeyStoreEntry::Secret(_) => {}
            }
        }
        Ok(())
    }

    /// The first key, and the chain from its certificate on, whatever order the certificates came in.
    pub fn into_identity(
        mut self,
        provider: &CryptoProvider,
    ) -> Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>), TlsError> {
        let key = self
            .keys
            .into_iter()
            .next()
            .ok_or(plain("the key store has no private key; ssl.keystore.key can name its file"))?;
        let completed: Vec<_> = self.certificates.iter().filter_map(|it| with_public_point(&key, it)).collect();
        let load =
            |key: PrivateKeyDer<'static>| Some((provider.key_provider.load_private_key(key.clone_key()).ok()?, key));
        let (signer, key) = std::iter::once(key)
            .chain(completed)
            .find_map(load)
            .ok_or(plain("the private key is none of RSA from 2048 bits, ECDSA P-256 or P-384, and Ed25519"))?;
        let fits =
            |it: &CertificateDer<'static>| CertifiedKey::new(vec![it.clone()], signer.clone()).keys_match().is_ok();
        let Some(own) = self.certificates.iter().position(fits) else {
            let is_old = |der: &CertificateDer<'_>| parse_x509_certificate(der).is_ok_and(|(_, it)| it.version().0 < 2);
            return Err(plain(match self.certificates.iter().any(is_old) {
                true => {
                    "the certificate is of X.509 version 1; issue it again with an extension, such as subjectAltName"
                }
                false => "the key store has no certificate for its private key",
            }));
        };
        let mut chain = vec![self.certificates.remove(own)];
        if parse_x509_certificate(&chain[0]).is_ok_and(|(_, own)| !own.validity().is_valid()) {
            tracing::warn!("a listener's certificate has expired, or is not valid yet; clients will refuse it");
        }
        let names = |der: &CertificateDer<'_>| {
            parse_x509_certificate(der)
                .ok()
                .map(|(_, it)| (it.subject().as_raw().to_vec(), it.issuer().as_raw().to_vec()))
        };
        while let Some((_, issuer)) = chain.last().and_then(names).filter(|(subject, issuer)| subject != issuer)
            && let Some(at) =
                self.certificates.iter().position(|it| names(it).is_some_and(|(subject, _)| subject == issuer))
        {
            chain.push(self.certificates.remove(at));
        }
        Ok((chain, key))
    }
}

/// Java leaves the public half out of an EC key, and ring needs it. Loading tells whether this certificate has the right one.
fn with_public_point(key: &PrivateKeyDer<'_>, certificate: &CertificateDer<'_>) -> Option<PrivateKeyDer<'static>> {
    let wrapped = PrivateKeyInfoRef::from_der(key.secret_der()).ok()?;
    let bare = EcPrivateKey::from_der(wrapped.private_key.as_bytes()).ok()?;
    let (_, certificate) = parse_x509_certificate(certificate).ok()?;
    let public_key = Some(&*certificate.public_key().subject_public_key.data);
    Some(PrivateKeyDer::Sec1(EcPrivateKey { public_key, ..bare }.to_der().ok()?.into()))
}

/// With the cipher suites of these standard names, or with all.
pub fn provider(wanted: &[String]) -> Result<CryptoProvider, TlsError> {
    #[expect(
        deprecated,
        reason = "ring has no post-quantum key exchange, and the other provider is a far larger build"
    )]
    let mut provider = rustls::crypto::ring::default_provider();
    let name = |suite: &rustls::SupportedCipherSuite| format!("{:?}", suite.suite()).replace("TLS13_", "TLS_");
    let known: Vec<_> = provider.cipher_suites.iter().map(name).collect();
    provider.cipher_suites.retain(|suite| wanted.is_empty() || wanted.contains(&name(suite)));
    if provider.cipher_suites.is_empty() {
        return Err(plain(format!("ssl.cipher.suites has none of {}", known.join(", "))));
    }
    for unknown in wanted.iter().filter(|name| !known.contains(name)) {
        tracing::warn!("ssl.cipher.suites has {unknown:?}, which is not served");
    }
    Ok(provider)
}
