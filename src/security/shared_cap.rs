//! Keeps one client from using up a cap, by counting how much of it each connection and each host holds.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Subject;
use crate::metrics::Cap;

/// All connections of one user from one host may together hold as much as this many times a connection's share. A new
/// connection therefore finds room beside one that took all it could, and reconnecting does not get the rest.
const CONNECTION_SHARES_PER_HOST: usize = 4;

/// The client that sent a request.
#[derive(Clone, PartialEq, Eq)]
pub struct Requester {
    /// The number of the client's connection.
    pub connection: u64,
    pub subject: Subject,
}

/// A cap, and how much of it each client holds.
pub struct SharedCap {
    pub cap: Arc<Cap>,
    by_connection: BTreeMap<u64, usize>,
    by_host: BTreeMap<Subject, usize>,
}

impl SharedCap {
    pub fn new(cap: Arc<Cap>) -> Self {
        Self { cap, by_connection: BTreeMap::new(), by_host: BTreeMap::new() }
    }

    pub fn add(&mut self, owner: Option<&Requester>, amount: usize) {
        self.cap.add(amount);
        if let Some(owner) = owner {
            *self.by_connection.entry(owner.connection).or_default() += amount;
            *self.by_host.entry(owner.subject.clone()).or_default() += amount;
        }
    }

    pub fn release(&mut self, owner: Option<&Requester>, amount: usize) {
        self.cap.release(amount);
        if let Some(owner) = owner {
            subtract(&mut self.by_connection, &owner.connection, amount);
            subtract(&mut self.by_host, &owner.subject, amount);
        }
    }

    /// Returns whether `amount` more may be used for a client, or with `None` for the broker itself.
    pub fn has_room_for(&self, requester: Option<&Requester>, amount: usize) -> bool {
        let Some(requester) = requester else {
            return self.cap.has_room_for(amount);
        };
        let held_by_connection = self.by_connection.get(&requester.connection).copied().unwrap_or(0);
        let held_by_host = self.by_host.get(&requester.subject).copied().unwrap_or(0);
        let held = held_by_connection.max(held_by_host / CONNECTION_SHARES_PER_HOST);
        // The amount counts as held, or one large request could take all that is left.
        self.cap.has_fair_room_for(amount, held + amount.saturating_sub(1))
    }
}

/// Lowers what one holder has, and forgets a holder that has nothing left.
fn subtract<K: Ord>(amounts: &mut BTreeMap<K, usize>, holder: &K, amount: usize) {
    let Some(held) = amounts.get_mut(holder) else {
        return;
    };
    *held -= amount;
    if *held == 0 {
        amounts.remove(holder);
    }
}
