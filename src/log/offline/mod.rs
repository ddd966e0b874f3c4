//! Reads the logs of a stopped broker without changing them, for `kbroker verify` and `kbroker export`.

mod finding;
mod reader;
mod verify;

pub use finding::Finding;
pub use reader::{OfflineLog, OfflineLogDir};
pub use verify::Inspection;
