//! What the group, transaction and share coordinators all need: the parts of the broker that they call, a topic for
//! their state, a clock, and a lock for each key.

mod clock;
mod keyed_mutex;
mod state_topic;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

pub use clock::{Alarm, Time};
pub use keyed_mutex::{KeyedGuard, KeyedMutex, Vacancy};
pub use state_topic::StateTopic;

use crate::blocking::BlockingPools;
use crate::log::LogManager;
use crate::metadata::{DynamicConfig, ProducerIds};
use crate::security::Acls;
use crate::topics::Topics;

/// The parts of the broker that a coordinator calls. None of them knows of the coordinators, so the coordinators can
/// be loaded and dropped while these stay open.
#[derive(Clone)]
pub struct Services {
    pub log_manager: Arc<LogManager>,
    pub topics: Arc<Topics>,
    pub pools: Arc<BlockingPools>,
    pub config: Arc<DynamicConfig>,
    /// This is `None` if the broker has no authorizer.
    pub acls: Option<Arc<Acls>>,
    pub producer_ids: Arc<ProducerIds>,
    /// Whether the broker is a mirror. A promotion clears this while the broker runs.
    pub is_mirror: Arc<AtomicBool>,
}
