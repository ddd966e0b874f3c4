//! Reads the logs of a stopped broker without changing them, for `kbroker verify` and `kbroker export`.

mod reader;
mod verify;

pub use reader::{OfflineLog, OfflineLogDir};
pub use verify::{Finding, Inspection};
