//! Carries a client's request from a standby to the leader.
//!
//! A request is sent again only if it is certain that no leader has served it.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, sleep, timeout};

use super::messages::{ForwardRequest, ForwardResponse};
use super::{Connection, Node, SetView};
use crate::protocol::{ErrorCode, LeaderEpoch};

/// A node forwards this many requests at a time, each on a connection of its own. Further requests wait in turn.
const MAX_FORWARDED_REQUESTS: usize = 8;
/// A request waits for a leader for this many times the failover timeout.
const MAX_FAILOVERS: u32 = 2;
/// A request is given up after this time, which is how long Kafka's clients wait for a response by default.
const MAX_FORWARDING_TIME: Duration = Duration::from_secs(30);
/// A connection is used again only while it is this young. The leader may have closed an older one, because it was idle or
/// its login had expired, and nobody could tell then whether a request had been served.
const MAX_CONNECTION_AGE: Duration = Duration::from_secs(5);

pub(super) struct Forwarder {
    turns: Semaphore,
    idle_connections: Mutex<Vec<LeaderConnection>>,
}

impl Default for Forwarder {
    fn default() -> Self {
        Self { turns: Semaphore::new(MAX_FORWARDED_REQUESTS), idle_connections: Mutex::default() }
    }
}

struct LeaderConnection {
    connection: Box<dyn Connection>,
    epoch: LeaderEpoch,
    opened_at: Instant,
}

/// The leader's answer. It keeps its request's turn, which limits how many answers can be in memory.
pub struct Forwarded<'a> {
    pub response: ForwardResponse,
    _turn: SemaphorePermit<'a>,
}

/// Why one attempt has failed.
enum Failure {
    NotServed,
    MayHaveBeenServed,
}

impl Node {
    /// Has the leader serve a request, and waits out a failover if need be. Returns `None` if no leader has answered. The
    /// request may have been served all the same.
    ///
    /// A node that is promoted meanwhile sends the request to itself.
    pub async fn forward(&self, request: &ForwardRequest) -> Option<Forwarded<'_>> {
        timeout(MAX_FORWARDING_TIME, self.forward_with_retries(request)).await.ok()?
    }

    async fn forward_with_retries(&self, request: &ForwardRequest) -> Option<Forwarded<'_>> {
        let timeouts = self.setup.timeouts;
        let deadline = Instant::now() + timeouts.failover * MAX_FAILOVERS;
        while Instant::now() < deadline {
            self.view_with_leader(deadline - Instant::now()).await.leader_id?;
            let turn = self.forwarder.turns.acquire().await.ok()?;
            match self.send_to_leader(request).await {
                Ok(response) => return Some(Forwarded { response, _turn: turn }),
                Err(Failure::MayHaveBeenServed) => return None,
                Err(Failure::NotServed) => drop(turn),
            }
            sleep(timeouts.heartbeat).await;
        }
        None
    }

    async fn send_to_leader(&self, request: &ForwardRequest) -> Result<ForwardResponse, Failure> {
        let view = self.view();
        let mut leader = self.connect_to_leader(&view).await.ok_or(Failure::NotServed)?;

        // A leader that hangs never answers, but it is replaced.
        let mut registers = self.register.subscribe();
        let next_epoch = registers.wait_for(|known| known.register.as_ref().is_some_and(|new| new.epoch > view.epoch));
        let response: ForwardResponse = tokio::select! {
            biased;
            response = leader.connection.call(request) => response.map_err(|_| Failure::MayHaveBeenServed)?,
            _ = next_epoch => return Err(Failure::MayHaveBeenServed),
        };

        if response.error_code != ErrorCode::NONE {
            tracing::debug!("the leader has refused a forwarded request: {:?}", response.error_message);
            return Err(Failure::NotServed);
        }
        self.forwarder.idle_connections.lock().push(leader);
        Ok(response)
    }

    /// Takes an idle connection to the leader, or opens one.
    async fn connect_to_leader(&self, view: &SetView) -> Option<LeaderConnection> {
        let leader = view.nodes.iter().find(|node| Some(node.id()) == view.leader_id)?;
        if let Some(connection) = self.forwarder.take_idle_connection(view.epoch) {
            return Some(connection);
        }
        let connection = timeout(self.setup.timeouts.failover, self.connect(&leader.registration)).await.ok()?.ok()?;
        Some(LeaderConnection { connection, epoch: view.epoch, opened_at: Instant::now() })
    }
}

impl Forwarder {
    fn take_idle_connection(&self, epoch: LeaderEpoch) -> Option<LeaderConnection> {
        let mut connections = self.idle_connections.lock();
        connections.retain(|idle| idle.epoch == epoch && idle.opened_at.elapsed() < MAX_CONNECTION_AGE);
        connections.pop()
    }
}
