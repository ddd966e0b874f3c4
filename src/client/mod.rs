//! A small client of the Kafka protocol, which the mirror, the nodes of a replica set and the commands use.

mod login;
#[cfg(test)]
mod tests;
mod tls;

use std::collections::HashMap;
use std::io;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
pub use tls::{TlsClient, TlsFailure, own_listener_tls_config, unverified_tls_config, verifying_tls_config};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::protocol::messages::api_versions::{ApiVersionsRequest, ApiVersionsResponse};
use crate::protocol::{DecodeError, ErrorCode, Message, RequestHeader, read_response};
use crate::security::keys::TlsError;
use crate::settings::{ClientLogin, InterBrokerSettings};

/// The client software name of the health check. A kbroker that cannot take writes answers an ApiVersions request with
/// this name with `KAFKA_STORAGE_ERROR`. A node that does not do its part in its replica set answers it with
/// `LEADER_NOT_AVAILABLE`.
pub const HEALTH_CHECK_SOFTWARE_NAME: &str = "kbroker-health";
/// A larger size prefix is taken as a sign that the other side speaks another protocol.
const MAX_RESPONSE_BYTES: usize = 256 << 20;
/// A request is written in parts of this size, each with a time limit of its own.
const WRITE_STEP_BYTES: usize = 256 << 10;
/// Version 3 is the first version of ApiVersions that carries the client software name.
const API_VERSIONS_VERSION: RangeInclusive<i16> = 3..=3;

/// Why connecting or a request failed.
#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error(transparent)]
    Tls(TlsFailure),
    #[error("there was no answer within {0:?}")]
    TimedOut(Duration),
    #[error("the answer is not Kafka's protocol; is the listener's protocol the one that is set here?")]
    NotKafka,
    #[error("an answer is malformed: {0}")]
    Malformed(#[from] DecodeError),
    #[error("the broker is too old: it lacks version {min_version} of the request with key {api_key}")]
    UnsupportedVersion { api_key: i16, min_version: i16 },
    #[error("the broker answered {0:?}")]
    ErrorResponse(ErrorCode),
    #[error("the login failed: {0}")]
    Login(String),
    #[error(
        "the broker closed the connection; if it always does, the listener's protocol may not be the one that is set here"
    )]
    Closed,
}

/// How to connect to a broker.
#[derive(Clone)]
pub struct ConnectOptions {
    /// The name that is sent as the client id and as the client software name.
    pub software_name: &'static str,
    /// This is `None` for a listener without TLS.
    pub tls: Option<TlsClient>,
    /// This is `None` for a listener without SASL.
    pub login: Option<ClientLogin>,
    /// The time limit for connecting, and for each silence during a request. A response may take any time while its
    /// bytes keep arriving.
    pub request_timeout: Duration,
}

impl ConnectOptions {
    /// Returns the options with which the nodes of a replica set connect to each other. This reads the certificates that
    /// the settings name, and so blocks on the disk.
    pub fn for_node(
        settings: &InterBrokerSettings,
        software_name: &'static str,
        request_timeout: Duration,
    ) -> Result<Self, TlsError> {
        let tls = settings.tls.as_ref().map(verifying_tls_config).transpose()?;
        Ok(Self { software_name, tls, login: settings.login.clone(), request_timeout })
    }

    async fn open_stream(&self, host: &str, port: u16) -> Result<Box<dyn ClientStream>, ClientError> {
        let socket = connect(host, port).await?;
        match &self.tls {
            Some(tls) => Ok(tls.handshake(host, socket).await?),
            None => Ok(Box::new(socket)),
        }
    }

    /// Tells a failure of TLS from other failures of the stream.
    fn explain(&self, error: ClientError) -> ClientError {
        match (&error, &self.tls) {
            (ClientError::Io(cause), Some(tls)) => tls.explain(cause).map_or(error, ClientError::Tls),
            _ => error,
        }
    }
}

/// A TCP stream, with or without TLS.
pub trait ClientStream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> ClientStream for T {}

/// A connection to a broker, with one request in flight at a time.
///
/// The connection must not be used again after an error, or after the future of a call was dropped.
pub struct ClientConnection {
    stream: Box<dyn ClientStream>,
    options: ConnectOptions,
    /// The versions that the broker supports, by API key.
    supported_versions: HashMap<i16, RangeInclusive<i16>>,
    /// The correlation id of the last request.
    correlation_id: i32,
    read_buffer: BytesMut,
    /// From this time on, the client logs in again before its next request. This is `None` if the login does not expire.
    reauthenticate_at: Option<Instant>,
}

impl ClientConnection {
    /// Connects to a broker, asks for its API versions, and logs in if `options` has a login.
    pub async fn open(host: &str, port: u16, options: &ConnectOptions) -> Result<Self, ClientError> {
        let connected = within(options.request_timeout, options.open_stream(host, port)).await?;
        let mut connection = Self {
            stream: connected.map_err(|error| options.explain(error))?,
            options: options.clone(),
            // Until the broker has listed its versions, it is assumed to support the request that asks for them.
            supported_versions: HashMap::from([(ApiVersionsRequest::KEY, API_VERSIONS_VERSION)]),
            correlation_id: 0,
            read_buffer: BytesMut::new(),
            reauthenticate_at: None,
        };

        connection.load_supported_versions().await?;
        if let Some(login) = &options.login {
            connection.log_in(login).await?;
        }
        Ok(connection)
    }

