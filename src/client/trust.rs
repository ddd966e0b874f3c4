//! Which servers a client believes, and what it shows them.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, Error, SignatureScheme};

use crate::security::keys::{Contents, TlsError, plain, provider};
use crate::settings::TlsSettings;

#[derive(Debug)]
struct Verifier {
    algorithms: WebPkiSupportedAlgorithms,
}

/// For asking a listener of this machine something that is no secret. It shows the listener's own certificate if asked.
pub fn trusting_anyone(listener: &TlsSettings) -> Result<Arc<ClientConfig>, TlsError> {
    let provider = Arc::new(provider(&[])?);
    let (chain, key) = Contents::read(&listener.identity, &listener.identity_passwords)?.into_identity(&provider)?;
    let verifier = Arc::new(Verifier { algorithms: provider.signature_verification_algorithms });
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions().map_err(plain)?;
    let builder = builder.dangerous().with_custom_certificate_verifier(verifier);
    match listener.client_auth {
        crate::settings::ClientAuth::Required => builder.with_client_auth_cert(chain, key).map(Arc::new).map_err(plain),
        _ => Ok(builder.with_no_client_auth().into()),
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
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
