//! Damaged segments and indexes, as the running broker and `kbroker verify` meet them.

use std::fs;
use std::path::{Path, PathBuf};

use kafka_protocol::messages::ListOffsetsRequest;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use rustix::process::Signal;
use tempfile::TempDir;

use crate::support::*;

/// Batches of this size are synced in their segments, so the redo log has no copy of them.
const LARGE: usize = 40_000;
const SEGMENTS: (&str, &str) = ("segment.bytes", "1048576");

/// A stopped broker whose topic `t` has one record in each batch.
struct Stopped {
    dir: TempDir,
    sent: Vec<String>,
}

impl Stopped {
    fn by(signal: Signal, count: usize, bytes: usize, setting: (&str, &str)) -> Self {
        let (dir, sent) =
            (tempfile::tempdir().unwrap(), Vec::from_iter((0..count).map(|n| format!("<{n}>{:bytes$}", ""))));
        let broker = Process::start(dir.path(), &[]);
        let mut client = broker.client();
        client.create("t", 1, &[setting]);
        sent.iter().for_each(|value| _ = client.append("t", &[value]));
        broker.end(signal);
        Self { dir, sent }
    }

    fn start(&self) -> Process {
        Process::start(self.dir.path(), &[])
    }

    fn files(&self, extension: &str) -> Vec<PathBuf> {
        let all = fs::read_dir(self.dir.path().join("data/t-0")).unwrap().map(|entry| entry.unwrap().path());
        let mut files: Vec<_> = all.filter(|path| path.extension().unwrap() == extension).collect();
        files.sort();
        files
    }

    /// Flips a bit this far from the start of the batch at `offset`. Gives the file.
    fn flip(&self, offset: usize, at: usize) -> PathBuf {
        let value = format!("<{offset}>");
        let find = |bytes: &[u8]| bytes.windows(value.len()).position(|window| window == value.as_bytes());
        let path = self.files("log").into_iter().find(|path| find(&fs::read(path).unwrap()).is_some()).unwrap();
        let header = batch(&[&self.sent[offset]], None).len() - self.sent[offset].len() - 1;
        edit(&path, |bytes| {
            let start = find(bytes).unwrap() - header;
            bytes[start + at] ^= 4;
        });
        path
    }

    fn without(&self, lost: &[usize]) -> Vec<String> {
        self.sent.iter().enumerate().filter(|(at, _)| !lost.contains(at)).map(|(_, value)| value.clone()).collect()
    }

