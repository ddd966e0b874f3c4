//! Random joins, leaves, crashes, timeouts, lost answers, full disks and restarts, with members of both protocols.

use proptest::prelude::*;

use super::clients::{Phase, Simulated, TOPICS};
use super::*;
use crate::groups::assign::Partitions;
use crate::protocol::TopicIdPartition;
use crate::testing::seeded;

const SEATS: usize = 5;

#[derive(Clone, Debug)]
enum Event {
    /// Whoever was in the seat crashes.
    Start {
        seat: usize,
        modern: bool,
        is_static: bool,
    },
    Step {
        seat: usize,
        mishap: bool,
    },
    Everybody,
    Leave(usize),
    Crash(usize),
    Pass(i64),
    Restart,
    DiskFull(bool),
    Grow(usize),
    Delete(usize),
}

fn event() -> impl Strategy<Value = Event> {
    let seat = || 0..SEATS;
    prop_oneof![
        5 => (seat(), any::<bool>(), prop::bool::weighted(0.3)).prop_map(|(seat, modern, is_static)| Event::Start { seat, modern, is_static }),
        30 => (seat(), prop::bool::weighted(0.1)).prop_map(|(seat, mishap)| Event::Step { seat, mishap }),
        25 => Just(Event::Everybody),
        2 => seat().prop_map(Event::Leave),
        1 => seat().prop_map(Event::Crash),
        5 => prop_oneof![5 => 0..3000_i64, 1 => 0..60_000_i64].prop_map(Event::Pass),
        2 => Just(Event::Restart),
        2 => prop::bool::weighted(0.3).prop_map(Event::DiskFull),
        1 => (0..TOPICS.len()).prop_map(Event::Grow),
        1 => Just(Event::Delete(1)),
    ]
}

pub fn all_partitions(catalog: &dyn Catalog) -> Partitions {
    catalog
        .list()
        .iter()
        .flat_map(|topic| (0..topic.partitions).map(|index| TopicIdPartition::new(topic.id, index)))
        .collect()
}

struct Simulation {
    world: World,
    seats: [Option<Simulated>; SEATS],
    cooperative: bool,
    /// Which protocols take part.
    allowed: [bool; 2],
}

impl Simulation {
    fn play(&mut self, event: &Event) {
        let world = &mut self.world;
        match *event {
            Event::Start { seat, modern, is_static } => {
                let modern = if self.allowed[usize::from(modern)] { modern } else { !modern };
                let member_id = if modern { format!("m{}", world.groups.random.u32(..)).into() } else { Str::new() };
                let who = MemberIdentity {
                    member_id,
                    instance_id: is_static.then(|| format!("i{seat}").into()),
                    generation: 0,
                };
                let phase =
                    if modern { Phase::Beating { told: Partitions::new(), full: true } } else { Phase::MustJoin };
                self.seats[seat] =
                    Some(Simulated { who, owned: Partitions::new(), phase, cooperative: self.cooperative });
            }
            Event::Step { seat, mishap } => self.seats[seat].iter_mut().for_each(|client| client.step(world, mishap)),
            Event::Everybody => (0..SEATS).for_each(|seat| self.play(&Event::Step { seat, mishap: false })),
            Event::Leave(seat) => self.seats[seat].take().into_iter().for_each(|client| client.leave(world)),
            Event::Crash(seat) => self.seats[seat] = None,
            Event::Pass(ms) => world.pass(ms),
            Event::Restart => world.restart(),
            Event::DiskFull(full) => world.outside.disk_full.set(full),
            Event::Grow(topic) => {
                let partitions = world.outside.by_name(TOPICS[topic]).map_or(0, |topic| topic.partitions);
                world.set_topic(TOPICS[topic], partitions + 2);
                self.rejoin_for_topics();
            }
            Event::Delete(topic) => {
                world.set_topic(TOPICS[topic], 0);
                self.rejoin_for_topics();
            }
        }
        self.owned();
    }

    /// In a classic group it is the clients who notice.
    fn rejoin_for_topics(&mut self) {
        let classic = self.seats.iter_mut().flatten().filter(|client| matches!(client.phase, Phase::Stable));
        classic.for_each(|client| client.phase = Phase::MustJoin);
    }

    /// The partitions that members own, none of them twice. One that was thrown out can no longer commit.
    fn owned(&self) -> Partitions {
        let is_member = |client: &&Simulated| match self.world.groups.get(&GROUP).map(|group| &group.kind) {
            Ok(Kind::Share(_)) => false,
            Ok(Kind::Classic(group)) => group.members().contains_key(&client.who.member_id),
            Ok(Kind::Consumer(group)) => group.members().contains_key(&client.who.member_id),
            Err(_) => false,
        };
        let (existing, mut owned) = (all_partitions(&self.world.outside), Partitions::new());
        for partition in
            self.seats.iter().flatten().filter(is_member).flat_map(|client| client.owned.intersection(&existing))
        {
            assert!(owned.insert(*partition), "{partition:?} has two owners");
        }
        owned
    }

    fn run_for(&mut self, seconds: usize) {
        (0..2 * seconds).for_each(|_| [Event::Everybody, Event::Pass(500)].iter().for_each(|event| self.play(event)));
    }

    fn generations(&self) -> Vec<i32> {
        self.seats.iter().flatten().map(|client| client.who.generation).collect()
    }
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn no_partition_has_two_owners_and_the_group_settles(
        events in prop::collection::vec(event(), 0..150),
        cooperative: bool,
        allowed in prop::sample::select(&[[true, false], [false, true], [true, true]][..]),
    ) {
        let mut simulation = Simulation { world: World::new(&[]), seats: Default::default(), cooperative, allowed };
        events.iter().chain([&Event::DiskFull(false)]).for_each(|event| simulation.play(event));
        simulation.run_for(60);
        simulation.rejoin_for_topics();
        simulation.run_for(10);
        let anybody = simulation.seats.iter().any(Option::is_some);
        let expected = if anybody { all_partitions(&simulation.world.outside) } else { Partitions::new() };
        prop_assert_eq!(&simulation.owned(), &expected);

        // Once settled, a restart is no reason to rebalance.
        let generations = simulation.generations();
        simulation.play(&Event::Restart);
        simulation.run_for(50);
        prop_assert_eq!((simulation.generations(), simulation.owned()), (generations, expected));
    }
}
