//! For tests: a `Disk` that works on real files, keeps their `History`, and fails on request.

mod history;

use std::cell::Cell;
use std::collections::{BTreeSet, HashMap};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::panic::Location;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, fs, io};

use history::{Entry, Event, Node};
pub use history::{History, Tree};
use parking_lot::Mutex;
use rustix::io::Errno;
use tempfile::TempDir;

use super::{Disk, Shared};

/// A place in the source that syncs.
pub type CallSite = &'static Location<'static>;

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

pub(super) enum Step<'a> {
    Read,
    Write(&'a fs::File, u64, &'a [&'a [u8]]),
    Truncate(&'a fs::File, u64),
    /// Without a file, it was left out.
    Sync(Option<&'a fs::File>, CallSite),
    Create {
        is_dir: bool,
    },
    Rename {
        to: &'a Path,
    },
    Remove,
}

type Fault = Box<dyn FnMut(DiskOperation, &Path) -> Option<Errno> + Send>;

#[derive(Default)]
struct Tape {
    history: History,
    tree: Tree,
    by_inode: HashMap<u64, Node>,
    fault: Option<Fault>,
    sites: BTreeSet<CallSite>,
}

pub struct Recorder {
    root: TempDir,
    /// The sync that does nothing, to show that it is needed.
    omitted: Option<CallSite>,
    tape: Mutex<Tape>,
}

impl fmt::Debug for Recorder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.root.fmt(f)
    }
}

impl Recorder {
    /// What the disk claims to be. The smaller it is, the sooner everything that is sized by it runs out.
    pub(super) const DISK_BYTES: u64 = 512 << 10;
    pub(super) const DESCRIPTORS: usize = 20;

    /// Writes the files into a new directory, in memory if the system has one for that, and goes on from there.
    pub fn resume(history: History, omitted: Option<CallSite>) -> Arc<Self> {
        let (root, tree) = (TempDir::new_in("/dev/shm").or_else(|_| TempDir::new()).unwrap(), history.tree());
        let tape = Tape { by_inode: tree.write_to(root.path()), history, tree, ..Tape::default() };
        Arc::new(Self { root, omitted, tape: tape.into() })
    }

    pub fn disk(self: &Arc<Self>) -> Disk {
        Disk(Arc::new(Shared { recorder: Some(self.clone()), ..Shared::default() }))
    }

    pub fn root(&self) -> &Path {
        self.root.path()
    }

    pub fn now(&self) -> usize {
        self.tape.lock().history.now()
    }

    pub fn history(&self) -> History {
        self.tape.lock().history.clone()
    }

    /// Those that were reached.
    pub fn sites(&self) -> BTreeSet<CallSite> {
        self.tape.lock().sites.clone()
    }

    /// From now on, `fault` is asked before each operation. A write that fails is carried out by half.
    pub fn inject(&self, fault: impl FnMut(DiskOperation, &Path) -> Option<Errno> + Send + 'static) {
        self.tape.lock().fault = Some(Box::new(fault));
    }

    pub(super) fn omits(&self, site: CallSite) -> bool {
        self.tape.lock().sites.insert(site);
        self.omitted == Some(site)
    }

    /// Takes the step, other than a sync, which is only noted.
    pub(super) fn record<T>(&self, path: &Path, step: Step<'_>, real: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let mut tape = self.tape.lock();
        if let Some(errno) = tape.fault.as_mut().and_then(|fault| fault(step.operation(), path)) {
            if let Step::Write(file, position, parts) = step {
                let bytes = parts.concat();
                file.write_all_at(&bytes[..bytes.len() / 2], position)?;
                tape.note(self.root(), path, Step::Write(file, position, &[&bytes[..bytes.len() / 2]]));
            }
            return Err(errno.into());
        }
        real().inspect(|_| tape.note(self.root(), path, step))
    }

    pub(super) fn sync(&self, path: &Path, file: &fs::File, site: CallSite) -> io::Result<()> {
        if !path.starts_with(self.root()) {
            return Ok(());
        }
        // A real sync takes a while, in which other threads get ahead.
        std::thread::yield_now();
        let file = Some(file).filter(|_| !self.omits(site) && !MUTED.get());
        let result = self.record(path, Step::Sync(file, site), || Ok(()));
        std::thread::yield_now();
        result
    }
}

thread_local!(static MUTED: Cell<bool> = const { Cell::new(false) });

/// While it lasts, this thread's syncs do nothing.
pub struct Muted(());

impl Muted {
    pub(super) fn new() -> Self {
        MUTED.set(true);
        Self(())
    }
}

impl Drop for Muted {
    fn drop(&mut self) {
        MUTED.set(false);
    }
}

impl Step<'_> {
    fn operation(&self) -> DiskOperation {
        match self {
            Self::Read => DiskOperation::Read,
            Self::Write(..) => DiskOperation::Write,
            Self::Truncate(..) => DiskOperation::Truncate,
            Self::Sync(..) => DiskOperation::Sync,
            Self::Create { .. } => DiskOperation::Create,
            Self::Rename { .. } => DiskOperation::Rename,
            Self::Remove => DiskOperation::Remove,
        }
    }
}

impl Tape {
    fn push(&mut self, event: Event) {
        self.tree.apply(&event);
        self.history.events.push(event);
    }

    fn entry(&self, relative: &Path) -> Entry {
        let name = |name: &std::ffi::OsStr| name.to_str().unwrap().to_owned();
        let dir = relative.parent().unwrap().iter().fold(0, |dir, part| self.tree.child(&(dir, name(part))).unwrap());
        (dir, name(relative.file_name().unwrap()))
    }

    fn note(&mut self, root: &Path, path: &Path, step: Step<'_>) {
        let node = |file: &fs::File| self.by_inode[&file.metadata().unwrap().ino()];
        let relative = |path: &Path| path.strip_prefix(root).unwrap().to_owned();
        match step {
            Step::Read => {}
            Step::Write(file, position, parts) => {
                self.push(Event::Write { node: node(file), position: position as usize, bytes: parts.concat().into() });
            }
            Step::Truncate(file, size) => self.push(Event::Resize { node: node(file), size: size as usize }),
            Step::Sync(file, site) => self.push(Event::Sync(file.map(node), site)),
            Step::Create { is_dir } => self.create(root, &relative(path), is_dir),
            Step::Rename { to } => {
                let (from, to) = (self.entry(&relative(path)), self.entry(&relative(to)));
                self.push(Event::Rename { node: self.tree.child(&from).unwrap(), from, to });
            }
            Step::Remove => self.remove(self.entry(&relative(path))),
        }
    }

    fn create(&mut self, root: &Path, relative: &Path, is_dir: bool) {
        let mut so_far = PathBuf::new();
        for name in relative {
            so_far.push(name);
            let (entry, node) = (self.entry(&so_far), self.tree.next_node());
            if self.tree.child(&entry).is_none() {
                self.by_inode.insert(fs::metadata(root.join(&so_far)).unwrap().ino(), node);
                self.push(Event::Link { entry, node, is_dir: is_dir || so_far != relative });
            }
        }
    }

    fn remove(&mut self, entry: Entry) {
        if let Some(node) = self.tree.child(&entry) {
            let names: Vec<_> = self.tree.children(node).map(|(name, _)| name.clone()).collect();
            names.into_iter().for_each(|name| self.remove((node, name)));
            self.push(Event::Unlink(entry));
        }
    }
}
