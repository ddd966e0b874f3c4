//! Tests of a whole log on a real filesystem. `fixture` has what they share.

mod basics;
mod compaction;
mod deleted_producers;
mod fixture;
mod lost_segments;
mod model;
mod new_segments;
mod producer_limits;
mod recovery;
mod transactions;
mod truncation;
