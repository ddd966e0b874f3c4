//! Writes every metric family, with its name, its help text and its series.

use std::fmt;
use std::sync::Arc;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeGaugeValue, MetricEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;

use super::remote::write_remote_storage;
use super::replica_set::write_replica_set;
use super::snapshot::{MetricsSnapshot, SERIES_PER_PARTITION, TopicMetrics, TopicSums};
use crate::api;
use crate::broker::MirrorState;
use crate::disk::DiskSpace;
use crate::http::groups::PartitionLag;
use crate::log::LogOffsetSnapshot;
use crate::memory::{MemoryBudget, MemoryUse};
use crate::metrics::{ApiTotals, Cap, HistogramSnapshot, RequestMetrics};

const GROUP_LABEL: &str = "consumergroup";

/// Computes the value of a series for a partition of a topic. The series is left out if its value is not known.
type PartitionValue<'a> = &'a dyn Fn(&TopicMetrics, &LogOffsetSnapshot) -> Option<i64>;

// `Collector` requires `Debug`, which the broker does not implement.
impl fmt::Debug for MetricsSnapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MetricsSnapshot").finish_non_exhaustive()
    }
}

impl Collector for MetricsSnapshot {
    fn encode(&self, encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let out = &mut MetricsWriter { encoder };
        if self.may_describe_cluster {
            self.write_broker(out)?;
            write_memory_budget(out, &self.broker.clients.memory)?;
            self.write_compaction_and_syncs(out)?;
            write_caps(out, &self.broker.log_manager.caps.all())?;
            if let Some(requests) = &self.broker.traffic {
                write_requests(out, requests)?;
                write_request_errors(out, requests)?;
            }
            if let Some(state) = self.broker.mirror_state() {
                self.write_mirror(out, &state)?;
            }
            if let (Some(node), Some(set)) = (&self.broker.replica, &self.health.set) {
                write_replica_set(out, node, set)?;
            }
            if let Some(remote) = &self.broker.remote {
                write_remote_storage(out, remote, &self.broker.topics)?;
            }
        }

        self.write_broker_address(out)?;
        self.write_topics(out)?;
        self.write_partitions(out)?;
        self.write_groups(out)?;

        let help = "Series that http.metrics.max.series has no room for.";
        out.gauge("kbroker_metrics_series_left_out", help, self.series_left_out)
    }
}

impl MetricsSnapshot {
    fn write_broker(&self, out: &mut MetricsWriter<'_>) -> fmt::Result {
        let broker = &*self.broker;
        let durability = broker.config.current().topic_defaults.durability.to_string();
        let labels =
            [("version", env!("CARGO_PKG_VERSION")), ("cluster_id", &broker.cluster_id), ("durability", &durability)];
        out.family("kbroker_info", "Always 1.", MetricType::Gauge)?.encode_family(&labels)?.encode_gauge(&1)?;
        out.gauge("kbroker_healthy", "1 if /health is well.", u64::from(self.health.error.is_none()))?;
        out.gauge("kbroker_connections", "Open connections.", broker.clients.count() as u64)?;

        let DiskSpace { total_bytes: disk_bytes, free_bytes } =
            broker.log_manager.disk().space(broker.log_manager.root()).unwrap_or_default();
        out.gauge("kbroker_disk_size_bytes", "Size of the data directory's filesystem.", disk_bytes)?;
        out.gauge("kbroker_disk_free_bytes", "Room on that filesystem.", free_bytes)?;

        out.counter("kbroker_connections_accepted", "Connections accepted.", broker.clients.accepted.get())?;
        let help = "Connections closed for making no progress while others waited for their memory.";
        out.counter("kbroker_connections_stalled", help, broker.clients.stalled.get())?;
        let help = "Connections closed because the memory for a request could not be allocated.";
        out.counter("kbroker_connections_out_of_memory", help, broker.clients.out_of_memory.get())?;
        let help = "Connections refused for a limit, their TLS, or a late login.";
        out.counter("kbroker_connections_refused", help, broker.clients.refused.get())
    }

    fn write_compaction_and_syncs(&self, out: &mut MetricsWriter<'_>) -> fmt::Result {
        let stats = &self.broker.log_manager.stats;
        out.counter(
            "kbroker_compactions",
            "Compactions of a partition that ran to their end.",
            stats.compactions.get(),
        )?;
        out.counter("kbroker_compaction_failures", "Compactions that failed.", stats.failed_compactions.get())?;
        let help = "Size of the segments that compaction replaced.";
        out.counter("kbroker_compaction_read_bytes", help, stats.compacted_bytes.get())?;
        let help = "Size of the segments that it put in their place.";
        out.counter("kbroker_compaction_written_bytes", help, stats.kept_bytes.get())?;

        let help = "Time that a round of syncs took.";
        let series = out.family("kbroker_sync_duration_seconds", help, MetricType::Histogram)?;
        encode_histogram(series, &stats.sync_times.snapshot())
    }

