//! Measures a queue: the workers of one share group acquire records that were produced beforehand, and accept them.
//!
//! Each request depends on the reply before it, so a worker is a thread that encodes its requests as it goes.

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

use super::produce::fill_partitions;
use crate::batch::Batch;
use crate::client::{Client, TIMEOUT, check_code};
use crate::coordinator::{self, GROUPS};
use crate::figure::{Figure, nanos};
use crate::topic::{self, ResourceType, Topic};
use crate::trial::Trial;

const WORKERS: usize = 8;
const PARTITIONS: i32 = 4;
const MAX_BATCHES_PER_PARTITION: u64 = 16_000;
/// This is the Java consumer's default for `max.poll.records`.
const MAX_RECORDS: i32 = 500;
/// The Java consumer sends its heartbeats at this interval by default.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);
/// A reply has room for the records that one fetch acquires. With the Java consumer's 50 MiB, Kafka spends several
/// times the CPU on the same records.
const MAX_BYTES: i32 = 128 << 10;
/// The wait is short, because a worker waits this long in vain when another has taken the last records.
const MAX_WAIT_MS: i32 = 10;
const ASSIGNMENT_POLL_INTERVAL: Duration = Duration::from_millis(20);

const SHARE_STATE_TOPIC: &str = "__share_group_state";
/// The acknowledge type that marks a record as processed.
const ACCEPT: i8 = 1;
/// A request with this epoch opens a session or joins a group.
const INITIAL_EPOCH: i32 = 0;
/// A request with this epoch closes a session or leaves a group.
const FINAL_EPOCH: i32 = -1;

/// Runs the `share` workload.
pub fn run(trial: &mut Trial) -> Result<Vec<Figure>> {
    let queue = Queue::create_filled(trial)?;
    let mut workers = join_workers(&queue)?;
    trial.apply_durability(GROUPS.topic)?;
    trial.apply_durability(SHARE_STATE_TOPIC)?;
    // Kafka loads a partition's state at its first fetch, so that fetch is not measured.
    run_in_parallel(&mut workers, Worker::consume_first_records)?;

    let duration = trial.duration;
    let delivered_before = queue.total_delivered();
    let ((), cost) = trial.measure(|| run_in_parallel(&mut workers, |worker| worker.consume_for(duration)))?;
    let records = (queue.total_delivered() - delivered_before) as f64;

    for worker in &mut workers {
        worker.leave_group()?;
    }
    for partition in 0..PARTITIONS {
        verify_delivered_once(&workers, partition)?;
    }
    Ok(vec![
        Figure::cost("CPU", nanos(cost.broker_cpu) / records, "ns/record"),
        Figure::rate(records / cost.elapsed.as_secs_f64(), "records/s"),
    ])
}

/// A topic full of copies of `batch`, and the share group that consumes it.
struct Queue {
    topic: Topic,
    group: GroupId,
    batch: Batch,
    /// Every partition ends at this offset.
    end_offset: i64,
    /// How many records each partition has delivered.
    delivered: [AtomicI64; PARTITIONS as usize],
}

impl Queue {
    fn create_filled(trial: &mut Trial) -> Result<Self> {
        let topic = trial.create_topic(PARTITIONS)?;
        let group = coordinator::new_group_id(&topic, 0)?;
        topic::alter_config(ResourceType::Group, &group, "share.auto.offset.reset", "earliest".into())?;

        let batch = Batch::bulk()?;
        let batches_within_limit = trial.max_bytes / (PARTITIONS as u64 * batch.bytes.len() as u64);
        let batches = batches_within_limit.min(MAX_BATCHES_PER_PARTITION) as usize;
        fill_partitions(&topic, &batch, batches)?;

        let end_offset = batch.offset_after(batches);
        Ok(Self { topic, group, batch, end_offset, delivered: Default::default() })
    }

    fn is_drained(&self, partition: i32) -> bool {
        self.delivered[partition as usize].load(Ordering::Relaxed) >= self.end_offset
    }

    fn total_delivered(&self) -> i64 {
        self.delivered.iter().map(|delivered| delivered.load(Ordering::Relaxed)).sum()
    }
}

/// Joins the workers to the group, and returns them once the assignment is stable.
fn join_workers(queue: &Queue) -> Result<Vec<Worker<'_>>> {
    let mut workers = (0..WORKERS).map(|_| Worker::connect(queue)).collect::<Result<Vec<_>>>()?;
    let started = Instant::now();
    loop {
        for worker in &mut workers {
            worker.heartbeat()?;
        }
        if is_assignment_stable(&workers) {
            return Ok(workers);
        }
        ensure!(started.elapsed() < TIMEOUT, "the share group does not settle");
        sleep(ASSIGNMENT_POLL_INTERVAL);
    }
}

