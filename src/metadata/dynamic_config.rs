//! The settings that are in force: those given at the start, with the changes that clients have made since.
//!
//! A change is first made durable in the metadata log, and is then passed to every part that uses it. So a change is
//! in force by the time it is answered.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard, RwLock};
use tokio::sync::watch;

use super::{MetadataImage, MetadataLog, MetadataRecord, SettingsOwner};
use crate::log::LogError;
use crate::protocol::Str;
use crate::settings::{
    AlterSettingsError, DynamicOverrides, DynamicScope, Edit, GroupSettings, Overrides, Settings, ShareSettings,
};

const MAX_GROUP_ID_BYTES: usize = 1024;

#[derive(Debug, thiserror::Error)]
pub enum ConfigureError {
    #[error(transparent)]
    Broker(AlterSettingsError),
    #[error(transparent)]
    Group(AlterSettingsError),
    #[error("Only max.configured.groups groups, with ids of up to {MAX_GROUP_ID_BYTES} bytes, can have settings.")]
    GroupLimit,
    #[error(transparent)]
    Storage(#[from] LogError),
}

/// What a request wants done to the settings of the broker, the cluster or a group.
pub struct Edits {
    /// Whether the settings that are not edited go back to their defaults.
    pub resets_others: bool,
    pub by_name: Vec<(Str, Edit)>,
    /// Whether the edits are only to be validated.
    pub dry_run: bool,
}

impl Edits {
    /// Returns what the edits make of `before`. `apply` validates and makes one edit.
    fn applied_to(
        &self,
        before: &Overrides,
        apply: impl Fn(&mut Overrides, &str, &Edit) -> Result<(), AlterSettingsError>,
    ) -> Result<Overrides, AlterSettingsError> {
        let mut overrides = if self.resets_others { Overrides::new() } else { before.clone() };
        for (name, edit) in &self.by_name {
            apply(&mut overrides, name, edit)?;
        }
        Ok(overrides)
    }
}

pub struct DynamicConfig {
    metadata: MetadataLog,
    at_start: Arc<Settings>,
    current: watch::Sender<Arc<Settings>>,
    /// The overrides of the broker and the cluster as the metadata log has them, including any that are not valid with
    /// the settings given at the start. The lock is held for the whole of any change, that of a group too, and so also
    /// while the change waits for the disk.
    stored: Mutex<DynamicOverrides>,
    group_overrides: RwLock<BTreeMap<String, Overrides>>,
    /// The share settings that follow from `group_overrides`. They are kept because every share request needs them.
    share_settings: RwLock<HashMap<String, ShareSettings>>,
}

impl DynamicConfig {
    /// Lays the overrides of the metadata log over the settings given at the start.
    pub fn restore(
        at_start: Arc<Settings>,
        metadata: MetadataLog,
        image: &mut MetadataImage,
    ) -> Result<Self, AlterSettingsError> {
        let config = Self {
            metadata,
            current: watch::Sender::new(at_start.clone()),
            at_start,
            stored: Mutex::default(),
            group_overrides: RwLock::default(),
            share_settings: RwLock::default(),
        };

        let stored = std::mem::take(&mut image.broker_overrides);
        if stored != DynamicOverrides::default() {
            let DynamicOverrides { broker, cluster } = &stored;
            tracing::info!("dynamic settings win over those given: {broker:?} for the broker, {cluster:?} by default");
        }

        let mut locked = config.lock();
        locked.apply_broker_overrides(stored)?;
        for (group_id, overrides) in std::mem::take(&mut image.group_overrides) {
            locked.apply_group_overrides(group_id, overrides);
        }
        drop(locked);
        Ok(config)
    }

    /// Waits until no other change is under way, and keeps other changes out for as long as the result lives.
    pub fn lock(&self) -> LockedConfig<'_> {
        LockedConfig { config: self, stored: self.stored.lock() }
    }

