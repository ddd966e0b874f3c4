//! Tests of a whole log on a real filesystem. `fixture` has what they share.

mod basics;
mod compaction;
mod deleted_producers;
mod fixture;
mod model;
mod new_segments;
mod producer_limits;
mod recovery;
mod transactions;
