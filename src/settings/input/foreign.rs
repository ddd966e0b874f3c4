//! What properties files and variables have in common: they were written for Apache Kafka, of any age, so what it
//! would pass over is only remarked on. No remark shows a value.

use super::Written;
use crate::settings::error::Origin;
use crate::settings::names;

/// Adds a known setting, in place of an earlier one of its name.
pub fn keep(written: Written, found: &mut Vec<Written>, notices: &mut Vec<String>) {
    let Written { name, text, origin } = &written;
    for earlier in found.extract_if(.., |earlier| earlier.name == *name).filter(|earlier| earlier.text != *text) {
        notices.push(format!("{}: {name} has no effect, because {origin} sets it too.", earlier.origin));
    }
    if text.starts_with(['"', '\'']) {
        notices.push(format!("{origin}: the quotes are part of the value of {name}, as they are in Kafka."));
    } else if text.contains(" #") || text.contains("\t#") {
        notices
            .push(format!("{origin}: the # and what follows are part of the value of {name}, as they are in Kafka."));
    }
    found.push(written);
}

/// The notice for a name that is not in the table.
pub fn unknown(origin: &Origin, name: &str) -> String {
    match retired(name) {
        Some(advice) => format!("{origin}: {} is ignored, as it is by Kafka 4; {advice}.", name.escape_debug()),
        None => format!("{origin}: {} It is ignored.", names::explain_unknown(name)),
    }
}

/// For names of older Kafkas, where the nearest name of today would mislead.
fn retired(name: &str) -> Option<&'static str> {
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
