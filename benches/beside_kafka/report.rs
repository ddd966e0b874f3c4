//! Collects the figures of every run, and prints their medians and ratios as Markdown.

use std::process::Command;
use std::{fmt, fs, thread};

use anyhow::Result;

use crate::broker::{Mode, Product};
use crate::figure::{Figure, rounded};
use crate::options::Options;
use crate::process::{read_field, read_size_field};

/// A table of the report. Each table compares two columns.
#[derive(Clone, Copy, PartialEq)]
pub enum Table {
    /// Compares kbroker with Kafka under load.
    Load(Mode),
    /// Compares the start of kbroker with the start of Kafka.
    Startup,
    /// Compares kbroker at its usual size with kbroker at ten times that size.
    Growth(Mode),
    /// Compares a consumer's latency on an otherwise idle kbroker with its latency beside other work.
    Neighbours(Mode),
    /// Compares three kbrokers with three nodes of Kafka under load.
    Replicated(Mode),
    /// Compares how long writes pause when one of three nodes fails.
    Failover,
    /// Compares the same pauses with many partitions and committed offsets.
    LargeFailover,
    /// Compares kbroker while it uploads a backup with kbroker while it does not.
    Backup(Mode),
    /// Compares what kbroker reads from an S3 server with a plain download of the same objects.
    Download,
}

/// The tables in the order in which they are printed.
const TABLES: [Table; 14] = [
    Table::Load(Mode::PageCache),
    Table::Load(Mode::Fsync),
    Table::Startup,
    Table::Growth(Mode::PageCache),
    Table::Growth(Mode::Fsync),
    Table::Neighbours(Mode::PageCache),
    Table::Neighbours(Mode::Fsync),
    Table::Replicated(Mode::PageCache),
    Table::Replicated(Mode::Fsync),
    Table::Failover,
    Table::LargeFailover,
    Table::Backup(Mode::PageCache),
    Table::Backup(Mode::Fsync),
    Table::Download,
];

/// One side of the comparison that a table makes.
#[derive(Clone, Copy, PartialEq)]
pub enum Column {
    Product(Product),
    Usual,
    TenTimes,
    Alone,
    Beside,
    BackupOn,
    BackupOff,
    PlainDownload,
}

/// The two sides that a table compares, and the heading of their ratio.
struct Comparison {
    first: Column,
    second: Column,
    ratio_heading: &'static str,
}

impl Table {
    fn title(self) -> String {
        match self {
            Self::Load(Mode::PageCache) => r#"`log.durability = "page-cache"` against Kafka's defaults"#.into(),
            Self::Load(Mode::Fsync) => r#"`log.durability = "fsync"` against Kafka with `flush.messages=1`"#.into(),
            Self::Startup => "Starting on an empty directory, each with its defaults".into(),
            Self::Growth(mode) => format!(r#"kbroker at ten times the size, `log.durability = "{mode}"`"#),
            Self::Neighbours(mode) => format!(r#"A tailing consumer beside other work, `log.durability = "{mode}"`"#),
            Self::Replicated(mode) => format!("Three nodes, {}", Self::Load(mode).title()),
            Self::Failover => "The pause of writes when one of three nodes fails".into(),
            Self::LargeFailover => format!("{}, with 10,000 partitions and 100,000 offsets", Self::Failover.title()),
            Self::Backup(mode) => format!(r#"kbroker with and without a backup, `log.durability = "{mode}"`"#),
            Self::Download => "Reading from an S3 server".into(),
        }
    }

    fn comparison(self) -> Comparison {
        match self {
            Self::Load(_) | Self::Startup | Self::Replicated(_) | Self::Failover | Self::LargeFailover => Comparison {
                first: Column::Product(Product::Kbroker),
                second: Column::Product(Product::Apache),
                ratio_heading: "kbroker's advantage",
            },
            Self::Growth(_) => Comparison { first: Column::Usual, second: Column::TenTimes, ratio_heading: "ratio" },
            Self::Neighbours(_) => Comparison { first: Column::Alone, second: Column::Beside, ratio_heading: "ratio" },
            Self::Backup(_) => {
                Comparison { first: Column::BackupOn, second: Column::BackupOff, ratio_heading: "advantage" }
            }
            Self::Download => Comparison {
                first: Column::Product(Product::Kbroker),
                second: Column::PlainDownload,
                ratio_heading: "kbroker's advantage",
            },
        }
    }
}

impl From<Product> for Column {
    fn from(product: Product) -> Self {
        Self::Product(product)
    }
}

impl fmt::Display for Column {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Product(product) => product.fmt(f),
            Self::Usual => f.write_str("usual"),
            Self::TenTimes => f.write_str("ten times"),
            Self::Alone => f.write_str("alone"),
            Self::Beside => f.write_str("beside"),
            Self::BackupOn => f.write_str("with"),
            Self::BackupOff => f.write_str("without"),
            Self::PlainDownload => f.write_str("curl"),
        }
    }
}

/// All the figures measured so far. Displaying the report gives its Markdown.
pub struct Report {
    /// Describes the machine and the length of the runs.
    preamble: String,
    rows: Vec<Row>,
}

/// One figure of one workload, from every run on either side.
struct Row {
    table: Table,
    workload: &'static str,
    figure_name: &'static str,
    samples: Vec<Sample>,
}

/// The figure from one run, and the side on which it was measured.
struct Sample {
    column: Column,
    figure: Figure,
}

impl Report {
    /// Returns a report without figures, which describes this machine and the options.
    pub fn new(options: &Options) -> Result<Self> {
        let seconds = options.seconds.as_secs_f64();
        let mut preamble = format!("{}.\nMedians of {} × {seconds} s.", describe_hardware()?, options.runs);
        if options.warms_up_kafka() {
            preamble += &format!(" Kafka was warmed up for {} s.", options.warm_up.as_secs_f64());
        }
        Ok(Self { preamble, rows: Vec::new() })
    }

