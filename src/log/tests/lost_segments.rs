//! What a `read_committed` consumer sees after a segment with transaction markers is removed or cut short.

use super::fixture::TestLog;
use super::transactions::{KeyedOffset, consume, marker, write};
use crate::disk::Disk;
use crate::protocol::Offset;
use crate::record::TxnResult;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Damage {
    Removed,
    Emptied,
    RemovedWithIndex,
    EmptiedWithoutIndex,
}

const DAMAGES: [Damage; 4] = [Damage::Removed, Damage::Emptied, Damage::RemovedWithIndex, Damage::EmptiedWithoutIndex];
const POLICIES: [&str; 2] = ["delete", "compact"];

impl Damage {
    fn keeps_index(self) -> bool {
        matches!(self, Self::Removed | Self::Emptied)
    }

    fn apply_to_second_segment(self, test: &TestLog) {
        let disk = Disk::default();
        let path = test.files(".log").remove(1);
        match self {
            Self::Removed | Self::RemovedWithIndex => disk.remove_file(&path).unwrap(),
            Self::Emptied | Self::EmptiedWithoutIndex => disk.open(&path).unwrap().truncate(0).unwrap(),
        }
        if !self.keeps_index() {
            disk.remove_file(&path.with_extension("txnindex")).unwrap();
        }
    }
}

fn committed(test: &TestLog) -> Vec<KeyedOffset> {
    consume(test, 0, || 1 << 20)
}

/// Checks the committed records, and again after a start that has only the segments to go by.
fn assert_committed_for_good(test: &mut TestLog, expected: &[KeyedOffset], case: &str) {
    assert_eq!(committed(test), expected, "{case}");
    test.final_checkpoint();
    test.remove_checkpoint();
    test.reopen();
    assert_eq!(committed(test), expected, "{case}, without a checkpoint");
}

/// Writes three segments, the second of which aborts a transaction of the first. The producer then commits another
/// transaction. Returns the committed records outside the second segment.
fn abort_in_second_segment(test: &TestLog) -> [KeyedOffset; 2] {
    let plain = write(test, None, 0);
    write(test, Some(1), 1);
    test.roll();
    write(test, None, 2);
    test.append_and_roll(&marker(1, TxnResult::Abort));
    let later = write(test, Some(1), 3);
    test.append(&marker(1, TxnResult::Commit));
    [plain, later]
}

#[test]
fn aborted_records_stay_hidden_when_the_segment_of_their_marker_is_lost() {
    let mut failures = Vec::new();
    for policy in POLICIES {
        for damage in DAMAGES {
            for stops_cleanly in [true, false] {
                let mut test = TestLog::new(&[("cleanup.policy", policy)]);
                let expected = abort_in_second_segment(&test);
                if stops_cleanly {
                    test.final_checkpoint();
                } else {
                    test.stop_commit_thread();
                }
                damage.apply_to_second_segment(&test);
                test.reopen();

                let case = format!("{policy}, {damage:?}, clean stop: {stops_cleanly}");
                if committed(&test) != expected {
                    failures.push(case);
                    continue;
                }
                assert!(!test.manager.losses().is_empty(), "{case}");
                assert_committed_for_good(&mut test, &expected, &case);
            }
        }
    }
    assert_eq!(failures, [""; 0]);
}

#[test]
fn aborted_records_stay_hidden_when_the_checkpoint_is_lost_with_the_segment() {
    for damage in DAMAGES {
        let mut test = TestLog::new(&[]);
        let expected = abort_in_second_segment(&test);
        test.final_checkpoint();
        test.remove_checkpoint();
        damage.apply_to_second_segment(&test);
        test.reopen();
        assert_committed_for_good(&mut test, &expected, &format!("{damage:?}"));
    }
}

#[test]
fn aborted_records_stay_hidden_when_the_segment_is_lost_while_the_log_is_open() {
    for policy in POLICIES {
        for damage in DAMAGES {
            let mut test = TestLog::new(&[("cleanup.policy", policy)]);
            let expected = abort_in_second_segment(&test);
            test.final_checkpoint();
            test.reopen();
            damage.apply_to_second_segment(&test);
            test.log.repair(Offset(2)).unwrap();
            assert_committed_for_good(&mut test, &expected, &format!("{policy}, {damage:?}"));
        }
    }
}

#[test]
fn a_lost_segment_hides_committed_records_only_if_their_outcome_is_unknown() {
    for damage in DAMAGES {
        let mut test = TestLog::new(&[]);
        write(&test, Some(1), 0);
        let first = write(&test, Some(2), 1);
        write(&test, Some(3), 2);
        test.roll();
        write(&test, None, 3);
        test.append(&marker(1, TxnResult::Abort));
        test.append_and_roll(&marker(2, TxnResult::Commit));
        // This transaction spans the lost segment, and a marker there would cut it in two.
        write(&test, Some(3), 4);
        test.append(&marker(3, TxnResult::Abort));
        let last = write(&test, None, 5);
        test.final_checkpoint();
        damage.apply_to_second_segment(&test);
        test.reopen();

        let expected = if damage.keeps_index() { vec![first, last] } else { vec![last] };
        assert_committed_for_good(&mut test, &expected, &format!("{damage:?}"));
    }
}

#[test]
fn a_commit_marker_that_is_cut_off_a_sealed_segment_is_recreated_at_the_start() {
    let commit = marker(1, TxnResult::Commit);
    for policy in POLICIES {
        for cut_bytes in [40, u64::from(commit.header.size)] {
            let mut test = TestLog::new(&[("cleanup.policy", policy)]);
            let first = write(&test, Some(1), 0);
            test.append_and_roll(&commit);
            write(&test, Some(1), 1);
            test.append(&marker(1, TxnResult::Abort));
            test.final_checkpoint();

            let file = Disk::default().open(&test.files(".log")[0]).unwrap();
            file.truncate(file.size().unwrap() - cut_bytes).unwrap();
            test.reopen();
            assert_committed_for_good(&mut test, &[first], &format!("{policy}, {cut_bytes} bytes"));
        }
    }
}
