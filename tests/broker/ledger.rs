//! Real clients write down what they are told, while the process is killed again and again. The log must agree.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer};
use rdkafka::{ClientConfig, ClientContext, Message, Offset, TopicPartitionList};

use crate::groups::committed;
use crate::support::*;

const KILLS: usize = 4;
const TICK: Duration = Duration::from_millis(1);

/// Values by their offsets.
#[derive(Default)]
struct Entries(Mutex<BTreeMap<i64, String>>);

impl Entries {
    fn note(&self, message: &impl Message) {
        let value = String::from_utf8(message.payload().unwrap().into()).unwrap();
        let earlier = self.0.lock().insert(message.offset(), value.clone());
        assert!(earlier.is_none_or(|earlier| earlier == value), "offset {} was reused", message.offset());
    }
}

impl ClientContext for Entries {}

impl ProducerContext for Entries {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        result.iter().for_each(|message| self.note(message));
    }
}

#[derive(Default)]
struct Progress {
    sent: AtomicI64,
    transactions: AtomicI64,
    committed: AtomicI64,
    done: AtomicBool,
}

fn produce(config: &ClientConfig, progress: &Progress) -> BTreeMap<i64, String> {
    let producer: BaseProducer<Entries> =
        config.clone().set("enable.idempotence", "true").create_with_context(Entries::default()).unwrap();
    while !progress.done.load(SeqCst) {
        if producer.in_flight_count() < 50 {
            let value = progress.sent.fetch_add(1, SeqCst).to_string();
            producer.send(BaseRecord::<(), _>::to("plain").payload(&value)).unwrap();
        }
        producer.poll(TICK);
    }
    producer.flush(PATIENCE).unwrap();
    producer.context().0.lock().clone()
}

fn retried(mut call: impl FnMut() -> KafkaResult<()>) -> KafkaResult<()> {
    until("a call is answered", || {
        Some(call()).filter(|it| !matches!(it, Err(KafkaError::Transaction(error)) if error.is_retriable()))
    })
}

/// Aborts every third, and gives those that were committed.
fn transact(config: &ClientConfig, progress: &Progress) -> Vec<String> {
    let producer: ThreadedProducer<_> = config.clone().set("transactional.id", "ledger").create().unwrap();
    retried(|| producer.init_transactions(PATIENCE)).unwrap();
    let mut committed = Vec::new();
    for number in (0..).take_while(|_| !progress.done.load(SeqCst)) {
        let value = number.to_string();
        producer.begin_transaction().unwrap();
        let send = |partition| producer.send(BaseRecord::<(), _>::to("t").partition(partition).payload(&value)).is_ok();
        let sent = (0..2).all(send) && producer.flush(PATIENCE).is_ok();
        if sent && number % 3 > 0 && retried(|| producer.commit_transaction(PATIENCE)).is_ok() {
            committed.push(value);
            progress.transactions.fetch_add(1, SeqCst);
        } else {
            retried(|| producer.abort_transaction(PATIENCE)).unwrap();
        }
    }
    committed
}

fn consume(config: &ClientConfig, progress: &Progress) -> BTreeMap<i64, String> {
    let mut config = config.clone();
    config.set("group.id", "g").set("enable.auto.commit", "false").set("auto.offset.reset", "earliest");
    let (consumer, seen): (BaseConsumer, _) = (config.create().unwrap(), Entries::default());
    consumer.subscribe(&["plain"]).unwrap();
    while !progress.done.load(SeqCst) {
        let messages = std::iter::from_fn(|| consumer.poll(TICK)).take(100).flatten();
        let Some(last) = messages.inspect(|message| seen.note(message)).map(|it| it.offset()).max() else { continue };
        let mut offsets = TopicPartitionList::new();
        offsets.add_partition_offset("plain", 0, Offset::Offset(last + 1)).unwrap();
        if consumer.commit(&offsets, CommitMode::Sync).is_ok() {
            progress.committed.store(last + 1, SeqCst);
        }
    }
    seen.0.into_inner()
}

/// Ends the clients when the test fails too.
struct Finish<'a>(&'a Progress);

impl Drop for Finish<'_> {
    fn drop(&mut self) {
        self.0.done.store(true, SeqCst);
    }
}

#[test]
fn all_that_clients_were_told_holds_across_kills() {
    let dir = tempfile::tempdir().unwrap();
    let start = |address: &str| {
        Process::start(dir.path(), &[&format!("listeners=PLAINTEXT://{address}"), "group.initial.rebalance.delay.ms=0"])
    };
    let (broker, progress, mut config) = (start("127.0.0.1:0"), Progress::default(), ClientConfig::new());
    let address = broker.addresses[0].to_string();
    config.set("bootstrap.servers", &address).set("linger.ms", "0").set("retry.backoff.ms", "10");
    config.set("reconnect.backoff.ms", "10").set("reconnect.backoff.max.ms", "50");
    broker.client().create("plain", 1, &[]);
    broker.client().create("t", 2, &[]);
    let all_advance = || {
        for counter in [&progress.sent, &progress.transactions, &progress.committed] {
            let before = counter.load(SeqCst);
            until("the clients get on", || (counter.load(SeqCst) > before + 2).then_some(()));
        }
    };

    let (broker, acknowledged, transactions, seen) = std::thread::scope(|scope| {
        let (finish, mut broker) = (Finish(&progress), broker);
        let producer = scope.spawn(|| produce(&config, &progress));
        let transactor = scope.spawn(|| transact(&config, &progress));
        let consumer = scope.spawn(|| consume(&config, &progress));
        for _ in 0..KILLS {
            all_advance();
            drop(broker);
            let promised = progress.committed.load(SeqCst);
            broker = start(&address);
            assert!(committed(&mut broker.client(), "g") >= Some(promised));
        }
        all_advance();
        drop(finish);
        (broker, producer.join().unwrap(), transactor.join().unwrap(), consumer.join().unwrap())
    });

    let mut client = broker.client();
    let log: BTreeMap<_, _> = (0..).zip(client.fetch("plain", 0)).collect();
    assert!(log.values().cloned().eq((0..progress.sent.load(SeqCst)).map(|n| n.to_string())), "each once, in order");
    assert!(acknowledged == log, "each at the offset that was acknowledged");
    assert!(seen.iter().eq(log.iter().take(seen.len())), "the consumer saw the start of the log, without a gap");
    for partition in 0..2 {
        until("the committed transactions show, and no other", || {
            (read_committed(&mut client, partition) == transactions).then_some(())
        });
    }
}