    /// Adds a sentence to the top of the report, and shows it on stderr.
    pub fn add_remark(&mut self, remark: &str) {
        eprintln!("{remark}");
        self.preamble += &format!("\n{remark}");
    }

    /// Keeps the figures of one run, and shows them on stderr.
    pub fn add(&mut self, table: Table, workload: &'static str, column: impl Into<Column>, figures: Vec<Figure>) {
        let column = column.into();
        print_progress(table, workload, column, &figures);

        for figure in figures {
            let sample = Sample { column, figure };
            match self.rows.iter_mut().find(|row| row.matches(table, workload, figure.name)) {
                Some(row) => row.samples.push(sample),
                None => self.rows.push(Row { table, workload, figure_name: figure.name, samples: vec![sample] }),
            }
        }
    }

    /// Returns how many times better kbroker's figure is than Kafka's, if both brokers were measured.
    pub fn advantage(&self, mode: Mode, workload: &str, figure_name: &str) -> Option<f64> {
        let row = self.rows.iter().find(|row| row.matches(Table::Load(mode), workload, figure_name))?;
        row.ratio()
    }
}

fn print_progress(table: Table, workload: &str, column: Column, figures: &[Figure]) {
    let figures: Vec<_> = figures.iter().map(|figure| format!("{} {figure}", figure.name)).collect();
    let figures = figures.join(", ");
    match table {
        Table::Load(mode)
        | Table::Growth(mode)
        | Table::Neighbours(mode)
        | Table::Replicated(mode)
        | Table::Backup(mode) => {
            eprintln!("{column} {workload} ({mode}): {figures}")
        }
        Table::Startup | Table::Failover | Table::LargeFailover | Table::Download => {
            eprintln!("{column} {workload}: {figures}")
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.rows.is_empty() {
            writeln!(f, "{}", self.preamble)?;
        }
        for table in TABLES {
            let rows: Vec<_> = self.rows.iter().filter(|row| row.table == table).collect();
            if rows.is_empty() {
                continue;
            }
            let Comparison { first, second, ratio_heading } = table.comparison();
            writeln!(f, "\n### {}\n", table.title())?;
            writeln!(f, "| Workload | Figure | {first} | {second} | {ratio_heading} |")?;
            writeln!(f, "|---|---|--:|--:|--:|")?;
            for row in rows {
                writeln!(f, "{row}")?;
            }
        }
        Ok(())
    }
}

impl Row {
    fn matches(&self, table: Table, workload: &str, figure_name: &str) -> bool {
        self.table == table && self.workload == workload && self.figure_name == figure_name
    }

    /// Returns the median of one side's runs, or `None` if that side was not measured.
    fn median(&self, column: Column) -> Option<Figure> {
        let samples = self.samples.iter().filter(|sample| sample.column == column);
        Figure::median(samples.map(|sample| sample.figure).collect())
    }

    /// Returns how many times better the first side's median is than the second side's.
    fn ratio(&self) -> Option<f64> {
        let comparison = self.table.comparison();
        let first = self.median(comparison.first)?;
        let second = self.median(comparison.second)?;
        Some(first.advantage_over(second))
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let comparison = self.table.comparison();
        let first = cell(self.median(comparison.first));
        let second = cell(self.median(comparison.second));
        let ratio = cell(self.ratio().map(|ratio| format!("{}×", rounded(ratio))));
        write!(f, "| {} | {} | {first} | {second} | {ratio} |", self.workload, self.figure_name)
    }
}

/// Returns the text of a table cell, which is a dash for a missing value.
fn cell(value: Option<impl ToString>) -> String {
    match value {
        Some(value) => value.to_string(),
        None => "–".to_owned(),
    }
}

fn describe_hardware() -> Result<String> {
    const BYTES_PER_GIB: f64 = 1024.0 * 1024.0 * 1024.0;

    let cores = thread::available_parallelism()?;
    // Not every architecture names its processor.
    let processor = read_field("/proc/cpuinfo", "model name").unwrap_or_else(|_| std::env::consts::ARCH.to_owned());
    let memory_gib = read_size_field("/proc/meminfo", "MemTotal")? as f64 / BYTES_PER_GIB;
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease")?;
    let file_system = file_system_type().unwrap_or_else(|| "an unknown file system".to_owned());
    Ok(format!("{cores} cores of {processor}, {memory_gib:.0} GiB, Linux {}, data on {file_system}", kernel.trim()))
}

/// Returns the type of the file system that holds the brokers' data.
fn file_system_type() -> Option<String> {
    let df = Command::new("df").args(["--output=fstype", env!("CARGO_TARGET_TMPDIR")]).output().ok()?;
    let output = String::from_utf8(df.stdout).ok()?;
    // The first line is a heading.
    Some(output.lines().nth(1)?.to_owned())
}