    fn write_mirror(&self, out: &mut MetricsWriter<'_>, state: &MirrorState) -> fmt::Result {
        let status = &self.broker.mirror;
        let help = "1 while nothing keeps the mirror from following its source.";
        out.gauge("kbroker_mirror_following", help, i64::from(*state == MirrorState::Running))?;
        let silence = status.last_contact.lock().map_or(f64::INFINITY, |time| time.elapsed().as_secs_f64());
        out.gauge("kbroker_mirror_silence_seconds", "Time since the source last answered.", silence)?;

        let help = "1 if the last refresh found everything copied.";
        out.gauge("kbroker_mirror_caught_up", help, i64::from(status.progress.report().is_caught_up()))?;
        if let Some(lag) = self.broker.mirror_lag() {
            out.gauge("kbroker_mirror_lag", "Offsets that the source is ahead. Absent while that is not known.", lag)?;
        }
        let help = "Offsets that the source is ahead in one topic. Absent while that is not known.";
        self.write_topic_gauge(out, "kbroker_mirror_topic_lag", help, |topic| topic.mirror_lag)?;

        let help = "Offsets that the source deleted before they were copied.";
        out.counter("kbroker_mirror_missed_offsets", help, status.missed_offsets.get())?;
        let help = "Offsets that the source took back after they were copied.";
        out.counter("kbroker_mirror_truncated_offsets", help, status.truncated_offsets.get())
    }

    fn write_broker_address(&self, out: &mut MetricsWriter<'_>) -> fmt::Result {
        let settings = &self.broker.settings;
        let listener = &settings.listeners[0];
        let address = match &listener.advertised {
            Some((host, port)) => format!("{}:{port}", host.as_deref().unwrap_or_default()),
            None => format!("{}:{}", listener.host.as_deref().unwrap_or_default(), listener.port),
        };
        let mut brokers = vec![(address, settings.node_id)];
        let nodes = self.health.set.iter().flat_map(|set| &set.view.nodes);
        for node in nodes.filter(|node| node.is_live && node.id() != settings.node_id) {
            let address = node.registration.listeners.get(&listener.name).unwrap_or(&node.registration.inter_broker);
            brokers.push((address.to_string(), node.id()));
        }

        out.gauge("kafka_brokers", "Brokers that are known to be running.", brokers.len())?;
        let mut family = out.family("kafka_broker_info", "Always 1.", MetricType::Gauge)?;
        for (address, id) in brokers {
            family.encode_family(&[("address", address), ("id", id.to_string())])?.encode_gauge(&1)?;
        }
        Ok(())
    }

    fn write_topics(&self, out: &mut MetricsWriter<'_>) -> fmt::Result {
        let help = "Partitions of the topic.";
        self.write_topic_gauge(out, "kafka_topic_partitions", help, |topic| Some(topic.partition_count as i64))?;
        let help = "Size of the topic's segments.";
        self.write_topic_gauge(out, "kbroker_topic_size_bytes", help, |topic| Some(topic.size_bytes as i64))
    }

    /// Writes a family that has one series for each topic.
    fn write_topic_gauge(
        &self,
        out: &mut MetricsWriter<'_>,
        name: &str,
        help: &str,
        value_of: fn(&TopicMetrics) -> Option<i64>,
    ) -> fmt::Result {
        let mut family = out.family(name, help, MetricType::Gauge)?;
        for topic in &self.topics {
            let Some(value) = value_of(topic) else { continue };
            family.encode_family(&[("topic", &*topic.name)])?.encode_gauge(&value)?;
        }
        Ok(())
    }

