//! Generates the reference part of `docs/configuration.md` from the table, and tests that the page is up to date.

use super::definition::{Definition, Status};
use super::table;

const PAGE: &str = include_str!("../../docs/configuration.md");
/// Everything after this line of the page is generated.
const MARKER: &str =
    "<!-- Generated from src/settings/table. When it is stale, `cargo test reference` prints it anew. -->\n";

fn status_name(status: Status) -> &'static str {
    match status {
        Status::Honoured => "honoured",
        Status::InReplicaSet => "honoured in a replica set",
        Status::WithObjectStorage => "honoured with object storage",
        Status::NoEffect => "no effect",
        Status::Inactive => "inactive",
        Status::Refused => "refused",
    }
}

fn default_cell(definition: &Definition) -> String {
    if let Some(broker_setting) = definition.inherits {
        return format!("from `{broker_setting}`");
    }
    match definition.default {
        None | Some("") => "none".into(),
        Some(default) => format!("`{default}`"),
    }
}

/// Shortens the wording that error messages use for the valid values.
fn values_cell(definition: &Definition) -> String {
    let values = definition.valid_values().replace("a whole number from ", "").replace(" without empty items", "");
    let is_only_a_minimum = values.parse::<i64>().is_ok();
    if is_only_a_minimum { format!("{values} or more") } else { values }
}

fn table_row(definition: &Definition) -> String {
    let Definition { name, help, .. } = definition;
    let default = default_cell(definition);
    let values = values_cell(definition);
    let status = status_name(definition.status);
    let dynamic = if definition.is_writable() { ", dynamic" } else { "" };
    format!("| `{name}` | {default} | {values} | {status}{dynamic} | {help} |\n")
}

/// Formats settings that share their status and their help text as one paragraph, which only names them.
fn shared_paragraph(definitions: &[&Definition]) -> String {
    let Definition { help, status, .. } = definitions[0];
    let names: Vec<_> = definitions.iter().map(|definition| format!("`{}`", definition.name)).collect();
    format!("\n{help} Status: **{}**.\n{}\n", status_name(*status), names.join(", "))
}

/// Groups the settings that share their status and their help text, in the order of the table.
fn group_by_help(definitions: impl IntoIterator<Item = &'static Definition>) -> Vec<Vec<&'static Definition>> {
    let mut groups: Vec<Vec<&Definition>> = Vec::new();
    for definition in definitions {
        let is_alike = |other: &Definition| other.status == definition.status && other.help == definition.help;
        match groups.iter_mut().find(|group| is_alike(group[0])) {
            Some(group) => group.push(definition),
            None => groups.push(vec![definition]),
        }
    }
    groups
}

fn section(title: &str, definitions: impl IntoIterator<Item = &'static Definition>) -> String {
    let mut rows = String::new();
    let mut paragraphs = String::new();
    for group in group_by_help(definitions) {
        if let [definition] = group[..] {
            rows += &table_row(definition);
        } else {
            paragraphs += &shared_paragraph(&group);
        }
    }
    format!(
        "\n### {title}\n\n| Name | Default | Values | Status | Meaning |\n|---|---|---|---|---|\n{rows}{paragraphs}"
    )
}

#[test]
fn the_reference_is_current() {
    let mut generated = String::new();
    for area in &table::AREAS {
        generated += &section(area.title, area.settings);
    }
    generated += &section("Settings of a topic", table::topic_settings());
    generated += &section("Settings of a group", table::group_settings());

    let (_, published) = PAGE.split_once(MARKER).unwrap();
    assert!(
        generated == published,
        "docs/configuration.md is stale. After its marker, it should read:\n{generated}\n-- end --"
    );
}
