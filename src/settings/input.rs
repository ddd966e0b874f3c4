//! The formats that settings are written in. Each one yields names with text, spelled as in `server.properties`;
//! none knows which names exist.

use toml::de::{DeTable, DeValue};

use super::error::{Origin, SettingsError};
use super::value::excerpt;

/// A setting as its user wrote it.
pub struct Written {
    pub name: String,
    pub text: String,
    pub origin: Origin,
}

/// Of several overrides of one name, the last counts.
pub fn overrides(arguments: &[String]) -> Result<Vec<Written>, SettingsError> {
    let mut found: Vec<Written> = Vec::new();
    for argument in arguments {
        let Some((name, text)) = argument.split_once('=') else {
            // Whatever follows a mistaken separator may be a secret.
            let name = excerpt(argument.split([' ', ':']).next().unwrap_or_default());
            return Err(Origin::Override.error(format!("{name:?} has no value; write it as name=value.")));
        };
        let name = name.trim();
        found.retain(|earlier| earlier.name != name);
        found.push(Written { name: name.to_owned(), text: text.to_owned(), origin: Origin::Override });
    }
    Ok(found)
}

/// The settings of a TOML file in the order of its lines, with tables flattened to dotted names.
pub fn toml(name: &str, text: &str) -> Result<Vec<Written>, SettingsError> {
    let file = TomlFile { name, text: text.strip_prefix('\u{feff}').unwrap_or(text) };
    let table = DeTable::parse(file.text).map_err(|error| file.syntax_error(&error))?;
    let mut found = Vec::new();
    file.flatten("", table.get_ref(), &mut found)?;
    found.sort_by_key(|(position, _)| *position);
    Ok(found.into_iter().map(|(_, written)| written).collect())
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

    fn lines(found: Vec<Written>) -> Vec<String> {
        found.iter().map(|it| format!("{} {}={}", it.origin, it.name, it.text)).collect()
    }

    fn error(text: &str) -> String {
        toml("f", text).err().unwrap().to_string()
    }

    #[test]
    fn toml_flattens_to_dotted_names_and_text() {
        let text = "\u{feff}z.a = 1_000\r\n\"b.c\" = ['x', 2]\r\n[log]\r\nd.e = 0x10\r\nf = { g = true, h = 0.5 }\r\n";
        let expected = ["f:1 z.a=1000", "f:2 b.c=x,2", "f:4 log.d.e=16", "f:5 log.f.g=true", "f:5 log.f.h=0.5"];
        assert_eq!(lines(toml("f", text).unwrap()), expected);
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

    #[test]
    fn the_last_override_counts_and_may_hold_equals_signs() {
        assert_eq!(lines(overrides(&["a=1".into(), "a =b=c".into()]).unwrap()), ["--override a=b=c"]);
    }

    #[test]
    fn an_override_needs_a_value() {
        let error = overrides(&["ssl.key.password:hunter2".into()]).err().unwrap();
        assert_eq!(error.to_string(), "--override: \"ssl.key.password\" has no value; write it as name=value.");
    }
}
