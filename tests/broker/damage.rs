//! Tests of damaged segments and indexes, as the running broker and `kbroker verify` meet them.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::process::Signal;
use tempfile::TempDir;

use crate::support::*;

/// A batch with a value of this size is synced in its segment, so the redo log has no copy of it.
const LARGE: usize = 40_000;
/// A batch with a value of this size is copied to the redo log.
const SMALL: usize = 10;
/// With this topic config, a segment holds 26 `LARGE` batches.
const SEGMENTS_OF_1_MIB: (&str, &str) = ("segment.bytes", "1048576");

// These are positions of bytes in a batch.
const BASE_OFFSET_HIGH_BYTE: usize = 2;
const BASE_OFFSET_SECOND_LOWEST_BYTE: usize = 6;
const BASE_OFFSET_LOWEST_BYTE: usize = 7;
const LENGTH_BYTE: usize = 11;
const MAGIC_BYTE: usize = 16;
const CRC_BYTE: usize = 18;
const MAX_TIMESTAMP_BYTE: usize = 42;
const RECORD_BYTE: usize = 70;
const LARGE_VALUE_BYTE: usize = 500;

/// The directory of a stopped broker, whose topic `t` has one record in each batch.
struct StoppedBroker {
    dir: TempDir,
    /// The value at each offset, which starts with that offset in angle brackets.
    sent: Vec<String>,
}

/// The result of `kbroker verify`.
struct VerifyResult {
    exit_code: i32,
    /// Standard output, followed by standard error.
    output: String,
}

impl VerifyResult {
    #[track_caller]
    fn assert_exit(&self, exit_code: i32, messages: &[&str]) {
        assert_eq!(self.exit_code, exit_code, "{}", self.output);
        for message in messages {
            assert_contains(&self.output, message);
        }
    }
}

impl StoppedBroker {
    /// Produces `batch_count` batches, each with a value of about `value_bytes`, and stops the broker with `signal`.
    fn new(signal: Signal, batch_count: usize, value_bytes: usize, topic_config: (&str, &str)) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let padding = " ".repeat(value_bytes);
        let sent: Vec<_> = (0..batch_count).map(|offset| format!("<{offset}>{padding}")).collect();

        let broker = BrokerProcess::start(dir.path(), &[]);
        let mut client = broker.client();
        client.create_topic("t", 1, &[topic_config]);
        for value in &sent {
            client.append("t", &[value]);
        }
        broker.stop_with(signal);
        Self { dir, sent }
    }

    fn start(&self) -> BrokerProcess {
        BrokerProcess::start(self.dir.path(), &[])
    }

    /// Returns the partition's files with this extension, in offset order.
    fn files(&self, extension: &str) -> Vec<PathBuf> {
        let paths = fs::read_dir(self.dir.path().join("data/t-0")).unwrap().map(|entry| entry.unwrap().path());
        let mut files: Vec<_> = paths.filter(|path| path.extension().unwrap() == extension).collect();
        files.sort();
        files
    }

    /// Flips a bit in the byte at `position` of the batch at `offset`, and returns the path of the batch's segment.
    fn flip_bit(&self, offset: usize, position: usize) -> PathBuf {
        let value_prefix = format!("<{offset}>");
        let has_batch = |path: &PathBuf| contains_text(&fs::read(path).unwrap(), &value_prefix);
        let segment = self.files("log").into_iter().find(has_batch).unwrap();

        // Only the one byte of the header count follows the value in its batch.
        let value = &self.sent[offset];
        let bytes_before_value = batch(&[value], None).len() - value.len() - 1;
        edit_file(&segment, |bytes| {
            let batch_start = find_text(bytes, &value_prefix).unwrap() - bytes_before_value;
            bytes[batch_start + position] ^= 0b100;
        });
        segment
    }

    /// Returns the values that were sent, without those at the given offsets.
    fn sent_without(&self, lost_offsets: &[usize]) -> Vec<String> {
        let kept_offsets = (0..self.sent.len()).filter(|offset| !lost_offsets.contains(offset));
        kept_offsets.map(|offset| self.sent[offset].clone()).collect()
    }

    fn verify(&self, arguments: &[&str]) -> VerifyResult {
        let output = kbroker_command(self.dir.path(), &[]).arg("verify").args(arguments).output().unwrap();
        VerifyResult {
            exit_code: output.status.code().unwrap(),
            output: String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
        }
    }
}

