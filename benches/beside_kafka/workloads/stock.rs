//! Cross-checks the results with Kafka's own perf tools, whose load shares no code with the other workloads.

use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::broker::address;
use crate::figure::{Figure, micros};
use crate::topic::Topic;
use crate::trial::{Cost, Trial};

/// The script that installs Apache Kafka and prints where it is.
const KAFKA_TOOL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/interop/tools/apache-kafka");
const PARTITIONS: i32 = 4;
const RECORDS: i64 = 3_000_000;

/// Runs the `stock` workload.
pub fn run(trial: &mut Trial) -> Result<Vec<Figure>> {
    let topic = trial.create_topic(PARTITIONS)?;
    let kafka_home = run_for_output(Command::new(KAFKA_TOOL).arg("home"))?;

    let mut figures = measure_producer(trial, kafka_home.trim(), &topic)?;
    figures.extend(measure_consumer(trial, kafka_home.trim(), &topic)?);
    Ok(figures)
}

fn measure_producer(trial: &mut Trial, kafka_home: &str, topic: &Topic) -> Result<Vec<Figure>> {
    let mut command = perf_test_command(kafka_home, "producer", topic);
    command.args(["--record-size", "100", "--throughput", "-1"]);
    let (output, cost) = trial.measure(|| run_for_output(&mut command))?;

    let stored: i64 = topic.end_offsets()?.iter().sum();
    ensure!(stored == RECORDS, "the topic holds {stored} records, not {RECORDS}");
    let rate = parse_producer_rate(&output).with_context(|| format!("no rate in the producer's output: {output}"))?;
    Ok(vec![cpu_per_record("CPU for the producer", &cost), Figure::rate(rate, "records/s").named("producer's rate")])
}

fn measure_consumer(trial: &mut Trial, kafka_home: &str, topic: &Topic) -> Result<Vec<Figure>> {
    let mut command = perf_test_command(kafka_home, "consumer", topic);
    let (output, cost) = trial.measure(|| run_for_output(&mut command))?;

    let column = |name| {
        parse_consumer_column(&output, name).with_context(|| format!("no {name} in the consumer's output: {output}"))
    };
    let consumed = column("data.consumed.in.nMsg")?;
    ensure!(consumed == RECORDS as f64, "the consumer did not read every record: {output}");
    // This rate leaves out the time to join the group, which Kafka delays by three seconds.
    let rate = column("fetch.nMsg.sec")?;
    Ok(vec![cpu_per_record("CPU for the consumer", &cost), Figure::rate(rate, "records/s").named("consumer's rate")])
}

/// Returns the command for the perf test of `role`, which is "producer" or "consumer".
fn perf_test_command(kafka_home: &str, role: &str, topic: &Topic) -> Command {
    let mut command = Command::new(format!("{kafka_home}/bin/kafka-{role}-perf-test.sh"));
    command.args(["--bootstrap-server", &address().to_string(), "--topic", topic.name.as_str()]);
    command.args(["--num-records", &RECORDS.to_string()]);
    command
}

fn cpu_per_record(name: &'static str, cost: &Cost) -> Figure {
    Figure::cost(name, micros(cost.broker_cpu) / RECORDS as f64, "µs/record")
}

/// Runs a command to its end, and returns its standard output.
fn run_for_output(command: &mut Command) -> Result<String> {
    // The tools would print numbers in the user's locale.
    let output = command.env("LC_ALL", "C").output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

/// Returns the rate in the producer's summary, which comes last and reads "N records sent, R records/sec (…".
fn parse_producer_rate(output: &str) -> Option<f64> {
    let (_, from_rate) = output.rsplit_once(" records sent, ")?;
    from_rate.split(' ').next()?.parse().ok()
}

/// Returns one value from the consumer's output, which has a line of headings and ends with a line of values.
fn parse_consumer_column(output: &str, name: &str) -> Option<f64> {
    let mut lines = output.lines().skip_while(|line| !line.contains(name));
    let headings = lines.next()?;
    let values = lines.last()?;
    let index = headings.split(", ").position(|heading| heading == name)?;
    values.split(", ").nth(index)?.parse().ok()
}
