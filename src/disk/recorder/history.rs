//! What was done to a directory tree, and the trees that a crash could leave of it.
//!
//! A write or a change of size is durable once its file is synced. A change of names is durable once a directory that
//! it touches is synced. Of the other events a power cut keeps any part, in any order. A rename is atomic; a write is
//! not.
//!
//! A moment is a position in the history: the number of events before it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use fastrand::Rng;

use super::CallSite;
use super::tree::{DiskEvent, NodeId, Tree};

/// In a power cut, each file and directory draws one of these as the probability that an unsynced event of it survives.
/// One file can thus lose everything while another keeps everything.
const SURVIVAL_PROBABILITIES: [f32; 4] = [0.0, 0.5, 0.8, 1.0];

/// A tree that is durable, and what has happened to it since.
#[derive(Clone, Default)]
pub struct History {
    base: Arc<Tree>,
    pub(super) events: Vec<DiskEvent>,
}

impl From<Tree> for History {
    fn from(tree: Tree) -> Self {
        Self { base: Arc::new(tree), events: Vec::new() }
    }
}

impl History {
    /// Returns the moment after the last event.
    pub fn now(&self) -> usize {
        self.events.len()
    }

    /// Returns the moments just before the syncs from `start` on, by call site. Omitted syncs are under `None`.
    pub fn syncs_from(&self, start: usize) -> BTreeMap<Option<CallSite>, Vec<usize>> {
        let mut moments_by_site = BTreeMap::<_, Vec<_>>::new();
        for (moment, event) in self.events.iter().enumerate().skip(start) {
            let site = match event {
                DiskEvent::Sync { site, .. } => Some(*site),
                DiskEvent::OmittedSync => None,
                _ => continue,
            };
            moments_by_site.entry(site).or_default().push(moment);
        }
        moments_by_site
    }

    /// Returns the history that a process leaves if it is killed at this moment. Its unsynced changes are there, and
    /// are still not durable.
    pub fn until(&self, moment: usize) -> Self {
        Self { base: self.base.clone(), events: self.events[..moment].to_vec() }
    }

    /// Returns the tree that a running system shows, with every event applied.
    pub fn tree(&self) -> Tree {
        let mut tree = Tree::clone(&self.base);
        for event in &self.events {
            tree.apply(event);
        }
        tree
    }

    /// Returns one of the trees that a power cut could leave now.
    pub fn cut_power(&self, random: &mut Rng) -> Tree {
        let last_syncs = self.last_sync_of_each_node();
        let mut tree = Tree::clone(&self.base);
        let mut survival_by_node = HashMap::new();

        for (moment, event) in self.events.iter().enumerate() {
            let is_synced_later = |node: NodeId| last_syncs.get(&node).is_some_and(|synced| *synced > moment);
            let changed_node = match event {
                DiskEvent::Link { entry, .. } | DiskEvent::Unlink(entry) => entry.dir,
                DiskEvent::Rename { to, .. } => to.dir,
                DiskEvent::Write { node, .. } | DiskEvent::Resize { node, .. } => *node,
                DiskEvent::Sync { .. } | DiskEvent::OmittedSync => continue,
            };
            let is_durable = match event {
                DiskEvent::Rename { from, to, .. } => is_synced_later(from.dir) || is_synced_later(to.dir),
                _ => is_synced_later(changed_node),
            };
            let survival = *survival_by_node
                .entry(changed_node)
                .or_insert_with(|| SURVIVAL_PROBABILITIES[random.usize(..SURVIVAL_PROBABILITIES.len())]);

            if is_durable || random.f32() < survival {
                tree.apply(event);
                continue;
            }
            match event {
                DiskEvent::Write { node, position, bytes } if survival > 0.0 => {
                    tree.apply_torn_write(*node, *position, bytes, random);
                }
                // The node exists even though its name is lost, since a later rename may give it another.
                DiskEvent::Link { node, is_dir, .. } => tree.create_node(*node, *is_dir),
                _ => {}
            }
        }
        tree.pruned()
    }

    /// Returns the moment of each node's last sync.
    fn last_sync_of_each_node(&self) -> HashMap<NodeId, usize> {
        let mut last_syncs = HashMap::new();
        for (moment, event) in self.events.iter().enumerate() {
            if let DiskEvent::Sync { node, .. } = event {
                last_syncs.insert(*node, moment);
            }
        }
        last_syncs
    }
}
