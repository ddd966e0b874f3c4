//! Finds out what the source hides from the mirror's user, and which of the source's users could not log in here.
//!
//! Metadata and ListGroups silently leave out what a user may not describe. With `Describe` on the cluster, ListGroups
//! names every group and DescribeLogDirs names every topic, so only with that right can the mirror tell what it misses.

use std::collections::{BTreeSet, HashSet};
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use super::source::{SourceCluster, SourceMetadata, topic_name};
use super::{MirrorContext, MirrorError};
use crate::broker::Broker;
use crate::protocol::messages::describe_cluster::*;
use crate::protocol::messages::describe_log_dirs::*;
use crate::protocol::messages::describe_user_scram_credentials::*;
use crate::protocol::{ErrorCode, Str};
use crate::security::Operation;
use crate::settings::MirrorSettings;
use crate::topics::name;

const DESCRIBE_CLUSTER_VERSIONS: RangeInclusive<i16> = 0..=1;
const DESCRIBE_LOG_DIRS_VERSIONS: RangeInclusive<i16> = 2..=4;
const DESCRIBE_CREDENTIALS_VERSIONS: RangeInclusive<i16> = 0..=0;
/// No ACL names this topic, so a user may describe it only by a right that covers all topics. It is never created.
const PROBE_TOPIC: &str = "kbroker-mirror-probe-of-rights";
/// The source logs each denial, so the survey is repeated only this often, and for each check.
const SURVEY_INTERVAL: Duration = Duration::from_secs(30);

/// What the source last showed of the rights of the mirror's user, and of its own users.
#[derive(Default)]
pub(super) struct AccessSurvey {
    /// This is `None` until a survey has ended.
    made_at: Option<Instant>,
    may_describe_cluster: bool,
    /// Whether all topics are to be copied, but the user may describe only some. This is asked only of a source that
    /// will not name the others.
    sees_only_some_topics: bool,
    /// The topics to copy that the mirror's user may not describe.
    hidden_topics: Vec<Str>,
    scram_users: Vec<Str>,
    /// What the source would not tell.
    unknowns: Vec<String>,
}

impl AccessSurvey {
    /// Repeats the survey if that is due, and reports what it has found.
    pub async fn refresh(
        &mut self,
        context: &MirrorContext,
        source: &mut SourceCluster,
        metadata: &SourceMetadata,
        settings: &MirrorSettings,
    ) {
        let is_recent = self.made_at.is_some_and(|time| time.elapsed() < SURVEY_INTERVAL);
        if !is_recent || context.broker.mirror.progress.is_check_waiting() {
            match Self::make(source, metadata, settings).await {
                Ok(survey) => *self = survey,
                Err(error) => {
                    self.made_at = None;
                    context.status.not_copied(format!("the rights of the mirror's user are not known: {error}"));
                    return;
                }
            }
        }

        // The user may have been given the right since the survey.
        if !self.hidden_topics.is_empty() {
            let visible: HashSet<&str> = metadata.topics.iter().map(topic_name).collect();
            self.hidden_topics.retain(|name| !visible.contains(&**name));
        }
        self.report(context, settings);
    }

    /// Returns whether the source has shown that its metadata is no full list of the topics to copy.
    pub fn has_hidden_topics(&self) -> bool {
        self.sees_only_some_topics || !self.hidden_topics.is_empty()
    }

    async fn make(
        source: &mut SourceCluster,
        metadata: &SourceMetadata,
        settings: &MirrorSettings,
    ) -> Result<Self, MirrorError> {
        let request = DescribeClusterRequest { include_cluster_authorized_operations: true, ..Default::default() };
        let cluster: DescribeClusterResponse = source.call_any(DESCRIBE_CLUSTER_VERSIONS, &request).await?;
        let may_describe_cluster = cluster.cluster_authorized_operations & (1 << Operation::Describe as i32) != 0;

        let mut survey = Self { made_at: Some(Instant::now()), may_describe_cluster, ..Self::default() };
        if may_describe_cluster {
            survey.find_hidden_topics(source, metadata, settings).await?;
            survey.list_scram_users(source).await?;
        } else if settings.topics.is_match(PROBE_TOPIC) {
            let response = source.request_metadata(Some(vec![PROBE_TOPIC.into()])).await?;
            survey.sees_only_some_topics =
                response.topics.iter().any(|topic| topic.error_code == ErrorCode::TOPIC_AUTHORIZATION_FAILED);
        }
        Ok(survey)
    }

