//! Tests of the Prometheus metrics at `/metrics`.

use crate::support::*;

#[test]
fn requests_offsets_and_lag_are_counted() {
    let broker = EmbeddedBroker::start(&[HTTP_LISTENER]);
    let http = broker.http();
    let mut client = broker.client();
    client.create_topic("t", 2, &[]);
    client.append("t", &["a", "b", "c"]);
    assert_eq!(client.try_append("missing", &["a"]), Err(UNKNOWN_TOPIC_OR_PARTITION));

    // The group id has every character that a label value must escape.
    client.commit_offset("a \"b\"\\\nc", 1);
    let group_label = r#"consumergroup="a \"b\"\\\nc""#;

    for (series, value) in [
        (r#"kbroker_requests_total{api="Produce"}"#, 2.0),
        (r#"kbroker_request_duration_seconds_bucket{api="Produce",le="+Inf"}"#, 2.0),
        (r#"kbroker_request_errors_total{api="Produce",error="UNKNOWN_TOPIC_OR_PARTITION"}"#, 1.0),
        ("kbroker_connections", 1.0),
        ("kbroker_healthy", 1.0),
        (r#"kafka_topic_partitions{topic="t"}"#, 2.0),
        (r#"kafka_topic_partition_current_offset{partition="0",topic="t"}"#, 3.0),
        (&format!(r#"kafka_consumergroup_lag{{{group_label},partition="0",topic="t"}}"#), 2.0),
        (&format!(r#"kafka_consumergroup_current_offset_sum{{{group_label},topic="t"}}"#), 1.0),
    ] {
        assert_eq!(http.metric(series), Some(value), "{series} in\n{}", http.request("/metrics").body);
    }

    // Only the histogram of sync durations has no label besides its buckets' bounds.
    assert_eq!(http.request("/metrics").body.matches(r#"{le="+Inf"}"#).count(), 1);
    assert!(http.metric("kbroker_sync_duration_seconds_count") > Some(0.0));
}

#[test]
fn past_the_series_limit_partitions_are_left_out_and_sums_stay() {
    let broker = EmbeddedBroker::start(&[HTTP_LISTENER, ("http.metrics.max.series", "100")]);
    let mut client = broker.client();
    client.create_topic("t", 1000, &[]);
    client.commit_offset("g", 0);

    let page = broker.http().request("/metrics").body;
    assert!(page.lines().filter(|line| line.contains("topic=")).count() <= 100);
    assert_contains(&page, r#"kafka_consumergroup_lag_sum{consumergroup="g",topic="t"} 0"#);
    assert_eq!(broker.http().metric("kbroker_metrics_series_left_out"), Some(7000.0));
}
