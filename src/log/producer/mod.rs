//! What a partition knows of its producers: their sequence numbers and their ongoing transactions.

pub(super) mod ongoing_txns;
pub(super) mod state;
