//! Measures what the backup costs producers, and how fast it is restored.

use std::fs;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::batch::Batch;
use crate::broker::{Broker, LaunchOptions, Mode, Product, RemoteStore};
use crate::figure::{Figure, Percentile};
use crate::options::Options;
use crate::report::{Column, Report, Table};
use crate::s3::{Placement, S3Server};
use crate::topic::Topic;
use crate::trial::{Trial, wait_until_idle, with_peak_memory};
use crate::workloads::latency::{self, LatencyProbe};
use crate::workloads::produce::{ProduceLoad, fill_partitions};

/// With this interval, a run of a few seconds has uploads under way for most of its time.
const SHORT_INTERVAL: &[&str] = &["remote.backup.interval.ms=500"];
/// With this interval, nothing is uploaded until the benchmark asks for it.
const LONG_INTERVAL: &[&str] = &["remote.backup.interval.ms=3600000"];
const BACKLOG_BYTES: usize = 1_000_000_000;
const BACKLOG_PARTITIONS: i32 = 16;
const MEMORY_SAMPLE_INTERVAL: Duration = Duration::from_millis(10);

/// Runs the `backup` study.
pub fn run(product: Product, options: &Options, report: &mut Report) -> Result<()> {
    for mode in options.modes() {
        let table = Table::Backup(mode);
        for _ in 0..options.runs {
            for (name, load) in [("small", ProduceLoad::small()?), ("bulk", ProduceLoad::bulk()?)] {
                let launch = LaunchOptions::new(product, Some(mode));
                report.add(table, name, Column::BackupOff, measure_load(launch, &load, mode, options)?);

                let _server = S3Server::start(Placement::SetApart)?;
                let launch = LaunchOptions { store: Some(RemoteStore::S3), settings: SHORT_INTERVAL, ..launch };
                report.add(table, name, Column::BackupOn, measure_load(launch, &load, mode, options)?);
            }
            measure_latency(product, mode, options, report)?;
            measure_latency_beside_backlog(product, mode, options, report)?;
        }
    }
    Ok(())
}

/// Measures the load on a new broker. The CPU time includes the upload of what the backup still lacks when the load ends.
fn measure_load(launch: LaunchOptions, load: &ProduceLoad, mode: Mode, options: &Options) -> Result<Vec<Figure>> {
    let broker = launch.start()?;
    let mut trial = Trial::new(&broker, mode, options.seconds, options.max_bytes());
    let until = trial.write_limit();
    let cpu_before = broker.process.cpu_time()?;

    let ((totals, cost), peak_bytes) = with_peak_memory(vec![broker.process], MEMORY_SAMPLE_INTERVAL, || {
        let measured = load.measure(&mut trial, |pipeline| pipeline.run(until))?;
        if launch.store.is_some() {
            broker.run_subcommand(&["backup", "now"])?;
        }
        Ok(measured)
    })?;
    Ok(vec![
        Figure::throughput(totals.bytes, cost.elapsed),
        Figure::cpu_per_gigabyte("CPU", broker.process.cpu_time()? - cpu_before, totals.bytes),
        Figure::memory("peak anonymous memory", peak_bytes),
    ])
}

/// Runs the `latency` workload on a broker without a backup, and on one with.
fn measure_latency(product: Product, mode: Mode, options: &Options, report: &mut Report) -> Result<()> {
    let _server = S3Server::start(Placement::SetApart)?;
    let without = LaunchOptions::new(product, Some(mode));
    let with = LaunchOptions { store: Some(RemoteStore::S3), settings: SHORT_INTERVAL, ..without };
    for (column, launch) in [(Column::BackupOff, without), (Column::BackupOn, with)] {
        let broker = launch.start()?;
        let figures = latency::run(&mut Trial::new(&broker, mode, options.seconds, options.max_bytes()))?;
        report.add(Table::Backup(mode), "latency", column, figures);
    }
    Ok(())
}

/// Measures a tailing consumer's latency, first alone and then while a backlog is uploaded as fast as the store takes it.
fn measure_latency_beside_backlog(product: Product, mode: Mode, options: &Options, report: &mut Report) -> Result<()> {
    let _server = S3Server::start(Placement::SetApart)?;
    let broker = start_with_backlog(product, mode)?;
    let topic = Topic::create(1, &[])?;
    let mut probe = LatencyProbe::connect(&topic)?;
    probe.measure_one_record()?;

    wait_until_idle(&broker)?;
    let mut alone = probe.sample_during(|| {
        thread::sleep(options.seconds);
        Ok(())
    })?;
    let mut beside = probe.sample_during(|| broker.run_subcommand(&["backup", "now"]))?;

    for (column, samples) in [(Column::BackupOff, &mut alone), (Column::BackupOn, &mut beside)] {
        let figures = vec![
            Figure::percentile("p50", samples, Percentile::P50),
            Figure::percentile("p99", samples, Percentile::P99),
        ];
        report.add(Table::Backup(mode), "backlog", column, figures);
    }
    Ok(())
}

/// Starts a broker that has `BACKLOG_BYTES` of records, none of which are in its backup yet.
fn start_with_backlog(product: Product, mode: Mode) -> Result<Broker> {
    let launch = LaunchOptions::new(product, Some(mode));
    let broker = LaunchOptions { store: Some(RemoteStore::S3), settings: LONG_INTERVAL, ..launch }.start()?;
    broker.run_subcommand(&["backup", "now"])?;

    let topic = Topic::create(BACKLOG_PARTITIONS, &[("durability", "page-cache")])?;
    let batch = Batch::bulk()?;
    fill_partitions(&topic, &batch, BACKLOG_BYTES / BACKLOG_PARTITIONS as usize / batch.bytes.len())?;
    Ok(broker)
}

/// Runs the `restore` study.
pub fn run_restore(product: Product, options: &Options, report: &mut Report) -> Result<()> {
    let server = S3Server::start(Placement::Shared)?;
    let broker = start_with_backlog(product, Mode::PageCache)?;
    broker.run_subcommand(&["backup", "now"])?;

    let target = broker.scratch.path().join("restored");
    for _ in 0..options.runs {
        fs::create_dir(&target)?;
        wait_until_idle(&broker)?;
        let download = server.download("data", Some(&target))?;
        let figures = vec![Figure::throughput(download.bytes, download.elapsed)];
        report.add(Table::Download, "restore", Column::PlainDownload, figures);
        fs::remove_dir_all(&target)?;

        wait_until_idle(&broker)?;
        let started = Instant::now();
        broker.run_subcommand(&["restore", &target.to_string_lossy()])?;
        report.add(Table::Download, "restore", product, vec![Figure::throughput(download.bytes, started.elapsed())]);
        fs::remove_dir_all(&target)?;
    }
    Ok(())
}
