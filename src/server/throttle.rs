//! Keeps a flood of bad connections from flooding the log.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

const LINES: usize = 20;
const PERIOD: Duration = Duration::from_secs(10);

/// When the period began, and how many lines were asked for since.
#[derive(Default)]
pub struct Throttle(Mutex<Option<(Instant, usize)>>);

impl Throttle {
    /// Whether a line about a connection may be logged now.
    pub fn allows(&self, now: Instant) -> bool {
        let (ended, asked) = {
            let mut period = self.0.lock();
            let ended = period.take_if(|(start, _)| now - *start >= PERIOD);
            let (_, asked) = period.get_or_insert((now, 0));
            *asked += 1;
            (ended, *asked)
        };
        if let Some((_, asked)) = ended.filter(|(_, asked)| *asked > LINES) {
            tracing::warn!("{} lines about refused and closed connections were left out", asked - LINES);
        }
        if asked == LINES + 1 {
            tracing::warn!("many connections are refused or closed; logging {LINES} of them in {PERIOD:?}");
        }
        asked <= LINES
    }
}

#[test]
fn each_period_has_its_lines() {
    let (throttle, start) = (Throttle::default(), Instant::now());
    for now in [start, start + PERIOD] {
        assert_eq!((0..1000).filter(|_| throttle.allows(now)).count(), LINES);
    }
}
