//! AddPartitionsToTxn. Clients send up to v3. From v4 it is between brokers: it has many transactions, and can merely
//! verify that their partitions were added.

use super::{Context, Outcome};
use crate::log::Ticket;
use crate::protocol::messages::add_partitions_to_txn::*;
use crate::protocol::{ErrorCode, ProducerIdAndEpoch, TopicPartition};
use crate::security::{Access, Operation, Resource};
use crate::topics::name;

pub(super) async fn handle(
    cx: &Context<'_>,
    access: Access<'_>,
    request: AddPartitionsToTxnRequest,
) -> Outcome<AddPartitionsToTxnResponse> {
    let (mut ticket, mut response) = (Ticket::DONE, AddPartitionsToTxnResponse::default());
    if cx.version() < 4 {
        let only = AddPartitionsToTxnTransaction {
            transactional_id: request.v3_and_below_transactional_id,
            producer_id: request.v3_and_below_producer_id,
            producer_epoch: request.v3_and_below_producer_epoch,
            verify_only: false,
            topics: request.v3_and_below_topics,
        };
        response.results_by_topic_v3_and_below = answer(cx, Some(access), &only, &mut ticket).await;
    } else if let Err(denied) = access.check(Operation::ClusterAction, Resource::Cluster) {
        return AddPartitionsToTxnResponse { error_code: denied.into(), ..response }.into();
    }
    for asked in request.transactions {
        let topic_results = answer(cx, None, &asked, &mut ticket).await;
        response
            .results_by_transaction
            .push(AddPartitionsToTxnResult { transactional_id: asked.transactional_id, topic_results });
    }
    Outcome::After(ticket, response)
}

/// All partitions are added, or none. The rights of a client are checked, and not those of a broker.
async fn answer(
    cx: &Context<'_>,
    client: Option<Access<'_>>,
    asked: &AddPartitionsToTxnTransaction,
    ticket: &mut Ticket,
) -> Vec<AddPartitionsToTxnTopicResult> {
    let (id, producer) =
        (&asked.transactional_id, ProducerIdAndEpoch { id: asked.producer_id, epoch: asked.producer_epoch });
    let partitions = asked
        .topics
        .iter()
        .flat_map(|topic| topic.partitions.iter().map(|index| TopicPartition::new(topic.name.clone(), *index)));
    let partitions: Vec<_> = partitions.collect();
    let check = |TopicPartition { topic, partition: index }: &TopicPartition| {
        match client {
            Some(_) if name::is_internal(topic) => return Err(ErrorCode::TOPIC_AUTHORIZATION_FAILED),
            Some(access) => access.check(Operation::Write, Resource::Topic(topic))?,
            None => {}
        }
        cx.check_partition(topic, *index).map_err(|refusal| refusal.code)
    };
    let checked: Vec<_> = partitions.iter().map(check).collect();
    let mut codes = Vec::with_capacity(partitions.len());
    if let Some(Err(denied)) = client.map(|access| access.check(Operation::Write, Resource::TransactionalId(id))) {
        codes = vec![denied.into(); partitions.len()];
    } else if checked.iter().any(Result::is_err) {
        codes.extend(checked.iter().map(|checked| checked.err().unwrap_or(ErrorCode::OPERATION_NOT_ATTEMPTED)));
    } else if asked.verify_only {
        for partition in &partitions {
            let (_, verified) =
                cx.with_transaction(id, async |held| held.verify_partition(producer, partition).await).await;
            codes.push(cx.transaction_code(&verified, 2));
        }
    } else {
        let (added, result) = cx.add_to_transaction(id, producer, &partitions).await;
        (*ticket, codes) = (added.max(*ticket), vec![cx.transaction_code(&result, 2); partitions.len()]);
    }
    let mut codes = codes.into_iter();
    let result = |(partition_index, partition_error_code)| AddPartitionsToTxnPartitionResult {
        partition_index,
        partition_error_code,
    };
    let topic = |topic: &AddPartitionsToTxnTopic| AddPartitionsToTxnTopicResult {
        name: topic.name.clone(),
        results_by_partition: topic.partitions.iter().copied().zip(&mut codes).map(result).collect(),
    };
    asked.topics.iter().map(topic).collect()
}
