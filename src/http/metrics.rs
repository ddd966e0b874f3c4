//! `/metrics`. Those that begin with `kafka_` have the names and labels of kafka_exporter.

use std::fmt;
use std::sync::Arc;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeLabelSet, MetricEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge, Histogram};
use prometheus_client::registry::Registry;

use super::groups::{Group, Position};
use super::routes::Asked;
use crate::api;
use crate::broker::{Broker, MirrorState};
use crate::log::LogOffsetSnapshot;
use crate::metrics::Spread;
use crate::protocol::Str;
use crate::security::{Operation, Resource};

const SERIES_PER_PARTITION: usize = 7;
/// Names are repeated in each series, so a longer one counts as several.
const BYTES_PER_SERIES: usize = 100;

type Figure<'a> = &'a dyn Fn(&LogOffsetSnapshot) -> i64;

struct TopicRow {
    name: Str,
    count: usize,
    bytes: u64,
    mirror_lag: i64,
    /// Empty if there was no room for them.
    partitions: Vec<LogOffsetSnapshot>,
}

struct GroupRow {
    group: Group,
    /// For each topic: the sum of the offsets, and of the lags.
    sums: Vec<(Str, i64, i64)>,
}

struct Snapshot {
    broker: Arc<Broker>,
    /// `None` for a user who may not describe the cluster.
    is_healthy: Option<bool>,
    topics: Vec<TopicRow>,
    groups: Vec<GroupRow>,
    left_out: usize,
}

struct Allowance {
    left: usize,
    refused: usize,
}

impl Allowance {
    fn grants(&mut self, series: usize, name_bytes: usize) -> bool {
        let left = self.left.checked_sub(series * (1 + name_bytes / BYTES_PER_SERIES));
        left.map_or_else(|| self.refused += series, |left| self.left = left);
        left.is_some()
    }
}

pub(super) fn render(asked: &Asked<'_>, is_healthy: bool) -> String {
    let (mut registry, mut text) = (Registry::default(), String::new());
    registry.register_collector(Box::new(Snapshot::take(asked, is_healthy)));
    // Writing to a string cannot fail.
    let _ = prometheus_text::encode(&mut text, &registry);
    text
}

impl Snapshot {
    /// Sums and totals come first. Half of what is left is kept for the partitions of topics, so that groups cannot take all.
    fn take(asked: &Asked<'_>, is_healthy: bool) -> Self {
        let max_series = asked.site.settings.max_series;
        let (mut allowance, mut groups, mut kept) = (Allowance { left: max_series, refused: 0 }, Vec::new(), 0);
        let mut topics = asked.visible_topics();
        let unlisted = topics
            .extract_if(.., |topic| !allowance.grants(2 + usize::from(asked.broker.is_mirror()), topic.name.len()));
        let unlisted_partitions: usize = unlisted.map(|topic| topic.partitions.len()).sum();
        allowance.refused += unlisted_partitions * SERIES_PER_PARTITION;
        for mut group in asked.visible_groups().into_iter().filter_map(|id| asked.group(id)) {
            let sum = |all: &[Position]| {
                (all[0].topic.clone(), all.iter().map(|it| it.offset.0).sum(), all.iter().map(|it| it.lag).sum())
            };
            let sums: Vec<_> = group.positions.chunk_by(|a, b| a.topic == b.topic).map(sum).collect();
            let is_granted = allowance.grants(1 + 2 * sums.len(), group.id.len());
            if !is_granted || kept + 2 * group.positions.len() > max_series {
                allowance.refused += 2 * std::mem::take(&mut group.positions).len();
            }
            kept += 2 * group.positions.len();
            groups.extend(is_granted.then_some(GroupRow { group, sums }));
        }
        let wanted: usize = topics.iter().map(|topic| topic.partitions.len() * SERIES_PER_PARTITION).sum();
        let for_topics = wanted.min(allowance.left / 2);
        allowance.left -= for_topics;
        for GroupRow { group, sums } in &mut groups {
            let longest = sums.iter().map(|(topic, ..)| topic.len()).max().unwrap_or(0);
            if !allowance.grants(2 * group.positions.len(), group.id.len() + longest) {
                group.positions = Vec::new();
            }
        }
        allowance.left += for_topics;
        let topics = Vec::from_iter(topics.iter().map(|topic| {
            let (logs, count) = (topic.partitions.iter(), topic.partitions.len());
            let shown = if allowance.grants(count * SERIES_PER_PARTITION, topic.name.len()) { count } else { 0 };
            let partitions = logs.clone().take(shown).map(|log| log.offset_snapshot()).collect();
            let mirror_lag = if asked.broker.is_mirror() { asked.broker.mirror.lag_of(topic) } else { 0 };
            TopicRow {
                name: topic.name.clone(),
                mirror_lag,
                count,
                bytes: logs.map(|log| log.size()).sum(),
                partitions,
            }
        }));
        let is_healthy = asked.access.allows(Operation::Describe, Resource::Cluster).then_some(is_healthy);
        Self { broker: asked.site.broker.clone(), is_healthy, topics, groups, left_out: allowance.refused }
    }