fn is_assignment_stable(workers: &[Worker]) -> bool {
    let epochs_agree = workers.iter().all(|worker| worker.member_epoch == workers[0].member_epoch);
    let each_worker_has_partition = workers.iter().all(|worker| !worker.assigned.is_empty());
    let each_partition_has_worker =
        (0..PARTITIONS).all(|partition| workers.iter().any(|worker| worker.assigned.contains(&partition)));
    epochs_agree && each_worker_has_partition && each_partition_has_worker
}

/// Runs `job` on a thread for each worker, and waits for all the threads.
fn run_in_parallel<'a>(workers: &mut [Worker<'a>], job: impl Fn(&mut Worker<'a>) -> Result<()> + Sync) -> Result<()> {
    thread::scope(|scope| {
        let mut threads = Vec::new();
        for worker in workers {
            threads.push(scope.spawn(|| job(worker)));
        }
        for thread in threads {
            thread.join().expect("a worker does not panic")?;
        }
        Ok(())
    })
}

/// Fails unless the offsets that the partition delivered run from 0 without a hole or an overlap.
fn verify_delivered_once(workers: &[Worker], partition: i32) -> Result<()> {
    let mut ranges: Vec<_> =
        workers.iter().flat_map(|worker| &worker.accepted).filter(|range| range.partition == partition).collect();
    ranges.sort_by_key(|range| range.offsets.start);

    let mut next = 0;
    for AcquiredRange { offsets, .. } in ranges {
        ensure!(offsets.start >= next, "partition {partition} delivered offset {} twice", offsets.start);
        ensure!(offsets.start == next, "partition {partition} never delivered offset {next}");
        next = offsets.end;
    }
    ensure!(next > 0, "partition {partition} delivered nothing");
    Ok(())
}

/// Consecutive records that were acquired together.
struct AcquiredRange {
    partition: i32,
    offsets: Range<i64>,
}

/// A member of the share group, with a connection of its own.
struct Worker<'a> {
    queue: &'a Queue,
    client: Client,
    member_id: StrBytes,
    member_epoch: i32,
    session_epoch: i32,
    last_heartbeat: Instant,
    /// The partitions that the coordinator has assigned to this worker.
    assigned: Vec<i32>,
    /// The records that the last fetch acquired, and that the next fetch will accept.
    acquired: Vec<AcquiredRange>,
    /// All the records that this worker has accepted.
    accepted: Vec<AcquiredRange>,
}

impl<'a> Worker<'a> {
    fn connect(queue: &'a Queue) -> Result<Self> {
        Ok(Self {
            queue,
            client: Client::connect()?,
            member_id: Uuid::new_v4().to_string().into(),
            member_epoch: INITIAL_EPOCH,
            session_epoch: INITIAL_EPOCH,
            last_heartbeat: Instant::now(),
            assigned: Vec::new(),
            acquired: Vec::new(),
            accepted: Vec::new(),
        })
    }

    fn heartbeat(&mut self) -> Result<()> {
        let is_joining = self.member_epoch == INITIAL_EPOCH;
        let subscription = if is_joining { Some(vec![self.queue.topic.name.clone()]) } else { None };
        let request = ShareGroupHeartbeatRequest::default()
            .with_group_id(self.queue.group.clone())
            .with_member_id(self.member_id.clone())
            .with_member_epoch(self.member_epoch)
            .with_subscribed_topic_names(subscription);
        let reply = self.client.call(&request)?;
        check_code(reply.error_code).context("a heartbeat failed")?;

        self.member_epoch = reply.member_epoch;
        self.last_heartbeat = Instant::now();
        if let Some(assignment) = reply.assignment {
            self.assigned = assignment.topic_partitions.into_iter().flat_map(|topic| topic.partitions).collect();
        }
        Ok(())
    }

    /// Fetches until some records are acquired.
    ///
    /// The worker accepts them too, so that no acquisition lock expires while the broker is left to go idle.
    fn consume_first_records(&mut self) -> Result<()> {
        let started = Instant::now();
        while self.acquired.is_empty() {
            ensure!(started.elapsed() < TIMEOUT, "a worker is given no records");
            self.fetch()?;
        }
        self.close_session()
    }

