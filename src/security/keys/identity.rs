//! Picks the private key and its certificate chain out of a key store.

use std::sync::Arc;

use pkcs8::PrivateKeyInfoRef;
use pkcs8::der::{Decode, Encode};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SigningKey, SingleCertAndKey};
use sec1::EcPrivateKey;
use x509_parser::certificate::X509Certificate;
use x509_parser::parse_x509_certificate;

use super::{KeyStoreContents, TlsError, readable_by_rustls};

impl KeyStoreContents {
    /// Returns what one side of a TLS connection presents to the other: the first private key with its certificate
    /// chain. The certificates may be in any order in the store.
    pub fn into_identity(self, provider: &CryptoProvider) -> Result<Arc<SingleCertAndKey>, TlsError> {
        let Self { keys, mut certificates } = self;
        let Some(first_key) = keys.into_iter().next() else {
            return Err(TlsError::new("the key store has no private key; ssl.keystore.key can name its file"));
        };
        let Some(key) = load_key(first_key, &certificates, provider) else {
            return Err(TlsError::new(
                "the private key is none of RSA from 2048 bits, ECDSA P-256 or P-384, and Ed25519",
            ));
        };

        let Some(leaf_index) = certificates.iter().position(|certificate| is_certificate_of(&key, certificate)) else {
            return Err(TlsError::new("the key store has no certificate for its private key"));
        };
        let leaf = certificates.remove(leaf_index);
        if parse(&leaf).is_some_and(|leaf| !leaf.validity().is_valid()) {
            tracing::warn!("a listener's certificate has expired, or is not valid yet; clients will refuse it");
        }

        Ok(Arc::new(CertifiedKey::new(build_chain(leaf, certificates), key).into()))
    }
}

fn parse<'a>(der: &'a CertificateDer<'_>) -> Option<X509Certificate<'a>> {
    let (_, certificate) = parse_x509_certificate(der).ok()?;
    Some(certificate)
}

/// Loads `key` into the provider. Returns `None` if the provider does not support the key.
///
/// Java leaves the public key out of an EC private key, and ring needs it. So if the key does not load as it is, the
/// public key of each certificate is tried. Only the right one loads.
fn load_key(
    key: PrivateKeyDer<'static>,
    certificates: &[CertificateDer<'_>],
    provider: &CryptoProvider,
) -> Option<Arc<dyn SigningKey>> {
    let try_load = |der: PrivateKeyDer<'static>| provider.key_provider.load_private_key(der).ok();
    if let Some(loaded) = try_load(key.clone_key()) {
        return Some(loaded);
    }
    certificates.iter().filter_map(|certificate| with_public_key_of(&key, certificate)).find_map(try_load)
}

/// Returns `key` with the public key of `certificate` added, or `None` if `key` is not an EC key in PKCS#8.
fn with_public_key_of(key: &PrivateKeyDer<'_>, certificate: &CertificateDer<'_>) -> Option<PrivateKeyDer<'static>> {
    let key_info = PrivateKeyInfoRef::from_der(key.secret_der()).ok()?;
    let ec_key = EcPrivateKey::from_der(key_info.private_key.as_bytes()).ok()?;
    let certificate = parse(certificate)?;
    let public_key = &*certificate.public_key().subject_public_key.data;

    let completed = EcPrivateKey { public_key: Some(public_key), ..ec_key };
    Some(PrivateKeyDer::Sec1(completed.to_der().ok()?.into()))
}

fn is_certificate_of(key: &Arc<dyn SigningKey>, certificate: &CertificateDer<'_>) -> bool {
    CertifiedKey::new(vec![readable_by_rustls(certificate).into_owned()], key.clone()).keys_match().is_ok()
}

/// Returns `leaf`, followed by as many of its issuers as `candidates` has.
fn build_chain(
    leaf: CertificateDer<'static>,
    mut candidates: Vec<CertificateDer<'static>>,
) -> Vec<CertificateDer<'static>> {
    let mut chain = vec![leaf];
    while let Some(last) = chain.last()
        && let Some(issuer_index) = find_issuer(last, &candidates)
    {
        chain.push(candidates.remove(issuer_index));
    }
    chain
}

/// Returns the index of the issuer of `certificate` in `candidates`. A self-signed certificate has no issuer.
fn find_issuer(certificate: &CertificateDer<'_>, candidates: &[CertificateDer<'_>]) -> Option<usize> {
    let certificate = parse(certificate)?;
    let issuer = certificate.issuer().as_raw();
    if certificate.subject().as_raw() == issuer {
        return None;
    }
    candidates.iter().position(|der| parse(der).is_some_and(|candidate| candidate.subject().as_raw() == issuer))
}
