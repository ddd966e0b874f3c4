//! A directory tree in memory, and the events that change it.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fastrand::Rng;

use super::CallSite;

/// Identifies a file or a directory whatever its name, as an inode number does.
pub(super) type NodeId = usize;

pub(super) const ROOT: NodeId = 0;

/// This is far below the size of a real sector, so that the small batches of tests are torn too.
const SECTOR_BYTES: usize = 64;

/// A name in a directory.
#[derive(Clone)]
pub(super) struct DirEntry {
    pub dir: NodeId,
    name: String,
}

impl DirEntry {
    pub fn new(dir: NodeId, name: impl AsRef<OsStr>) -> Self {
        Self { dir, name: name.as_ref().to_str().unwrap().to_owned() }
    }
}

/// One change to a tree, or one sync.
#[derive(Clone)]
pub(super) enum DiskEvent {
    Link { entry: DirEntry, node: NodeId, is_dir: bool },
    Unlink(DirEntry),
    Rename { from: DirEntry, to: DirEntry, node: NodeId },
    Write { node: NodeId, position: usize, bytes: Arc<[u8]> },
    Resize { node: NodeId, size: usize },
    Sync { node: NodeId, site: CallSite },
    OmittedSync,
}

/// The names and contents of the files below a directory.
#[derive(Clone, Default)]
pub struct Tree {
    dirs: HashMap<NodeId, BTreeMap<String, NodeId>>,
    files: HashMap<NodeId, Vec<u8>>,
    highest_node: NodeId,
}

impl Tree {
    /// Returns an id that no node has had.
    pub(super) fn next_node(&self) -> NodeId {
        self.highest_node + 1
    }

    pub(super) fn lookup(&self, entry: &DirEntry) -> Option<NodeId> {
        self.dirs.get(&entry.dir)?.get(&entry.name).copied()
    }

    /// Returns the names in a directory with their nodes. A file has none.
    pub(super) fn children(&self, dir: NodeId) -> impl Iterator<Item = (&String, NodeId)> {
        let entries = self.dirs.get(&dir).map(BTreeMap::iter).unwrap_or_default();
        entries.map(|(name, node)| (name, *node))
    }

    /// Returns the path and the content of every file that has a name.
    pub fn files(&self) -> impl Iterator<Item = (PathBuf, &[u8])> {
        self.named_nodes().into_iter().filter_map(|(path, node)| {
            let content = self.files.get(&node)?;
            Some((path, content.as_slice()))
        })
    }

    /// Sets a file's content. The file and its directories are created if they are missing.
    pub fn put(&mut self, path: &Path, content: Vec<u8>) {
        let mut node = ROOT;
        let mut names = path.iter().peekable();
        while let Some(name) = names.next() {
            let entry = DirEntry::new(node, name);
            node = self.lookup(&entry).unwrap_or(self.next_node());
            let is_dir = names.peek().is_some();
            self.apply(&DiskEvent::Link { entry, node, is_dir });
        }
        *self.content_mut(node) = content;
    }

    pub(super) fn apply(&mut self, event: &DiskEvent) {
        match event {
            DiskEvent::Link { entry, node, is_dir } => {
                self.create_node(*node, *is_dir);
                self.link(entry, *node);
            }
            DiskEvent::Unlink(entry) => self.unlink(entry),
            DiskEvent::Rename { from, to, node } => {
                self.unlink(from);
                self.link(to, *node);
            }
            DiskEvent::Write { node, position, bytes } => self.write(*node, *position, bytes),
            DiskEvent::Resize { node, size } => self.content_mut(*node).resize(*size, 0),
            DiskEvent::Sync { .. } | DiskEvent::OmittedSync => {}
        }
    }

    /// Applies a write in part: only some of its sectors arrive. The others stay as they were, and where the file has
    /// grown they hold zeros or random bytes.
    pub(super) fn apply_torn_write(&mut self, node: NodeId, position: usize, bytes: &[u8], random: &mut Rng) {
        let content = self.content_mut(node);
        let grows_with_garbage = random.bool();

        // Half of the time, the file's new size covers the whole write.
        let end = random.usize(position..=position + bytes.len() * 2).min(position + bytes.len());
        content.resize_with(content.len().max(end), || if grows_with_garbage { random.u8(..) } else { 0 });

        let mut sector_start = position;
        while sector_start < end {
            let sector_end = (sector_start + 1).next_multiple_of(SECTOR_BYTES).min(end);
            let sector_arrives = random.bool();
            if sector_arrives {
                let written = &bytes[sector_start - position..sector_end - position];
                content[sector_start..sector_end].copy_from_slice(written);
            }
            sector_start = sector_end;
        }
    }

    /// Creates an empty node without a name, unless the node exists.
    pub(super) fn create_node(&mut self, node: NodeId, is_dir: bool) {
        self.highest_node = self.highest_node.max(node);
        if is_dir {
            self.dirs.entry(node).or_default();
        } else {
            self.files.entry(node).or_default();
        }
    }

    /// Creates the tree as real files below `root`, and returns their nodes by inode number.
    pub(super) fn write_to(&self, root: &Path) -> HashMap<u64, NodeId> {
        let mut nodes_by_inode = HashMap::new();
        for (relative_path, node) in self.named_nodes() {
            let path = root.join(relative_path);
            match self.files.get(&node) {
                Some(content) => fs::write(&path, content).unwrap(),
                None => fs::create_dir_all(&path).unwrap(),
            }
            nodes_by_inode.insert(fs::metadata(&path).unwrap().ino(), node);
        }
        nodes_by_inode
    }

    /// Returns a copy without the nodes that have no name, in which each name has a node of its own.
    pub(super) fn pruned(&self) -> Self {
        let mut pruned = Self::default();
        let mut dirs_to_copy = vec![(ROOT, ROOT)];
        while let Some((old_dir, new_dir)) = dirs_to_copy.pop() {
            for (name, old_node) in self.children(old_dir) {
                let new_node = pruned.next_node();
                let content = self.files.get(&old_node);
                let entry = DirEntry::new(new_dir, name);
                pruned.apply(&DiskEvent::Link { entry, node: new_node, is_dir: content.is_none() });
                match content {
                    Some(content) => pruned.content_mut(new_node).clone_from(content),
                    None => dirs_to_copy.push((old_node, new_node)),
                }
            }
        }
        pruned
    }

    /// Returns every node that has a name, with its path. Parents come before their children.
    fn named_nodes(&self) -> Vec<(PathBuf, NodeId)> {
        let mut nodes = vec![(PathBuf::new(), ROOT)];
        let mut next = 0;
        while let Some((path, node)) = nodes.get(next).cloned() {
            nodes.extend(self.children(node).map(|(name, child)| (path.join(name), child)));
            next += 1;
        }
        nodes
    }

    fn content_mut(&mut self, node: NodeId) -> &mut Vec<u8> {
        self.files.entry(node).or_default()
    }

    fn link(&mut self, entry: &DirEntry, node: NodeId) {
        self.dirs.entry(entry.dir).or_default().insert(entry.name.clone(), node);
    }

    fn unlink(&mut self, entry: &DirEntry) {
        self.dirs.entry(entry.dir).or_default().remove(&entry.name);
    }

    fn write(&mut self, node: NodeId, position: usize, bytes: &[u8]) {
        let content = self.content_mut(node);
        let end = position + bytes.len();
        content.resize(content.len().max(end), 0);
        content[position..end].copy_from_slice(bytes);
    }
}
