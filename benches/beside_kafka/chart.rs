//! Draws kbroker's advantage by workload as SVG: bars from 1× on a logarithmic scale, one for each durability mode.
//!
//! The chart has no background and its colours are mid-tones, so that it reads on light and dark pages alike.

use std::fmt::{self, Write};

use anyhow::{Result, ensure};

use crate::broker::Mode;
use crate::figure::rounded;
use crate::report::Report;

const TITLE: &str = "kbroker's advantage over Apache Kafka (logarithmic scale)";

/// The chart has two panels side by side, which share their rows and their scale.
const PANEL_HEADINGS: [&str; 2] = ["Higher rate, or lower median latency", "Less CPU"];

/// A row of the chart, which shows one workload.
struct ChartRow {
    workload: &'static str,
    /// The name of the figure that each panel shows.
    figures: [&'static str; 2],
}

const ROWS: &[ChartRow] = &[
    ChartRow { workload: "small", figures: ["rate", "CPU"] },
    ChartRow { workload: "bulk", figures: ["rate", "CPU"] },
    ChartRow { workload: "lz4", figures: ["rate", "CPU"] },
    ChartRow { workload: "wide", figures: ["rate", "CPU"] },
    ChartRow { workload: "fetch", figures: ["rate", "CPU"] },
    ChartRow { workload: "commit", figures: ["rate", "CPU"] },
    ChartRow { workload: "transact", figures: ["rate", "CPU"] },
    ChartRow { workload: "latency", figures: ["p50", "CPU"] },
];

/// The bars of one durability mode.
struct Series {
    mode: Mode,
    colour: &'static str,
    label: &'static str,
}

const SERIES: [Series; 2] = [
    Series { mode: Mode::PageCache, colour: "#3987e5", label: "page-cache, against Kafka's defaults" },
    Series { mode: Mode::Fsync, colour: "#d9772b", label: "fsync, against Kafka with flush.messages=1" },
];

const TEXT_COLOUR: &str = "#737d88";
/// The ratios that get a grid line, if the scale reaches them.
const TICKS: [f64; 9] = [0.1, 0.2, 0.5, 1.0, 2.0, 5.0, 10.0, 20.0, 50.0];

const LEFT_MARGIN: f64 = 76.0;
const TOP_MARGIN: f64 = 88.0;
const BOTTOM_MARGIN: f64 = 24.0;
const PANEL_WIDTH: f64 = 330.0;
/// The rest of a panel is for the label of its longest bar.
const AXIS_WIDTH: f64 = 270.0;
const ROW_HEIGHT: f64 = 34.0;
const BAR_HEIGHT: f64 = 12.0;
const BAR_GAP: f64 = 1.0;

/// Returns the chart as SVG. Fails if no workload of the chart was measured on both brokers.
pub fn draw(report: &Report) -> Result<String> {
    let rows: Vec<_> = ROWS.iter().filter(|row| !row_ratios(report, row).is_empty()).collect();
    ensure!(!rows.is_empty(), "there is nothing to chart: run a workload such as `small` on both brokers");

    // The scale covers every bar, and at least 1× to 2×.
    let ratios: Vec<_> = rows.iter().flat_map(|row| row_ratios(report, row)).collect();
    let min_ratio = ratios.iter().copied().fold(1.0, f64::min);
    let max_ratio = ratios.iter().copied().fold(2.0, f64::max);
    let chart = Chart { report, rows, min_ratio, max_ratio };

    let mut svg = String::new();
    chart.write_header(&mut svg)?;
    chart.write_row_labels(&mut svg)?;
    write_legend(&mut svg)?;
    for (panel, heading) in PANEL_HEADINGS.into_iter().enumerate() {
        write_text(&mut svg, panel_left(panel), TOP_MARGIN - 10.0, r#"font-weight="bold""#, heading)?;
        chart.write_grid(&mut svg, panel)?;
        chart.write_bars(&mut svg, panel)?;
    }
    writeln!(svg, "</svg>")?;
    Ok(svg)
}

/// Returns kbroker's advantage, if it can be drawn. A run too short for the CPU's clock gives zero, infinity or NaN.
fn drawable_ratio(report: &Report, mode: Mode, workload: &str, figure: &str) -> Option<f64> {
    report.advantage(mode, workload, figure).filter(|ratio| ratio.is_normal())
}

/// Returns the ratios of all the bars in a row.
fn row_ratios(report: &Report, row: &ChartRow) -> Vec<f64> {
    let mut ratios = Vec::new();
    for figure in row.figures {
        for series in &SERIES {
            if let Some(ratio) = drawable_ratio(report, series.mode, row.workload, figure) {
                ratios.push(ratio);
            }
        }
    }
    ratios
}

struct Chart<'a> {
    report: &'a Report,
    /// The rows that have at least one bar.
    rows: Vec<&'static ChartRow>,
    /// The ratio at the left end of a panel's axis.
    min_ratio: f64,
    /// The ratio at the right end of a panel's axis.
    max_ratio: f64,
}

impl Chart<'_> {
    /// Returns the horizontal position of a ratio in a panel.
    fn x(&self, panel: usize, ratio: f64) -> f64 {
        let fraction_of_axis = (ratio / self.min_ratio).log(self.max_ratio / self.min_ratio);
        (panel_left(panel) + AXIS_WIDTH * fraction_of_axis).round()
    }

