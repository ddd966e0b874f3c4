//! What was done to a directory tree, and the trees that a crash could leave of it.
//!
//! A write or a change of size is durable once its file is synced, and a change of names once a directory that it
//! touches is. Of the rest a power cut keeps any part, in any order. A rename is atomic; a write is not.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fastrand::Rng;

use super::CallSite;

/// A file or directory, whatever its name. The root is 0.
pub(super) type Node = usize;
/// A directory, and a name in it.
pub(super) type Entry = (Node, String);

/// Far below a real sector, so that the small batches of tests are torn too.
const SECTOR_BYTES: usize = 64;

#[derive(Clone)]
pub(super) enum Event {
    Link {
        entry: Entry,
        node: Node,
        is_dir: bool,
    },
    Unlink(Entry),
    Rename {
        from: Entry,
        to: Entry,
        node: Node,
    },
    Write {
        node: Node,
        position: usize,
        bytes: Arc<[u8]>,
    },
    Resize {
        node: Node,
        size: usize,
    },
    /// Of no node, if it was left out.
    Sync(Option<Node>, CallSite),
}

#[derive(Clone, Default)]
pub struct Tree {
    dirs: HashMap<Node, BTreeMap<String, Node>>,
    files: HashMap<Node, Vec<u8>>,
    /// The highest so far.
    last_node: Node,
}

/// A tree that is durable, and what has happened to it since.
#[derive(Clone, Default)]
pub struct History {
    base: Arc<Tree>,
    pub(super) events: Vec<Event>,
}

impl Tree {
    pub(super) fn next_node(&self) -> Node {
        self.last_node + 1
    }

    pub(super) fn child(&self, (dir, name): &Entry) -> Option<Node> {
        self.dirs.get(dir)?.get(name).copied()
    }

    pub(super) fn children(&self, dir: Node) -> impl Iterator<Item = (&String, Node)> {
        self.dirs.get(&dir).into_iter().flatten().map(|(name, node)| (name, *node))
    }

    fn file(&mut self, node: Node) -> &mut Vec<u8> {
        self.files.entry(node).or_default()
    }

    fn name(&mut self, (dir, name): &Entry, node: Option<Node>) {
        let names = self.dirs.entry(*dir).or_default();
        match node {
            Some(node) => names.insert(name.clone(), node),
            None => names.remove(name),
        };
    }

    fn write(&mut self, node: Node, position: usize, bytes: &[u8]) {
        let file = self.file(node);
        file.resize(file.len().max(position + bytes.len()), 0);
        file[position..][..bytes.len()].copy_from_slice(bytes);
    }

    /// A node exists even if its name is lost, since a rename may give it another.
    fn introduce(&mut self, event: &Event) {
        if let Event::Link { node, is_dir, .. } = *event {
            self.last_node = self.last_node.max(node);
            if is_dir { _ = self.dirs.entry(node).or_default() } else { _ = self.file(node) }
        }
    }

    pub(super) fn apply(&mut self, event: &Event) {
        self.introduce(event);
        match event {
            Event::Link { entry, node, .. } => self.name(entry, Some(*node)),
            Event::Unlink(entry) => self.name(entry, None),
            Event::Rename { from, to, node } => {
                self.name(from, None);
                self.name(to, Some(*node));
            }
            Event::Write { node, position, bytes } => self.write(*node, *position, bytes),
            Event::Resize { node, size } => self.file(*node).resize(*size, 0),
            Event::Sync(..) => {}
        }
    }

    /// Some sectors arrive. The others stay as they were, which in a file that has grown is zeros or noise.
    fn tear(&mut self, node: Node, position: usize, bytes: &[u8], random: &mut Rng) {
        let (file, noisy) = (self.file(node), random.bool());
        let size = random.usize(position..=position + bytes.len() * 2).min(position + bytes.len());
        file.resize_with(file.len().max(size), || if noisy { random.u8(..) } else { 0 });
        let mut at = position;
        while at < size {
            let end = (at + 1).next_multiple_of(SECTOR_BYTES).min(size);
            if random.bool() {
                file[at..end].copy_from_slice(&bytes[at - position..end - position]);
            }
            at = end;
        }
    }

    /// Everything that has a name, parents first.
    fn walk(&self) -> Vec<(PathBuf, Node)> {
        let (mut found, mut next) = (vec![(PathBuf::new(), 0)], 0);
        while let Some((path, node)) = found.get(next).cloned() {
            found.extend(self.children(node).map(|(name, child)| (path.join(name), child)));
            next += 1;
        }
        found
    }

