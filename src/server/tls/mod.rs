//! TLS for a listener: its configuration, the handshake, and whom a client's certificate stands for.

mod stream;
mod subject;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use rustls::server::WebPkiClientVerifier;
use rustls::version::{TLS12, TLS13};
use rustls::{InvalidMessage, RootCertStore, ServerConfig};
use stream::{Socket, Stream};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use crate::security::Principal;
use crate::security::keys::{Contents, TlsError, plain, provider};
use crate::settings::{ClientAuth, TlsSettings};

const ALERT_TIME: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum HandshakeError {
    #[error("it did not speak TLS, and this listener does")]
    NotTls,
    #[error("its TLS handshake failed: {0}")]
    Refused(rustls::Error),
    #[error("no rule of ssl.principal.mapping.rules fits its certificate's name, {0:?}")]
    NoRule(String),
    #[error(transparent)]
    Broken(io::Error),
}

pub struct Tls {
    acceptor: TlsAcceptor,
    settings: TlsSettings,
}

impl Tls {
    /// Blocks.
    pub fn load(settings: &TlsSettings) -> Result<Self, TlsError> {
        let provider = Arc::new(provider(&settings.cipher_suites)?);
        let (chain, key) =
            Contents::read(&settings.identity, &settings.identity_passwords)?.into_identity(&provider)?;
        let versions = [&TLS12, &TLS13].into_iter().zip(settings.versions).filter(|(_, allowed)| *allowed);
        let builder = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&Vec::from_iter(versions.map(|(version, _)| version)))
            .or(Err(plain("ssl.cipher.suites has none for the versions in ssl.enabled.protocols")))?;
        let builder = if settings.client_auth == ClientAuth::None {
            builder.with_no_client_auth()
        } else {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(
                Contents::read(&settings.trusted, settings.trusted_password.as_slice())?.certificates,
            );
            let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider);
            let verifier =
                if settings.client_auth == ClientAuth::Requested { verifier.allow_unauthenticated() } else { verifier };
            builder.with_client_cert_verifier(verifier.build().or(Err(plain("the trust store has no certificate")))?)
        };
        let mut config = builder.with_single_cert(chain, key).map_err(plain)?;
        // Connections last long, and a resumed session would spare a certificate its next check.
        (config.session_storage, config.send_tls13_tickets) = (Arc::new(rustls::server::NoServerSessionStorage {}), 0);
        Ok(Self { acceptor: Arc::new(config).into(), settings: settings.clone() })
    }

    pub async fn accept(&self, socket: TcpStream) -> Result<Stream, HandshakeError> {
        let (error, mut socket) = match self.acceptor.accept(Socket::new(socket)).into_fallible().await {
            Ok(stream) => return Ok(stream),
            Err(failure) => failure,
        };
        Err(match error.downcast() {
            Ok(rustls::Error::InvalidMessage(InvalidMessage::InvalidContentType)) => HandshakeError::NotTls,
            Ok(refusal) => {
                // Under TLS 1.3 the client is writing already, and a reset would keep it from reading the alert.
                let _ = timeout(ALERT_TIME, tokio::io::copy(&mut socket, &mut tokio::io::sink())).await;
                HandshakeError::Refused(refusal)
            }
            Err(other) => HandshakeError::Broken(other),
        })
    }

    pub fn principal(&self, stream: &Stream) -> Result<Principal, HandshakeError> {
        let Some([certificate, ..]) = stream.get_ref().1.peer_certificates() else { return Ok(Principal::anonymous()) };
        let unreadable = rustls::Error::InvalidCertificate(rustls::CertificateError::BadEncoding);
        let subject = subject::of(certificate).ok_or(HandshakeError::Refused(unreadable))?;
        self.settings.user_of(&subject).map(|user| Principal::user(user.into())).ok_or(HandshakeError::NoRule(subject))
    }
}
