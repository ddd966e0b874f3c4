//! Which producers are forgotten or refused at the limits on their number.

use std::net::Ipv4Addr;
use std::sync::Arc;

use super::fixture::{TestLog, from_producer, small_batch};
use crate::blocking::Blocking;
use crate::disk::WritePriority;
use crate::log::producer::MIN_IDLE_MS;
use crate::log::{Log, LogError, LogKind, LogSpec, ProducingClient};
use crate::protocol::{LeaderEpoch, Offset, ProducerId, Uuid};
use crate::record::{Batch, BatchHeader, now_ms};

const NO_LIMIT: usize = 1 << 30;
/// Each of the two limits in turn is 40, and so has its eviction threshold at 30.
const LIMITS: [(usize, usize); 2] = [(40, NO_LIMIT), (NO_LIMIT, 40)];

fn limited_log((total, per_partition): (usize, usize)) -> TestLog {
    let test = TestLog::new(&[("durability", "page-cache"), ("internal.segment.bytes", "1000000")]);
    test.manager.producer_limits.configure(total, per_partition);
    test
}

fn second_log(test: &TestLog) -> Arc<Log> {
    let spec = LogSpec {
        name: "t-1".into(),
        topic_id: Uuid::max(),
        partition: 1,
        kind: LogKind::User,
        settings: test.settings.clone(),
        leader_epoch: LeaderEpoch(0),
        deleted_before: Offset(0),
    };
    Log::new(&test.manager, spec)
}

fn client(principal: &str, connection: u64) -> ProducingClient<'_> {
    ProducingClient { connection, address: Ipv4Addr::LOCALHOST.into(), principal }
}

/// Returns the offset of the batch, or `None` if its producer is refused.
fn send(log: &Arc<Log>, client: ProducingClient<'_>, producer_id: i64, sequence: i32) -> Option<Offset> {
    let batch = from_producer(small_batch(), producer_id, sequence);
    match log.append_from_client(client, &batch, 0, Blocking::Allowed) {
        Ok(appended) => Some(appended.base_offset),
        Err(LogError::TooManyProducers(_)) => None,
        Err(error) => panic!("{error}"),
    }
}

/// Sends the first batch of each producer, each from a client of its own. Returns how many are accepted.
fn add_producers(log: &Arc<Log>, ids: std::ops::Range<i64>) -> usize {
    ids.filter_map(|id| send(log, client(&id.to_string(), id as u64), id, 0)).count()
}

fn known_ids(log: &Log) -> Vec<i64> {
    let mut ids: Vec<_> = log.producers().iter().map(|producer| producer.id.0).collect();
    ids.sort_unstable();
    ids
}

#[test]
fn a_new_producer_is_refused_until_another_is_idle() {
    for limits in LIMITS {
        let test = limited_log(limits);
        let Batch { header, payload } = from_producer(small_batch(), 0, 0);
        test.append(&Batch::from_parts(BatchHeader { attributes: BatchHeader::TRANSACTIONAL, ..header }, payload));
        assert_eq!(add_producers(&test.log, 1..50), 39);

        test.manager.producer_limits.advance_clock(MIN_IDLE_MS - 60_000);
        assert_eq!(add_producers(&test.log, 50..51), 0);
        assert_eq!(send(&test.log, client("a", 1), 1, 0), Some(Offset(1)));

        // Producer 0 has an open transaction, and producer 1 was seen when it retried.
        test.manager.producer_limits.advance_clock(60_000);
        assert_eq!(add_producers(&test.log, 50..100), 38);
        assert_eq!(known_ids(&test.log)[..3], [0, 1, 50]);
    }
}

#[test]
fn the_least_recently_seen_producers_of_any_partition_make_room() {
    let test = limited_log(LIMITS[0]);
    let busy_log = second_log(&test);
    for id in 0..30 {
        add_producers(if id < 20 { &test.log } else { &busy_log }, id..id + 1);
        test.manager.producer_limits.advance_clock(1000);
    }
    test.manager.producer_limits.advance_clock(MIN_IDLE_MS);

    assert_eq!(add_producers(&busy_log, 30..31), 1);
    assert_eq!(known_ids(&test.log), Vec::from_iter(3..20));
    assert_eq!(known_ids(&busy_log), Vec::from_iter(20..31));
}

