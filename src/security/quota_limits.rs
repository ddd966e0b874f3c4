//! Finds the quota that applies to a client, and the token bucket that the client shares with others under that quota.

use std::hash::{BuildHasher, Hash, RandomState};
use std::net::IpAddr;
use std::sync::Arc;

use dashmap::DashMap;

use super::quotas::{
    CONNECTION_CREATION_RATE, CONSUMER_BYTE_RATE, CONTROLLER_MUTATION_RATE, PRODUCER_BYTE_RATE, REQUEST_PERCENTAGE,
};
use super::{CLIENT_ID, IP, QuotaLimit, Quotas, TokenBucket, USER};
use crate::metadata::QuotaEntity;
use crate::protocol::{Str, owned};

/// Once there are this many buckets, those that no connection is using are dropped.
const MAX_BUCKETS: usize = 100_000;

/// What a quota on a user or a client id limits.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum QuotaType {
    ProducedBytes,
    FetchedBytes,
    /// The time spent in handlers. The unit is a hundredth of a second, so that a rate is a percentage.
    RequestTime,
    /// The partitions that are created or deleted.
    ControllerMutations,
}

impl QuotaType {
    /// The variants are in the order of their declaration, so that a variant can be an index.
    const ALL: [Self; 4] = [Self::ProducedBytes, Self::FetchedBytes, Self::RequestTime, Self::ControllerMutations];

    fn quota_key(self) -> &'static str {
        match self {
            Self::ProducedBytes => PRODUCER_BYTE_RATE,
            Self::FetchedBytes => CONSUMER_BYTE_RATE,
            Self::RequestTime => REQUEST_PERCENTAGE,
            Self::ControllerMutations => CONTROLLER_MUTATION_RATE,
        }
    }
}

/// How a quota's entity refers to a client's user, or to its client id.
#[derive(Clone, Copy, PartialEq, Eq)]
enum EntityNameKind {
    /// The entity has the name itself.
    Exact,
    /// The entity has `<default>`, which stands for each name separately.
    Default,
    /// The entity has no such part, so all names share its quota.
    Omitted,
}

impl EntityNameKind {
    const BY_PRECEDENCE: [Self; 3] = [Self::Exact, Self::Default, Self::Omitted];

    /// Adds the part for `name` to `entity`.
    fn add_to_entity(self, entity: &mut QuotaEntity, entity_type: &'static str, name: &Str) {
        let entity_name = match self {
            Self::Exact => Some(name.clone()),
            Self::Default => None,
            Self::Omitted => return,
        };
        entity.insert(Str::from_static(entity_type), entity_name);
    }

    /// Returns `name` if clients with different names get different buckets.
    fn bucket_name(self, name: &Str) -> Option<&Str> {
        match self {
            Self::Exact | Self::Default => Some(name),
            Self::Omitted => None,
        }
    }
}

/// Identifies the clients that share a bucket.
#[derive(Hash)]
enum BucketKey<'a> {
    Client { usage: QuotaType, user: Option<&'a Str>, client_id: Option<&'a Str> },
    Ip(IpAddr),
}

/// The token buckets of all clients.
#[derive(Default)]
pub(super) struct QuotaBuckets {
    hasher: RandomState,
    /// The map holds only the hash of each `BucketKey`, because a client id can be long.
    by_key_hash: DashMap<u64, Arc<TokenBucket>>,
}

impl QuotaBuckets {
    fn get_or_create(&self, key: BucketKey<'_>) -> Arc<TokenBucket> {
        if self.by_key_hash.len() >= MAX_BUCKETS {
            self.by_key_hash.retain(|_, bucket| Arc::strong_count(bucket) > 1);
        }
        self.by_key_hash.entry(self.hasher.hash_one(key)).or_default().clone()
    }
}

/// Caches the limits of one connection until the quotas, the user or the client id change.
#[derive(Default)]
pub struct QuotaCache {
    quotas_version: u64,
    user: Str,
    client_id: Str,
    limits: [Option<QuotaLimit>; QuotaType::ALL.len()],
}

impl QuotaCache {
    /// Returns the limit on `usage` for this user and client id, or `None` if no quota applies.
    pub fn limit(&mut self, quotas: &Quotas, user: &Str, client_id: &Str, usage: QuotaType) -> Option<QuotaLimit> {
        let quotas_version = quotas.version();
        let is_stale = self.quotas_version != quotas_version || self.user != *user || self.client_id != *client_id;
        if is_stale {
            let limits = QuotaType::ALL.map(|usage| quotas.client_limit(user, client_id, usage));
            *self = Self { quotas_version, user: user.clone(), client_id: owned(client_id), limits };
        }
        self.limits[usage as usize].clone()
    }
}

impl Quotas {
    /// Returns the limit from the most specific entity that has a quota on `usage`, in Kafka's order of precedence.
    fn client_limit(&self, user: &Str, client_id: &Str, usage: QuotaType) -> Option<QuotaLimit> {
        let window =
            if usage == QuotaType::ControllerMutations { self.windows.mutations } else { self.windows.clients };
        for user_match in EntityNameKind::BY_PRECEDENCE {
            for client_id_match in EntityNameKind::BY_PRECEDENCE {
                let mut entity = QuotaEntity::new();
                user_match.add_to_entity(&mut entity, USER, user);
                client_id_match.add_to_entity(&mut entity, CLIENT_ID, client_id);
                let Some(rate) = self.rate(&entity, usage.quota_key()) else { continue };

                let bucket = self.buckets.get_or_create(BucketKey::Client {
                    usage,
                    user: user_match.bucket_name(user),
                    client_id: client_id_match.bucket_name(client_id),
                });
                return Some(QuotaLimit::new(bucket, rate, window));
            }
        }
        None
    }

    /// Returns the limit on new connections from `ip`, or `None` if no quota applies.
    pub fn connection_rate_limit(&self, ip: IpAddr) -> Option<QuotaLimit> {
        let rate = self.connection_rate(ip)?;
        let bucket = self.buckets.get_or_create(BucketKey::Ip(ip));
        Some(QuotaLimit::new(bucket, rate, self.windows.clients))
    }

    /// Returns the `connection_creation_rate` of `ip`, or else that of the default IP entity.
    fn connection_rate(&self, ip: IpAddr) -> Option<f64> {
        let rate_of = |name: Option<Str>| {
            let entity = QuotaEntity::from([(Str::from_static(IP), name)]);
            self.rate(&entity, CONNECTION_CREATION_RATE)
        };

        if let Some(rate) = rate_of(Some(ip.to_string().into())) {
            return Some(rate);
        }
        if let IpAddr::V6(ip) = ip {
            // Java writes an IPv6 address in full, without `::`.
            let java_form = ip.segments().map(|segment| format!("{segment:x}")).join(":");
            if let Some(rate) = rate_of(Some(java_form.into())) {
                return Some(rate);
            }
        }
        rate_of(None)
    }
}
