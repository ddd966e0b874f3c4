//! Encodes and decodes Kafka's frames, and provides a blocking client that waits for each reply.
//!
//! The codecs are those of the kafka-protocol crate, so the load shares no code with the broker it measures.

use std::io::{BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};

use crate::broker::address;

/// How long a broker may keep the benchmark waiting before it counts as stuck.
pub const TIMEOUT: Duration = Duration::from_secs(60);
pub const TIMEOUT_MS: i32 = TIMEOUT.as_millis() as i32;

/// The size of the length with which every frame starts.
pub const LENGTH_BYTES: usize = 4;

/// A request type, with the one version at which the benchmark sends it to both brokers.
pub trait Api: Request {
    const VERSION: i16;
}

macro_rules! versions {
    ($($request:ty => $version:literal,)*) => {
        $(impl Api for $request { const VERSION: i16 = $version; })*
    };
}

versions! {
    AlterPartitionReassignmentsRequest => 0,
    ConsumerGroupHeartbeatRequest => 1,
    CreatePartitionsRequest => 3,
    CreateTopicsRequest => 7,
    DeleteTopicsRequest => 6,
    ElectLeadersRequest => 2,
    EndTxnRequest => 5,
    FetchRequest => 17,
    FindCoordinatorRequest => 3,
    IncrementalAlterConfigsRequest => 1,
    InitProducerIdRequest => 4,
    ListOffsetsRequest => 9,
    MetadataRequest => 12,
    OffsetCommitRequest => 9,
    OffsetFetchRequest => 7,
    ProduceRequest => 13,
    ShareFetchRequest => 1,
    ShareGroupHeartbeatRequest => 1,
}

/// Encodes a request as a whole frame, which may be sent any number of times.
///
/// Replies come in order, so the correlation id is always 0.
pub fn encode<R: Api>(request: &R) -> Result<Vec<u8>> {
    let mut frame = vec![0; LENGTH_BYTES];
    RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(R::VERSION)
        .with_client_id(Some("beside_kafka".into()))
        .encode(&mut frame, R::header_version(R::VERSION))?;
    request.encode(&mut frame, R::VERSION)?;

    let length = u32::try_from(frame.len() - LENGTH_BYTES)?;
    frame[..LENGTH_BYTES].copy_from_slice(&length.to_be_bytes());
    Ok(frame)
}

/// Decodes a reply to `R`, given without its length. Records are not copied.
pub fn decode<R: Api>(mut reply: Bytes) -> Result<R::Response> {
    ResponseHeader::decode(&mut reply, R::Response::header_version(R::VERSION))?;
    R::Response::decode(&mut reply, R::VERSION).context("cannot decode the broker's reply")
}

/// Fails unless the error code of a reply means success.
pub fn check_code(error_code: i16) -> Result<()> {
    match ResponseError::try_from_code(error_code) {
        None => Ok(()),
        Some(error) => bail!("the broker answered with error {error_code} ({error})"),
    }
}

/// Opens a socket to the broker under test.
pub fn connect() -> Result<TcpStream> {
    connect_to(address())
}

/// Opens a socket that sends each write at once.
pub fn connect_to(listener: SocketAddr) -> Result<TcpStream> {
    let stream = TcpStream::connect(listener).context("cannot connect to the broker")?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

/// A blocking plaintext connection. A read or a write fails after [`TIMEOUT`].
pub struct Client {
    stream: BufReader<TcpStream>,
}

impl Client {
    /// Connects to the broker under test.
    pub fn connect() -> Result<Self> {
        Self::connect_to(address())
    }

    /// Connects to any listener, such as a mirror's.
    pub fn connect_to(listener: SocketAddr) -> Result<Self> {
        let stream = connect_to(listener)?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        stream.set_write_timeout(Some(TIMEOUT))?;
        Ok(Self { stream: BufReader::new(stream) })
    }

    /// Sends a request and waits for its reply. The caller checks the error codes.
    pub fn call<R: Api>(&mut self, request: &R) -> Result<R::Response> {
        self.send(&encode(request)?)?;
        decode::<R>(self.receive()?)
    }

    /// Writes encoded bytes, without waiting for a reply.
    pub fn send(&mut self, frame: &[u8]) -> Result<()> {
        self.stream.get_mut().write_all(frame).context("cannot send to the broker")
    }

    /// Waits for the next reply, and returns it without its length.
    pub fn receive(&mut self) -> Result<Bytes> {
        let mut length = [0; LENGTH_BYTES];
        self.stream.read_exact(&mut length).context("no reply from the broker")?;
        let mut reply = vec![0; u32::from_be_bytes(length) as usize];
        self.stream.read_exact(&mut reply).context("the broker's reply is cut short")?;
        Ok(reply.into())
    }
}
