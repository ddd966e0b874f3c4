//! Tests of the time limit on silence. The streams are in memory.

use tokio::io::{DuplexStream, duplex};
use tokio::time::sleep;

use super::*;

const MAX_SILENCE: Duration = Duration::from_secs(1);

fn connect_in_memory() -> (ClientConnection, DuplexStream) {
    let (client_end, broker_end) = duplex(1024);
    let connection = ClientConnection {
        stream: Box::new(client_end),
        options: ConnectOptions { software_name: "test", tls: None, login: None, request_timeout: MAX_SILENCE },
        supported_versions: HashMap::new(),
        correlation_id: 0,
        read_buffer: BytesMut::new(),
        reauthenticate_at: None,
    };
    (connection, broker_end)
}

/// Announces a response of `size` bytes, and sends `content` with a pause before each byte.
async fn respond_slowly(stream: &mut DuplexStream, size: u32, content: &[u8]) {
    stream.write_u32(size).await.unwrap();
    for byte in content {
        sleep(MAX_SILENCE / 20).await;
        stream.write_u8(*byte).await.unwrap();
    }
}

#[tokio::test]
async fn a_response_may_take_longer_than_the_limit_while_its_bytes_keep_arriving() {
    let (mut connection, mut broker) = connect_in_memory();
    let (response, ()) = tokio::join!(connection.exchange_frames(b"ask"), respond_slowly(&mut broker, 30, &[7; 30]));
    assert_eq!(response.unwrap(), [7; 30][..]);
}

#[tokio::test]
async fn silence_in_the_middle_of_a_response_times_out() {
    let (mut connection, mut broker) = connect_in_memory();
    let (response, ()) = tokio::join!(connection.exchange_frames(b"ask"), respond_slowly(&mut broker, 8, b"resp"));
    assert!(matches!(response, Err(ClientError::TimedOut(MAX_SILENCE))));
}

#[tokio::test]
async fn a_broker_that_does_not_read_the_request_times_out() {
    let (mut connection, _broker) = connect_in_memory();
    let response = connection.exchange_frames(&[0; 4096]).await;
    assert!(matches!(response, Err(ClientError::TimedOut(MAX_SILENCE))));
}
