//! Draws kbroker's advantage by workload as SVG: bars from 1× on a logarithmic scale, one for each durability mode.
//!
//! There is no background, and the colours are mid-tones, so that it reads on light and dark pages alike.

use std::fmt::Write;

use anyhow::{Result, ensure};

use crate::broker::Mode;
use crate::figure::rounded;
use crate::report::Report;

const PANELS: [&str; 2] = ["Higher rate, or lower median latency", "Less CPU"];

/// Each workload's figure in each panel.
const ROWS: [(&str, [&str; 2]); 8] = [
    ("small", ["rate", "CPU"]),
    ("bulk", ["rate", "CPU"]),
    ("lz4", ["rate", "CPU"]),
    ("wide", ["rate", "CPU"]),
    ("fetch", ["rate", "CPU"]),
    ("commit", ["rate", "CPU"]),
    ("transact", ["rate", "CPU"]),
    ("latency", ["p50", "CPU"]),
];

const SERIES: [(Mode, &str, &str); 2] = [
    (Mode::PageCache, "#3987e5", "page-cache, against Kafka's defaults"),
    (Mode::Fsync, "#d9772b", "fsync, against Kafka with flush.messages=1"),
];
const INK: &str = "#737d88";
const TICKS: [f64; 9] = [0.1, 0.2, 0.5, 1.0, 2.0, 5.0, 10.0, 20.0, 50.0];

const LEFT: f64 = 76.0;
const TOP: f64 = 88.0;
const PANEL_WIDTH: f64 = 330.0;
/// The rest of a panel is for the label of its longest bar.
const AXIS_WIDTH: f64 = 270.0;
const ROW_HEIGHT: f64 = 34.0;
const BAR_HEIGHT: f64 = 12.0;

pub fn draw(report: &Report) -> Result<String> {
    // A run too short for the CPU's clock gives no ratio.
    let advantage = |mode, workload, figure| report.advantage(mode, workload, figure).filter(|it| it.is_normal());
    let ratios = |&(workload, figures): &(&'static str, [&'static str; 2])| {
        figures.into_iter().flat_map(move |figure| SERIES.map(|(mode, ..)| advantage(mode, workload, figure))).flatten()
    };
    let rows: Vec<_> = ROWS.into_iter().filter(|row| ratios(row).next().is_some()).collect();
    ensure!(!rows.is_empty(), "there is nothing to chart: run a workload such as `small` on both brokers");
    let (low, high) =
        rows.iter().flat_map(ratios).fold((1.0_f64, 2.0_f64), |(low, high), it| (low.min(it), high.max(it)));

    let bottom = TOP + ROW_HEIGHT * rows.len() as f64;
    let (width, height) = (LEFT + PANEL_WIDTH * PANELS.len() as f64, bottom + 24.0);
    let mut svg = format!(r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" "#);
    writeln!(
        svg,
        r#"viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12" fill="{INK}" role="img">"#
    )?;
    let title = "kbroker's advantage over Apache Kafka (logarithmic scale)";
    writeln!(svg, "<title>{title}</title>")?;
    text(&mut svg, LEFT, 20.0, r#"font-size="15" font-weight="bold""#, title)?;
    for (row, (workload, _)) in rows.iter().enumerate() {
        text(&mut svg, LEFT - 10.0, TOP + ROW_HEIGHT * row as f64 + 21.0, r#"text-anchor="end""#, workload)?;
    }
    for (series, (_, colour, label)) in SERIES.into_iter().enumerate() {
        let left = LEFT + PANEL_WIDTH * series as f64;
        bar(&mut svg, left, left + BAR_HEIGHT, 35.0, colour)?;
        text(&mut svg, left + 18.0, 45.0, "", label)?;
    }

    for (panel, heading) in PANELS.into_iter().enumerate() {
        let left = LEFT + PANEL_WIDTH * panel as f64;
        let x = |ratio: f64| (left + AXIS_WIDTH * (ratio / low).log(high / low)).round();
        text(&mut svg, left, TOP - 10.0, r#"font-weight="bold""#, heading)?;
        for tick in TICKS.into_iter().filter(|tick| (low..=high).contains(tick)) {
            let opacity = if tick == 1.0 { 0.9 } else { 0.2 };
            writeln!(svg, r#"<path d="M{} {TOP}V{bottom}" stroke="{INK}" opacity="{opacity}"/>"#, x(tick))?;
            text(&mut svg, x(tick), bottom + 15.0, r#"text-anchor="middle""#, &format!("{tick}×"))?;
        }
        for (row, (workload, figures)) in rows.iter().enumerate() {
            for (series, (mode, colour, _)) in SERIES.into_iter().enumerate() {
                let Some(ratio) = advantage(mode, workload, figures[panel]) else { continue };
                let top = TOP + ROW_HEIGHT * row as f64 + 4.0 + (BAR_HEIGHT + 1.0) * series as f64;
                let right = x(ratio.max(1.0));
                bar(&mut svg, x(ratio.min(1.0)), right, top, colour)?;
                text(&mut svg, right + 4.0, top + 10.0, r#"font-size="11""#, &format!("{}×", rounded(ratio)))?;
            }
        }
    }
    Ok(svg + "</svg>\n")
}

fn bar(svg: &mut String, left: f64, right: f64, top: f64, colour: &str) -> std::fmt::Result {
    let width = right - left;
    writeln!(svg, r#"<rect x="{left}" y="{top}" width="{width}" height="{BAR_HEIGHT}" rx="2" fill="{colour}"/>"#)
}

fn text(svg: &mut String, x: f64, y: f64, attributes: &str, content: &str) -> std::fmt::Result {
    writeln!(svg, r#"<text x="{x}" y="{y}" {attributes}>{content}</text>"#)
}
