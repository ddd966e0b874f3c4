//! Tests that a transaction stays atomic after a crash at any step.
//!
//! The broker is killed after the step, and the logs are then truncated to each state that the order of syncs allows.

use std::fs;
use std::path::Path;

use crate::support::*;

const STATE_PARTITION: &str = "__transaction_state-0";
/// The partitions that the test's transaction writes to, and that each get a marker.
const PARTICIPANTS: [&str; 3] = ["t-0", "t-1", "__consumer_offsets-0"];

fn open_segment(dir: &Path, partition: &str) -> fs::File {
    fs::File::options().write(true).open(dir.join("data").join(partition).join(FIRST_SEGMENT)).unwrap()
}

fn segment_size(dir: &Path, partition: &str) -> u64 {
    open_segment(dir, partition).metadata().unwrap().len()
}

/// Truncates a partition's segment. The redo log is emptied too, because it would restore the truncated batches.
fn truncate_segment(dir: &Path, partition: &str, size: u64) {
    fs::write(dir.join("data/redo.a"), "").unwrap();
    open_segment(dir, partition).set_len(size).unwrap();
}

/// Checks that the transaction's two records and its offset commit are all visible after a commit, and none otherwise.
#[track_caller]
fn assert_outcome(client: &mut Client, result: TxnResult) {
    let values = [client.read_committed(0), client.read_committed(1)].concat();
    let committed_offset = client.committed_offset("g");
    match result {
        TxnResult::Commit => {
            assert_eq!(values, ["x", "x"]);
            assert_eq!(committed_offset, Some(7));
        }
        TxnResult::Abort => {
            assert!(values.is_empty(), "{values:?}");
            assert_eq!(committed_offset, None);
        }
    }
}

/// Ends a transaction with `result`, kills the broker, and takes back what EndTxn wrote to `lost_partitions`. Then
/// checks the state after recovery, and again after the producer has repeated its EndTxn.
fn assert_recovers(durability: &str, version: TxnVersion, result: TxnResult, lost_partitions: &[&str]) {
    let dir = tempfile::tempdir().unwrap();
    let durability = format!("log.durability={durability}");
    let broker = BrokerProcess::start(dir.path(), &[&durability]);
    let mut client = broker.client();
    client.create_topic("t", 2, &[]);
    let mut producer = TransactionalProducer::init(&mut client, version, 60_000);
    assert_eq!(producer.produce(&mut client, 0, "x"), Ok(0));
    assert_eq!(producer.produce(&mut client, 1, "x"), Ok(0));
    producer.commit_offset(&mut client, 7);

    let sizes_before_end: Vec<_> = lost_partitions.iter().map(|name| segment_size(dir.path(), name)).collect();
    assert_eq!(producer.clone().end(&mut client, result), NONE);
    broker.kill();
    for (partition, size) in lost_partitions.iter().zip(sizes_before_end) {
        truncate_segment(dir.path(), partition, size);
    }

    let broker = BrokerProcess::start(dir.path(), &[&durability]);
    let mut client = broker.client();
    let is_decision_lost = lost_partitions.contains(&STATE_PARTITION);
    if is_decision_lost {
        // The transaction is still open, so it has no marker and shows as little as an aborted one.
        assert_outcome(&mut client, TxnResult::Abort);
        assert_eq!(client.start_and_end_offsets("t"), (0, 1));
    } else {
        assert_outcome(&mut client, result);
        assert_eq!(client.start_and_end_offsets("t"), (0, 2));
    }

    assert_eq!(producer.end(&mut client, result), NONE);
    client.wait_for_markers();
    assert_outcome(&mut client, result);
}

/// Returns every subset of `PARTICIPANTS`, from the empty one to the full one.
fn participant_subsets() -> Vec<Vec<&'static str>> {
    let mut subsets = vec![Vec::new()];
    for participant in PARTICIPANTS {
        for mut subset in subsets.clone() {
            subset.push(participant);
            subsets.push(subset);
        }
    }
    subsets
}

#[test]
fn a_decision_is_carried_out_before_the_first_response_whichever_markers_were_lost() {
    for (durability, version, result) in [
        ("fsync", TxnVersion::V1, TxnResult::Commit),
        ("fsync", TxnVersion::V2, TxnResult::Abort),
        ("page-cache", TxnVersion::V2, TxnResult::Commit),
    ] {
        for lost_markers in participant_subsets() {
            assert_recovers(durability, version, result, &lost_markers);
        }

        // The decision is written before any marker, so it can only be lost together with all of them.
        let decision_and_markers = [&PARTICIPANTS[..], &[STATE_PARTITION]].concat();
        assert_recovers(durability, version, result, &decision_and_markers);
    }
}

#[test]
fn records_that_outran_their_transactions_state_join_it_and_are_not_mistaken_for_the_previous_one() {
    for (result, expected) in [(TxnResult::Commit, &["a", "b"][..]), (TxnResult::Abort, &["a"])] {
        let dir = tempfile::tempdir().unwrap();
        let broker = BrokerProcess::start(dir.path(), &[]);
        let mut client = broker.client();
        client.create_topic("t", 1, &[]);
        let mut producer = TransactionalProducer::init(&mut client, TxnVersion::V2, 60_000);
        producer.produce(&mut client, 0, "a").unwrap();
        producer.commit(&mut client);

        // The second transaction's record survives the crash, but the state that opens the transaction does not.
        let state_size_after_commit = segment_size(dir.path(), STATE_PARTITION);
        producer.clone().produce(&mut client, 0, "b").unwrap();
        broker.kill();
        truncate_segment(dir.path(), STATE_PARTITION, state_size_after_commit);

        let broker = BrokerProcess::start(dir.path(), &[]);
        let mut client = broker.client();
        assert_eq!(client.read_committed(0), ["a"]);

        // The producer's retry is a duplicate of the surviving record, which then ends with the second transaction.
        assert_eq!(producer.produce(&mut client, 0, "b"), Ok(2));
        assert_eq!(producer.end(&mut client, result), NONE);
        client.wait_for_markers();
        assert_eq!(client.read_committed(0), expected);
    }
}

#[test]
fn a_transaction_whose_transactional_id_was_lost_is_aborted_and_does_not_hang() {
    let dir = tempfile::tempdir().unwrap();
    let broker = BrokerProcess::start(dir.path(), &["log.durability=page-cache"]);
    let mut client = broker.client();
    client.create_topic("t", 1, &[]);
    let mut producer = TransactionalProducer::init(&mut client, TxnVersion::V1, 60_000);
    producer.produce(&mut client, 0, "orphan").unwrap();
    client.append("t", &["after"]);
    broker.kill();
    truncate_segment(dir.path(), STATE_PARTITION, 0);

    let broker = BrokerProcess::start(dir.path(), &[]);
    assert_eq!(broker.client().read_committed(0), ["after"]);
}
