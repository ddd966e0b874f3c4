//! Shares out the last part of a limit on producers, so that no client can use it up for the others.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, Ipv4Addr};

/// One user at one address may take this many times as much as it leaves free, over all of its connections.
const MAX_TAKEN_PER_FREE: usize = 9;

/// The client that has sent a batch.
#[derive(Clone, Copy)]
pub struct ProducingClient<'a> {
    /// The number of the client's connection.
    pub connection: u64,
    pub address: IpAddr,
    pub principal: &'a str,
}

impl ProducingClient<'_> {
    /// Stands for every caller that names no client. Together they get the share of one connection.
    pub const UNKNOWN: Self = Self { connection: 0, address: IpAddr::V4(Ipv4Addr::UNSPECIFIED), principal: "" };
}

/// How many producers each client has added since a limit became crowded.
#[derive(Default)]
pub struct ClientShares {
    by_connection: HashMap<u64, usize>,
    /// The key is a hash of the principal and the address, so that its size does not depend on the client.
    by_user: HashMap<u64, usize>,
    hasher: RandomState,
}

impl ClientShares {
    /// Returns whether the client may add a producer to a limit that has room for `free` more. One connection gets half
    /// of the room, and all connections of one user at one address get nine tenths.
    pub fn allows(&self, client: ProducingClient<'_>, free: usize) -> bool {
        let taken_by_connection = self.by_connection.get(&client.connection).copied().unwrap_or(0);
        let taken_by_user = self.by_user.get(&self.user_key(client)).copied().unwrap_or(0);
        taken_by_connection < free && taken_by_user <= free.saturating_sub(1).saturating_mul(MAX_TAKEN_PER_FREE)
    }

    /// Counts a producer that the client has added. After `max_connections` connections, all counts start again.
    pub fn add(&mut self, client: ProducingClient<'_>, max_connections: usize) {
        if self.by_connection.len() >= max_connections {
            *self = Self::default();
        }
        *self.by_connection.entry(client.connection).or_default() += 1;
        *self.by_user.entry(self.user_key(client)).or_default() += 1;
    }

    fn user_key(&self, client: ProducingClient<'_>) -> u64 {
        self.hasher.hash_one((client.principal, client.address))
    }
}
