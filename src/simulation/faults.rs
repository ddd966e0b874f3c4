//! What becomes of EIO from each kind of operation, and of a crash while a mirror cuts a partition back.

use std::path::Path;
use std::sync::Arc;

use fastrand::Rng;
use rustix::io::Errno;

use super::client::Client;
use super::{RUNTIME, workload};
use crate::disk::recorder::{DiskOperation, History, Recorder};
use crate::log::Ticket;
use crate::protocol::{ErrorCode, Offset};
use crate::record::{BatchBuilder, now_ms};

/// A broker with one topic, which holds the value 1.
struct Rig(Client);

impl Rig {
    fn new() -> Self {
        let rig = Self::start(&Recorder::resume(History::default(), None)).unwrap();
        RUNTIME.block_on(workload::create(&rig.0, "t", 1, ("retention.ms", "-1"), &mut Rng::with_seed(0)));
        rig.append(1);
        rig
    }

    fn start(recorder: &Arc<Recorder>) -> Result<Self, Box<dyn std::error::Error>> {
        Client::start(recorder, Default::default()).map(Self)
    }

    fn after_power_cut(&self) -> Arc<Recorder> {
        Recorder::resume(self.0.recorder.history().cut_power(&mut Rng::with_seed(0)).into(), None)
    }

    fn send(&self, value: u64) -> Result<(Ticket, Offset), ErrorCode> {
        let (topic, mut batch) = (self.0.broker.topics.named("t").unwrap(), BatchBuilder::new(now_ms()));
        batch.push(None, Some(value.to_string().as_bytes()));
        RUNTIME.block_on(self.0.produce(13, None, (&topic, 0), batch.finish().to_vec().into()))
    }

    fn append(&self, value: u64) {
        let (ticket, _) = self.send(value).unwrap();
        RUNTIME.block_on(self.0.broker.log_manager.wait_durable(ticket));
    }

    fn values(&self) -> Result<Vec<u64>, ErrorCode> {
        let seen = RUNTIME.block_on(self.0.consume(&self.0.broker.topics.named("t").unwrap(), 0, false))?;
        Ok(seen.records.into_iter().filter_map(|(_, content)| content.value).collect())
    }

    fn heal(&self) {
        self.0.recorder.inject(|_, _| None);
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.0.broker.log_manager.stop();
    }
}

fn fail(recorder: &Recorder, operations: &'static [DiskOperation], in_path: &'static str) {
    recorder.inject(move |operation, path: &Path| {
        (operations.contains(&operation) && path.to_string_lossy().contains(in_path)).then_some(Errno::IO)
    });
}

#[test]
fn a_failed_read_fails_its_fetch_and_sets_nothing_aside() {
    let rig = Rig::new();
    fail(&rig.0.recorder, &[DiskOperation::Read], "/t-0/");
    assert_eq!(rig.values(), Err(ErrorCode::KAFKA_STORAGE_ERROR));
    rig.append(2);
    rig.heal();
    assert_eq!(rig.values(), Ok(vec![1, 2]));
}

#[test]
fn a_failed_read_in_recovery_stops_the_start_and_cuts_nothing() {
    let recorder = Rig::new().after_power_cut();
    fail(&recorder, &[DiskOperation::Read], "/t-0/");
    let error = Rig::start(&recorder).err().unwrap().to_string();
    assert!(error.contains("cannot read") && error.contains("t-0/00000000000000000000.log"), "{error}");
    recorder.inject(|_, _| None);
    assert_eq!(Rig::start(&recorder).unwrap().values(), Ok(vec![1]));
}

#[test]
fn a_failed_write_is_refused_and_undone_and_the_next_takes_its_offset() {
    let rig = Rig::new();
    let size = || rig.0.recorder.history().tree().files().map(|(_, bytes)| bytes.len()).sum::<usize>();
    let before = size();
    fail(&rig.0.recorder, &[DiskOperation::Write], "/t-0/");
    assert_eq!((rig.send(2), size()), (Err(ErrorCode::KAFKA_STORAGE_ERROR), before));
    rig.heal();
    assert_eq!(rig.send(3).unwrap().1, Offset(1));
}

#[test]
fn a_failed_write_that_cannot_be_undone_stops_the_broker() {
    let rig = Rig::new();
    fail(&rig.0.recorder, &[DiskOperation::Write, DiskOperation::Truncate], "/t-0/");
    assert_eq!(rig.send(2), Err(ErrorCode::KAFKA_STORAGE_ERROR));
    assert!(rig.0.broker.log_manager.disk().failure().unwrap().contains("cannot truncate"));
    assert_eq!(Rig::start(&rig.after_power_cut()).unwrap().values(), Ok(vec![1]));
}

#[test]
fn a_failed_write_to_the_redo_log_has_the_segment_synced_instead() {
    let rig = Rig::new();
    fail(&rig.0.recorder, &[DiskOperation::Write], "/redo");
    rig.append(2);
    assert_eq!(Rig::start(&rig.after_power_cut()).unwrap().values(), Ok(vec![1, 2]));
}

#[test]
fn a_failed_sync_is_never_acknowledged_or_retried_and_stops_the_broker() {
    let (rig, mut first) = (Rig::new(), true);
    rig.0.recorder.inject(move |operation, _| {
        (operation == DiskOperation::Sync && std::mem::take(&mut first)).then_some(Errno::IO)
    });
    let ((ticket, _), store) = (rig.send(2).unwrap(), &rig.0.broker.log_manager);
    RUNTIME.block_on(store.disk().failed());
    assert!(rig.0.broker.close().is_err() && !store.is_durable(ticket));
    assert_eq!(rig.values(), Ok(vec![1]));
    assert_eq!(Rig::start(&rig.after_power_cut()).unwrap().values().unwrap()[0], 1);
}

#[test]
fn a_cut_is_made_wholly_or_not_at_all_and_what_it_took_never_comes_back() {
    let (rig, mut random) = (Rig::new(), Rng::with_seed(1));
    (2..=30).for_each(|value| rig.append(value));
    let (broker, recorder) = (&rig.0.broker, &rig.0.recorder);
    let (topic, began) = (broker.topics.named("t").unwrap(), recorder.now());
    RUNTIME.block_on(broker.truncate_to(&topic, 0, Offset(11))).unwrap();
    let cut = recorder.now();
    rig.append(99);
    let (all, kept) = (Vec::from_iter(1..=30), Vec::from_iter(1..=11));
    let (history, continued) = (recorder.history(), [&kept[..], &[99]].concat());
    assert_eq!(rig.values().as_ref(), Ok(&continued));
    for (moment, cuts_power) in (began..=history.now()).flat_map(|moment| [(moment, false), (moment, true)]) {
        let left = history.until(moment);
        let left = if cuts_power { left.cut_power(&mut random).into() } else { left };
        let found = Rig::start(&Recorder::resume(left, None)).unwrap();
        let (values, end) = (found.values().unwrap(), found.send(100).unwrap().1);
        let may_be = [(&all, moment < cut), (&kept, moment < history.now()), (&continued, moment > cut)];
        assert!(
            may_be.contains(&(&values, true)) && end.0 == values.len() as i64,
            "at {moment}: {values:?} up to {end}"
        );
    }
}
