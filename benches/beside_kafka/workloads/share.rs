//! A queue: the workers of one share group take records that were produced beforehand, and accept them.
//!
//! Each request depends on the reply before it, so a worker is a thread that encodes as it goes.

use std::mem;
use std::ops::Range;
use std::sync::atomic::{AtomicI64, Ordering};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use kafka_protocol::messages::share_fetch_request::{AcknowledgementBatch, FetchPartition, FetchTopic};
use kafka_protocol::messages::share_fetch_response::PartitionData;
use kafka_protocol::messages::{GroupId, ShareFetchRequest, ShareGroupHeartbeatRequest};
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::produce::Producer;
use crate::batch::Batch;
use crate::client::{Client, PATIENCE, check_code};
use crate::coordinator::{self, GROUPS};
use crate::figure::Figure;
use crate::pipeline::{Pipeline, Until};
use crate::topic::{self, Topic};
use crate::trial::Trial;

const WORKERS: usize = 8;
const PARTITIONS: i32 = 4;
const MAX_BATCHES_PER_PARTITION: u64 = 16_000;
/// These two are the Java consumer's defaults.
const MAX_RECORDS: i32 = 500;
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);
/// Room for one lot. With the Java consumer's 50 MiB, Kafka spends several times the CPU on the same records.
const MAX_BYTES: i32 = 128 << 10;
/// Short, because a worker waits this long in vain when another has taken the last records.
const MAX_WAIT_MS: i32 = 10;

const SHARE_STATE_TOPIC: &str = "__share_group_state";
const ACCEPT: i8 = 1;
/// As an epoch, this closes a session or leaves a group.
const FINAL_EPOCH: i32 = -1;

pub fn run(trial: &mut Trial) -> Result<Vec<Figure>> {
    let queue = Queue::fill(trial)?;
    let mut workers = assigned_workers(&queue)?;
    trial.apply_mode(GROUPS.topic)?;
    trial.apply_mode(SHARE_STATE_TOPIC)?;
    // Kafka loads a partition's state at its first fetch.
    in_parallel(&mut workers, Worker::take_first_lot)?;

    let (time, taken_before) = (trial.time, queue.taken_in_all());
    let ((), cost) = trial.measure(|| in_parallel(&mut workers, |worker| worker.work_for(time)))?;
    let records = (queue.taken_in_all() - taken_before) as f64;

    workers.iter_mut().try_for_each(Worker::leave)?;
    (0..PARTITIONS).try_for_each(|partition| verify_delivered_once(&workers, partition))?;
    Ok(vec![
        Figure::cost("CPU", cost.broker_cpu.as_secs_f64() * 1e9 / records, "ns/record"),
        Figure::rate(records / cost.elapsed.as_secs_f64(), "records/s"),
    ])
}

struct Queue {
    topic: Topic,
    group: GroupId,
    batch: Batch,
    /// The same in every partition.
    end_offset: i64,
    /// How many records each partition has delivered.
    taken: [AtomicI64; PARTITIONS as usize],
}

impl Queue {
    fn fill(trial: &mut Trial) -> Result<Self> {
        let topic = trial.topic(PARTITIONS)?;
        let group = coordinator::new_group(&topic, 0)?;
        topic::configure_resource(topic::GROUP, &group, "share.auto.offset.reset", "earliest".into())?;

        let batch = Batch::plain(150, 100)?;
        let allowed = trial.max_bytes / (PARTITIONS as u64 * batch.bytes.len() as u64);
        let batches = allowed.min(MAX_BATCHES_PER_PARTITION) as usize;
        let producers = (0..PARTITIONS).map(|partition| Producer::new(&topic, partition..partition + 1, &batch));
        Pipeline::connect(producers)?.run(Until::Requests(batches))?;
        let end_offset = batch.offset_after(batches);
        topic.verify_end_offsets([end_offset; PARTITIONS as usize])?;
        Ok(Self { topic, group, batch, end_offset, taken: Default::default() })
    }

