//! Makes the certificate and the settings of the brokers' TLS listener, and performs the client's handshake.

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result};
use rcgen::{CertifiedKey, KeyPair};
use rustls::crypto::{CryptoProvider, ring};
use rustls::{ClientConfig, ClientConnection, RootCertStore, SupportedCipherSuite};

use crate::broker;
use crate::client::TIMEOUT;

/// Kafka and its Java client agree on this suite by default. The load offers no other, so both brokers use it.
static CIPHER_SUITE: &SupportedCipherSuite = &ring::cipher_suite::TLS13_AES_256_GCM_SHA384;

/// The self-signed certificate and key that both brokers present, and that the load trusts.
static IDENTITY: LazyLock<CertifiedKey<KeyPair>> = LazyLock::new(|| {
    rcgen::generate_simple_self_signed([address().ip().to_string()]).expect("an address can be certified")
});

/// Returns the TLS listener's address. It is two ports above the plain listener, since Kafka's controller lies between.
pub fn address() -> SocketAddr {
    let plain = broker::address();
    SocketAddr::new(plain.ip(), plain.port() + 2)
}

/// Writes the key store into `directory`, and returns the settings that make either broker use it.
pub fn write_key_store(directory: &Path) -> Result<[String; 2]> {
    let path = directory.join("broker.pem");
    fs::write(&path, IDENTITY.signing_key.serialize_pem() + &IDENTITY.cert.pem())?;
    Ok(["ssl.keystore.type=PEM".into(), format!("ssl.keystore.location={}", path.display())])
}

/// Performs the handshake, and returns the session. The socket must still be in blocking mode.
pub fn handshake(socket: &mut TcpStream) -> Result<ClientConnection> {
    let mut roots = RootCertStore::empty();
    roots.add(IDENTITY.cert.der().clone())?;
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, and the handshake is not measured")]
    let provider = CryptoProvider { cipher_suites: vec![*CIPHER_SUITE], ..ring::default_provider() };
    let config = ClientConfig::builder_with_provider(provider.into())
        .with_protocol_versions(&[CIPHER_SUITE.version()])?
        .with_root_certificates(roots)
        .with_no_client_auth();

    let mut session = ClientConnection::new(Arc::new(config), address().ip().into())?;
    socket.set_read_timeout(Some(TIMEOUT))?;
    while session.is_handshaking() {
        session.complete_io(socket).context("the TLS handshake failed")?;
    }
    Ok(session)
}
