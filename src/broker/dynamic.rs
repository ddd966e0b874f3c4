//! Changes settings while the broker runs: first durably in the metadata log, then in every part that uses them. So a
//! change is in force by the time it is answered.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;

use super::{Broker, OpenError};
use crate::groups::OwnSettings;
use crate::log::LogError;
use crate::metadata::{MetadataImage, MetadataLog, MetadataRecord, Owner};
use crate::protocol::Str;
use crate::settings::{ChangeError, Dynamic, Edit, Overrides, Scope, Settings, ShareSettings};
use crate::topics::{Alteration, Topic, TopicError};

const MAX_GROUPS: usize = 10_000;
const MAX_GROUP_ID_BYTES: usize = 1024;

#[derive(Debug, thiserror::Error)]
pub enum ConfigureError {
    #[error(transparent)]
    Broker(ChangeError),
    #[error(transparent)]
    Group(ChangeError),
    #[error(
        "At most {MAX_GROUPS} groups, with ids of up to {MAX_GROUP_ID_BYTES} bytes, can have settings of their own."
    )]
    GroupLimit,
    #[error(transparent)]
    Storage(#[from] LogError),
}

/// What to do to the settings of the broker, the cluster or a group.
pub struct Edits {
    /// Whether the settings that are not edited go back to their defaults.
    pub resets_others: bool,
    pub by_name: Vec<(Str, Edit)>,
    pub dry_run: bool,
}

impl Edits {
    fn applied(
        &self,
        before: &Overrides,
        apply: impl Fn(&mut Overrides, &str, &Edit) -> Result<(), ChangeError>,
    ) -> Result<Overrides, ChangeError> {
        let mut own = if self.resets_others { Overrides::new() } else { before.clone() };
        self.by_name.iter().try_for_each(|(name, edit)| apply(&mut own, name, edit))?;
        Ok(own)
    }
}

pub struct LiveSettings {
    metadata: MetadataLog,
    current: watch::Sender<Arc<Settings>>,
    /// Held for the whole of any change, disk waits included.
    dynamic: Mutex<Dynamic>,
    groups: RwLock<BTreeMap<String, Overrides>>,
    /// What `groups` comes to for share groups, which ask with every request.
    shares: RwLock<HashMap<String, ShareSettings>>,
}

impl LiveSettings {
    pub(super) fn restore(
        start: &Settings,
        metadata: MetadataLog,
        image: &mut MetadataImage,
    ) -> Result<Self, OpenError> {
        let (dynamic, remarks) = start.fitting(&image.dynamic);
        remarks.iter().for_each(|remark| tracing::warn!("{remark}"));
        if dynamic != Dynamic::default() {
            let Dynamic { broker, cluster } = &dynamic;
            tracing::info!("dynamic settings win over those given: {broker:?} for the broker, {cluster:?} by default");
        }
        let (current, groups) = (Arc::new(start.with(&dynamic)?), std::mem::take(&mut image.group_settings));
        let shares = HashMap::from_iter(groups.iter().map(|(id, own)| (id.clone(), current.group(own).share))).into();
        Ok(Self {
            metadata,
            current: watch::Sender::new(current),
            dynamic: dynamic.into(),
            groups: groups.into(),
            shares,
        })
    }

    pub fn current(&self) -> Arc<Settings> {
        self.current.borrow().clone()
    }

    pub(super) fn subscribe(&self) -> watch::Receiver<Arc<Settings>> {
        self.current.subscribe()
    }

    pub fn of_group(&self, id: &str) -> Overrides {
        self.groups.read().get(id).cloned().unwrap_or_default()
    }

    pub fn of_share_group(&self, id: &str) -> ShareSettings {
        self.shares.read().get(id).copied().unwrap_or_else(|| self.current.borrow().groups.share)
    }

    /// Those with settings of their own, whether they exist or not.
    pub fn group_ids(&self) -> Vec<String> {
        self.groups.read().keys().cloned().collect()
    }

