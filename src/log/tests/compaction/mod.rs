mod crashes;
mod model;

use super::*;
use crate::record::Compression;
use crate::testing::cleaner_settings;

/// A record as a consumer sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Seen {
    offset: i64,
    timestamp: i64,
    key: Option<u8>,
    value: Option<Vec<u8>>,
}

const ROOMY: usize = 1 << 20;

/// Compacts whenever anything is new.
fn compacted(more: &[(&str, &str)]) -> Rig {
    Rig::new(&[&[("cleanup.policy", "compact"), ("min.cleanable.dirty.ratio", "0")], more].concat())
}

/// A record for each character: a letter is its key, a capital makes it a tombstone, and `_` has no key.
fn keyed(keys: &str, value_bytes: usize, timestamp: i64) -> Batch<'static> {
    let (mut builder, value) = (BatchBuilder::new(timestamp), vec![b'x'; value_bytes]);
    for key in keys.bytes() {
        let lower = [key.to_ascii_lowercase()];
        builder.push((key != b'_').then_some(&lower), (!key.is_ascii_uppercase()).then_some(&value));
    }
    builder.finish()
}

impl Rig {
    fn cleaner(&self, map_bytes: usize) -> (Cleaner, impl Sized + use<>) {
        let (pace, permit) = Throttler::new(f64::INFINITY);
        (Cleaner::new(self.store.clone(), self.log.kind, cleaner_settings(map_bytes), pace), permit)
    }

    fn round(&self, cleaner: &mut Cleaner, now_ms: i64) {
        cleaner.round(|| now_ms, || Checkpoint::write(&self.store, || vec![self.log.clone()], false));
    }

    pub(super) fn compact(&self, map_bytes: usize, now_ms: i64) {
        let (mut cleaner, _permit) = self.cleaner(map_bytes);
        self.log.configure(self.settings.clone());
        self.round(&mut cleaner, now_ms);
    }

    pub(super) fn seal(&self) {
        let active = self.log.state.lock().segments.back().filter(|last| last.size() > 0).map(|last| last.base());
        if active.is_some() {
            self.log.roll(&self.log.begin_chores().unwrap(), active).unwrap();
        }
    }

    /// Appends the batch and ends its segment.
    fn append_sealed(&self, batch: &Batch<'_>) {
        self.append(batch).unwrap();
        self.seal();
    }

    fn batches(&self) -> Vec<Batch<'static>> {
        let (LogOffsetSnapshot { log_start_offset: mut next, high_watermark, .. }, mut batches) =
            (self.log.offset_snapshot(), Vec::new());
        while next < high_watermark {
            let read = self.read(next.0, 700).unwrap();
            next = read.last().expect("a consumer gets further").header.next_offset();
            batches.extend(read);
        }
        batches
    }

    fn records(&self) -> Vec<Seen> {
        let mut seen = Vec::new();
        for batch @ Batch { header, .. } in &self.batches() {
            let visited = batch.for_each(|record| {
                let (key, value) = (record.key.map(|key| key[0]), record.value.map(Vec::from));
                seen.push(Seen { offset: record.offset(header).0, timestamp: record.timestamp(header), key, value });
            });
            visited.unwrap();
        }
        seen.retain(|record| record.offset >= self.log.offset_snapshot().log_start_offset.0);
        seen
    }
}

#[test]
fn a_tombstone_expires_on_a_quiet_log_even_across_a_restart() {
    let mut rig = compacted(&[("delete.retention.ms", "100")]);
    rig.append_sealed(&keyed("ab_A", 5, 7));
    rig.compact(ROOMY, 1000);
    assert_eq!((rig.offsets(), rig.batches()[0].header.delete_horizon()), (vec![1, 3], Some(1100)));
    rig.checkpoint(true);
    rig.reopen();
    let (mut cleaner, _permit) = rig.cleaner(ROOMY);
    rig.round(&mut cleaner, 1099);
    assert_eq!((rig.offsets(), cleaner.next_round_ms()), (vec![1, 3], Some(1100)));
    [1100, 1101].into_iter().for_each(|now_ms| rig.round(&mut cleaner, now_ms));
    assert_eq!((rig.offsets(), rig.records()[0].timestamp, cleaner.next_round_ms()), (vec![1], 7, None));
}

#[test]
fn a_producers_last_batch_and_the_logs_last_batch_stay_when_empty() {
    let mut rig = compacted(&[("delete.retention.ms", "0")]);
    for sequence in [0, 2] {
        rig.append(&from_producer(keyed("aa", 5, 0), 7, sequence)).unwrap();
    }
    rig.append_sealed(&keyed("A", 0, 0));
    (0..2).for_each(|now_ms| rig.compact(ROOMY, now_ms));
    let left: Vec<_> = rig.batches().iter().map(|batch| (batch.header.base_offset.0, batch.header.count)).collect();
    assert_eq!(left, [(2, 0), (4, 0)]);
    rig.store.disk().remove_file(&rig.dir.path().join("checkpoint")).unwrap();
    rig.reopen();
    assert_eq!(rig.append(&from_producer(keyed("aa", 5, 0), 7, 2)).unwrap(), Offset(2));
}