    pub fn files(&self) -> impl Iterator<Item = (PathBuf, &[u8])> {
        self.walk().into_iter().filter_map(|(path, node)| Some((path, &self.files.get(&node)?[..])))
    }

    /// Gives the file this content. It and its directories are made if they are missing.
    pub fn put(&mut self, path: &Path, content: Vec<u8>) {
        let (mut node, depth) = (0, path.iter().count());
        for (level, name) in (1..).zip(path) {
            let entry = (node, name.to_str().unwrap().to_owned());
            node = self.child(&entry).unwrap_or(self.next_node());
            self.apply(&Event::Link { entry, node, is_dir: level < depth });
        }
        *self.file(node) = content;
    }

    /// Makes real files of it, and gives their nodes by their inodes.
    pub(super) fn write_to(&self, root: &Path) -> HashMap<u64, Node> {
        let write = |(path, node): (PathBuf, Node)| {
            let path = root.join(path);
            self.files.get(&node).map_or_else(|| fs::create_dir_all(&path), |bytes| fs::write(&path, bytes)).unwrap();
            (fs::metadata(&path).unwrap().ino(), node)
        };
        self.walk().into_iter().map(write).collect()
    }

    /// Without what has no name, and with a node of its own for each name.
    fn pruned(&self) -> Self {
        let (mut pruned, mut todo) = (Self::default(), vec![(0, 0)]);
        while let Some((old_dir, dir)) = todo.pop() {
            for (name, old) in self.children(old_dir) {
                let (node, content) = (pruned.next_node(), self.files.get(&old));
                pruned.apply(&Event::Link { entry: (dir, name.clone()), node, is_dir: content.is_none() });
                match content {
                    Some(content) => pruned.file(node).clone_from(content),
                    None => todo.push((old, node)),
                }
            }
        }
        pruned
    }
}

impl From<Tree> for History {
    fn from(tree: Tree) -> Self {
        Self { base: tree.into(), events: Vec::new() }
    }
}

impl History {
    /// The moment after the last event.
    pub fn now(&self) -> usize {
        self.events.len()
    }

    /// The moments just before the syncs from `start` on, by their sites. Those that were left out have `None`.
    pub fn syncs_from(&self, start: usize) -> BTreeMap<Option<CallSite>, Vec<usize>> {
        let mut moments = BTreeMap::<_, Vec<_>>::new();
        for (at, event) in self.events.iter().enumerate().skip(start) {
            if let Event::Sync(node, site) = event {
                moments.entry(node.and(Some(*site))).or_default().push(at);
            }
        }
        moments
    }

    /// As a process that is killed at this moment leaves it: what was not durable is there, and still is not durable.
    pub fn until(&self, moment: usize) -> Self {
        Self { base: self.base.clone(), events: self.events[..moment].to_vec() }
    }

    /// As a running system shows it.
    pub fn tree(&self) -> Tree {
        let mut tree = Tree::clone(&self.base);
        self.events.iter().for_each(|event| tree.apply(event));
        tree
    }

    /// One of the trees that a power cut now could leave.
    pub fn cut_power(&self, random: &mut Rng) -> Tree {
        let syncs = self.events.iter().enumerate();
        let last_syncs: HashMap<_, _> = syncs
            .filter_map(|(at, event)| if let Event::Sync(Some(node), _) = event { Some((*node, at)) } else { None })
            .collect();
        // Each file and directory has its own luck, so that one can lose all while another keeps all.
        let (mut tree, mut luck) = (Tree::clone(&self.base), HashMap::new());
        for (at, event) in self.events.iter().enumerate() {
            let owners = match event {
                Event::Link { entry: (dir, _), .. } | Event::Unlink((dir, _)) => [dir; 2],
                Event::Rename { from, to, .. } => [&to.0, &from.0],
                Event::Write { node, .. } | Event::Resize { node, .. } => [node; 2],
                Event::Sync(..) => continue,
            };
            let durable = owners.iter().any(|node| last_syncs.get(node).is_some_and(|synced| *synced > at));
            let chance = *luck.entry(owners[0]).or_insert_with(|| [0.0, 0.5, 0.8, 1.0][random.usize(..4)]);
            match event {
                _ if durable || random.f32() < chance => tree.apply(event),
                Event::Write { node, position, bytes } if chance > 0.0 => tree.tear(*node, *position, bytes, random),
                _ => tree.introduce(event),
            }
        }
        tree.pruned()
    }
}
