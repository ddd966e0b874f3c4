//! Tests of the limits on how many idempotent producers the broker remembers.

use crate::support::*;

const NOT_ENOUGH_REPLICAS: i16 = 19;

#[test]
fn a_new_producer_is_refused_before_a_live_one_is_forgotten() {
    for setting in ["max.producers", "max.producers.per.partition"] {
        let mut broker = EmbeddedBroker::start(&[HTTP_LISTENER, (setting, "40")]);
        let mut client = broker.client();
        client.create_topic("t", 1, &[]);
        let first_batch = |client: &mut Client| batch(&["a"], Some((client.init_producer_id(), 0)));

        let batches: Vec<_> = (0..35).map(|_| first_batch(&mut client)).collect();
        for (offset, sent) in (0..).zip(&batches) {
            assert_eq!(client.produce("t", 0, sent.clone()), Ok(offset));
        }
        let refused = first_batch(&mut client);
        assert_eq!(client.produce("t", 0, refused), Err(NOT_ENOUGH_REPLICAS));

        let mut other_client = broker.client();
        let accepted = first_batch(&mut other_client);
        assert_eq!(other_client.produce("t", 0, accepted), Ok(35));

        let http = broker.http();
        assert_eq!(http.metric(&format!(r#"kbroker_cap_used{{setting="{setting}"}}"#)), Some(36.0));
        assert_eq!(http.metric(&format!(r#"kbroker_cap_refusals_total{{setting="{setting}"}}"#)), Some(1.0));

        broker.restart();
        let mut client = broker.client();
        for (offset, sent) in (0..).zip(batches) {
            assert_eq!(client.produce("t", 0, sent), Ok(offset));
        }
    }
}