fn edit_file(path: &Path, edit: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    edit(&mut bytes);
    fs::write(path, bytes).unwrap();
}

#[test]
fn after_a_kill_a_damaged_batch_is_reported_and_costs_only_its_own_records() {
    for (topic_config, lost) in [(SEGMENTS_OF_1_MIB, 3), (SEGMENTS_OF_1_MIB, 29), (("durability", "page-cache"), 3)] {
        let stopped = StoppedBroker::new(Signal::KILL, 30, LARGE, topic_config);
        let segment = stopped.flip_bit(lost, LARGE_VALUE_BYTE);

        let broker = stopped.start();
        let report = format!("offsets {lost} to {lost} of {} are lost", segment.canonicalize().unwrap().display());
        assert_contains(&broker.start_log, &report);
        let mut client = broker.client();
        assert!(client.consume("t") == stopped.sent_without(&[lost]));
        assert_eq!(client.append("t", &["next"]), 30);
        assert_eq!(stopped.files("damaged").len(), 1);
    }
}

#[test]
fn after_a_kill_the_redo_log_restores_small_batches() {
    let stopped = StoppedBroker::new(Signal::KILL, 30, SMALL, SEGMENTS_OF_1_MIB);
    let segment = stopped.flip_bit(3, RECORD_BYTE);
    edit_file(&segment, |bytes| bytes.truncate(bytes.len() - 200));
    assert_eq!(stopped.start().client().consume("t"), stopped.sent);
}

#[test]
fn after_a_kill_the_end_of_what_the_checkpoint_covers_is_checked_too() {
    let stopped = StoppedBroker::new(Signal::TERM, 60, LARGE, SEGMENTS_OF_1_MIB);
    stopped.start().kill();
    stopped.flip_bit(10, LARGE_VALUE_BYTE);
    assert_contains(&stopped.start().start_log, "offsets 10 to 10");
}

#[test]
fn zeros_or_noise_after_the_last_batch_are_truncated_and_quarantined() {
    let zeros = vec![0; 5000];
    let noise = (0..=255).collect();
    for (signal, tail) in [(Signal::KILL, zeros), (Signal::TERM, noise)] {
        let stopped = StoppedBroker::new(signal, 3, SMALL, SEGMENTS_OF_1_MIB);
        edit_file(&stopped.files("log")[0], |bytes| bytes.extend(&tail));

        let broker = stopped.start();
        assert_eq!(fs::read(&stopped.files("damaged")[0]).unwrap(), tail);
        assert_eq!(broker.client().consume("t"), stopped.sent);
        assert_eq!(broker.client().append("t", &["next"]), 3);
    }
}

#[test]
fn after_a_clean_stop_a_damaged_batch_is_never_served() {
    let positions = [
        BASE_OFFSET_HIGH_BYTE,
        BASE_OFFSET_LOWEST_BYTE,
        LENGTH_BYTE,
        MAGIC_BYTE,
        CRC_BYTE,
        MAX_TIMESTAMP_BYTE,
        RECORD_BYTE,
    ];
    for (value_bytes, lost) in [(LARGE, 0), (LARGE, 25), (SMALL, 4), (SMALL, 29)] {
        for position in positions {
            let stopped = StoppedBroker::new(Signal::TERM, 30, value_bytes, SEGMENTS_OF_1_MIB);
            stopped.flip_bit(lost, position);

            let broker = stopped.start();
            assert!(broker.client().consume("t") == stopped.sent_without(&[lost]), "byte {position} of batch {lost}");
            assert_eq!(broker.client().append("t", &["next"]), 30);
        }
    }
}

