//! An epoch from its promotion to its end: taking over, keeping the in-sync set, and handing over.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::mpsc;
use tokio::task::{JoinSet, block_in_place};
use tokio::time::{sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::{HandoverRequest, Leader};
use crate::replication::node::Role;
#[cfg(test)]
use crate::replication::omitted_rules::{Rule, follow_old_leader};
use crate::replication::register_client::{KnownSet, SwapError};
use crate::replication::standby::Promotion;
use crate::replication::{Node, Register, Replica, ReplicatedBroker};
use crate::topics::TopicError;

/// This is long enough for a client to retry once and connect to the successor. librdkafka would otherwise find all brokers
/// down during a rolling restart. It is no longer, because librdkafka may hold a partition until the connection closes.
const MAX_REDIRECT_TIME: Duration = Duration::from_millis(300);

/// Leads until the node is replaced, has handed over, or is stopped.
pub async fn lead(
    node: &Arc<Node>,
    broker: &impl ReplicatedBroker,
    promotion: Promotion,
    stop: &CancellationToken,
) -> Result<(), TopicError> {
    let log_manager = &node.log_manager;
    log_manager.wait_durable(log_manager.request_round()).await;
    block_in_place(|| broker.begin_epoch(promotion.register.epoch))?;

    let (handover_sender, handover_requests) = mpsc::channel(1);
    let leader = node.leader.get_or_init(|| Arc::new(Leader::new(node, &promotion, handover_sender)));
    log_manager.become_leader(leader.clone());
    // The standbys that have connected already wait on the role until the node has a `Leader`.
    node.role.send_modify(|_| {});

    // Taking over blocks while it waits for standbys, so it is another task that drops those that fail.
    let leadership = Leadership { node: node.clone(), leader: leader.clone() };
    let mut tasks = JoinSet::new();
    tasks.spawn(leadership.run(handover_requests, stop.clone()));

    if let Some(Err(error)) = leader.ended.run_until_cancelled(take_over(node, leader, broker)).await
        && !leader.state.lock().has_stopped_commits
    {
        return Err(error);
    }
    #[cfg(test)]
    if Rule::StopFollowing.is_omitted() {
        leader.ended.run_until_cancelled(follow_old_leader(node, broker, leader.epoch)).await;
    }
    tasks.join_all().await;
    Ok(())
}

/// Makes the node ready to serve.
async fn take_over(node: &Node, leader: &Leader, broker: &impl ReplicatedBroker) -> Result<(), TopicError> {
    // The logs may end with records that only this node has. Nobody may read them before the standbys have them too,
    // which they do once they have confirmed any round (KIP-207).
    let barrier = node.log_manager.request_round();
    #[cfg(test)]
    let barrier = if Rule::CopyTailBeforeServing.is_omitted() { crate::log::Ticket::DONE } else { barrier };
    node.log_manager.wait_durable(barrier).await;
    node.log_manager.commit_tails(&node.topics.logs());

    broker.start_coordinators().await?;
    leader.update(|state| state.accepts_clients = true);
    node.set_role(Role::Leading);
    tracing::info!("leading the replica set in epoch {}, after {:.0?}", leader.epoch, leader.started_at.elapsed());
    Ok(())
}

struct Leadership {
    node: Arc<Node>,
    leader: Arc<Leader>,
}

/// Ends the epoch when it is dropped, so that not even a panic leaves a thread waiting for standbys.
impl Drop for Leadership {
    fn drop(&mut self) {
        self.node.step_down();
    }
}

impl Leadership {
    async fn run(self, mut handover_requests: mpsc::Receiver<HandoverRequest>, stop: CancellationToken) {
        let request = tokio::select! {
            () = self.keep_in_sync_set() => {
                tracing::warn!("this node no longer leads, because the register names another leader or none");
                return;
            }
            request = handover_requests.recv() => request,
            () = stop.cancelled() => None,
            () = self.node.log_manager.wait_for_repair() => None,
        };

        let successor_id = request.as_ref().and_then(|request| request.successor_id);
        let result = self.hand_over(successor_id).await;
        self.leader.end();
        match &result {
            Ok(Some(successor_id)) => {
                tracing::info!("handed over to node {successor_id}");
                self.redirect_clients().await;
            }
            Ok(None) => tracing::info!("no standby is in sync, so the replica set waits for this node"),
            Err(error) => tracing::warn!("could not hand over: {error}"),
        }
        if let Some(request) = request {
            let _ = request.result.send(result.map(drop).map_err(Into::into));
        }
    }

    /// Swaps standbys into and out of the register. Returns once the register no longer names this leader.
    async fn keep_in_sync_set(&self) {
        let mut changes = self.node.register.subscribe();
        loop {
            let known = changes.borrow_and_update().clone();
            if known.valid_register().is_some_and(|register| !self.is_own(register)) {
                return;
            }

            let deadline = match self.swap_if_needed(&known).await {
                Ok(()) => self.leader.state.lock().waiting_set.next_deadline(Instant::now()),
                Err(_) => Instant::now() + self.leader.timeouts.heartbeat,
            };
            tokio::select! {
                _ = changes.changed() => {}
                () = self.leader.in_sync_set_changed.notified() => {}
                () = sleep_until(deadline.into()) => {}
            }
        }
    }

    fn is_own(&self, register: &Register) -> bool {
        register.epoch == self.leader.epoch && register.leader == Some(self.leader.replica)
    }

    async fn swap_if_needed(&self, known: &KnownSet) -> Result<(), SwapError> {
        // A standby that a swap may have listed cannot be dropped without etcd, so none is proposed while etcd is known to
        // fail. The register is read again and again meanwhile, which shows when etcd is back.
        let Some(register) = known.valid_register().filter(|_| !known.is_store_unreachable) else {
            self.leader.update(|state| state.waiting_set.drop_failed_candidates(Instant::now()));
            return Err(SwapError::Conflict);
        };
        let node_count = self.node.node_ids().len();
        let proposal = self.leader.update(|state| {
            state.waiting_set.set_node_count(node_count);
            state.waiting_set.propose(&register.in_sync, register.is_challenged, Instant::now())
        });
        let Some(standbys) = proposal else { return Ok(()) };

        let in_sync = [&[self.leader.replica][..], &standbys].concat();
        let new = Register { in_sync, is_challenged: false, ..register.clone() };
        #[cfg(test)]
        if Rule::SwapBeforeShrinking.is_omitted() && new.in_sync.len() < register.in_sync.len() {
            self.leader.update(|state| state.waiting_set.on_swap_succeeded(&standbys));
        }
        let swapped = self.node.register.swap(register, new.clone()).await;
        #[cfg(test)]
        if Rule::WaitForUnion.is_omitted() && swapped.is_err() {
            self.leader.update(|state| state.waiting_set.on_swap_succeeded(&register.in_sync));
        }
        swapped?;
        self.leader.update(|state| state.waiting_set.on_swap_succeeded(&standbys));
        log_in_sync_changes(&register.in_sync, &new.in_sync);
        Ok(())
    }

    /// Stops leading, and has the register name a successor. Returns that node, or `None` if no standby is in sync.
    async fn hand_over(&self, wanted_id: Option<i32>) -> Result<Option<i32>, SwapError> {
        let log_manager = &self.node.log_manager;
        self.leader.update(|state| state.accepts_clients = false);
        self.node.set_role(Role::SteppedDown);
        log_manager.refuse_appends();

        // The writes that are under way are still acknowledged, and the standbys have nothing to truncate afterwards.
        let last_round = log_manager.wait_durable(log_manager.request_round());
        let _ = timeout(self.leader.timeouts.max_lag, last_round).await;
        self.leader.stop_commits();

        let live_ids = self.leader.live_in_sync_standbys();
        loop {
            let known = self.node.register.known();
            let register =
                known.valid_register().filter(|register| self.is_own(register)).ok_or(SwapError::Conflict)?;

            let mut new = Register { leader: None, is_challenged: false, ..register.clone() };
            let live: Vec<_> = new.in_sync.iter().copied().filter(|node| live_ids.contains(&node.node_id)).collect();
            if let Some(first) = live.first() {
                let is_wanted_live = live.iter().any(|node| Some(node.node_id) == wanted_id);
                new.successor = if is_wanted_live { wanted_id } else { Some(first.node_id) };
                new.in_sync = live;
            }

            let successor_id = new.successor;
            match self.node.register.swap(register, new).await {
                Err(SwapError::Conflict) => {}
                result => return result.map(|()| successor_id),
            }
        }
    }

    /// Stays open for a moment after the successor has taken over, so that clients learn of it from their next request.
    async fn redirect_clients(&self) {
        let timeouts = self.leader.timeouts;
        if self.node.view_with_leader(timeouts.max_lag).await.leader_id.is_some() {
            sleep(timeouts.heartbeat.min(MAX_REDIRECT_TIME)).await;
        }
    }
}

fn log_in_sync_changes(old: &[Replica], new: &[Replica]) {
    for replica in old.iter().filter(|replica| !new.contains(replica)) {
        tracing::warn!("node {} has left the in-sync set, which now has {} nodes", replica.node_id, new.len());
    }
    for replica in new.iter().filter(|replica| !old.contains(replica)) {
        tracing::info!("node {} has joined the in-sync set, which now has {} nodes", replica.node_id, new.len());
    }
}
