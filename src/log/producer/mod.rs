//! What a partition knows about its producers: their sequence numbers and their ongoing transactions.

mod ongoing_txns;
mod snapshot;
mod state;

pub use ongoing_txns::OngoingTxns;
pub use state::{ProducerInfo, ProducerStates};