    fn of_broker(&self, page: &mut Page<'_>, is_healthy: bool) -> fmt::Result {
        let (broker, stats) = (&*self.broker, &self.broker.log_manager.stats);
        let (disk_bytes, free_bytes) = broker.log_manager.disk().space(broker.log_manager.root()).unwrap_or_default();
        let durability = broker.live.current().topic_defaults.durability.to_string();
        let about =
            [("version", env!("CARGO_PKG_VERSION")), ("cluster_id", &broker.cluster_id), ("durability", &durability)];
        page.family("kbroker_info", "Always 1.", Gauge)?.encode_family(&about)?.encode_gauge(&1)?;
        for (name, help, value) in [
            ("kbroker_healthy", "1 if /health is well.", is_healthy.into()),
            ("kbroker_connections", "Open connections.", broker.clients.count() as u64),
            ("kbroker_disk_size_bytes", "Size of the data directory's filesystem.", disk_bytes),
            ("kbroker_disk_free_bytes", "Room on that filesystem.", free_bytes),
        ] {
            page.family(name, help, Gauge)?.encode_gauge(&value)?;
        }
        for (name, help, counter) in [
            ("kbroker_connections_accepted", "Connections accepted.", &broker.clients.accepted),
            (
                "kbroker_connections_refused",
                "Connections refused for a limit, their TLS, or a late login.",
                &broker.clients.refused,
            ),
            ("kbroker_compactions", "Compactions of a partition that ran to their end.", &stats.compactions),
            ("kbroker_compaction_failures", "Compactions that failed.", &stats.failed_compactions),
            ("kbroker_compaction_read_bytes", "Size of the segments that compaction replaced.", &stats.compacted_bytes),
            ("kbroker_compaction_written_bytes", "Size of the segments that it put in their place.", &stats.kept_bytes),
        ] {
            count(page.family(name, help, Counter)?, counter.get())?;
        }
        let help = "Time that a round of syncs took.";
        spread(page.family("kbroker_sync_duration_seconds", help, Histogram)?, &stats.sync_times.spread())
    }

    fn of_mirror(&self, page: &mut Page<'_>, state: &MirrorState) -> fmt::Result {
        let status = &self.broker.mirror;
        let silence = status.last_contact.lock().map_or(f64::INFINITY, |time| time.elapsed().as_secs_f64());
        let help = "1 while nothing keeps the mirror from following its source.";
        page.family("kbroker_mirror_following", help, Gauge)?
            .encode_gauge(&i64::from(*state == MirrorState::Running))?;
        page.family("kbroker_mirror_silence_seconds", "Time since the source last answered.", Gauge)?
            .encode_gauge(&silence)?;
        let help = "Offsets that the source was ahead when it last answered.";
        page.family("kbroker_mirror_lag", help, Gauge)?.encode_gauge(&self.broker.mirror_lag())?;
        let lags = self.topics.iter().map(|it| ([("topic", &*it.name)], it.mirror_lag));
        page.gauges("kbroker_mirror_topic_lag", "The same, for one topic.", lags)?;
        let help = "Offsets that the source deleted before they were copied.";
        count(page.family("kbroker_mirror_missed_offsets", help, Counter)?, status.missed.get())?;
        let help = "Offsets that the source took back after they were copied.";
        count(page.family("kbroker_mirror_truncated_offsets", help, Counter)?, status.cut.get())
    }

    fn of_requests(&self, page: &mut Page<'_>) -> fmt::Result {
        let Some(traffic) = &self.broker.traffic else { return Ok(()) };
        let apis = api::served().map(|(key, name)| ([("api", name)], traffic.of(key)));
        let apis: Vec<_> = apis.filter(|(_, totals)| totals.times.count() > 0).collect();
        let mut family = page.family("kbroker_requests", "Requests answered.", Counter)?;
        apis.iter().try_for_each(|(labels, it)| count(family.encode_family(labels)?, it.times.count()))?;
        let mut family = page.family("kbroker_received_bytes", "Size of the requests.", Counter)?;
        apis.iter().try_for_each(|(labels, it)| count(family.encode_family(labels)?, it.received_bytes))?;
        let mut family = page.family("kbroker_sent_bytes", "Size of the replies.", Counter)?;
        apis.iter().try_for_each(|(labels, it)| count(family.encode_family(labels)?, it.sent_bytes))?;
        let help = "Time until the reply may leave, with the wait for a sync or for records.";
        let mut family = page.family("kbroker_request_duration_seconds", help, Histogram)?;
        apis.iter().try_for_each(|(labels, it)| spread(family.encode_family(labels)?, &it.times))?;
        let mut family =
            page.family("kbroker_request_errors", "Replies with an error, by the first in each.", Counter)?;
        traffic.errors().into_iter().try_for_each(|(key, error, replies)| {
            let name = api::served().find(|(served, _)| *served == key).map_or("", |(_, name)| name);
            count(family.encode_family(&[("api", name), ("error", &format!("{error:?}"))])?, replies)
        })
    }

