//! Matches names against the regular expressions that clients send, in the syntax of RE2/J, as Kafka does.
//!
//! Matching takes time in proportion to the size of the pattern times the length of the names, which can be minutes. It
//! therefore runs on a blocking pool, under no lock that other clients need, and patterns take short turns there. A
//! pattern is compiled anew for each turn, so that the patterns that wait take no memory.

mod class;
mod syntax;
#[cfg(test)]
mod tests;
mod topic_names;
mod topic_pattern;

use std::time::{Duration, Instant};

use regex_lite::{Regex, RegexBuilder};
pub use topic_pattern::TopicPattern;
pub(super) use topic_pattern::TopicPatterns;

use crate::blocking::PatternPools;
use crate::protocol::Str;

/// A turn ends after this time, unless compiling took longer.
const TURN: Duration = Duration::from_millis(10);
/// Groups, alternations and repetitions can be nested this deep.
const MAX_NESTING: u32 = 250;

/// Why a pattern is refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PatternError {
    #[error("{0}")]
    Syntax(&'static str),
    #[error("it is too large or too deeply nested, so use a simpler one")]
    TooLarge,
}

/// The largest patterns that a pool takes.
#[derive(Clone, Copy)]
struct PatternLimits {
    text_bytes: usize,
    compiled_bytes: usize,
}

impl PatternLimits {
    /// Within these limits, a pattern takes a few milliseconds at most to match a topic's name.
    const SMALL: Self = Self { text_bytes: 2 << 10, compiled_bytes: 32 << 10 };
    const LARGE: Self = Self { text_bytes: 64 << 10, compiled_bytes: 4 << 20 };
}

/// Returns for each name whether the pattern matches all of it.
pub async fn match_names(pools: &PatternPools, pattern: &str, names: &[Str]) -> Result<Vec<bool>, PatternError> {
    let mut results = match_for_one_turn(pools, pattern, names).await?;
    while results.len() < names.len() {
        results.extend(match_for_one_turn(pools, pattern, &names[results.len()..]).await?);
    }
    Ok(results)
}

/// Does what `match_names` does, for as many of the first names as one turn has time for. That is at least one.
async fn match_for_one_turn(pools: &PatternPools, pattern: &str, names: &[Str]) -> Result<Vec<bool>, PatternError> {
    // A free pool is entered without a wait, so this is where a caller that has run out of time can give up.
    tokio::task::yield_now().await;

    match pools.small.run(|| compile_and_match(pattern, PatternLimits::SMALL, names)).await {
        Err(PatternError::TooLarge) => {
            pools.large.run(|| compile_and_match(pattern, PatternLimits::LARGE, names)).await
        }
        result => result,
    }
}

fn compile_and_match(pattern: &str, limits: PatternLimits, names: &[Str]) -> Result<Vec<bool>, PatternError> {
    let started = Instant::now();
    let regex = compile_full_match(pattern, limits)?;
    // At least half of a turn is spent on matching.
    let deadline = started + TURN.max(2 * started.elapsed());

    let mut results = Vec::new();
    for name in names {
        results.push(regex.is_match(name));
        if Instant::now() >= deadline {
            break;
        }
    }
    Ok(results)
}

/// Compiles a pattern that has to match a whole name.
fn compile_full_match(pattern: &str, limits: PatternLimits) -> Result<Regex, PatternError> {
    if pattern.len() > limits.text_bytes {
        return Err(PatternError::TooLarge);
    }
    let translated = syntax::translate(pattern, limits.compiled_bytes)?;

    let mut builder = RegexBuilder::new(&format!("^(?:{translated})$"));
    // A translation is well formed, so only a limit can fail it.
    builder.size_limit(limits.compiled_bytes).nest_limit(MAX_NESTING).build().map_err(|_| PatternError::TooLarge)
}
