//! Tests of the state machine of one transactional id.

use super::metadata::LAST_EPOCH;
use super::*;
use crate::protocol::{ProducerId, ProducerIdAndEpoch, TopicPartition};
use crate::record::TxnResult;

const SPARE_ID: ProducerId = ProducerId(99);
const TIMEOUT_MS: i32 = 1000;
const STARTED_MS: i64 = 5;
const NOW_MS: i64 = 9;

/// Returns a transaction that is open in three partitions.
fn ongoing(epoch: i16) -> TransactionMetadata {
    let mut transaction = TransactionMetadata::new(ProducerId(1), TIMEOUT_MS, 0);
    transaction.producer.epoch = epoch;
    let partitions = [("t", 0), ("t", 1), ("u", 0)].map(|(topic, index)| TopicPartition::new(topic.into(), index));
    transaction.prepare_add_partitions(&partitions, STARTED_MS).unwrap()
}

fn commit_v1(producer: ProducerIdAndEpoch) -> EndTxn {
    let origin = RequestOrigin { connection: 1, newest_connection: 1 };
    EndTxn { producer, decision: TxnResult::Commit, is_v2: false, origin }
}

fn commit_v2(producer: ProducerIdAndEpoch) -> EndTxn {
    EndTxn { is_v2: true, ..commit_v1(producer) }
}

/// Returns the transaction as a restart finds it.
fn reloaded(transaction: &TransactionMetadata) -> TransactionMetadata {
    let record = transaction.to_record(&"id".into());
    let (_, reloaded) = TransactionMetadata::from_record(&record.key, record.value.as_deref()).unwrap();
    reloaded.unwrap()
}

fn completed(mut transaction: TransactionMetadata) -> TransactionMetadata {
    transaction.complete();
    transaction
}

#[test]
fn a_record_holds_all_of_an_open_transaction() {
    assert_eq!(reloaded(&ongoing(3)), ongoing(3));
}

#[test]
fn a_commit_that_uses_up_the_epochs_moves_to_a_new_id_and_may_be_repeated_after_a_restart() {
    let before = ongoing(LAST_EPOCH - 1);
    let commit = commit_v2(before.producer);

    let prepared = before.prepare_end(&commit, SPARE_ID, NOW_MS).unwrap().unwrap();
    let marker = prepared.marker().unwrap();
    assert_eq!(marker.producer_id, ProducerId(1));
    assert_eq!(marker.producer_epoch, LAST_EPOCH);

    for after in [completed(reloaded(&prepared)), reloaded(&completed(prepared))] {
        assert_eq!(after.producer, ProducerIdAndEpoch { id: SPARE_ID, epoch: 0 });
        assert_eq!(after.prepare_end(&commit, SPARE_ID, NOW_MS), Ok(None));
        assert_eq!(after.check_producer(before.producer), Err(TransactionError::Fenced));
    }
}

#[test]
fn an_instance_that_uses_up_the_epochs_gets_a_new_id_and_may_ask_again() {
    let before = completed(ongoing(LAST_EPOCH - 2).prepare_fence(SPARE_ID, NOW_MS));

    let after = before.prepare_init(Some(before.producer), TIMEOUT_MS, SPARE_ID, NOW_MS);
    assert_eq!(after.producer, ProducerIdAndEpoch { id: SPARE_ID, epoch: 0 });
    assert_eq!(after.is_repeated_init(Some(before.producer)), Ok(true));
}

#[test]
fn a_commit_that_comes_after_the_timeout_fails_under_both_transaction_versions() {
    let before = ongoing(0);
    let deadline_ms = STARTED_MS + i64::from(TIMEOUT_MS);
    assert!(!before.has_timed_out(TIMEOUT_MS.into()));
    assert!(before.has_timed_out(i64::from(TIMEOUT_MS) + 1));

    let aborted = completed(before.prepare_fence(SPARE_ID, deadline_ms + 1));
    let late_commit = |request| aborted.prepare_end(&request, SPARE_ID, deadline_ms + 2);
    assert_eq!(late_commit(commit_v1(before.producer)), Err(TransactionError::Fenced));
    assert_eq!(late_commit(commit_v2(before.producer)), Err(TransactionError::InvalidState));
}

#[test]
fn a_fenced_instance_cannot_pass_off_its_commit_as_a_repeat_of_its_successors() {
    let fenced = ongoing(0);
    let successor = ongoing(1);

    let after = completed(successor.prepare_end(&commit_v1(successor.producer), SPARE_ID, NOW_MS).unwrap().unwrap());
    assert_eq!(after.prepare_end(&commit_v2(fenced.producer), SPARE_ID, NOW_MS), Err(TransactionError::Fenced));
}
