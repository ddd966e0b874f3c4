//! Sends the HTTP requests that `object_store` builds.
//!
//! The crate's own transport would need a TLS provider to be installed for the whole process, and its errors hide the
//! store's answer in text. This one turns every failure into a [`Cause`], which `failure` later finds in the
//! crate's error.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use http_body_util::{BodyExt, Limited};
use hyper::header::CONTENT_TYPE;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpResponseBody, HttpService,
};
use reqwest::Url;
use reqwest::redirect::Policy;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};

use super::failure::{NOT_S3, cause_of_answer, cause_of_connection};
use crate::disk::Disk;
use crate::remote::store::error::Cause;
use crate::settings::S3Settings;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Amazon closes a connection that has been idle for about 20 seconds.
const IDLE_TIMEOUT: Duration = Duration::from_secs(15);
/// Each idle connection keeps a socket and a buffer.
const MAX_IDLE_CONNECTIONS: usize = 16;
/// This limits the answers to listings and deletions. A page of 1,000 of the longest keys is smaller.
const MAX_DOCUMENT_BYTES: usize = 8 << 20;
const MAX_ERROR_DOCUMENT_BYTES: usize = 64 << 10;

#[derive(Clone, Debug)]
pub struct Transport {
    /// This client follows `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`.
    proxied: HttpClient,
    /// This client is for the addresses that mean something else to a proxy.
    direct: HttpClient,
}

impl Transport {
    pub fn new(bucket_url: &Url, settings: &S3Settings) -> Result<Self, Cause> {
        let uses_tls = bucket_url.scheme() == "https";
        // The credentials of a role may come over TLS even if the store has none.
        let needs_cas = uses_tls || settings.access_key.is_none();
        let roots = if needs_cas { read_cas(settings)? } else { RootCertStore::empty() };
        if uses_tls && roots.is_empty() {
            return Err(Cause::Other(
                "the system has no CA certificates; install them, or set remote.storage.s3.ca.location".into(),
            ));
        }

        let tls = ClientConfig::builder_with_provider(crypto_provider())
            .with_safe_default_protocol_versions()
            .expect("the provider supports the default versions")
            .with_root_certificates(roots)
            .with_no_client_auth();
        Ok(Self {
            proxied: build_client(reqwest::Client::builder(), tls.clone())?,
            direct: build_client(reqwest::Client::builder().no_proxy(), tls)?,
        })
    }

    async fn send(&self, request: HttpRequest) -> Result<HttpResponse, Cause> {
        let url = Url::parse(&request.uri().to_string())
            .map_err(|_| Cause::Other("an AWS_* variable has a URL that is not valid".into()))?;
        let client = if is_on_this_machine(&url) || is_link_local(&url) { &self.direct } else { &self.proxied };
        let server = url.origin().ascii_serialization();
        let response = client.execute(request).await.map_err(|error| cause_of_connection(&error, &server))?;

        if !response.status().is_success() {
            let (head, body) = response.into_parts();
            // Without its document, an answer still has a status to report.
            let document = Limited::new(body, MAX_ERROR_DOCUMENT_BYTES).collect().await;
            let document = document.map(|document| document.to_bytes()).unwrap_or_default();
            return Err(cause_of_answer(&head, &String::from_utf8_lossy(&document)));
        }

        // A web page would otherwise be taken for an empty listing, or for the confirmation of a write.
        if response.headers().get(CONTENT_TYPE).is_some_and(|value| value.as_bytes().starts_with(b"text/html")) {
            return Err(Cause::Other(NOT_S3.into()));
        }
        let is_about_one_object = url.query().is_none();
        Ok(if is_about_one_object { response } else { response.map(limit_document) })
    }
}

#[async_trait]
impl HttpService for Transport {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        self.send(request).await.map_err(|cause| HttpError::new(HttpErrorKind::Unknown, cause))
    }
}

impl HttpConnector for Transport {
    fn connect(&self, _options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, and the other provider is a far larger build")]
pub fn crypto_provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn build_client(builder: reqwest::ClientBuilder, tls: ClientConfig) -> Result<HttpClient, Cause> {
    let client = builder
        .tls_backend_preconfigured(tls)
        .user_agent(concat!("kbroker/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
        .pool_idle_timeout(IDLE_TIMEOUT)
        .pool_max_idle_per_host(MAX_IDLE_CONNECTIONS)
        // A signature holds for one host, and the session token must not be sent to another.
        .redirect(Policy::none())
        .build();
    client.map(HttpClient::new).map_err(|error| Cause::Other(format!("the HTTP client cannot be set up: {error}")))
}

fn read_cas(settings: &S3Settings) -> Result<RootCertStore, Cause> {
    let mut roots = RootCertStore::empty();
    let Some(path) = &settings.ca_file else {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        return Ok(roots);
    };

    let pem = Disk::default().read(path)?;
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&pem).flatten());
    if roots.is_empty() {
        return Err(Cause::Other(format!("the CA file {} has no certificate in PEM format", path.display())));
    }
    Ok(roots)
}

fn limit_document(body: HttpResponseBody) -> HttpResponseBody {
    HttpResponseBody::new(Limited::new(body, MAX_DOCUMENT_BYTES).map_err(|error| match error.downcast() {
        Ok(error) => *error,
        Err(_) => HttpError::new(HttpErrorKind::Decode, Cause::Other(NOT_S3.into())),
    }))
}

pub fn is_on_this_machine(url: &Url) -> bool {
    url.host_str() == Some("localhost") || ip_address(url).is_some_and(|address| address.is_loopback())
}

/// An instance or a container gets the credentials of its role from such an address.
fn is_link_local(url: &Url) -> bool {
    matches!(ip_address(url), Some(IpAddr::V4(address)) if address.is_link_local())
}

fn ip_address(url: &Url) -> Option<IpAddr> {
    url.host_str()?.trim_matches(['[', ']']).parse().ok()
}
