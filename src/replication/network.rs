//! How a node reaches the other nodes. The simulation puts a faulty network in place of TCP.

use std::time::Duration;

use bytes::Bytes;

use super::messages::VERSION;
use super::{Address, BoxFuture};
use crate::client::{ClientConnection, ClientError, ConnectOptions, TlsClient};
use crate::protocol::{Message, RequestHeader, read_response};
use crate::security::keys::TlsError;
use crate::settings::InterBrokerSettings;

const CLIENT_ID: &str = "kbroker-replication";

pub trait Network: Send + Sync {
    /// Connects to the inter-broker listener at this address, and logs in.
    fn connect<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, Result<Box<dyn Connection>, ClientError>>;
}

/// A connection with one request in flight at a time. It must not be used again after an error, or after the future of
/// a call was dropped.
pub trait Connection: Send {
    /// Sends a request and returns its response, both without their size prefix.
    fn round_trip<'a>(&'a mut self, request: &'a [u8]) -> BoxFuture<'a, Result<Bytes, ClientError>>;
}

impl dyn Connection {
    /// Sends one of the requests that only kbroker has, such as those in `messages`.
    pub async fn call<Request: Message, Response: Message>(
        &mut self,
        request: &Request,
    ) -> Result<Response, ClientError> {
        let header =
            RequestHeader { api_key: Request::KEY, version: VERSION, correlation_id: 0, client_id: CLIENT_ID.into() };
        let frame = self.round_trip(&header.encode(request)).await?;
        let (_correlation_id, response) = read_response(frame, VERSION)?;
        Ok(response)
    }
}

/// The network of a real node, with the TLS and the login of the inter-broker listener.
pub struct TcpNetwork(ConnectOptions);

impl TcpNetwork {
    /// Reads the certificates that the settings name. This blocks on the disk.
    pub fn new(settings: &InterBrokerSettings, request_timeout: Duration) -> Result<Self, TlsError> {
        ConnectOptions::for_node(settings, CLIENT_ID, request_timeout).map(Self)
    }

    pub fn tls(&self) -> Option<&TlsClient> {
        self.0.tls.as_ref()
    }
}

/// Returns the host under which the other nodes know a listener that is on every interface and advertises no host.
pub fn machine_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

impl Network for TcpNetwork {
    fn connect<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, Result<Box<dyn Connection>, ClientError>> {
        Box::pin(async move {
            let connection = ClientConnection::open(&address.host, address.port, &self.0).await?;
            Ok(Box::new(connection) as Box<dyn Connection>)
        })
    }
}

impl Connection for ClientConnection {
    fn round_trip<'a>(&'a mut self, request: &'a [u8]) -> BoxFuture<'a, Result<Bytes, ClientError>> {
        Box::pin(self.exchange_frames(request))
    }
}
