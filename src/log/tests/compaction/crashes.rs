use std::path::Path;

use super::*;
use crate::log::compact::swap::{DRAFTS, Swap};

type Files = Vec<(PathBuf, Vec<u8>)>;

fn read_all(paths: Vec<PathBuf>) -> Files {
    paths.into_iter().map(|path| (path.clone(), Disk::default().read(&path).unwrap())).collect()
}

fn write_all(files: &Files, dir: &Path) {
    Disk::default().create_dir(dir).unwrap();
    for (path, content) in files {
        Disk::default().create(&dir.join(path.file_name().unwrap())).unwrap().write_at([content], 0).unwrap();
    }
}

/// A kill leaves the first steps of a stage, and a power cut any of them.
#[test]
fn a_crash_at_any_step_of_a_swap_leaves_the_old_records_or_the_new() {
    let mut rig = compacted(&[]);
    ["ab", "Ac", "bc"].iter().for_each(|keys| rig.append_sealed(&keyed(keys, 50, 0)));
    rig.append(&keyed("d", 5, 0)).unwrap();
    rig.checkpoint(true);
    let (old, before) = (rig.records(), read_all(rig.files("")));
    let checkpoint = read_all(vec![rig.dir.path().join("checkpoint")]);
    rig.compact(ROOMY, 0);
    let first_segment = [".log", ".index", ".timeindex"].map(|ending| rig.files(ending).remove(0));
    let (new, draft) = (rig.records(), read_all(first_segment.into()));
    assert_eq!(rig.offsets(), [2, 4, 5, 6]);

    let (disk, dir) = (Disk::default(), rig.log.dir());
    let stages = Swap { base: Offset(0), until: Offset(6) }.stages(&dir, &[Offset(2), Offset(4)], false);
    for (stage, steps) in stages.iter().enumerate() {
        for taken in 0..1 << steps.len() {
            disk.remove_dir(&dir).unwrap();
            write_all(&before, &dir);
            write_all(&draft, &dir.join(DRAFTS));
            write_all(&checkpoint, rig.dir.path());
            let some = steps.iter().enumerate().filter(|(at, _)| taken >> at & 1 == 1).map(|(_, step)| step);
            stages[..stage].iter().flatten().chain(some).for_each(|step| step.take(&disk).unwrap());
            let swapped = !disk.exists(&dir.join(DRAFTS).join(format!("{:020}.log", 0))).unwrap();
            rig.reopen();
            assert_eq!(&rig.records(), if swapped { &new } else { &old }, "stage {stage}, steps {taken:b}");
            let counts = [".log", ".index", ".timeindex"].map(|ending| rig.files(ending).len());
            assert_eq!(counts, [if swapped { 2 } else { 4 }; 3]);
            assert!(rig.files(DRAFTS).is_empty() && rig.files(".damaged").is_empty());
        }
    }
}

#[test]
fn a_new_segment_with_the_size_of_the_old_is_not_taken_for_it() {
    let mut rig = compacted(&[]);
    [10, 20].into_iter().for_each(|timestamp| rig.append_sealed(&keyed("a", 5, timestamp)));
    rig.compact(ROOMY, 0);
    rig.reopen();
    assert_eq!(rig.offsets(), [1]);
    assert_eq!(rig.log.find_by_time(15).unwrap().map(|found| found.offset), Some(Offset(1)));
}

#[test]
fn nothing_is_compacted_without_a_checkpoint() {
    let rig = compacted(&[]);
    rig.append_sealed(&keyed("aa", 5, 0));
    let (mut cleaner, _permit) = rig.cleaner(ROOMY);
    cleaner.round(|| 0, || Err(std::io::ErrorKind::StorageFull.into()));
    assert!(rig.offsets() == [0, 1] && cleaner.next_round_ms().is_some());
}

#[test]
fn a_damaged_batch_is_set_aside_and_compaction_goes_on() {
    let rig = compacted(&[]);
    ["b", "aa"].iter().for_each(|keys| rig.append_sealed(&keyed(keys, 50, 0)));
    Disk::default().open(&rig.files(".log")[0]).unwrap().write_at([b"noise"], 80).unwrap();
    rig.compact(ROOMY, 0);
    assert_eq!((rig.offsets(), rig.files(".damaged").len()), (vec![2], 1));
}
