//! What the clients of a set were told: the ledger of a single node's simulation, and what only a set adds to it.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::environment::Failure;
use crate::protocol::{LeaderEpoch, Offset, ProducerId, Str, TopicIdPartition};
use crate::simulation::client::ConsumedRecord;
use crate::simulation::ledger::{Fact, Ledger, RecordContent};

#[derive(Default)]
pub struct Observations {
    pub ledger: Ledger,
    /// The resource name of each ACL whose last change was confirmed, and whether that ACL exists.
    pub acls: HashMap<Str, bool>,
    pub acknowledged_writes: u64,
    /// How many fetches got records from a node that the register did not name as the leader.
    pub standby_reads: u64,
    /// The node that has acknowledged writes in each epoch.
    acknowledging_nodes: BTreeMap<LeaderEpoch, i32>,
    records: HashMap<(TopicIdPartition, Offset), RecordContent>,
    producer_ids: HashSet<ProducerId>,
}

impl Observations {
    pub fn record(&mut self, fact: Fact) {
        // These facts have to hold after every fault, so their moment does not matter.
        self.ledger.record(0, fact);
    }

    /// Returns the highest epoch in which a write has been acknowledged.
    pub fn acknowledging_epoch(&self) -> LeaderEpoch {
        self.acknowledging_nodes.last_key_value().map_or(LeaderEpoch::NONE, |(epoch, _)| *epoch)
    }

    /// Returns how often another node than before has gone on to acknowledge writes.
    pub fn failover_count(&self) -> u64 {
        let nodes = self.acknowledging_nodes.values();
        nodes.clone().zip(nodes.skip(1)).filter(|(earlier, later)| earlier != later).count() as u64
    }

    /// Records who has acknowledged a write. `epoch_at_start` is the `acknowledging_epoch` from before it was first sent.
    pub fn record_acknowledgement(
        &mut self,
        node_id: i32,
        epoch: LeaderEpoch,
        epoch_at_start: LeaderEpoch,
    ) -> Result<(), Failure> {
        self.acknowledged_writes += 1;
        let first_node_id = *self.acknowledging_nodes.entry(epoch).or_insert(node_id);
        if first_node_id != node_id {
            return Err(Failure::Audit(format!("nodes {first_node_id} and {node_id} acknowledge in epoch {epoch}")));
        }
        if epoch < epoch_at_start {
            let message = format!("node {node_id} acknowledges in epoch {epoch}, after epoch {epoch_at_start} has");
            return Err(Failure::Audit(message));
        }
        Ok(())
    }

    /// Records that a record was acknowledged or read. Its offset is checked at once, since it may be deleted later.
    pub fn record_stored(&mut self, partition: TopicIdPartition, record: ConsumedRecord) -> Result<(), Failure> {
        let ConsumedRecord { offset, content } = record;
        match self.records.insert((partition, offset), content.clone()) {
            None => self.record(Fact::RecordStored { partition, offset, content, is_volatile: false }),
            Some(earlier) if earlier == content => {}
            Some(earlier) => {
                let message = format!("offset {offset} of {partition:?} had {earlier:?}, and now has {content:?}");
                return Err(Failure::Audit(message));
            }
        }
        Ok(())
    }

    pub fn record_producer_id(&mut self, id: ProducerId) -> Result<(), Failure> {
        let is_new = self.producer_ids.insert(id);
        if is_new { Ok(()) } else { Err(Failure::Audit(format!("producer id {id} was given out twice"))) }
    }
}
