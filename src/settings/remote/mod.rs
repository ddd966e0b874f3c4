//! The settings of object storage: where the store is, and how the backup and tiered storage use it.

mod s3;
mod tiering;
mod url;

use std::path::Path;
use std::time::Duration;

pub use s3::{AwsVariables, S3Settings};
pub use tiering::{TieringError, TieringSettings};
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

fn allows_tiering(layers: &Layers) -> bool {
    has_object_storage(layers) && layers.value(SYSTEM_ENABLE).is_true()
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

        if allows_tiering(layers) {
            tiering::check_defaults(layers)?;
        }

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

#[cfg(all(test, feature = "object-storage"))]
mod tests {
    use crate::settings::testing::{load, load_error};
    use crate::settings::{DynamicOverrides, S3Settings, Settings, SettingsError, Sources};

    /// Loads `--override` arguments for a store in S3, and `NAME=value` variables. Nothing here opens the store.
    fn load_s3(overrides: &str, environment: &str) -> Result<Settings, SettingsError> {
        let overrides = format!("remote.storage.url=s3://bucket {overrides}");
        let variables = environment.split_whitespace().filter_map(|pair| pair.split_once('='));
        Settings::load(&Sources {
            file: None,
            overrides: overrides.split_whitespace().map(String::from).collect(),
            environment: variables.map(|(name, value)| (name.into(), value.into())).collect(),
        })
    }

    fn s3(settings: &Settings) -> &S3Settings {
        &settings.remote.as_ref().unwrap().s3
    }

    #[test]
    fn variables_fill_in_what_the_settings_leave_out() {
        let environment = "AWS_ACCESS_KEY_ID=a AWS_SECRET_ACCESS_KEY=hunter2 AWS_SESSION_TOKEN=hunter3 AWS_REGION= \
                           AWS_DEFAULT_REGION=r1 AWS_ENDPOINT_URL=http://a AWS_ENDPOINT_URL_S3=HTTP://b:1/";
        let settings = load_s3("", environment).unwrap().with_dynamic(&DynamicOverrides::default()).unwrap();
        assert_eq!(s3(&settings).region, "r1");
        assert_eq!(s3(&settings).endpoint.as_deref(), Some("http://b:1"));
        assert!(s3(&settings).uses_path_style);
        assert!(s3(&settings).access_key.as_ref().unwrap().session_token.is_some());

        let overrides = "remote.storage.s3.region=r2 remote.storage.s3.access.key.id=b \
                         remote.storage.s3.secret.access.key=hunter4";
        let settings = load_s3(overrides, environment).unwrap();
        let key = s3(&settings).access_key.as_ref().unwrap();
        assert_eq!(s3(&settings).region, "r2");
        assert_eq!(key.secret.0, "hunter4");
        assert!(key.session_token.is_none());
        assert!(!format!("{settings:?} {} {:?}", settings.to_toml(), settings.describe_broker()).contains("hunter"));
    }

    #[test]
    fn a_mistake_is_named_with_its_source() {
        for (overrides, environment, expected) in [
            ("", "AWS_ACCESS_KEY_ID=a", "$AWS_ACCESS_KEY_ID: remote.storage.s3.access.key.id needs"),
            ("", "AWS_EC2_METADATA_DISABLED=true", "--override: remote.storage.url needs"),
            ("", "AWS_REGION=a/b", "$AWS_REGION: remote.storage.s3.region must be the name of a region"),
            ("remote.storage.s3.endpoint=minio:9000", "", "must be a URL such as"),
            ("remote.storage.s3.endpoint=http://minio:99999", "", "must be a URL such as"),
            ("remote.storage.s3.endpoint=http://a:hunter2@minio", "", "must not contain keys"),
            ("remote.storage.s3.endpoint=http://a remote.storage.s3.ca.location=a", "", "not used by an http://"),
            ("remote.storage.url=file:///a/b log.dirs=/a", "", "outside the data directory"),
        ] {
            let error = load_s3(overrides, environment).unwrap_err().to_string();
            assert!(error.contains(expected) && !error.contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn a_setting_that_the_store_does_not_use_gets_a_notice() {
        let notice = "f:1: remote.backup.interval.ms has no effect without object storage; see remote.storage.url.";
        assert_eq!(load("remote.backup.interval.ms = 50", &[]).notices(), [notice]);

        let settings = load("remote.storage.s3.region = 'r'", &["remote.storage.url=file:///a"]);
        let notice = "f:1: remote.storage.s3.region has no effect, because remote.storage.url names a directory.";
        assert_eq!(settings.notices(), [notice]);
    }

    #[test]
    fn a_store_turns_tiering_on_unless_the_user_turns_it_off() {
        let settings = load("remote.storage.url = 'file:///a'", &[]);
        let described = settings.describe_broker();
        let system_enable = described.iter().find(|setting| setting.name == super::SYSTEM_ENABLE).unwrap();
        assert_eq!(system_enable.value.as_deref(), Some("true"));

        let reloaded = load(&settings.to_toml(), &[]);
        assert!(reloaded.allows_tiering());
        assert!(reloaded.notices().is_empty(), "{:?}", reloaded.notices());
        assert!(!load(&settings.to_toml(), &["remote.log.storage.system.enable=false"]).allows_tiering());
        assert!(!load("remote.log.storage.system.enable = true", &[]).allows_tiering());
    }

    #[test]
    fn the_default_local_retention_has_to_fit_the_default_retention() {
        let text = "log.local.retention.ms = 3600001\nlog.retention.hours = 1";
        assert!(load(text, &[]).remote.is_none());
        let error = load_error(&format!("{text}\nremote.storage.url = 'file:///a'"));
        assert_eq!(error, "f:1: log.local.retention.ms must be -2, or from 0 to the 3600000 of log.retention.ms.");
    }
}