    pub(super) fn resolve_groups(&self) -> OwnSettings {
        let current = self.current();
        self.groups.read().iter().map(|(id, own)| (id.clone(), current.group(own))).collect()
    }
}

impl Broker {
    /// Returns when a topic that now asks for `fsync` has all its records on the disk.
    pub async fn configure_topics(&self, wanted: &[Alteration], dry_run: bool) -> Vec<Result<Arc<Topic>, TopicError>> {
        let outcomes = self.pools.metadata.run(|| self.topics.configure(wanted, dry_run)).await;
        let logs = outcomes.iter().flatten().flat_map(|topic| &topic.partitions);
        let ticket = logs.map(|log| log.last_ticket()).max().unwrap_or_default();
        self.log_manager.wait_durable(ticket).await;
        outcomes
    }

    /// Blocks.
    pub fn configure(&self, scope: Scope, edits: &Edits) -> Result<(), ConfigureError> {
        let mut stored = self.live.dynamic.lock();
        let (mut dynamic, before) = (stored.clone(), self.live.current());
        let own = edits.applied(dynamic.of(scope), |own, name, edit| before.edit_broker(own, name, edit));
        *dynamic.of(scope) = own.map_err(ConfigureError::Broker)?;
        let current = Arc::new(self.settings.with(&dynamic).map_err(ConfigureError::Broker)?);
        if edits.dry_run {
            return Ok(());
        }
        // Both are written, so that a value that was left out at the start cannot come back against this one.
        let record = |scope| MetadataRecord::Settings(Owner::Node(scope), dynamic.of(scope).clone());
        self.live.metadata.commit([Scope::Broker, Scope::Cluster].map(record))?;
        *stored = dynamic;
        self.topics.inherit(current.clone());
        self.live.current.send_replace(current.clone());
        let own = self.live.resolve_groups();
        *self.live.shares.write() = own.iter().map(|(id, own)| (id.clone(), own.share)).collect();
        self.groups.blocking_lock().configure_all(current.groups.clone(), own);

        let whose = if scope == Scope::Broker { "broker's dynamic settings" } else { "cluster's dynamic defaults" };
        tracing::info!("the {whose} are now {:?}", stored.of(scope));
        Settings::broker_notices(stored.of(scope)).iter().for_each(|notice| tracing::warn!("{notice}"));
        Ok(())
    }

    /// The group need not exist, and its settings outlive it. Blocks.
    pub fn configure_group(&self, id: &str, edits: &Edits) -> Result<(), ConfigureError> {
        let _changing = self.live.dynamic.lock();
        let (current, before) = (self.live.current(), self.live.of_group(id));
        let own = edits.applied(&before, |own, name, edit| current.edit_group(own, name, edit));
        let own = own.and_then(|own| current.check_group(&own).map(|()| own)).map_err(ConfigureError::Group)?;
        let is_new = before.is_empty() && !own.is_empty();
        if is_new && (id.len() > MAX_GROUP_ID_BYTES || self.live.groups.read().len() >= MAX_GROUPS) {
            return Err(ConfigureError::GroupLimit);
        }
        if edits.dry_run || own == before {
            return Ok(());
        }
        self.live.metadata.commit([MetadataRecord::Settings(Owner::Group(id.into()), own.clone())])?;
        self.groups.blocking_lock().configure(id, (!own.is_empty()).then(|| current.group(&own)));

        tracing::info!("the settings of group {id:?} are now {own:?}");
        Settings::group_notices(&own).iter().for_each(|notice| tracing::warn!("group {id:?}: {notice}"));
        let (mut groups, mut shares) = (self.live.groups.write(), self.live.shares.write());
        if own.is_empty() {
            groups.remove(id);
            shares.remove(id);
        } else {
            shares.insert(id.into(), current.group(&own).share);
            groups.insert(id.into(), own);
        }
        Ok(())
    }
}
