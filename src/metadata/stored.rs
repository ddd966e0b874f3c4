//! The metadata of a data directory that no broker has open.

use super::{Change, DIR_NAME, Image};
use crate::log::{LogError, Stored};
use crate::protocol::Uuid;

impl Image {
    /// Changes nothing. Blocks.
    pub fn read(stored: &Stored) -> Result<Self, LogError> {
        let (log, mut image) = (stored.log(DIR_NAME, Uuid::nil()), Self::default());
        log.walk_keyed(|key, value| Change::decode(key, value).map(|change| image.apply(change)))?;
        Ok(image)
    }
}
