//! Runs one group through random joins, leaves, crashes, timeouts, lost responses, full disks and restarts, with
//! members of both protocols.

use proptest::prelude::*;

use super::clients::{ClientFault, ConsumerState, SimulatedConsumer, TOPICS, all_partitions};
use super::*;
use crate::groups::partitions::PartitionSet;
use crate::testing::seeded;

/// At most this many clients run at a time, each in a slot of its own.
const SLOTS: usize = 5;

#[derive(Clone, Debug)]
enum GroupEvent {
    /// A client starts. The client that was in the slot crashes.
    StartClient {
        slot: usize,
        prefers_consumer_protocol: bool,
        is_static: bool,
    },
    StepClient {
        slot: usize,
        fault: ClientFault,
    },
    StepAllClients,
    Leave {
        slot: usize,
    },
    Crash {
        slot: usize,
    },
    AdvanceClock {
        ms: i64,
    },
    RestartBroker,
    SetDiskFull {
        is_full: bool,
    },
    /// The topic gets two more partitions, and is created if need be.
    GrowTopic {
        name: &'static str,
    },
    DeleteTopic {
        name: &'static str,
    },
}

fn any_event() -> impl Strategy<Value = GroupEvent> {
    let start_client = (0..SLOTS, any::<bool>(), prop::bool::weighted(0.3)).prop_map(
        |(slot, prefers_consumer_protocol, is_static)| GroupEvent::StartClient {
            slot,
            prefers_consumer_protocol,
            is_static,
        },
    );
    let step_client = (0..SLOTS, prop::bool::weighted(0.1)).prop_map(|(slot, is_faulty)| {
        let fault = if is_faulty { ClientFault::LostResponse } else { ClientFault::None };
        GroupEvent::StepClient { slot, fault }
    });
    let duration_ms = prop_oneof![5 => 0..3000_i64, 1 => 0..60_000_i64];

    prop_oneof![
        5 => start_client,
        30 => step_client,
        25 => Just(GroupEvent::StepAllClients),
        2 => (0..SLOTS).prop_map(|slot| GroupEvent::Leave { slot }),
        1 => (0..SLOTS).prop_map(|slot| GroupEvent::Crash { slot }),
        5 => duration_ms.prop_map(|ms| GroupEvent::AdvanceClock { ms }),
        2 => Just(GroupEvent::RestartBroker),
        2 => prop::bool::weighted(0.3).prop_map(|is_full| GroupEvent::SetDiskFull { is_full }),
        1 => (0..TOPICS.len()).prop_map(|index| GroupEvent::GrowTopic { name: TOPICS[index] }),
        1 => Just(GroupEvent::DeleteTopic { name: TOPICS[1] }),
    ]
}

/// The protocols that the clients of one run may speak.
#[derive(Clone, Copy, Debug)]
enum ProtocolMix {
    ClassicOnly,
    ConsumerOnly,
    Both,
}

const PROTOCOL_MIXES: &[ProtocolMix] = &[ProtocolMix::ClassicOnly, ProtocolMix::ConsumerOnly, ProtocolMix::Both];

struct GroupSimulation {
    fixture: GroupsFixture,
    clients: [Option<SimulatedConsumer>; SLOTS],
    /// Whether classic clients keep their partitions while they join a rebalance.
    is_cooperative: bool,
    protocols: ProtocolMix,
}

impl GroupSimulation {
    /// Applies an event, and checks that no partition has two owners afterwards.
    fn apply(&mut self, event: &GroupEvent) {
        match *event {
            GroupEvent::StartClient { slot, prefers_consumer_protocol, is_static } => {
                let instance_id = is_static.then(|| format!("i{slot}").into());
                self.clients[slot] = Some(self.new_client(instance_id, prefers_consumer_protocol));
            }
            GroupEvent::StepClient { slot, fault } => {
                if let Some(client) = &mut self.clients[slot] {
                    client.step(&mut self.fixture, fault);
                }
            }
            GroupEvent::StepAllClients => {
                for slot in 0..SLOTS {
                    self.apply(&GroupEvent::StepClient { slot, fault: ClientFault::None });
                }
            }
            GroupEvent::Leave { slot } => {
                if let Some(client) = self.clients[slot].take() {
                    client.leave(&mut self.fixture);
                }
            }
            GroupEvent::Crash { slot } => self.clients[slot] = None,
            GroupEvent::AdvanceClock { ms } => self.fixture.advance_clock(ms),
            GroupEvent::RestartBroker => self.fixture.restart(),
            GroupEvent::SetDiskFull { is_full } => self.fixture.broker.is_disk_full.set(is_full),
            GroupEvent::GrowTopic { name } => {
                let partition_count = self.fixture.broker.by_name(name).map_or(0, |topic| topic.partition_count);
                self.fixture.broker.set_topic(name, partition_count + 2);
                self.make_classic_clients_rejoin();
            }
            GroupEvent::DeleteTopic { name } => {
                self.fixture.broker.delete_topic(name);
                self.make_classic_clients_rejoin();
            }
        }
        self.assert_single_owners();
    }

