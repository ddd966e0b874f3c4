//! The time from starting a broker on an empty directory to its first answer, and its memory when idle.

use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;

use crate::broker::{Broker, Product};
use crate::figure::Figure;

pub const NAME: &str = "start";

const IDLE_TIME: Duration = Duration::from_secs(1);

/// A start of milliseconds is noisier than one of seconds, and cheaper to repeat.
pub fn runs(product: Product, runs: u32) -> u32 {
    match product {
        Product::Kbroker => runs * 3,
        Product::Apache => runs,
    }
}

pub fn run(product: Product) -> Result<Vec<Figure>> {
    // A broker syncs as it starts, and should not wait behind what others wrote.
    rustix::fs::sync();
    let broker = match product {
        Product::Kbroker => Broker::kbroker(None)?,
        Product::Apache => Broker::apache()?,
    };
    sleep(IDLE_TIME);
    Ok(vec![
        Figure::cost("time to first answer", broker.start_time.as_secs_f64() * 1e3, "ms"),
        Figure::memory("idle memory (RSS)", broker.process.resident_bytes()?),
    ])
}
