//! Keeps the reference in `docs/configuration.md` equal to the table.

use super::definition::{Definition, Status};
use super::table;

const PAGE: &str = include_str!("../../docs/configuration.md");
const MARKER: &str =
    "<!-- Generated from src/settings/table. When it is stale, `cargo test reference` prints it anew. -->\n";

fn status(setting: &Definition) -> &'static str {
    match setting.status {
        Status::Honoured => "honoured",
        Status::NoEffect => "no effect",
        Status::Inactive => "inactive",
        Status::Refused => "refused",
    }
}

fn row(setting: &Definition) -> String {
    let default = match (setting.inherits, setting.default) {
        (Some(parent), _) => format!("from `{parent}`"),
        (None, None | Some("")) => "none".into(),
        (None, Some(default)) => format!("`{default}`"),
    };
    let values = setting.expects().replace("a whole number from ", "").replace(" without empty items", "");
    let values = if values.parse::<i64>().is_ok() { format!("{values} or more") } else { values };
    let dynamic = if setting.is_writable() { ", dynamic" } else { "" };
    format!("| `{}` | {default} | {values} | {}{dynamic} | {} |\n", setting.name, status(setting), setting.help)
}

/// Settings that share their help are only named, under that line.
fn section(title: &str, settings: &[&Definition]) -> String {
    let mut rows = String::new();
    let mut lists = String::new();
    let mut done = Vec::new();
    for setting in settings {
        let key = (setting.status, setting.help);
        let alike: Vec<_> = settings.iter().filter(|other| (other.status, other.help) == key).collect();
        if alike.len() == 1 {
            rows += &row(setting);
        } else if !done.contains(&key) {
            done.push(key);
            let names: Vec<_> = alike.iter().map(|other| format!("`{}`", other.name)).collect();
            lists += &format!("\n{} Status: **{}**.\n{}\n", setting.help, status(setting), names.join(", "));
        }
    }
    format!("\n### {title}\n\n| Name | Default | Values | Status | Meaning |\n|---|---|---|---|---|\n{rows}{lists}")
}

#[test]
fn the_reference_is_current() {
    let (_, published) = PAGE.split_once(MARKER).unwrap();
    let mut page = String::new();
    for (title, settings) in table::AREAS {
        page += &section(title, &Vec::from_iter(settings));
    }
    page += &section("Settings of a topic", &Vec::from_iter(table::topic_settings()));
    page += &section("Settings of a group", &Vec::from_iter(table::group_settings()));

    assert!(page == published, "docs/configuration.md is stale. After its marker, it should read:\n{page}\n-- end --");
}