    fn new_client(&mut self, instance_id: Option<Str>, prefers_consumer_protocol: bool) -> SimulatedConsumer {
        let uses_consumer_protocol = match self.protocols {
            ProtocolMix::ClassicOnly => false,
            ProtocolMix::ConsumerOnly => true,
            ProtocolMix::Both => prefers_consumer_protocol,
        };

        let mut client = SimulatedConsumer {
            identity: MemberIdentity { member_id: Str::new(), instance_id, generation: 0 },
            owned: PartitionSet::new(),
            state: ConsumerState::MustJoin,
            is_cooperative: self.is_cooperative,
        };
        if uses_consumer_protocol {
            client.identity.member_id = format!("m{}", self.fixture.groups.random.u32(..)).into();
            client.state = ConsumerState::Heartbeating { assignment: PartitionSet::new(), sends_full_request: true };
        }
        client
    }

    /// Under the classic protocol, the clients notice that topics have changed, and they join again.
    fn make_classic_clients_rejoin(&mut self) {
        for client in self.clients.iter_mut().flatten() {
            if matches!(client.state, ConsumerState::Stable) {
                client.state = ConsumerState::MustJoin;
            }
        }
    }

    fn is_member(&self, client: &SimulatedConsumer) -> bool {
        let Ok(group) = self.fixture.groups.group(&GROUP) else {
            return false;
        };
        match &group.kind {
            GroupKind::Classic(classic) => classic.members().contains_key(&client.identity.member_id),
            GroupKind::Consumer(consumer) => consumer.members().contains_key(&client.identity.member_id),
            GroupKind::Share(_) => false,
        }
    }

    /// Asserts that no two members own the same partition, and returns the partitions that members own. A client that
    /// has been removed from the group does not count, because it can no longer commit.
    fn assert_single_owners(&self) -> PartitionSet {
        let existing = all_partitions(&self.fixture.broker);
        let mut owned = PartitionSet::new();
        for client in self.clients.iter().flatten().filter(|client| self.is_member(client)) {
            for partition in client.owned.intersection(&existing) {
                assert!(owned.insert(*partition), "{partition:?} has two owners");
            }
        }
        owned
    }

    /// Lets every client take two steps a second, without faults.
    fn run_for_seconds(&mut self, seconds: usize) {
        for _ in 0..2 * seconds {
            self.apply(&GroupEvent::StepAllClients);
            self.apply(&GroupEvent::AdvanceClock { ms: 500 });
        }
    }

    fn generations(&self) -> Vec<i32> {
        self.clients.iter().flatten().map(|client| client.identity.generation).collect()
    }
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn no_partition_has_two_owners_and_the_group_becomes_stable(
        events in prop::collection::vec(any_event(), 0..150),
        is_cooperative: bool,
        protocols in prop::sample::select(PROTOCOL_MIXES),
    ) {
        let fixture = GroupsFixture::new(&[]);
        let mut simulation = GroupSimulation { fixture, clients: Default::default(), is_cooperative, protocols };
        for event in &events {
            simulation.apply(event);
        }

        // Once the faults end, every partition gets an owner.
        simulation.apply(&GroupEvent::SetDiskFull { is_full: false });
        simulation.run_for_seconds(60);
        simulation.make_classic_clients_rejoin();
        simulation.run_for_seconds(10);
        let has_clients = simulation.clients.iter().any(Option::is_some);
        let expected = if has_clients { all_partitions(&simulation.fixture.broker) } else { PartitionSet::new() };
        prop_assert_eq!(&simulation.assert_single_owners(), &expected);

        // A restart of the broker is no reason for a stable group to rebalance.
        let generations = simulation.generations();
        simulation.apply(&GroupEvent::RestartBroker);
        simulation.run_for_seconds(50);
        prop_assert_eq!(simulation.generations(), generations);
        prop_assert_eq!(simulation.assert_single_owners(), expected);
    }
}
