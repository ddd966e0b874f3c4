//! Tests of a whole log on a real filesystem. `fixture` has what they share.

mod basics;
mod compaction;
mod fixture;
mod model;
mod recovery;
mod transactions;
