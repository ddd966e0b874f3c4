//! Collects the figures of every run, and prints their medians and ratios as Markdown.

use std::process::Command;
use std::{fmt, fs, thread};

use anyhow::Result;

use crate::broker::{Mode, Product};
use crate::figure::{Figure, rounded};
use crate::options::Options;
use crate::process::{field, size_field};

#[derive(Clone, Copy, PartialEq)]
pub enum Table {
    Load(Mode),
    Startup,
}

const TABLES: [(Table, &str); 3] = [
    (Table::Load(Mode::PageCache), r#"`log.durability = "page-cache"` against Kafka's defaults"#),
    (Table::Load(Mode::Fsync), r#"`log.durability = "fsync"` against Kafka with `flush.messages=1`"#),
    (Table::Startup, "Starting on an empty directory, each with its defaults"),
];

pub struct Report {
    preamble: String,
    rows: Vec<Row>,
}

/// One figure of one workload, from every run on either broker.
struct Row {
    table: Table,
    workload: &'static str,
    figure: &'static str,
    runs: Vec<(Product, Figure)>,
}

impl Report {
    pub fn new(options: &Options) -> Result<Self> {
        let (runs, seconds) = (options.runs, options.seconds.as_secs_f64());
        let mut preamble = format!("{}.\nMedians of {runs} × {seconds} s.", hardware()?);
        if options.products().contains(&Product::Apache) {
            preamble += &format!(" Kafka was warmed up for {} s.", options.warm_up.as_secs_f64());
        }
        Ok(Self { preamble, rows: Vec::new() })
    }

    /// Keeps the figures of one run, and shows them on stderr.
    pub fn add(&mut self, table: Table, workload: &'static str, product: Product, figures: Vec<Figure>) {
        let shown: Vec<_> = figures.iter().map(|figure| format!("{} {figure}", figure.name)).collect();
        match table {
            Table::Load(mode) => eprintln!("{product} {workload} ({mode}): {}", shown.join(", ")),
            Table::Startup => eprintln!("{product} {workload}: {}", shown.join(", ")),
        }
        for figure in figures {
            let key = (table, workload, figure.name);
            match self.rows.iter_mut().find(|row| (row.table, row.workload, row.figure) == key) {
                Some(row) => row.runs.push((product, figure)),
                None => self.rows.push(Row { table, workload, figure: figure.name, runs: vec![(product, figure)] }),
            }
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.rows.is_empty() {
            writeln!(f, "{}", self.preamble)?;
        }
        for (table, title) in TABLES {
            let mut rows = self.rows.iter().filter(|row| row.table == table).peekable();
            if rows.peek().is_some() {
                writeln!(f, "\n### {title}\n")?;
                writeln!(f, "| Workload | Figure | kbroker | Kafka | kbroker's advantage |\n|---|---|--:|--:|--:|")?;
                rows.try_for_each(|row| writeln!(f, "{row}"))?;
            }
        }
        Ok(())
    }
}

impl Row {
    fn median(&self, product: Product) -> Option<Figure> {
        Figure::median(self.runs.iter().filter(|(of, _)| *of == product).map(|&(_, figure)| figure).collect())
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kbroker, kafka) = (self.median(Product::Kbroker), self.median(Product::Apache));
        let advantage = kbroker.zip(kafka).map(|(ours, theirs)| format!("{}×", rounded(ours.advantage_over(theirs))));
        write!(f, "| {} | {} | {} | {} | {} |", self.workload, self.figure, cell(kbroker), cell(kafka), cell(advantage))
    }
}

fn cell(value: Option<impl ToString>) -> String {
    value.map_or("–".to_owned(), |value| value.to_string())
}

fn hardware() -> Result<String> {
    let cores = thread::available_parallelism()?;
    // Not every architecture names its processor.
    let processor = field("/proc/cpuinfo", "model name").unwrap_or_else(|_| std::env::consts::ARCH.to_owned());
    let memory_gib = size_field("/proc/meminfo", "MemTotal")? as f64 / f64::from(1 << 30);
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease")?;
    let file_system = file_system().unwrap_or_else(|| "an unknown file system".to_owned());
    Ok(format!("{cores} cores of {processor}, {memory_gib:.0} GiB, Linux {}, data on {file_system}", kernel.trim()))
}

fn file_system() -> Option<String> {
    let df = Command::new("df").args(["--output=fstype", env!("CARGO_TARGET_TMPDIR")]).output().ok()?;
    Some(String::from_utf8(df.stdout).ok()?.lines().nth(1)?.to_owned())
}
