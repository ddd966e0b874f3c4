//! What a node knows of its place in a set. It is kept in the file `replica.toml` of the data directory.

use std::io;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Register, Replica};
use crate::disk::{Disk, if_found};
use crate::protocol::{LeaderEpoch, Uuid, new_id};

pub const FILE_NAME: &str = "replica.toml";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Membership {
    pub set_id: Uuid,
    pub node_id: i32,
    pub directory_id: Uuid,
    /// The ids that the directory had before it lost records. The register may still list one of them.
    pub former_directory_ids: Vec<Uuid>,
    /// The version of the newest register that the node has accepted, or 0.
    pub register_version: u64,
    /// The epoch of that register.
    pub epoch: LeaderEpoch,
    /// Whether the node has found the register missing, or older than one that was accepted before.
    pub has_lost_register: bool,
    /// Whether the node has ever had all of the set's data.
    pub has_been_in_sync: bool,
    /// The names of the logs that have lost records, and are to be copied from a leader again.
    pub damaged_logs: Vec<String>,
}

impl Membership {
    pub fn new(set_id: Uuid, node_id: i32) -> Self {
        Self {
            set_id,
            node_id,
            directory_id: new_id(),
            former_directory_ids: Vec::new(),
            register_version: 0,
            epoch: LeaderEpoch(0),
            has_lost_register: false,
            has_been_in_sync: false,
            damaged_logs: Vec::new(),
        }
    }

    pub fn replica(&self) -> Replica {
        Replica { node_id: self.node_id, directory_id: self.directory_id }
    }

    /// Returns whether `replica` is this directory as it was before it lost records.
    pub fn was(&self, replica: Replica) -> bool {
        replica.node_id == self.node_id && self.former_directory_ids.contains(&replica.directory_id)
    }

    pub fn is_or_was(&self, replica: Replica) -> bool {
        replica == self.replica() || self.was(replica)
    }

    /// Gives the directory a new id, because it may lack records that were acknowledged.
    ///
    /// Taking the node out of the register would not be enough. A leader's swap that puts it in may still be on its way.
    pub fn renew_directory_id(&mut self) {
        self.former_directory_ids.push(self.directory_id);
        self.directory_id = new_id();
    }

    /// Takes in what etcd holds now.
    ///
    /// An older register may list stale nodes as in sync. Its version can catch up with time, so once the node has seen
    /// one, it accepts only a register that an operator has forced since.
    pub fn observe(&mut self, register: Option<&Register>) {
        let Some(register) = register.filter(|register| register.set_id == self.set_id) else {
            self.has_lost_register = true;
            return;
        };
        let was_forced_since = register.forced_epoch > self.epoch;
        let is_continuation = !self.has_lost_register && register.version >= self.register_version;
        self.has_lost_register = !was_forced_since && !is_continuation;
        if self.has_lost_register {
            return;
        }

        self.register_version = register.version;
        self.epoch = register.epoch;
        if register.in_sync.contains(&self.replica()) {
            self.has_been_in_sync = true;
            self.former_directory_ids.clear();
            self.damaged_logs.clear();
        }
    }
}

/// The membership, together with the file that keeps it.
pub struct MembershipFile {
    disk: Disk,
    path: PathBuf,
    /// This lock is held while the file is written.
    write_lock: Mutex<()>,
    current: Mutex<Membership>,
}

impl MembershipFile {
    /// Returns whether the data directory has been part of a set.
    pub fn exists(disk: &Disk, dir: &Path) -> io::Result<bool> {
        disk.exists(&dir.join(FILE_NAME))
    }

    /// Makes the data directory that of a single node, durably. This blocks on the disk.
    pub fn remove(disk: &Disk, dir: &Path) -> io::Result<()> {
        disk.remove_file(&dir.join(FILE_NAME))?;
        disk.sync_dir(dir)
    }

    pub(super) fn read(disk: &Disk, dir: &Path) -> io::Result<Option<Membership>> {
        let path = dir.join(FILE_NAME);
        let Some(bytes) = if_found(disk.read(&path))? else { return Ok(None) };
        let unreadable = |_| io::Error::other(format!("{} is damaged", path.display()));
        toml::from_slice(&bytes).map_err(unreadable)
    }

    /// Writes the file. This blocks on the disk.
    pub(super) fn create(disk: &Disk, dir: &Path, membership: Membership) -> io::Result<Self> {
        let file = Self {
            disk: disk.clone(),
            path: dir.join(FILE_NAME),
            write_lock: Mutex::default(),
            current: Mutex::new(membership.clone()),
        };
        file.write(&membership)?;
        Ok(file)
    }

    pub(super) fn get(&self) -> Membership {
        self.current.lock().clone()
    }

    /// Changes the membership, first on the disk and then in memory. This blocks on the disk if anything changes.
    pub(super) fn update(&self, change: impl FnOnce(&mut Membership)) -> io::Result<()> {
        let _write_lock = self.write_lock.lock();
        let old = self.get();
        let mut new = old.clone();
        change(&mut new);
        if new != old {
            self.write(&new)?;
            *self.current.lock() = new;
        }
        Ok(())
    }

    fn write(&self, membership: &Membership) -> io::Result<()> {
        let text = toml::to_string(membership).map_err(io::Error::other)?;
        self.disk.replace(&self.path, text.as_bytes())
    }
}
