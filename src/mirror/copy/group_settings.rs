//! Copies the settings that are set on groups.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use super::findings::Findings;
use super::merge::{Changes, ItemKind, Items, Merger, StoredItem};
use crate::broker::Broker;
use crate::client::ClientError;
use crate::metadata::{ConfigureError, Edits};
use crate::mirror::MirrorError;
use crate::mirror::source::SourceCluster;
use crate::protocol::messages::describe_configs::*;
use crate::protocol::messages::list_config_resources::*;
use crate::protocol::{ErrorCode, Str};
use crate::settings::{ConfigSource, Edit};

/// Version 0 lists only subscriptions to client metrics.
const LIST_CONFIG_RESOURCES_VERSIONS: RangeInclusive<i16> = 1..=1;
const DESCRIBE_CONFIGS_VERSIONS: RangeInclusive<i16> = 1..=4;
const GROUP_RESOURCE: i8 = 32;
const GROUPS_PER_REQUEST: usize = 100;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SettingKey {
    group_id: String,
    name: String,
}

pub(super) struct GroupSettings;

impl ItemKind for GroupSettings {
    type Key = SettingKey;
    type Value = String;
    const NAME: &str = "group settings";
    const FILE_NAME: &str = "mirror-group-settings.json";

    fn to_stored(key: &SettingKey, value: &String) -> StoredItem {
        vec![key.group_id.clone(), key.name.clone(), value.clone()]
    }

    fn describe(key: &SettingKey) -> String {
        format!("the setting {:?} of group {:?}", key.name, key.group_id)
    }

    fn local_items(broker: &Broker) -> Items<Self> {
        let mut items = BTreeMap::new();
        for group_id in broker.config.group_ids() {
            for (name, value) in broker.config.group_overrides(&group_id) {
                items.insert(SettingKey { group_id: group_id.clone(), name }, value);
            }
        }
        items
    }

    fn apply(broker: &Broker, changes: Changes<Self>, findings: &mut Findings) {
        let mut edits_by_group: BTreeMap<String, Vec<(Str, Edit)>> = BTreeMap::new();
        for (SettingKey { group_id, name }, value) in changes {
            let edit = value.map_or(Edit::Unset, Edit::Set);
            edits_by_group.entry(group_id).or_default().push((name.into(), edit));
        }
        for (group_id, edits) in edits_by_group {
            configure_group(broker, &group_id, edits, findings);
        }
    }
}

/// Makes the edits together, since one may be valid only with another. If that fails, it makes those that are valid
/// alone. This blocks on the disk.
fn configure_group(broker: &Broker, group_id: &str, edits: Vec<(Str, Edit)>, findings: &mut Findings) {
    let configure =
        |by_name| broker.configure_group(group_id, &Edits { resets_others: false, by_name, dry_run: false });
    if configure(edits.clone()).is_ok() {
        return;
    }

    for (name, edit) in edits {
        let setting = GroupSettings::describe(&SettingKey { group_id: group_id.into(), name: name.to_string() });
        match configure(vec![(name, edit)]) {
            Ok(()) => {}
            Err(ConfigureError::Group(error)) => {
                findings.caveat(format!("{setting} is not valid on the mirror: {:?}", error.to_string()));
            }
            Err(error) => findings.not_copied(format!("{setting} is not as at the source: {error}")),
        }
    }
}

pub(super) async fn copy(
    broker: &Broker,
    source: &mut SourceCluster,
    merger: &mut Merger<GroupSettings>,
    findings: &mut Findings,
) -> Result<(), MirrorError> {
    let Some(mut group_ids) = list_configured_groups(source, findings).await? else { return Ok(()) };
    // A group that is no longer listed is asked for by its id, since only that proves that its settings are gone.
    for (key, value) in GroupSettings::local_items(broker) {
        if merger.is_copied(&key, &value) {
            group_ids.insert(key.group_id.into());
        }
    }

    let mut source_settings = BTreeMap::new();
    let mut unknown_groups: BTreeSet<String> = group_ids.iter().map(Str::to_string).collect();
    for chunk in Vec::from_iter(group_ids).chunks(GROUPS_PER_REQUEST) {
        let response: DescribeConfigsResponse =
            source.call_any(DESCRIBE_CONFIGS_VERSIONS, &build_request(chunk)).await?;
        for result in &response.results {
            let group_id = &*result.resource_name;
            match result.error_code {
                ErrorCode::NONE => {
                    unknown_groups.remove(group_id);
                    source_settings.extend(settings_in(result));
                }
                ErrorCode::GROUP_AUTHORIZATION_FAILED => findings.not_copied(format!(
                    "the settings of group {group_id:?} are not copied, \
                     because the mirror's user lacks DescribeConfigs on the group"
                )),
                code => {
                    findings.not_copied(format!("the source answers {code:?} for the settings of group {group_id:?}"));
                }
            }
        }
    }

    merger.merge(broker, &source_settings, |key| !unknown_groups.contains(&key.group_id), findings).await;
    Ok(())
}

/// Returns the ids of the groups that have settings, or `None` if the source does not tell them.
async fn list_configured_groups(
    source: &mut SourceCluster,
    findings: &mut Findings,
) -> Result<Option<BTreeSet<Str>>, MirrorError> {
    let request = ListConfigResourcesRequest { resource_types: vec![GROUP_RESOURCE] };
    let response: ListConfigResourcesResponse = match source.call_any(LIST_CONFIG_RESOURCES_VERSIONS, &request).await {
        Ok(response) => response,
        Err(MirrorError::Source(_, ClientError::UnsupportedVersion { .. })) => {
            findings.caveat("group settings are not copied from a source older than Kafka 4.1; Kafka 3 has none");
            return Ok(None);
        }
        Err(error) => return Err(error),
    };

    match response.error_code {
        ErrorCode::NONE => {
            return Ok(Some(response.config_resources.into_iter().map(|resource| resource.resource_name).collect()));
        }
        ErrorCode::CLUSTER_AUTHORIZATION_FAILED => findings.not_copied(
            "the source's group settings are not copied, because the mirror's user lacks DescribeConfigs on the cluster",
        ),
        code => findings.not_copied(format!("the source answers {code:?} for its group settings")),
    }
    Ok(None)
}

fn build_request(group_ids: &[Str]) -> DescribeConfigsRequest {
    let resources = group_ids.iter().map(|group_id| DescribeConfigsResource {
        resource_type: GROUP_RESOURCE,
        resource_name: group_id.clone(),
        configuration_keys: None,
    });
    DescribeConfigsRequest { resources: resources.collect(), ..Default::default() }
}

/// Returns the settings that are set on the group itself.
fn settings_in(result: &DescribeConfigsResult) -> impl Iterator<Item = (SettingKey, String)> {
    let overrides = result.configs.iter().filter(|config| config.config_source == ConfigSource::Group as i8);
    overrides.filter_map(|config| {
        let key = SettingKey { group_id: result.resource_name.to_string(), name: config.name.to_string() };
        Some((key, config.value.as_deref()?.to_string()))
    })
}