    /// Its exit code, and what it prints.
    fn verify(&self, arguments: &[&str]) -> (i32, String) {
        let output = program(self.dir.path(), &[]).arg("verify").args(arguments).output().unwrap();
        (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    }
}

fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

#[test]
fn after_a_kill_a_damaged_batch_is_reported_and_costs_only_its_own_records() {
    for (setting, lost) in [(SEGMENTS, 3), (SEGMENTS, 29), (("durability", "page-cache"), 3)] {
        let stopped = Stopped::by(Signal::KILL, 30, LARGE, setting);
        let path = stopped.flip(lost, 500);
        let broker = stopped.start();
        let report = format!("offsets {lost} to {lost} of {} are lost", path.canonicalize().unwrap().display());
        assert!(broker.start_log.contains(&report), "{}", broker.start_log);
        let mut client = broker.client();
        assert!(client.consume("t") == stopped.without(&[lost]));
        assert_eq!((client.append("t", &["next"]), stopped.files("damaged").len()), (30, 1));
    }
}

#[test]
fn after_a_kill_the_redo_log_restores_small_batches() {
    let stopped = Stopped::by(Signal::KILL, 30, 10, SEGMENTS);
    edit(&stopped.flip(3, 70), |bytes| bytes.truncate(bytes.len() - 200));
    assert_eq!(stopped.start().client().consume("t"), stopped.sent);
}

#[test]
fn after_a_kill_the_end_of_what_the_checkpoint_covers_is_checked_too() {
    let stopped = Stopped::by(Signal::TERM, 60, LARGE, SEGMENTS);
    drop(stopped.start());
    stopped.flip(10, 500);
    assert!(stopped.start().start_log.contains("offsets 10 to 10"));
}

#[test]
fn zeros_or_noise_after_the_last_batch_are_cut_and_saved() {
    for (signal, tail) in [(Signal::KILL, vec![0; 5000]), (Signal::TERM, (0..=255).collect())] {
        let stopped = Stopped::by(signal, 3, 10, SEGMENTS);
        edit(&stopped.files("log")[0], |bytes| bytes.extend(&tail));
        let broker = stopped.start();
        assert_eq!(fs::read(&stopped.files("damaged")[0]).unwrap(), tail);
        assert_eq!((broker.client().consume("t"), broker.client().append("t", &["next"])), (stopped.sent, 3));
    }
}

/// The bytes are in the base offset, the length, the magic byte, the CRC, a timestamp and the record.
#[test]
fn after_a_clean_stop_a_damaged_batch_is_never_served() {
    for (bytes, lost) in [(LARGE, 0), (LARGE, 25), (10, 4), (10, 29)] {
        for at in [2, 7, 11, 16, 18, 42, 70] {
            let stopped = Stopped::by(Signal::TERM, 30, bytes, SEGMENTS);
            stopped.flip(lost, at);
            let broker = stopped.start();
            assert!(broker.client().consume("t") == stopped.without(&[lost]), "byte {at} of batch {lost}");
            assert_eq!(broker.client().append("t", &["next"]), 30);
        }
    }
}

/// The batches end a sealed segment and the log. A byte of noise makes the start read the segment.
#[test]
fn a_damaged_base_offset_is_noticed_where_no_batch_follows() {
    for (signal, has_checkpoint) in [(Signal::KILL, true), (Signal::TERM, true), (Signal::TERM, false)] {
        for (lost, at, noise) in [(25, 7, 0), (25, 6, 1), (27, 7, 1), (27, 6, 0)] {
            let stopped = Stopped::by(signal, 28, LARGE, SEGMENTS);
            edit(&stopped.flip(lost, at), |bytes| bytes.resize(bytes.len() + noise, 1));
            if !has_checkpoint {
                fs::remove_file(stopped.dir.path().join("data/checkpoint")).unwrap();
            }
            let (code, said) = stopped.verify(&[]);
            assert!(code == 1 && said.contains(&format!("with offsets {lost} to {lost}")), "{said}");
            let broker = stopped.start();
            assert!(broker.client().consume("t") == stopped.without(&[lost]), "byte {at} of batch {lost}");
            assert_eq!(broker.client().append("t", &["next"]), 28);
        }
    }
}

#[test]
fn consumers_pass_over_a_missing_segment_that_only_an_empty_one_follows() {
    let stopped = Stopped::by(Signal::TERM, 52, LARGE, SEGMENTS);
    let missing = &stopped.files("log")[1];
    fs::write(missing.with_file_name(format!("{:020}.log", 52)), "").unwrap();
    fs::remove_file(missing).unwrap();
    let broker = stopped.start();
    assert!(broker.client().consume("t") == stopped.sent[..26]);
    assert_eq!(broker.client().append("t", &["next"]), 52);
}

#[test]
fn after_a_clean_stop_a_missing_first_segment_is_not_taken_for_retention() {
    let stopped = Stopped::by(Signal::TERM, 30, LARGE, SEGMENTS);
    fs::remove_file(&stopped.files("log")[0]).unwrap();
    assert!(matches!(stopped.verify(&[]), (1, said) if said.contains("offsets 0 to 25 are missing")));
    assert!(stopped.start().start_log.contains("offsets 0 to 25 of"));
}

#[test]
fn missing_and_scrambled_indexes_give_no_wrong_answer() {
    let stopped = Stopped::by(Signal::TERM, 60, LARGE, SEGMENTS);
    let answers = |broker: Process| {
        let mut client = broker.client();
        let firsts = Vec::from_iter((0..60).map(|offset| client.fetch("t", offset).remove(0)));
        let mut by_time = |time| {
            let partitions = vec![ListOffsetsPartition::default().with_timestamp(time)];
            let topics = vec![ListOffsetsTopic::default().with_name(text("t")).with_partitions(partitions)];
            client.call(7, &ListOffsetsRequest::default().with_topics(topics)).topics.remove(0).partitions.remove(0)
        };
        let times = by_time(0).timestamp..=by_time(-3).timestamp;
        let found = Vec::from_iter(times.map(|time| by_time(time).offset));
        broker.end(Signal::TERM);
        (firsts, found)
    };
    let (right, mut random) = (answers(stopped.start()), fastrand::Rng::with_seed(1));
    for extension in ["index", "timeindex"] {
        stopped.files(extension).iter().for_each(|path| edit(path, |bytes| random.fill(bytes)));
        assert!(answers(stopped.start()) == right);
        stopped.files(extension).iter().for_each(|path| fs::remove_file(path).unwrap());
        assert!(answers(stopped.start()) == right);
    }
}

#[test]
fn verify_changes_nothing_and_its_repair_says_which_offsets_are_gone() {
    let stopped = Stopped::by(Signal::TERM, 90, LARGE, SEGMENTS);
    let (code, said) = stopped.verify(&[]);
    assert!(code == 0 && said.contains("all sound"), "{said}");

    let path = stopped.flip(3, 500);
    fs::remove_file(&stopped.files("log")[1]).unwrap();
    fs::remove_file(&stopped.files("index")[2]).unwrap();
    let (before, (code, said)) = (fs::read(&path).unwrap(), stopped.verify(&["data"]));
    let faults = ["damaged, with offsets 3 to 3", "offsets 26 to 51 are missing", "52.index: the index is missing"];
    assert!(code == 1 && faults.iter().all(|fault| said.contains(fault)), "{said}");
    assert!(fs::read(&path).unwrap() == before);

    let (code, said) = stopped.verify(&["--repair"]);
    assert!(code == 0 && said.contains("offsets 3 to 3 of") && said.contains("offsets 26 to 51 of"), "{said}");
    assert_eq!(stopped.verify(&[]).0, 0);
    assert!(stopped.start().client().consume("t") == stopped.without(&Vec::from_iter((26..52).chain([3]))));
}

#[test]
fn verify_refuses_a_directory_that_is_in_use_or_not_a_brokers() {
    let stopped = Stopped::by(Signal::TERM, 1, 10, SEGMENTS);
    let _running = stopped.start();
    assert!(matches!(stopped.verify(&[]), (1, said) if said.contains("is locked")));
    assert!(matches!(stopped.verify(&["nothing"]), (1, said) if said.contains("has no meta.toml")));
    assert!(!stopped.dir.path().join("nothing").exists());
}
