//! The log directories of one Kafka node: who they belong to, whether Kafka has stopped, and which logs they hold.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::ImportError;
use super::kafka_log::KafkaLog;
use crate::disk::{Disk, PathLock, if_found};
use crate::protocol::{Offset, Uuid, uuid_text};
use crate::settings::TopicSettings;

const META_PROPERTIES: &str = "meta.properties";
const LOCK: &str = ".lock";
/// Kafka writes this file at the end of a clean stop, and removes it when it starts.
const CLEAN_SHUTDOWN: &str = ".kafka_cleanshutdown";
const METADATA_LOG: &str = "__cluster_metadata-0";
/// These directories hold nothing that anybody would miss. Kafka renames a deleted partition before it removes it.
const IGNORED_SUFFIXES: [&str; 3] = ["-delete", "lost+found", "remote-log-index-cache"];

/// One directory of `log.dirs`, or `metadata.log.dir`.
struct LogDir {
    path: PathBuf,
    stopped_cleanly: bool,
    /// The offsets of the checkpoint files, by the name of the partition's directory.
    log_start_offsets: HashMap<String, Offset>,
    recovery_points: HashMap<String, Offset>,
    /// This keeps Kafka from starting. It is `None` if Kafka has removed its lock file.
    _lock: Option<PathLock>,
}

#[derive(PartialEq)]
struct NodeIdentity {
    cluster_id: String,
    node_id: i32,
}

pub(super) struct KafkaLogDirs {
    pub cluster_id: String,
    pub node_id: i32,
    disk: Disk,
    topic_defaults: Arc<TopicSettings>,
    dirs: Vec<LogDir>,
    /// The names of the subdirectories that have not been taken, each with the index of its parent in `dirs`.
    unclaimed: BTreeMap<String, usize>,
}

impl KafkaLogDirs {
    /// Checks that the directories belong to one stopped node in KRaft mode.
    pub fn open(disk: &Disk, paths: &[PathBuf], topic_defaults: Arc<TopicSettings>) -> Result<Self, ImportError> {
        let first_path = paths.first().ok_or(ImportError::NoMetadata)?;
        let identity = read_identity(disk, first_path)?;

        let mut dirs: Vec<LogDir> = Vec::new();
        let mut unclaimed = BTreeMap::new();
        for path in paths {
            if read_identity(disk, path)? != identity {
                return Err(ImportError::DifferentNodes(first_path.clone(), path.clone()));
            }
            // `metadata.log.dir` is often one of `log.dirs`.
            let path = disk.resolve(path)?;
            if dirs.iter().any(|dir| dir.path == path) {
                continue;
            }

            let dir = LogDir::open(disk, path)?;
            for name in disk.list(&dir.path)? {
                let is_ignored = IGNORED_SUFFIXES.iter().any(|suffix| name.ends_with(suffix));
                if is_ignored || !disk.stat(&dir.path.join(&name))?.is_dir {
                    continue;
                }
                if let Some(other) = unclaimed.insert(name.clone(), dirs.len()) {
                    return Err(ImportError::Duplicate(dirs[other].path.join(&name), dir.path.join(&name)));
                }
            }
            dirs.push(dir);
        }
        let NodeIdentity { cluster_id, node_id } = identity;
        Ok(Self { cluster_id, node_id, disk: disk.clone(), topic_defaults, dirs, unclaimed })
    }

    pub fn check_no_overlap(&self, target: &Path) -> Result<(), ImportError> {
        let target = self.disk.resolve(target)?;
        match self.dirs.iter().find(|dir| target.starts_with(&dir.path) || dir.path.starts_with(&target)) {
            Some(dir) => Err(ImportError::Overlap(target, dir.path.clone())),
            None => Ok(()),
        }
    }

    /// Fails if Kafka has started since `open`. Without a lock file, nothing could keep it from that.
    pub fn check_still_stopped(&self) -> Result<(), ImportError> {
        for dir in &self.dirs {
            let now = LogDir::open(&self.disk, dir.path.clone())?;
            if now.stopped_cleanly != dir.stopped_cleanly || now.recovery_points != dir.recovery_points {
                return Err(ImportError::Running(dir.path.clone()));
            }
        }
        Ok(())
    }

    pub fn take_metadata_log(&mut self) -> Result<KafkaLog, ImportError> {
        self.take_log(METADATA_LOG)?.ok_or(ImportError::NoMetadata)
    }

