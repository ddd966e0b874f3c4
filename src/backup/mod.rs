//! The continuous backup to object storage, and reading it back.
//!
//! At each interval the broker takes a consistent cut of all logs, uploads the batches that the store lacks, and then
//! puts a *manifest*. That makes a *restore point*. A restore from it gives what a kill at the cut would have left.
//!
//! - A log in the backup is a list of *extents*: runs of batches, each somewhere in a *data object*. A data object holds
//!   extents of any number of logs, so the number of requests depends on the bytes and not on the partitions.
//! - A manifest is a *snapshot*, which lists everything, or an *increment*, which lists the changes since the point before
//!   it. A snapshot and the increments that follow it form a *chain*.
//! - Each life of a leader is a *writer* with keys of its own, so no object is ever overwritten. A writer begins with a
//!   snapshot, which refers to the extents of earlier writers that still match the logs.
//!
//! | Module | Job |
//! |---|---|
//! | `task` | runs the backup at each interval and on request, and keeps its status |
//! | `claim` | decides whether this broker may write under the prefix, and notices another writer |
//! | `writer` | makes one restore point after another |
//! | `log_upload`, `consolidation` | work out which offsets of a log have to be uploaded |
//! | `packer` | reads those offsets into data objects |
//! | `garbage` | deletes the objects that no restore point within the retention needs |
//! | `keys`, `manifest` | are the format in the store |
//! | `catalog`, `image` | list the restore points, and replay their manifests |
//! | `download`, `verify` | read the data objects back |
//! | `messages` | are the requests with which the commands reach a running broker |

mod catalog;
mod claim;
mod consolidation;
mod download;
mod error;
mod garbage;
mod image;
mod keys;
mod log_upload;
mod manifest;
pub mod messages;
mod packer;
mod task;
mod verify;
mod writer;

pub use catalog::Catalog;
pub use claim::check_prefix_is_unused;
pub use download::RestorePlan;
pub use error::BackupError;
pub use keys::RestorePoint;
pub use task::{Backup, BackupRequest, BackupSource, BackupState, BackupStatus};
pub use verify::{Verification, latest_restorable_before, verify};
