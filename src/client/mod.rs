//! The broker as a client of the Kafka protocol.

mod login;
mod trust;

use std::collections::HashMap;
use std::io;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
pub use trust::{trusting, trusting_anyone};

use crate::protocol::messages::api_versions::{ApiVersionsRequest, ApiVersionsResponse};
use crate::protocol::{DecodeError, ErrorCode, Message, RequestHeader, read_response};
use crate::settings::ClientLogin;

/// A kbroker that cannot take writes answers the ApiVersions of this software with `KAFKA_STORAGE_ERROR`.
pub const HEALTH_CHECK: &str = "kbroker-health";
const MAX_REPLY_BYTES: usize = 256 << 20;

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("{0}{advice}", advice = tls_advice(.0))]
    Io(#[from] io::Error),
    #[error("there was no answer within {0:?}")]
    Silent(Duration),
    #[error("the answer is not Kafka's protocol; is the listener's protocol the one that is set here?")]
    Foreign,
    #[error("an answer is malformed: {0}")]
    Malformed(#[from] DecodeError),
    #[error("the broker is too old: it lacks version {1} of the request with key {0}")]
    TooOld(i16, i16),
    #[error("the broker answered {0:?}")]
    Refused(ErrorCode),
    #[error("the login failed: {0}")]
    Login(String),
    #[error(
        "the broker closed the connection; if it always does, the listener's protocol may not be the one that is set here"
    )]
    Closed,
}

/// The words of rustls do not say whose certificate is at fault.
fn tls_advice(error: &io::Error) -> &'static str {
    use rustls::AlertDescription::*;
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::AlertReceived(
            DecryptError | BadCertificate | UnknownCA | CertificateRequired | CertificateUnknown | CertificateExpired,
        )) => "; the broker wants a client certificate that it trusts, from a mirror in mirror.ssl.keystore.location",
        Some(rustls::Error::InvalidCertificate(_)) => {
            "; a mirror checks the broker's certificate against mirror.ssl.truststore.location"
        }
        _ => "",
    }
}

/// How connections are made.
#[derive(Clone)]
pub struct ConnectOptions {
    pub software: &'static str,
    pub tls: Option<Arc<ClientConfig>>,
    pub login: Option<ClientLogin>,
    /// For connecting, and for each request.
    pub request_timeout: Duration,
}

trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

/// One request at a time. After an error, or a call that was dropped, it is of no more use.
pub struct ClientConnection {
    stream: Box<dyn Stream>,
    route: ConnectOptions,
    versions: HashMap<i16, RangeInclusive<i16>>,
    correlation_id: i32,
    buffer: BytesMut,
}

impl ClientConnection {
    pub async fn open(host: &str, port: u16, route: &ConnectOptions) -> Result<Self, ClientError> {
        let stream = timeout(route.request_timeout, connect(host, port, route))
            .await
            .or(Err(ClientError::Silent(route.request_timeout)))??;
        let versions = [(ApiVersionsRequest::KEY, 3..=3)].into();
        let mut connection =
            Self { stream, route: route.clone(), versions, correlation_id: 0, buffer: BytesMut::new() };
        let (client_software_name, client_software_version) = (route.software.into(), env!("CARGO_PKG_VERSION").into());
        let hello = ApiVersionsRequest { client_software_name, client_software_version, ..Default::default() };
        let answer: ApiVersionsResponse = connection.call(3..=3, &hello).await?;
        if answer.error_code != ErrorCode::NONE {
            return Err(ClientError::Refused(answer.error_code));
        }
        connection.versions =
            answer.api_keys.iter().map(|api| (api.api_key, api.min_version..=api.max_version)).collect();
        if let Some(login) = &route.login {
            connection.log_in(login).await?;
        }
        Ok(connection)
    }

    /// At the highest of these versions that the broker has.
    pub async fn call<Q: Message, R: Message>(
        &mut self,
        versions: RangeInclusive<i16>,
        request: &Q,
    ) -> Result<R, ClientError> {
        let served = |version: &i16| self.versions.get(&Q::KEY).is_some_and(|served| served.contains(version));
        let version = versions.clone().rfind(served).ok_or(ClientError::TooOld(Q::KEY, *versions.start()))?;
        self.correlation_id = self.correlation_id.wrapping_add(1);
        let (correlation_id, client_id) = (self.correlation_id, self.route.software.into());
        let body = RequestHeader { api_key: Q::KEY, version, correlation_id, client_id }.encode(request);
        let patience = self.route.request_timeout;
        let frame = timeout(patience, self.exchange(&body)).await.or(Err(ClientError::Silent(patience)))??;
        let (answered, response) = read_response(frame.freeze(), version)?;
        if answered == correlation_id { Ok(response) } else { Err(ClientError::Foreign) }
    }

    async fn exchange(&mut self, body: &[u8]) -> Result<BytesMut, ClientError> {
        self.stream.write_all(&[&(body.len() as u32).to_be_bytes(), body].concat()).await?;
        self.stream.flush().await?;
        let size = match self.stream.read_u32().await {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Err(ClientError::Closed),
            size => size? as usize,
        };
        if size > MAX_REPLY_BYTES {
            return Err(ClientError::Foreign);
        }
        self.buffer.reserve(size);
        while self.buffer.len() < size {
            let missing = size - self.buffer.len();
            if (&mut self.stream).take(missing as u64).read_buf(&mut self.buffer).await? == 0 {
                return Err(ClientError::Closed);
            }
        }
        Ok(self.buffer.split())
    }
}

async fn connect(host: &str, port: u16, route: &ConnectOptions) -> io::Result<Box<dyn Stream>> {
    let socket = TcpStream::connect((host, port)).await?;
    socket.set_nodelay(true)?;
    let Some(config) = &route.tls else { return Ok(Box::new(socket)) };
    let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
    Ok(Box::new(TlsConnector::from(config.clone()).connect(name, socket).await?))
}
