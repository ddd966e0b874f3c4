//! Changing the settings of topics. This blocks on the disk, and the changes of one call share one sync.

use std::sync::Arc;

use super::mutation::{TopicResult, fail_all};
use super::{Topic, TopicError, Topics};
use crate::protocol::Str;
use crate::settings::{Edit, Settings, TieringError, TopicSettingError};

/// A change to the settings of one topic.
pub struct TopicAlteration {
    pub topic: Str,
    /// Whether the settings that are not edited go back to their defaults.
    pub resets_others: bool,
    /// Each edit, with the name of its setting.
    pub edits: Vec<(Str, Edit)>,
}

impl Topics {
    /// Alters each topic wholly or not at all, and returns a result for each, in order. No topic may be named twice. A
    /// dry run returns the same results and changes nothing.
    pub fn configure(&self, alterations: &[TopicAlteration], dry_run: bool) -> Vec<TopicResult> {
        let mut state = self.mutation_lock.lock();
        let plans: Vec<_> = alterations.iter().map(|alteration| self.plan_alteration(alteration)).collect();
        if !dry_run && let Err(error) = self.prepare_tiering_changes(&mut state, plans.iter().flatten()) {
            return fail_all(plans, error);
        }

        let results = self.commit_and_publish(plans, dry_run);
        if !dry_run {
            for topic in results.iter().flatten() {
                tracing::info!("the settings of topic {} are now {:?}", topic.name, topic.overrides);
                topic.log_setting_notices(&self.settings());
                state.remove_remote_segments_if_untiered(topic);
            }
            self.write_tombstones_if_room(&mut state);
        }
        results
    }

    /// Gives topics other replication factors, and returns a result for each, in order. No topic may be named twice. No
    /// data moves, since every node holds every partition.
    pub fn set_replication_factors(&self, factors: &[(Str, i16)]) -> Vec<TopicResult> {
        let _mutation_guard = self.mutation_lock.lock();
        let plan = |(name, factor): &(Str, i16)| {
            let current = self.get_by_name(name)?;
            let replication_factor = Some(*factor);
            let settings = self.resolve_settings(&current.overrides, replication_factor)?;
            Ok(Topic { replication_factor, settings, ..Topic::clone(&current) })
        };

        let dry_run = false;
        let results = self.commit_and_publish(factors.iter().map(plan).collect(), dry_run);
        for ((name, factor), _) in factors.iter().zip(&results).filter(|(_, result)| result.is_ok()) {
            tracing::info!("the replication factor of topic {name} is now {factor}");
        }
        results
    }

    /// Puts new defaults of the broker in force, on every topic that does not override them.
    pub fn apply_broker_defaults(&self, broker_settings: Arc<Settings>) {
        let _mutation_guard = self.mutation_lock.lock();
        let previous = std::mem::replace(&mut *self.settings.write(), broker_settings.clone());
        if previous.topic_defaults == broker_settings.topic_defaults {
            return;
        }

        for topic in self.all() {
            // Overrides that were valid stay valid under any defaults.
            if let Ok(settings) = self.resolve_settings(&topic.overrides, topic.replication_factor)
                && settings != topic.settings
            {
                let topic = self.publish(Topic { settings, ..Topic::clone(&topic) });
                if topic.settings.remote.is_enabled {
                    topic.log_setting_notices(&broker_settings);
                }
            }
        }
    }

    /// Builds the version of a topic that has the alteration applied, without publishing it.
    fn plan_alteration(&self, alteration: &TopicAlteration) -> Result<Topic, TopicError> {
        let current = self.get_by_name(&alteration.topic)?;
        let mut topic = Topic::clone(&current);
        if alteration.resets_others {
            topic.overrides.clear();
        }
        for (name, edit) in &alteration.edits {
            self.settings().edit_topic(&mut topic.overrides, name, edit)?;
        }
        topic.settings = self.resolve_settings(&topic.overrides, topic.replication_factor)?;
        self.check_tiering(&topic, current.settings.remote.is_enabled)?;
        Ok(topic)
    }

    /// Checks the settings for tiered storage of a topic that is about to be created or altered.
    pub(super) fn check_tiering(&self, topic: &Topic, was_enabled: bool) -> Result<(), TopicError> {
        if !was_enabled && !topic.settings.remote.is_enabled {
            return Ok(());
        }
        self.settings().check_tiering(&topic.overrides, was_enabled)?;
        if topic.is_internal() && topic.settings.remote.is_enabled {
            return Err(TopicSettingError::from(TieringError::InternalTopic).into());
        }
        Ok(())
    }

    /// Fails if a stored topic is tiered and the broker's settings do not allow that. Such a broker must not serve.
    pub fn check_store_of_tiered_topics(&self) -> Result<(), TopicError> {
        for topic in self.by_id.iter().filter(|topic| topic.settings.remote.is_enabled) {
            self.check_has_store(&topic)?;
            topic.log_setting_notices(&self.settings());
        }
        Ok(())
    }

    /// Fails if the topic is tiered and this node could not read its remote segments.
    pub(super) fn check_has_store(&self, topic: &Topic) -> Result<(), TopicError> {
        if topic.settings.remote.is_enabled && !self.settings().allows_tiering() {
            return Err(TopicSettingError::from(TieringError::TieredWithoutStore(topic.name.to_string())).into());
        }
        Ok(())
    }
}
