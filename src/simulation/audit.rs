//! Holds a broker that has just started to the ledger. What it shows is noted in turn, and must not be taken back.

use std::collections::{HashMap, HashSet};

use super::client::{Client, Seen, is_volatile};
use super::ledger::{Fact, Ledger, Place};
use super::producers::{TRANSACTIONAL_IDS, retry_last_batches};
use super::workload::{BOOKS, FRAGILE, GROUP, TABLE};
use crate::protocol::messages::offset_fetch::*;
use crate::protocol::{ErrorCode, Offset, Str};
use crate::topics::Topic;

pub async fn run(client: &Client) {
    let ledger = client.ledger.lock().clone();
    check_topics(client, &ledger);
    let mut topics = client.broker.topics.all();
    topics.retain(|topic| !topic.is_internal());
    // Before anything is written, since that would sync what recovery should have.
    for topic in topics.iter().filter(|topic| topic.name != BOOKS) {
        for index in 0..topic.partitions.len() as i32 {
            check_partition(client, &ledger, topic, index).await;
        }
    }
    check_nothing_is_thrown_away(client, &ledger);
    super::sharing::audit(client, &ledger).await;
    check_transactions(client, &ledger).await;
    let (producer, _) = client.init_producer(None).await.unwrap();
    let given = |fact: &Fact| matches!(fact, Fact::GotProducerId(earlier) if *earlier == producer);
    assert!(!ledger.facts().any(given), "producer id {producer} was given out twice");
    client.note(Fact::GotProducerId(producer));
    retry_last_batches(client).await;
}

fn check_topics(client: &Client, ledger: &Ledger) {
    let topics = &client.broker.topics;
    let deleting = |id| ledger.facts().any(|fact| matches!(fact, Fact::Deleting(other) if *other == id));
    for fact in ledger.facts() {
        match fact {
            Fact::Made { id, name, partitions, jitter_ms } => match topics.with_id(*id) {
                Ok(topic) => assert!(
                    topic.partitions.len() >= *partitions && topic.settings.segment_jitter_ms >= *jitter_ms,
                    "a change of {name} is lost"
                ),
                Err(_) if deleting(*id) => client.note(Fact::Deleted(*id)),
                Err(_) => panic!("topic {name} is lost"),
            },
            Fact::Deleted(id) => assert!(topics.with_id(*id).is_err(), "a deleted topic is back"),
            Fact::Serving { cluster, .. } => assert_eq!(*cluster, client.broker.cluster_id),
            _ => {}
        }
    }
    let last_life = ledger.facts().rfind(|fact| matches!(fact, Fact::Serving { .. } | Fact::Stopping));
    if let Some(Fact::Serving { epochs, .. }) = last_life {
        for (id, epoch) in epochs {
            assert!(!topics.with_id(*id).is_ok_and(|topic| topic.leader_epoch <= *epoch), "an epoch did not rise");
        }
    }
    let epochs =
        topics.all().iter().inspect(|topic| client.note_topic(topic)).map(|it| (it.id, it.leader_epoch)).collect();
    client.note(Fact::Serving { cluster: client.broker.cluster_id.clone(), epochs });
}

async fn check_partition(client: &Client, ledger: &Ledger, topic: &Topic, index: i32) -> Seen {
    let (here, name) = ((topic.id, index), format!("{}-{index}", topic.name));
    let seen = client.consume(topic, index, true).await.unwrap_or_else(|code| panic!("{name} gives {code:?}"));
    let by_offset: HashMap<_, _> = seen.records.iter().cloned().collect();
    let damaged = |offset| {
        topic.name == FRAGILE
            && ledger.facts().any(|fact| matches!(fact, Fact::Damaged(lost, _) if lost.contains(offset)))
    };
    let (mut may_start, mut sent) = (Offset(0), HashSet::new());
    for fact in ledger.facts() {
        match fact {
            Fact::Sending { place, numbers, .. } if *place == here => sent.extend(numbers.clone()),
            Fact::Stored { place, offset, content, .. } if *place == here => match by_offset.get(offset) {
                Some(found) => assert_eq!(found, content, "offset {offset} of {name} is used again"),
                None => assert!(
                    *offset < seen.end && (*offset < seen.start || topic.name == TABLE || damaged(offset)),
                    "{content:?} at offset {offset} of {name} is lost: {seen:?}"
                ),
            },
            Fact::Reached { place, offset, .. } if *place == here => assert!(seen.end >= *offset, "{name} got shorter"),
            Fact::Trimming(place, offset) if *place == here => may_start = may_start.max(*offset),
            Fact::Trimmed(place, offset) if *place == here => {
                assert!(seen.start >= *offset, "deleted records are back")
            }
            _ => {}
        }
    }
    // Under `page-cache`, a power cut may take the first segments too.
    assert!(seen.start <= may_start || is_volatile(topic), "{name} starts at {}", seen.start);
    let lacks_start = |fact: &Fact| matches!(fact, Fact::Stored { place, offset, .. } if *place == here && (may_start..seen.start).contains(offset));
    assert!(!ledger.facts().any(lacks_start), "{name} has lost its first records");
    for number in seen.records.iter().filter_map(|(_, content)| content.value).filter(|_| topic.name != BOOKS) {
        assert!(sent.remove(&number), "{name} has {number} twice, or was never sent it: {seen:?}");
    }
    if topic.name == TABLE {
        check_table(ledger, here, &seen);
    }
    client.note_seen(topic, index, &seen);
    seen
}

