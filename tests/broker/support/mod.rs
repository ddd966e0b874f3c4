//! Brokers to test against, a client that sends raw requests, and helpers that several test files share.

pub mod acls;
mod batches;
#[cfg(target_os = "linux")]
mod bombs;
mod client;
mod configs;
mod embedded;
mod error_codes;
mod etcd;
mod files;
mod http;
mod node_status;
mod offsets;
mod ports;
mod process;
mod quotas;
mod replica_set;
mod s3;
mod sasl;
mod share_consumer;
mod transactional;
#[cfg(target_os = "linux")]
mod usage;

use std::time::{Duration, Instant};

pub use batches::{Codec, compress_batch, timed_batch, with_payload, zstd_records};
#[cfg(target_os = "linux")]
pub use bombs::decompression_bombs;
pub use client::{Client, batch, text, values};
pub use configs::ConfigResource;
pub use embedded::EmbeddedBroker;
pub use error_codes::*;
pub use etcd::Etcd;
pub use files::{copy_tree, files_under};
pub use http::{HTTP_LISTENER, HttpClient};
pub use node_status::NodeStatus;
pub use ports::ReservedPort;
pub use process::{BrokerProcess, failure_message, kbroker_command, run_health_command};
pub use replica_set::{Node, ReplicaSet};
pub use s3::S3Server;
pub use sasl::{SCRAM_SHA_256, SCRAM_SHA_512, ScramClient};
pub use share_consumer::{ACCEPT, Delivery, RELEASE, SHARE_GROUP, ShareConsumer};
pub use transactional::{TransactionalProducer, TxnResult, TxnVersion};

/// The longest that a test waits for anything before it fails.
pub const TIMEOUT: Duration = Duration::from_secs(30);

/// The file name of a partition's segment with base offset 0.
pub const FIRST_SEGMENT: &str = "00000000000000000000.log";

/// Polls until `poll` returns a value, and returns the value. `what` names the awaited event in the failure message.
#[track_caller]
pub fn wait_for<T>(what: &str, mut poll: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + TIMEOUT;
    loop {
        if let Some(value) = poll() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// Polls until `condition` holds. `what` names the awaited event in the failure message.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// Returns the position of the first occurrence of `needle` in `bytes`.
pub fn find_text(bytes: &[u8], needle: &str) -> Option<usize> {
    bytes.windows(needle.len()).position(|window| window == needle.as_bytes())
}

/// Returns whether `needle` occurs in `bytes`.
pub fn contains_text(bytes: &[u8], needle: &str) -> bool {
    find_text(bytes, needle).is_some()
}

/// Returns `payload` after its length as a big-endian 32-bit integer.
pub fn length_prefixed(payload: &[u8]) -> Vec<u8> {
    let length = payload.len() as u32;
    [&length.to_be_bytes()[..], payload].concat()
}

/// Fails unless `text` contains `part`. The failure message shows all of `text`.
#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is missing from:\n{text}");
}

/// Fails if `text` contains `part`. The failure message shows all of `text`.
#[track_caller]
pub fn assert_not_contains(text: &str, part: &str) {
    assert!(!text.contains(part), "{part:?} should not be in:\n{text}");
}
