//! The `kbroker mirror` commands.
//!
//! The doc comments on `MirrorCommand` are the text of `--help`.

use std::time::Duration;

use clap::Subcommand;

use super::broker_client::{WantedNode, connect};
use super::cluster::{NodeError, block_on};
use super::{CliResult, print, printable};
use crate::Config;
use crate::mirror::MAX_CHECK_TIME;
use crate::mirror::messages::*;
use crate::protocol::Str;
use crate::settings::Settings;

/// The mirror ends a check by itself before this.
const REQUEST_TIMEOUT: Duration = MAX_CHECK_TIME.saturating_add(Duration::from_secs(30));

#[derive(Subcommand)]
pub(super) enum MirrorCommand {
    /// Compare the running mirror with its source. Exits with 0 only if everything is copied, for which it allows 5 s
    Status {
        /// Log in as this user of the settings, and not as the first super user
        #[arg(long, value_name = "NAME")]
        user: Option<String>,
    },

    /// Have the running mirror take over from its source and accept writes, if it has copied everything
    Promote {
        /// Take over without comparing with the source. Whatever has not been copied is lost
        #[arg(long)]
        force: bool,

        /// Log in as this user of the settings, and not as the first super user
        #[arg(long, value_name = "NAME")]
        user: Option<String>,
    },
}

pub(super) fn run(config: &Config, command: MirrorCommand) -> CliResult {
    let settings = config.load_quietly()?;
    match command {
        MirrorCommand::Status { user } => block_on(show_status(&settings, user.as_deref())),
        MirrorCommand::Promote { force, user } => block_on(promote(&settings, force, user.as_deref())),
    }
}

async fn show_status(settings: &Settings, user_name: Option<&str>) -> CliResult {
    let mut connection = connect(settings, WantedNode::OwnNode, user_name, REQUEST_TIMEOUT).await?;
    let answer = connection.call(&CheckMirrorRequest {}).await;
    let response: CheckMirrorResponse = answer.map_err(|error| format!("the broker has not answered: {error}"))?;
    NodeError::check(response.error_code, response.error_message)
        .map_err(|error| format!("the broker tells no status: {error}"))?;

    print_report(&response.report)?;
    if !response.is_caught_up {
        return Err("the mirror has not caught up with its source".into());
    }
    Ok(())
}

async fn promote(settings: &Settings, is_forced: bool, user_name: Option<&str>) -> CliResult {
    let mut connection = connect(settings, WantedNode::OwnNode, user_name, REQUEST_TIMEOUT).await?;
    let answer = connection.call(&PromoteMirrorRequest { is_forced }).await;
    let response: PromoteMirrorResponse = answer.map_err(|error| {
        format!("the broker has not confirmed the promotion: {error}. Run the command again to see whether it happened")
    })?;
    print_report(&response.report)?;
    NodeError::check(response.error_code, response.error_message)
        .map_err(|error| format!("the broker is not promoted: {error}"))?;

    if response.was_promoted_before {
        return print(b"the broker was promoted before, and takes writes\n");
    }
    print(b"the broker is promoted, and takes writes; point the clients at it, and at it alone\n")
}

fn print_report(lines: &[Str]) -> CliResult {
    let text: String = lines.iter().map(|line| printable(line) + "\n").collect();
    print(text.as_bytes())
}
