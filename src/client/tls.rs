//! The client's TLS configuration: which servers it trusts, and which certificate it presents to them.

use std::io;
use std::sync::Arc;

use arc_swap::ArcSwap;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use webpki::KeyUsage;
use x509_parser::parse_x509_certificate;

use super::ClientStream;
use crate::security::keys::{
    KeyStoreContents, RestatedCertificate, TlsError, crypto_provider, explain_version_error, readable_by_rustls,
};
use crate::settings::{ClientAuth, ClientTls, KeyMaterial, Secret, TlsSettings};

/// The client's side of TLS. Its clones share their certificates.
#[derive(Clone)]
pub struct TlsClient {
    config: Arc<ArcSwap<ClientConfig>>,
    /// What comes before `ssl.` in the names of this client's settings, such as `mirror.`.
    setting_prefix: &'static str,
    /// The settings that name the client's files. This is `None` for a command's client of its own broker.
    settings: Option<Arc<ClientTls>>,
}

/// A failure of TLS, with advice, because the messages of rustls do not say whose certificate is at fault.
#[derive(Debug, thiserror::Error)]
#[error("{cause}{advice}")]
pub struct TlsFailure {
    cause: Error,
    advice: String,
}

impl TlsFailure {
    /// Returns whether it was the server that ended the handshake.
    pub fn is_alert(&self) -> bool {
        matches!(self.cause, Error::AlertReceived(_))
    }
}

impl TlsClient {
    /// Returns a client with what this client's files hold now. This blocks on the disk.
    pub fn load_again(&self) -> Result<Self, TlsError> {
        match &self.settings {
            Some(settings) => verifying_tls_config(settings),
            None => Ok(self.clone()),
        }
    }

    /// Gives this client and its clones the certificates of `reloaded`, for their future handshakes.
    pub fn replace_with(&self, reloaded: &Self) {
        self.config.store(reloaded.config.load_full());
    }

    pub async fn handshake(&self, host: &str, socket: TcpStream) -> io::Result<Box<dyn ClientStream>> {
        let server_name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        Ok(Box::new(TlsConnector::from(self.config.load_full()).connect(server_name, socket).await?))
    }

    /// Returns the failure of TLS that an error of the handshake, or of a later read, stands for.
    pub fn explain(&self, error: &io::Error) -> Option<TlsFailure> {
        use rustls::AlertDescription::*;

        let cause: &Error = error.get_ref()?.downcast_ref()?;
        let prefix = self.setting_prefix;
        let advice = match cause {
            Error::AlertReceived(
                DecryptError
                | BadCertificate
                | UnknownCA
                | UnsupportedCertificate
                | CertificateRequired
                | CertificateUnknown
                | CertificateExpired,
            ) => format!("; the server wants a client certificate that it trusts, in {prefix}ssl.keystore.location"),
            Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            ) => format!(
                "; connect by a name that the server's certificate has, or set \
                 {prefix}ssl.endpoint.identification.algorithm to none"
            ),
            Error::InvalidCertificate(_) => {
                format!("; the server's certificate is checked against {prefix}ssl.truststore.location")
            }
            Error::InvalidMessage(_) => "; the server may not be using TLS on that port".to_owned(),
            _ => String::new(),
        };
        Some(TlsFailure { cause: cause.clone(), advice })
    }
}

/// What a server's certificate is checked against.
#[derive(Debug)]
struct TrustPolicy {
    /// The certificates of the trust store.
    certificates: Vec<CertificateDer<'static>>,
    /// The same certificates as trust anchors.
    roots: RootCertStore,
    verify_hostname: bool,
}

impl TrustPolicy {
    /// Returns whether `certificate` is itself in the trust store, and is valid now.
    fn trusts_directly(&self, certificate: &CertificateDer<'_>) -> bool {
        let is_in_store = self.certificates.iter().any(|trusted| trusted == certificate);
        is_in_store && parse_x509_certificate(certificate).is_ok_and(|(_, parsed)| parsed.validity().is_valid())
    }
}

#[derive(Debug)]
struct BrokerCertVerifier {
    /// If this is `None`, every certificate is accepted.
    policy: Option<TrustPolicy>,
    algorithms: WebPkiSupportedAlgorithms,
}

