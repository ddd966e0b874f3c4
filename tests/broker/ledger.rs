//! A test in which librdkafka clients record what the broker tells them, while the broker is killed again and again.
//!
//! An idempotent producer and a consumer use the topic `plain`, and a transactional producer uses the topic `t`. At the
//! end, the logs must agree with what all three recorded.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer};
use rdkafka::{ClientConfig, ClientContext, Message, Offset, TopicPartitionList};

use crate::support::*;

const KILLS: usize = 4;
const POLL_TIMEOUT: Duration = Duration::from_millis(1);
const MAX_IN_FLIGHT: i32 = 50;
const MAX_POLLS_PER_COMMIT: usize = 100;

type ValuesByOffset = BTreeMap<i64, String>;

/// The records that one client has had acknowledged or has consumed.
#[derive(Default)]
struct Ledger {
    values: Mutex<ValuesByOffset>,
}

impl Ledger {
    /// Adds a record, and fails if the ledger has another value at the same offset.
    fn insert(&self, message: &impl Message) {
        let value = String::from_utf8(message.payload().unwrap().into()).unwrap();
        let earlier = self.values.lock().insert(message.offset(), value.clone());
        if let Some(earlier) = earlier {
            assert_eq!(earlier, value, "offset {} was reused", message.offset());
        }
    }
}

impl ClientContext for Ledger {}

impl ProducerContext for Ledger {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let Ok(message) = result {
            self.insert(message);
        }
    }
}

/// The state that the client threads share with the thread that kills the broker.
#[derive(Default)]
struct Progress {
    records_sent: AtomicI64,
    transactions_committed: AtomicI64,
    /// The consumer's last acknowledged commit.
    committed_offset: AtomicI64,
    should_stop: AtomicBool,
}

impl Progress {
    /// Waits until each of the three clients has made several more steps.
    fn wait_for_all_clients(&self) {
        for counter in [&self.records_sent, &self.transactions_committed, &self.committed_offset] {
            let before = counter.load(SeqCst);
            wait_until("the clients make progress", || counter.load(SeqCst) > before + 2);
        }
    }
}

/// A guard that stops the clients when it is dropped, so that their threads also end if the test fails.
struct StopClientsOnDrop<'a>(&'a Progress);

impl Drop for StopClientsOnDrop<'_> {
    fn drop(&mut self) {
        self.0.should_stop.store(true, SeqCst);
    }
}

/// Produces consecutive numbers to `plain`, and returns the acknowledged records.
fn run_idempotent_producer(config: &ClientConfig, progress: &Progress) -> ValuesByOffset {
    let producer: BaseProducer<Ledger> =
        config.clone().set("enable.idempotence", "true").create_with_context(Ledger::default()).unwrap();
    while !progress.should_stop.load(SeqCst) {
        if producer.in_flight_count() < MAX_IN_FLIGHT {
            let value = progress.records_sent.fetch_add(1, SeqCst).to_string();
            producer.send(BaseRecord::<(), _>::to("plain").payload(&value)).unwrap();
        }
        producer.poll(POLL_TIMEOUT);
    }
    producer.flush(TIMEOUT).unwrap();
    producer.context().values.lock().clone()
}

/// Repeats a transactional call for as long as it fails with a retriable error.
fn with_retries(mut call: impl FnMut() -> KafkaResult<()>) -> KafkaResult<()> {
    wait_for("a call is answered", || match call() {
        Err(KafkaError::Transaction(error)) if error.is_retriable() => None,
        result => Some(result),
    })
}

/// Writes each transaction's number to both partitions of `t`, and aborts every third transaction.
/// Returns the values of the committed transactions.
fn run_transactional_producer(config: &ClientConfig, progress: &Progress) -> Vec<String> {
    let producer: ThreadedProducer<_> = config.clone().set("transactional.id", "ledger").create().unwrap();
    with_retries(|| producer.init_transactions(TIMEOUT)).unwrap();

    let mut committed_values = Vec::new();
    for number in 0.. {
        if progress.should_stop.load(SeqCst) {
            break;
        }
        let value = number.to_string();
        producer.begin_transaction().unwrap();
        let send = |partition| producer.send(BaseRecord::<(), _>::to("t").partition(partition).payload(&value)).is_ok();
        let is_sent = send(0) && send(1) && producer.flush(TIMEOUT).is_ok();

        let should_commit = is_sent && number % 3 != 0;
        if should_commit && with_retries(|| producer.commit_transaction(TIMEOUT)).is_ok() {
            committed_values.push(value);
            progress.transactions_committed.fetch_add(1, SeqCst);
        } else {
            with_retries(|| producer.abort_transaction(TIMEOUT)).unwrap();
        }
    }
    committed_values
}

