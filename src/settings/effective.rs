//! Prints the settings in force as a TOML file, which is the output of `--check`.

use toml_writer::{ToTomlKey, ToTomlValue, TomlKeyBuilder, TomlStringBuilder};

use super::definition::{Definition, Status};
use super::error::SettingOrigin;
use super::value::Value;
use super::{Settings, table};

impl Settings {
    /// Returns the static settings and then the defaults of the honoured settings, as TOML.
    ///
    /// Loading the result gives the same settings, except for secrets, `[[topics]]` and `[[users]]`, which are only
    /// mentioned in comments.
    pub fn to_toml(&self) -> String {
        let mut output = String::new();
        for setting in self.layers.static_settings() {
            output += &self.format_line(&setting.name, setting.definition, &setting.value, &setting.origin);
        }
        if !output.is_empty() {
            output.push('\n');
        }

        for definition in table::broker_settings() {
            if let Some(default) = self.default_to_print(definition) {
                output += &self.format_line(definition.name, definition, &default, &SettingOrigin::Default);
            }
        }

        for topic in &self.declared_topics {
            output += &format!("# [[topics]] {}\n", toml_string(&topic.name));
        }
        for user in &self.security.users {
            output += &format!("# [[users]] {} has a secret\n", toml_string(&user.name));
        }
        output
    }

    /// Returns the default of an honoured setting if that default is in force.
    fn default_to_print(&self, definition: &Definition) -> Option<Value> {
        let name = definition.name;
        // Loading a mirror setting causes a notice on a broker that is not a mirror, even if the value is the default.
        if !self.honours(definition) || name.starts_with("mirror.") {
            return None;
        }
        // In a replica set these settings count only if they are set, so printing a default would change their meaning.
        if self.is_in_replica_set() && (name.ends_with(".replication.factor") || name.ends_with(".min.isr")) {
            return None;
        }

        // Among synonyms, only the first default is in force, and only if no synonym is set. Any other default could
        // win over a synonym when the output is loaded.
        if self.layers.get_with_synonyms(name).is_some() {
            return None;
        }
        let first_with_default = table::synonyms_of(name)
            .into_iter()
            .filter_map(|synonym| table::broker_setting(synonym.name))
            .find(|synonym| synonym.default.is_some())?;
        if first_with_default.name != name {
            return None;
        }
        Value::default_of(definition)
    }

    fn honours(&self, definition: &Definition) -> bool {
        definition.why_ignored(self.layers.deployment()).is_none()
    }

    /// Formats one setting, with its origin and its status in a comment.
    fn format_line(&self, name: &str, definition: &Definition, value: &Value, origin: &SettingOrigin) -> String {
        // Every name is quoted, because TOML does not allow one dotted key to be the start of another.
        let key = TomlKeyBuilder::new(name).as_basic().to_toml_key();
        // A control character in a file's name would break the comment.
        let origin = origin.to_string().replace(char::is_control, " ");
        let status = match definition.status {
            Status::Honoured => "",
            Status::InReplicaSet | Status::WithObjectStorage if self.honours(definition) => "",
            Status::InReplicaSet | Status::WithObjectStorage | Status::NoEffect => ", no effect",
            Status::Inactive | Status::Refused => ", inactive",
        };

        if definition.is_sensitive() {
            return format!("# {key} is secret  # {origin}{status}\n");
        }
        format!("{key} = {}  # {origin}{status}\n", toml_value(value))
    }
}

fn toml_value(value: &Value) -> String {
    match value {
        Value::Text(text) => toml_string(text),
        Value::List(items) => {
            let items: Vec<_> = items.iter().map(|item| toml_string(item)).collect();
            format!("[{}]", items.join(", "))
        }
        Value::Boolean(_) | Value::Integer(_) | Value::Double(_) => value.to_string(),
    }
}

/// Quotes text as a basic string. That form always stays on one line, so it is also safe inside a comment.
fn toml_string(text: &str) -> String {
    TomlStringBuilder::new(text).as_basic().to_toml_value()
}

#[cfg(test)]
mod tests {
    use crate::settings::Settings;
    use crate::settings::testing::load;

    fn values(settings: &Settings) -> Vec<(String, Option<String>)> {
        settings.describe_broker().into_iter().map(|setting| (setting.name.into(), setting.value)).collect()
    }

    #[test]
    fn the_output_loads_to_the_same_settings() {
        let overrides = ["broker.id=4", "log.retention.hours=2", "log.dir=C:\\a \"b\"\nc", "max.connections=5"];
        let first = load("log.retention.ms = 1\nlog.cleaner.min.cleanable.ratio = 0.0001", &overrides);
        let second = load(&first.to_toml(), &[]);
        let reloaded = values(&second);
        assert_eq!(values(&first).iter().find(|value| !reloaded.contains(value)), None);
        assert_eq!(first.topic_defaults, second.topic_defaults);
        assert_eq!(first.data_dir, second.data_dir);
        assert!(load(&load("", &[]).to_toml(), &[]).notices().is_empty());
    }

    #[test]
    fn each_line_names_its_source() {
        let text = load("num.io.threads = 2", &["node.id=1"]).to_toml();
        assert!(text.starts_with("\"node.id\" = 1  # --override\n\"num.io.threads\" = 2  # f:1, no effect\n"));
        assert!(text.contains("\"log.dirs\" = [\"./data\"]  # default\n"));
    }
}
