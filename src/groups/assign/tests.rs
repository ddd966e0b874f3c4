use proptest::prelude::*;

use super::*;
use crate::testing::seeded;

fn topics(sizes: &[i32]) -> Vec<TopicInfo> {
    let topic =
        |(index, size): (u128, &i32)| TopicInfo { id: Uuid::from_u128(index), name: "".into(), partitions: *size };
    (1..).zip(sizes).map(topic).collect()
}

/// Each member has a subscription of its own.
fn run(assignor: Assignor, wanted: &[Vec<TopicInfo>], current: &[Partitions]) -> Vec<Partitions> {
    let none = Partitions::new();
    let subscriber = |index| Subscriber { subscription: index, current: current.get(index).unwrap_or(&none) };
    let subscribers: Vec<_> = (0..wanted.len()).map(subscriber).collect();
    let assigned = assign(assignor, &Vec::from_iter(wanted.iter().map(Vec::as_slice)), &subscribers);
    assigned.into_iter().map(Partitions::from_iter).collect()
}

fn subscriptions() -> impl Strategy<Value = Vec<Vec<TopicInfo>>> {
    let subscription = |sizes: Vec<i32>| prop::sample::subsequence(topics(&sizes), 0..=sizes.len());
    prop::collection::vec(1..15_i32, 1..5).prop_flat_map(move |sizes| prop::collection::vec(subscription(sizes), 1..9))
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn every_wanted_partition_goes_to_one_subscriber_and_stays_there(wanted in subscriptions(), before in subscriptions()) {
        for assignor in [Assignor::Uniform, Assignor::Range] {
            let assigned = run(assignor, &wanted, &run(assignor, &before, &[]));
            let all: Partitions = wanted.iter().flatten().flat_map(|it| (0..it.partitions).map(|index| TopicIdPartition::new(it.id, index))).collect();
            let mut given: Vec<_> = assigned.iter().flatten().copied().collect();
            given.sort_unstable();
            prop_assert_eq!(given, Vec::from_iter(all));
            for (own, topics) in assigned.iter().zip(&wanted) {
                prop_assert!(own.iter().all(|partition| topics.iter().any(|topic| topic.id == partition.topic_id)));
            }
            prop_assert_eq!(run(assignor, &wanted, &assigned), assigned);
        }
    }

    #[test]
    fn under_uniform_nobody_has_two_more_than_one_who_could_take_from_it(wanted in subscriptions(), before in subscriptions()) {
        let assigned = run(Assignor::Uniform, &wanted, &run(Assignor::Uniform, &before, &[]));
        for (rich, (poor, topics)) in assigned.iter().flat_map(|rich| assigned.iter().zip(&wanted).map(move |poor| (rich, poor))) {
            let could_take = rich.iter().any(|partition| topics.iter().any(|topic| topic.id == partition.topic_id));
            prop_assert!(!could_take || rich.len() < poor.len() + 2);
        }
    }

    #[test]
    fn under_uniform_a_newcomer_moves_only_its_own_share(sizes in prop::collection::vec(1..40_i32, 1..4), members in 1..12_usize) {
        let before = run(Assignor::Uniform, &vec![topics(&sizes); members], &[]);
        let after = run(Assignor::Uniform, &vec![topics(&sizes); members + 1], &before);
        prop_assert!(before.iter().zip(&after).all(|(before, after)| after.is_subset(before)));
        prop_assert_eq!(after[members].len(), sizes.iter().sum::<i32>() as usize / (members + 1));
    }
}

#[test]
fn range_cuts_topics_of_one_size_alike() {
    let assigned = run(Assignor::Range, &vec![topics(&[5, 5]); 2], &[]);
    let indexes: Vec<_> = assigned.iter().map(|own| by_topic(own, |(_, indexes)| indexes)).collect();
    assert_eq!(indexes, [vec![vec![0, 1, 2]; 2], vec![vec![3, 4]; 2]]);
}