    /// Returns the log in the directory of this name, unless that is missing or is left from an earlier topic.
    pub fn take_partition(&mut self, name: &str, topic_id: Uuid) -> Result<KafkaLog, ImportError> {
        let missing = || ImportError::MissingPartition(name.into());
        let log = self.take_log(name)?.ok_or_else(missing)?;

        // Kafka writes this file only before the first append.
        let bytes = if_found(self.disk.read(&log.dir.join("partition.metadata")))?.unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        let stored_id = text.lines().find_map(|line| line.strip_prefix("topic_id:"));
        if stored_id.is_some_and(|stored_id| stored_id.trim() != uuid_text(topic_id)) {
            return Err(missing());
        }
        Ok(log)
    }

    fn take_log(&mut self, name: &str) -> Result<Option<KafkaLog>, ImportError> {
        let Some(index) = self.unclaimed.remove(name) else { return Ok(None) };
        let dir = &self.dirs[index];
        let mut log = KafkaLog::open(&self.disk, dir.path.join(name), self.topic_defaults.clone())?;
        log.stopped_cleanly = dir.stopped_cleanly;
        log.checkpointed_start = dir.log_start_offsets.get(name).copied().unwrap_or_default();
        log.recovery_point = dir.recovery_points.get(name).copied().unwrap_or_default();
        Ok(Some(log))
    }

    /// Returns the directories that no log was taken from, such as those of stray and future replicas.
    pub fn unclaimed_dirs(&self) -> impl Iterator<Item = PathBuf> {
        self.unclaimed.iter().map(|(name, index)| self.dirs[*index].path.join(name))
    }
}

impl LogDir {
    fn open(disk: &Disk, path: PathBuf) -> Result<Self, ImportError> {
        let lock = match if_found(disk.lock_file_for_reading(&path.join(LOCK)))? {
            Some(None) => return Err(ImportError::Running(path)),
            Some(lock) => lock,
            None => None,
        };
        Ok(Self {
            stopped_cleanly: disk.exists(&path.join(CLEAN_SHUTDOWN))?,
            log_start_offsets: read_checkpoint(disk, &path.join("log-start-offset-checkpoint"))?,
            recovery_points: read_checkpoint(disk, &path.join("recovery-point-offset-checkpoint"))?,
            _lock: lock,
            path,
        })
    }
}

fn read_identity(disk: &Disk, dir: &Path) -> Result<NodeIdentity, ImportError> {
    let path = dir.join(META_PROPERTIES);
    let bytes = if_found(disk.read(&path))?.ok_or_else(|| ImportError::NotKafka(dir.into()))?;
    let text = String::from_utf8_lossy(&bytes);
    let property = |name: &str| text.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix('=')?.trim()));

    match property("version") {
        Some("1") => {}
        Some("0") => return Err(ImportError::ZooKeeper(dir.into())),
        _ => return Err(ImportError::damaged(&path, "its version is neither 0 nor 1")),
    }
    // Java writes a backslash before the `=` with which some ids are padded.
    let cluster_id = property("cluster.id").unwrap_or_default().replace('\\', "");
    if cluster_id.is_empty() || !cluster_id.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'"') {
        return Err(ImportError::damaged(&path, "it has no valid cluster.id"));
    }
    let node_id = property("node.id").and_then(|id| id.parse().ok());
    let node_id = node_id.ok_or_else(|| ImportError::damaged(&path, "it has no valid node.id"))?;
    Ok(NodeIdentity { cluster_id, node_id })
}

/// Reads an offset checkpoint file, which may be missing or empty.
fn read_checkpoint(disk: &Disk, path: &Path) -> Result<HashMap<String, Offset>, ImportError> {
    let bytes = if_found(disk.read(path))?.unwrap_or_default();
    if bytes.is_empty() {
        return Ok(HashMap::new());
    }
    parse_checkpoint(&String::from_utf8_lossy(&bytes))
        .ok_or_else(|| ImportError::damaged(path, "it is no list of partitions and offsets"))
}

/// Parses a version, a count, and a line for each partition.
fn parse_checkpoint(text: &str) -> Option<HashMap<String, Offset>> {
    let mut lines = text.lines();
    let version = lines.next()?;
    let count: usize = lines.next()?.parse().ok()?;

    let mut offsets = HashMap::new();
    for line in lines {
        let (topic, numbers) = line.split_once(' ')?;
        let (partition, offset) = numbers.split_once(' ')?;
        offsets.insert(format!("{topic}-{partition}"), Offset(offset.parse().ok()?));
    }
    (version == "0" && offsets.len() == count).then_some(offsets)
}
