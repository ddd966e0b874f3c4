//! A window against a model that keeps each offset by itself.

use fastrand::Rng;

use super::*;
use crate::settings::{Settings, Sources};

const END: i64 = 600;

#[derive(Clone, Default)]
struct Fate {
    holder: Option<(usize, i64)>,
    deliveries: i16,
    is_done: bool,
}

impl Fate {
    fn release(&mut self, settings: &ShareSettings) {
        (self.holder, self.is_done) = (None, self.deliveries >= settings.delivery_limit);
    }
}

fn settings() -> ShareSettings {
    ShareSettings { max_in_flight: 60, ..Settings::load(&Sources::default()).unwrap().groups.share }
}

/// Batches have ten offsets, and every seventh has nothing to deliver.
fn take(
    window: &mut InFlightRecords,
    appetite: AcquireLimits,
    member: usize,
    now_ms: i64,
    settings: &ShareSettings,
) -> Vec<AcquiredRecords> {
    let Some(plan) = window.plan(appetite, settings) else { return Vec::new() };
    let numbers = plan.offsets().start.0 / 10..(plan.offsets().end.0.min(END) + 9) / 10;
    let batches = Vec::from_iter(numbers.map(|number| Offset(number * 10)..Offset(number * 10 + 10)));
    let void = Vec::from_iter(batches.iter().filter(|batch| batch.start.0 % 70 == 30).cloned());
    window.acquire(plan, (&batches, &void), &member.to_string().into(), now_ms + i64::from(settings.lock_ms))
}

#[test]
fn each_record_has_one_holder_at_a_time_until_it_is_done_and_none_is_lost() {
    let settings = settings();
    for seed in 0..40 {
        let (mut random, mut window, mut now_ms) = (Rng::with_seed(seed), InFlightRecords::at(Offset(0)), 0);
        let mut fates = Vec::from_iter((0..END).map(|at| Fate { is_done: at % 70 / 10 == 3, ..Fate::default() }));
        while window.start() < Offset(END) {
            now_ms += random.i64(1..3000);
            assert!(now_ms < 1_000_000_000, "seed {seed} is stuck: {window:?}");
            window.expire(now_ms, &settings);
            fates
                .iter_mut()
                .filter(|it| it.holder.is_some_and(|(_, until)| until <= now_ms))
                .for_each(|it| it.release(&settings));
            let member = random.usize(..3);
            let appetite =
                AcquireLimits { max_records: random.i64(1..40), is_exact: random.bool(), lot_size: random.i64(1..30) };
            let grants = take(&mut window, appetite, member, now_ms, &settings);
            let granted =
                grants.iter().flat_map(|it| (it.offsets.start.0..it.offsets.end.0).map(|at| (at, it.deliveries)));
            assert!(!appetite.is_exact || granted.clone().count() as i64 <= appetite.max_records, "seed {seed}");
            for (at, deliveries) in granted {
                let fate = &mut fates[at as usize];
                assert!(
                    !fate.is_done && fate.holder.is_none() && deliveries == fate.deliveries + 1,
                    "seed {seed} at {at}"
                );
                (fate.holder, fate.deliveries) = (Some((member, now_ms + i64::from(settings.lock_ms))), deliveries);
            }
            for at in (window.start().0..window.end.0).filter(|_| random.u8(..3) == 0).collect::<Vec<_>>() {
                let verdict =
                    [AcknowledgeType::Done, AcknowledgeType::Done, AcknowledgeType::Release, AcknowledgeType::Renew]
                        [(at as usize + seed as usize + now_ms as usize) % 4];
                let (fate, mut changed) = (&mut fates[at as usize], window.clone());
                let outcome = changed.acknowledge(
                    &member.to_string(),
                    &[(Offset(at)..Offset(at + 1), verdict)],
                    now_ms,
                    &settings,
                );
                let is_held = fate.holder.is_some_and(|(holder, _)| holder == member);
                assert_eq!(outcome.is_ok(), is_held || Offset(at) < window.start(), "seed {seed} at {at}");
                match verdict {
                    _ if !is_held => continue,
                    AcknowledgeType::Done => (fate.holder, fate.is_done) = (None, true),
                    AcknowledgeType::Release => fate.release(&settings),
                    AcknowledgeType::Renew => fate.holder = Some((member, now_ms + i64::from(settings.lock_ms))),
                }
                window = changed;
            }
            if random.u8(..20) == 0 {
                let entry = window.to_record(&SharePartitionKey::default(), 0);
                window = InFlightRecords::from_record(&entry.key, entry.value.as_deref()).unwrap().1.unwrap();
                fates.iter_mut().for_each(|fate| fate.deliveries -= i16::from(fate.holder.take().is_some()));
            }
            assert!(fates[..window.start().0 as usize].iter().all(|fate| fate.is_done), "seed {seed}");
            assert!(window.end - window.start() <= settings.max_in_flight + 20, "seed {seed}");
        }
    }
}

#[test]
fn records_that_keep_coming_back_go_out_in_smaller_lots_and_at_last_alone() {
    let (settings, mut window) = (settings(), InFlightRecords::at(Offset(0)));
    let sizes = [(); 6].map(|()| {
        let grants =
            take(&mut window, AcquireLimits { max_records: 10, is_exact: false, lot_size: 10 }, 0, 0, &settings);
        window.release_all("0", &settings);
        (grants[0].offsets.start.0, grants[0].offsets.end.0, grants[0].deliveries)
    });
    assert_eq!(sizes, [(0, 10, 1), (0, 10, 2), (0, 10, 3), (0, 5, 4), (0, 1, 5), (1, 2, 5)]);
}

#[test]
fn it_follows_the_start_and_the_end_of_its_log() {
    let (settings, mut window) = (settings(), InFlightRecords::at(Offset(0)));
    take(&mut window, AcquireLimits { max_records: 30, is_exact: true, lot_size: 30 }, 0, 0, &settings);
    window.acknowledge("0", &[(Offset(20)..Offset(30), AcknowledgeType::Done)], 0, &settings).unwrap();
    window.fit(Offset(5)..Offset(25));
    assert_eq!((window.start(), window.lag(Offset(40))), (Offset(5), 30));
    window.fit(Offset(21)..Offset(40));
    assert_eq!(window, InFlightRecords::at(Offset(25)));
}

#[test]
fn a_huge_batch_is_handed_out_in_parts() {
    let (settings, mut window) = (settings(), InFlightRecords::at(Offset(0)));
    let (appetite, batch) = (AcquireLimits { max_records: 1, is_exact: false, lot_size: 1 }, Offset(0)..Offset(25_000));
    for part in [0..10_001, 10_001..20_002, 20_002..25_000].map(|it| Offset(it.start)..Offset(it.end)) {
        let plan = window.plan(appetite, &settings).unwrap();
        let grants = window.acquire(plan, (std::slice::from_ref(&batch), &[]), &"0".to_string().into(), 1);
        assert_eq!(grants, [AcquiredRecords { offsets: part.clone(), deliveries: 1 }]);
        window.acknowledge("0", &[(part, AcknowledgeType::Done)], 0, &settings).unwrap();
    }
}
