//! A cross-check with Kafka's own perf tools, whose load shares nothing with the other workloads.

use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::broker::address;
use crate::figure::Figure;
use crate::trial::{Cost, Trial};

const KAFKA_TOOL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/interop/tools/apache-kafka");
const RECORDS: i64 = 3_000_000;

pub fn run(trial: &mut Trial) -> Result<Vec<Figure>> {
    let (topic, home) = (trial.topic(4)?, output(Command::new(KAFKA_TOOL).arg("home"))?);
    let tool = |name| {
        let mut command = Command::new(format!("{}/bin/kafka-{name}-perf-test.sh", home.trim()));
        command.args(["--bootstrap-server", &address().to_string(), "--topic", topic.name.as_str()]);
        command.args(["--num-records", &RECORDS.to_string()]);
        command
    };

    let (produced, producing) =
        trial.measure(|| output(tool("producer").args(["--record-size", "100", "--throughput", "-1"])))?;
    let stored: i64 = topic.end_offsets()?.iter().sum();
    ensure!(stored == RECORDS, "the topic holds {stored} records, not {RECORDS}");
    let producer_rate =
        producer_rate(&produced).with_context(|| format!("no rate in the producer's output: {produced}"))?;

    let (consumed, consuming) = trial.measure(|| output(&mut tool("consumer")))?;
    let column =
        |name| column(&consumed, name).with_context(|| format!("no {name} in the consumer's output: {consumed}"));
    ensure!(column("data.consumed.in.nMsg")? == RECORDS as f64, "the consumer did not read every record: {consumed}");

    let cpu = |name, cost: Cost| Figure::cost(name, cost.broker_cpu.as_secs_f64() * 1e6 / RECORDS as f64, "µs/record");
    Ok(vec![
        cpu("CPU for the producer", producing),
        Figure::rate(producer_rate, "records/s").named("producer's rate"),
        cpu("CPU for the consumer", consuming),
        // Without the time to join the group, which Kafka delays by three seconds.
        Figure::rate(column("fetch.nMsg.sec")?, "records/s").named("consumer's rate"),
    ])
}

fn output(command: &mut Command) -> Result<String> {
    // The tools print numbers in the user's locale.
    let output = command.env("LC_ALL", "C").output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

/// The summary comes last, and reads "N records sent, R records/sec (…".
fn producer_rate(output: &str) -> Option<f64> {
    output.rsplit_once(" records sent, ")?.1.split(' ').next()?.parse().ok()
}

/// The consumer prints a line of names and a line of values.
fn column(output: &str, name: &str) -> Option<f64> {
    let mut lines = output.lines().skip_while(|line| !line.contains(name));
    let (names, values) = (lines.next()?, lines.last()?);
    names.split(", ").zip(values.split(", ")).find(|&(heading, _)| heading == name)?.1.parse().ok()
}
