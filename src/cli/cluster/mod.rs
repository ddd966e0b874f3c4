//! The `kbroker cluster` commands, which show and change a replica set.
//!
//! The doc comments on `ClusterCommand` are the text of `--help`.

mod client;
mod status;

use std::io::{IsTerminal, Write, stderr, stdin, stdout};

use clap::{Subcommand, value_parser};
use client::Survey;
pub(super) use client::{NodeError, SetClient};
use status::Status;

use super::{CliResult, print, printable};
use crate::Config;
use crate::replication::messages::*;

#[derive(Subcommand)]
pub(super) enum ClusterCommand {
    /// Show each node's role and lag. Exits with 0 if all nodes are in sync and can fail over, and otherwise with 1
    Status {
        /// Print one JSON object instead of the table
        #[arg(long)]
        json: bool,
    },

    /// Have the leader hand over to an in-sync standby, and wait until that one serves. Nothing is lost
    Switchover {
        /// The node.id of the next leader, if it matters
        #[arg(long, value_name = "NODE", value_parser = value_parser!(i32).range(0..))]
        to: Option<i32>,
    },

    /// Take a node that has stopped for good out of the set
    Remove {
        /// The node.id of that node
        #[arg(value_parser = value_parser!(i32).range(0..))]
        node: i32,
    },

    /// Make the node of the settings lead although it may not be in sync. Whatever it lacks is lost
    ForceLeader {
        /// Do not ask for confirmation
        #[arg(long)]
        yes: bool,
    },
}

pub(super) fn run(config: &Config, command: ClusterCommand) -> CliResult {
    let settings = config.load_quietly()?;
    let replication = settings.replication.as_ref().ok_or(
        "these settings have no replication.etcd.endpoints; give --config the file of a node of the replica set",
    )?;
    let client = SetClient::new(&settings, replication)?;

    block_on(async {
        match command {
            ClusterCommand::Status { json } => show_status(&client, &replication.name, json).await,
            ClusterCommand::Switchover { to } => switch_over(&client, to).await,
            ClusterCommand::Remove { node } => remove(&client, node).await,
            ClusterCommand::ForceLeader { yes } => force_leader(&client, yes).await,
        }
    })
}

/// Runs work that talks to nodes. An error can quote a node or etcd, so it is escaped.
pub(super) fn block_on<T>(work: impl Future<Output = CliResult<T>>) -> CliResult<T> {
    // A SCRAM login blocks in place, which a runtime without worker threads does not allow.
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let result = runtime.block_on(work);
    // The lookup of a host name may still hang.
    runtime.shutdown_background();
    result.map_err(|error| printable(&error.to_string()).into())
}

async fn show_status(client: &SetClient, set_name: &str, as_json: bool) -> CliResult {
    let status = Status::new(set_name, &client.survey().await?);
    let text = if as_json { serde_json::to_string(&status)? + "\n" } else { status.to_string() };
    print(text.as_bytes())?;
    if status.healthy { Ok(()) } else { Err("the replica set needs attention".into()) }
}

async fn switch_over(client: &SetClient, successor_id: Option<i32>) -> CliResult {
    let survey = client.survey().await?;
    let (address, old_leader) = survey.require_leader()?;

    let request = SwitchoverRequest { successor_id: successor_id.unwrap_or(-1) };
    match client.operate::<_, SwitchoverResponse>(address, &request).await {
        Ok(response) => NodeError::check(response.error_code, response.error_message)?,
        // A leader that has handed over closes its connections, so it is the other nodes that tell what happened.
        Err(error) => {
            writeln!(stderr(), "node {} did not confirm: {}", old_leader.node_id, printable(&error.to_string()))?
        }
    }

    let new_leader = client.wait_for_leader(survey.addresses(), old_leader.epoch).await?;
    let new_id = new_leader.node_id;
    if new_id == old_leader.node_id || successor_id.is_some_and(|wanted_id| wanted_id != new_id) {
        return Err(format!("the successor did not take over, and node {new_id} leads; the nodes' logs say why").into());
    }
    writeln!(stdout(), "node {new_id} has taken over from node {}, in epoch {}", old_leader.node_id, new_leader.epoch)?;
    Ok(())
}

async fn remove(client: &SetClient, node_id: i32) -> CliResult {
    let survey = client.survey().await?;
    let (address, _) = survey.require_leader()?;

    let response: RemoveNodeResponse = client.operate(address, &RemoveNodeRequest { node_id }).await?;
    NodeError::check(response.error_code, response.error_message)?;
    writeln!(stdout(), "node {node_id} is removed; it joins again if it is started with the same settings")?;
    Ok(())
}

async fn force_leader(client: &SetClient, is_confirmed: bool) -> CliResult {
    let survey = client.survey().await?;
    let (address, node) = survey.require_own_node()?;
    let node_id = node.node_id;

    write!(stderr(), "{}", loss_warning(&survey, node_id))?;
    if !is_confirmed {
        ask_for_confirmation(node_id)?;
    }
    let response: ForceLeaderResponse = client.operate(address, &ForceLeaderRequest {}).await?;
    NodeError::check(response.error_code, response.error_message)?;

    let leader = client.wait_for_leader([address], node.epoch).await?;
    writeln!(stdout(), "node {node_id} leads, in epoch {}", leader.epoch)?;
    Ok(())
}

/// Says what a forced election can cost, and what this command knows of a better choice.
fn loss_warning(survey: &Survey, node_id: i32) -> String {
    let mut warning = format!(
        "Forcing node {node_id} to lead makes its data the replica set's. Whatever it lacks is lost for good, even if it \
         was\nacknowledged: records, transactions, committed offsets, topics, settings, users and ACLs. The other nodes \
         delete\nall that when they follow it.\n"
    );
    if survey.leader().is_some_and(|(_, leader)| leader.node_id == node_id) {
        return warning
            + &format!("Node {node_id} serves as the leader now, so it lacks nothing that was acknowledged.\n");
    }
    for node in survey.nodes.iter().filter(|node| node.id != node_id && node.is_in_sync == Some(true)) {
        warning +=
            &format!("Node {} was last known to be in sync, so it may have more than node {node_id}.\n", node.id);
    }
    warning
}

fn ask_for_confirmation(node_id: i32) -> CliResult {
    if !stdin().is_terminal() {
        return Err("nothing was changed; add --yes to accept that loss".into());
    }
    write!(stderr(), "Type yes to force node {node_id} to lead: ")?;
    let mut answer = String::new();
    stdin().read_line(&mut answer)?;
    if answer.trim() == "yes" { Ok(()) } else { Err("nothing was changed".into()) }
}