    /// Copies the stored overrides of the broker, the cluster and the groups into the image.
    pub fn copy_to(&self, image: &mut MetadataImage) {
        image.broker_overrides = self.stored.lock().clone();
        image.group_overrides = self.group_overrides.read().clone();
    }

    /// Returns the settings as they were given at the start. It is right only for settings that are not dynamic.
    pub fn at_start(&self) -> &Settings {
        &self.at_start
    }

    pub fn current(&self) -> Arc<Settings> {
        self.current.borrow().clone()
    }

    /// Returns a receiver that is told of each change to the settings of the broker or the cluster.
    pub fn subscribe(&self) -> watch::Receiver<Arc<Settings>> {
        self.current.subscribe()
    }

    pub fn group_overrides(&self, group_id: &str) -> Overrides {
        self.group_overrides.read().get(group_id).cloned().unwrap_or_default()
    }

    pub fn share_settings(&self, group_id: &str) -> ShareSettings {
        self.share_settings.read().get(group_id).copied().unwrap_or_else(|| self.current.borrow().groups.share)
    }

    /// Returns the groups that have settings of their own, whether the groups exist or not.
    pub fn group_ids(&self) -> Vec<String> {
        self.group_overrides.read().keys().cloned().collect()
    }

    /// Returns the settings in force for each group that has overrides.
    pub fn settings_by_group(&self) -> HashMap<String, GroupSettings> {
        let current = self.current();
        self.group_overrides
            .read()
            .iter()
            .map(|(id, overrides)| (id.clone(), current.resolve_group(overrides)))
            .collect()
    }

    fn refresh_share_settings(&self) {
        let by_group = self.settings_by_group();
        *self.share_settings.write() = by_group.into_iter().map(|(id, settings)| (id, settings.share)).collect();
    }

    /// Changes the settings of the broker or the cluster. Once the change is durable, and before any other change can
    /// begin, `put_in_force` is called with the new settings. A standby may change only its own. This blocks on the disk.
    pub fn alter_broker(
        &self,
        scope: DynamicScope,
        edits: &Edits,
        is_standby: bool,
        put_in_force: impl FnOnce(Arc<Settings>),
    ) -> Result<(), ConfigureError> {
        let mut locked = self.lock();
        let before = self.current();

        let (mut edited, _) = self.at_start.filter_valid_dynamic(&locked.stored);
        *edited.overrides_mut(scope) = edits
            .applied_to(edited.overrides_mut(scope), |overrides, name, edit| before.edit_broker(overrides, name, edit))
            .map_err(ConfigureError::Broker)?;
        self.at_start.with_dynamic(&edited).map_err(ConfigureError::Broker)?;
        if edits.dry_run {
            return Ok(());
        }

        // Both scopes are written. The start may have left out a stored value of the other scope, and that value
        // must not come back and contradict this change. But a standby keeps the cluster's as its leader has them.
        let record_of =
            |scope, overrides: &Overrides| MetadataRecord::Settings(SettingsOwner::Broker(scope), overrides.clone());
        let mut records = vec![record_of(DynamicScope::Broker, &edited.broker)];
        if is_standby {
            debug_assert!(scope == DynamicScope::Broker);
            edited.cluster = locked.stored.cluster.clone();
        } else {
            records.push(record_of(DynamicScope::Cluster, &edited.cluster));
        }
        self.metadata.commit(records)?;

        let after = locked.apply_broker_overrides(edited).map_err(ConfigureError::Broker)?;
        put_in_force(after.clone());

        let whose =
            if scope == DynamicScope::Broker { "broker's dynamic settings" } else { "cluster's dynamic defaults" };
        tracing::info!("the {whose} are now {:?}", locked.stored.overrides_mut(scope));
        for notice in after.broker_notices(locked.stored.overrides_mut(scope)) {
            tracing::warn!("{notice}");
        }
        Ok(())
    }

