//! Gathers what goes wrong with single partitions, and tells the log of changes and of the lag.

use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::broker::{Broker, MirrorState};
use crate::protocol::Uuid;

/// A topic's id and a partition's index, which is -1 for the topic as a whole.
pub(super) type Place = (Uuid, i32);

/// Whatever is still wrong is noted again within this time.
const TROUBLE_LASTS: Duration = Duration::from_secs(15);
const LAG_INTERVAL: Duration = Duration::from_secs(10);
const MAX_REMARKS: usize = 1000;

#[derive(Default)]
pub(super) struct Report {
    troubles: Mutex<BTreeMap<Place, (MirrorState, Instant)>>,
    remarks: Mutex<HashSet<String>>,
    /// When the lag was last logged, and what it was.
    logged_lag: Mutex<Option<(Instant, i64)>>,
}

impl Report {
    pub fn note(&self, place: Place, trouble: MirrorState) {
        self.troubles.lock().insert(place, (trouble, Instant::now()));
    }

    pub fn clear(&self, place: Place) {
        self.troubles.lock().remove(&place);
    }

    pub fn once(&self, remark: String) {
        let mut remarks = self.remarks.lock();
        if remarks.len() < MAX_REMARKS && remarks.insert(remark.clone()) {
            tracing::warn!("mirror: {remark}");
        }
    }

    /// With how the source as a whole is followed. The worst counts.
    pub fn publish(&self, broker: &Broker, whole: MirrorState) {
        let rank = |state: &MirrorState| {
            u8::from(*state == MirrorState::Running) + u8::from(!matches!(state, MirrorState::Stopped(_)))
        };
        let state = {
            let mut troubles = self.troubles.lock();
            troubles.retain(|_, (_, since)| since.elapsed() < TROUBLE_LASTS);
            [&whole]
                .into_iter()
                .chain(troubles.values().map(|(trouble, _)| trouble))
                .min_by_key(|it| rank(it))
                .unwrap_or(&whole)
                .clone()
        };
        if std::mem::replace(&mut *broker.mirror.state.lock(), state.clone()) != state {
            match &state {
                MirrorState::Stopped(why) => tracing::error!("mirror: stopped, since {why}"),
                MirrorState::Retrying(why) => tracing::warn!("mirror: {why}; trying again"),
                MirrorState::Running | MirrorState::Starting => tracing::info!("mirror: following the source"),
            }
        }
        let mut logged = self.logged_lag.lock();
        if state == MirrorState::Running && !broker.mirror.source_offsets.is_empty() {
            let lag = broker.mirror_lag();
            let is_due = |(at, last): (Instant, i64)| at.elapsed() >= LAG_INTERVAL && (lag, last) != (0, 0);
            if logged.is_none_or(is_due) {
                tracing::info!("mirror: the lag is {lag} offsets");
                *logged = Some((Instant::now(), lag));
            }
        }
    }
}
