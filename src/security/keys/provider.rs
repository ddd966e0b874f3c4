//! Chooses the cryptography that rustls uses.

use rustls::SupportedCipherSuite;
use rustls::crypto::CryptoProvider;

use super::TlsError;

/// Returns a provider with the cipher suites that have these standard names. An empty list enables all suites.
pub fn crypto_provider(enabled_suites: &[String]) -> Result<CryptoProvider, TlsError> {
    #[expect(
        deprecated,
        reason = "ring has no post-quantum key exchange, and the other provider is a far larger build"
    )]
    let mut provider = rustls::crypto::ring::default_provider();
    if enabled_suites.is_empty() {
        return Ok(provider);
    }

    let supported_suites: Vec<String> = provider.cipher_suites.iter().map(standard_name).collect();
    provider.cipher_suites.retain(|suite| enabled_suites.contains(&standard_name(suite)));
    if provider.cipher_suites.is_empty() {
        return Err(TlsError::new(format!("ssl.cipher.suites has none of {}", supported_suites.join(", "))));
    }

    for name in enabled_suites {
        if !supported_suites.contains(name) {
            tracing::warn!("ssl.cipher.suites has {name:?}, which is not served");
        }
    }
    Ok(provider)
}

/// Returns the name that IANA and Java use. rustls differs only in writing `TLS13_` for the suites of TLS 1.3.
fn standard_name(suite: &SupportedCipherSuite) -> String {
    format!("{:?}", suite.suite()).replace("TLS13_", "TLS_")
}
