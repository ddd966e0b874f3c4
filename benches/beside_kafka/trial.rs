//! Runs one workload once: creates its topics, meters the broker, and leaves the machine quiet for the next run.

use std::fs;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};

use crate::broker::{Broker, Mode, Product};
use crate::figure::{Figure, micros};
use crate::pipeline::Until;
use crate::process::{Process, TICK};
use crate::topic::{self, ResourceType, Topic};
use crate::workloads::Workload;

const MEMORY_SAMPLE_INTERVAL: Duration = Duration::from_millis(100);

/// A broker is idle once it uses at most one tick of CPU time in this long.
const IDLE_INTERVAL: Duration = Duration::from_millis(100);
/// The longest wait for a broker to become idle, or to remove the files of deleted topics.
const MAX_WAIT: Duration = Duration::from_secs(20);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// One run of one workload.
pub struct Trial<'a> {
    /// How long the measured load should last.
    pub duration: Duration,
    /// How much the measured load may write.
    pub max_bytes: u64,
    /// How often [`Self::measure`] reads the broker's memory.
    pub memory_sample_interval: Duration,
    broker: &'a Broker,
    mode: Mode,
    /// The topics to delete when the trial ends.
    topics: Vec<Topic>,
    time_under_load: Duration,
    peak_anonymous_bytes: u64,
}

/// The wall-clock time that a measured load took, and the CPU time that the broker used meanwhile.
pub struct Cost {
    pub elapsed: Duration,
    pub broker_cpu: Duration,
}

impl Cost {
    /// Returns the broker's CPU time divided among `requests`.
    pub fn cpu_per_request(&self, requests: u64) -> Figure {
        Figure::cost("CPU", micros(self.broker_cpu) / requests as f64, "µs/request")
    }
}

/// The result of a trial.
pub struct Outcome {
    pub figures: Vec<Figure>,
    /// The time that the measured loads took, without setting up and cleaning up.
    pub time_under_load: Duration,
}

impl<'a> Trial<'a> {
    pub fn new(broker: &'a Broker, mode: Mode, duration: Duration, max_bytes: u64) -> Self {
        Self {
            duration,
            max_bytes,
            memory_sample_interval: MEMORY_SAMPLE_INTERVAL,
            broker,
            mode,
            topics: Vec::new(),
            time_under_load: Duration::ZERO,
            peak_anonymous_bytes: 0,
        }
    }

    /// Runs the workload and deletes its topics. An error includes the broker's last lines of output.
    pub fn run(self, workload: &Workload) -> Result<Outcome> {
        let broker = self.broker;
        let mode = self.mode;
        self.run_and_clean_up(workload).map_err(|error| {
            anyhow!("{} failed in {} ({mode}): {error:#}\n{}", broker.product, workload.name, broker.scratch.log_tail())
        })
    }

    fn run_and_clean_up(mut self, workload: &Workload) -> Result<Outcome> {
        let mut figures = (workload.run)(&mut self)?;
        figures.push(Figure::memory("peak anonymous memory", self.peak_anonymous_bytes));

        for topic in self.topics.drain(..) {
            topic.delete()?;
        }
        wait_or_warn(MAX_WAIT, || self.topic_files_are_gone())?;
        Ok(Outcome { figures, time_under_load: self.time_under_load })
    }

    /// Returns the limit on time and bytes for a load that writes.
    pub fn write_limit(&self) -> Until {
        Until::TimeOrBytes { time: self.duration, bytes: self.max_bytes }
    }

    /// Creates a topic in this trial's durability mode. The topic is deleted when the trial ends.
    pub fn create_topic(&mut self, partitions: i32) -> Result<Topic> {
        let topic = Topic::create_in_mode(self.broker.product, self.mode, partitions)?;
        self.topics.push(topic.clone());
        Ok(topic)
    }

    /// Puts one of Kafka's internal topics, which must exist, into this trial's durability mode.
    pub fn apply_durability(&self, internal_topic: &'static str) -> Result<()> {
        if self.broker.product == Product::Kbroker {
            return Ok(());
        }
        let flush_messages = match self.mode {
            Mode::Fsync => 1,
            Mode::PageCache => i64::MAX,
        };
        topic::alter_config(ResourceType::Topic, internal_topic, "flush.messages", flush_messages.to_string())
    }

    /// Lets the disk and the broker finish earlier work, then runs `load` and meters the broker meanwhile.
    pub fn measure<T>(&mut self, load: impl FnOnce() -> Result<T>) -> Result<(T, Cost)> {
        wait_until_idle(self.broker)?;

        let process = self.broker.process;
        let interval = self.memory_sample_interval;
        let (stop_sender, stop_receiver) = mpsc::channel();
        let sampler = thread::spawn(move || sample_peak_memory(process, interval, stop_receiver));

        let cpu_before = process.cpu_time()?;
        let started = Instant::now();
        let result = load()?;
        let cost = Cost { elapsed: started.elapsed(), broker_cpu: process.cpu_time()? - cpu_before };

        drop(stop_sender);
        let peak = sampler.join().expect("the sampler does not panic")?;
        self.peak_anonymous_bytes = self.peak_anonymous_bytes.max(peak);
        self.time_under_load += cost.elapsed;
        Ok((result, cost))
    }

    fn topic_files_are_gone(&self) -> Result<bool> {
        let mut entries = fs::read_dir(self.broker.scratch.data_dir())?.flatten();
        Ok(!entries.any(|entry| entry.file_name().to_string_lossy().starts_with(topic::NAME_PREFIX)))
    }
}

/// Samples the process's anonymous memory until `stop` is closed and once more then, and returns the highest sample.
fn sample_peak_memory(process: Process, interval: Duration, stop: Receiver<()>) -> Result<u64> {
    let mut peak = 0;
    while stop.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
        peak = peak.max(process.anonymous_bytes()?);
    }
    Ok(peak.max(process.anonymous_bytes()?))
}

/// Lets the disk and the broker finish earlier work.
pub fn wait_until_idle(broker: &Broker) -> Result<()> {
    rustix::fs::sync();
    wait_or_warn(MAX_WAIT, || Ok(broker.process.cpu_time_over(IDLE_INTERVAL)? <= TICK))
}

/// Waits until `is_done` holds. After `limit` it only warns, because a broker that stays busy can still be measured.
pub fn wait_or_warn(limit: Duration, is_done: impl Fn() -> Result<bool>) -> Result<()> {
    let started = Instant::now();
    while !is_done()? {
        if started.elapsed() > limit {
            eprintln!("warning: the broker has not settled in {limit:?}; the next run may pay for that");
            break;
        }
        sleep(POLL_INTERVAL);
    }
    Ok(())
}