    /// Consumes until `duration` has passed or the worker's partitions are drained.
    fn consume_for(&mut self, duration: Duration) -> Result<()> {
        let started = Instant::now();
        loop {
            self.fetch()?;
            if started.elapsed() >= duration || self.has_drained_partitions() {
                return self.close_session();
            }
            if self.last_heartbeat.elapsed() >= HEARTBEAT_INTERVAL {
                self.heartbeat()?;
            }
        }
    }

    fn has_drained_partitions(&self) -> bool {
        self.assigned.iter().all(|&partition| self.queue.is_drained(partition))
    }

    /// Accepts the acquired records, and acquires no more. The next fetch opens a new session.
    fn close_session(&mut self) -> Result<()> {
        self.session_epoch = FINAL_EPOCH;
        self.fetch()?;
        ensure!(self.acquired.is_empty(), "the fetch that closed a session acquired records");
        Ok(())
    }

    fn leave_group(&mut self) -> Result<()> {
        self.member_epoch = FINAL_EPOCH;
        self.heartbeat()
    }

    /// Accepts the acquired records and acquires more, in one ShareFetch.
    fn fetch(&mut self) -> Result<()> {
        let reply = self.client.call(&self.fetch_request())?;
        check_code(reply.error_code).context("a fetch failed")?;

        // After FINAL_EPOCH this gives INITIAL_EPOCH.
        self.session_epoch += 1;
        self.accepted.extend(mem::take(&mut self.acquired));
        for partition in reply.responses.iter().flat_map(|topic| &topic.partitions) {
            self.add_acquired_records(partition)?;
        }
        Ok(())
    }

    fn fetch_request(&self) -> ShareFetchRequest {
        let partitions = self.assigned.iter().map(|&partition| {
            FetchPartition::default()
                .with_partition_index(partition)
                .with_acknowledgement_batches(self.acknowledgements(partition))
        });
        let topic = FetchTopic::default().with_topic_id(self.queue.topic.id).with_partitions(partitions.collect());
        ShareFetchRequest::default()
            .with_group_id(Some(self.queue.group.clone()))
            .with_member_id(Some(self.member_id.clone()))
            .with_share_session_epoch(self.session_epoch)
            .with_max_wait_ms(MAX_WAIT_MS)
            .with_min_bytes(1)
            .with_max_bytes(MAX_BYTES)
            .with_max_records(MAX_RECORDS)
            .with_batch_size(MAX_RECORDS)
            .with_topics(vec![topic])
    }

    /// Returns the acknowledgements that accept all the records acquired from one partition.
    fn acknowledgements(&self, partition: i32) -> Vec<AcknowledgementBatch> {
        self.acquired
            .iter()
            .filter(|range| range.partition == partition)
            .map(|range| {
                AcknowledgementBatch::default()
                    .with_first_offset(range.offsets.start)
                    .with_last_offset(range.offsets.end - 1)
                    .with_acknowledge_types(vec![ACCEPT])
            })
            .collect()
    }

    /// Checks one partition of a ShareFetch reply, and keeps the ranges that it acquired.
    fn add_acquired_records(&mut self, answer: &PartitionData) -> Result<()> {
        check_code(answer.error_code).context("a partition cannot be fetched")?;
        check_code(answer.acknowledge_error_code).context("an acknowledgement failed")?;
        if answer.acquired_records.is_empty() {
            return Ok(());
        }
        let partition = answer.partition_index;
        let delivered = self.queue.delivered.get(partition as usize).context("an unknown partition answered")?;
        let sent = self.offsets_sent(answer)?;

        for acquired in &answer.acquired_records {
            let offsets = acquired.first_offset..acquired.last_offset + 1;
            let were_sent = sent.start <= offsets.start && offsets.end <= sent.end;
            ensure!(were_sent, "{offsets:?} were acquired, but {sent:?} sent");
            ensure!(acquired.delivery_count == 1, "partition {partition} delivered {offsets:?} again");
            delivered.fetch_add(offsets.end - offsets.start, Ordering::Relaxed);
            self.acquired.push(AcquiredRange { partition, offsets });
        }
        Ok(())
    }

    /// Checks the batches in one partition of a ShareFetch reply, and returns the offsets that they cover.
    fn offsets_sent(&self, answer: &PartitionData) -> Result<Range<i64>> {
        let records = answer.records.as_deref().unwrap_or_default();
        // A batch starts with its base offset.
        let first = i64::from_be_bytes(*records.first_chunk().context("offsets were acquired without records")?);
        let batches = self.queue.batch.count_copies(records, first)?;
        Ok(first..first + self.queue.batch.offset_after(batches))
    }
}
