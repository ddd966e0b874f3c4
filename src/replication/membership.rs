//! What a node knows of its place in a set. It is kept in the file `replica.toml` of the data directory.

use std::io;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

#[cfg(test)]
use super::omitted_rules::Rule;
use super::{Address, Register, Replica};
use crate::disk::{Disk, if_found};
use crate::log::DamageRecorder;
use crate::protocol::{LeaderEpoch, Uuid, new_id};
use crate::settings::Durability;
use crate::topics::Topics;

pub const FILE_NAME: &str = "replica.toml";
const DAMAGED_FILE_CURE: &str = "empty the data directory, and the node copies the data from the leader again";

/// Orders the registers of a set. The epoch comes first, because a forced election can lower the version.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RegisterPosition {
    pub epoch: LeaderEpoch,
    pub version: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Membership {
    pub set_id: Uuid,
    pub node_id: i32,
    pub directory_id: Uuid,
    /// The ids that the directory had before it lost records. The register may still list one of them.
    pub former_directory_ids: Vec<Uuid>,
    /// How often the node has opened its data. This is raised here first, and then in the node's registration.
    pub open_count: u64,
    /// The version of the newest register that the node has accepted, or 0.
    pub register_version: u64,
    /// The epoch of that register.
    pub epoch: LeaderEpoch,
    /// Whether etcd held no register that the node could accept when the node last looked.
    pub has_lost_register: bool,
    /// Whether etcd has gone back to a register that is older than one which it held before.
    pub has_seen_older_register: bool,
    /// Whether the node has ever had all of the set's data.
    pub has_been_in_sync: bool,
    /// The newest accepted register that listed the node as in sync. A node with a later one has more of the set's data.
    pub last_in_sync: RegisterPosition,
    /// Whether the newest accepted register listed no other node as in sync.
    pub is_only_in_sync_node: bool,
    /// The inter-broker addresses of the other nodes, so that they can be asked even if etcd has lost them.
    pub other_nodes: Vec<Address>,
    /// Whether `log.durability` was `page-cache` when the node last opened its data.
    pub had_page_cache_default: bool,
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
            open_count: 0,
            register_version: 0,
            epoch: LeaderEpoch(0),
            has_lost_register: false,
            has_seen_older_register: false,
            has_been_in_sync: false,
            last_in_sync: RegisterPosition::default(),
            is_only_in_sync_node: false,
            other_nodes: Vec::new(),
            had_page_cache_default: false,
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

    /// Does what `renew_directory_id` does, and counts that as an opening. The old id is forgotten once the node is in sync
    /// again, and only the count then tells the node's outdated registration from that of another process.
    pub fn renew_directory_id_while_open(&mut self) {
        self.renew_directory_id();
        self.open_count += 1;
    }

    /// Gives the directory an id that has nothing to do with its old ones, so that it does not lead even if the register
    /// lists no other node.
    pub fn disown_directory_ids(&mut self) {
        self.former_directory_ids.clear();
        self.directory_id = new_id();
    }

    /// Makes the node accept no register until an operator forces one.
    pub fn reject_older_register(&mut self) {
        self.has_seen_older_register = true;
        self.has_lost_register = true;
    }

    /// Takes in what etcd holds now.
    ///
    /// An older register may list stale nodes as in sync. Its version can catch up with time, so once the node has seen
    /// one, it accepts only a register that an operator has forced since. A missing register has no such lasting effect,
    /// because the node may just have been started with a wrong `replication.name`.
    pub fn observe(&mut self, register: Option<&Register>) {
        let Some(register) = register.filter(|register| register.set_id == self.set_id) else {
            self.has_lost_register = true;
            return;
        };
        let was_forced_since = register.forced_epoch > self.epoch;
        let is_older = register.version < self.register_version || register.epoch < self.epoch;
        #[cfg(test)]
        let is_older = is_older && !Rule::RefuseOlderRegister.is_omitted();
        if (is_older || self.has_seen_older_register) && !was_forced_since {
            self.reject_older_register();
            return;
        }

        self.has_lost_register = false;
        self.has_seen_older_register = false;
        self.register_version = register.version;
        self.epoch = register.epoch;
        self.is_only_in_sync_node = register.in_sync.iter().all(|replica| self.is_or_was(*replica));
        if register.in_sync.contains(&self.replica()) {
            self.has_been_in_sync = true;
            self.last_in_sync = RegisterPosition { epoch: register.epoch, version: register.version };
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

    /// Opens the file of a directory that no node is running on. Returns `None` for the directory of a single node.
    pub fn open(disk: &Disk, dir: &Path) -> io::Result<Option<Self>> {
        Ok(Self::read(disk, dir)?.map(|membership| Self::new(disk, dir, membership)))
    }

    fn new(disk: &Disk, dir: &Path, membership: Membership) -> Self {
        Self {
            disk: disk.clone(),
            path: dir.join(FILE_NAME),
            write_lock: Mutex::default(),
            current: Mutex::new(membership),
        }
    }

    pub(super) fn read(disk: &Disk, dir: &Path) -> io::Result<Option<Membership>> {
        let path = dir.join(FILE_NAME);
        let Some(bytes) = if_found(disk.read(&path))? else { return Ok(None) };
        let unreadable = |_| io::Error::other(format!("{} is damaged; {DAMAGED_FILE_CURE}", path.display()));
        toml::from_slice(&bytes).map_err(unreadable)
    }

    /// Writes the file. This blocks on the disk.
    pub(super) fn create(disk: &Disk, dir: &Path, membership: Membership) -> io::Result<Self> {
        let file = Self::new(disk, dir, membership.clone());
        file.write(&membership)?;
        Ok(file)
    }

    pub(super) fn get(&self) -> Membership {
        self.current.lock().clone()
    }

    pub fn node_id(&self) -> i32 {
        self.current.lock().node_id
    }

    /// Returns whether, as far as this node knows, no other node can lead the set without being forced.
    pub fn is_only_in_sync_node(&self) -> bool {
        let membership = self.current.lock();
        membership.is_only_in_sync_node || membership.register_version == 0
    }

    /// Returns whether the node has yet to make its first full copy, or to copy damaged logs again.
    pub fn is_copy_incomplete(&self) -> bool {
        let membership = self.current.lock();
        !membership.has_been_in_sync || !membership.damaged_logs.is_empty()
    }

    /// Takes the node out of sync if the recovered logs may lack records that it has confirmed. This blocks on the disk.
    pub fn record_recovery(&self, topics: &Topics, was_unclean_stop: bool) -> io::Result<()> {
        let has_page_cache_topic = topics.all().iter().any(|topic| topic.settings.durability != Durability::Fsync);
        let has_unsynced_topics = has_page_cache_topic || self.get().had_page_cache_default;
        #[cfg(test)]
        let was_unclean_stop = was_unclean_stop && !Rule::NewIdAfterUncleanStop.is_omitted();
        if was_unclean_stop && has_unsynced_topics {
            tracing::info!("records that were only in the page cache may be lost, so this node is no longer in sync");
            self.update(Membership::renew_directory_id)?;
        }

        let has_page_cache_default = topics.default_settings().durability != Durability::Fsync;
        self.update(|membership| membership.had_page_cache_default = has_page_cache_default)
    }

    /// Takes the node out of sync, and has the logs with these names copied again. This blocks on the disk.
    pub fn record_damage<'a>(&self, log_names: impl Iterator<Item = &'a str>) -> io::Result<()> {
        self.update(|membership| {
            // A node with damaged logs is in no register under its current id.
            if membership.damaged_logs.is_empty() {
                membership.renew_directory_id();
            }
            membership.damaged_logs.extend(log_names.map(str::to_owned));
            membership.damaged_logs.sort();
            membership.damaged_logs.dedup();
        })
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

impl DamageRecorder for MembershipFile {
    fn record(&self, log_name: &str) -> io::Result<()> {
        self.record_damage(std::iter::once(log_name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns a membership that has accepted version 10, in epoch 3, and that register.
    fn member() -> (Membership, Register) {
        let mut membership = Membership::new(new_id(), 1);
        let register = Register {
            set_id: membership.set_id,
            cluster_id: "cluster".into(),
            version: 10,
            epoch: LeaderEpoch(3),
            forced_epoch: LeaderEpoch(0),
            leader: None,
            successor: None,
            in_sync: vec![Replica { node_id: 2, directory_id: new_id() }],
            is_challenged: false,
        };
        assert!(accepts(&mut membership, &register));
        (membership, register)
    }

    fn accepts(membership: &mut Membership, register: &Register) -> bool {
        membership.observe(Some(register));
        !membership.has_lost_register
    }

    #[test]
    fn the_same_or_a_newer_register_is_accepted() {
        let (mut membership, register) = member();
        assert!(accepts(&mut membership, &register));
        assert!(accepts(&mut membership, &Register { version: 12, epoch: LeaderEpoch(4), ..register }));
        assert_eq!((membership.register_version, membership.epoch), (12, LeaderEpoch(4)));
    }

    #[test]
    fn after_an_older_register_only_a_forced_one_is_accepted() {
        for (version, epoch) in [(9, 3), (11, 2)] {
            let (mut membership, register) = member();
            assert!(!accepts(&mut membership, &Register { version, epoch: LeaderEpoch(epoch), ..register.clone() }));
            membership.observe(None);

            let caught_up = Register { version: 20, epoch: LeaderEpoch(5), ..register.clone() };
            assert!(!accepts(&mut membership, &caught_up));
            assert!(!accepts(&mut membership, &Register { forced_epoch: LeaderEpoch(3), ..caught_up }));
            assert_eq!((membership.register_version, membership.epoch), (10, LeaderEpoch(3)));

            // The node that was forced may have seen fewer versions than this one.
            let forced = Register { version: 7, epoch: LeaderEpoch(1002), forced_epoch: LeaderEpoch(1002), ..register };
            assert!(accepts(&mut membership, &forced));
            assert!(accepts(&mut membership, &Register { version: 8, ..forced.clone() }));
            assert!(!accepts(&mut membership, &forced));
        }
    }

    #[test]
    fn a_register_that_was_missing_is_accepted_when_it_is_back() {
        let (mut membership, register) = member();
        membership.observe(None);
        assert!(membership.has_lost_register);
        assert!(accepts(&mut membership, &register));
    }

    #[test]
    fn the_register_of_another_set_is_never_accepted() {
        let (mut membership, register) = member();
        let epoch = LeaderEpoch(2000);
        let other = Register { set_id: new_id(), version: 99, epoch, forced_epoch: epoch, ..register.clone() };
        assert!(!accepts(&mut membership, &other));
        assert!(accepts(&mut membership, &register));
    }

    #[test]
    fn only_a_register_with_the_current_directory_id_ends_a_loss() {
        let (mut membership, register) = member();
        let before_loss = membership.replica();
        membership.renew_directory_id();
        membership.damaged_logs.push("t-0".into());

        membership.observe(Some(&Register { in_sync: vec![before_loss], ..register.clone() }));
        assert!(membership.was(before_loss));
        assert!(!membership.has_been_in_sync);
        assert_eq!(membership.damaged_logs, ["t-0"]);

        membership.observe(Some(&Register { version: 11, in_sync: vec![membership.replica()], ..register }));
        assert!(!membership.was(before_loss));
        assert!(membership.has_been_in_sync);
        assert!(membership.damaged_logs.is_empty());
    }
}