#[test]
fn the_least_lag_holds_records_back_and_the_greatest_rolls_the_active_segment() {
    let rig = compacted(&[("min.compaction.lag.ms", "50"), ("max.compaction.lag.ms", "200")]);
    let (mut cleaner, _permit) = rig.cleaner(ROOMY);
    rig.append_sealed(&keyed("aa", 5, 1000));
    rig.append(&keyed("a", 5, 1010)).unwrap();
    for (now_ms, offsets) in [(1049, &[0, 1, 2][..]), (1050, &[1, 2]), (1209, &[1, 2]), (1210, &[2])] {
        rig.round(&mut cleaner, now_ms);
        assert_eq!(rig.offsets(), offsets, "at {now_ms}");
    }
}

#[test]
fn a_log_waits_until_enough_of_it_is_new() {
    let rig = compacted(&[("min.cleanable.dirty.ratio", "0.5")]);
    for (keys, left) in [("abcd", 4), ("ab", 6), ("abc", 4)] {
        rig.append_sealed(&keyed(keys, 200, 0));
        rig.compact(ROOMY, 0);
        assert_eq!(rig.offsets().len(), left);
    }
}

#[test]
fn small_segments_are_merged_and_a_large_one_without_obsolete_records_is_left_alone() {
    let rig = compacted(&[]);
    for (keys, value_bytes) in [("ab", 500), ("c", 5), ("d", 5), ("e", 5)] {
        rig.append_sealed(&keyed(keys, value_bytes, 0));
    }
    rig.compact(ROOMY, 0);
    assert_eq!((rig.offsets().len(), rig.files(".log").len()), (5, 3));
    assert_eq!(rig.files(".swap"), [rig.log.dir().join(format!("{:020}-{:020}.swap", 2, 5))]);
    rig.checkpoint(false);
    assert!(rig.files(".swap").is_empty());
}

#[test]
fn a_waiting_reader_is_sent_to_read_again_when_its_place_has_moved() {
    let rig = compacted(&[]);
    rig.append(&keyed("a", 900, 0)).unwrap();
    let place = rig
        .log
        .read(
            Offset(1),
            ReadLimit { isolation: IsolationLevel::Uncommitted, max_bytes: 1, at_least_one: true },
            Blocking::Allowed,
        )
        .unwrap()
        .place;
    rig.append_sealed(&keyed("a", 5, 0));
    rig.compact(ROOMY, 0);
    assert_eq!(rig.log.look(place, 10, None).unwrap().1, 10);
}

#[test]
fn compaction_runs_beside_appends_reads_checkpoints_and_retention() {
    let mut rig = compacted(&[("internal.segment.bytes", "400")]);
    rig.append(&keyed("z", 5, 0)).unwrap();
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| (0..200).for_each(|_| assert!(rig.append(&keyed("abc", 20, 0)).is_ok())));
        let (writing, rig) = (Arc::new(writer), &rig);
        let chores: [fn(&Rig); 3] =
            [|rig| rig.compact(48, 0), |rig| rig.checkpoint(false), |rig| rig.log.enforce_retention(0).unwrap()];
        for chore in chores {
            let writing = writing.clone();
            scope.spawn(move || {
                while !writing.is_finished() {
                    chore(rig);
                    let offsets = rig.offsets();
                    assert!(offsets[0] == 0 && offsets.is_sorted_by(|a, b| a < b));
                }
            });
        }
    });
    rig.reopen();
    rig.seal();
    rig.compact(ROOMY, 0);
    assert_eq!(rig.offsets(), [0, 598, 599, 600]);
}

#[test]
fn a_stop_or_a_deletion_ends_compaction_and_leaves_no_draft() {
    for delete in [false, true] {
        let rig = compacted(&[("internal.segment.bytes", "1000000")]);
        rig.append_sealed(&keyed("aa", 50_000, 0));
        let (mut cleaner, permit) = rig.cleaner(ROOMY);
        let mut permit = Some(permit);
        let checkpoint = || {
            rig.checkpoint(false);
            if delete {
                rig.log.close_for_deletion()
            } else {
                permit = None
            }
            Ok(())
        };
        cleaner.round(|| 0, checkpoint);
        assert!(rig.files("compacting").is_empty() && rig.files(".swap").is_empty());
        assert_eq!(cleaner.next_round_ms(), None);
    }
}