    async fn load_supported_versions(&mut self) -> Result<(), ClientError> {
        let request = ApiVersionsRequest {
            client_software_name: self.options.software_name.into(),
            client_software_version: env!("CARGO_PKG_VERSION").into(),
            ..Default::default()
        };
        let response: ApiVersionsResponse = self.call(API_VERSIONS_VERSION, &request).await?;
        if response.error_code != ErrorCode::NONE {
            return Err(ClientError::ErrorResponse(response.error_code));
        }

        self.supported_versions =
            response.api_keys.iter().map(|api| (api.api_key, api.min_version..=api.max_version)).collect();
        Ok(())
    }

    /// Sends `request` at the highest of `versions` that the broker supports, and returns the response.
    pub async fn call<Request: Message, Response: Message>(
        &mut self,
        versions: RangeInclusive<i16>,
        request: &Request,
    ) -> Result<Response, ClientError> {
        self.reauthenticate_if_due().await?;
        self.send_and_receive(versions, request).await
    }

    /// Does what `call` does, but never logs in first.
    async fn send_and_receive<Request: Message, Response: Message>(
        &mut self,
        versions: RangeInclusive<i16>,
        request: &Request,
    ) -> Result<Response, ClientError> {
        let version = self.highest_common_version(Request::KEY, versions)?;
        self.correlation_id = self.correlation_id.wrapping_add(1);
        let header = RequestHeader {
            api_key: Request::KEY,
            version,
            correlation_id: self.correlation_id,
            client_id: self.options.software_name.into(),
        };
        let response_frame = self.write_and_read_frame(&header.encode(request)).await?;

        let (correlation_id, response) = read_response(response_frame, version)?;
        if correlation_id != self.correlation_id {
            return Err(ClientError::NotKafka);
        }
        Ok(response)
    }

    /// Sends an encoded request and returns its response, both without their size prefix.
    pub async fn exchange_frames(&mut self, request_frame: &[u8]) -> Result<Bytes, ClientError> {
        self.reauthenticate_if_due().await?;
        self.write_and_read_frame(request_frame).await
    }

    async fn write_and_read_frame(&mut self, request_frame: &[u8]) -> Result<Bytes, ClientError> {
        let round_trip = async {
            self.write_frame(request_frame).await?;
            Ok(self.read_frame().await?.freeze())
        };
        let result = round_trip.await;
        result.map_err(|error| self.options.explain(error))
    }

    fn highest_common_version(&self, api_key: i16, mut versions: RangeInclusive<i16>) -> Result<i16, ClientError> {
        let min_version = *versions.start();
        if let Some(supported) = self.supported_versions.get(&api_key)
            && let Some(version) = versions.rfind(|version| supported.contains(version))
        {
            return Ok(version);
        }
        Err(ClientError::UnsupportedVersion { api_key, min_version })
    }

    /// Sends `frame` behind its size prefix.
    async fn write_frame(&mut self, frame: &[u8]) -> Result<(), ClientError> {
        let max_silence = self.options.request_timeout;
        let size_prefix = (frame.len() as u32).to_be_bytes();
        for part in [&size_prefix, frame].concat().chunks(WRITE_STEP_BYTES) {
            within(max_silence, self.stream.write_all(part)).await??;
        }
        Ok(within(max_silence, self.stream.flush()).await??)
    }

    /// Reads the next frame, and returns it without its size prefix.
    async fn read_frame(&mut self) -> Result<BytesMut, ClientError> {
        let max_silence = self.options.request_timeout;
        let size = match within(max_silence, self.stream.read_u32()).await? {
            Ok(size) => size as usize,
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Err(ClientError::Closed),
            Err(error) => return Err(ClientError::Io(error)),
        };
        if size > MAX_RESPONSE_BYTES {
            return Err(ClientError::NotKafka);
        }

        self.read_buffer.reserve(size);
        while self.read_buffer.len() < size {
            let missing_bytes = size - self.read_buffer.len();
            let mut rest_of_frame = (&mut self.stream).take(missing_bytes as u64);
            let read_bytes = within(max_silence, rest_of_frame.read_buf(&mut self.read_buffer)).await??;
            if read_bytes == 0 {
                return Err(ClientError::Closed);
            }
        }
        Ok(self.read_buffer.split())
    }
}

async fn within<T>(limit: Duration, step: impl Future<Output = T>) -> Result<T, ClientError> {
    timeout(limit, step).await.or(Err(ClientError::TimedOut(limit)))
}

/// Opens a TCP connection that sends each request at once.
pub async fn connect(host: &str, port: u16) -> io::Result<TcpStream> {
    let socket = TcpStream::connect((host, port)).await?;
    socket.set_nodelay(true)?;
    Ok(socket)
}