#[test]
fn a_damaged_base_offset_is_noticed_where_no_batch_follows() {
    // Batch 25 ends a sealed segment, and batch 27 ends the log. A byte of noise makes recovery read the segment.
    let damages = [
        (25, BASE_OFFSET_LOWEST_BYTE, 0),
        (25, BASE_OFFSET_SECOND_LOWEST_BYTE, 1),
        (27, BASE_OFFSET_LOWEST_BYTE, 1),
        (27, BASE_OFFSET_SECOND_LOWEST_BYTE, 0),
    ];
    for (signal, has_checkpoint) in [(Signal::KILL, true), (Signal::TERM, true), (Signal::TERM, false)] {
        for (lost, position, noise_bytes) in damages {
            let stopped = StoppedBroker::new(signal, 28, LARGE, SEGMENTS_OF_1_MIB);
            let segment = stopped.flip_bit(lost, position);
            edit_file(&segment, |bytes| bytes.resize(bytes.len() + noise_bytes, 1));
            if !has_checkpoint {
                fs::remove_file(stopped.dir.path().join("data/checkpoint")).unwrap();
            }
            stopped.verify(&[]).assert_exit(1, &[&format!("with offsets {lost} to {lost}")]);

            let broker = stopped.start();
            assert!(broker.client().consume("t") == stopped.sent_without(&[lost]), "byte {position} of batch {lost}");
            assert_eq!(broker.client().append("t", &["next"]), 28);
        }
    }
}

#[test]
fn consumers_skip_a_missing_segment_that_only_an_empty_one_follows() {
    let stopped = StoppedBroker::new(Signal::TERM, 52, LARGE, SEGMENTS_OF_1_MIB);
    let second_segment = &stopped.files("log")[1];
    fs::write(second_segment.with_file_name(format!("{:020}.log", 52)), "").unwrap();
    fs::remove_file(second_segment).unwrap();

    let broker = stopped.start();
    assert!(broker.client().consume("t") == stopped.sent[..26]);
    assert_eq!(broker.client().append("t", &["next"]), 52);
}

#[test]
fn after_a_clean_stop_a_missing_first_segment_is_not_mistaken_for_retention() {
    let stopped = StoppedBroker::new(Signal::TERM, 30, LARGE, SEGMENTS_OF_1_MIB);
    fs::remove_file(&stopped.files("log")[0]).unwrap();
    stopped.verify(&[]).assert_exit(1, &["offsets 0 to 25 are missing"]);
    assert_contains(&stopped.start().start_log, "offsets 0 to 25 of");
}

/// The answers that depend on the offset index and the time index.
#[derive(PartialEq)]
struct IndexLookups {
    /// The first value that a fetch from each offset returns.
    values_by_offset: Vec<String>,
    /// The offset that ListOffsets finds for each millisecond from the first record's time to the largest.
    offsets_by_timestamp: Vec<i64>,
}

/// Starts the broker, looks up every offset and timestamp, and stops the broker cleanly.
fn run_index_lookups(stopped: &StoppedBroker) -> IndexLookups {
    // This ListOffsets timestamp asks for the record with the largest timestamp.
    const MAX_TIMESTAMP: i64 = -3;

    let broker = stopped.start();
    let mut client = broker.client();
    let offsets = 0..stopped.sent.len() as i64;
    let values_by_offset = offsets.map(|offset| client.fetch("t", offset).remove(0)).collect();

    let timestamps = client.list_offset("t", 0).timestamp..=client.list_offset("t", MAX_TIMESTAMP).timestamp;
    let offsets_by_timestamp = timestamps.map(|timestamp| client.list_offset("t", timestamp).offset).collect();

    broker.stop_with(Signal::TERM);
    IndexLookups { values_by_offset, offsets_by_timestamp }
}

