//! Produces consecutive numbers with librdkafka, times their acknowledgements, and checks that the log has them all.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle, sleep};
use std::time::{Duration, Instant};
use std::{env, str};

use anyhow::{Context, Result, bail, ensure};
use kafka_protocol::records::RecordBatchDecoder;
use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer};
use rdkafka::{ClientConfig, ClientContext};

use crate::client::Client;
use crate::replica_set::{MAX_RECOVERY_TIME, bootstrap_servers};
use crate::topic::Topic;
use crate::workloads::fetch;

const SEND_INTERVAL: Duration = Duration::from_millis(2);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// A fetch reads the whole log at once, so that no batch is cut short.
const MAX_LOG_BYTES: usize = 50 * 1024 * 1024;

/// An idempotent producer that sends a record every [`SEND_INTERVAL`], whether or not the earlier ones were answered.
pub struct LedgerProducer {
    shared: Arc<Shared>,
    /// Dropping this ends the thread that sends.
    stop_sender: Sender<()>,
    sending_thread: JoinHandle<Result<()>>,
}

struct Shared {
    producer: ThreadedProducer<Deliveries>,
    next_number: AtomicU64,
}

/// What a producer has seen by the time that all its records are acknowledged.
pub struct Outcome {
    pub longest_pause: Duration,
    /// How many records the topic should have now.
    pub record_count: u64,
}

impl LedgerProducer {
    /// Starts producing to a topic that already has `record_count` records. Returns after the first acknowledgement.
    pub fn start(topic: &Topic, record_count: u64, settings: &[(&str, &str)]) -> Result<Self> {
        let mut config = producer_config();
        for (name, value) in settings {
            config.set(*name, *value);
        }
        if let Ok(contexts) = env::var("LIBRDKAFKA_DEBUG") {
            config.set("debug", contexts).set_log_level(RDKafkaLogLevel::Debug);
        }
        let producer = config.create_with_context(Deliveries::starting_at(record_count))?;
        let shared = Arc::new(Shared { producer, next_number: AtomicU64::new(record_count) });

        let (stop_sender, stop_receiver) = mpsc::channel();
        let sending_thread = thread::spawn({
            let shared = shared.clone();
            let topic = topic.clone();
            move || shared.send_until_stopped(&topic, stop_receiver)
        });

        let ledger_producer = Self { shared, stop_sender, sending_thread };
        ledger_producer.wait_for_next_record()?;
        Ok(ledger_producer)
    }

    /// Forgets the pauses so far.
    pub fn start_timing(&self) {
        self.shared.producer.context().state.lock().longest_pause = Duration::ZERO;
    }

    /// Waits until a record that has not been sent yet is acknowledged.
    pub fn wait_for_next_record(&self) -> Result<()> {
        let next_number = self.shared.next_number.load(Ordering::Relaxed);
        self.shared.producer.context().wait_for(next_number + 1)
    }

    /// Stops sending, and waits for the last acknowledgement.
    pub fn finish(self) -> Result<Outcome> {
        drop(self.stop_sender);
        self.sending_thread.join().expect("the sending thread does not panic")?;

        let record_count = self.shared.next_number.load(Ordering::Relaxed);
        let deliveries = self.shared.producer.context();
        deliveries.wait_for(record_count)?;
        Ok(Outcome { longest_pause: deliveries.state.lock().longest_pause, record_count })
    }
}

impl Shared {
    fn send_until_stopped(&self, topic: &Topic, stop: Receiver<()>) -> Result<()> {
        while stop.recv_timeout(SEND_INTERVAL) == Err(RecvTimeoutError::Timeout) {
            let value = self.next_number.fetch_add(1, Ordering::Relaxed).to_string();
            let record = BaseRecord::<(), _>::to(&topic.name).partition(0).payload(&value);
            self.producer.send(record).map_err(|(error, _)| error)?;
        }
        Ok(())
    }
}

/// Returns the settings of an idempotent producer for the replica set. All others are librdkafka's defaults.
fn producer_config() -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", bootstrap_servers());
    config.set("enable.idempotence", "true").set("acks", "all").set("linger.ms", "1");
    config
}

/// Receives librdkafka's delivery reports.
struct Deliveries {
    created_at: Instant,
    state: Mutex<DeliveryState>,
}

#[derive(Default)]
struct DeliveryState {
    acknowledged: u64,
    last_acknowledged_at: Option<Instant>,
    longest_pause: Duration,
    first_error: Option<KafkaError>,
}

impl Deliveries {
    /// Returns a count of acknowledgements that starts at `acknowledged`.
    fn starting_at(acknowledged: u64) -> Self {
        let state = DeliveryState { acknowledged, ..DeliveryState::default() };
        Self { created_at: Instant::now(), state: Mutex::new(state) }
    }

    /// Waits until `count` records are acknowledged. Fails if the producer has given up on any record.
    fn wait_for(&self, count: u64) -> Result<()> {
        let started = Instant::now();
        loop {
            let state = self.state.lock();
            if let Some(error) = &state.first_error {
                bail!("the producer gave up on a record: {error}");
            }
            if state.acknowledged >= count {
                return Ok(());
            }
            drop(state);

            ensure!(started.elapsed() < MAX_RECOVERY_TIME, "a record is not acknowledged after {MAX_RECOVERY_TIME:?}");
            sleep(POLL_INTERVAL);
        }
    }
}

impl ClientContext for Deliveries {
    /// Shows the lines that `LIBRDKAFKA_DEBUG` asks for. The complaints about lost connections are expected.
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        if matches!(level, RDKafkaLogLevel::Debug) {
            eprintln!("{:.3} {facility} {message}", self.created_at.elapsed().as_secs_f64());
        }
    }
}

impl ProducerContext for Deliveries {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        let now = Instant::now();
        let mut state = self.state.lock();
        if let Err((error, _)) = result {
            state.first_error.get_or_insert_with(|| error.clone());
            return;
        }

        state.acknowledged += 1;
        if let Some(previous) = state.last_acknowledged_at.replace(now) {
            state.longest_pause = state.longest_pause.max(now - previous);
        }
    }
}

/// Fails unless the broker under test has the numbers below `record_count` in the topic, in order and once each.
pub fn verify(topic: &Topic, record_count: u64) -> Result<()> {
    topic.verify_end_offsets([record_count.try_into()?])?;

    let mut client = Client::connect()?;
    let mut expected = 0;
    while expected < record_count {
        client.send(&fetch::request_with_limit(topic, 0, expected.try_into()?, MAX_LOG_BYTES)?)?;
        let mut bytes = fetch::decode_records(client.receive()?)?;
        let batches = RecordBatchDecoder::decode_all(&mut bytes)?;
        ensure!(!batches.is_empty(), "the acknowledged record {expected} cannot be read");

        for record in batches.into_iter().flat_map(|batch| batch.records) {
            let value = record.value.context("a record has lost its value")?;
            let number: u64 = str::from_utf8(&value)?.parse()?;
            ensure!(number == expected, "offset {} has the record {number}, not {expected}", record.offset);
            expected += 1;
        }
    }
    Ok(())
}
