//! `kbroker health`. It asks with ApiVersions, which needs no login.

use std::error::Error;
use std::io::{Write, stdout};
use std::time::Duration;

use crate::Config;
use crate::client::{ClientConnection, ClientError, ConnectOptions, HEALTH_CHECK, trusting_anyone};
use crate::protocol::ErrorCode;
use crate::settings::{ClientAuth, Listener};

const PATIENCE: Duration = Duration::from_secs(5);

pub(super) fn run(config: &Config) -> Result<(), Box<dyn Error>> {
    let settings = config.load_quietly()?;
    let tls_of = |listener: &Listener| settings.security.listeners[&listener.name].tls.as_ref();
    let hurdle = |listener: &&Listener| tls_of(listener).map(|tls| tls.client_auth == ClientAuth::Required);
    let listener = settings.listeners.iter().filter(|listener| listener.port != 0).min_by_key(hurdle);
    let listener = listener.ok_or("the listeners have port 0, so the settings do not tell where the broker is")?;
    let (host, port) = (listener.named_host().unwrap_or("localhost"), listener.port);
    let route = ConnectOptions {
        software: HEALTH_CHECK,
        tls: tls_of(listener).map(trusting_anyone).transpose()?,
        login: None,
        request_timeout: PATIENCE,
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let verdict = match runtime.block_on(ClientConnection::open(host, port, &route)) {
        Ok(_) if settings.mirror.is_some() => "is healthy, and a read-only mirror",
        Ok(_) => "is healthy",
        Err(ClientError::Refused(ErrorCode::KAFKA_STORAGE_ERROR)) => {
            return Err(format!(
                "the broker at {host}:{port} is unhealthy: its disk is full, stalled or failing, or its mirror has stopped"
            )
            .into());
        }
        Err(ClientError::Io(error)) if hurdle(&listener) == Some(true) && is_alert(&error) => {
            "is running; it tells no more, since it does not take its own certificate for a client's"
        }
        Err(error) => return Err(format!("the broker at {host}:{port} does not answer: {error}").into()),
    };
    Ok(writeln!(stdout(), "the broker at {host}:{port} {verdict}")?)
}

fn is_alert(error: &std::io::Error) -> bool {
    matches!(error.get_ref().and_then(|inner| inner.downcast_ref()), Some(rustls::Error::AlertReceived(_)))
}