#[test]
fn missing_and_scrambled_indexes_give_no_wrong_answer() {
    let stopped = StoppedBroker::new(Signal::TERM, 60, LARGE, SEGMENTS_OF_1_MIB);
    let expected = run_index_lookups(&stopped);
    let mut random = fastrand::Rng::with_seed(1);
    for extension in ["index", "timeindex"] {
        for index in stopped.files(extension) {
            edit_file(&index, |bytes| random.fill(bytes));
        }
        assert!(run_index_lookups(&stopped) == expected, "with scrambled .{extension} files");

        for index in stopped.files(extension) {
            fs::remove_file(index).unwrap();
        }
        assert!(run_index_lookups(&stopped) == expected, "without .{extension} files");
    }
}

#[test]
fn verify_changes_nothing_and_its_repair_says_which_offsets_are_gone() {
    let stopped = StoppedBroker::new(Signal::TERM, 90, LARGE, SEGMENTS_OF_1_MIB);
    stopped.verify(&[]).assert_exit(0, &["all sound"]);

    let damaged_segment = stopped.flip_bit(3, LARGE_VALUE_BYTE);
    fs::remove_file(&stopped.files("log")[1]).unwrap();
    fs::remove_file(&stopped.files("index")[2]).unwrap();

    // Without `--repair`, the command only reports.
    let content_before = fs::read(&damaged_segment).unwrap();
    let faults = ["damaged, with offsets 3 to 3", "offsets 26 to 51 are missing", "52.index: the index is missing"];
    stopped.verify(&["data"]).assert_exit(1, &faults);
    assert!(fs::read(&damaged_segment).unwrap() == content_before);

    stopped.verify(&["--repair"]).assert_exit(0, &["offsets 3 to 3 of", "offsets 26 to 51 of"]);
    stopped.verify(&[]).assert_exit(0, &[]);
    let lost_offsets: Vec<_> = (26..52).chain([3]).collect();
    assert!(stopped.start().client().consume("t") == stopped.sent_without(&lost_offsets));
}

#[test]
fn verify_refuses_a_directory_that_is_in_use_or_is_no_data_directory() {
    let stopped = StoppedBroker::new(Signal::TERM, 1, SMALL, SEGMENTS_OF_1_MIB);
    let _running = stopped.start();
    stopped.verify(&[]).assert_exit(1, &["is locked"]);
    stopped.verify(&["nothing"]).assert_exit(1, &["has no meta.toml"]);
    assert!(!stopped.dir.path().join("nothing").exists());
}

#[test]
fn verify_reports_a_damaged_or_missing_checkpoint_and_does_not_vouch_for_the_repair() {
    for signal in [Signal::TERM, Signal::KILL] {
        let stopped = StoppedBroker::new(signal, 60, LARGE, SEGMENTS_OF_1_MIB);
        let checkpoint = stopped.dir.path().join("data/checkpoint");
        edit_file(&checkpoint, |bytes| bytes[0] ^= 1);
        stopped.verify(&[]).assert_exit(1, &["the checkpoint is missing or damaged"]);

        fs::remove_file(&checkpoint).unwrap();
        fs::remove_file(&stopped.files("log")[1]).unwrap();
        stopped.verify(&[]).assert_exit(1, &["the checkpoint is missing or damaged", "offsets 26 to 51 are missing"]);
        stopped.verify(&["--repair"]).assert_exit(0, &["offsets 26 to 51 of", "may be gone without a trace"]);
    }
}

#[test]
fn verify_reports_a_missing_segment_or_partition_after_any_stop() {
    for signal in [Signal::TERM, Signal::KILL] {
        for (segment, fault) in [(1, "offsets 26 to 51 are missing"), (2, "offsets 52 to 59 are missing")] {
            let stopped = StoppedBroker::new(signal, 60, LARGE, SEGMENTS_OF_1_MIB);
            stopped.verify(&[]).assert_exit(0, &["all sound"]);
            fs::remove_file(&stopped.files("log")[segment]).unwrap();
            stopped.verify(&[]).assert_exit(1, &[fault]);

            fs::remove_dir_all(stopped.dir.path().join("data/t-0")).unwrap();
            stopped.verify(&[]).assert_exit(1, &["offsets 0 to", "to 59 are missing"]);
            stopped.verify(&["--repair"]).assert_exit(0, &["all sound"]);
        }
    }
}

