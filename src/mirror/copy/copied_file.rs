//! Remembers across restarts which items the mirror has copied, as opposed to those that were made on the mirror.
//!
//! Each kind of item has a JSON file in the data directory, from the first copied item on. Only a mirror reads these
//! files. If one is lost, its items count as the mirror's own, and so nothing is deleted by mistake.

use std::path::PathBuf;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::findings::Findings;
use crate::broker::Broker;
use crate::disk::if_found;

pub(super) struct CopiedFile<T> {
    name: &'static str,
    /// The items as the file has them.
    items: T,
}

impl<T: Default + PartialEq + Serialize + DeserializeOwned> CopiedFile<T> {
    /// Reads the file with this name. This blocks on the disk.
    pub fn load(broker: &Broker, name: &'static str) -> Self {
        let items = read(broker, name).unwrap_or_else(|error| {
            tracing::warn!("mirror: {name} is unreadable ({error}), so what it listed counts as the mirror's own");
            T::default()
        });
        Self { name, items }
    }

    pub fn items(&self) -> &T {
        &self.items
    }

    /// Replaces the items durably, unless they are the same. Returns whether the file has them now.
    pub async fn store(&mut self, broker: &Broker, items: T, findings: &mut Findings) -> bool {
        if items == self.items {
            return true;
        }
        let write = || broker.log_manager.disk().replace(&path(broker, self.name), &serde_json::to_vec(&items)?);
        if let Err(error) = broker.pools.write.run(write).await {
            findings.not_copied(format!("{} cannot be written: {}", self.name, error.kind()));
            return false;
        }
        self.items = items;
        true
    }
}

fn path(broker: &Broker, name: &str) -> PathBuf {
    broker.log_manager.root().join(name)
}

fn read<T: Default + DeserializeOwned>(broker: &Broker, name: &str) -> std::io::Result<T> {
    match if_found(broker.log_manager.disk().read(&path(broker, name)))? {
        Some(content) => Ok(serde_json::from_slice(&content)?),
        None => Ok(T::default()),
    }
}
