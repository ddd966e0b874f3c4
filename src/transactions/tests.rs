use super::*;

const SPARE: ProducerId = ProducerId(99);

fn ongoing(epoch: i16) -> TransactionMetadata {
    let mut transaction = TransactionMetadata::new(ProducerId(1), 1000, 0);
    transaction.producer.epoch = epoch;
    transaction.with_partitions(&[("t".into(), 0), ("t".into(), 1), ("u".into(), 0)], 5).unwrap()
}

fn commit(producer: ProducerIdAndEpoch, bumps: bool) -> EndTxn {
    EndTxn {
        producer,
        decision: TxnResult::Commit,
        is_v2: bumps,
        origin: RequestOrigin { connection: 1, newest_connection: 1 },
    }
}

/// As a restart finds it.
fn stored(transaction: &TransactionMetadata) -> TransactionMetadata {
    let entry = transaction.to_entry(&"id".into());
    TransactionMetadata::from_record(&entry.key, entry.value.as_deref()).unwrap().1.unwrap()
}

fn completed(mut transaction: TransactionMetadata) -> TransactionMetadata {
    transaction.complete();
    transaction
}

#[test]
fn a_record_holds_all_of_an_open_transaction() {
    assert_eq!(stored(&ongoing(3)), ongoing(3));
}

#[test]
fn a_commit_that_uses_up_the_epochs_moves_to_a_new_id_and_may_be_repeated_after_a_restart() {
    let before = ongoing(LAST_EPOCH - 1);
    let end = commit(before.producer, true);
    let prepared = before.ended(&end, SPARE, 9).unwrap().unwrap();
    assert_eq!(
        prepared.marker().map(|marker| (marker.producer_id, marker.producer_epoch)),
        Some((ProducerId(1), LAST_EPOCH))
    );
    for after in [completed(stored(&prepared)), stored(&completed(prepared))] {
        assert_eq!(
            (after.producer, after.ended(&end, SPARE, 9)),
            (ProducerIdAndEpoch { id: SPARE, epoch: 0 }, Ok(None))
        );
        assert_eq!(after.check(before.producer), Err(TransactionError::Fenced));
    }
}

#[test]
fn an_instance_that_uses_up_the_epochs_gets_a_new_id_and_may_ask_again() {
    let before = completed(ongoing(LAST_EPOCH - 2).fenced(SPARE, 9));
    let after = before.initialised(Some(before.producer), 1000, SPARE, 9);
    assert_eq!(
        (after.producer, after.is_repeated_init(Some(before.producer))),
        (ProducerIdAndEpoch { id: SPARE, epoch: 0 }, Ok(true))
    );
}

#[test]
fn a_commit_that_comes_after_the_timeout_fails_under_both_protocols() {
    let before = ongoing(0);
    assert_eq!([1005, 1006].map(|now_ms| before.has_timed_out(now_ms)), [false, true]);
    let aborted = completed(before.fenced(SPARE, 1006));
    let errors = [false, true].map(|bumps| aborted.ended(&commit(before.producer, bumps), SPARE, 1007).unwrap_err());
    assert_eq!(errors, [TransactionError::Fenced, TransactionError::InvalidState]);
}

#[test]
fn a_fenced_instance_cannot_pass_off_its_commit_as_a_repeat_of_its_successors() {
    let successor = ongoing(1);
    let after = completed(successor.ended(&commit(successor.producer, false), SPARE, 9).unwrap().unwrap());
    assert_eq!(after.ended(&commit(ongoing(0).producer, true), SPARE, 9), Err(TransactionError::Fenced));
}
