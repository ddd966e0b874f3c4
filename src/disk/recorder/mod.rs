//! A `Disk` for tests. It works on real files, records their `History`, and fails where a test asks it to.

mod history;
mod tree;

use std::cell::Cell;
use std::collections::{BTreeSet, HashMap};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::panic::Location;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, fs, io};

pub use history::History;
use parking_lot::Mutex;
use rustix::io::Errno;
use tempfile::TempDir;
pub use tree::Tree;
use tree::{DirEntry, DiskEvent, NodeId, ROOT};

use super::{Disk, DiskState};

/// A place in the source code that syncs.
pub type CallSite = &'static Location<'static>;

/// The kind of operation that an injected fault is asked about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DiskOperation {
    Read,
    Write,
    Truncate,
    Sync,
    Create,
    Rename,
    Remove,
}

/// An operation with the arguments that the history needs.
pub(super) enum DiskCall<'a> {
    Read,
    Write { file: &'a fs::File, position: u64, parts: &'a [&'a [u8]] },
    Truncate { file: &'a fs::File, size: u64 },
    Sync { file: &'a fs::File, site: CallSite },
    OmittedSync,
    Create { is_dir: bool },
    Rename { to: &'a Path },
    Remove,
}

/// Returns the error with which an operation on a path is to fail, or `None` to let it run.
type FaultInjector = Box<dyn FnMut(DiskOperation, &Path) -> Option<Errno> + Send>;

#[derive(Default)]
struct RecorderState {
    history: History,
    /// The tree after all events of the history, which the real directory mirrors.
    tree: Tree,
    nodes_by_inode: HashMap<u64, NodeId>,
    fault_injector: Option<FaultInjector>,
    reached_sites: BTreeSet<CallSite>,
}

/// Records what is done to the files in a temporary directory.
pub struct Recorder {
    root: TempDir,
    /// The syncs of this site do nothing, so that a test can show that they are needed.
    omitted_site: Option<CallSite>,
    state: Mutex<RecorderState>,
    /// This has a lock of its own, because a paused broker may be holding `state`.
    sync_time: Mutex<Duration>,
}

impl fmt::Debug for Recorder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.root.fmt(f)
    }
}

impl Recorder {
    /// The size that the disk reports. It is small, so that everything that is sized by it runs out soon.
    pub(super) const DISK_BYTES: u64 = 512 << 10;
    /// The descriptor limit that the disk reports.
    pub(super) const DESCRIPTORS: usize = 20;

    /// Writes the files of `history` into a new directory, in memory if the system allows, and continues the history.
    pub fn resume(history: History, omitted_site: Option<CallSite>) -> Arc<Self> {
        let root = TempDir::new_in("/dev/shm").or_else(|_| TempDir::new()).unwrap();
        let tree = history.tree();
        let nodes_by_inode = tree.write_to(root.path());
        let state = RecorderState { history, tree, nodes_by_inode, ..RecorderState::default() };
        Arc::new(Self { root, sync_time: Mutex::default(), omitted_site, state: Mutex::new(state) })
    }

    /// Returns a `Disk` whose operations this recorder sees.
    pub fn disk(self: &Arc<Self>) -> Disk {
        Disk { shared: Arc::new(DiskState { recorder: Some(self.clone()), ..DiskState::default() }) }
    }

    /// Returns the directory that is being recorded.
    pub fn root(&self) -> &Path {
        self.root.path()
    }

    /// Returns the current moment of the history.
    pub fn now(&self) -> usize {
        self.state.lock().history.now()
    }

    /// Returns a copy of the history so far.
    pub fn history(&self) -> History {
        self.state.lock().history.clone()
    }

    /// Returns the sync sites that were reached.
    pub fn reached_sites(&self) -> BTreeSet<CallSite> {
        self.state.lock().reached_sites.clone()
    }

    /// From now on, `fault` is asked before each operation whether it fails. A failing write stores its first half.
    pub fn inject_faults(&self, fault: impl FnMut(DiskOperation, &Path) -> Option<Errno> + Send + 'static) {
        self.state.lock().fault_injector = Some(Box::new(fault));
    }

    /// From now on, each sync waits this long before it takes effect.
    pub fn set_sync_time(&self, sync_time: Duration) {
        *self.sync_time.lock() = sync_time;
    }

    /// Marks the site as reached. If it is the omitted one, this thread's syncs do nothing while the result is kept.
    pub(super) fn enter_site(&self, site: CallSite) -> Option<OmitSyncsGuard> {
        self.state.lock().reached_sites.insert(site);
        if self.omitted_site == Some(site) { Some(OmitSyncsGuard::new()) } else { None }
    }

    /// Runs `operation`, unless an injected fault makes it fail, and adds what it did to the history.
    pub(super) fn record<T>(
        &self,
        path: &Path,
        call: DiskCall<'_>,
        operation: impl FnOnce() -> io::Result<T>,
    ) -> io::Result<T> {
        let mut state = self.state.lock();
        let injected_error = state.fault_injector.as_mut().and_then(|injector| injector(call.operation(), path));
        if let Some(errno) = injected_error {
            if let DiskCall::Write { file, position, parts } = call {
                let bytes = parts.concat();
                let first_half = &bytes[..bytes.len() / 2];
                file.write_all_at(first_half, position)?;
                state.record_call(self.root(), path, DiskCall::Write { file, position, parts: &[first_half] });
            }
            return Err(errno.into());
        }

        let result = operation()?;
        state.record_call(self.root(), path, call);
        Ok(result)
    }

    /// Records a sync. No real sync is made, since only the history decides what a crash keeps.
    pub(super) fn sync(&self, path: &Path, file: &fs::File, site: CallSite) -> io::Result<()> {
        if !path.starts_with(self.root()) {
            return Ok(());
        }
        // A real sync takes a while, in which other threads get ahead.
        let sync_time = *self.sync_time.lock();
        std::thread::sleep(sync_time);
        std::thread::yield_now();
        self.state.lock().reached_sites.insert(site);
        let is_omitted = self.omitted_site == Some(site) || OMIT_SYNCS.get();
        let call = if is_omitted { DiskCall::OmittedSync } else { DiskCall::Sync { file, site } };
        let result = self.record(path, call, || Ok(()));
        std::thread::yield_now();
        result
    }
}

thread_local!(static OMIT_SYNCS: Cell<bool> = const { Cell::new(false) });

/// This thread's syncs do nothing until the guard is dropped.
pub struct OmitSyncsGuard(());

impl OmitSyncsGuard {
    fn new() -> Self {
        OMIT_SYNCS.set(true);
        Self(())
    }
}

impl Drop for OmitSyncsGuard {
    fn drop(&mut self) {
        OMIT_SYNCS.set(false);
    }
}

impl DiskCall<'_> {
    fn operation(&self) -> DiskOperation {
        match self {
            Self::Read => DiskOperation::Read,
            Self::Write { .. } => DiskOperation::Write,
            Self::Truncate { .. } => DiskOperation::Truncate,
            Self::Sync { .. } | Self::OmittedSync => DiskOperation::Sync,
            Self::Create { .. } => DiskOperation::Create,
            Self::Rename { .. } => DiskOperation::Rename,
            Self::Remove => DiskOperation::Remove,
        }
    }
}

impl RecorderState {
    /// Adds the events of a call on `path` that has taken effect.
    fn record_call(&mut self, root: &Path, path: &Path, call: DiskCall<'_>) {
        let relative = |path: &Path| path.strip_prefix(root).unwrap().to_owned();
        match call {
            DiskCall::Read => {}
            DiskCall::Write { file, position, parts } => {
                let node = self.node_of(file);
                self.push(DiskEvent::Write { node, position: position as usize, bytes: parts.concat().into() });
            }
            DiskCall::Truncate { file, size } => {
                self.push(DiskEvent::Resize { node: self.node_of(file), size: size as usize });
            }
            DiskCall::Sync { file, site } => self.push(DiskEvent::Sync { node: self.node_of(file), site }),
            DiskCall::OmittedSync => self.push(DiskEvent::OmittedSync),
            DiskCall::Create { is_dir } => self.record_creation(root, &relative(path), is_dir),
            DiskCall::Rename { to } => {
                let from = self.entry_of(&relative(path));
                let to = self.entry_of(&relative(to));
                let node = self.tree.lookup(&from).unwrap();
                self.push(DiskEvent::Rename { from, to, node });
            }
            DiskCall::Remove => self.record_removal(self.entry_of(&relative(path))),
        }
    }

    /// Adds a link for each component of the path that the tree lacks.
    fn record_creation(&mut self, root: &Path, relative_path: &Path, is_dir: bool) {
        let mut prefix = PathBuf::new();
        for name in relative_path {
            prefix.push(name);
            let entry = self.entry_of(&prefix);
            if self.tree.lookup(&entry).is_some() {
                continue;
            }
            let node = self.tree.next_node();
            let inode = fs::metadata(root.join(&prefix)).unwrap().ino();
            self.nodes_by_inode.insert(inode, node);
            let is_parent = prefix != relative_path;
            self.push(DiskEvent::Link { entry, node, is_dir: is_dir || is_parent });
        }
    }

    /// Adds an unlink for everything below the entry, and then for the entry itself.
    fn record_removal(&mut self, entry: DirEntry) {
        let Some(node) = self.tree.lookup(&entry) else { return };
        let children: Vec<_> = self.tree.children(node).map(|(name, _)| DirEntry::new(node, name)).collect();
        for child in children {
            self.record_removal(child);
        }
        self.push(DiskEvent::Unlink(entry));
    }

    fn push(&mut self, event: DiskEvent) {
        self.tree.apply(&event);
        self.history.events.push(event);
    }

    fn node_of(&self, file: &fs::File) -> NodeId {
        self.nodes_by_inode[&file.metadata().unwrap().ino()]
    }

    /// Returns the directory entry of a path. The path's parent must exist.
    fn entry_of(&self, relative_path: &Path) -> DirEntry {
        let mut dir = ROOT;
        for name in relative_path.parent().unwrap() {
            dir = self.tree.lookup(&DirEntry::new(dir, name)).unwrap();
        }
        DirEntry::new(dir, relative_path.file_name().unwrap())
    }
}
