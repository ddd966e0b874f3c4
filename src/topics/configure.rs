//! Changing the settings of topics. It blocks, and the changes of one call share one sync.

use std::sync::Arc;

use super::{Topic, TopicError, Topics};
use crate::protocol::Str;
use crate::settings::{Edit, Settings};

pub struct Alteration {
    pub topic: Str,
    /// Whether the settings that are not edited go back to their defaults.
    pub resets_others: bool,
    /// By the name of the setting.
    pub edits: Vec<(Str, Edit)>,
}

impl Topics {
    /// Alters topics, each named once, and each wholly or not at all. With `dry_run` the outcomes are what would be.
    pub fn configure(&self, wanted: &[Alteration], dry_run: bool) -> Vec<Result<Arc<Topic>, TopicError>> {
        let mut books = self.changing.lock();
        let (planned, total) = (wanted.iter().map(|alteration| self.altered(alteration)).collect(), books.partitions);
        let outcomes = self.carry_out(&mut books, planned, total, dry_run);
        for topic in outcomes.iter().flatten().filter(|_| !dry_run) {
            topic.partitions.iter().for_each(|log| log.configure(topic.settings.clone()));
            tracing::info!("the settings of topic {} are now {:?}", topic.name, topic.overrides);
            for notice in Settings::topic_notices(&topic.overrides) {
                tracing::warn!("topic {}: {notice}", topic.name);
            }
        }
        outcomes
    }

    /// Puts new defaults of the broker in force, on every topic that does not override them.
    pub fn inherit(&self, settings: Arc<Settings>) {
        let _books = self.changing.lock();
        let before = std::mem::replace(&mut *self.settings.write(), settings.clone());
        if before.topic_defaults == settings.topic_defaults {
            return;
        }
        for topic in self.all() {
            // Overrides that were valid stay so under any defaults.
            if let Ok(settings) = self.resolve(&topic.overrides)
                && settings != topic.settings
            {
                topic.partitions.iter().for_each(|log| log.configure(settings.clone()));
                self.publish(Topic { settings, ..Topic::clone(&topic) });
            }
        }
    }

    fn altered(&self, alteration: &Alteration) -> Result<Topic, TopicError> {
        let mut topic = Topic::clone(&*self.named(&alteration.topic)?);
        if alteration.resets_others {
            topic.overrides.clear();
        }
        for (name, edit) in &alteration.edits {
            let edited = self.settings().edit_topic(&mut topic.overrides, name, edit);
            edited.map_err(|error| TopicError::Setting(error.into()))?;
        }
        topic.settings = self.resolve(&topic.overrides)?;
        Ok(topic)
    }
}
