//! Tests of the in-flight records, chiefly against a model that keeps each offset by itself.

use std::ops::Range;
use std::sync::LazyLock;

use fastrand::Rng;

use super::partition::InFlightRecords;
use super::*;
use crate::protocol::Offset;
use crate::settings::{Settings, ShareSettings, Sources};

const LOG_END: i64 = 600;
const BATCH_SIZE: i64 = 10;

fn settings() -> ShareSettings {
    static DEFAULTS: LazyLock<ShareSettings> =
        LazyLock::new(|| Settings::load(&Sources::default()).unwrap().groups.share);
    ShareSettings { max_in_flight: 60, ..*DEFAULTS }
}

fn offsets(range: Range<i64>) -> Range<Offset> {
    Offset(range.start)..Offset(range.end)
}

/// Every seventh batch of the imagined log has nothing to deliver.
fn is_undeliverable(offset: i64) -> bool {
    offset / BATCH_SIZE % 7 == 3
}

/// Acquires records from the imagined log.
fn fetch(in_flight: &mut InFlightRecords, limits: AcquireLimits, member: usize, now_ms: i64) -> Vec<AcquiredRecords> {
    let settings = settings();
    let Some(plan) = in_flight.plan_acquire(limits, &settings) else { return Vec::new() };

    let first_base = plan.offsets().start.0 / BATCH_SIZE * BATCH_SIZE;
    let bases = (first_base..plan.offsets().end.0.min(LOG_END)).step_by(BATCH_SIZE as usize);
    let batches: Vec<_> = bases.map(|base| offsets(base..base + BATCH_SIZE)).collect();
    let undeliverable: Vec<_> = batches.iter().filter(|batch| is_undeliverable(batch.start.0)).cloned().collect();

    let expires_ms = now_ms + i64::from(settings.record_lock_duration_ms);
    in_flight.acquire(plan, &batches, &undeliverable, &member.to_string().into(), expires_ms)
}

/// Archives records that member 0 has acquired.
fn archive(in_flight: &mut InFlightRecords, offsets: Range<Offset>) {
    let acknowledgement = Acknowledgement { offsets, acknowledge_type: AcknowledgeType::Archive };
    in_flight.acknowledge("0", &[acknowledgement], 0, &settings()).unwrap();
}

#[derive(Clone, Copy)]
struct ModelLock {
    member: usize,
    expires_ms: i64,
}

#[derive(Default)]
struct ModelRecord {
    lock: Option<ModelLock>,
    delivery_count: i16,
    is_archived: bool,
}

impl ModelRecord {
    fn release(&mut self, settings: &ShareSettings) {
        self.lock = None;
        self.is_archived = self.delivery_count >= settings.delivery_count_limit;
    }
}

/// The real state and the model, side by side.
struct ModelRun {
    seed: u64,
    random: Rng,
    settings: ShareSettings,
    now_ms: i64,
    in_flight: InFlightRecords,
    records: Vec<ModelRecord>,
}

impl ModelRun {
    fn new(seed: u64) -> Self {
        let record = |offset| ModelRecord { is_archived: is_undeliverable(offset), ..ModelRecord::default() };
        Self {
            seed,
            random: Rng::with_seed(seed),
            settings: settings(),
            now_ms: 0,
            in_flight: InFlightRecords::starting_at(Offset(0)),
            records: (0..LOG_END).map(record).collect(),
        }
    }

    fn new_lock(&self, member: usize) -> ModelLock {
        ModelLock { member, expires_ms: self.now_ms + i64::from(self.settings.record_lock_duration_ms) }
    }

    fn pass_time(&mut self) {
        self.now_ms += self.random.i64(1..3000);
        assert!(self.now_ms < 1_000_000_000, "seed {} is stuck: {:?}", self.seed, self.in_flight);

        self.in_flight.expire_locks(self.now_ms, &self.settings);
        for record in &mut self.records {
            if record.lock.is_some_and(|lock| lock.expires_ms <= self.now_ms) {
                record.release(&self.settings);
            }
        }
    }

    fn acquire(&mut self, member: usize) {
        let seed = self.seed;
        let limits = AcquireLimits {
            max_records: self.random.i64(1..40),
            is_strict: self.random.bool(),
            batch_size: self.random.i64(1..30),
        };
        let acquired = fetch(&mut self.in_flight, limits, member, self.now_ms);
        if limits.is_strict {
            assert!(acquired.iter().map(AcquiredRecords::count).sum::<i64>() <= limits.max_records, "seed {seed}");
        }

        let lock = self.new_lock(member);
        for AcquiredRecords { offsets, delivery_count } in acquired {
            for offset in offsets.start.0..offsets.end.0 {
                let record = &mut self.records[offset as usize];
                assert!(!record.is_archived && record.lock.is_none(), "seed {seed} at {offset}");
                assert_eq!(delivery_count, record.delivery_count + 1, "seed {seed} at {offset}");
                record.lock = Some(lock);
                record.delivery_count = delivery_count;
            }
        }
    }

