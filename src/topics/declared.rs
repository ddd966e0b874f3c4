//! The topics that the settings declare. They are created or grown, and given the settings that they lack. Nothing is
//! taken away or overwritten: that could cost records, so such a conflict is only named.

use super::{Alteration, NewTopic, Topic, TopicError, Topics, name};
use crate::settings::{DeclaredTopic, Edit};

#[derive(Debug, thiserror::Error)]
#[error("{}: the topic {:?} cannot be as [[topics]] declares it: {cause}", .topic.origin, .topic.name)]
pub struct DeclarationError {
    topic: Box<DeclaredTopic>,
    cause: TopicError,
}

fn blame(topic: &DeclaredTopic) -> impl FnOnce(TopicError) -> DeclarationError {
    |cause| DeclarationError { topic: topic.clone().into(), cause }
}

/// What can be told without the data directory.
pub fn check_declared(declared: &[DeclaredTopic]) -> Result<(), DeclarationError> {
    let claimed = name::CollisionIndex::new(false);
    declared.iter().try_for_each(|topic| {
        let is_free =
            if name::is_internal(&topic.name) { Err(TopicError::Internal(topic.name.clone().into())) } else { Ok(()) };
        is_free.and_then(|()| claimed.check(&topic.name)).map_err(blame(topic))?;
        claimed.insert(&topic.name.clone().into());
        Ok(())
    })
}

impl Topics {
    /// Blocks.
    pub fn declare(&self, declared: &[DeclaredTopic]) -> Result<(), DeclarationError> {
        check_declared(declared)?;
        let (missing, usual): (Vec<_>, _) = (
            declared.iter().filter(|topic| self.named(&topic.name).is_err()).collect(),
            self.settings().num_partitions,
        );
        let new = |topic: &&DeclaredTopic| NewTopic {
            name: topic.name.clone(),
            partitions: topic.partitions.unwrap_or(usual) as usize,
            overrides: topic.config.clone(),
        };
        let created = self.create(missing.iter().map(new).collect(), false).into_iter().map(|it| it.map(drop));
        let adjusted = declared
            .iter()
            .map(|wanted| (wanted, self.named(&wanted.name).map_or(Ok(()), |it| self.adjust(&it, wanted))));
        missing.iter().copied().zip(created).chain(adjusted).try_for_each(|(topic, outcome)| match outcome {
            // A broker has to start on a full disk, if only to have room made.
            Err(TopicError::Storage(error)) => {
                tracing::error!("the declared topic {} has to wait for the next start: {error}", topic.name);
                Ok(())
            }
            other => other.map_err(blame(topic)),
        })
    }

    fn adjust(&self, topic: &Topic, wanted: &DeclaredTopic) -> Result<(), TopicError> {
        let (DeclaredTopic { origin, name, .. }, count) = (wanted, topic.partitions.len() as i32);
        match wanted.partitions.unwrap_or(count) {
            more if more > count => {
                self.grow(&[(topic.id, more)], false).into_iter().try_for_each(|outcome| outcome.map(drop))?;
                tracing::info!("topic {name} has grown from {count} to {more} partitions");
            }
            fewer if fewer < count => tracing::warn!(
                "{origin}: conflict: topic {name} has {count} partitions and is declared with {fewer}; it keeps them, \
                 since a topic cannot shrink"
            ),
            _ => {}
        }
        let mut edits = Vec::new();
        for (setting, value) in &wanted.config {
            match topic.overrides.get(setting) {
                None => edits.push((setting.into(), Edit::Set(value.clone()))),
                Some(stored) if stored.replace(' ', "") == value.replace(' ', "") => {}
                Some(stored) => tracing::warn!(
                    "{origin}: conflict: topic {name} has {setting}={stored:?} and is declared with {value:?}; it keeps \
                     its value until kafka-configs.sh changes that"
                ),
            }
        }
        if edits.is_empty() {
            return Ok(());
        }
        let alteration = Alteration { topic: topic.name.clone(), resets_others: false, edits };
        self.configure(&[alteration], false).into_iter().try_for_each(|outcome| outcome.map(drop))
    }
}
