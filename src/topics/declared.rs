//! The topics that the settings declare. They are created or grown, and given the settings that they lack. Nothing is
//! taken away or overwritten, because that could cost records. Such a conflict is only logged.

use super::name::{self, CollisionIndex};
use super::{NewTopic, PartitionIncrease, Topic, TopicAlteration, TopicError, Topics};
use crate::settings::{DeclaredTopic, Edit};

/// Why a topic cannot be as the settings declare it.
#[derive(Debug, thiserror::Error)]
#[error("{}: the topic {:?} cannot be as [[topics]] declares it: {cause}", .topic.origin, .topic.name)]
pub struct DeclarationError {
    topic: Box<DeclaredTopic>,
    cause: TopicError,
}

impl DeclarationError {
    fn new(topic: &DeclaredTopic, cause: TopicError) -> Self {
        Self { topic: Box::new(topic.clone()), cause }
    }
}

/// Checks the names of the declared topics, as far as that is possible without the data directory.
pub fn check_declared(declarations: &[DeclaredTopic]) -> Result<(), DeclarationError> {
    // Whether the filesystem ignores case is not known yet.
    let ignore_case = false;
    let earlier_names = CollisionIndex::new(ignore_case);
    for declared in declarations {
        if name::is_internal(&declared.name) {
            return Err(DeclarationError::new(declared, TopicError::Internal(declared.name.clone().into())));
        }
        earlier_names.check(&declared.name).map_err(|cause| DeclarationError::new(declared, cause))?;
        earlier_names.insert(&declared.name.clone().into());
    }
    Ok(())
}

impl Topics {
    /// Creates the declared topics that are missing, and brings the others in line with their declarations. This
    /// blocks on the disk.
    pub fn apply_declarations(&self, declarations: &[DeclaredTopic]) -> Result<(), DeclarationError> {
        check_declared(declarations)?;
        self.create_missing(declarations)?;

        for declared in declarations.iter().filter(|declared| declared.updates_existing) {
            let Ok(topic) = self.get_by_name(&declared.name) else { continue };
            if let Err(error) = self.update_to_declared(&topic, declared) {
                tolerate_storage_error(declared, error)?;
            }
        }
        Ok(())
    }

    fn create_missing(&self, declarations: &[DeclaredTopic]) -> Result<(), DeclarationError> {
        let missing: Vec<_> =
            declarations.iter().filter(|declared| self.get_by_name(&declared.name).is_err()).collect();
        let settings = self.settings();
        let default_factor =
            settings.default_replication_factor.filter(|factor| settings.can_declare_replication_factor(*factor));
        let new_topics = missing.iter().map(|declared| NewTopic {
            name: declared.name.clone(),
            partition_count: declared.partitions.unwrap_or(settings.num_partitions) as usize,
            replication_factor: declared.replication_factor.or(default_factor),
            overrides: declared.config.clone(),
        });

        let dry_run = false;
        let results = self.create(new_topics.collect(), dry_run);
        for (declared, result) in missing.into_iter().zip(results) {
            if let Err(error) = result {
                tolerate_storage_error(declared, error)?;
            }
        }
        Ok(())
    }

    fn update_to_declared(&self, topic: &Topic, declared: &DeclaredTopic) -> Result<(), TopicError> {
        warn_of_other_replication_factor(topic, declared);
        self.add_declared_partitions(topic, declared)?;
        self.add_declared_settings(topic, declared)
    }

    fn add_declared_partitions(&self, topic: &Topic, declared: &DeclaredTopic) -> Result<(), TopicError> {
        let DeclaredTopic { origin, name, .. } = declared;
        let count = topic.partitions.len() as i32;
        let declared_count = declared.partitions.unwrap_or(count);

        if declared_count > count {
            let dry_run = false;
            for result in
                self.create_partitions(&[PartitionIncrease { topic_id: topic.id, new_count: declared_count }], dry_run)
            {
                result?;
            }
            tracing::info!("topic {name} has grown from {count} to {declared_count} partitions");
        } else if declared_count < count {
            tracing::warn!(
                "{origin}: conflict: topic {name} has {count} partitions and is declared with {declared_count}; it \
                 keeps them, since a topic cannot shrink"
            );
        }
        Ok(())
    }

    fn add_declared_settings(&self, topic: &Topic, declared: &DeclaredTopic) -> Result<(), TopicError> {
        let DeclaredTopic { origin, name, .. } = declared;
        let mut edits = Vec::new();
        for (setting, value) in &declared.config {
            let Some(stored) = topic.overrides.get(setting) else {
                edits.push((setting.into(), Edit::Set(value.clone())));
                continue;
            };
            let differs_beyond_spaces = stored.replace(' ', "") != value.replace(' ', "");
            if differs_beyond_spaces {
                tracing::warn!(
                    "{origin}: conflict: topic {name} has {setting}={stored:?} and is declared with {value:?}; it keeps \
                     its value until kafka-configs.sh changes that"
                );
            }
        }
        if edits.is_empty() {
            return Ok(());
        }

        let alteration = TopicAlteration { topic: topic.name.clone(), resets_others: false, edits };
        let dry_run = false;
        for result in self.configure(&[alteration], dry_run) {
            result?;
        }
        Ok(())
    }
}

/// Logs a conflict if the topic was created with another replication factor than the declared one.
fn warn_of_other_replication_factor(topic: &Topic, declared: &DeclaredTopic) {
    let DeclaredTopic { origin, name, .. } = declared;
    let Some(declared_factor) = declared.replication_factor else { return };
    let kept = match topic.replication_factor {
        Some(factor) if factor != declared_factor => format!("the replication factor {factor}"),
        None if declared_factor > 1 => "a replica on every node".to_owned(),
        _ => return,
    };
    tracing::warn!(
        "{origin}: conflict: topic {name} has {kept} and is declared with the factor {declared_factor}; it keeps that"
    );
}

/// Logs a storage error and goes on, because a broker has to start on a full disk, if only so that room can be made.
/// Any other error is returned.
fn tolerate_storage_error(declared: &DeclaredTopic, error: TopicError) -> Result<(), DeclarationError> {
    match error {
        TopicError::Storage(error) => {
            tracing::error!("the declared topic {} has to wait for the next start: {error}", declared.name);
            Ok(())
        }
        cause => Err(DeclarationError::new(declared, cause)),
    }
}