/// Returns a configuration that verifies servers against the trust store in `settings`, or against the system's
/// certificates if there is no trust store. This blocks on the disk.
pub fn verifying_tls_config(settings: &ClientTls) -> Result<TlsClient, TlsError> {
    let certificates = if settings.trust_store.is_empty() {
        rustls_native_certs::load_native_certs().certs
    } else {
        KeyStoreContents::read(&settings.trust_store, &settings.trust_store_passwords)?.certificates
    };

    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates.iter().cloned());
    if roots.is_empty() {
        let setting = settings.trust_store_setting;
        return Err(TlsError::new(format!("there is no certificate to trust; {setting} names a file with some")));
    }

    let policy = TrustPolicy { certificates, roots, verify_hostname: settings.verify_hostname };
    let config = build_config(Some(policy), &settings.key_store, &settings.key_store_passwords)?;
    let setting_prefix = settings.trust_store_setting.trim_end_matches("ssl.truststore.location");
    Ok(TlsClient { config, setting_prefix, settings: Some(Arc::new(settings.clone())) })
}

/// Returns a configuration that accepts any server. It is only for asking a listener on this machine for something
/// that is not secret. If the listener requires a client certificate, the client presents the listener's own.
pub fn unverified_tls_config(listener: &TlsSettings) -> Result<TlsClient, TlsError> {
    config_for_own_listener(None, listener)
}

/// Returns a configuration that accepts only a server with the listener's certificate, so that a command can send a
/// password to its own broker under any host name. This blocks on the disk.
pub fn own_listener_tls_config(listener: &TlsSettings) -> Result<TlsClient, TlsError> {
    let certificates = KeyStoreContents::read(&listener.key_store, &listener.key_store_passwords)?.certificates;
    let policy = TrustPolicy { certificates, roots: RootCertStore::empty(), verify_hostname: false };
    config_for_own_listener(Some(policy), listener)
}

fn config_for_own_listener(policy: Option<TrustPolicy>, listener: &TlsSettings) -> Result<TlsClient, TlsError> {
    let key_store = if listener.client_auth == ClientAuth::Required { &listener.key_store[..] } else { &[] };
    let config = build_config(policy, key_store, &listener.key_store_passwords)?;
    Ok(TlsClient { config, setting_prefix: "", settings: None })
}

/// Builds a client configuration. If `key_store` is empty, the client presents no certificate.
fn build_config(
    policy: Option<TrustPolicy>,
    key_store: &[KeyMaterial],
    passwords: &[Secret],
) -> Result<Arc<ArcSwap<ClientConfig>>, TlsError> {
    let provider = Arc::new(crypto_provider(&[])?);
    let verifier = BrokerCertVerifier { policy, algorithms: provider.signature_verification_algorithms };
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .map_err(TlsError::new)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    if key_store.is_empty() {
        return Ok(Arc::new(ArcSwap::from_pointee(builder.with_no_client_auth())));
    }

    let identity = KeyStoreContents::read(key_store, passwords)?.into_identity(&provider)?;
    Ok(Arc::new(ArcSwap::from_pointee(builder.with_client_cert_resolver(identity))))
}

impl ServerCertVerifier for BrokerCertVerifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        server_name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(policy) = &self.policy else {
            return Ok(ServerCertVerified::assertion());
        };

        // As in Java, a common name can match a host name, but never an IP address.
        let restated = if policy.verify_hostname && matches!(server_name, ServerName::DnsName(_)) {
            RestatedCertificate::with_common_name_as_host(certificate)
        } else {
            None
        };
        let restated = restated.or_else(|| RestatedCertificate::new(certificate));
        let parsed = ParsedCertificate::try_from(restated.as_ref().map_or(certificate, |restated| &restated.der))?;
        // A self-signed certificate often marks itself as a CA, and chain verification rejects a CA as the server's own
        // certificate. So a certificate that is itself in the trust store needs no chain.
        if !policy.trusts_directly(certificate) {
            let roots = &policy.roots;
            let algorithms = self.algorithms.all;
            let verified = match &restated {
                Some(restated) => restated.verify(intermediates, roots, KeyUsage::server_auth(), now, algorithms),
                None => verify_server_cert_signed_by_trust_anchor(&parsed, roots, intermediates, now, algorithms),
            };
            verified.map_err(explain_version_error)?;
        }
        if policy.verify_hostname {
            // A certificate that lacks alternative names, or has unreadable ones, is not the trust store's fault either.
            verify_server_name(&parsed, server_name).map_err(|error| match error {
                Error::InvalidCertificate(CertificateError::NotValidForNameContext { .. }) => error,
                _ => CertificateError::NotValidForName.into(),
            })?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, &readable_by_rustls(certificate), signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, &readable_by_rustls(certificate), signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
