//! Finds the source's groups, and their coordinators.

use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;
use std::sync::Arc;

use regex_lite::Regex;

use super::findings::Findings;
use super::group_partitions::GroupPartitions;
use crate::broker::Broker;
use crate::mirror::MirrorError;
use crate::mirror::source::{BrokerAddress, SourceCluster, SourceMetadata, topic_name};
use crate::protocol::messages::find_coordinator::*;
use crate::protocol::messages::list_groups::*;
use crate::protocol::{ErrorCode, Str};
use crate::topics::{Topic, name};

const LIST_GROUPS_VERSIONS: RangeInclusive<i16> = 3..=5;
const FIND_COORDINATOR_VERSIONS: RangeInclusive<i16> = 4..=6;
pub(super) const GROUPS_PER_REQUEST: usize = 100;

/// The mirror's copies of the topics that it follows.
pub(super) struct MirroredTopics(HashMap<Str, Arc<Topic>>);

impl MirroredTopics {
    pub fn new(broker: &Broker, metadata: &SourceMetadata, pattern: &Regex) -> Self {
        let copies = metadata.mirrored_topics(pattern).filter_map(|topic| broker.topics.get_by_id(topic.topic_id).ok());
        Self(copies.map(|topic| (topic.name.clone(), topic)).collect())
    }

    pub fn get(&self, name: &str) -> Option<&Topic> {
        self.0.get(name).map(Arc::as_ref)
    }
}

/// The groups that one broker of the source coordinates.
pub(super) struct GroupListing {
    pub coordinator: BrokerAddress,
    pub share_groups: Vec<Str>,
    /// These are the groups of all other types, which commit offsets.
    pub consumer_groups: Vec<Str>,
}

/// Returns the groups of each broker that answers, and the first error of those that do not.
pub(super) async fn list_groups(
    source: &mut SourceCluster,
    metadata: &SourceMetadata,
    findings: &mut Findings,
) -> (Vec<GroupListing>, Result<(), MirrorError>) {
    let offsets_topic = metadata.topics.iter().find(|topic| topic_name(topic) == name::CONSUMER_OFFSETS);
    let mut offsets_partitions = offsets_topic.into_iter().flat_map(|topic| &topic.partitions);
    if offsets_partitions.any(|partition| !metadata.brokers.contains_key(&partition.leader_id)) {
        findings.not_copied("some groups have no coordinator at the source, so their offsets cannot be read");
    }

    let mut listings = Vec::new();
    let mut outcome = Ok(());
    for coordinator in metadata.brokers.values() {
        let request = ListGroupsRequest::default();
        let response: ListGroupsResponse = match source.call(coordinator, LIST_GROUPS_VERSIONS, &request).await {
            Ok(response) => response,
            Err(error) => {
                outcome = outcome.and(Err(error));
                continue;
            }
        };
        // A coordinator that is loading some groups may still list the others.
        let code = response.error_code;
        if code != ErrorCode::NONE {
            findings.not_copied(format!("the source at {coordinator} answers {code:?} for its groups"));
        }

        let mut listing =
            GroupListing { coordinator: coordinator.clone(), share_groups: Vec::new(), consumer_groups: Vec::new() };
        for group in response.groups {
            if group.group_type.eq_ignore_ascii_case("share") {
                listing.share_groups.push(group.group_id);
            } else {
                listing.consumer_groups.push(group.group_id);
            }
        }
        listings.push(listing);
    }
    (listings, outcome)
}

/// Returns the ids of these groups by their coordinator. A group whose coordinator is not told is reported.
pub(super) async fn find_coordinators(
    source: &mut SourceCluster,
    groups: &GroupPartitions,
    findings: &mut Findings,
) -> Result<BTreeMap<BrokerAddress, Vec<Str>>, MirrorError> {
    let group_ids: Vec<Str> = groups.by_group().keys().map(|group_id| group_id.as_str().into()).collect();
    let mut by_coordinator: BTreeMap<BrokerAddress, Vec<Str>> = BTreeMap::new();
    for chunk in group_ids.chunks(GROUPS_PER_REQUEST) {
        let request = FindCoordinatorRequest { coordinator_keys: chunk.to_vec(), ..Default::default() };
        let response: FindCoordinatorResponse = source.call_any(FIND_COORDINATOR_VERSIONS, &request).await?;
        for found in response.coordinators {
            if found.error_code == ErrorCode::NONE {
                let address = BrokerAddress { host: found.host.to_string(), port: found.port as u16 };
                by_coordinator.entry(address).or_default().push(found.key);
            } else {
                report_group_error(&found.key, found.error_code, findings);
            }
        }
    }
    Ok(by_coordinator)
}

/// Reports that the source has answered a request for a group's offsets with an error.
pub(super) fn report_group_error(group_id: &str, code: ErrorCode, findings: &mut Findings) {
    let reason = match code {
        ErrorCode::GROUP_AUTHORIZATION_FAILED => "the mirror's user lacks Describe on the group".into(),
        _ => format!("the source answers {code:?}"),
    };
    findings.not_copied(format!("the offsets of group {group_id:?} are not copied, because {reason}"));
}

pub(super) fn report_capped_offsets(group_id: &str, findings: &mut Findings) {
    findings.not_copied(format!("offsets of group {group_id:?} are capped, because their records are not copied yet"));
}

pub(super) fn report_members_on_mirror(group_id: &str, findings: &mut Findings) {
    findings.caveat(format!(
        "group {group_id:?} has been used on the mirror, so the source's offsets are not copied to it"
    ));
}

/// Reports a group that has an offset which its coordinator's listing lacked, as happens while coordinators move.
pub(super) fn report_unlisted_group(group_id: &str, findings: &mut Findings) {
    findings
        .not_copied(format!("the offsets of group {group_id:?} are not copied, because the source did not list them"));
}
