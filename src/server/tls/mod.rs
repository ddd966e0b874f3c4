//! TLS for a listener: its configuration, the handshake, and the principal that a client's certificate stands for.

mod client_verifier;
mod stream;
mod subject;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use client_verifier::TrustStoreVerifier;
use rustls::server::NoServerSessionStorage;
use rustls::version::{TLS12, TLS13};
use rustls::{CertificateError, InvalidMessage, ServerConfig, SupportedProtocolVersion};
use stream::{BufferedSocket, ServerTlsStream};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use crate::security::Principal;
use crate::security::keys::{KeyStoreContents, TlsError, crypto_provider};
use crate::settings::{ClientAuth, TlsSettings};

/// How long the socket stays open after a failed handshake, so that the client can read the alert.
const ALERT_LINGER: Duration = Duration::from_secs(1);

/// Why a client did not get a TLS session. Each text follows "refused a connection from …:" in the log.
#[derive(Debug, thiserror::Error)]
pub enum HandshakeError {
    #[error("it did not speak TLS, and this listener does")]
    NotTls,
    #[error("its TLS handshake failed: {0}")]
    Failed(rustls::Error),
    #[error("no rule of ssl.principal.mapping.rules fits its certificate's name, {0:?}")]
    NoMappingRule(String),
    #[error(transparent)]
    Io(io::Error),
}

/// The server side of TLS for one listener, with its key and certificates loaded.
pub struct TlsServer {
    acceptor: TlsAcceptor,
    settings: TlsSettings,
}

impl TlsServer {
    /// Reads the key store and the trust store that `settings` name. This blocks on the disk.
    pub fn load(settings: &TlsSettings) -> Result<Self, TlsError> {
        let provider = Arc::new(crypto_provider(&settings.cipher_suites)?);
        let key_store = KeyStoreContents::read(&settings.key_store, &settings.key_store_passwords)?;
        let identity = key_store.into_identity(&provider)?;

        let builder = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&enabled_versions(settings))
            .map_err(|_| TlsError::new("ssl.cipher.suites has none for the versions in ssl.enabled.protocols"))?;
        let builder = if settings.client_auth == ClientAuth::None {
            builder.with_no_client_auth()
        } else {
            builder.with_client_cert_verifier(Arc::new(TrustStoreVerifier::load(settings, provider)?))
        };
        let mut config = builder.with_cert_resolver(identity);

        // Sessions are never resumed. Connections last long, so resumption would gain little, and it would let a
        // certificate skip its next check.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Ok(Self { acceptor: TlsAcceptor::from(Arc::new(config)), settings: settings.clone() })
    }

    /// Performs the handshake on a new connection.
    pub async fn accept(&self, socket: TcpStream) -> Result<ServerTlsStream, HandshakeError> {
        let (error, mut socket) = match self.acceptor.accept(BufferedSocket::new(socket)).into_fallible().await {
            Ok(stream) => return Ok(stream),
            Err(failure) => failure,
        };
        match error.downcast::<rustls::Error>() {
            Ok(rustls::Error::InvalidMessage(InvalidMessage::InvalidContentType)) => Err(HandshakeError::NotTls),
            Ok(tls_error) => {
                // Under TLS 1.3 the client is already writing. Closing now would reset the connection, and the client
                // would never read the alert.
                let _ = timeout(ALERT_LINGER, tokio::io::copy(&mut socket, &mut tokio::io::sink())).await;
                Err(HandshakeError::Failed(tls_error))
            }
            Err(io_error) => Err(HandshakeError::Io(io_error)),
        }
    }

    /// Maps the client's certificate to a principal. A client without a certificate is anonymous.
    pub fn principal(&self, stream: &ServerTlsStream) -> Result<Principal, HandshakeError> {
        let (_, session) = stream.get_ref();
        let Some([certificate, ..]) = session.peer_certificates() else {
            return Ok(Principal::anonymous());
        };
        let Some(subject) = subject::distinguished_name(certificate) else {
            return Err(HandshakeError::Failed(rustls::Error::InvalidCertificate(CertificateError::BadEncoding)));
        };
        match self.settings.map_subject_to_user(&subject) {
            Some(user) => Ok(Principal::user(user.into())),
            None => Err(HandshakeError::NoMappingRule(subject)),
        }
    }
}

/// Returns the TLS versions that `ssl.enabled.protocols` allows.
fn enabled_versions(settings: &TlsSettings) -> Vec<&'static SupportedProtocolVersion> {
    let [tls12_enabled, tls13_enabled] = settings.versions;
    let mut versions = Vec::new();
    if tls12_enabled {
        versions.push(&TLS12);
    }
    if tls13_enabled {
        versions.push(&TLS13);
    }
    versions
}