#[test]
fn one_client_leaves_room_for_the_others() {
    for limits in LIMITS {
        let test = limited_log(limits);
        let over_one_connection = (0..100).filter_map(|id| send(&test.log, client("greedy", 0), id, 0));
        assert_eq!(over_one_connection.count(), 35);
        let over_new_connections = (100..200).filter_map(|id| send(&test.log, client("greedy", id as u64), id, 0));
        assert_eq!(over_new_connections.count(), 4);
        assert_eq!(add_producers(&test.log, 200..201), 1);
    }
}

#[test]
fn a_producer_counts_once_although_its_append_has_to_roll() {
    for (total, per_partition) in LIMITS {
        let test = TestLog::new(&[("durability", "page-cache"), ("internal.segment.bytes", "100")]);
        test.manager.producer_limits.configure(total, per_partition);
        let accepted = (0..100).filter_map(|id| send(&test.log, client("a", 0), id, 0));
        assert_eq!(accepted.count(), 35);
        assert_eq!(test.files(".log").len(), 35);
    }
}

#[test]
fn a_batch_does_not_overtake_the_refused_one_before_it() {
    let test = limited_log(LIMITS[0]);
    add_producers(&test.log, 0..40);
    assert_eq!(send(&test.log, client("a", 99), 99, 0), None);

    test.manager.producer_limits.configure(NO_LIMIT, NO_LIMIT);
    assert_eq!(send(&test.log, client("a", 99), 99, 1), None);
    assert_eq!(send(&test.log, client("a", 99), 99, 0), Some(Offset(40)));
    assert_eq!(send(&test.log, client("a", 99), 99, 1), Some(Offset(41)));
}

#[test]
fn a_restart_keeps_idle_producers_idle_and_gives_the_others_their_full_time() {
    let mut test = limited_log(LIMITS[0]);
    add_producers(&test.log, 0..10);
    test.manager.producer_limits.advance_clock(60_000);
    add_producers(&test.log, 10..20);
    test.manager.producer_limits.advance_clock(MIN_IDLE_MS - 60_000);
    test.checkpoint();

    test.reopen();
    test.manager.producer_limits.configure(40, NO_LIMIT);
    test.manager.producer_limits.advance_clock(MIN_IDLE_MS - 60_000);
    add_producers(&test.log, 20..100);
    assert_eq!(known_ids(&test.log), Vec::from_iter(10..50));
}

#[test]
fn a_jump_of_the_wall_clock_expires_no_producer_that_was_just_seen() {
    const EXPIRATION_MS: i64 = 86_400_000;
    let test = limited_log(LIMITS[0]);
    // By the wall clock, this producer writes in 1970.
    add_producers(&test.log, 0..1);
    test.log.expire_producers(now_ms() - EXPIRATION_MS);
    assert!(test.log.producer(ProducerId(0)).is_some());

    test.manager.producer_limits.advance_clock(MIN_IDLE_MS);
    test.log.expire_producers(now_ms() - EXPIRATION_MS);
    assert!(test.log.producer(ProducerId(0)).is_none());
}

#[test]
fn batches_that_cannot_be_refused_stay_within_twice_the_limit() {
    for limits in LIMITS {
        let test = limited_log(limits);
        for id in 0..500 {
            let batch = from_producer(small_batch(), id, 0);
            test.log.append_with_priority(WritePriority::Coordinator, &batch, 0, Blocking::Allowed).unwrap();
        }
        let ids = known_ids(&test.log);
        assert!(ids.len() <= 80, "{ids:?}");
        assert!(ids.ends_with(&Vec::from_iter(460..500)), "{ids:?}");
    }
}

#[test]
fn the_producers_of_a_deleted_log_free_their_room() {
    let test = limited_log(LIMITS[0]);
    let deleted_log = second_log(&test);
    add_producers(&deleted_log, 0..40);
    deleted_log.close_for_deletion();
    assert_eq!(add_producers(&test.log, 40..80), 40);
}
