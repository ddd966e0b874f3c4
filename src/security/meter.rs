//! Holds clients to their quotas.
//!
//! Each quota is a bucket that fills at its rate and holds one window's worth. What a client uses comes out of it, and
//! the time that it takes to make up a debt is the client's throttle time.

use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use dashmap::DashMap;
use parking_lot::Mutex;

use super::{CLIENT_ID, IP, Quotas, USER};
use crate::metadata::Entity;
use crate::protocol::{Str, owned};

/// Past this many buckets, those that no connection is using are forgotten.
const MAX_BUCKETS: usize = 100_000;
/// No client is told to wait longer at a time.
const MAX_WAIT: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Usage {
    ProducedBytes,
    FetchedBytes,
    /// In hundredths of a second, so that a rate is a percentage.
    RequestTime,
    /// Partitions that are created or deleted.
    Mutations,
    Connections,
}

const NAMES: [&str; 5] = [
    "producer_byte_rate",
    "consumer_byte_rate",
    "request_percentage",
    "controller_mutation_rate",
    "connection_creation_rate",
];

/// How much has been taken out, and when that was so.
#[derive(Default)]
pub struct Bucket(Mutex<Option<(f64, Instant)>>);

#[derive(Clone)]
pub struct Limit {
    bucket: Arc<Bucket>,
    per_second: f64,
    window: Duration,
}

impl Limit {
    pub fn new(bucket: Arc<Bucket>, per_second: f64, window: Duration) -> Self {
        Self { bucket, per_second, window }
    }

    /// What may be used at once after a pause.
    pub fn burst(&self) -> f64 {
        self.per_second * self.window.as_secs_f64()
    }

    /// Gives how long the client has to wait now.
    pub fn charge(&self, amount: f64, now: Instant) -> Duration {
        let mut bucket = self.bucket.0.lock();
        let (taken, since) = bucket.unwrap_or((0.0, now));
        let taken = (taken - (now - since).as_secs_f64() * self.per_second).max(0.0) + amount;
        *bucket = Some((taken, now.max(since)));
        let wait = Duration::try_from_secs_f64(((taken - self.burst()) / self.per_second).max(0.0));
        wait.map_or(MAX_WAIT, |wait| wait.min(MAX_WAIT))
    }
}

/// By a hash of whom each is for, since a client id can be long.
#[derive(Default)]
pub(super) struct Buckets {
    hasher: RandomState,
    all: DashMap<u64, Arc<Bucket>>,
}

impl Buckets {
    fn get(&self, key: impl std::hash::Hash) -> Arc<Bucket> {
        if self.all.len() >= MAX_BUCKETS {
            self.all.retain(|_, bucket| Arc::strong_count(bucket) > 1);
        }
        self.all.entry(self.hasher.hash_one(key)).or_default().clone()
    }
}

/// A connection's limits, which are looked up again only when the quotas, its user or its client id change.
#[derive(Default)]
pub struct Meter {
    version: u64,
    user: Str,
    client_id: Str,
    limits: [Option<Limit>; 4],
}

impl Meter {
    pub fn limit(&mut self, quotas: &Quotas, user: &Str, client_id: &Str, usage: Usage) -> Option<Limit> {
        let version = quotas.version();
        if self.version != version || self.user != *user || self.client_id != *client_id {
            let all = [Usage::ProducedBytes, Usage::FetchedBytes, Usage::RequestTime, Usage::Mutations];
            let limits = all.map(|usage| quotas.limit_of(user, client_id, usage));
            *self = Self { version, user: user.clone(), client_id: owned(client_id), limits };
        }
        self.limits.get(usage as usize)?.clone()
    }
}

impl Quotas {
    /// The most particular entity counts, in Kafka's order. All that have the names which it tells apart share its bucket.
    fn limit_of(&self, user: &Str, client_id: &Str, usage: Usage) -> Option<Limit> {
        let choices = |name: &Str| [Some(Some(name.clone())), Some(None), None];
        let mut entities =
            choices(user).into_iter().flat_map(|of_user| choices(client_id).map(|it| (of_user.clone(), it)));
        entities.find_map(|(of_user, of_client)| {
            let key = (usage, of_user.as_ref().map(|_| user), of_client.as_ref().map(|_| client_id));
            let parts = [(USER, of_user), (CLIENT_ID, of_client)].into_iter();
            let entity = parts.filter_map(|(kind, name)| Some((kind.into(), name?))).collect();
            let (rate, windows) = (self.rate(&entity, NAMES[usage as usize])?, &self.windows);
            let window = if usage == Usage::Mutations { windows.mutations } else { windows.clients };
            Some(Limit::new(self.buckets.get(key), rate, window))
        })
    }

    pub fn limit_of_address(&self, address: IpAddr) -> Option<Limit> {
        let rate = |name| self.rate(&Entity::from([(IP.into(), name)]), NAMES[Usage::Connections as usize]);
        // Java writes an IPv6 address out in full.
        let long = match address {
            IpAddr::V4(_) => None,
            IpAddr::V6(address) => Some(address.segments().map(|part| format!("{part:x}")).join(":").into()),
        };
        let rate = rate(Some(address.to_string().into())).or_else(|| rate(Some(long?))).or_else(|| rate(None))?;
        Some(Limit::new(self.buckets.get(address), rate, self.windows.clients))
    }
}

#[test]
fn a_client_gets_one_windows_worth_at_once_and_then_its_rate() {
    let (limit, start) = (Limit::new(Arc::default(), 100.0, Duration::from_secs(10)), Instant::now());
    let wait = |amount, second| limit.charge(amount, start + Duration::from_secs(second)).as_secs();
    assert_eq!([wait(1000.0, 0), wait(300.0, 0), wait(0.0, 2), wait(1100.0, 100)], [0, 3, 1, 1]);
}
