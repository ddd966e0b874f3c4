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
    Growth(Mode),
    Neighbours(Mode),
}

const TABLES: [Table; 7] = [
    Table::Load(Mode::PageCache),
    Table::Load(Mode::Fsync),
    Table::Startup,
    Table::Growth(Mode::PageCache),
    Table::Growth(Mode::Fsync),
    Table::Neighbours(Mode::PageCache),
    Table::Neighbours(Mode::Fsync),
];

/// One side of the comparison that a table makes.
#[derive(Clone, Copy, PartialEq)]
pub enum Column {
    Of(Product),
    Usual,
    TenTimes,
    Alone,
    Beside,
}

impl Table {
    fn title(self) -> String {
        match self {
            Self::Load(Mode::PageCache) => r#"`log.durability = "page-cache"` against Kafka's defaults"#.into(),
            Self::Load(Mode::Fsync) => r#"`log.durability = "fsync"` against Kafka with `flush.messages=1`"#.into(),
            Self::Startup => "Starting on an empty directory, each with its defaults".into(),
            Self::Growth(mode) => format!(r#"kbroker at ten times the size, `log.durability = "{mode}"`"#),
            Self::Neighbours(mode) => format!(r#"A tailing consumer beside other work, `log.durability = "{mode}"`"#),
        }
    }

    /// The two sides, and the heading of their ratio.
    fn columns(self) -> (Column, Column, &'static str) {
        match self {
            Self::Load(_) | Self::Startup => (Product::Kbroker.into(), Product::Apache.into(), "kbroker's advantage"),
            Self::Growth(_) => (Column::Usual, Column::TenTimes, "ratio"),
            Self::Neighbours(_) => (Column::Alone, Column::Beside, "ratio"),
        }
    }
}

impl From<Product> for Column {
    fn from(product: Product) -> Self {
        Self::Of(product)
    }
}

impl fmt::Display for Column {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Of(product) => product.fmt(f),
            Self::Usual => f.write_str("usual"),
            Self::TenTimes => f.write_str("ten times"),
            Self::Alone => f.write_str("alone"),
            Self::Beside => f.write_str("beside"),
        }
    }
}

pub struct Report {
    preamble: String,
    rows: Vec<Row>,
}

/// One figure of one workload, from every run on either side.
struct Row {
    table: Table,
    workload: &'static str,
    figure: &'static str,
    runs: Vec<(Column, Figure)>,
}

impl Report {
    pub fn new(options: &Options) -> Result<Self> {
        let (runs, seconds) = (options.runs, options.seconds.as_secs_f64());
        let mut preamble = format!("{}.\nMedians of {runs} × {seconds} s.", hardware()?);
        if options.products().contains(&Product::Apache) && !options.workloads().is_empty() {
            preamble += &format!(" Kafka was warmed up for {} s.", options.warm_up.as_secs_f64());
        }
        Ok(Self { preamble, rows: Vec::new() })
    }

    /// Keeps the figures of one run, and shows them on stderr.
    pub fn add(&mut self, table: Table, workload: &'static str, column: impl Into<Column>, figures: Vec<Figure>) {
        let column = column.into();
        let shown: Vec<_> = figures.iter().map(|figure| format!("{} {figure}", figure.name)).collect();
        match table {
            Table::Load(mode) | Table::Growth(mode) | Table::Neighbours(mode) => {
                eprintln!("{column} {workload} ({mode}): {}", shown.join(", "))
            }
            Table::Startup => eprintln!("{column} {workload}: {}", shown.join(", ")),
        }
        for figure in figures {
            let key = (table, workload, figure.name);
            match self.rows.iter_mut().find(|row| (row.table, row.workload, row.figure) == key) {
                Some(row) => row.runs.push((column, figure)),
                None => self.rows.push(Row { table, workload, figure: figure.name, runs: vec![(column, figure)] }),
            }
        }
    }

    /// kbroker's advantage, if both brokers were measured.
    pub fn advantage(&self, mode: Mode, workload: &str, figure: &str) -> Option<f64> {
        self.rows
            .iter()
            .find(|row| (row.table, row.workload, row.figure) == (Table::Load(mode), workload, figure))?
            .ratio()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.rows.is_empty() {
            writeln!(f, "{}", self.preamble)?;
        }
        for table in TABLES {
            let mut rows = self.rows.iter().filter(|row| row.table == table).peekable();
            if rows.peek().is_some() {
                let (first, second, ratio) = table.columns();
                writeln!(f, "\n### {}\n", table.title())?;
                writeln!(f, "| Workload | Figure | {first} | {second} | {ratio} |\n|---|---|--:|--:|--:|")?;
                rows.try_for_each(|row| writeln!(f, "{row}"))?;
            }
        }
        Ok(())
    }
}

impl Row {
    fn medians(&self) -> (Option<Figure>, Option<Figure>) {
        let median = |column| Figure::median(self.runs.iter().filter(|run| run.0 == column).map(|run| run.1).collect());
        let (first, second, _) = self.table.columns();
        (median(first), median(second))
    }

    fn ratio(&self) -> Option<f64> {
        let (first, second) = self.medians();
        Some(first?.advantage_over(second?))
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ((first, second), ratio) = (self.medians(), self.ratio().map(|ratio| format!("{}×", rounded(ratio))));
        write!(f, "| {} | {} | {} | {} | {} |", self.workload, self.figure, cell(first), cell(second), cell(ratio))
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