    /// Changes the settings of a group, which need not exist; its settings also outlive it. Once the change is
    /// durable, `put_in_force` is called with the group's settings, or with `None` if it has no overrides left. This
    /// blocks on the disk.
    pub fn alter_group(
        &self,
        group_id: &str,
        edits: &Edits,
        put_in_force: impl FnOnce(Option<GroupSettings>),
    ) -> Result<(), ConfigureError> {
        let mut locked = self.lock();
        let broker_settings = self.current();
        let before = self.group_overrides(group_id);

        let after = edits
            .applied_to(&before, |overrides, name, edit| broker_settings.edit_group(overrides, name, edit))
            .map_err(ConfigureError::Group)?;
        broker_settings.validate_group_overrides(&after).map_err(ConfigureError::Group)?;
        let is_new = before.is_empty() && !after.is_empty();
        if is_new {
            self.check_room_for_group(group_id)?;
        }
        if edits.dry_run || after == before {
            return Ok(());
        }

        self.metadata.commit([MetadataRecord::Settings(SettingsOwner::Group(group_id.into()), after.clone())])?;
        tracing::info!("the settings of group {group_id:?} are now {after:?}");
        for notice in Settings::group_notices(&after) {
            tracing::warn!("group {group_id:?}: {notice}");
        }

        put_in_force((!after.is_empty()).then(|| broker_settings.resolve_group(&after)));
        locked.apply_group_overrides(group_id.into(), after);
        Ok(())
    }

    fn check_room_for_group(&self, group_id: &str) -> Result<(), ConfigureError> {
        let cap = &self.metadata.caps.configured_groups;
        if group_id.len() > MAX_GROUP_ID_BYTES {
            return Err(ConfigureError::GroupLimit);
        }
        if !cap.has_room_for(1) {
            cap.count_refusal(format_args!("settings for group {group_id:?}"));
            return Err(ConfigureError::GroupLimit);
        }
        Ok(())
    }
}

/// The right to change the dynamic settings. Its methods put overrides in force that are durable: at the start, after
/// a client's change, and on a standby.
pub struct LockedConfig<'a> {
    config: &'a DynamicConfig,
    stored: MutexGuard<'a, DynamicOverrides>,
}

impl LockedConfig<'_> {
    /// Replaces the dynamic defaults of the cluster, and returns the settings that are then in force.
    pub fn apply_cluster_overrides(&mut self, cluster: Overrides) -> Result<Arc<Settings>, AlterSettingsError> {
        self.apply_broker_overrides(DynamicOverrides { broker: self.stored.broker.clone(), cluster })
    }

    /// Replaces the overrides of the broker and the cluster, and returns the settings that are then in force. An
    /// override that is not valid with the settings given at the start is left out with a warning.
    fn apply_broker_overrides(&mut self, stored: DynamicOverrides) -> Result<Arc<Settings>, AlterSettingsError> {
        let config = self.config;
        let (valid, warnings) = config.at_start.filter_valid_dynamic(&stored);
        for warning in warnings {
            tracing::warn!("{warning}");
        }
        let settings = Arc::new(config.at_start.with_dynamic(&valid)?);

        *self.stored = stored;
        config.current.send_replace(settings.clone());
        config.metadata.caps.set_limits(&settings);
        config.refresh_share_settings();
        Ok(settings)
    }

    /// Replaces the overrides of a group.
    pub fn apply_group_overrides(&mut self, group_id: String, overrides: Overrides) {
        let config = self.config;
        if overrides.is_empty() {
            config.group_overrides.write().remove(&group_id);
            config.share_settings.write().remove(&group_id);
        } else {
            let share_settings = config.current().resolve_group(&overrides).share;
            config.group_overrides.write().insert(group_id.clone(), overrides);
            config.share_settings.write().insert(group_id, share_settings);
        }
        config.metadata.caps.configured_groups.set_used(config.group_overrides.read().len());
    }
}