    fn write_partitions(&self, out: &mut MetricsWriter<'_>) -> fmt::Result {
        let (leader_id, in_sync_nodes) = match &self.health.set {
            Some(set) => (set.view.leader_id, set.view.leader_id.and(set.in_sync_count)),
            None => (Some(self.broker.settings.node_id), Some(1)),
        };
        let in_sync_replicas = |topic: &TopicMetrics| Some(in_sync_nodes?.min(topic.replica_count));

        let families: [(&str, &str, PartitionValue<'_>); SERIES_PER_PARTITION] = [
            ("kafka_topic_partition_current_offset", "The high watermark.", &|_, offsets| {
                Some(offsets.high_watermark.0)
            }),
            ("kafka_topic_partition_oldest_offset", "The first offset.", &|_, offsets| {
                Some(offsets.log_start_offset.0)
            }),
            ("kafka_topic_partition_leader", "The leader's id, or -1.", &|_, _| Some(leader_id.unwrap_or(-1).into())),
            ("kafka_topic_partition_leader_is_preferred", "1 if there is a leader.", &|_, _| {
                Some(leader_id.is_some().into())
            }),
            ("kafka_topic_partition_replicas", "Replicas.", &|topic, _| Some(topic.replica_count as i64)),
            ("kafka_topic_partition_in_sync_replica", "Replicas in sync.", &|topic, _| {
                Some(in_sync_replicas(topic)? as i64)
            }),
            ("kafka_topic_partition_under_replicated_partition", "1 if a replica is not in sync.", &|topic, _| {
                Some((in_sync_replicas(topic)? < topic.replica_count).into())
            }),
        ];
        for (name, help, value_of) in families {
            let mut family = out.family(name, help, MetricType::Gauge)?;
            for topic in &self.topics {
                for (index, offsets) in topic.partitions.iter().enumerate() {
                    let Some(value) = value_of(topic, offsets) else { continue };
                    // Labels whose values have different types are joined as a pair of label sets.
                    let labels = ([("partition", index)], [("topic", &*topic.name)]);
                    family.encode_family(&labels)?.encode_gauge(&value)?;
                }
            }
        }
        Ok(())
    }

    fn write_groups(&self, out: &mut MetricsWriter<'_>) -> fmt::Result {
        let mut family = out.family("kafka_consumergroup_members", "Members of the group.", MetricType::Gauge)?;
        for group in &self.groups {
            let labels = [(GROUP_LABEL, &*group.stats.id)];
            family.encode_family(&labels)?.encode_gauge(&(group.stats.member_count as i64))?;
        }

        let help = "The committed offset.";
        self.write_group_partitions(out, "kafka_consumergroup_current_offset", help, |partition| partition.offset.0)?;
        self.write_group_sums(out, "kafka_consumergroup_current_offset_sum", |sums| sums.offset)?;

        let help = "Offsets past the committed one.";
        self.write_group_partitions(out, "kafka_consumergroup_lag", help, |partition| partition.lag)?;
        self.write_group_sums(out, "kafka_consumergroup_lag_sum", |sums| sums.lag)
    }

    /// Writes a family that has one series for each partition of each group.
    fn write_group_partitions(
        &self,
        out: &mut MetricsWriter<'_>,
        name: &str,
        help: &str,
        value_of: fn(&PartitionLag) -> i64,
    ) -> fmt::Result {
        let mut family = out.family(name, help, MetricType::Gauge)?;
        for group in &self.groups {
            for partition in &group.stats.partitions {
                let group_and_partition = ([(GROUP_LABEL, &*group.stats.id)], [("partition", partition.partition)]);
                let labels = (group_and_partition, [("topic", &*partition.topic)]);
                family.encode_family(&labels)?.encode_gauge(&value_of(partition))?;
            }
        }
        Ok(())
    }

    /// Writes a family that has one series for each topic of each group.
    fn write_group_sums(
        &self,
        out: &mut MetricsWriter<'_>,
        name: &str,
        value_of: fn(&TopicSums) -> i64,
    ) -> fmt::Result {
        let mut family = out.family(name, "The same, over all partitions of the topic.", MetricType::Gauge)?;
        for group in &self.groups {
            for sums in &group.topic_sums {
                let labels = [(GROUP_LABEL, &*group.stats.id), ("topic", &*sums.topic)];
                family.encode_family(&labels)?.encode_gauge(&value_of(sums))?;
            }
        }
        Ok(())
    }
}

/// Writes four families that each have one series for each cap.
fn write_caps(out: &mut MetricsWriter<'_>, caps: &[Arc<Cap>]) -> fmt::Result {
    let mut family = out.family("kbroker_cap_limit", "The limit that the setting puts.", MetricType::Gauge)?;
    for cap in caps {
        family.encode_family(&[("setting", cap.setting)])?.encode_gauge(&(cap.limit() as f64))?;
    }
    let mut family = out.family("kbroker_cap_used", "How much of that limit is in use.", MetricType::Gauge)?;
    for cap in caps {
        family.encode_family(&[("setting", cap.setting)])?.encode_gauge(&cap.used())?;
    }
    let mut family = out.family("kbroker_cap_refusals", "Refusals because of that limit.", MetricType::Counter)?;
    for cap in caps {
        encode_counter(family.encode_family(&[("setting", cap.setting)])?, cap.refusals.get())?;
    }
    let help = "Entries dropped to stay within that limit.";
    let mut family = out.family("kbroker_cap_evictions", help, MetricType::Counter)?;
    for cap in caps {
        encode_counter(family.encode_family(&[("setting", cap.setting)])?, cap.evictions.get())?;
    }
    Ok(())
}

/// Writes the totals of each API that has had a request.
fn write_memory_budget(out: &mut MetricsWriter<'_>, budget: &MemoryBudget) -> fmt::Result {
    let help = "Bytes that this part of the memory budget holds, or files for response_files.";
    let mut family = out.family("kbroker_memory_budget_used", help, MetricType::Gauge)?;
    for memory_use in MemoryUse::ALL {
        family.encode_family(&[("use", memory_use.name())])?.encode_gauge(&budget.used(memory_use))?;
    }

    let help = "Requests that wait for room in that part.";
    let mut family = out.family("kbroker_memory_budget_waiting_requests", help, MetricType::Gauge)?;
    for memory_use in MemoryUse::ALL {
        family.encode_family(&[("use", memory_use.name())])?.encode_gauge(&budget.waiters(memory_use))?;
    }

    let help = "Times that a request waited for room in that part, or got less than it asked for.";
    let mut family = out.family("kbroker_memory_budget_shortages", help, MetricType::Counter)?;
    for memory_use in MemoryUse::ALL {
        encode_counter(family.encode_family(&[("use", memory_use.name())])?, budget.shortages(memory_use))?;
    }
    Ok(())
}

fn write_requests(out: &mut MetricsWriter<'_>, requests: &RequestMetrics) -> fmt::Result {
    let used_apis: Vec<(&str, ApiTotals)> = api::served()
        .map(|(api_key, api_name)| (api_name, requests.totals(api_key)))
        .filter(|(_, totals)| totals.durations.count() > 0)
        .collect();

    write_api_counter(out, "kbroker_requests", "Requests answered.", &used_apis, |totals| totals.durations.count())?;
    write_api_counter(out, "kbroker_received_bytes", "Size of the requests.", &used_apis, |totals| {
        totals.received_bytes
    })?;
    write_api_counter(out, "kbroker_sent_bytes", "Size of the replies.", &used_apis, |totals| totals.sent_bytes)?;

    let help = "Time until the reply may leave, with the wait for a sync or for records.";
    let mut family = out.family("kbroker_request_duration_seconds", help, MetricType::Histogram)?;
    for (api_name, totals) in &used_apis {
        encode_histogram(family.encode_family(&[("api", *api_name)])?, &totals.durations)?;
    }
    Ok(())
}

/// Writes a family that has one series for each of `apis`.
fn write_api_counter(
    out: &mut MetricsWriter<'_>,
    name: &str,
    help: &str,
    apis: &[(&str, ApiTotals)],
    value_of: fn(&ApiTotals) -> u64,
) -> fmt::Result {
    let mut family = out.family(name, help, MetricType::Counter)?;
    for (api_name, totals) in apis {
        encode_counter(family.encode_family(&[("api", *api_name)])?, value_of(totals))?;
    }
    Ok(())
}

fn write_request_errors(out: &mut MetricsWriter<'_>, requests: &RequestMetrics) -> fmt::Result {
    let help = "Replies with an error, by the first in each.";
    let mut family = out.family("kbroker_request_errors", help, MetricType::Counter)?;
    for (api_key, error, count) in requests.error_counts() {
        let api_name = api::served().find(|(served_key, _)| *served_key == api_key).map_or("", |(_, name)| name);
        let error_name = format!("{error:?}");
        encode_counter(family.encode_family(&[("api", api_name), ("error", &error_name)])?, count)?;
    }
    Ok(())
}

pub(super) struct MetricsWriter<'a> {
    encoder: DescriptorEncoder<'a>,
}

