//! Which servers a client believes, and what it shows them.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use x509_parser::parse_x509_certificate;

use crate::security::keys::{Contents, TlsError, plain, provider};
use crate::settings::{ClientAuth, ClientTls, Material, Secret, TlsSettings};

#[derive(Debug)]
struct Trust {
    certificates: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
    checks_name: bool,
}

#[derive(Debug)]
struct Verifier {
    /// `None` believes anyone.
    trust: Option<Trust>,
    algorithms: WebPkiSupportedAlgorithms,
}

/// Blocks.
pub fn trusting(settings: &ClientTls) -> Result<Arc<ClientConfig>, TlsError> {
    let certificates = match &settings.trusted[..] {
        [] => rustls_native_certs::load_native_certs().certs,
        stores => Contents::read(stores, &settings.trusted_passwords)?.certificates,
    };
    let mut roots = RootCertStore::empty();
    if roots.add_parsable_certificates(certificates.iter().cloned()).0 == 0 {
        return Err(plain("there is no certificate to trust; mirror.ssl.truststore.location names a file with some"));
    }
    let trust = Trust { certificates, roots, checks_name: settings.checks_name };
    config(Some(trust), &settings.identity, &settings.identity_passwords)
}

/// For asking a listener of this machine something that is no secret. It shows the listener's own certificate if it has to.
pub fn trusting_anyone(listener: &TlsSettings) -> Result<Arc<ClientConfig>, TlsError> {
    let identity = if listener.client_auth == ClientAuth::Required { &listener.identity[..] } else { &[] };
    config(None, identity, &listener.identity_passwords)
}

fn config(trust: Option<Trust>, identity: &[Material], passwords: &[Secret]) -> Result<Arc<ClientConfig>, TlsError> {
    let provider = Arc::new(provider(&[])?);
    let verifier = Arc::new(Verifier { trust, algorithms: provider.signature_verification_algorithms });
    let builder =
        ClientConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions().map_err(plain)?;
    let builder = builder.dangerous().with_custom_certificate_verifier(verifier);
    if identity.is_empty() {
        return Ok(builder.with_no_client_auth().into());
    }
    let (chain, key) = Contents::read(identity, passwords)?.into_identity(&provider)?;
    builder.with_client_auth_cert(chain, key).map(Arc::new).map_err(plain)
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Some(Trust { certificates, roots, checks_name }) = &self.trust {
            let parsed = ParsedCertificate::try_from(own)?;
            // A self-signed certificate often calls itself a CA, which no chain may end in.
            let is_current = || parse_x509_certificate(own).is_ok_and(|(_, it)| it.validity().is_valid());
            if !(certificates.iter().any(|trusted| trusted == own) && is_current()) {
                verify_server_cert_signed_by_trust_anchor(&parsed, roots, chain, now, self.algorithms.all)?;
            }
            if *checks_name {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        signer: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, signer, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        signer: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, signer, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