/// Consumes `plain` in the group `g`, commits as it goes, and returns the consumed records.
fn run_consumer(config: &ClientConfig, progress: &Progress) -> ValuesByOffset {
    let mut config = config.clone();
    config.set("group.id", "g").set("enable.auto.commit", "false").set("auto.offset.reset", "earliest");
    let consumer: BaseConsumer = config.create().unwrap();
    consumer.subscribe(&["plain"]).unwrap();

    let consumed = Ledger::default();
    while !progress.should_stop.load(SeqCst) {
        let Some(highest_offset) = poll_into(&consumer, &consumed) else { continue };
        let next_offset = highest_offset + 1;
        let mut offsets = TopicPartitionList::new();
        offsets.add_partition_offset("plain", 0, Offset::Offset(next_offset)).unwrap();
        if consumer.commit(&offsets, CommitMode::Sync).is_ok() {
            progress.committed_offset.store(next_offset, SeqCst);
        }
    }
    consumed.values.into_inner()
}

/// Adds the records that are available now to `ledger`, and returns the highest offset among them.
fn poll_into(consumer: &BaseConsumer, ledger: &Ledger) -> Option<i64> {
    let mut highest_offset = None;
    for _ in 0..MAX_POLLS_PER_COMMIT {
        match consumer.poll(POLL_TIMEOUT) {
            Some(Ok(message)) => {
                ledger.insert(&message);
                highest_offset = highest_offset.max(Some(message.offset()));
            }
            // Errors are expected while the broker is down.
            Some(Err(_)) => {}
            None => break,
        }
    }
    highest_offset
}

#[test]
fn all_that_clients_were_told_holds_across_kills() {
    let dir = tempfile::tempdir().unwrap();
    let start_at = |address: &str| {
        let listeners = format!("listeners=PLAINTEXT://{address}");
        BrokerProcess::start(dir.path(), &[&listeners, "group.initial.rebalance.delay.ms=0"])
    };
    let broker = start_at("127.0.0.1:0");
    let address = broker.addresses[0].to_string();
    broker.client().create_topic("plain", 1, &[]);
    broker.client().create_topic("t", 2, &[]);

    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", &address).set("linger.ms", "0").set("retry.backoff.ms", "10");
    config.set("reconnect.backoff.ms", "10").set("reconnect.backoff.max.ms", "50");
    let progress = Progress::default();

    std::thread::scope(|scope| {
        let stop_clients = StopClientsOnDrop(&progress);
        let producer = scope.spawn(|| run_idempotent_producer(&config, &progress));
        let transactional_producer = scope.spawn(|| run_transactional_producer(&config, &progress));
        let consumer = scope.spawn(|| run_consumer(&config, &progress));

        let mut broker = broker;
        for _ in 0..KILLS {
            progress.wait_for_all_clients();
            broker.kill();
            let acknowledged_commit = progress.committed_offset.load(SeqCst);
            broker = start_at(&address);
            assert!(broker.client().committed_offset("g") >= Some(acknowledged_commit));
        }
        progress.wait_for_all_clients();
        drop(stop_clients);
        let acknowledged = producer.join().unwrap();
        let committed_values = transactional_producer.join().unwrap();
        let consumed = consumer.join().unwrap();

        let mut client = broker.client();
        let log: ValuesByOffset = (0..).zip(client.fetch("plain", 0)).collect();
        let sent = (0..progress.records_sent.load(SeqCst)).map(|number| number.to_string());
        assert!(log.values().cloned().eq(sent), "the log has each record once, in order");
        assert!(acknowledged == log, "each record is at the offset that was acknowledged");
        let log_prefix = log.iter().take(consumed.len());
        assert!(consumed.iter().eq(log_prefix), "the consumer saw the start of the log, without a gap");
        for partition in 0..2 {
            wait_until("exactly the committed transactions are readable", || {
                client.read_committed(partition) == committed_values
            });
        }
    });
}