impl MetricsWriter<'_> {
    /// Writes the head of a family, and returns the encoder for its series. Despite its name, `encode_family` on that
    /// encoder begins a single series with the given labels.
    pub fn family<'s>(
        &'s mut self,
        name: &'s str,
        help: &str,
        kind: MetricType,
    ) -> Result<MetricEncoder<'s>, fmt::Error> {
        self.encoder.encode_descriptor(name, help, None, kind)
    }

    /// Writes a gauge that has one series and no labels.
    pub fn gauge(&mut self, name: &str, help: &str, value: impl EncodeGaugeValue) -> fmt::Result {
        self.family(name, help, MetricType::Gauge)?.encode_gauge(&value)
    }

    /// Writes a counter that has one series and no labels.
    pub fn counter(&mut self, name: &str, help: &str, value: u64) -> fmt::Result {
        encode_counter(self.family(name, help, MetricType::Counter)?, value)
    }
}

pub(super) fn encode_counter(mut series: MetricEncoder<'_>, value: u64) -> fmt::Result {
    series.encode_counter::<NoLabelSet, _, u64>(&value, None)
}

fn encode_histogram(mut series: MetricEncoder<'_>, histogram: &HistogramSnapshot) -> fmt::Result {
    series.encode_histogram::<NoLabelSet>(histogram.sum_seconds(), histogram.count(), &histogram.buckets(), None)
}
