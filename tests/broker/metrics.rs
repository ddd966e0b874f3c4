//! `/metrics`.

use crate::groups::commit;
use crate::support::*;

#[test]
fn requests_offsets_and_lag_are_counted() {
    let broker = Embedded::start(&[HTTP]);
    let mut client = broker.client();
    client.create("t", 2, &[]);
    client.append("t", &["a", "b", "c"]);
    assert_eq!(client.produce("missing", 0, batch(&["a"], None)), Err(3));
    commit(&mut client, "a \"b\"\\\nc", 1);
    let group = r#"consumergroup="a \"b\"\\\nc""#;
    for (series, value) in [
        (r#"kbroker_requests_total{api="Produce"}"#, 2),
        (r#"kbroker_request_duration_seconds_bucket{api="Produce",le="+Inf"}"#, 2),
        (r#"kbroker_request_errors_total{api="Produce",error="UNKNOWN_TOPIC_OR_PARTITION"}"#, 1),
        ("kbroker_connections", 1),
        ("kbroker_healthy", 1),
        (r#"kafka_topic_partitions{topic="t"}"#, 2),
        (r#"kafka_topic_partition_current_offset{partition="0",topic="t"}"#, 3),
        (&format!(r#"kafka_consumergroup_lag{{{group},partition="0",topic="t"}}"#), 2),
        (&format!(r#"kafka_consumergroup_current_offset_sum{{{group},topic="t"}}"#), 1),
    ] {
        assert_eq!(broker.web().metric(series), Some(value.into()), "{series} in\n{}", broker.web().get("/metrics").1);
    }
    assert_eq!(broker.web().get("/metrics").1.matches(r#"{le="+Inf"}"#).count(), 1);
    assert!(broker.web().metric("kbroker_sync_duration_seconds_count") > Some(0.0));
}

#[test]
fn past_the_cap_partitions_are_left_out_and_sums_stay() {
    let broker = Embedded::start(&[HTTP, ("http.metrics.max.series", "100")]);
    let mut client = broker.client();
    client.create("t", 1000, &[]);
    commit(&mut client, "g", 0);
    let (_, page) = broker.web().get("/metrics");
    assert!(page.lines().filter(|line| line.contains("topic=")).count() <= 100);
    assert!(page.contains(r#"kafka_consumergroup_lag_sum{consumergroup="g",topic="t"} 0"#));
    assert_eq!(broker.web().metric("kbroker_metrics_series_left_out"), Some(7000.0));
}
