//! Waits for the group or transaction coordinator, which Kafka sets up on first use.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use kafka_protocol::messages::{FindCoordinatorRequest, GroupId, OffsetFetchRequest};

use crate::client::{Client, TIMEOUT, check_code};
use crate::topic::Topic;

const RETRY_INTERVAL: Duration = Duration::from_millis(10);

/// A kind of coordinator.
pub struct Coordinator {
    /// The key type that selects this kind in FindCoordinator.
    key_type: i8,
    /// The internal topic in which the coordinator keeps its state.
    pub topic: &'static str,
}

pub const GROUPS: Coordinator = Coordinator { key_type: 0, topic: "__consumer_offsets" };
pub const TRANSACTIONS: Coordinator = Coordinator { key_type: 1, topic: "__transaction_state" };

impl Coordinator {
    /// Retries `first_request` until the coordinator of `key` serves it, and returns the answer.
    pub fn retry_until_ready<T>(&self, key: &str, mut first_request: impl FnMut() -> Result<T>) -> Result<T> {
        let find = FindCoordinatorRequest::default().with_key(key.to_owned().into()).with_key_type(self.key_type);
        let started = Instant::now();
        loop {
            let found = Client::connect()?.call(&find)?;
            let attempt = check_code(found.error_code).and_then(|()| first_request());
            match attempt {
                Ok(answer) => return Ok(answer),
                Err(error) => ensure!(started.elapsed() < TIMEOUT, error.context("the coordinator does not serve")),
            }
            sleep(RETRY_INTERVAL);
        }
    }
}

/// Returns a group id that was not used before, once its coordinator is ready.
pub fn new_group_id(topic: &Topic, index: usize) -> Result<GroupId> {
    let group = GroupId(format!("{}-{index}", topic.name.as_str()).into());
    let request = OffsetFetchRequest::default().with_group_id(group.clone());
    GROUPS.retry_until_ready(&group, || {
        let reply = Client::connect()?.call(&request)?;
        check_code(reply.error_code)
    })?;
    Ok(group)
}
