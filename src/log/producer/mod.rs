//! What a partition knows about its producers: their sequence numbers and their ongoing transactions.

mod client_shares;
mod limits;
mod ongoing_txns;
mod rewind;
mod snapshot;
mod state;

pub use client_shares::ProducingClient;
#[cfg(test)]
pub use limits::MIN_IDLE_MS;
pub use limits::ProducerLimits;
pub use ongoing_txns::OngoingTxns;
pub use rewind::{ProducerRewind, RewindGoal, RewoundProducer};
pub use snapshot::write_producer_snapshot;
pub use state::{ProducerInfo, ProducerStates};