    /// Returns the vertical position at which the last row ends.
    fn bottom(&self) -> f64 {
        row_top(self.rows.len())
    }

    fn write_header(&self, svg: &mut String) -> fmt::Result {
        let width = LEFT_MARGIN + PANEL_WIDTH * PANEL_HEADINGS.len() as f64;
        let height = self.bottom() + BOTTOM_MARGIN;
        write!(svg, r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" "#)?;
        write!(svg, r#"viewBox="0 0 {width} {height}" "#)?;
        writeln!(svg, r#"font-family="sans-serif" font-size="12" fill="{TEXT_COLOUR}" role="img">"#)?;
        writeln!(svg, "<title>{TITLE}</title>")?;
        write_text(svg, LEFT_MARGIN, 20.0, r#"font-size="15" font-weight="bold""#, TITLE)
    }

    fn write_row_labels(&self, svg: &mut String) -> fmt::Result {
        for (index, row) in self.rows.iter().enumerate() {
            write_text(svg, LEFT_MARGIN - 10.0, row_top(index) + 21.0, r#"text-anchor="end""#, row.workload)?;
        }
        Ok(())
    }

    fn write_grid(&self, svg: &mut String, panel: usize) -> fmt::Result {
        let bottom = self.bottom();
        for tick in TICKS {
            if tick < self.min_ratio || tick > self.max_ratio {
                continue;
            }
            let x = self.x(panel, tick);
            let opacity = if tick == 1.0 { 0.9 } else { 0.2 };
            writeln!(svg, r#"<path d="M{x} {TOP_MARGIN}V{bottom}" stroke="{TEXT_COLOUR}" opacity="{opacity}"/>"#)?;
            write_text(svg, x, bottom + 15.0, r#"text-anchor="middle""#, &format!("{tick}×"))?;
        }
        Ok(())
    }

    fn write_bars(&self, svg: &mut String, panel: usize) -> fmt::Result {
        for (row_index, row) in self.rows.iter().enumerate() {
            for (series_index, series) in SERIES.iter().enumerate() {
                let Some(ratio) = drawable_ratio(self.report, series.mode, row.workload, row.figures[panel]) else {
                    continue;
                };
                // A bar grows from 1×: to the right where kbroker is better, and to the left where it is worse.
                let left = self.x(panel, ratio.min(1.0));
                let right = self.x(panel, ratio.max(1.0));
                let top = row_top(row_index) + 4.0 + (BAR_HEIGHT + BAR_GAP) * series_index as f64;
                write_bar(svg, left, right, top, series.colour)?;
                write_text(svg, right + 4.0, top + 10.0, r#"font-size="11""#, &format!("{}×", rounded(ratio)))?;
            }
        }
        Ok(())
    }
}

fn panel_left(panel: usize) -> f64 {
    LEFT_MARGIN + PANEL_WIDTH * panel as f64
}

fn row_top(row: usize) -> f64 {
    TOP_MARGIN + ROW_HEIGHT * row as f64
}

/// Writes a square of colour and a label for each series. The entries line up with the panels.
fn write_legend(svg: &mut String) -> fmt::Result {
    for (index, series) in SERIES.iter().enumerate() {
        let left = panel_left(index);
        write_bar(svg, left, left + BAR_HEIGHT, 35.0, series.colour)?;
        write_text(svg, left + 18.0, 45.0, "", series.label)?;
    }
    Ok(())
}

fn write_bar(svg: &mut String, left: f64, right: f64, top: f64, colour: &str) -> fmt::Result {
    let width = right - left;
    writeln!(svg, r#"<rect x="{left}" y="{top}" width="{width}" height="{BAR_HEIGHT}" rx="2" fill="{colour}"/>"#)
}

fn write_text(svg: &mut String, x: f64, y: f64, attributes: &str, content: &str) -> fmt::Result {
    writeln!(svg, r#"<text x="{x}" y="{y}" {attributes}>{content}</text>"#)
}
