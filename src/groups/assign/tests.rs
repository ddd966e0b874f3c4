//! Properties of the assignors, on random topics and subscriptions.

use proptest::prelude::*;

use super::*;
use crate::groups::group_by_topic;
use crate::testing::seeded;

/// Returns a topic for each partition count, with the ids 1, 2 and so on.
fn topics(partition_counts: &[i32]) -> Vec<CatalogTopic> {
    (1..)
        .zip(partition_counts)
        .map(|(id, &partition_count)| CatalogTopic { id: Uuid::from_u128(id), name: "".into(), partition_count })
        .collect()
}

/// Runs an assignor for one member per subscription. `current` has the partitions of the first members so far.
fn run(assignor: Assignor, subscriptions: &[Vec<CatalogTopic>], current: &[PartitionSet]) -> Vec<PartitionSet> {
    let no_partitions = PartitionSet::new();
    let subscribers: Vec<_> = (0..subscriptions.len())
        .map(|index| Subscriber {
            subscription_index: index,
            current_partitions: current.get(index).unwrap_or(&no_partitions),
        })
        .collect();
    let subscriptions: Vec<_> = subscriptions.iter().map(Vec::as_slice).collect();
    assign(assignor, &subscriptions, &subscribers).into_iter().map(PartitionSet::from_iter).collect()
}

/// Generates up to 8 subscriptions, each to some of the same few topics.
fn any_subscriptions() -> impl Strategy<Value = Vec<Vec<CatalogTopic>>> {
    prop::collection::vec(1..15_i32, 1..5).prop_flat_map(|partition_counts| {
        let subscription = prop::sample::subsequence(topics(&partition_counts), 0..=partition_counts.len());
        prop::collection::vec(subscription, 1..9)
    })
}

fn covers(subscription: &[CatalogTopic], partition: &TopicIdPartition) -> bool {
    subscription.iter().any(|topic| topic.id == partition.topic_id)
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn every_subscribed_partition_goes_to_one_subscriber_and_stays_there(
        subscriptions in any_subscriptions(),
        earlier_subscriptions in any_subscriptions(),
    ) {
        for assignor in [Assignor::Uniform, Assignor::Range] {
            let earlier_assignments = run(assignor, &earlier_subscriptions, &[]);
            let assignments = run(assignor, &subscriptions, &earlier_assignments);

            let subscribed: PartitionSet = subscriptions.iter().flatten().flat_map(CatalogTopic::partitions).collect();
            let mut assigned: Vec<_> = assignments.iter().flatten().copied().collect();
            assigned.sort_unstable();
            prop_assert_eq!(assigned, Vec::from_iter(subscribed));

            for (assignment, subscription) in assignments.iter().zip(&subscriptions) {
                prop_assert!(assignment.iter().all(|partition| covers(subscription, partition)));
            }
            prop_assert_eq!(run(assignor, &subscriptions, &assignments), assignments);
        }
    }

    #[test]
    fn under_uniform_no_member_has_two_more_than_a_member_that_could_take_from_it(
        subscriptions in any_subscriptions(),
        earlier_subscriptions in any_subscriptions(),
    ) {
        let earlier_assignments = run(Assignor::Uniform, &earlier_subscriptions, &[]);
        let assignments = run(Assignor::Uniform, &subscriptions, &earlier_assignments);

        for donor in &assignments {
            for (receiver, subscription) in assignments.iter().zip(&subscriptions) {
                let could_take = donor.iter().any(|partition| covers(subscription, partition));
                prop_assert!(!could_take || donor.len() < receiver.len() + 2);
            }
        }
    }

    #[test]
    fn under_uniform_a_new_member_moves_only_the_partitions_that_it_gets(
        partition_counts in prop::collection::vec(1..40_i32, 1..4),
        member_count in 1..12_usize,
    ) {
        let before = run(Assignor::Uniform, &vec![topics(&partition_counts); member_count], &[]);
        let after = run(Assignor::Uniform, &vec![topics(&partition_counts); member_count + 1], &before);

        prop_assert!(before.iter().zip(&after).all(|(before, after)| after.is_subset(before)));
        let total_partitions = partition_counts.iter().sum::<i32>() as usize;
        prop_assert_eq!(after[member_count].len(), total_partitions / (member_count + 1));
    }
}

#[test]
fn range_cuts_topics_of_one_size_alike() {
    let assignments = run(Assignor::Range, &vec![topics(&[5, 5]); 2], &[]);
    let indexes: Vec<_> =
        assignments.iter().map(|assignment| group_by_topic(assignment, |(_, indexes)| indexes)).collect();
    assert_eq!(indexes, [vec![vec![0, 1, 2]; 2], vec![vec![3, 4]; 2]]);
}
