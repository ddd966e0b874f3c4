//! The settings in force as a TOML file, which is what `--check` prints.

use super::definition::{Definition, Status};
use super::error::Origin;
use super::value::Value;
use super::{Settings, table};

impl Settings {
    /// What was given, then the honoured defaults. Loading it gives the same settings, secrets and lists apart.
    pub fn effective(&self) -> String {
        let given: String =
            self.layers.all_given().map(|(name, it)| line(name, it.setting, &it.value, &it.origin)).collect();
        let defaults = table::broker_settings()
            .filter(|setting| setting.status == Status::Honoured && self.uses_default_of(setting))
            .filter(|setting| !setting.name.starts_with("mirror."))
            .filter_map(|it| Some(line(it.name, it, &Value::default_of(it)?, &Origin::Default)));
        let gap = if given.is_empty() { "" } else { "\n" };
        let users = self.security.users.iter().map(|user| format!("# [[users]] {} has a secret\n", quoted(&user.name)));
        let topics = self.declared_topics.iter().map(|topic| format!("# [[topics]] {}\n", quoted(&topic.name)));
        given + gap + &defaults.chain(topics).chain(users).collect::<String>()
    }

    /// Printing any other default could make it win over a synonym when the output is loaded.
    fn uses_default_of(&self, setting: &Definition) -> bool {
        let mut family = table::family(setting.name).into_iter().filter_map(|(name, _)| table::broker_setting(name));
        *self.layers.source(setting.name).1 == Origin::Default
            && family.find(|member| member.default.is_some()).is_some_and(|first| first.name == setting.name)
    }
}

/// Every name is quoted, since some begin others.
fn line(name: &str, setting: &Definition, value: &Value, origin: &Origin) -> String {
    let name = quoted(name);
    let origin = origin.to_string().replace(char::is_control, " ");
    let status = match setting.status {
        Status::Honoured => "",
        Status::NoEffect => ", no effect",
        Status::Inactive | Status::Refused => ", inactive",
    };
    let value = match value {
        _ if setting.is_sensitive() => return format!("# {name} is secret  # {origin}{status}\n"),
        Value::Text(text) => quoted(text),
        Value::List(items) => format!("[{}]", items.iter().map(|item| quoted(item)).collect::<Vec<_>>().join(", ")),
        Value::Boolean(_) | Value::Integer(_) | Value::Double(_) => value.to_string(),
    };
    format!("{name} = {value}  # {origin}{status}\n")
}

fn quoted(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        _ if c.is_control() => format!("\\u{:04X}", u32::from(c)),
        _ => c.to_string(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

#[cfg(test)]
mod tests {
    use crate::settings::Settings;
    use crate::settings::testing::load;

    fn values(settings: &Settings) -> Vec<(String, Option<String>)> {
        settings.describe_broker().into_iter().map(|it| (it.name.into(), it.value)).collect()
    }

    #[test]
    fn the_output_loads_to_the_same_settings() {
        let overrides = ["broker.id=4", "log.retention.hours=2", "log.dir=C:\\a \"b\"\nc", "max.connections=5"];
        let first = load("log.retention.ms = 1\nlog.cleaner.min.cleanable.ratio = 0.0001", &overrides);
        let second = load(&first.effective(), &[]);
        let reloaded = values(&second);
        assert_eq!(values(&first).iter().find(|value| !reloaded.contains(value)), None);
        assert_eq!((first.topic_defaults, first.data_dir), (second.topic_defaults, second.data_dir));
        assert!(load(&load("", &[]).effective(), &[]).notices().is_empty());
    }

    #[test]
    fn each_line_names_its_source() {
        let text = load("num.io.threads = 2", &["node.id=1"]).effective();
        assert!(text.starts_with("\"node.id\" = 1  # --override\n\"num.io.threads\" = 2  # f:1, no effect\n"));
        assert!(text.contains("\"log.dirs\" = [\"./data\"]  # default\n"));
    }
}
