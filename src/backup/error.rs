//! How making or reading a backup can fail.

use std::io;

use crate::log::{LogError, NotLeader};
use crate::remote::{SegmentError, StoreError};

#[derive(Debug, thiserror::Error)]
pub enum BackupError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Log(#[from] LogError),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    NotLeader(#[from] NotLeader),
    #[error("the object {key} is missing")]
    Missing { key: String },
    #[error("the object {key} is damaged")]
    Damaged { key: String },
    #[error("the object {key} was written by a newer release of kbroker; run that release")]
    NewerFormat { key: String },
    #[error(
        "{url} holds the backup of another data directory, written by {writer}; to go on with that data, run \
         `kbroker restore` into an empty directory; to start afresh, set another remote.storage.url"
    )]
    PrefixInUse { url: String, writer: String },
    #[error(
        "another broker has written to {url} ({writer}), so this one writes and deletes nothing there; give one of \
         them another remote.storage.url, or stop the other and run `kbroker backup now --take-over` for this one"
    )]
    OtherWriter { url: String, writer: String },
    #[error(
        "{url} is empty, but this broker has tiered segments; set the remote.storage.url that holds them, or copy its \
         objects here; if they are lost, run `kbroker backup now --take-over`"
    )]
    TieredSegmentsElsewhere { url: String },
    #[error("this broker's objects have vanished from {url}, so everything is uploaded again")]
    ClaimVanished { url: String },
    #[error("remote.storage.read.only is set, so this broker makes no backup")]
    ReadOnly,
    #[error("topics were deleted, compacted or tiered faster than their records could be uploaded")]
    Overtaken,
    #[error("too many requests for a backup are waiting; try again later")]
    TooManyRequests,
}

impl From<SegmentError> for BackupError {
    fn from(error: SegmentError) -> Self {
        match error {
            SegmentError::Missing { key } => Self::Missing { key },
            SegmentError::Damaged { key } => Self::Damaged { key },
            SegmentError::UnknownVersion { key, .. } => Self::NewerFormat { key },
            SegmentError::Store(error) => Self::Store(error),
        }
    }
}

impl BackupError {
    /// Turns the store's answer that an object does not exist into `Missing`.
    pub(super) fn of_object(key: &str, error: StoreError) -> Self {
        if error.is_not_found() { Self::Missing { key: key.to_owned() } } else { error.into() }
    }

    /// Returns whether an object is missing or damaged, which no further attempt would change.
    pub fn is_fault_of_object(&self) -> bool {
        matches!(self, Self::Missing { .. } | Self::Damaged { .. })
    }

    /// Returns whether somebody has to decide who may write under the prefix.
    pub fn is_refusal(&self) -> bool {
        matches!(
            self,
            Self::PrefixInUse { .. }
                | Self::OtherWriter { .. }
                | Self::TieredSegmentsElsewhere { .. }
                | Self::NewerFormat { .. }
        )
    }
}
