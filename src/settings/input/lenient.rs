//! The lenient handling that properties files and environment variables share.
//!
//! Both were written for Apache Kafka, possibly an old version. A mistake that Kafka would pass over therefore gets a
//! notice and does not stop the start. No notice shows a value, because a value may be a secret.

use super::RawSetting;
use crate::settings::error::SettingOrigin;
use crate::settings::names;

/// Adds a known setting to `settings`, in place of an earlier setting with the same name.
pub fn add_or_replace(setting: RawSetting, settings: &mut Vec<RawSetting>, notices: &mut Vec<String>) {
    let RawSetting { name, text, origin, .. } = &setting;

    if let Some(index) = settings.iter().position(|earlier| earlier.name == *name) {
        let replaced = settings.remove(index);
        if replaced.text != *text {
            notices.push(format!("{}: {name} has no effect, because {origin} sets it too.", replaced.origin));
        }
    }

    let looks_quoted = text.starts_with(['"', '\'']);
    let looks_commented = text.contains(" #") || text.contains("\t#");
    if looks_quoted {
        notices.push(format!("{origin}: the quotes are part of the value of {name}, as they are in Kafka."));
    } else if looks_commented {
        notices
            .push(format!("{origin}: the # and what follows are part of the value of {name}, as they are in Kafka."));
    }

    settings.push(setting);
}

/// Returns the notice for a name that is not in the table.
pub fn unknown_name_notice(origin: &SettingOrigin, name: &str) -> String {
    match advice_for_removed_setting(name) {
        Some(advice) => format!("{origin}: {} is ignored, as it is by Kafka 4; {advice}.", name.escape_debug()),
        None if name == "client.listener.name" => {
            format!("{origin}: this is ignored, because the users can log in on every SASL listener.")
        }
        None => format!("{origin}: {} It is ignored.", names::explain_unknown(name)),
    }
}

/// Returns advice for a setting that only older versions of Kafka have. Suggesting the nearest current name would
/// mislead the user.
fn advice_for_removed_setting(name: &str) -> Option<&'static str> {
    Some(match name {
        "port" | "host.name" => "set listeners instead",
        "advertised.port" | "advertised.host.name" => "set advertised.listeners instead",
        "broker.id.generation.enable" | "reserved.broker.max.id" => "the id is node.id",
        "inter.broker.protocol.version" | "log.message.format.version" | "log.message.downconversion.enable" => {
            "there is one version of the data's format"
        }
        "log.message.timestamp.difference.max.ms" => {
            "set log.message.timestamp.before.max.ms and log.message.timestamp.after.max.ms instead"
        }
        _ if name.starts_with("zookeeper.") => "no ZooKeeper is needed",
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use crate::settings::testing::load;

    #[test]
    fn a_file_from_the_days_of_zookeeper_loads() {
        let settings = load("broker.id=3\nport=9093\nzookeeper.connect=zk:2181\nlog.retention.hour=1", &[]);
        let expected = [
            "f:2: port is ignored, as it is by Kafka 4; set listeners instead.",
            "f:3: zookeeper.connect is ignored, as it is by Kafka 4; no ZooKeeper is needed.",
            "f:4: there is no setting \"log.retention.hour\"; did you mean log.retention.hours? It is ignored.",
        ];
        assert_eq!(settings.notices(), expected);
        assert_eq!(settings.node_id, 3);
    }

    #[test]
    fn a_comment_after_a_value_is_pointed_out() {
        let settings = load("log.dirs=/a # fast", &[]);
        assert_eq!(settings.data_dir.to_str(), Some("/a # fast"));
        assert!(settings.notices()[0].contains("the # and what follows are part of the value of log.dirs"));
    }
}