    fn is_drained(&self, partition: i32) -> bool {
        self.taken[partition as usize].load(Ordering::Relaxed) >= self.end_offset
    }

    fn taken_in_all(&self) -> i64 {
        self.taken.iter().map(|taken| taken.load(Ordering::Relaxed)).sum()
    }
}

/// Returns once all are at the same epoch, each has a partition, and each partition has a worker.
fn assigned_workers(queue: &Queue) -> Result<Vec<Worker<'_>>> {
    let mut workers = (0..WORKERS).map(|_| Worker::new(queue)).collect::<Result<Vec<_>>>()?;
    let started = Instant::now();
    loop {
        workers.iter_mut().try_for_each(Worker::heartbeat)?;
        let are_busy = workers.iter().all(|it| it.member_epoch == workers[0].member_epoch && !it.assigned.is_empty());
        if are_busy && (0..PARTITIONS).all(|partition| workers.iter().any(|it| it.assigned.contains(&partition))) {
            return Ok(workers);
        }
        ensure!(started.elapsed() < PATIENCE, "the share group does not settle");
        sleep(Duration::from_millis(20));
    }
}

fn in_parallel<'a>(workers: &mut [Worker<'a>], job: impl Fn(&mut Worker<'a>) -> Result<()> + Sync) -> Result<()> {
    thread::scope(|scope| {
        let threads: Vec<_> = workers.iter_mut().map(|worker| scope.spawn(|| job(worker))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("a worker does not panic"))
    })
}

/// Fails unless what was delivered runs from offset 0 without a hole or an overlap.
fn verify_delivered_once(workers: &[Worker], partition: i32) -> Result<()> {
    let mut lots: Vec<_> = workers.iter().flat_map(|it| &it.accepted).filter(|it| it.partition == partition).collect();
    lots.sort_by_key(|lot| lot.offsets.start);
    let mut next = 0;
    for Lot { offsets, .. } in lots {
        ensure!(offsets.start >= next, "partition {partition} delivered offset {} twice", offsets.start);
        ensure!(offsets.start == next, "partition {partition} never delivered offset {next}");
        next = offsets.end;
    }
    ensure!(next > 0, "partition {partition} delivered nothing");
    Ok(())
}

/// Records that were acquired together.
struct Lot {
    partition: i32,
    offsets: Range<i64>,
}

struct Worker<'a> {
    queue: &'a Queue,
    client: Client,
    id: StrBytes,
    member_epoch: i32,
    session_epoch: i32,
    last_heartbeat: Instant,
    assigned: Vec<i32>,
    held: Vec<Lot>,
    accepted: Vec<Lot>,
}

impl<'a> Worker<'a> {
    fn new(queue: &'a Queue) -> Result<Self> {
        Ok(Self {
            queue,
            client: Client::connect()?,
            id: Uuid::new_v4().to_string().into(),
            member_epoch: 0,
            session_epoch: 0,
            last_heartbeat: Instant::now(),
            assigned: Vec::new(),
            held: Vec::new(),
            accepted: Vec::new(),
        })
    }

    fn heartbeat(&mut self) -> Result<()> {
        let request = ShareGroupHeartbeatRequest::default()
            .with_group_id(self.queue.group.clone())
            .with_member_id(self.id.clone())
            .with_member_epoch(self.member_epoch)
            .with_subscribed_topic_names((self.member_epoch == 0).then(|| vec![self.queue.topic.name.clone()]));
        let reply = self.client.call(&request)?;
        check_code(reply.error_code).context("a heartbeat failed")?;
        (self.member_epoch, self.last_heartbeat) = (reply.member_epoch, Instant::now());
        if let Some(assignment) = reply.assignment {
            self.assigned = assignment.topic_partitions.into_iter().flat_map(|topic| topic.partitions).collect();
        }
        Ok(())
    }

