//! The `kbroker health` command. It sends an ApiVersions request, which needs no login.
//!
//! That request tells whether the broker is healthy. A node of a replica set is then asked for its role and its problem,
//! and a broker with object storage for the state of its backup.

use std::io::{Write, stdout};
use std::time::Duration;

use super::broker_client::{TlsRequirement, UNKNOWN_PORT, WantedNode, connect};
use super::cluster::{NodeError, SetClient, block_on};
use super::{CliResult, printable};
use crate::Config;
use crate::backup::messages::{DescribeBackupRequest, DescribeBackupResponse};
use crate::broker::HealthError;
use crate::client::{ClientConnection, ClientError, ConnectOptions, HEALTH_CHECK_SOFTWARE_NAME, unverified_tls_config};
use crate::mirror::messages::{DescribePromotionRequest, DescribePromotionResponse};
use crate::protocol::ErrorCode;
use crate::replication::messages::DescribeNodeResponse;
use crate::settings::{ListenerSettings, Settings};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

/// Prints the broker's status, or fails if the broker is unhealthy or does not answer. With `only_live`, a node
/// need not do its part in its replica set, and a mirror's source need not answer.
pub(super) fn run(config: &Config, only_live: bool) -> CliResult {
    let settings = config.load_quietly()?;
    let listener = easiest_listener(&settings).ok_or(UNKNOWN_PORT)?;
    let host = listener.named_host().unwrap_or("localhost");
    let port = listener.port;
    let needs_certificate = TlsRequirement::of(&settings, listener) == TlsRequirement::ClientCertificate;

    let tls = settings.security.listeners[&listener.name].tls.as_ref().map(unverified_tls_config).transpose()?;
    let options = ConnectOptions {
        software_name: HEALTH_CHECK_SOFTWARE_NAME,
        tls,
        login: None,
        request_timeout: REQUEST_TIMEOUT,
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;

    let status = match runtime.block_on(ClientConnection::open(host, port, &options)) {
        Ok(_) if settings.replication.is_some() => match describe_node(&settings) {
            Ok(node) => format!("is healthy, and {}", role_and_warnings(&node)),
            Err(error) => format!("is healthy; it does not tell its role: {error}"),
        },
        Ok(_) if settings.mirror.is_some() => match block_on(is_promoted(&settings)) {
            Ok(true) => "is healthy".into(),
            Ok(false) => "is healthy, and a read-only mirror".into(),
            Err(error) => format!("is healthy; it does not tell whether it is still a mirror: {error}"),
        },
        Ok(_) => "is healthy".into(),
        Err(ClientError::ErrorResponse(ErrorCode::KAFKA_STORAGE_ERROR)) => {
            let causes = "its disk is full, stalled or failing, or its mirror has stopped";
            return Err(format!("the broker at {host}:{port} is unhealthy: {causes}").into());
        }
        Err(ClientError::ErrorResponse(ErrorCode::LEADER_NOT_AVAILABLE)) => {
            let problem = describe_node(&settings).ok().and_then(|node| node.problem);
            let problem = printable(problem.as_deref().unwrap_or("it does not do its part in its replica set"));
            if !only_live {
                return Err(format!("the broker at {host}:{port} is unhealthy: {problem}").into());
            }
            format!("is running, but {problem}")
        }
        Err(ClientError::ErrorResponse(ErrorCode::REQUEST_TIMED_OUT)) => {
            let problem = HealthError::SourceSilent;
            if !only_live {
                return Err(format!("the broker at {host}:{port} is unhealthy: {problem}").into());
            }
            format!("is running, but {problem}")
        }
        // The nodes of a set could not reach each other if they did not take their own certificates.
        Err(ClientError::Tls(failure)) if needs_certificate && settings.replication.is_none() && failure.is_alert() => {
            "is running; it tells no more, since it does not take its own certificate for a client's".into()
        }
        Err(error) => return Err(format!("the broker at {host}:{port} does not answer: {error}").into()),
    };
    writeln!(stdout(), "the broker at {host}:{port} {status}")?;

    if settings.remote.is_some() {
        match block_on(describe_backup(&settings)) {
            Ok(DescribeBackupResponse { warning: Some(warning), .. }) => {
                writeln!(stdout(), "warning: {}", printable(&warning))?
            }
            Ok(_) => {}
            Err(error) => writeln!(stdout(), "warning: the state of the backup is not known: {error}")?,
        }
    }
    Ok(())
}

async fn is_promoted(settings: &Settings) -> CliResult<bool> {
    let mut connection = connect(settings, WantedNode::OwnNode, None, REQUEST_TIMEOUT).await?;
    let response: DescribePromotionResponse = connection.call(&DescribePromotionRequest {}).await?;
    NodeError::check(response.error_code, response.error_message)?;
    Ok(response.source_cluster_id.is_some())
}

async fn describe_backup(settings: &Settings) -> CliResult<DescribeBackupResponse> {
    let mut connection = connect(settings, WantedNode::OwnNode, None, REQUEST_TIMEOUT).await?;
    let response: DescribeBackupResponse = connection.call(&DescribeBackupRequest {}).await?;
    NodeError::check(response.error_code, response.error_message.clone())?;
    Ok(response)
}

fn describe_node(settings: &Settings) -> CliResult<DescribeNodeResponse> {
    let replication = settings.replication.as_ref().ok_or("the settings are not those of a node")?;
    block_on(async { Ok(SetClient::new(settings, replication)?.describe_own_node().await?) })
}

fn role_and_warnings(node: &DescribeNodeResponse) -> String {
    let mut text = if node.leader_id == node.node_id { "leads its replica set" } else { "a standby" }.to_owned();
    for warning in &node.warnings {
        text += &format!("\nwarning: {}", printable(warning));
    }
    text
}

/// Returns the listener that demands the least of a client, among the listeners with a fixed port. Among equals, a node
/// prefers its inter-broker listener.
fn easiest_listener(settings: &Settings) -> Option<&ListenerSettings> {
    let inter_broker_name = settings.replication.as_ref().map(|replication| &replication.inter_broker.listener);
    let with_fixed_port = settings.listeners.iter().filter(|listener| listener.port != 0);
    with_fixed_port
        .min_by_key(|listener| (TlsRequirement::of(settings, listener), inter_broker_name != Some(&listener.name)))
}