#[test]
fn after_a_kill_verify_does_not_miss_the_files_of_a_deleted_topic() {
    let stopped = StoppedBroker::new(Signal::TERM, 3, SMALL, SEGMENTS_OF_1_MIB);
    let broker = stopped.start();
    broker.client().append("t", &["more"]);
    broker.client().delete_topic("t");
    broker.kill();
    stopped.verify(&[]).assert_exit(0, &["all sound"]);
}

#[test]
fn verify_reports_a_damaged_redo_log() {
    for value in ["<3>", "<29>"] {
        let stopped = StoppedBroker::new(Signal::KILL, 30, SMALL, SEGMENTS_OF_1_MIB);
        stopped.verify(&[]).assert_exit(0, &["all sound"]);
        edit_file(&stopped.dir.path().join("data/redo.a"), |bytes| {
            let position = find_text(bytes, value).unwrap();
            bytes[position] ^= 1;
        });
        stopped.verify(&[]).assert_exit(1, &["redo.a: the redo log is damaged"]);
        stopped.verify(&["--repair"]).assert_exit(0, &["all sound"]);
    }
}

#[test]
fn only_the_loss_of_acknowledged_metadata_is_reported_and_then_at_every_start() {
    const AUTHORIZER: &str = "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer";
    let add_torn_tail: fn(&mut Vec<u8>) = |bytes| bytes.extend([0; 30]);
    let flip_last_byte: fn(&mut Vec<u8>) = |bytes| *bytes.last_mut().unwrap() ^= 1;

    for (damage, is_loss) in [(add_torn_tail, false), (flip_last_byte, true), (Vec::clear, true)] {
        let stopped = StoppedBroker::new(Signal::KILL, 0, SMALL, SEGMENTS_OF_1_MIB);
        edit_file(&stopped.dir.path().join(format!("data/metadata/{:020}.log", 0)), damage);
        for _ in 0..2 {
            let broker = BrokerProcess::start(stopped.dir.path(), &[AUTHORIZER]);
            assert_eq!(broker.start_log.contains("has lost records"), is_loss, "{}", broker.start_log);
            broker.stop_with(Signal::TERM);
        }
    }
}

#[test]
fn a_damaged_commit_marker_hides_neither_records_nor_committed_offsets() {
    const MARKER_BYTES: usize = 78;
    let flip_last_byte: fn(&mut [u8]) = |marker| marker[MARKER_BYTES - 1] ^= 1;
    let wipe: fn(&mut [u8]) = |marker| marker.fill(0);

    for damage in [flip_last_byte, wipe] {
        let mut broker = EmbeddedBroker::start(&[("offsets.topic.num.partitions", "1")]);
        let mut client = broker.client();
        client.create_topic("t", 1, &[]);
        let mut producer = TransactionalProducer::init(&mut client, TxnVersion::V2, 60_000);
        producer.produce(&mut client, 0, "committed").unwrap();
        producer.commit_offset(&mut client, 7);
        assert_eq!(producer.commit(&mut client), NONE);
        client.wait_for_markers();

        broker.restart_with(|data_dir| {
            for partition in ["t-0", "__consumer_offsets-0"] {
                edit_file(&data_dir.join(partition).join(format!("{:020}.log", 0)), |bytes| {
                    let start = bytes.len() - MARKER_BYTES;
                    damage(&mut bytes[start..]);
                });
            }
        });
        for _ in 0..2 {
            assert_eq!(broker.client().read_committed(0), ["committed"]);
            assert_eq!(broker.client().committed_offset("g"), Some(7));
            broker.restart_with(|data_dir| fs::remove_file(data_dir.join("checkpoint")).unwrap());
        }
    }
}
