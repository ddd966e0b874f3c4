//! The `kbroker health` command. It sends an ApiVersions request, which needs no login.

use std::io::{Write, stdout};
use std::time::Duration;

use super::CliResult;
use crate::Config;
use crate::client::{ClientConnection, ClientError, ConnectOptions, HEALTH_CHECK_SOFTWARE_NAME, unverified_tls_config};
use crate::protocol::ErrorCode;
use crate::settings::{ClientAuth, ListenerSettings, Settings};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

/// What a listener demands of a client that connects, from the least to the most.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum TlsRequirement {
    Plaintext,
    Tls,
    ClientCertificate,
}

/// Prints the broker's status, or fails if the broker is unhealthy or does not answer.
pub(super) fn run(config: &Config) -> CliResult {
    let settings = config.load_quietly()?;
    let listener = easiest_listener(&settings)
        .ok_or("the listeners have port 0, so the settings do not tell where the broker is")?;
    let host = listener.named_host().unwrap_or("localhost");
    let port = listener.port;
    let needs_certificate = tls_requirement(&settings, listener) == TlsRequirement::ClientCertificate;

    let tls = settings.security.listeners[&listener.name].tls.as_ref().map(unverified_tls_config).transpose()?;
    let options = ConnectOptions {
        software_name: HEALTH_CHECK_SOFTWARE_NAME,
        tls,
        login: None,
        request_timeout: REQUEST_TIMEOUT,
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;

    let status = match runtime.block_on(ClientConnection::open(host, port, &options)) {
        Ok(_) if settings.mirror.is_some() => "is healthy, and a read-only mirror",
        Ok(_) => "is healthy",
        Err(ClientError::ErrorResponse(ErrorCode::KAFKA_STORAGE_ERROR)) => {
            let causes = "its disk is full, stalled or failing, or its mirror has stopped";
            return Err(format!("the broker at {host}:{port} is unhealthy: {causes}").into());
        }
        Err(ClientError::Tls(failure)) if needs_certificate && failure.is_alert() => {
            "is running; it tells no more, since it does not take its own certificate for a client's"
        }
        Err(error) => return Err(format!("the broker at {host}:{port} does not answer: {error}").into()),
    };
    writeln!(stdout(), "the broker at {host}:{port} {status}")?;
    Ok(())
}

/// Returns the listener that demands the least of a client, among the listeners with a fixed port.
fn easiest_listener(settings: &Settings) -> Option<&ListenerSettings> {
    let with_fixed_port = settings.listeners.iter().filter(|listener| listener.port != 0);
    with_fixed_port.min_by_key(|listener| tls_requirement(settings, listener))
}

fn tls_requirement(settings: &Settings, listener: &ListenerSettings) -> TlsRequirement {
    match &settings.security.listeners[&listener.name].tls {
        None => TlsRequirement::Plaintext,
        Some(tls) if tls.client_auth == ClientAuth::Required => TlsRequirement::ClientCertificate,
        Some(_) => TlsRequirement::Tls,
    }
}