    async fn find_hidden_topics(
        &mut self,
        source: &mut SourceCluster,
        metadata: &SourceMetadata,
        settings: &MirrorSettings,
    ) -> Result<(), MirrorError> {
        let visible: HashSet<&str> = metadata.topics.iter().map(topic_name).collect();
        let mut unlisted = BTreeSet::new();
        for address in metadata.brokers.values() {
            let request = DescribeLogDirsRequest { topics: None };
            let response: DescribeLogDirsResponse = source.call(address, DESCRIBE_LOG_DIRS_VERSIONS, &request).await?;
            let has_failed = response.results.iter().any(|dir| dir.error_code != ErrorCode::NONE);
            if has_failed || response.results.is_empty() {
                self.unknowns.push(format!(
                    "the source at {address} does not list all its logs, so it may have topics that the mirror cannot see"
                ));
            }

            for topic in response.results.into_iter().flat_map(|dir| dir.topics) {
                let is_wanted = settings.topics.is_match(&topic.name) && !name::is_internal(&topic.name);
                if is_wanted && !topic.partitions.is_empty() && !visible.contains(&*topic.name) {
                    unlisted.insert(topic.name);
                }
            }
        }
        if unlisted.is_empty() {
            return Ok(());
        }

        // A topic is also unlisted if it was created or deleted a moment ago.
        let response = source.request_metadata(Some(unlisted.into_iter().collect())).await?;
        let denied = response.topics.iter().filter(|topic| topic.error_code == ErrorCode::TOPIC_AUTHORIZATION_FAILED);
        self.hidden_topics = denied.map(|topic| topic_name(topic).to_owned().into()).collect();
        Ok(())
    }

    async fn list_scram_users(&mut self, source: &mut SourceCluster) -> Result<(), MirrorError> {
        let request = DescribeUserScramCredentialsRequest { users: None };
        let response: DescribeUserScramCredentialsResponse =
            source.call_any(DESCRIBE_CREDENTIALS_VERSIONS, &request).await?;
        if response.error_code != ErrorCode::NONE {
            let code = response.error_code;
            self.unknowns.push(format!("the source answers {code:?} for its SCRAM users, so they are not known"));
        }
        self.scram_users = response.results.into_iter().map(|result| result.user).collect();
        Ok(())
    }

    fn report(&self, context: &MirrorContext, settings: &MirrorSettings) {
        let status = &context.status;
        if !self.may_describe_cluster {
            status.not_copied(
                "the mirror's user lacks Describe on the source's cluster, so it cannot tell whether topics or groups \
                 are hidden from it, nor which users need a password"
                    .into(),
            );
        }
        if self.sees_only_some_topics {
            status.not_copied("all topics are to be copied, but the mirror's user may describe only some".into());
        }
        for topic in &self.hidden_topics {
            status.not_copied(format!(
                "topic {:?} is hidden from the mirror's user, who needs Read and DescribeConfigs on it",
                &**topic
            ));
        }

        for user in self.scram_users.iter().filter(|user| !has_password(&context.broker, user)) {
            status.caveat(format!("user {:?} needs a password here, since the source does not give it out", &**user));
        }
        if settings.login.is_some() {
            status.caveat("the source lists only SCRAM users; any other user needs a login here too".into());
        }
        for unknown in &self.unknowns {
            status.caveat(unknown.clone());
        }
    }
}

fn has_password(broker: &Broker, user: &Str) -> bool {
    let is_in_settings = broker.settings.security.users.iter().any(|listed| listed.name == **user);
    is_in_settings || !broker.credentials.describe(user).is_empty()
}
