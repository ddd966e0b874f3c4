//! Collects what a copy has left undone.

use std::collections::BTreeSet;

use crate::mirror::status::StatusReporter;

/// Each list keeps this many sentences, and drops all further ones.
const MAX_SENTENCES: usize = 100;

#[derive(Default)]
pub(super) struct Findings {
    not_copied: BTreeSet<String>,
    caveats: BTreeSet<String>,
}

impl Findings {
    /// Adds something that is not copied yet, or whose copy has failed. It stands in the way of a takeover.
    pub fn not_copied(&mut self, sentence: impl Into<String>) {
        if self.not_copied.len() < MAX_SENTENCES {
            self.not_copied.insert(sentence.into());
        }
    }

    /// Adds something that will not carry over, or that the mirror cannot know.
    pub fn caveat(&mut self, sentence: impl Into<String>) {
        if self.caveats.len() < MAX_SENTENCES {
            self.caveats.insert(sentence.into());
        }
    }

    pub fn report(&self, status: &StatusReporter) {
        for sentence in &self.not_copied {
            status.not_copied(sentence.clone());
        }
        for sentence in &self.caveats {
            status.caveat(sentence.clone());
        }
    }
}