/// Each key ends as it was last acknowledged, or as a later write left it.
fn check_table(ledger: &Ledger, here: Place, seen: &Seen) {
    let last: HashMap<_, _> = seen.records.iter().map(|(offset, it)| (&it.key, (*offset, it.value))).collect();
    for fact in ledger.facts() {
        let Fact::Stored { place, offset, content, .. } = fact else { continue };
        let erases = |fact: &Fact| match fact {
            Fact::Erasing { place, key, number } => {
                (*place, key) == (here, &content.key) && Some(*number) > content.value
            }
            _ => false,
        };
        match last.get(&content.key) {
            _ if *place != here => {}
            Some((found, _)) => assert!(found >= offset, "{content:?} has given way to an older record: {seen:?}"),
            None => assert!(ledger.facts().any(erases), "{content:?} is lost: {seen:?}"),
        }
    }
}

fn check_nothing_is_thrown_away(client: &Client, ledger: &Ledger) {
    let tree = std::cell::LazyCell::new(|| client.recorder.history().tree());
    for fact in ledger.facts() {
        if let Fact::Stray(bytes) | Fact::Damaged(_, bytes) = fact {
            let has_them = |(path, content): (std::path::PathBuf, &[u8])| {
                path.extension().is_some_and(|it| it == "log" || it == "damaged")
                    && content.windows(bytes.len()).any(|window| window == bytes)
            };
            assert!(tree.files().any(has_them), "bytes were thrown away");
        }
    }
}

async fn committed_offset(client: &Client, group_id: Str) -> Offset {
    let topics = Some(vec![OffsetFetchRequestTopic { name: BOOKS.into(), partition_indexes: vec![0] }]);
    let request = OffsetFetchRequest { group_id, topics, require_stable: true, ..Default::default() };
    let found = client.call::<_, OffsetFetchResponse>(7, request).await.topics.remove(0).partitions.remove(0);
    assert_eq!(found.error_code, ErrorCode::NONE);
    found.committed_offset
}

async fn check_transactions(client: &Client, ledger: &Ledger) {
    let Ok(topic) = client.broker.topics.named(BOOKS) else { return };
    let offset = committed_offset(client, GROUP.into()).await;
    let acknowledged = |fact: &Fact| matches!(fact, Fact::Committed(later) if *later > offset);
    let asked = |fact: &Fact| matches!(fact, Fact::Committing(same) if *same == offset);
    assert!(!ledger.facts().any(acknowledged), "a committed offset is lost");
    assert!(offset == Offset::NONE || ledger.facts().any(asked), "offset {offset} was never committed");
    client.note(Fact::Committed(offset));

    // New instances abort what the old ones left open.
    for id in TRANSACTIONAL_IDS {
        client.init_producer(Some(id.into())).await.expect("no transaction hangs");
    }
    let mut visible = HashSet::new();
    for index in 0..2 {
        let bounds = topic.partitions[index as usize].offset_snapshot();
        assert_eq!(bounds.last_stable_offset, bounds.high_watermark, "a transaction hangs");
        for (_, content) in check_partition(client, ledger, &topic, index).await.records {
            assert!(visible.insert(content.value.unwrap()), "{content:?} is there twice");
        }
    }
    let mut offsets = HashMap::from(TRANSACTIONAL_IDS.map(|id| (Str::from(id), Offset::NONE)));
    for fact in ledger.facts() {
        let Fact::Ending(id, numbers) = fact else { continue };
        let found = numbers.iter().filter(|number| visible.remove(number)).count();
        let acknowledged = ledger.facts().any(|fact| matches!(fact, Fact::Ended(first) if *first == numbers[0]));
        assert!(
            found == numbers.len() || (found == 0 && !acknowledged),
            "{found} of transaction {numbers:?} are there"
        );
        if found > 0 {
            offsets.insert(id.clone(), Offset(numbers[0] as i64));
        }
    }
    assert!(visible.is_empty(), "{visible:?} were never committed");
    for (id, offset) in offsets {
        assert_eq!(committed_offset(client, id).await, offset, "an offset is not that of the last transaction");
    }
}
