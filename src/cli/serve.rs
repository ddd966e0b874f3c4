//! The `kbroker` command without a subcommand, which runs the broker and passes Unix signals on to it.

use std::sync::Arc;

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::logging::READY_TARGET;
use super::{CliResult, notify};
use crate::broker::Loggers;
use crate::disk::{Disk, platform};
use crate::service::{Broker, Config, ControlSignals};

/// Runs the broker until a signal stops it or it fails.
pub(super) fn run(config: &Config, loggers: Loggers) -> CliResult {
    platform::tune_allocator();
    platform::raise_descriptor_limit();

    // Signals are caught from here on. A signal during recovery leads to a clean stop after the recovery, and a signal
    // while a node waits for etcd ends that wait.
    let signals = Signals::new([SIGTERM, SIGINT, SIGHUP])?;
    let control = Arc::new(ControlSignals::default());
    let thread_control = control.clone();
    std::thread::Builder::new().name("signals".into()).spawn(move || forward_signals(signals, &thread_control))?;

    let Some(broker) = Broker::start_with_signals(config, loggers, Disk::default(), control.clone())? else {
        tracing::info!("stopped before the data was opened");
        return Ok(());
    };
    if !control.stop.is_cancelled() {
        if let Err(error) = notify::send(notify::READY) {
            tracing::warn!("systemd was not told that the broker is ready: {error}");
        }
        tracing::info!(target: READY_TARGET, "Kafka Server started");
    }

    broker.wait()?;
    tracing::info!("stopped; all data is synced");
    Ok(())
}

/// Turns SIGHUP into a reload, and the other signals into a stop. This never returns.
fn forward_signals(mut signals: Signals, control: &ControlSignals) {
    for signal in signals.forever() {
        if signal == SIGHUP {
            control.reload.notify_one();
        } else {
            tracing::info!("stopping");
            // The broker stops whether or not systemd hears of it.
            let _ = notify::send(notify::STOPPING);
            control.stop.cancel();
        }
    }
}
