//! Waiting for a coordinator, which Kafka sets up on first use.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use kafka_protocol::messages::{FindCoordinatorRequest, GroupId, OffsetFetchRequest};

use crate::client::{Client, PATIENCE, check_code};
use crate::topic::Topic;

pub struct Coordinator {
    key_type: i8,
    /// Where it keeps its state.
    pub topic: &'static str,
}

pub const GROUPS: Coordinator = Coordinator { key_type: 0, topic: "__consumer_offsets" };
pub const TRANSACTIONS: Coordinator = Coordinator { key_type: 1, topic: "__transaction_state" };

impl Coordinator {
    /// Tries `first_request` until the coordinator of the key serves it.
    pub fn when_ready<T>(&self, key: &str, mut first_request: impl FnMut() -> Result<T>) -> Result<T> {
        let find = FindCoordinatorRequest::default().with_key(key.to_owned().into()).with_key_type(self.key_type);
        let started = Instant::now();
        loop {
            match check_code(Client::connect()?.call(&find)?.error_code).and_then(|()| first_request()) {
                Ok(answer) => return Ok(answer),
                Err(error) => ensure!(started.elapsed() < PATIENCE, error.context("the coordinator does not serve")),
            }
            sleep(Duration::from_millis(10));
        }
    }
}

/// A group id that was not used before, whose coordinator is ready.
pub fn new_group(topic: &Topic, index: usize) -> Result<GroupId> {
    let group = GroupId(format!("{}-{index}", topic.name.0).into());
    let request = OffsetFetchRequest::default().with_group_id(group.clone());
    GROUPS.when_ready(&group, || check_code(Client::connect()?.call(&request)?.error_code))?;
    Ok(group)
}
