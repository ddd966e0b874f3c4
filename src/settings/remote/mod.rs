//! The settings of object storage: where the store is, and how the backup and tiered storage use it.

mod s3;
mod tiering;
mod url;

use std::path::Path;
use std::time::Duration;

pub use s3::{AwsVariables, S3Settings};
pub use tiering::TieringSettings;
pub use url::StoreUrl;

use super::error::{SettingOrigin, SettingsError};
use super::input::RawSetting;
use super::layers::Layers;

const URL: &str = "remote.storage.url";
const SYSTEM_ENABLE: &str = "remote.log.storage.system.enable";

/// The settings of a broker that has an object store.
#[derive(Clone, Debug)]
pub struct RemoteStorageSettings {
    pub url: StoreUrl,
    /// These have their defaults if the store is a directory.
    pub s3: S3Settings,
    /// Whether the broker must neither write nor delete anything in the store.
    pub is_read_only: bool,
    /// The time that a request to the store has, apart from the time for its content.
    pub request_timeout: Duration,
    pub backup_interval: Duration,
    pub backup_retention: Duration,
    /// How often the broker looks for segments to copy, from `remote.log.manager.task.interval.ms`.
    pub task_interval: Duration,
    /// How long a fetch waits for the store. A dynamic change can replace it.
    pub fetch_max_wait: Duration,
    /// How long a lookup by time waits for the store. A dynamic change can replace it.
    pub list_offsets_timeout: Duration,
}

pub(super) fn has_object_storage(layers: &Layers) -> bool {
    layers.static_setting(URL).is_some_and(|setting| !setting.value.is_empty())
}

/// Turns on `remote.log.storage.system.enable` if there is a store and the user has not set it. Tools read that
/// setting to learn whether topics can be tiered.
pub(super) fn enable_tiering_if_unset(layers: &mut Layers, notices: &mut Vec<String>) -> Result<(), SettingsError> {
    if !has_object_storage(layers) || layers.static_setting(SYSTEM_ENABLE).is_some() {
        return Ok(());
    }
    layers.push(vec![RawSetting::new(SYSTEM_ENABLE, "true", SettingOrigin::Default)], notices)
}

impl RemoteStorageSettings {
    /// Returns `None` if `remote.storage.url` is empty.
    pub(super) fn read(
        layers: &Layers,
        data_dir: &Path,
        notices: &mut Vec<String>,
    ) -> Result<Option<Self>, SettingsError> {
        if !has_object_storage(layers) {
            return Ok(None);
        }
        if !cfg!(feature = "object-storage") {
            return Err(layers.error(URL, "needs a build of kbroker with the Cargo feature object-storage."));
        }

        let url = StoreUrl::parse(layers.value(URL).text()).map_err(|problem| layers.error(URL, problem))?;
        let s3 = match &url {
            StoreUrl::S3 { bucket, .. } => S3Settings::read(layers, bucket, notices)?,
            StoreUrl::Directory(root) => {
                if std::path::absolute(data_dir).is_ok_and(|data_dir| root.starts_with(data_dir)) {
                    return Err(layers.error(URL, "must name a directory outside the data directory."));
                }
                notices.extend(s3::notices_for_directory(layers));
                S3Settings::default()
            }
        };

        Ok(Some(Self {
            url,
            s3,
            is_read_only: layers.value("remote.storage.read.only").is_true(),
            request_timeout: layers.duration("remote.storage.request.timeout.ms"),
            backup_interval: layers.duration("remote.backup.interval.ms"),
            backup_retention: layers.duration("remote.backup.retention.ms"),
            task_interval: layers.duration("remote.log.manager.task.interval.ms"),
            fetch_max_wait: layers.duration("remote.fetch.max.wait.ms"),
            list_offsets_timeout: layers.duration("remote.list.offsets.request.timeout.ms"),
        }))
    }
}
