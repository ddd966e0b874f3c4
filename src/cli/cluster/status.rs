//! What `kbroker cluster status` makes of the nodes' answers. Its fields are those of `--json`, where unknown is null.

use std::fmt;

use serde::Serialize;

use super::client::{Survey, SurveyedNode};
use crate::broker::Warning;
use crate::cli::printable;
use crate::protocol::Str;
use crate::replication::messages::DescribeNodeResponse;

const UNKNOWN: &str = "unknown";
const COLUMN_TITLES: [&str; 7] = ["NODE", "ADDRESS", "ROLE", "IN SYNC", "LAG (OFFSETS)", "LAG (TIME)", "REACHES ETCD"];

#[derive(Serialize)]
pub struct Status {
    name: String,
    pub healthy: bool,
    leader: Option<i32>,
    epoch: Option<i32>,
    nodes: Vec<NodeStatus>,
    problems: Vec<String>,
}

#[derive(Serialize)]
struct NodeStatus {
    id: i32,
    address: String,
    role: Option<&'static str>,
    in_sync: Option<bool>,
    lag_offsets: Option<i64>,
    lag_ms: Option<i64>,
    reaches_etcd: Option<bool>,
}

impl Status {
    pub fn new(name: &str, survey: &Survey) -> Self {
        let leader = survey.leader().map(|(_, answer)| answer);
        let answers = survey.answers().map(|(_, answer)| answer);
        let best_informed = leader.or(answers.max_by_key(|answer| (answer.epoch, answer.register_version)));
        let nodes: Vec<_> = survey.nodes.iter().map(|node| NodeStatus::new(node, leader, best_informed)).collect();

        let mut problems = Vec::new();
        if leader.is_none() {
            problems.push("no node answers as the leader".to_owned());
        }
        // The node of the settings may have an old list, if it does not reach etcd.
        for node in best_informed.iter().flat_map(|answer| &answer.nodes) {
            if !nodes.iter().any(|shown| shown.id == node.node_id) {
                problems.push(format!("node {} is registered, but was not asked; ask again", node.node_id));
            }
        }
        for (node, status) in survey.nodes.iter().zip(&nodes) {
            problems.extend(
                problems_of(node, status, leader).iter().map(|text| format!("node {}: {}", node.id, printable(text))),
            );
        }

        Self {
            name: name.to_owned(),
            healthy: problems.is_empty(),
            leader: leader.map(|leader| leader.node_id),
            epoch: best_informed.map(|answer| answer.epoch.0),
            nodes,
            problems,
        }
    }
}

fn problems_of(node: &SurveyedNode, status: &NodeStatus, leader: Option<&DescribeNodeResponse>) -> Vec<String> {
    let answer = match &node.answer {
        Ok(answer) => answer,
        Err(error) => return vec![format!("cannot be asked: {error}")],
    };

    let mut problems = Vec::new();
    match &answer.problem {
        Some(problem) => problems.push(problem.to_string()),
        None if status.in_sync != Some(true) => problems.push("is not in sync".to_owned()),
        None => {}
    }
    // The standbys would only repeat what the leader says about the set as a whole.
    if leader.is_some_and(|leader| leader.node_id == node.id) {
        problems.extend(answer.warnings.iter().map(Str::to_string));
    } else if !answer.reaches_etcd {
        problems.push(Warning::EtcdUnreachable.to_string());
    }
    problems
}

impl NodeStatus {
    fn new(
        node: &SurveyedNode,
        leader: Option<&DescribeNodeResponse>,
        best_informed: Option<&DescribeNodeResponse>,
    ) -> Self {
        let seen_by = |answer: Option<&DescribeNodeResponse>| {
            answer?.nodes.iter().find(|described| described.node_id == node.id).cloned()
        };
        let seen_by_leader = seen_by(leader);
        let role = match &seen_by_leader {
            _ if leader.is_some_and(|leader| leader.node_id == node.id) => Some("leader"),
            _ if node.answer.is_ok() => Some("standby"),
            Some(seen) if seen.is_live => Some("standby"),
            Some(_) => Some("down"),
            None => None,
        };
        Self {
            id: node.id,
            address: printable(&node.address.to_string()),
            role,
            in_sync: seen_by(best_informed).map(|seen| seen.is_in_sync).or(node.is_in_sync),
            lag_offsets: seen_by_leader.as_ref().map(|seen| seen.lag_offsets).filter(|lag| *lag >= 0),
            lag_ms: seen_by_leader.as_ref().map(|seen| seen.lag_ms).filter(|lag| *lag >= 0),
            reaches_etcd: node.answer.as_ref().ok().map(|answer| answer.reaches_etcd),
        }
    }

    fn cells(&self) -> [String; COLUMN_TITLES.len()] {
        let yes_or_no = |is_so| if is_so { "yes" } else { "no" };
        [
            self.id.to_string(),
            self.address.clone(),
            or_unknown(self.role),
            or_unknown(self.in_sync.map(yes_or_no)),
            or_unknown(self.lag_offsets),
            or_unknown(self.lag_ms.map(|ms| format!("{:.1} s", ms as f64 / 1000.0))),
            or_unknown(self.reaches_etcd.map(yes_or_no)),
        ]
    }
}

fn or_unknown(value: Option<impl ToString>) -> String {
    value.map_or_else(|| UNKNOWN.to_owned(), |value| value.to_string())
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "replica set {}, epoch {}\n", self.name, or_unknown(self.epoch))?;

        let mut rows = vec![COLUMN_TITLES.map(str::to_owned)];
        rows.extend(self.nodes.iter().map(NodeStatus::cells));
        for row in &rows {
            let mut line = String::new();
            for (column, cell) in row.iter().enumerate() {
                let width = rows.iter().map(|row| row[column].chars().count()).max().unwrap_or_default();
                line += cell;
                line += &" ".repeat(width - cell.chars().count() + 2);
            }
            writeln!(f, "{}", line.trim_end())?;
        }

        if !self.problems.is_empty() {
            writeln!(f)?;
        }
        for problem in &self.problems {
            writeln!(f, "{problem}")?;
        }
        Ok(())
    }
}
