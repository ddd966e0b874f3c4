//! Reads the logs of a stopped broker, for `kbroker verify` and `kbroker export`.

pub(super) mod reader;
pub(super) mod verify;
