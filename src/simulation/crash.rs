//! Builds the states on which the broker is started: what a crash leaves, and what damage from outside adds to that.

use std::ops::Range;
use std::path::Path;

use fastrand::Rng;

use super::ledger::{Fact, Ledger};
use super::workload::{CORRUPTED_TOPIC, RETENTION_TOPIC};
use super::{DATA_DIR, one_in};
use crate::disk::recorder::{History, Tree};
use crate::record::{Batch, BatchBuilder, BatchHeader};

/// Where a batch has its leader epoch, which its checksum does not cover.
const LEADER_EPOCH_BYTES: Range<usize> = 12..16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CrashKind {
    /// The process is killed. What it wrote is still there, though not yet durable.
    Kill,
    /// The machine loses power, and with it any part of what was not synced.
    PowerCut,
}

impl CrashKind {
    /// Returns what the next start finds on the disk after this kind of crash at `moment`.
    pub fn image_at(self, history: &History, moment: usize, random: &mut Rng) -> History {
        let history = history.until(moment);
        match self {
            Self::Kill => history,
            Self::PowerCut => history.cut_power(random).into(),
        }
    }
}

/// A disk, and what clients were told about its contents.
#[derive(Clone, Default)]
pub struct DiskAndLedger {
    pub history: History,
    pub ledger: Ledger,
}

impl DiskAndLedger {
    /// Returns a disk with a directory that belongs to no topic, under a name that a topic will need.
    pub fn with_unclaimed_dir() -> Self {
        let mut builder = BatchBuilder::new(0);
        builder.push(None, Some(b"stray"));
        let batch = builder.finish().to_vec();

        let mut tree = Tree::default();
        let segment_path = format!("{DATA_DIR}/{RETENTION_TOPIC}-0/{:020}.log", 0);
        tree.put(segment_path.as_ref(), batch.clone());

        let mut ledger = Ledger::default();
        ledger.record(0, Fact::UnclaimedBytes(batch));
        Self { history: tree.into(), ledger }
    }

    /// Returns what a crash at `moment` leaves.
    pub fn crash_at(&self, moment: usize, kind: CrashKind, random: &mut Rng) -> Self {
        Self { history: kind.image_at(&self.history, moment, random), ledger: self.ledger.after_crash(moment, kind) }
    }

    /// Returns what a crash of a random kind leaves, at a random moment from `earliest` on.
    pub fn crash_at_random(&self, earliest: usize, random: &mut Rng) -> Self {
        let moment = self.choose_crash_moment(earliest, random);
        let kind = if one_in(4, random) { CrashKind::Kill } else { CrashKind::PowerCut };
        self.crash_at(moment, kind, random)
    }

    /// The most is at stake just before a sync, so most crashes happen there. The call site is chosen first, so that
    /// rare syncs get as many crashes as common ones.
    fn choose_crash_moment(&self, earliest: usize, random: &mut Rng) -> usize {
        let syncs_by_site = self.history.syncs_from(earliest);
        let now = self.history.now();
        let roll = random.u8(..8);
        let syncs_of_one_site = random.choice(syncs_by_site.values());

        if roll == 0 {
            return now;
        }
        // A sync that was left out is missed only afterwards, so the crash follows it, mostly at a short distance.
        if roll < 5
            && let Some(omitted_syncs) = syncs_by_site.get(&None)
        {
            let omitted_at = omitted_syncs[random.usize(..omitted_syncs.len())];
            let distance = random.usize(..256) >> random.u8(..6);
            return now.min(omitted_at + distance);
        }
        if roll < 6
            && let Some(moments) = syncs_of_one_site
        {
            return moments[random.usize(..moments.len())];
        }
        random.usize(earliest..=now)
    }

    /// Flips a random bit in a batch of `CORRUPTED_TOPIC`, unless the bit that is drawn is unsuitable.
    pub fn corrupt_one_batch(&mut self, random: &mut Rng) {
        let mut tree = self.history.tree();
        let partition_dir = format!("{DATA_DIR}/{CORRUPTED_TOPIC}-0");
        let is_segment =
            |path: &Path| path.starts_with(&partition_dir) && path.extension().is_some_and(|suffix| suffix == "log");
        let segments: Vec<_> = tree.files().filter(|(path, bytes)| is_segment(path) && !bytes.is_empty()).collect();
        let Some((path, bytes)) = random.choice(segments) else { return };
        let mut bytes = bytes.to_vec();

        let position = random.usize(..bytes.len());
        let (batch_start, header) = find_batch_at(&bytes, position);
        // Nothing protects the leader epoch, and a batch without records has none to lose.
        if LEADER_EPOCH_BYTES.contains(&(position - batch_start)) || header.record_count <= 0 {
            return;
        }

        bytes[position] ^= 1 << random.u8(..8);
        let offsets = header.base_offset..header.next_offset();
        let corrupt_batch = bytes[batch_start..][..header.size as usize].to_vec();
        self.ledger.record(0, Fact::BatchCorrupted { offsets, bytes: corrupt_batch });
        tree.put(&path, bytes);
        self.history = tree.into();
    }
}

/// Returns the start and the header of the batch that covers this position of a segment.
fn find_batch_at(segment: &[u8], position: usize) -> (usize, BatchHeader) {
    let mut start = 0;
    loop {
        let header = Batch::parse(&segment[start..]).unwrap().header;
        let end = start + header.size as usize;
        if position < end {
            return (start, header);
        }
        start = end;
    }
}
