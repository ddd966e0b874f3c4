//! Makes two to five brokers a replica set: one leads every partition, and the others are standbys with all the data.
//!
//! Consensus is etcd's. It holds the [`Register`], which names the leader and the in-sync nodes, and which changes only
//! by compare-and-swap. Four rules keep every acknowledged write:
//!
//! 1. **Commit.** The leader acknowledges a write only when every node of its *waiting set* has it.
//! 2. **Shrink and grow.** The leader swaps the register before it stops waiting for a node, and starts waiting before it
//!    swaps one in. While the outcome of a swap is unknown, it waits for the node either way.
//! 3. **Promote.** Only an in-sync node may lead. It stops answering the old leader, and then swaps in the next epoch.
//! 4. **Follow.** A node follows only the leader that the register names, and never accepts an older register.
//!
//! The waiting set thus always contains the register's set, so a new leader has every acknowledged write. The old leader
//! can acknowledge no more: it waits for a node that no longer answers, and its swap to drop that node fails. No clock is
//! part of this argument. Timeouts only decide when a node tries.
//!
//! A broker opens as a standby and is promoted at most once. A leader that steps down is closed and opened again, so
//! nothing that it held in memory outlives its epoch.
//!
//! | Module | Job |
//! |---|---|
//! | `register`, `register_client` | say what etcd holds, and keep this node's copy of it current |
//! | `etcd` | speaks to etcd's JSON gateway |
//! | `membership` | stores what this node knows of its set |
//! | `join` | checks, before any data is touched, that the data directory may join |
//! | `node`, `view`, `operations` | answer the rest of the broker, and the operator |
//! | `election`, `other_nodes` | decide what a node that does not lead does next |
//! | `standby`, `leader` | do the work of the two roles |
//! | `forwarding` | carries clients' requests from a standby to the leader |
//! | `messages`, `network` | carry requests between nodes |

mod election;
mod etcd;
mod forwarding;
mod join;
mod leader;
mod membership;
pub mod messages;
mod network;
mod node;
#[cfg(test)]
pub mod omitted_rules;
mod operations;
mod other_nodes;
mod register;
mod register_client;
mod standby;
mod timeouts;
mod view;

use std::pin::Pin;

pub use etcd::Etcd;
pub use join::{JoiningDir, join};
pub use leader::{Session, SessionError};
pub use membership::MembershipFile;
pub use network::{Connection, Network, TcpNetwork, machine_name};
pub use node::{MetadataError, Node, NodeSetup, Outcome, ReplicatedBroker};
pub use operations::{FORCED_EPOCHS, OperationError};
pub use register::{Address, NodeRegistration, Register, RegisterStore, Replica, StoreError, StoredSet, Swap};
pub use timeouts::ReplicationTimeouts;
pub use view::{NodeView, Problem, SetView};

/// The future of a method of a trait object.
pub type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;
