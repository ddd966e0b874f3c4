//! A transaction is whole after a crash at any step.
//!
//! The broker is killed after the step, and the logs are then cut back to each state that the order of syncs allows.

use std::fs;
use std::path::Path;

use crate::groups::committed;
use crate::support::*;

const STATE: &str = "__transaction_state-0";
const PARTICIPANTS: [&str; 3] = ["t-0", "t-1", "__consumer_offsets-0"];

/// The redo log goes too, since it would restore what is cut.
fn cut_back(dir: &Path, partition: &str, size: u64) {
    fs::write(dir.join("data/redo.a"), "").unwrap();
    segment(dir, partition).set_len(size).unwrap();
}

fn segment(dir: &Path, partition: &str) -> fs::File {
    fs::File::options().write(true).open(dir.join(format!("data/{partition}/{:020}.log", 0))).unwrap()
}

fn size(dir: &Path, partition: &str) -> u64 {
    segment(dir, partition).metadata().unwrap().len()
}

fn outcome(client: &mut Client) -> (Vec<String>, Option<i64>) {
    ([0, 1].map(|partition| read_committed(client, partition)).concat(), committed(client, "g"))
}

#[test]
fn a_decision_is_carried_out_before_the_first_answer_whichever_markers_were_lost() {
    for (mode, second_protocol, commit) in [("fsync", false, true), ("fsync", true, false), ("page-cache", true, true)]
    {
        // One bit for each marker that is lost. The last case loses the decision too.
        for lost in 0..=8 {
            let (dir, settings) = (tempfile::tempdir().unwrap(), [&*format!("log.durability={mode}")]);
            let broker = Process::start(dir.path(), &settings);
            let mut client = broker.client();
            client.create("t", 2, &[]);
            let mut producer = Transactional::init(&mut client, second_protocol, 60_000);
            assert_eq!([0, 1].map(|partition| producer.write(&mut client, partition, "x")), [Ok(0); 2]);
            producer.commit_offset(&mut client, 7);
            let (undecided, unmarked) =
                (size(dir.path(), STATE), PARTICIPANTS.map(|partition| size(dir.path(), partition)));
            assert_eq!(producer.clone().end(&mut client, commit), 0);
            drop(broker);
            for (bit, partition) in PARTICIPANTS.iter().enumerate().filter(|(bit, _)| lost == 8 || lost >> bit & 1 == 1)
            {
                cut_back(dir.path(), partition, unmarked[bit]);
            }
            if lost == 8 {
                cut_back(dir.path(), STATE, undecided);
            }

            let broker = Process::start(dir.path(), &settings);
            let (mut client, whole, nothing) =
                (broker.client(), (vec!["x".to_owned(); 2], Some(7)), (Vec::new(), None));
            assert_eq!(&outcome(&mut client), if commit && lost < 8 { &whole } else { &nothing });
            assert_eq!(client.bounds("t"), (0, if lost < 8 { 2 } else { 1 }));
            assert_eq!(producer.end(&mut client, commit), 0);
            Transactional::state(&mut client);
            assert_eq!(outcome(&mut client), if commit { whole } else { nothing });
        }
    }
}

#[test]
fn records_that_outran_their_transactions_state_join_it_and_are_not_taken_for_the_last_one() {
    for commit in [true, false] {
        let dir = tempfile::tempdir().unwrap();
        let broker = Process::start(dir.path(), &[]);
        let mut client = broker.client();
        client.create("t", 1, &[]);
        let mut producer = Transactional::init(&mut client, true, 60_000);
        producer.write(&mut client, 0, "a").unwrap();
        producer.end(&mut client, true);
        let prepared = size(dir.path(), STATE);
        producer.clone().write(&mut client, 0, "b").unwrap();
        drop(broker);
        cut_back(dir.path(), STATE, prepared);

        let broker = Process::start(dir.path(), &[]);
        let mut client = broker.client();
        assert_eq!(read_committed(&mut client, 0), ["a"]);
        assert_eq!((producer.write(&mut client, 0, "b"), producer.end(&mut client, commit)), (Ok(2), 0));
        Transactional::state(&mut client);
        assert_eq!(read_committed(&mut client, 0).concat(), if commit { "ab" } else { "a" });
    }
}

#[test]
fn a_transaction_that_no_id_claims_is_aborted_and_does_not_hang() {
    let dir = tempfile::tempdir().unwrap();
    let broker = Process::start(dir.path(), &["log.durability=page-cache"]);
    let mut client = broker.client();
    client.create("t", 1, &[]);
    Transactional::init(&mut client, false, 60_000).write(&mut client, 0, "orphan").unwrap();
    client.append("t", &["after"]);
    drop(broker);
    cut_back(dir.path(), STATE, 0);
    assert_eq!(read_committed(&mut Process::start(dir.path(), &[]).client(), 0), ["after"]);
}
