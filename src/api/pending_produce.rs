//! Changes the response to a Produce whose batches were appended, but are not committed when its wait ends.
//!
//! That is rare, so the response is encoded as a success, and is decoded again if it turns out not to be one.

use std::time::Duration;

use crate::log::{LogManager, Ticket};
use crate::protocol::messages::produce::ProduceResponse;
use crate::protocol::{ErrorCode, Frame, Offset, read_response, response_frame};

/// A produce waits at least this long, whatever its timeout. Kafka has no wait for acks=1, so a client may give none.
const MIN_TIMEOUT: Duration = Duration::from_secs(1);

/// What the leader of a replica set keeps of a Produce until its round ends.
pub struct PendingProduce {
    version: i16,
    timeout_ms: i32,
    /// The tickets that need standbys to be in sync, each with its position among all partitions of the response.
    tickets_with_minimum: Vec<(usize, Ticket)>,
}

impl PendingProduce {
    pub(super) fn new(version: i16, timeout_ms: i32) -> Self {
        Self { version, timeout_ms, tickets_with_minimum: Vec::new() }
    }

    /// Records the ticket of the partition at this position. The positions must rise.
    pub(super) fn add(&mut self, position: usize, ticket: Ticket) {
        if ticket.has_min_in_sync() {
            self.tickets_with_minimum.push((position, ticket));
        }
    }

    pub fn timeout(&self) -> Duration {
        Duration::from_millis(self.timeout_ms.max(0) as u64).max(MIN_TIMEOUT)
    }

    /// Fails every partition that was appended to, because the round has not ended in time.
    pub fn time_out(&self, response: Frame) -> Option<Frame> {
        self.fail_partitions(response, ErrorCode::REQUEST_TIMED_OUT, |_| true)
    }

    /// Fails the partitions for which the round has ended with too few nodes in sync.
    pub fn fail_below_min_in_sync(&self, response: Frame, log_manager: &LogManager) -> Option<Frame> {
        let tickets = &self.tickets_with_minimum;
        self.fail_partitions(response, ErrorCode::NOT_ENOUGH_REPLICAS_AFTER_APPEND, |position| {
            let found = tickets.binary_search_by_key(&position, |(position, _)| *position);
            found.is_ok_and(|index| !log_manager.is_durable(tickets[index].1))
        })
    }

    fn fail_partitions(&self, frame: Frame, code: ErrorCode, has_failed: impl Fn(usize) -> bool) -> Option<Frame> {
        let decoded = read_response::<ProduceResponse>(frame.into_bytes_without_size(), self.version);
        let (correlation_id, mut response) = decoded.ok()?;

        let partitions = response.responses.iter_mut().flat_map(|topic| &mut topic.partition_responses);
        for (position, partition) in partitions.enumerate() {
            if partition.error_code == ErrorCode::NONE && has_failed(position) {
                partition.error_code = code;
                partition.base_offset = Offset::NONE;
            }
        }
        Some(response_frame(correlation_id, &response, self.version))
    }
}
