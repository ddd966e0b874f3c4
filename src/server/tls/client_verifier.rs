//! Checks the certificates of clients against a listener's trust store.

use std::sync::Arc;

use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{DigitallySignedStruct, DistinguishedName, Error, RootCertStore, SignatureScheme};
use webpki::KeyUsage;

use crate::security::keys::{
    KeyStoreContents, RestatedCertificate, TlsError, explain_version_error, readable_by_rustls,
};
use crate::settings::{ClientAuth, TlsSettings};

/// The verifier of rustls, extended to certificates of X.509 version 1.
#[derive(Debug)]
pub(super) struct TrustStoreVerifier {
    inner: Arc<dyn ClientCertVerifier>,
    roots: Arc<RootCertStore>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl TrustStoreVerifier {
    /// Reads the trust store that `settings` name. This blocks on the disk.
    pub fn load(settings: &TlsSettings, provider: Arc<CryptoProvider>) -> Result<Self, TlsError> {
        let trust_store = KeyStoreContents::read(&settings.trust_store, settings.trust_store_password.as_slice())?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trust_store.certificates);
        let roots = Arc::new(roots);

        let algorithms = provider.signature_verification_algorithms;
        let mut builder = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider);
        if settings.client_auth == ClientAuth::Requested {
            builder = builder.allow_unauthenticated();
        }
        let inner = builder.build().map_err(|_| TlsError::new("the trust store has no certificate"))?;
        Ok(Self { inner, roots, algorithms })
    }
}

impl ClientCertVerifier for TrustStoreVerifier {
    fn client_auth_mandatory(&self) -> bool {
        self.inner.client_auth_mandatory()
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.inner.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        let verified = match RestatedCertificate::new(certificate) {
            Some(restated) => restated
                .verify(intermediates, &self.roots, KeyUsage::client_auth(), now, self.algorithms.all)
                .map(|()| ClientCertVerified::assertion()),
            None => self.inner.verify_client_cert(certificate, intermediates, now),
        };
        verified.map_err(explain_version_error)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.inner.verify_tls12_signature(message, &readable_by_rustls(certificate), signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.inner.verify_tls13_signature(message, &readable_by_rustls(certificate), signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.inner.supported_verify_schemes()
    }
}