    fn of_topics(&self, page: &mut Page<'_>) -> fmt::Result {
        let topics = || self.topics.iter();
        page.gauges(
            "kafka_topic_partitions",
            "Partitions of the topic.",
            topics().map(|it| ([("topic", &*it.name)], it.count as i64)),
        )?;
        page.gauges(
            "kbroker_topic_size_bytes",
            "Size of the topic's segments.",
            topics().map(|it| ([("topic", &*it.name)], it.bytes as i64)),
        )?;
        let node = i64::from(self.broker.settings.node_id);
        let figures: [(_, _, Figure<'_>); SERIES_PER_PARTITION] = [
            ("current_offset", "The high watermark.", &|it| it.high_watermark.0),
            ("oldest_offset", "The first offset.", &|it| it.log_start_offset.0),
            ("leader", "The broker's id.", &|_| node),
            ("leader_is_preferred", "Always 1.", &|_| 1),
            ("replicas", "Always 1.", &|_| 1),
            ("in_sync_replica", "Always 1.", &|_| 1),
            ("under_replicated_partition", "Always 0.", &|_| 0),
        ];
        figures.into_iter().try_for_each(|(name, help, figure)| {
            let series = topics().flat_map(|topic| {
                let labels = |index: usize| ([("partition", index)], [("topic", &*topic.name)]);
                topic.partitions.iter().enumerate().map(move |(index, bounds)| (labels(index), figure(bounds)))
            });
            page.gauges(&format!("kafka_topic_partition_{name}"), help, series)
        })
    }

    fn of_groups(&self, page: &mut Page<'_>) -> fmt::Result {
        const GROUP: &str = "consumergroup";
        let members = self.groups.iter().map(|GroupRow { group, .. }| ([(GROUP, &*group.id)], group.members as i64));
        page.gauges("kafka_consumergroup_members", "Members of the group.", members)?;
        for (which, (name, help)) in
            [("current_offset", "The committed offset."), ("lag", "Offsets past the committed one.")]
                .into_iter()
                .enumerate()
        {
            let series = self.groups.iter().flat_map(|GroupRow { group, .. }| {
                group.positions.iter().map(move |it| {
                    let labels = (([(GROUP, &*group.id)], [("partition", it.partition)]), [("topic", &*it.topic)]);
                    (labels, [it.offset.0, it.lag][which])
                })
            });
            page.gauges(&format!("kafka_consumergroup_{name}"), help, series)?;
            let sums = self.groups.iter().flat_map(|GroupRow { group, sums }| {
                sums.iter()
                    .map(move |(topic, offset, lag)| ([(GROUP, &*group.id), ("topic", topic)], [*offset, *lag][which]))
            });
            page.gauges(
                &format!("kafka_consumergroup_{name}_sum"),
                "The same, over all partitions of the topic.",
                sums,
            )?;
        }
        Ok(())
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Snapshot").finish_non_exhaustive()
    }
}

impl Collector for Snapshot {
    fn encode(&self, encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let (page, settings) = (&mut Page(encoder), &self.broker.settings);
        if let Some(is_healthy) = self.is_healthy {
            self.of_broker(page, is_healthy).and_then(|()| self.of_requests(page))?;
            self.broker.mirror_state().iter().try_for_each(|state| self.of_mirror(page, state))?;
        }
        let (id, first) = (settings.node_id.to_string(), &settings.listeners[0]);
        let (host, port) = first.advertised.clone().unwrap_or((first.host.clone(), first.port));
        let address = format!("{}:{port}", host.unwrap_or_default());
        page.family("kafka_brokers", "Always 1.", Gauge)?.encode_gauge(&1)?;
        page.gauges("kafka_broker_info", "Always 1.", [([("address", &address), ("id", &id)], 1)])?;
        self.of_topics(page).and_then(|()| self.of_groups(page))?;
        let help = "Series that http.metrics.max.series has no room for.";
        page.family("kbroker_metrics_series_left_out", help, Gauge)?.encode_gauge(&self.left_out)
    }
}

struct Page<'a>(DescriptorEncoder<'a>);

impl Page<'_> {
    fn family<'s>(&'s mut self, name: &'s str, help: &str, kind: MetricType) -> Result<MetricEncoder<'s>, fmt::Error> {
        self.0.encode_descriptor(name, help, None, kind)
    }

    fn gauges<L: EncodeLabelSet>(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (L, i64)>,
    ) -> fmt::Result {
        let mut family = self.family(name, help, Gauge)?;
        series.into_iter().try_for_each(|(labels, value)| family.encode_family(&labels)?.encode_gauge(&value))
    }
}

fn count(mut series: MetricEncoder<'_>, value: u64) -> fmt::Result {
    series.encode_counter::<NoLabelSet, _, u64>(&value, None)
}

fn spread(mut series: MetricEncoder<'_>, spread: &Spread) -> fmt::Result {
    series.encode_histogram::<NoLabelSet>(spread.seconds(), spread.count(), &spread.buckets(), None)
}
