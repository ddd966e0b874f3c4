//! The metadata of a data directory that no broker has open.

use super::{DIR_NAME, MetadataImage, MetadataRecord};
use crate::log::{LogError, OfflineLogDir};
use crate::protocol::Uuid;

impl MetadataImage {
    /// Changes nothing. Blocks.
    pub fn read(stored: &OfflineLogDir) -> Result<Self, LogError> {
        let (log, mut image) = (stored.log(DIR_NAME, Uuid::nil()), Self::default());
        log.walk_keyed(|key, value| MetadataRecord::decode(key, value).map(|change| image.apply(change)))?;
        Ok(image)
    }
}
