//! Works out what a log knew about its producers at an earlier offset, for a truncation.
//!
//! Only the producers of the removed batches change. The log's state still tells much about them, and the batches
//! before the new end tell the rest. The caller reads those batches backwards, piece by piece, until no producer lacks
//! anything. For a producer that writes steadily, that takes its last five batches.

use std::collections::HashMap;

use super::ProducerStates;
use super::state::REMEMBERED_BATCHES;
use crate::log::commit::ProducerStateEntry;
use crate::protocol::{Offset, ProducerId};
use crate::record::{BatchHeader, TxnMarker, now_ms};

/// How much has to be found about each producer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RewindGoal {
    /// Everything that the log remembers about a producer.
    WholeState,
    /// The producer's last batch, the batches that it can still retry, and where its open transaction began.
    LastBatchAndTxn,
    /// The same, once no open transaction can have begun in the batches that are still unread.
    LastBatch,
}

/// What a run of consecutive batches says about one producer.
struct ProducerHistory {
    /// The producer's state if the log had only these batches.
    entry: ProducerStateEntry,
    /// The base sequence of the producer's first batch in the run.
    first_sequence: i32,
    /// Whether the run has a marker of the producer. If not, its transaction may have begun before the run.
    has_marker: bool,
    /// Whether no batch before the run belongs into `entry.batches`.
    has_all_batches: bool,
}

impl ProducerHistory {
    fn starting_with(batch: &BatchHeader) -> Self {
        let entry = ProducerStateEntry { id: batch.producer_id, epoch: batch.producer_epoch, ..Default::default() };
        Self { entry, first_sequence: batch.base_sequence, has_marker: false, has_all_batches: false }
    }

    fn append(&mut self, batch: &BatchHeader, marker: Option<TxnMarker>, now_ms: i64) {
        let starts_epoch = batch.producer_epoch != self.entry.epoch || batch.base_sequence == 0;
        self.entry.update(batch, marker, now_ms);
        self.has_marker |= batch.has_flag(BatchHeader::CONTROL);
        self.has_all_batches |= starts_epoch || self.entry.batches.len() == REMEMBERED_BATCHES;
    }

    /// Merges in the history of the run that precedes this one.
    fn prepend(&mut self, earlier: Self) {
        self.first_sequence = earlier.first_sequence;

        if !self.has_marker {
            self.has_marker = earlier.has_marker;
            self.entry.coordinator_epoch = earlier.entry.coordinator_epoch;
            if let Some(first_offset) = earlier.entry.txn_first_offset() {
                self.entry.current_txn_first_offset = first_offset;
            }
        }

        if earlier.entry.epoch != self.entry.epoch {
            self.has_all_batches = true;
        }
        if !self.has_all_batches {
            self.entry.add_batches_of(&earlier.entry);
            self.has_all_batches = earlier.has_all_batches || self.entry.batches.len() == REMEMBERED_BATCHES;
        }
    }
}

impl ProducerStateEntry {
    /// Adds the batches that another entry of the same epoch remembers, and keeps the most recent ones.
    fn add_batches_of(&mut self, other: &Self) {
        self.batches.extend_from_slice(&other.batches);
        self.batches.sort_unstable_by_key(|batch| batch.base_offset);
        self.batches.dedup_by_key(|batch| batch.base_offset);
        self.batches.drain(..self.batches.len().saturating_sub(REMEMBERED_BATCHES));
        self.batches.shrink_to_fit();
    }
}

/// A producer that has batches among the removed ones.
struct AffectedProducer {
    first_removed: BatchHeader,
    has_removed_marker: bool,
    /// What the log remembers about the producer now, without the removed batches and a transaction that they began.
    remembered: ProducerStateEntry,
    /// What the batches that were read so far say, if the producer has any among them.
    history: Option<ProducerHistory>,
}

impl AffectedProducer {
    fn has_reached(&self, goal: RewindGoal) -> bool {
        match goal {
            RewindGoal::WholeState => self.is_new() || self.has_whole_state(),
            RewindGoal::LastBatchAndTxn => self.has_last_batch() && self.has_txn_start(),
            RewindGoal::LastBatch => self.has_last_batch(),
        }
    }

    /// Returns whether the first removed batch is the first that the producer ever sent to this log. A transactional
    /// producer can have a marker before its first batch.
    fn is_new(&self) -> bool {
        let first = &self.first_removed;
        first.producer_epoch == 0 && first.base_sequence == 0 && !first.has_flag(BatchHeader::TRANSACTIONAL)
    }

    fn has_whole_state(&self) -> bool {
        let Some(history) = &self.history else { return false };
        history.has_all_batches && (history.has_marker || !self.has_removed_marker)
    }

    /// Returns whether the last batch is known, or nothing depends on it. A producer has at most five batches in
    /// flight, so it can retry none that the removed batches have displaced from `remembered`.
    fn has_last_batch(&self) -> bool {
        if !self.remembered.batches.is_empty() || self.first_removed.base_sequence == 0 {
            return true;
        }
        match &self.history {
            Some(history) => history.has_all_batches || !history.entry.batches.is_empty(),
            None => self.first_removed.base_sequence < 0,
        }
    }

    fn has_txn_start(&self) -> bool {
        if !self.has_removed_marker {
            return true;
        }
        // No transaction outlasts its producer's epoch, and each epoch begins with sequence number 0.
        match &self.history {
            Some(history) => history.has_marker || history.first_sequence == 0,
            None => self.first_removed.base_sequence == 0,
        }
    }

    fn prepend(&mut self, earlier: ProducerHistory) {
        match &mut self.history {
            Some(history) => history.prepend(earlier),
            None => self.history = Some(earlier),
        }
    }

