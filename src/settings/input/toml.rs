//! TOML files, in which tables and dotted keys both spell Kafka's dotted names.

use toml::de::{DeTable, DeValue};

use super::{Entry, Written};
use crate::settings::error::{Origin, SettingsError};

pub fn is_valid(text: &str) -> bool {
    DeTable::parse(text).is_ok()
}

/// The settings of a TOML file in the order of its lines, with tables flattened to dotted names, and its lists of tables.
pub fn read(name: &str, text: &str) -> Result<(Vec<Written>, Vec<Entry>), SettingsError> {
    let file = TomlFile { name, text };
    let table = DeTable::parse(file.text).map_err(|error| file.syntax_error(&error))?.into_inner();
    let (mut settings, mut entries) = (DeTable::default(), Vec::new());
    for (key, value) in table {
        let tables = value.get_ref().as_array().filter(|items| !items.is_empty()).and_then(|items| {
            items.iter().map(|item| Some((item.span().start, item.get_ref().as_table()?))).collect::<Option<Vec<_>>>()
        });
        let Some(tables) = tables else {
            settings.insert(key, value);
            continue;
        };
        for (position, table) in tables {
            entries.push(Entry {
                list: key.get_ref().to_string(),
                origin: file.origin(position),
                fields: file.in_order(table)?,
            });
        }
    }
    Ok((file.in_order(&settings)?, entries))
}

struct TomlFile<'a> {
    name: &'a str,
    text: &'a str,
}

impl TomlFile<'_> {
    fn origin(&self, position: usize) -> Origin {
        let line = 1 + self.text.bytes().take(position).filter(|byte| *byte == b'\n').count();
        Origin::File { name: self.name.to_owned(), line }
    }

    fn syntax_error(&self, error: &toml::de::Error) -> SettingsError {
        const QUOTE_NAMES: &str = "a name that begins another has to be quoted, as in \"max.connections\" = 100";
        let problem = match error.message() {
            message if message.contains("duplicate key") => format!("this name is given twice, or {QUOTE_NAMES}."),
            message if message.contains("cannot extend") => format!("this name extends an earlier one; {QUOTE_NAMES}."),
            message => format!("this is not valid TOML ({message}); write name = 123 or name = \"text\"."),
        };
        self.origin(error.span().map_or(0, |span| span.start)).error(problem)
    }

    fn in_order(&self, table: &DeTable) -> Result<Vec<Written>, SettingsError> {
        let mut found = Vec::new();
        self.flatten("", table, &mut found)?;
        found.sort_by_key(|(position, _)| *position);
        Ok(found.into_iter().map(|(_, written)| written).collect())
    }

    fn flatten(&self, prefix: &str, table: &DeTable, found: &mut Vec<(usize, Written)>) -> Result<(), SettingsError> {
        for (key, value) in table {
            let name = format!("{prefix}{}", key.get_ref());
            if let DeValue::Table(inner) = value.get_ref() {
                self.flatten(&format!("{name}."), inner, found)?;
                continue;
            }
            let position = value.span().start;
            let origin = self.origin(position);
            let text = match value.get_ref() {
                DeValue::Array(items) => {
                    let items: Option<Vec<_>> = items.iter().map(|item| scalar(item.get_ref())).collect();
                    items.map(|items| items.join(","))
                }
                other => scalar(other),
            };
            let Some(text) = text else {
                return Err(origin.error(format!("{name} must be text, a number, true, false or a list of these.")));
            };
            found.push((position, Written { name, text, origin }));
        }
        Ok(())
    }
}

fn scalar(value: &DeValue) -> Option<String> {
    match value {
        DeValue::String(text) => Some(text.to_string()),
        DeValue::Boolean(flag) => Some(flag.to_string()),
        DeValue::Float(number) => Some(number.as_str().to_owned()),
        DeValue::Integer(number) => Some(match i64::from_str_radix(number.as_str(), number.radix()) {
            Ok(number) => number.to_string(),
            // The setting's own check then says which numbers it takes.
            Err(_) => number.to_string(),
        }),
        DeValue::Datetime(_) | DeValue::Array(_) | DeValue::Table(_) => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::input::lines;

    fn error(text: &str) -> String {
        read("f", text).err().unwrap().to_string()
    }

    #[test]
    fn toml_flattens_to_dotted_names_and_text() {
        let text = "z.a = 1_000\r\n\"b.c\" = ['x', 2]\r\n[log]\r\nd.e = 0x10\r\nf = { g = true, h = 0.5 }\r\n";
        let expected = ["f:1 z.a=1000", "f:2 b.c=x,2", "f:4 log.d.e=16", "f:5 log.f.g=true", "f:5 log.f.h=0.5"];
        assert_eq!(lines(read("f", text).unwrap().0), expected);
    }

    #[test]
    fn a_name_that_begins_another_is_explained_in_either_order() {
        for text in
            ["max.connections = 1\nmax.connections.per.ip = 2", "max.connections.per.ip = 2\nmax.connections = 1"]
        {
            let error = error(text);
            assert!(error.starts_with("f:2: ") && error.contains("has to be quoted"), "{error}");
        }
    }

    #[test]
    fn syntax_errors_name_the_line_without_quoting_it() {
        let error = error("\nssl.key.password = hunter2");
        assert!(error.starts_with("f:2: this is not valid TOML") && !error.contains("hunter2"), "{error}");
    }

    #[test]
    fn nested_lists_are_refused() {
        assert_eq!(error("a = [[1]]"), "f:1: a must be text, a number, true, false or a list of these.");
    }
}
