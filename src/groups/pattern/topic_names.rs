//! Numbers the names of the topics in the order in which they appear. One number then says which names a pattern has
//! seen.

use std::collections::{BTreeMap, HashMap, HashSet};

use crate::protocol::Str;

#[derive(Default)]
pub(super) struct NumberedTopicNames {
    /// The version of the topics that these names are from.
    pub topics_version: Option<u64>,
    numbers: HashMap<Str, u64>,
    names: BTreeMap<u64, Str>,
    next_number: u64,
}

impl NumberedTopicNames {
    /// Forgets the names that are not `current`, and numbers the new ones. A name that returns gets a new number.
    pub fn replace(&mut self, topics_version: u64, current: HashSet<Str>) {
        for (_, number) in self.numbers.extract_if(|name, _| !current.contains(name)) {
            self.names.remove(&number);
        }
        for name in current {
            if !self.contains(&name) {
                self.numbers.insert(name.clone(), self.next_number);
                self.names.insert(self.next_number, name);
                self.next_number += 1;
            }
        }
        self.topics_version = Some(topics_version);
    }

    pub fn contains(&self, name: &Str) -> bool {
        self.numbers.contains_key(name)
    }

    /// Returns the names from this number on, in the order of their numbers.
    pub fn starting_at(&self, first_number: u64) -> impl Iterator<Item = (u64, &Str)> {
        self.names.range(first_number..).map(|(number, name)| (*number, name))
    }
}
