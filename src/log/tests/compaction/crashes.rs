//! Compaction that meets a crash, a failed checkpoint or damage.

use std::io;
use std::path::{Path, PathBuf};

use super::{compacted_log, consume_all, keyed_batch};
use crate::disk::Disk;
use crate::log::compact::{CLEANED_DIR_NAME, Swap};
use crate::log::segment::log_path;
use crate::log::tests::fixture::LARGE_MAP_BYTES;
use crate::protocol::Offset;

const SEGMENT_SUFFIXES: [&str; 3] = [".log", ".index", ".timeindex"];

/// The name and the content that a file had at one moment.
struct FileBackup {
    name: PathBuf,
    content: Vec<u8>,
}

fn back_up(paths: &[PathBuf]) -> Vec<FileBackup> {
    let back_up_file = |path: &PathBuf| FileBackup {
        name: path.file_name().unwrap().into(),
        content: Disk::default().read(path).unwrap(),
    };
    paths.iter().map(back_up_file).collect()
}

fn restore(files: &[FileBackup], dir: &Path) {
    Disk::default().create_dir(dir).unwrap();
    for file in files {
        Disk::default().create(&dir.join(&file.name)).unwrap().write_at([&file.content], 0).unwrap();
    }
}

/// A kill leaves the first steps of a stage, and a power cut leaves any subset of them. This tries every subset.
#[test]
fn a_crash_at_any_step_of_a_swap_leaves_the_old_records_or_the_new() {
    let mut test = compacted_log(&[]);
    for keys in ["ab", "Ac", "bc"] {
        test.append_and_roll(&keyed_batch(keys, 50, 0));
    }
    test.append(&keyed_batch("d", 5, 0));
    test.final_checkpoint();
    let old_records = consume_all(&test);
    let old_files = back_up(&test.files(""));
    let old_checkpoint = back_up(&[test.checkpoint_path()]);

    test.compact(LARGE_MAP_BYTES, 0);
    assert_eq!(test.offsets(), [2, 4, 5, 6]);
    let new_records = consume_all(&test);
    let cleaned_files = back_up(&SEGMENT_SUFFIXES.map(|suffix| test.files(suffix).remove(0)));

    let disk = Disk::default();
    let dir = test.log.dir();
    let cleaned_dir = dir.join(CLEANED_DIR_NAME);
    let swap = Swap { base_offset: Offset(0), end_offset: Offset(6) };
    let has_txn_index = false;
    let stages = swap.stages(&dir, &[Offset(2), Offset(4)], has_txn_index);

    for (stage, steps) in stages.iter().enumerate() {
        // Each bit of `subset` says whether one step of the stage has happened.
        for subset in 0..1 << steps.len() {
            disk.remove_dir(&dir).unwrap();
            restore(&old_files, &dir);
            restore(&cleaned_files, &cleaned_dir);
            restore(&old_checkpoint, test.dir.path());
            for step in stages[..stage].iter().flatten() {
                step.apply(&disk).unwrap();
            }
            for (bit, step) in steps.iter().enumerate() {
                if subset & (1 << bit) != 0 {
                    step.apply(&disk).unwrap();
                }
            }
            let is_committed = !disk.exists(&log_path(&cleaned_dir, Offset(0))).unwrap();
            test.reopen();

            let expected_records = if is_committed { &new_records } else { &old_records };
            assert_eq!(&consume_all(&test), expected_records, "stage {stage}, steps {subset:b}");
            let expected_segments = if is_committed { 2 } else { 4 };
            for suffix in SEGMENT_SUFFIXES {
                assert_eq!(test.files(suffix).len(), expected_segments);
            }
            assert!(test.files(CLEANED_DIR_NAME).is_empty());
            assert!(test.files(".damaged").is_empty());
        }
    }
}

#[test]
fn a_cleaned_segment_with_the_size_of_the_old_one_is_not_taken_for_it() {
    let mut test = compacted_log(&[]);
    test.append_and_roll(&keyed_batch("a", 5, 10));
    test.append_and_roll(&keyed_batch("a", 5, 20));
    test.compact(LARGE_MAP_BYTES, 0);
    test.reopen();

    assert_eq!(test.offsets(), [1]);
    assert_eq!(test.log.find_by_time(15).unwrap().map(|found| found.offset), Some(Offset(1)));
}

#[test]
fn nothing_is_compacted_without_a_checkpoint() {
    let test = compacted_log(&[]);
    test.append_and_roll(&keyed_batch("aa", 5, 0));
    let (mut cleaner, _handle) = test.cleaner(LARGE_MAP_BYTES);
    let failing_checkpoint = || Err(io::ErrorKind::StorageFull.into());
    cleaner.run_round(|| 0, failing_checkpoint);

    assert_eq!(test.offsets(), [0, 1]);
    assert!(cleaner.next_round_ms().is_some());
}

#[test]
fn a_damaged_batch_is_quarantined_and_compaction_continues() {
    let test = compacted_log(&[]);
    test.append_and_roll(&keyed_batch("b", 50, 0));
    test.append_and_roll(&keyed_batch("aa", 50, 0));
    Disk::default().open(&test.files(".log")[0]).unwrap().write_at([b"noise"], 80).unwrap();
    test.compact(LARGE_MAP_BYTES, 0);

    assert_eq!(test.offsets(), [2]);
    assert_eq!(test.files(".damaged").len(), 1);
}