    /// Accepts it too, so that no lock runs out while the broker is left to go quiet.
    fn take_first_lot(&mut self) -> Result<()> {
        let started = Instant::now();
        while self.held.is_empty() {
            ensure!(started.elapsed() < PATIENCE, "a worker is given no records");
            self.fetch()?;
        }
        self.close_session()
    }

    fn work_for(&mut self, time: Duration) -> Result<()> {
        let started = Instant::now();
        loop {
            self.fetch()?;
            if started.elapsed() >= time || self.assigned.iter().all(|&partition| self.queue.is_drained(partition)) {
                return self.close_session();
            }
            if self.last_heartbeat.elapsed() >= HEARTBEAT_INTERVAL {
                self.heartbeat()?;
            }
        }
    }

    /// Accepts the last lot, and takes no other.
    fn close_session(&mut self) -> Result<()> {
        self.session_epoch = FINAL_EPOCH;
        self.fetch()?;
        ensure!(self.held.is_empty(), "the fetch that closed a session acquired records");
        Ok(())
    }

    fn leave(&mut self) -> Result<()> {
        self.member_epoch = FINAL_EPOCH;
        self.heartbeat()
    }

    /// Accepts what is held, and takes more.
    fn fetch(&mut self) -> Result<()> {
        let reply = self.client.call(&self.request())?;
        check_code(reply.error_code).context("a fetch failed")?;
        self.session_epoch += 1;
        self.accepted.extend(mem::take(&mut self.held));
        reply.responses.iter().flat_map(|topic| &topic.partitions).try_for_each(|partition| self.hold(partition))
    }

    fn request(&self) -> ShareFetchRequest {
        let partitions = self.assigned.iter().map(|&index| {
            let acceptances = self.held.iter().filter(|lot| lot.partition == index).map(|lot| {
                AcknowledgementBatch::default()
                    .with_first_offset(lot.offsets.start)
                    .with_last_offset(lot.offsets.end - 1)
                    .with_acknowledge_types(vec![ACCEPT])
            });
            FetchPartition::default().with_partition_index(index).with_acknowledgement_batches(acceptances.collect())
        });
        let topic = FetchTopic::default().with_topic_id(self.queue.topic.id).with_partitions(partitions.collect());
        ShareFetchRequest::default()
            .with_group_id(Some(self.queue.group.clone()))
            .with_member_id(Some(self.id.clone()))
            .with_share_session_epoch(self.session_epoch)
            .with_max_wait_ms(MAX_WAIT_MS)
            .with_min_bytes(1)
            .with_max_bytes(MAX_BYTES)
            .with_max_records(MAX_RECORDS)
            .with_batch_size(MAX_RECORDS)
            .with_topics(vec![topic])
    }

    fn hold(&mut self, answer: &PartitionData) -> Result<()> {
        check_code(answer.error_code).context("a partition cannot be fetched")?;
        check_code(answer.acknowledge_error_code).context("an acknowledgement failed")?;
        if answer.acquired_records.is_empty() {
            return Ok(());
        }
        let (partition, batch) = (answer.partition_index, &self.queue.batch);
        let taken = self.queue.taken.get(partition as usize).context("an unknown partition answered")?;
        let records = answer.records.as_deref().unwrap_or_default();
        let first = i64::from_be_bytes(*records.first_chunk().context("offsets were acquired without records")?);
        let end = first + batch.offset_after(batch.count_copies(records, first)?);
        for acquired in &answer.acquired_records {
            let offsets = acquired.first_offset..acquired.last_offset + 1;
            ensure!(first <= offsets.start && offsets.end <= end, "{offsets:?} were acquired, but {first}..{end} sent");
            ensure!(acquired.delivery_count == 1, "partition {partition} delivered {offsets:?} again");
            taken.fetch_add(offsets.end - offsets.start, Ordering::Relaxed);
            self.held.push(Lot { partition, offsets });
        }
        Ok(())
    }
}