    /// Has the member acknowledge a third of the offsets in flight, whether it holds them or not.
    fn acknowledge_some(&mut self, member: usize) {
        use AcknowledgeType::{Archive, Release, Renew};
        for offset in self.in_flight.start_offset().0..self.in_flight.end_offset.0 {
            if self.random.u8(..3) == 0 {
                let acknowledge_type = [Archive, Archive, Release, Renew][self.random.usize(..4)];
                self.acknowledge(member, offset, acknowledge_type);
            }
        }
    }

    fn acknowledge(&mut self, member: usize, offset: i64, acknowledge_type: AcknowledgeType) {
        let mut changed = self.in_flight.clone();
        let acknowledgement = Acknowledgement { offsets: offsets(offset..offset + 1), acknowledge_type };
        let result = changed.acknowledge(&member.to_string(), &[acknowledgement], self.now_ms, &self.settings);

        let renewed_lock = self.new_lock(member);
        let record = &mut self.records[offset as usize];
        let is_held = record.lock.is_some_and(|lock| lock.member == member);
        let is_ignored = Offset(offset) < self.in_flight.start_offset();
        assert_eq!(result.is_ok(), is_held || is_ignored, "seed {} at {offset}", self.seed);
        if !is_held {
            return;
        }

        self.in_flight = changed;
        match acknowledge_type {
            AcknowledgeType::Archive => {
                record.lock = None;
                record.is_archived = true;
            }
            AcknowledgeType::Release => record.release(&self.settings),
            AcknowledgeType::Renew => record.lock = Some(renewed_lock),
        }
    }

    /// A restart drops all locks, and does not count the deliveries that were under way.
    fn restart(&mut self) {
        let stored = self.in_flight.to_record(&SharePartitionKey::default(), 0);
        let (_, reloaded) = InFlightRecords::from_record(&stored.key, stored.value.as_deref()).unwrap();
        self.in_flight = reloaded.unwrap();

        for record in &mut self.records {
            if record.lock.take().is_some() {
                record.delivery_count -= 1;
            }
        }
    }

    fn check_offsets(&self) {
        let start_offset = self.in_flight.start_offset();
        let before_start = &self.records[..start_offset.0 as usize];
        assert!(before_start.iter().all(|record| record.is_archived), "seed {}", self.seed);

        let in_flight_count = self.in_flight.end_offset - start_offset;
        assert!(in_flight_count <= self.settings.max_in_flight + 2 * BATCH_SIZE, "seed {}", self.seed);
    }
}

#[test]
fn each_record_has_one_holder_at_a_time_until_it_is_archived_and_none_is_lost() {
    for seed in 0..40 {
        let mut run = ModelRun::new(seed);
        while run.in_flight.start_offset() < Offset(LOG_END) {
            run.pass_time();
            let member = run.random.usize(..3);
            run.acquire(member);
            run.acknowledge_some(member);
            if run.random.u8(..20) == 0 {
                run.restart();
            }
            run.check_offsets();
        }
    }
}

#[test]
fn records_that_keep_coming_back_go_out_in_smaller_batches_and_at_last_alone() {
    let mut in_flight = InFlightRecords::starting_at(Offset(0));
    let limits = AcquireLimits { max_records: 10, is_strict: false, batch_size: 10 };

    for (expected, delivery_count) in [(0..10, 1), (0..10, 2), (0..10, 3), (0..5, 4), (0..1, 5), (1..2, 5)] {
        let acquired = fetch(&mut in_flight, limits, 0, 0);
        assert_eq!(acquired[0], AcquiredRecords { offsets: offsets(expected), delivery_count });
        in_flight.release_all("0", &settings());
    }
}

#[test]
fn the_records_in_flight_follow_the_start_and_the_end_of_their_log() {
    let mut in_flight = InFlightRecords::starting_at(Offset(0));
    fetch(&mut in_flight, AcquireLimits { max_records: 30, is_strict: true, batch_size: 30 }, 0, 0);
    archive(&mut in_flight, offsets(20..30));

    in_flight.clamp_to_log(offsets(5..25));
    assert_eq!(in_flight.start_offset(), Offset(5));
    assert_eq!(in_flight.lag(Offset(40)), 30);

    in_flight.clamp_to_log(offsets(21..40));
    assert_eq!(in_flight, InFlightRecords::starting_at(Offset(25)));
}

#[test]
fn a_huge_batch_is_handed_out_in_parts() {
    let mut in_flight = InFlightRecords::starting_at(Offset(0));
    let limits = AcquireLimits { max_records: 1, is_strict: false, batch_size: 1 };
    let read_batches = [offsets(0..25_000)];

    for part in [0..10_001, 10_001..20_002, 20_002..25_000].map(offsets) {
        let plan = in_flight.plan_acquire(limits, &settings()).unwrap();
        let acquired = in_flight.acquire(plan, &read_batches, &[], &"0".to_string().into(), 1);
        assert_eq!(acquired, [AcquiredRecords { offsets: part.clone(), delivery_count: 1 }]);
        archive(&mut in_flight, part);
    }
}
