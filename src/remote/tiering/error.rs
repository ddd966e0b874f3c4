//! How the use of a tiered segment can fail.

use std::sync::Arc;

use crate::log::LogError;
use crate::remote::StoreError;

/// Why an object of a tiered segment cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum SegmentError {
    #[error("the object {key} is missing")]
    Missing { key: String },
    #[error("the object {key} is damaged")]
    Damaged { key: String },
    #[error("the object {key} has format {version}, which only a later version of kbroker can read")]
    UnknownVersion { key: String, version: u16 },
    /// The store did not answer, or refused. The object may well be intact.
    #[error(transparent)]
    Store(StoreError),
}

impl SegmentError {
    /// Returns the error for a download of `key` that has failed.
    pub(super) fn from_download(key: String, error: StoreError) -> Self {
        if error.is_not_found() {
            Self::Missing { key }
        } else if error.is_truncated() {
            Self::Damaged { key }
        } else {
            Self::Store(error)
        }
    }
}

/// Why a read that may reach into tiered segments has no result.
#[derive(Debug, thiserror::Error)]
pub enum RemoteReadError {
    /// The read can be repeated once its download is complete.
    #[error("the records have not arrived from the object store yet")]
    NotDownloaded,
    /// The cause has been logged.
    #[error(transparent)]
    Download(#[from] Arc<SegmentError>),
    #[error(transparent)]
    Log(#[from] LogError),
}
