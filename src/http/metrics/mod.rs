//! Serves `/metrics` in Prometheus's text format. The metrics whose names begin with `kafka_` have the names and labels
//! that kafka_exporter uses.
//!
//! `snapshot` chooses the topics and groups that fit into `http.metrics.max.series`, and `encode` writes the series.
//! `replica_set` writes those that only a node of a set has, and `remote` those of object storage.

mod encode;
mod remote;
mod replica_set;
mod snapshot;

use prometheus_client::encoding::prometheus_text;
use prometheus_client::registry::Registry;
use snapshot::MetricsSnapshot;

use super::request::RequestContext;
use crate::broker::Health;

/// Returns the metrics that the request's user may see.
pub(super) fn render(context: &RequestContext<'_>, health: Health) -> String {
    let mut registry = Registry::default();
    registry.register_collector(Box::new(MetricsSnapshot::capture(context, health)));

    let mut text = String::new();
    // Writing to a string cannot fail.
    let _ = prometheus_text::encode(&mut text, &registry);
    text
}
