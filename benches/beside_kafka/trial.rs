//! Runs one workload once: creates its topics, meters the broker, and leaves the machine quiet for the next run.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};
use std::{fs, slice};

use anyhow::{Result, anyhow};

use crate::broker::{Broker, Mode, Product};
use crate::figure::{Figure, micros};
use crate::pipeline::Until;
use crate::process::{Process, TICK};
use crate::replica_set::ReplicaSet;
use crate::topic::{self, Placement, ResourceType, Topic};
use crate::workloads::Workload;

pub const MEMORY_SAMPLE_INTERVAL: Duration = Duration::from_millis(100);

/// A broker is idle once it uses at most one tick of CPU time in this long.
const IDLE_INTERVAL: Duration = Duration::from_millis(100);
/// The longest wait for a broker to become idle, or to remove the files of deleted topics.
const MAX_WAIT: Duration = Duration::from_secs(20);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// What a trial puts its load on.
#[derive(Clone, Copy)]
pub enum Target<'a> {
    Single(&'a Broker),
    /// The load goes to the leader, and the costs are those of the whole set.
    Set(&'a ReplicaSet),
}

impl<'a> Target<'a> {
    pub fn product(self) -> Product {
        self.brokers()[0].product
    }

    fn brokers(self) -> &'a [Broker] {
        match self {
            Self::Single(broker) => slice::from_ref(broker),
            Self::Set(set) => set.nodes(),
        }
    }

    /// Returns the processes whose CPU time and memory count.
    fn processes(self) -> Vec<Process> {
        match self {
            Self::Single(broker) => vec![broker.process],
            Self::Set(set) => set.processes(),
        }
    }

    fn cpu_time(self) -> Result<Duration> {
        self.processes().into_iter().map(Process::cpu_time).sum()
    }

    fn placement(self) -> Placement {
        match self {
            Self::Single(_) => Placement::Single,
            Self::Set(set) => Placement::LedBy(set.leader_id()),
        }
    }

    fn log_tail(self) -> String {
        match self {
            Self::Single(broker) => broker.scratch.log_tail(),
            Self::Set(set) => set.log_tails(),
        }
    }
}

impl<'a> From<&'a Broker> for Target<'a> {
    fn from(broker: &'a Broker) -> Self {
        Self::Single(broker)
    }
}

/// One run of one workload.
pub struct Trial<'a> {
    /// How long the measured load should last.
    pub duration: Duration,
    /// How much the measured load may write.
    pub max_bytes: u64,
    /// How often [`Self::measure`] reads the broker's memory.
    pub memory_sample_interval: Duration,
    target: Target<'a>,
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
    pub fn new(target: impl Into<Target<'a>>, mode: Mode, duration: Duration, max_bytes: u64) -> Self {
        Self {
            duration,
            max_bytes,
            memory_sample_interval: MEMORY_SAMPLE_INTERVAL,
            target: target.into(),
            mode,
            topics: Vec::new(),
            time_under_load: Duration::ZERO,
            peak_anonymous_bytes: 0,
        }
    }

    /// Runs the workload and deletes its topics. An error includes the broker's last lines of output.
    pub fn run(self, workload: &Workload) -> Result<Outcome> {
        let target = self.target;
        let mode = self.mode;
        self.run_and_clean_up(workload).map_err(|error| {
            anyhow!("{} failed in {} ({mode}): {error:#}\n{}", target.product(), workload.name, target.log_tail())
        })
    }

    fn run_and_clean_up(mut self, workload: &Workload) -> Result<Outcome> {
        let mut figures = (workload.run)(&mut self)?;
        figures.push(Figure::memory("peak anonymous memory", self.peak_anonymous_bytes));

        // A set that has dropped a node has done less work than the figures claim.
        if let Target::Set(set) = self.target {
            set.ensure_all_in_sync()?;
        }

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
        let settings = topic::durability_settings(self.target.product(), self.mode);
        let topic = Topic::create_placed(self.target.placement(), partitions, settings)?;
        self.topics.push(topic.clone());
        Ok(topic)
    }

    /// Puts one of Kafka's internal topics, which must exist, into this trial's durability mode.
    pub fn apply_durability(&self, internal_topic: &'static str) -> Result<()> {
        if self.target.product() == Product::Kbroker {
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
        let target = self.target;
        for broker in target.brokers() {
            wait_until_idle(broker)?;
        }

        let ((result, cost), peak) = with_peak_memory(target.processes(), self.memory_sample_interval, || {
            let cpu_before = target.cpu_time()?;
            let started = Instant::now();
            let result = load()?;
            Ok((result, Cost { elapsed: started.elapsed(), broker_cpu: target.cpu_time()? - cpu_before }))
        })?;

        self.peak_anonymous_bytes = self.peak_anonymous_bytes.max(peak);
        self.time_under_load += cost.elapsed;
        Ok((result, cost))
    }

    fn topic_files_are_gone(&self) -> Result<bool> {
        for broker in self.target.brokers() {
            let mut entries = fs::read_dir(broker.scratch.data_dir())?.flatten();
            if entries.any(|entry| entry.file_name().to_string_lossy().starts_with(topic::NAME_PREFIX)) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// Runs `work`, and also returns the most anonymous memory that the processes together had meanwhile.
pub fn with_peak_memory<T>(
    processes: Vec<Process>,
    interval: Duration,
    work: impl FnOnce() -> Result<T>,
) -> Result<(T, u64)> {
    let (stop_sender, stop_receiver) = mpsc::channel();
    let sampler = thread::spawn(move || sample_peak_memory(&processes, interval, stop_receiver));
    let result = work()?;

    drop(stop_sender);
    let peak = sampler.join().expect("the sampler does not panic")?;
    Ok((result, peak))
}

/// Samples the anonymous memory until `stop` is closed and once more then, and returns the highest sample.
fn sample_peak_memory(processes: &[Process], interval: Duration, stop: Receiver<()>) -> Result<u64> {
    let sample = || processes.iter().map(|process| process.anonymous_bytes()).sum::<Result<u64>>();
    let mut peak = 0;
    while stop.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
        peak = peak.max(sample()?);
    }
    Ok(peak.max(sample()?))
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