    /// Returns the producer's state before the removed batches, or `None` if the log is to forget the producer.
    fn into_entry(self) -> Option<ProducerStateEntry> {
        let Self { first_removed, has_removed_marker, remembered, history } = self;
        let mut entry = match history {
            Some(history) => history.entry,
            None if remembered.batches.is_empty() && remembered.txn_first_offset().is_none() => return None,
            None => {
                let last_timestamp = remembered.batches.last().map_or(-1, |batch| batch.max_timestamp);
                ProducerStateEntry { last_timestamp, ..remembered.clone() }
            }
        };

        // The log remembers batches that were not read, or that compaction or retention has removed.
        if !remembered.batches.is_empty() {
            if entry.epoch != remembered.epoch {
                entry.epoch = remembered.epoch;
                entry.batches.clear();
            }
            entry.add_batches_of(&remembered);
        }
        if !has_removed_marker {
            entry.current_txn_first_offset = remembered.current_txn_first_offset;
            entry.coordinator_epoch = remembered.coordinator_epoch;
        }

        // If the producer's last batch is gone, the entry would refuse a retry of the first removed batch.
        let continues_epoch = first_removed.base_sequence > 0;
        let would_accept_retry =
            entry.epoch == first_removed.producer_epoch && entry.next_sequence() == first_removed.base_sequence;
        if continues_epoch && !would_accept_retry && entry.txn_first_offset().is_none() {
            return None;
        }
        Some(entry)
    }
}

/// The state that one producer has after a truncation.
pub struct RewoundProducer {
    pub id: ProducerId,
    /// This is `None` if the log does not know the producer any more.
    pub entry: Option<ProducerStateEntry>,
}

/// The search for the producers' state at the new end of one log.
pub struct ProducerRewind {
    goal: RewindGoal,
    /// The producers that have not reached the goal.
    unfinished: HashMap<ProducerId, AffectedProducer>,
    finished: Vec<RewoundProducer>,
    /// What the piece that is being read says about the unfinished producers.
    piece: HashMap<ProducerId, ProducerHistory>,
    now_ms: i64,
}

impl ProducerRewind {
    pub fn new() -> Self {
        Self {
            goal: RewindGoal::WholeState,
            unfinished: HashMap::new(),
            finished: Vec::new(),
            piece: HashMap::new(),
            now_ms: now_ms(),
        }
    }

    /// Adds the next of the batches that the truncation removes.
    pub fn add_removed_batch(&mut self, batch: &BatchHeader) {
        if !batch.has_producer() {
            return;
        }
        let producer = self.unfinished.entry(batch.producer_id).or_insert_with(|| AffectedProducer {
            first_removed: *batch,
            has_removed_marker: false,
            remembered: ProducerStateEntry { id: batch.producer_id, ..Default::default() },
            history: None,
        });
        producer.has_removed_marker |= batch.has_flag(BatchHeader::CONTROL);
    }

    /// Takes what the log remembers about the producers of the removed batches, which start at `end_offset`.
    pub fn add_remembered(&mut self, producers: &ProducerStates, end_offset: Offset) {
        for (id, producer) in &mut self.unfinished {
            let Some(entry) = producers.entry(*id) else { continue };
            producer.remembered = entry.clone();
            producer.remembered.batches.retain(|batch| batch.base_offset < end_offset);
            if entry.current_txn_first_offset >= end_offset || producer.has_removed_marker {
                producer.remembered.current_txn_first_offset = Offset::NONE;
            }
        }
        self.finish_producers_at_goal();
    }

    /// Adds the next batch of the piece that is being read.
    pub fn add_kept_batch(&mut self, batch: &BatchHeader, marker: Option<TxnMarker>) {
        if self.unfinished.contains_key(&batch.producer_id) {
            let history = self.piece.entry(batch.producer_id).or_insert_with(|| ProducerHistory::starting_with(batch));
            history.append(batch, marker, self.now_ms);
        }
    }

    /// Ends a piece. The next piece is the one that precedes it in the log.
    pub fn end_piece(&mut self) {
        for (id, earlier) in self.piece.drain() {
            let Some(mut producer) = self.unfinished.remove(&id) else { continue };
            producer.prepend(earlier);
            if producer.has_reached(self.goal) {
                self.finished.push(RewoundProducer { id, entry: producer.into_entry() });
            } else {
                self.unfinished.insert(id, producer);
            }
        }
    }

    /// Adds the producers of a checkpoint that describes the log up to the last piece that was read.
    pub fn add_checkpoint(&mut self, entries: &[ProducerStateEntry]) {
        for entry in entries {
            let Some(producer) = self.unfinished.get_mut(&entry.id) else { continue };
            let entry = ProducerStateEntry { last_seen_ms: self.now_ms, ..entry.clone() };
            producer.prepend(ProducerHistory { entry, first_sequence: 0, has_marker: true, has_all_batches: true });
        }
    }

    pub fn set_goal(&mut self, goal: RewindGoal) {
        if goal != self.goal {
            self.goal = goal;
            self.finish_producers_at_goal();
        }
    }

    /// Returns whether all producers have reached the goal.
    pub fn is_finished(&self) -> bool {
        self.unfinished.is_empty()
    }

    /// Returns the state of each producer of the removed batches, as far as it was found.
    pub fn finish(mut self) -> Vec<RewoundProducer> {
        for (id, producer) in self.unfinished {
            self.finished.push(RewoundProducer { id, entry: producer.into_entry() });
        }
        self.finished
    }

    fn finish_producers_at_goal(&mut self) {
        for (id, producer) in self.unfinished.extract_if(|_, producer| producer.has_reached(self.goal)) {
            self.finished.push(RewoundProducer { id, entry: producer.into_entry() });
        }
    }
}
